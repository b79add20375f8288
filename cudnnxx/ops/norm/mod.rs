//! One-call normalization.

mod composed;
mod fused;
mod instances;

use crate::descriptor::batch_norm::{BackwardSlots, ForwardSlots};
use crate::descriptor::route::Route;
use crate::descriptor::{Affine, BatchNorm, BatchNormMode, NormGradients, Saved, Statistics};
use crate::error::ensure;
use crate::params::NormKind;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Format, Layout, Norm, Result};

const OPERATION: &str = "norm";

impl Cudnn {
    /// Normalizes `x` by its own statistics. The scale and the bias may be of any float type.
    pub fn norm<'a, T: Float, P: Float>(
        &'a self,
        norm: &Norm,
        x: &'a dyn AsTensor<T>,
        affine: Affine<'a, P>,
        statistics: Statistics<'a, T::Compute>,
        y: &'a mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call(OPERATION);
        affine.lend(call.input("x", x)?.output("y", y)?)?;
        statistics.lend(&mut call)?;
        self.run(&call, norm, forward)
    }

    /// Batch norm by a given `(mean, variance)`, such as the running ones.
    pub fn batch_norm_inference<T: Float, P: Float, S: Float>(
        &self,
        norm: &Norm,
        x: &dyn AsTensor<T>,
        affine: Affine<'_, P>,
        (mean, variance): (&dyn AsTensor<S>, &dyn AsTensor<S>),
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call(OPERATION);
        affine.lend(call.input("x", x)?.output("y", y)?)?;
        self.run(
            call.input("running mean", mean)?.input("running variance", variance)?,
            norm,
            inference,
        )
    }

    /// The gradients of [`norm`](Self::norm), from the statistics that it saved.
    pub fn norm_backward<'a, T: Float, P: Float>(
        &'a self,
        norm: &Norm,
        x: &'a dyn AsTensor<T>,
        scale: &'a dyn AsTensor<P>,
        saved: Saved<'a, T::Compute>,
        dy: &'a dyn AsTensor<T>,
        gradients: NormGradients<'a, T, P>,
    ) -> Result<()> {
        let mut call = self.call("norm backward");
        saved.lend(call.input("x", x)?.input("scale", scale)?.input("dy", dy)?)?;
        gradients.lend(&mut call)?;
        self.run(&call, norm, backward)
    }
}

/// Those of the parameters and of the statistics.
fn layouts(route: &Route, norm: &Norm) -> Result<[Layout; 2]> {
    let x = route.slots[0].layout();
    Ok([norm.parameter_layout(x)?, norm.statistics_layout(x)?])
}

fn forward_slots(route: &Route, norm: &Norm) -> Result<ForwardSlots> {
    let [parameters, statistics] = layouts(route, norm)?;
    let slots = ForwardSlots::of(route, &parameters, &statistics)?;
    ensure!(
        slots.running.is_none() || norm.kind == NormKind::Batch,
        OPERATION,
        "only batch norm has running statistics"
    );
    ensure!(slots.mean.is_none() || norm.has_mean(), OPERATION, "RMS norm has no mean to save");
    Ok(slots)
}

fn classic(norm: &Norm) -> BatchNorm {
    BatchNorm::new(BatchNormMode::Spatial, norm.epsilon.get())
}

/// For NCHW, the precompiled kernels spare a compilation.
fn prefers_classic(route: &Route) -> bool {
    route.slots[0].layout().follows(Format::RowMajor) && route.slots[0].rank() > 2
}

fn inference(route: &mut Route, _: &Cudnn, norm: &Norm) -> Result<()> {
    route.batch_norm_inference(&classic(norm), forward_slots(route, norm)?)
}

fn forward(route: &mut Route, dnn: &Cudnn, norm: &Norm) -> Result<()> {
    let slots = forward_slots(route, norm)?;
    if slots.x.is_empty() {
        return slots.finish_empty(route);
    }
    slots.check_count()?;
    let fused = |route: &mut Route| fused::forward(route, dnn, norm, slots);
    let by_descriptors = |route: &mut Route| route.batch_norm_training(&classic(norm), slots);
    match norm.kind {
        NormKind::Batch if prefers_classic(route) => route.first_of(&[&by_descriptors, &fused]),
        NormKind::Batch => route.first_of(&[&fused, &by_descriptors]),
        _ => route.prefer(
            instances::suits(norm, slots.x),
            &|route| instances::forward(route, norm, slots),
            &|route| route.first_of(&[&fused, &|route| composed::forward(route, norm, slots)]),
        ),
    }
}

fn backward(route: &mut Route, dnn: &Cudnn, norm: &Norm) -> Result<()> {
    let [parameters, statistics] = layouts(route, norm)?;
    let slots = BackwardSlots::of(route, &parameters, &statistics)?;
    ensure!(
        slots.mean.is_some() == norm.has_mean(),
        OPERATION,
        "every norm but RMS norm needs its mean"
    );
    if slots.x.is_empty() {
        return slots.finish_empty(route);
    }
    let fused = |route: &mut Route| fused::backward(route, dnn, norm, slots);
    let by_descriptors = |route: &mut Route| route.batch_norm_backward(&classic(norm), slots);
    match norm.kind {
        NormKind::Batch if prefers_classic(route) => route.first_of(&[&by_descriptors, &fused]),
        NormKind::Batch => route.first_of(&[&fused, &by_descriptors]),
        _ => route.prefer(
            instances::suits(norm, slots.x),
            &|route| instances::backward(route, dnn, norm, slots),
            &|route| route.first_of(&[&fused, &|route| composed::backward(route, slots)]),
        ),
    }
}
