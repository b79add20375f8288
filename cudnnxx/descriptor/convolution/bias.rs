//! The gradient of a convolution's bias.

use std::sync::Arc;

use crate::descriptor::tensor::RawTensor;
use crate::descriptor::transform;
use crate::ffi::cudnn;
use crate::kernel::{Kernel, Port};
use crate::{AsTensor, AsTensorMut, Blend, Float, Handle, Result, TensorSpec};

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
    let kernel = backward_bias_kernel(operands[0].spec(), operands[1].spec())?;
    kernel.launch(handle, &operands, &blend.factors(T::DATA_TYPE))
}

/// Takes `dy` and `db`, then alpha and beta.
pub(crate) fn backward_bias_kernel(dy: TensorSpec, db: TensorSpec) -> Result<Arc<Kernel>> {
    let ports = [Port::input(dy), Port::output(db)];
    let per_channel = dy.layout.per_channel(OPERATION, "db", &db.layout)?;
    if dy.layout.is_empty() {
        let scale = transform::scale_kernel(db)?;
        // SAFETY: the output's port is the same, and beta is the factor.
        let run = move |call, at: &[_]| unsafe { scale.run(call, &[at[1], at[3]]) };
        return Ok(Kernel::new(OPERATION, ports, 2, 0, run));
    }
    let format = dy.layout.format();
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
