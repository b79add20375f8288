//! Convolution, bias and activation in one call.

use std::sync::Arc;

use cudnn_sys as sys;

use super::{Algorithm, Problem};
use crate::descriptor::activation::RawActivation;
use crate::descriptor::tensor::RawTensor;
use crate::error::ensure;
use crate::launch::kernel::{Kernel, Port};
use crate::native::ffi::cudnn;
use crate::params::Direction;
use crate::{Activation, Error, Layout, Result};

pub(super) const OPERATION: &str = "convolution with bias and activation";

/// Takes `x`, `w`, a packed bias, `y` and perhaps `z`, then alpha and beta.
pub(super) fn kernel(
    problem: &Arc<Problem>,
    algorithm: Algorithm,
    workspace: usize,
    bias: &Layout,
    activation: Activation,
    has_z: bool,
) -> Result<Arc<Kernel>> {
    ensure!(problem.direction == Direction::Forward, OPERATION, "it was prepared backward");
    if !matches!(activation, Activation::Relu | Activation::Identity) {
        return Err(Error::unsupported(
            OPERATION,
            format_args!("cuDNN cannot fuse {activation:?}"),
        ));
    }
    let [x, w, y] = problem.specs;
    let bias = Layout::packed(bias.dims())?;
    let per_channel = bias.shaped_as(OPERATION, "bias", &y.layout.lifted()?.channel_dims())?;
    let mut ports =
        vec![Port::input(x), Port::input(w), Port::input(y.with_layout(bias)), Port::output(y)];
    ports.extend(has_z.then_some(Port::input(y)));
    if y.layout.is_empty() {
        return Ok(Kernel::new(OPERATION, ports, 2, 0, |_, _| Ok(())));
    }
    ensure!(!problem.is_empty(), OPERATION, "x or w is empty, but y is not");

    let bias = RawTensor::new(y.data_type, &per_channel, problem.format)?;
    let activation = RawActivation::new(activation)?;
    let algorithm = sys::cudnnConvolutionFwdAlgo_t(problem.number(algorithm)?);
    let (problem, scalars) = (problem.clone(), ports.len());
    // SAFETY: the descriptors describe the ports; cuDNN documents that `z` may be `y`.
    Ok(Kernel::new(OPERATION, ports, 2, workspace, move |call, at| unsafe {
        cudnn!(cudnnConvolutionBiasActivationForward(
            call.handle,
            at[scalars],
            problem.x.as_raw(),
            at[0],
            problem.w.as_raw(),
            at[1],
            problem.convolution.as_raw(),
            algorithm,
            call.workspace,
            call.workspace_bytes,
            at[scalars + 1],
            problem.y.as_raw(),
            at[scalars - 1],
            bias.as_raw(),
            at[2],
            activation.as_raw(),
            problem.y.as_raw(),
            at[3],
        ))
    }))
}
