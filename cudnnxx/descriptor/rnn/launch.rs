//! The forward and backward passes of a recurrent network.

use std::marker::PhantomData;
use std::sync::Arc;

use cudnn_sys as sys;

use super::sequences::RawSequences;
use super::{Algorithm, Cell, Network, OPERATION, RnnDescriptor, Sequences};
use crate::cuda::capture;
use crate::descriptor::route::{Factors, Pointer, Route, Slot};
use crate::descriptor::tensor::RawTensor;
use crate::error::ensure;
use crate::launch::arguments::Arguments;
use crate::native::ffi::cudnn;
use crate::{AsTensor, AsTensorMut, Float, Format, Layout, Result, Tensor};

/// A state, or its gradient, that is read. A missing part is zeros.
#[derive(Clone, Copy)]
pub struct State<'a, T: Float> {
    /// Of [`Rnn::hidden_dims`](super::Rnn::hidden_dims).
    pub hidden: Option<&'a dyn AsTensor<T>>,
    /// An LSTM's, of [`Rnn::cell_dims`](super::Rnn::cell_dims).
    pub cell: Option<&'a dyn AsTensor<T>>,
}

/// A state, or its gradient, that is written. A missing part is not.
pub struct StateMut<'a, T: Float> {
    /// Of [`Rnn::hidden_dims`](super::Rnn::hidden_dims).
    pub hidden: Option<&'a mut dyn AsTensorMut<T>>,
    /// An LSTM's, of [`Rnn::cell_dims`](super::Rnn::cell_dims).
    pub cell: Option<&'a mut dyn AsTensorMut<T>>,
}

impl<'a, T: Float> State<'a, T> {
    /// All zeros.
    pub fn none() -> Self {
        Self { hidden: None, cell: None }
    }

    fn lend(self, [hidden, cell]: [&'static str; 2], call: &mut Arguments<'a>) -> Result<()> {
        call.optional_input(hidden, self.hidden)?.optional_input(cell, self.cell).map(drop)
    }
}

impl<T: Float> StateMut<'_, T> {
    /// Not wanted.
    pub fn none() -> Self {
        Self { hidden: None, cell: None }
    }
}

/// One batch on one network, in cuDNN's form.
struct Pass {
    network: Arc<Network>,
    sequences: Sequences,
    x: RawSequences,
    y: RawSequences,
    hidden: RawTensor,
    cell: RawTensor,
    workspace: usize,
    reserve: usize,
    /// The recording that the forward pass is part of.
    recording: Option<u64>,
}

impl Pass {
    fn new(
        network: &Arc<Network>,
        sequences: &Sequences,
        mode: sys::cudnnForwardMode_t,
    ) -> Result<Arc<Self>> {
        let (Network { rnn, data_type, handle, .. }, batch) =
            (&**network, sequences.lengths().len());
        if let Algorithm::PersistDynamic { batch: built } = rnn.algorithm {
            ensure!(
                batch == built,
                OPERATION,
                "it was compiled for {built} sequences, not {batch}"
            );
        }
        let describe = |features| {
            if batch > 0 {
                sequences.describe(*data_type, features)
            } else {
                RawSequences::create()
            }
        };
        let (x, y) = (describe(rnn.input_size)?, describe(rnn.output_size())?);
        let (mut workspace, mut reserve) = (0, 0);
        if batch > 0 {
            // SAFETY: the descriptors are set, and the pointers are to locals.
            workspace = handle.query_size(|handle, bytes| unsafe {
                cudnn!(cudnnGetRNNTempSpaceSizes(
                    handle,
                    network.raw.as_raw(),
                    mode,
                    x.as_raw(),
                    bytes,
                    &mut reserve
                ))
            })?;
        }
        Ok(Arc::new(Self {
            network: network.clone(),
            sequences: sequences.clone(),
            x,
            y,
            hidden: RawTensor::exactly(*data_type, &Layout::packed(rnn.hidden_dims(batch))?)?,
            cell: RawTensor::exactly(*data_type, &Layout::packed(rnn.cell_dims(batch))?)?,
            workspace,
            reserve,
            recording: capture::current(),
        }))
    }

    /// Starts a launch, with the tensors that every one has.
    fn call<'a>(&'a self, reserve: &'a Tensor<u8>) -> Result<Arguments<'a>> {
        // Otherwise the reserve space would be read before it is written, or twice.
        let together = capture::current() == self.recording;
        ensure!(
            together,
            OPERATION,
            "the backward passes must be recorded with the forward pass, or none of them"
        );
        let mut call = self.network.handle.call(OPERATION);
        call.input("lengths", &*self.sequences.on_device)?
            .lent("reserve", |lend, name| lend.state(name, reserve))?;
        self.network.dropout.lend(&mut call)?;
        Ok(call)
    }

    fn check(&self, slot: Slot) -> Result<()> {
        let (rnn, batch) = (&self.network.rnn, self.sequences.lengths().len());
        match slot.name {
            "x" | "dx" => slot.expect_dims(self.sequences.layout(rnn.input_size)?.dims()),
            "y" | "dy" => slot.expect_dims(self.sequences.layout(rnn.output_size())?.dims()),
            "weights" | "dweights" => slot.expect_dims(&[self.network.weight_count()]),
            "hx" | "hy" | "dhx" | "dhy" => slot.expect_dims(&rnn.hidden_dims(batch)),
            "cx" | "cy" | "dcx" | "dcy" if rnn.cell != Cell::Lstm => {
                Err(slot.mismatch("none: only an LSTM has a cell state"))
            }
            "cx" | "cy" | "dcx" | "dcy" => slot.expect_dims(&rnn.cell_dims(batch)),
            _ => Ok(()),
        }
    }

    /// Adds `run` on packed copies of the operands of these names, or null for those not given.
    fn add<const N: usize>(
        self: &Arc<Self>,
        route: &mut Route,
        names: [&str; N],
        run: fn(&Self, crate::launch::kernel::Call, [*mut std::ffi::c_void; N]) -> Result<()>,
    ) -> Result<()> {
        route.slots.iter().try_for_each(|&slot| self.check(slot))?;
        if self.sequences.lengths().is_empty() {
            return Ok(());
        }
        route.stage(Format::RowMajor, &|stage| {
            let pointers = crate::descriptor::route::try_map(names, |name| {
                let Some(slot) = stage.optional(name) else { return Ok(Pointer::to(None)) };
                let slot = match name {
                    "dweights" => stage.blended(slot, Factors::ACCUMULATE)?,
                    _ if slot.writable => stage.output(slot)?,
                    _ => stage.input(slot)?,
                };
                if name == "dx" && self.sequences.has_padding() {
                    stage.zero(slot)?;
                }
                Ok(slot.at())
            })?;
            let pass = self.clone();
            stage.call(pointers, self.workspace, move |call, at| run(&pass, call, at))
        })
    }
}

impl<T: Float> RnnDescriptor<T> {
    /// Runs the network over `x` from the state `first`, giving the top layer's outputs `y` and the
    /// state `last` after each sequence's end.
    #[doc(alias = "cudnnRNNForward", alias = "cudnnGetRNNTempSpaceSizes")]
    pub fn infer(
        &self,
        sequences: &Sequences,
        weights: &dyn AsTensor<T>,
        x: &dyn AsTensor<T>,
        first: State<'_, T>,
        y: &mut dyn AsTensorMut<T>,
        last: StateMut<'_, T>,
    ) -> Result<()> {
        self.forward::<false>(sequences, weights, x, first, y, last).map(drop)
    }

    /// Like [`infer`](Self::infer), with dropout, and keeping what the backward pass needs.
    pub fn train(
        &self,
        sequences: &Sequences,
        weights: &dyn AsTensor<T>,
        x: &dyn AsTensor<T>,
        first: State<'_, T>,
        y: &mut dyn AsTensorMut<T>,
        last: StateMut<'_, T>,
    ) -> Result<Tape<T>> {
        self.forward::<true>(sequences, weights, x, first, y, last)
    }

    fn forward<const TRAINING: bool>(
        &self,
        sequences: &Sequences,
        weights: &dyn AsTensor<T>,
        x: &dyn AsTensor<T>,
        first: State<'_, T>,
        y: &mut dyn AsTensorMut<T>,
        last: StateMut<'_, T>,
    ) -> Result<Tape<T>> {
        let pass = Pass::new(&self.network, sequences, mode(TRAINING))?;
        let reserve = Tensor::uninit(&self.network.handle, Layout::packed([pass.reserve])?)?;
        let mut call = pass.call(&reserve)?;
        first.lend(["hx", "cx"], call.input("weights", weights)?.input("x", x)?.output("y", y)?)?;
        call.optional_output("hy", last.hidden)?.optional_output("cy", last.cell)?;
        let names = ["lengths", "x", "y", "hx", "hy", "cx", "cy", "weights", "reserve"];
        call.run_once(&mut |route| {
            // SAFETY: every tensor was checked against the descriptors, which have the same lengths
            // as the device; states may be null.
            pass.add(
                route,
                names,
                |pass, call, [lengths, x, y, hx, hy, cx, cy, weights, reserve]| unsafe {
                    let ([xd, yd], [hd, cd], (space, bytes)) =
                        (pass.sequences(), pass.states(), call.space());
                    let (rnn, weight_bytes) =
                        (pass.network.raw.as_raw(), pass.network.weight_bytes);
                    cudnn!(cudnnRNNForward(
                        call.handle,
                        rnn,
                        mode(TRAINING),
                        lengths.cast(),
                        xd,
                        x,
                        yd,
                        y,
                        hd,
                        hx,
                        hy,
                        cd,
                        cx,
                        cy,
                        weight_bytes,
                        weights,
                        bytes,
                        space,
                        pass.reserve,
                        reserve
                    ))
                },
            )
        })?;
        drop(call);
        Ok(Tape { pass, reserve, _element: PhantomData })
    }
}

fn mode(training: bool) -> sys::cudnnForwardMode_t {
    if training { sys::CUDNN_FWD_MODE_TRAINING } else { sys::CUDNN_FWD_MODE_INFERENCE }
}

impl Pass {
    fn sequences(&self) -> [sys::cudnnRNNDataDescriptor_t; 2] {
        [self.x.as_raw(), self.y.as_raw()]
    }

    fn states(&self) -> [sys::cudnnTensorDescriptor_t; 2] {
        [self.hidden.as_raw(), self.cell.as_raw()]
    }
}

/// What one training pass leaves for its backward pass, which uses it up.
///
/// ```compile_fail,E0599
/// # use cudnnxx::{Tensor, descriptor::rnn::*};
/// # fn f(tape: Tape<f32>, x: &Tensor<f32>, dw: &mut Tensor<f32>) {
/// tape.backward_weights(x, State::none(), x, dw); // `backward_data` must come first.
/// # }
/// ```
pub struct Tape<T> {
    pass: Arc<Pass>,
    reserve: Tensor<u8>,
    _element: PhantomData<T>,
}

/// What the gradients of the data leave for those of the weights.
pub struct WeightTape<T>(Tape<T>);

impl<T: Float> Tape<T> {
    /// The gradients of the input and of the first state. `weights`, `first` and `y` are those of
    /// the forward pass; `dy` and `dlast` are the gradients of what it gave.
    #[doc(alias = "cudnnRNNBackwardData_v8")]
    pub fn backward_data(
        self,
        weights: &dyn AsTensor<T>,
        first: State<'_, T>,
        (y, dy): (&dyn AsTensor<T>, &dyn AsTensor<T>),
        dlast: State<'_, T>,
        dx: &mut dyn AsTensorMut<T>,
        dfirst: StateMut<'_, T>,
    ) -> Result<WeightTape<T>> {
        let mut call = self.pass.call(&self.reserve)?;
        first
            .lend(["hx", "cx"], call.input("weights", weights)?.input("y", y)?.input("dy", dy)?)?;
        dlast.lend(["dhy", "dcy"], call.output("dx", dx)?)?;
        call.optional_output("dhx", dfirst.hidden)?.optional_output("dcx", dfirst.cell)?;
        let names = [
            "lengths", "y", "dy", "dx", "hx", "dhy", "dhx", "cx", "dcy", "dcx", "weights",
            "reserve",
        ];
        call.run_once(&mut |route| {
            // SAFETY: as in the forward pass, which filled the reserve space for these descriptors.
            self.pass.add(route, names, |pass, call, at| unsafe {
                let [lengths, y, dy, dx, hx, dhy, dhx, cx, dcy, dcx, weights, reserve] = at;
                let ([xd, yd], [hd, cd], (space, bytes)) =
                    (pass.sequences(), pass.states(), call.space());
                let (rnn, weight_bytes) = (pass.network.raw.as_raw(), pass.network.weight_bytes);
                cudnn!(cudnnRNNBackwardData_v8(
                    call.handle,
                    rnn,
                    lengths.cast(),
                    yd,
                    y,
                    dy,
                    xd,
                    dx,
                    hd,
                    hx,
                    dhy,
                    dhx,
                    cd,
                    cx,
                    dcy,
                    dcx,
                    weight_bytes,
                    weights,
                    bytes,
                    space,
                    pass.reserve,
                    reserve
                ))
            })
        })?;
        drop(call);
        Ok(WeightTape(self))
    }
}

impl<T: Float> WeightTape<T> {
    /// Adds the gradients of the weights to `dweights`. `x`, `first` and `y` are those of the
    /// forward pass.
    #[doc(alias = "cudnnRNNBackwardWeights_v8")]
    pub fn backward_weights(
        self,
        x: &dyn AsTensor<T>,
        first: State<'_, T>,
        y: &dyn AsTensor<T>,
        dweights: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let Tape { pass, reserve, .. } = &self.0;
        let mut call = pass.call(reserve)?;
        first
            .lend(["hx", "cx"], call.input("x", x)?.input("y", y)?.output("dweights", dweights)?)?;
        let names = ["lengths", "x", "hx", "y", "dweights", "reserve"];
        call.run_once(&mut |route| {
            // SAFETY: as in the two passes before, which filled the reserve space for these descriptors.
            pass.add(route, names, |pass, call, [lengths, x, hx, y, dweights, reserve]| unsafe {
                let ([xd, yd], [hd, _], (space, bytes)) =
                    (pass.sequences(), pass.states(), call.space());
                let (rnn, weight_bytes) = (pass.network.raw.as_raw(), pass.network.weight_bytes);
                cudnn!(cudnnRNNBackwardWeights_v8(
                    call.handle,
                    rnn,
                    sys::CUDNN_WGRAD_MODE_ADD,
                    lengths.cast(),
                    xd,
                    x,
                    hd,
                    hx,
                    yd,
                    y,
                    weight_bytes,
                    dweights,
                    bytes,
                    space,
                    pass.reserve,
                    reserve
                ))
            })
        })
    }
}
