//! The gradient of a convolution's bias.

use std::sync::Arc;

use super::{MathType, Problem};
use crate::descriptor::route::{Route, staged};
use crate::descriptor::tensor::RawTensor;
use crate::descriptor::transform;
use crate::ffi::{cuda, cudnn};
use crate::kernel::{Kernel, Port};
use crate::layout::Dims;
use crate::params::Direction;
use crate::{
    AsTensor, AsTensorMut, Blend, Convolution, DataType, Float, Handle, Layout, Result, TensorSpec,
    bf16,
};

const OPERATION: &str = "convolution backward bias";

/// Sums `dy` over all but its channels into `db`, which has one element per channel.
#[doc(alias = "cudnnConvolutionBackwardBias")]
pub fn convolution_backward_bias<T: Float>(
    handle: &Handle,
    blend: Blend,
    dy: &dyn AsTensor<T>,
    db: &mut dyn AsTensorMut<T>,
) -> Result<()> {
    let lend = handle.lend(OPERATION);
    let operands = [lend.input("dy", dy)?, lend.output("db", db)?];
    let kernel = backward_bias_kernel(handle, operands[0].spec(), operands[1].spec())?;
    kernel.launch(handle, &operands, &blend.factors(T::DATA_TYPE))
}

/// Takes `dy` and `db`, then alpha and beta.
pub(crate) fn backward_bias_kernel(
    handle: &Handle,
    dy: TensorSpec,
    db: TensorSpec,
) -> Result<Arc<Kernel>> {
    let ports = [Port::input(dy), Port::output(db)];
    let per_channel = dy.layout.per_channel(OPERATION, "db", &db.layout)?;
    if dy.layout.is_empty() {
        let scale = transform::scale_kernel(db)?;
        // SAFETY: the output's port is the same, and beta is the factor.
        let run = move |call, at: &[_]| unsafe { scale.run(call, &[at[1], at[3]]) };
        return Ok(Kernel::new(OPERATION, ports, 2, 0, run));
    }
    let format = dy.layout.format();
    if dy.data_type == DataType::Bf16 {
        return as_filter_gradient(handle, dy, db);
    }
    let dy = RawTensor::new(dy.data_type, &dy.layout, format)?;
    let db = RawTensor::new(db.data_type, &per_channel, format)?;
    // SAFETY: the descriptors describe the ports.
    Ok(Kernel::new(OPERATION, ports, 2, 0, move |call, at| unsafe {
        cudnn!(cudnnConvolutionBackwardBias(
            call.handle,
            at[2],
            dy.as_raw(),
            at[0],
            at[3],
            db.as_raw(),
            at[1]
        ))
    }))
}

/// cuDNN's call has no `bf16`. A bias is a 1x1 filter over an input of ones, so this is its gradient.
fn as_filter_gradient(handle: &Handle, dy: TensorSpec, db: TensorSpec) -> Result<Arc<Kernel>> {
    let ports = [Port::input(dy), Port::output(db)];
    Route::build((), OPERATION, &ports, 2, |route, slots| {
        let mut dy = slots[0];
        while dy.layout().rank() < 4 {
            dy = dy.view(dy.layout().unsqueeze(2)?)?;
        }
        let format = dy.layout().format();
        let dy = route.plain_input(dy, format)?;
        let (mut x, mut dw) =
            (Dims::from_slice(dy.spec.dims()), Dims::from_elem(1, dy.layout().rank()));
        dw[0] = std::mem::replace(&mut x[1], 1);
        let ones = route.scratch(DataType::Bf16, Layout::new(x, format)?)?;
        let count = ones.layout().len();
        // SAFETY: the port is `count` 16-bit elements with no gaps.
        let fill =
            Kernel::new(OPERATION, [Port::output(ones.spec)], 0, 0, move |call, at| unsafe {
                cuda!(cuMemsetD16Async(at[0] as u64, bf16::ONE.to_bits(), count, call.stream))
            });
        route.step(fill, &[ones], &[])?;

        let layouts = [ones.layout(), &Layout::new(&dw, format)?, dy.layout()];
        let problem = Problem::new(
            &Convolution::new(),
            Direction::BackwardFilter,
            DataType::Bf16,
            MathType::Exact,
            layouts,
        )?;
        let candidates = problem.candidates(handle, false)?;
        let best =
            candidates.iter().find(|candidate| candidate.deterministic).unwrap_or(&candidates[0]);
        let dw = slots[1].view(db.layout.reshape(dw)?)?;
        let kernel =
            staged(problem.kernel(handle, best.algorithm)?, &[ones.spec, dy.spec, dw.spec])?;
        route.step(kernel, &[ones, dy, dw], &route.scalars())
    })
}
