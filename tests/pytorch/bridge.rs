//! A C interface through which the scripts here run cudnnxx on PyTorch's tensors, over DLPack.

use std::ffi::{CStr, c_char};

use cudnnxx::cuda::{Device, Stream};
use cudnnxx::descriptor::rnn::{Cell, Part, Rnn, RnnDescriptor, Sequences, State, StateMut};
use cudnnxx::descriptor::{CtcLossDescriptor, CtcTargets};
use cudnnxx::interop::dlpack::{self, Imported, Managed, Reuse};
use cudnnxx::params::BinaryOp;
use cudnnxx::{Cudnn, Result, Tensor, sys};
use dlpark::ffi::DLManagedTensorVersioned;

type Given = Tensor<f32, Imported<f32>>;

const LENGTHS: [usize; 3] = [6, 2, 4];

/// Runs the operation `name` on `stream`, and exports its result to `consumer`.
///
/// # Safety
/// `name` is a C string, both streams outlive the tensors, and `tensors` points to `count` DLPack
/// tensors that are ready on `stream` and are handed over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn run(
    name: *const c_char,
    stream: sys::cuda::CUstream,
    consumer: sys::cuda::CUstream,
    tensors: *const *mut DLManagedTensorVersioned,
    count: usize,
) -> *mut DLManagedTensorVersioned {
    // SAFETY: the caller's promises.
    let attempt = || unsafe {
        let adopt = |raw| Stream::from_raw(&Device::new(0)?, raw, ());
        let dnn = Cudnn::on(&adopt(stream)?)?;
        let managed = std::slice::from_raw_parts(tensors, count)
            .iter()
            .map(|&raw| Managed::from_raw(raw).unwrap());
        let mut given = managed
            .map(|tensor| dlpack::import(&dnn, tensor, Reuse::Anywhere))
            .collect::<Result<Vec<_>>>()?;
        let result = match CStr::from_ptr(name).to_bytes() {
            b"square" => square(&dnn, &given[0]),
            b"lstm" => rnn(&dnn, Cell::Lstm, &mut given),
            b"gru" => rnn(&dnn, Cell::Gru, &mut given),
            _ => ctc(&dnn, &mut given),
        };
        dlpack::export(result?, &adopt(consumer)?)
    };
    attempt()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(std::ptr::null_mut(), Managed::into_raw)
}

/// The bytes of device memory that this crate holds.
#[unsafe(no_mangle)]
pub extern "C" fn allocated() -> usize {
    Device::new(0)
        .and_then(|device| device.memory_usage())
        .map_or(usize::MAX, |usage| usage.allocated)
}

fn square(dnn: &Cudnn, x: &Given) -> Result<Tensor<f32>> {
    let mut y = Tensor::uninit(dnn, x.layout().like(x.dims())?)?;
    dnn.binary(BinaryOp::Mul, x, x, &mut y).map(|()| y)
}

/// Takes `x`, `dy`, `dx`, then PyTorch's parameters, which it overwrites with their gradients.
fn rnn(dnn: &Cudnn, cell: Cell, given: &mut [Given]) -> Result<Tensor<f32>> {
    let [x, dy, dx, parameters @ ..] = given else { panic!("too few tensors") };
    let hidden = dy.dims()[2] / 2;
    let network = RnnDescriptor::<f32>::new(
        dnn,
        &Rnn { layers: 2, bidirectional: true, ..Rnn::new(cell, x.dims()[2], hidden) },
    )?;
    let (mut weights, mut gradients) = (
        Tensor::zeros(dnn, network.weights_layout()?)?,
        Tensor::zeros(dnn, network.weights_layout()?)?,
    );
    // For each layer and direction PyTorch has two matrices, then two biases, each a stack of gates.
    let mut each_gate = |all: &mut Tensor<f32>, loading: bool| {
        for (number, gate) in (0..parameters.len())
            .flat_map(|number| (0..cell.gates()).map(move |gate| (number, gate)))
        {
            let part = if number % 2 == 0 { Part::Input(gate) } else { Part::Recurrent(gate) };
            let mut ours = if number % 4 < 2 {
                network.matrix(all.view_mut(), number / 4, part)
            } else {
                network.bias(all.view_mut(), number / 4, part)
            }?;
            let mut theirs =
                parameters[number].view_mut().narrow(0, gate * hidden..(gate + 1) * hidden)?;
            if loading { dnn.copy(&theirs, &mut ours) } else { dnn.copy(&ours, &mut theirs) }?;
        }
        Result::<()>::Ok(())
    };
    each_gate(&mut weights, true)?;
    let (sequences, mut y) =
        (Sequences::time_major(dnn, x.dims()[0], &LENGTHS)?, Tensor::uninit(dnn, *dy.layout())?);
    network
        .train(&sequences, &weights, x, State::none(), &mut y, StateMut::none())?
        .backward_data(&weights, State::none(), (&y, dy), State::none(), dx, StateMut::none())?
        .backward_weights(x, State::none(), &y, &mut gradients)?;
    each_gate(&mut gradients, false).map(|()| y)
}

/// Takes the logits and the place for their gradient.
fn ctc(dnn: &Cudnn, given: &mut [Given]) -> Result<Tensor<f32>> {
    let [logits, gradient] = given else { panic!("not two tensors") };
    let targets =
        CtcTargets::new(dnn, logits.dims()[2], &[&[1, 1, 3][..], &[], &[2, 4]], &LENGTHS)?;
    let mut losses = Tensor::uninit(dnn, cudnnxx::Layout::packed([LENGTHS.len()])?)?;
    CtcLossDescriptor::new(true)?
        .loss(dnn, &targets, logits, &mut losses, Some(gradient))
        .map(|()| losses)
}
