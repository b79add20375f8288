//! One-call normalization.

use super::recipe::Recipe;
use crate::descriptor::batch_norm::{BackwardSlots, ForwardSlots};
use crate::descriptor::route::Route;
use crate::descriptor::{Affine, NormGradients, Saved, Statistics};
use crate::error::ensure;
use crate::graph::Running;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Layout, Norm, Result};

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

/// The layouts of the parameters and of the statistics.
fn layouts(route: &Route, norm: &Norm) -> Result<[Layout; 2]> {
    let x = route.slots[0].layout();
    Ok([norm.parameter_layout(x)?, norm.statistics_layout(x)?])
}

fn inference(r: &mut Recipe<'_>, norm: &Norm) -> Result<()> {
    let [parameters, statistics] = layouts(r.given, norm)?;
    let slots = ForwardSlots::of(r.given, &parameters, &statistics)?;
    let [x, scale] = [slots.x, slots.scale].map(|slot| r.read(slot));
    let bias = slots.bias.map(|slot| r.read(slot));
    let Some(running) = slots.running else { return Ok(()) };
    let [mean, variance] = running.map(|slot| r.read(slot));
    let y = r.norm_by(norm, x, scale, bias, Running { mean, variance })?;
    r.write(y, slots.y)
}

fn forward(r: &mut Recipe<'_>, norm: &Norm) -> Result<()> {
    let [parameters, statistics] = layouts(r.given, norm)?;
    let slots = ForwardSlots::of(r.given, &parameters, &statistics)?;
    ensure!(slots.mean.is_none() || norm.has_mean(), OPERATION, "RMS norm has no mean to save");
    let [x, scale] = [slots.x, slots.scale].map(|slot| r.read(slot));
    let bias = slots.bias.map(|slot| r.read(slot));
    let normalized = match slots.running.filter(|_| !slots.x.is_empty()) {
        None => r.norm(norm, x, scale, bias)?,
        Some(running) => {
            slots.check_count()?;
            // Each element is read before it is written, so the update can be in place.
            let [mean, variance] = running.map(|slot| r.read(slot));
            let momentum = r.push_scalar("momentum", running[0].data_type());
            let (normalized, next) =
                r.norm_and_update(norm, x, scale, bias, Running { mean, variance }, momentum)?;
            r.write(next.mean, running[0])?;
            r.write(next.variance, running[1])?;
            normalized
        }
    };
    r.write_optional(normalized.mean, slots.mean)?;
    r.write_optional(Some(normalized.inv_std), slots.inv_std)?;
    r.write(normalized.y, slots.y)
}

fn backward(r: &mut Recipe<'_>, norm: &Norm) -> Result<()> {
    let [parameters, statistics] = layouts(r.given, norm)?;
    let slots = BackwardSlots::of(r.given, &parameters, &statistics)?;
    let [x, scale, inv_std, dy] =
        [slots.x, slots.scale, slots.inv_std, slots.dy].map(|slot| r.read(slot));
    let mean = slots.mean.map(|slot| r.read(slot));
    let gradients = r.norm_backward(norm, x, scale, (mean, inv_std), dy)?;
    r.write(gradients.dx, slots.dx)?;
    r.write(gradients.dscale, slots.dscale)?;
    r.write_optional(Some(gradients.dbias), slots.dbias)
}
