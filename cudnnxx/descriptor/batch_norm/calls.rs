//! cuDNN's batch norm calls, as steps of a route.

use std::ptr;

use cudnn_sys as sys;

use super::{BatchNorm, BatchNormMode};
use crate::descriptor::activation::RawActivation;
use crate::descriptor::route::{Factors, Pointer, Route, Slot, Stage};
use crate::descriptor::tensor::RawTensor;
use crate::native::ffi::cudnn;
use crate::{Activation, DataType, Format, Layout, Result};

/// The inference kernel's grid has a row of blocks for each sample.
const MAX_INFERENCE_BATCH: usize = 32_768;

/// The operands of a norm's forward pass, all with the rank of `x`.
#[derive(Clone, Copy)]
pub(crate) struct ForwardSlots {
    pub x: Slot,
    pub y: Slot,
    pub scale: Slot,
    pub bias: Option<Slot>,
    pub residual: Option<Slot>,
    pub mean: Option<Slot>,
    pub inv_std: Option<Slot>,
    /// The mean and the variance.
    pub running: Option<[Slot; 2]>,
}

/// The operands of a norm's backward pass, all with the rank of `x`.
#[derive(Clone, Copy)]
pub(crate) struct BackwardSlots {
    pub x: Slot,
    pub dy: Slot,
    pub dx: Slot,
    pub scale: Slot,
    pub dscale: Slot,
    pub dbias: Option<Slot>,
    pub mean: Option<Slot>,
    pub inv_std: Slot,
}

fn shaped(route: &Route, name: &str, layout: &Layout) -> Result<Option<Slot>> {
    route.optional(name).map(|slot| slot.shaped_as(layout.dims())).transpose()
}

impl ForwardSlots {
    /// The route's operands, checked against the layouts of the parameters and the statistics.
    pub fn of(route: &Route, parameters: &Layout, statistics: &Layout) -> Result<Self> {
        let ([x, y, scale], residual) =
            (route.operands(["x", "y", "scale"])?, route.optional("residual"));
        residual.iter().chain([&y]).try_for_each(|slot| slot.expect_dims(x.dims()))?;
        let running = shaped(route, "running mean", statistics)?.zip(shaped(
            route,
            "running variance",
            statistics,
        )?);
        Ok(Self {
            x,
            y,
            scale: scale.shaped_as(parameters.dims())?,
            bias: shaped(route, "bias", parameters)?,
            residual,
            mean: shaped(route, "mean", statistics)?,
            inv_std: shaped(route, "inv_std", statistics)?,
            running: running.map(Into::into),
        })
    }

    /// For an `x` with no elements: the saved statistics are zero, and the running ones stay.
    pub fn finish_empty(self, route: &mut Route) -> Result<()> {
        self.mean.into_iter().chain(self.inv_std).try_for_each(|slot| route.zero(slot))
    }

    /// An unbiased variance needs two values.
    pub fn check_count(&self) -> Result<()> {
        match self.running.is_some() && self.x.len() == self.scale.len() {
            true => Err(self.x.mismatch("more than one value for each running variance")),
            false => Ok(()),
        }
    }
}

impl BackwardSlots {
    /// As [`ForwardSlots::of`].
    pub fn of(route: &Route, parameters: &Layout, statistics: &Layout) -> Result<Self> {
        let [x, dy, dx, scale, dscale, inv_std] =
            route.operands(["x", "dy", "dx", "scale", "dscale", "inv_std"])?;
        [dy, dx].iter().try_for_each(|slot| slot.expect_dims(x.dims()))?;
        Ok(Self {
            x,
            dy,
            dx,
            scale: scale.shaped_as(parameters.dims())?,
            dscale: dscale.shaped_as(parameters.dims())?,
            dbias: shaped(route, "dbias", parameters)?,
            mean: shaped(route, "mean", statistics)?,
            inv_std: inv_std.shaped_as(statistics.dims())?,
        })
    }

    /// For an `x` with no elements: the sums are zero.
    pub fn finish_empty(self, route: &mut Route) -> Result<()> {
        self.dbias.into_iter().chain([self.dscale]).try_for_each(|slot| route.zero(slot))
    }
}

impl Stage<'_> {
    /// A parameter or a statistic, as the type that `x` is computed in.
    pub fn parameter(&mut self, slot: Slot, x: Slot) -> Result<Slot> {
        self.input_as(slot, self.typed(slot, x.data_type().accumulator())?)
    }

    /// Like [`parameter`](Self::parameter) for an output. One that is not wanted is scratch.
    pub fn statistic(&mut self, slot: Option<Slot>, like: Slot, factors: Factors) -> Result<Slot> {
        match slot {
            Some(slot) => self.output_as(slot, self.typed(slot, like.data_type())?, factors),
            None => self.scratch_like(like),
        }
    }

    /// The bias, or zeros, like a `scale` that is staged.
    pub fn bias_or_zeros(&mut self, bias: Option<Slot>, scale: Slot) -> Result<Slot> {
        let Some(bias) = bias else {
            let zeros = self.scratch_like(scale)?;
            return self.zero(zeros).map(|()| zeros);
        };
        self.input_as(bias, self.typed(bias, scale.data_type())?)
    }

    /// Descriptors of `[n, c, rest, 1]`, for `x` and for its parameters.
    fn describe_norm(&self, x: Slot, scale: Slot) -> Result<(RawTensor, RawTensor)> {
        let describe = |slot: Slot| {
            let (n, c) = (slot.dims()[0], slot.dims()[1]);
            let layout = Layout::new([n, c, slot.len() / n / c, 1], self.format)?;
            RawTensor::new(slot.data_type(), &layout, self.format)
        };
        Ok((describe(x)?, describe(scale)?))
    }
}

impl BatchNorm {
    fn format(&self, x: Slot) -> Format {
        if self.mode == BatchNormMode::PerActivation {
            Format::RowMajor
        } else {
            x.layout().format()
        }
    }

    fn raw_mode(&self, stage: &Stage<'_>, training: bool) -> sys::cudnnBatchNormMode_t {
        match self.mode {
            BatchNormMode::PerActivation => sys::CUDNN_BATCHNORM_PER_ACTIVATION,
            BatchNormMode::SpatialPersistent
                if training && stage.format == Format::ChannelsLast =>
            {
                sys::CUDNN_BATCHNORM_SPATIAL_PERSISTENT
            }
            _ => sys::CUDNN_BATCHNORM_SPATIAL,
        }
    }
}

/// The scratch that the training calls need beside their workspace.
fn reserve(
    stage: &mut Stage<'_>,
    mode: sys::cudnnBatchNormMode_t,
    ops: sys::cudnnBatchNormOps_t,
    activation: sys::cudnnActivationDescriptor_t,
    x: &RawTensor,
) -> Result<Slot> {
    // SAFETY: the descriptors are live or, where `ops` has no activation, null.
    let bytes = stage.handle.query_size(|handle, bytes| unsafe {
        cudnn!(cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
            handle,
            mode,
            ops,
            activation,
            x.as_raw(),
            bytes
        ))
    })?;
    stage.scratch(DataType::U8, Layout::packed([bytes])?)
}

impl Route {
    /// Normalizes by `slots.running`.
    pub fn batch_norm_inference(&mut self, norm: &BatchNorm, slots: ForwardSlots) -> Result<()> {
        let ForwardSlots { x, y, scale, bias, running, .. } = slots;
        let Some([mean, variance]) = running.filter(|_| !x.is_empty()) else { return Ok(()) };
        let once = |route: &mut Self, [x, y]: [Slot; 2]| {
            route.any_stage(norm.format(x), &|stage| {
                let (x, y) = (stage.input(x)?, stage.output(y)?);
                let scale = stage.parameter(scale, x)?;
                let (bias, mean, variance) = (
                    stage.bias_or_zeros(bias, scale)?,
                    stage.parameter(mean, x)?,
                    stage.parameter(variance, x)?,
                );
                let ((d, pd), mode) = (stage.describe_norm(x, scale)?, norm.raw_mode(stage, false));
                let ([one, zero], epsilon) =
                    (Factors::REPLACE.pointers(x.data_type()), norm.epsilon.get());
                let pointers =
                    [one, zero, x.at(), y.at(), scale.at(), bias.at(), mean.at(), variance.at()];
                // SAFETY: the descriptors describe the slots.
                stage.try_call(
                    pointers,
                    0,
                    move |call, [one, zero, x, y, scale, bias, mean, variance]| unsafe {
                        let (d, pd) = (d.as_raw(), pd.as_raw());
                        cudnn!(cudnnBatchNormalizationForwardInference(
                            call.handle,
                            mode,
                            one,
                            zero,
                            d,
                            x,
                            d,
                            y,
                            pd,
                            scale,
                            bias,
                            mean,
                            variance,
                            epsilon
                        ))
                    },
                )
            })
        };
        self.in_batches([x, y], &|route, slots| {
            route.in_slices(slots, 0, MAX_INFERENCE_BATCH, &once)
        })?;
        self.activate(norm.activation, y, y, Factors::REPLACE)
    }

    /// The momentum is the launch's first scalar.
    pub fn batch_norm_training(&mut self, norm: &BatchNorm, slots: ForwardSlots) -> Result<()> {
        let ForwardSlots { x, y, residual, .. } = slots;
        if x.is_empty() {
            return slots.finish_empty(self);
        }
        slots.check_count()?;
        let fused = |route: &mut Self| {
            let ops = match residual {
                Some(_) => sys::CUDNN_BATCHNORM_OPS_BN_ADD_ACTIVATION,
                None => sys::CUDNN_BATCHNORM_OPS_BN_ACTIVATION,
            };
            route.stage(norm.format(x), &|stage| train(stage, norm, ops, slots))
        };
        let separate = |route: &mut Self| {
            let plain = ForwardSlots { residual: None, ..slots };
            route.any_stage(norm.format(x), &|stage| {
                train(stage, norm, sys::CUDNN_BATCHNORM_OPS_BN, plain)
            })?;
            residual
                .map_or(Ok(()), |residual| route.transform(residual, y, Factors::ACCUMULATE))?;
            route.activate(norm.activation, y, y, Factors::REPLACE)
        };
        match (norm.mode, norm.activation) {
            (BatchNormMode::SpatialPersistent, Activation::Relu) => {
                self.first_of(&[&fused, &separate])
            }
            _ => separate(self),
        }
    }

    /// Leaves out the activation.
    pub fn batch_norm_backward(&mut self, norm: &BatchNorm, slots: BackwardSlots) -> Result<()> {
        let BackwardSlots { x, dy, dx, scale, dscale, dbias, mean, inv_std } = slots;
        let mean = mean.map_or_else(|| self.operands(["mean"]).map(|[mean]| mean), Ok)?;
        if x.is_empty() {
            return slots.finish_empty(self);
        }
        self.any_stage(norm.format(x), &|stage| {
            let ([x, dy], dx) = (stage.inputs([x, dy])?, stage.output(dx)?);
            let (scale, mean, inv_std) = (
                stage.parameter(scale, x)?,
                stage.parameter(mean, x)?,
                stage.parameter(inv_std, x)?,
            );
            let dscale = stage.statistic(Some(dscale), scale, Factors::REPLACE)?;
            let dbias = stage.statistic(dbias, scale, Factors::REPLACE)?;
            let ((d, pd), mode, ops) = (
                stage.describe_norm(x, scale)?,
                norm.raw_mode(stage, true),
                sys::CUDNN_BATCHNORM_OPS_BN,
            );
            if !reserve(stage, mode, ops, ptr::null_mut(), &d)?.is_empty() {
                return Err(
                    stage.refusal("this kernel needs a reserve space from the forward pass")
                );
            }
            // SAFETY: the descriptors are live; those that `ops` does not use may be null.
            let workspace = stage.handle.query_size(|handle, bytes| unsafe {
                let (d, pd, none) = (d.as_raw(), pd.as_raw(), ptr::null_mut());
                cudnn!(cudnnGetBatchNormalizationBackwardExWorkspaceSize(
                    handle,
                    mode,
                    ops,
                    d,
                    none,
                    d,
                    none,
                    d,
                    pd,
                    ptr::null_mut(),
                    bytes
                ))
            })?;
            let ([one, zero], epsilon) =
                (Factors::REPLACE.pointers(x.data_type()), norm.epsilon.get());
            let pointers = [
                one,
                zero,
                x.at(),
                dy.at(),
                dx.at(),
                scale.at(),
                dscale.at(),
                dbias.at(),
                mean.at(),
                inv_std.at(),
            ];
            // SAFETY: the descriptors describe the slots; what `ops` does not use may be null.
            stage.try_call(
                pointers,
                workspace,
                move |call, [one, zero, x, dy, dx, scale, dscale, dbias, mean, inv_std]| unsafe {
                    let (d, pd, (space, bytes)) = (d.as_raw(), pd.as_raw(), call.space());
                    let (none, null, activation) =
                        (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
                    cudnn!(cudnnBatchNormalizationBackwardEx(
                        call.handle,
                        mode,
                        ops,
                        one,
                        zero,
                        one,
                        zero,
                        d,
                        x,
                        none,
                        null,
                        d,
                        dy,
                        none,
                        null,
                        d,
                        dx,
                        pd,
                        scale,
                        null,
                        dscale,
                        dbias,
                        epsilon,
                        mean,
                        inv_std,
                        activation,
                        space,
                        bytes,
                        null,
                        0
                    ))
                },
            )
        })
    }
}

fn train(
    stage: &mut Stage<'_>,
    norm: &BatchNorm,
    ops: sys::cudnnBatchNormOps_t,
    slots: ForwardSlots,
) -> Result<()> {
    let (x, z, y) =
        (stage.input(slots.x)?, stage.optional_input(slots.residual)?, stage.output(slots.y)?);
    let scale = stage.parameter(slots.scale, x)?;
    let bias = stage.bias_or_zeros(slots.bias, scale)?;
    let mean = stage.statistic(slots.mean, scale, Factors::REPLACE)?;
    let inv_std = stage.statistic(slots.inv_std, scale, Factors::REPLACE)?;
    let running_mean =
        stage.statistic(slots.running.map(|[mean, _]| mean), scale, Factors::Given)?;
    let running_variance =
        stage.statistic(slots.running.map(|[_, variance]| variance), scale, Factors::Given)?;

    let ((d, pd), mode) = (stage.describe_norm(x, scale)?, norm.raw_mode(stage, true));
    let relu = (ops != sys::CUDNN_BATCHNORM_OPS_BN)
        .then(|| RawActivation::new(norm.activation))
        .transpose()?;
    let raw =
        |relu: &Option<RawActivation>| relu.as_ref().map_or(ptr::null_mut(), RawActivation::as_raw);
    let zd = move |d: &RawTensor| if z.is_some() { d.as_raw() } else { ptr::null_mut() };
    let reserve = reserve(stage, mode, ops, raw(&relu), &d)?;
    // SAFETY: the descriptors are live; those that `ops` does not use may be null.
    let workspace = stage.handle.query_size(|handle, bytes| unsafe {
        let (zd, d, pd, relu) = (zd(&d), d.as_raw(), pd.as_raw(), raw(&relu));
        cudnn!(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
            handle, mode, ops, d, zd, d, pd, relu, bytes
        ))
    })?;
    let ([one, zero], epsilon) = (Factors::REPLACE.pointers(x.data_type()), norm.epsilon.get());
    let (compute, reserve_bytes) = (scale.data_type(), reserve.len());
    let pointers = [
        one,
        zero,
        Pointer::scalar(0),
        x.at(),
        Pointer::to(z),
        y.at(),
        scale.at(),
        bias.at(),
        running_mean.at(),
        running_variance.at(),
        mean.at(),
        inv_std.at(),
        reserve.at(),
    ];
    // SAFETY: the descriptors describe the slots, and the momentum is a factor for their type.
    stage.try_call(pointers, workspace, move |call, at| unsafe {
        let [
            one,
            zero,
            momentum,
            x,
            z,
            y,
            scale,
            bias,
            running_mean,
            running_variance,
            mean,
            inv_std,
            reserve,
        ] = at;
        let (zd, d, pd, relu, (space, bytes)) =
            (zd(&d), d.as_raw(), pd.as_raw(), raw(&relu), call.space());
        let momentum = crate::data::element::read_factor(compute, momentum);
        cudnn!(cudnnBatchNormalizationForwardTrainingEx(
            call.handle,
            mode,
            ops,
            one,
            zero,
            d,
            x,
            zd,
            z,
            d,
            y,
            pd,
            scale,
            bias,
            momentum,
            running_mean,
            running_variance,
            epsilon,
            mean,
            inv_std,
            relu,
            space,
            bytes,
            reserve,
            reserve_bytes
        ))
    })
}
