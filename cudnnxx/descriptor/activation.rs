//! Activation descriptors.

use std::sync::Arc;

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use super::tensor::RawTensor;
use crate::ffi::cudnn;
use crate::kernel::{Kernel, Port};
use crate::{Activation, Error, Result, TensorSpec};

const OPERATION: &str = "activation";

kind!(cudnnActivationStruct, cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);

pub(super) type RawActivation = Owned<sys::cudnnActivationStruct>;

impl RawActivation {
    pub(super) fn new(activation: Activation) -> Result<Self> {
        let (mode, coefficient) = match activation {
            Activation::Identity => (sys::CUDNN_ACTIVATION_IDENTITY, 0.0),
            Activation::Relu => (sys::CUDNN_ACTIVATION_RELU, 0.0),
            Activation::ClippedRelu(ceiling) => (sys::CUDNN_ACTIVATION_CLIPPED_RELU, ceiling.get()),
            Activation::Sigmoid => (sys::CUDNN_ACTIVATION_SIGMOID, 0.0),
            Activation::Tanh => (sys::CUDNN_ACTIVATION_TANH, 0.0),
            Activation::Elu(alpha) => (sys::CUDNN_ACTIVATION_ELU, alpha.get()),
            Activation::Swish(_) => (sys::CUDNN_ACTIVATION_SWISH, 0.0),
            other => {
                return Err(Error::unsupported(
                    OPERATION,
                    format_args!("only the graph API has {other:?}"),
                ));
            }
        };
        let descriptor = Self::create()?;
        let raw = descriptor.as_raw();
        // SAFETY: the descriptor is live.
        unsafe {
            cudnn!(cudnnSetActivationDescriptor(raw, mode, sys::CUDNN_PROPAGATE_NAN, coefficient))?;
            if let Activation::Swish(beta) = activation {
                cudnn!(cudnnSetActivationDescriptorSwishBeta(raw, beta.get()))?;
            }
        }
        Ok(descriptor)
    }
}

/// Applies `activation` in place, as cuDNN documents it may. Takes `y`, then alpha and beta.
pub(crate) fn in_place_kernel(activation: Activation, y: TensorSpec) -> Result<Arc<Kernel>> {
    let activation = RawActivation::new(activation)?;
    let descriptor = RawTensor::new(y.data_type, &y.layout, y.layout.format())?;
    // SAFETY: the descriptor describes the port.
    Ok(Kernel::new(OPERATION, [Port::output(y)], 2, 0, move |call, at| unsafe {
        let y = descriptor.as_raw();
        cudnn!(cudnnActivationForward(
            call.handle,
            activation.as_raw(),
            at[1],
            y,
            at[0],
            at[2],
            y,
            at[0]
        ))
    }))
}
