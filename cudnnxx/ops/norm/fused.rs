//! A norm as one plan.

use crate::descriptor::batch_norm::{BackwardSlots, ForwardSlots};
use crate::descriptor::route::{Factors, Route, Slot, Stage};
use crate::graph::Running;
use crate::params::NormKind;
use crate::{Cudnn, Format, Layout, Norm, Result, TensorSpec};

/// How a norm's tensors are shown to cuDNN: with four dims, and parameters of one type.
struct Form {
    norm: Norm,
    format: Format,
    x: TensorSpec,
    parameter: TensorSpec,
    statistic: TensorSpec,
}

impl Form {
    fn new(norm: &Norm, x: Slot, scale: Slot) -> Result<Self> {
        let (width, compute) = (scale.len(), x.data_type().accumulator());
        // Instance norm's NHWC kernels are slower than two copies, and get its gradients wrong.
        let image_format =
            if norm.kind == NormKind::Instance { Format::RowMajor } else { x.layout().format() };
        let (kind, format, dims) = match norm.kind {
            NormKind::Layer(_) => {
                (NormKind::Layer(3), Format::RowMajor, [x.len() / width, width, 1, 1])
            }
            NormKind::Rms(_) => {
                (NormKind::Rms(3), Format::RowMajor, [x.len() / width, width, 1, 1])
            }
            kind => (kind, image_format, [x.dims()[0], width, 1, x.len() / width / x.dims()[0]]),
        };
        let (norm, layout) = (Norm { kind, ..*norm }, Layout::new(dims, format)?);
        let keeps_type = !norm.is_per_channel() && scale.data_type() == x.data_type();
        Ok(Self {
            norm,
            format,
            x: TensorSpec::of(x.data_type(), layout),
            parameter: TensorSpec::of(
                if keeps_type { x.data_type() } else { compute },
                norm.parameter_layout(&layout)?,
            ),
            statistic: TensorSpec::of(compute, norm.statistics_layout(&layout)?),
        })
    }

    /// `slot`, or a copy of it, as `spec` describes. An output is read too if `factors` say so.
    fn show(
        &self,
        stage: &mut Stage<'_>,
        slot: Slot,
        spec: TensorSpec,
        factors: Factors,
    ) -> Result<Slot> {
        let format = if spec == self.x { self.format } else { Format::RowMajor };
        let staged = TensorSpec::of(spec.data_type, Layout::new(slot.dims(), format)?);
        if slot.writable {
            stage.output_as(slot, staged, factors)
        } else {
            stage.input_as(slot, staged)
        }?
        .view(spec.layout)
    }

    fn plain(&self, stage: &mut Stage<'_>, slot: Slot, spec: TensorSpec) -> Result<Slot> {
        self.show(stage, slot, spec, Factors::REPLACE)
    }

    fn optional(
        &self,
        stage: &mut Stage<'_>,
        slot: Option<Slot>,
        spec: TensorSpec,
    ) -> Result<Option<Slot>> {
        slot.map(|slot| self.plain(stage, slot, spec)).transpose()
    }
}

pub(super) fn forward(
    route: &mut Route,
    dnn: &Cudnn,
    norm: &Norm,
    slots: ForwardSlots,
) -> Result<()> {
    let form = Form::new(norm, slots.x, slots.scale)?;
    route.stage(form.format, &|stage| {
        let (x, y) = (form.plain(stage, slots.x, form.x)?, form.plain(stage, slots.y, form.x)?);
        let (scale, mut bias) = (
            form.plain(stage, slots.scale, form.parameter)?,
            form.optional(stage, slots.bias, form.parameter)?,
        );
        let (mean, inv_std) = (
            form.optional(stage, slots.mean, form.statistic)?,
            form.optional(stage, slots.inv_std, form.statistic)?,
        );
        let mut running = None;
        if let Some([mean, variance]) = slots.running {
            bias = Some(stage.bias_or_zeros(bias, scale)?);
            running = Some([
                form.show(stage, mean, form.statistic, Factors::Given)?,
                form.show(stage, variance, form.statistic, Factors::Given)?,
            ]);
        }
        stage.fuse(dnn, &|fusion| {
            let (x, scale, bias) =
                (fusion.read(x), fusion.read(scale), bias.map(|bias| fusion.read(bias)));
            let normalized = match running.zip(bias) {
                Some(([mean, variance], bias)) => {
                    let previous =
                        Running { mean: fusion.read(mean), variance: fusion.read(variance) };
                    let momentum = fusion.given_scalar(0, form.statistic.data_type);
                    let (normalized, next) = fusion.batch_norm_training(
                        &form.norm,
                        x,
                        (scale, bias),
                        previous,
                        momentum,
                    )?;
                    fusion.write(next.mean, mean)?;
                    fusion.write(next.variance, variance)?;
                    normalized
                }
                None => fusion.norm(&form.norm, x, scale, bias)?,
            };
            fusion.write(normalized.y, y)?;
            fusion.write_optional(normalized.mean, mean)?;
            fusion.write_optional(Some(normalized.inv_std), inv_std)
        })
    })
}

pub(super) fn backward(
    route: &mut Route,
    dnn: &Cudnn,
    norm: &Norm,
    slots: BackwardSlots,
) -> Result<()> {
    let form = Form::new(norm, slots.x, slots.scale)?;
    route.stage(form.format, &|stage| {
        let (x, dy, dx) = (
            form.plain(stage, slots.x, form.x)?,
            form.plain(stage, slots.dy, form.x)?,
            form.plain(stage, slots.dx, form.x)?,
        );
        let (scale, dscale) = (
            form.plain(stage, slots.scale, form.parameter)?,
            form.plain(stage, slots.dscale, form.parameter)?,
        );
        let (mean, inv_std) = (
            form.optional(stage, slots.mean, form.statistic)?,
            form.plain(stage, slots.inv_std, form.statistic)?,
        );
        let dbias = form.optional(stage, slots.dbias, form.parameter)?;
        stage.fuse(dnn, &|fusion| {
            let (x, scale, dy) = (fusion.read(x), fusion.read(scale), fusion.read(dy));
            let saved = (mean.map(|mean| fusion.read(mean)), fusion.read(inv_std));
            let gradients = fusion.norm_backward(&form.norm, x, scale, saved, dy)?;
            fusion.write(gradients.dx, dx)?;
            fusion.write(gradients.dscale, dscale)?;
            fusion.write_optional(Some(gradients.dbias), dbias)
        })
    })
}
