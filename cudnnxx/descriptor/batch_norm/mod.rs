//! Batch normalization, for which cuDNN has calls but no descriptor.

mod calls;
mod tensors;

use calls::{BackwardSlots, ForwardSlots};
pub use tensors::{Affine, NormGradients, Saved, Statistics};

use super::route::{Factors, Route};
use crate::error::ensure;
use crate::layout::Dims;
use crate::params::{Norm, Real};
use crate::{Activation, AsTensor, AsTensorMut, Float, Handle, Layout, Result};

const OPERATION: &str = "batch norm";

/// What batch norm takes its statistics over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "cudnnBatchNormMode_t")]
pub enum BatchNormMode {
    /// The batch and the spatial dims: there is a scale, a bias and a mean for each channel.
    #[default]
    Spatial,
    /// The same, on faster kernels for NHWC whose sums can overflow if values are huge.
    SpatialPersistent,
    /// The batch alone: there is a scale, a bias and a mean for each element of a sample.
    PerActivation,
}

/// `y = activation((x - mean) / sqrt(variance + epsilon) * scale + bias + residual)`.
///
/// Scale, bias and statistics are of [`Float::Compute`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct BatchNorm {
    mode: BatchNormMode,
    epsilon: Real,
    activation: Activation,
}

impl BatchNorm {
    /// With no activation.
    pub const fn new(mode: BatchNormMode, epsilon: f64) -> Self {
        Self { mode, epsilon: Real::new(epsilon), activation: Activation::Identity }
    }

    /// Ends with a ReLU. In training it is fused, with the residual, for persistent NHWC `f16`.
    pub const fn relu(self) -> Self {
        Self { activation: Activation::Relu, ..self }
    }

    /// The packed layout of the scale, the bias and each statistic.
    #[doc(alias = "cudnnDeriveBNTensorDescriptor")]
    pub fn parameter_layout(&self, x: &Layout) -> Result<Layout> {
        let per_channel = Norm::batch().epsilon(self.epsilon.get()).parameter_layout(x)?;
        match self.mode {
            BatchNormMode::PerActivation => {
                Layout::packed([1].iter().chain(&x.dims()[1..]).copied().collect::<Dims>())
            }
            _ => Ok(per_channel),
        }
    }

    /// Normalizes by a given `(mean, variance)`.
    #[doc(alias = "cudnnBatchNormalizationForwardInference")]
    pub fn infer<T: Float>(
        &self,
        handle: &Handle,
        x: &dyn AsTensor<T>,
        affine: Affine<'_, T::Compute>,
        (mean, variance): (&dyn AsTensor<T::Compute>, &dyn AsTensor<T::Compute>),
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = handle.call(OPERATION);
        affine.lend(call.input("x", x)?.output("y", y)?)?;
        call.input("running mean", mean)?.input("running variance", variance)?.run(self, infer)
    }

    /// Normalizes by the batch's own statistics.
    #[doc(alias = "cudnnBatchNormalizationForwardTrainingEx")]
    #[doc(alias = "cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize")]
    #[doc(alias = "cudnnGetBatchNormalizationTrainingExReserveSpaceSize")]
    pub fn train<'a, T: Float>(
        &self,
        handle: &'a Handle,
        x: &'a dyn AsTensor<T>,
        affine: Affine<'a, T::Compute>,
        residual: Option<&'a dyn AsTensor<T>>,
        statistics: Statistics<'a, T::Compute>,
        y: &'a mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = handle.call(OPERATION);
        affine.lend(call.input("x", x)?.optional_input("residual", residual)?.output("y", y)?)?;
        statistics.lend(&mut call)?;
        call.run(self, train)
    }

    /// The gradients of [`train`](Self::train). After a ReLU it needs the forward result `y`.
    #[doc(
        alias = "cudnnBatchNormalizationBackwardEx",
        alias = "cudnnGetBatchNormalizationBackwardExWorkspaceSize"
    )]
    #[allow(clippy::too_many_arguments)]
    pub fn backward<'a, T: Float>(
        &self,
        handle: &'a Handle,
        x: &'a dyn AsTensor<T>,
        scale: &'a dyn AsTensor<T::Compute>,
        saved: Saved<'a, T::Compute>,
        (y, dy): (Option<&'a dyn AsTensor<T>>, &'a dyn AsTensor<T>),
        gradients: NormGradients<'a, T, T::Compute>,
        dresidual: Option<&'a mut dyn AsTensorMut<T>>,
    ) -> Result<()> {
        let mut call = handle.call("batch norm backward");
        saved.lend(call.input("x", x)?.input("scale", scale)?.input("dy", dy)?)?;
        gradients.lend(call.optional_input("y", y)?.optional_output("dresidual", dresidual)?)?;
        call.run(self, backward)
    }
}

fn forward_slots(route: &Route, norm: &BatchNorm) -> Result<ForwardSlots> {
    let parameters = norm.parameter_layout(route.slots[0].layout())?;
    ForwardSlots::of(route, &parameters, &parameters)
}

fn infer(route: &mut Route, norm: &BatchNorm) -> Result<()> {
    route.batch_norm_inference(norm, forward_slots(route, norm)?)
}

fn train(route: &mut Route, norm: &BatchNorm) -> Result<()> {
    route.batch_norm_training(norm, forward_slots(route, norm)?)
}

fn backward(route: &mut Route, norm: &BatchNorm) -> Result<()> {
    let parameters = norm.parameter_layout(route.slots[0].layout())?;
    let mut slots = BackwardSlots::of(route, &parameters, &parameters)?;
    let (dy, dresidual) = (slots.dy, route.optional("dresidual"));
    if norm.activation != Activation::Identity {
        ensure!(route.optional("y").is_some(), OPERATION, "the gradient of its ReLU needs `y`");
        let [y] = route.operands(["y"])?;
        slots.dy = dresidual.map_or_else(|| route.scratch_like(slots.x), Ok)?;
        route.activate_backward(norm.activation, [y, y, dy, slots.dy], Factors::REPLACE)?;
    } else if let Some(dresidual) = dresidual {
        dresidual.expect_dims(dy.dims())?;
        route.copy(dy, dresidual)?;
    }
    route.batch_norm_backward(norm, slots)
}
