//! Copying, adding, filling and scaling whole tensors.

use super::route::{Factors, Pointer, Route, Slot};
use crate::element::{HostScalar, read_factor};
use crate::ffi::{cuda, cudnn};
use crate::layout::{Dims, common_format};
use crate::{
    AsTensor, AsTensorMut, Blend, DataType, Float, Format, Handle, Layout, Result, TensorSpec,
};

/// `y = alpha * x + beta * y`, between any layouts. `x` is broadcast to `y`, as NumPy does it.
#[doc(alias = "cudnnTransformTensor", alias = "cudnnAddTensor", alias = "add_tensor")]
pub fn transform_tensor<T: Float>(
    handle: &Handle,
    blend: Blend,
    x: &dyn AsTensor<T>,
    y: &mut dyn AsTensorMut<T>,
) -> Result<()> {
    handle.call("transform").input("x", x)?.output("y", y)?.blend::<T>(blend).run(
        &(),
        |route, ()| {
            let [x, y] = route.operands(["x", "y"])?;
            route.transform(x, y, Factors::Given)
        },
    )
}

/// Sets every element of `y` to `value`.
#[doc(alias = "cudnnSetTensor")]
pub fn set_tensor<T: Float>(handle: &Handle, value: T, y: &mut dyn AsTensorMut<T>) -> Result<()> {
    let value = HostScalar::new(value);
    handle
        .call("set")
        .output("y", y)?
        .run(&value, |route, value| route.fill(route.slots[0], *value))
}

/// `y = factor * y`. A factor of zero clears NaN too.
#[doc(alias = "cudnnScaleTensor")]
pub fn scale_tensor<T: Float>(
    handle: &Handle,
    factor: f64,
    y: &mut dyn AsTensorMut<T>,
) -> Result<()> {
    let blend = Blend::new(0.0, factor);
    handle
        .call("scale")
        .output("y", y)?
        .blend::<T>(blend)
        .run(&(), |route, ()| route.blend_zero(route.slots[0], Factors::Given))
}

impl Route {
    /// Copies between any strides and float types, broadcasting `from`.
    pub fn copy(&mut self, from: Slot, to: Slot) -> Result<()> {
        self.transform(from, to, Factors::REPLACE)
    }

    /// `to = alpha * from + beta * to`, as [`copy`](Self::copy) pairs their elements.
    pub fn transform(&mut self, from: Slot, to: Slot, factors: Factors) -> Result<()> {
        let stays = from == to && factors == Factors::REPLACE;
        let from = from.stretched_to(to.dims())?;
        let in_kind = from.data_type() == to.data_type();
        let (bytes, dense) = (to.spec.bytes(), to.layout().is_dense());
        if stays || to.is_empty() {
            Ok(())
        } else if in_kind
            && dense
            && factors == Factors::REPLACE
            && from.layout().is_equivalent(to.layout())
        {
            // SAFETY: both tensors fill `bytes`.
            self.call([from.at(), to.at()], 0, move |call, [from, to]| unsafe {
                cuda!(cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, call.stream))
            })
        } else if from.dims() != to.dims() {
            self.broadcast(from, to, factors)
        } else {
            self.elementwise([to, from], &|route, [to, from]| {
                route.transform_collapsed(from, to, factors)
            })
        }
    }

    /// `cudnnTransformTensor` is fast on whole rows and on transposes, and ten times as slow as
    /// a sum on most else. But a sum cannot convert.
    fn transform_collapsed(&mut self, from: Slot, to: Slot, factors: Factors) -> Result<()> {
        let transposes = matches!(from.layout().strides(), [1, _] | [_, 1, _]);
        let rows = |slot: Slot| {
            slot.layout().is_disjoint() && matches!(slot.layout().strides(), [1] | [_, 1])
        };
        let suits = (rows(from) && rows(to))
            || (transposes && from.layout().is_dense() && to.layout().is_dense());
        let transform =
            |route: &mut Self| route.transform_once(as_image(from)?, as_image(to)?, factors);
        if suits || !from.data_type().is_float() || !to.data_type().is_float() {
            transform(self)
        } else if from.data_type() == to.data_type() {
            self.first_of(&[
                &|route| route.transform_by_adding(from.with_rank(4)?, to.with_rank(4)?, factors),
                &transform,
            ])
        } else {
            self.stage(Format::RowMajor, &|stage| {
                let (from, to) = (stage.input(from)?, stage.blended(to, factors)?);
                stage.transform(from, to, factors)
            })
        }
    }

    fn transform_once(&mut self, from: Slot, to: Slot, factors: Factors) -> Result<()> {
        let types = [from, to].map(|slot| slot.data_type());
        let bytes = types[0] == types[1] && types[0].size() == 1;
        let (from, to) = if bytes {
            (from.retyped(DataType::I8)?, to.retyped(DataType::I8)?)
        } else {
            (from, to)
        };
        if !bytes && !types.iter().all(|data_type| data_type.is_float()) {
            return Err(self.refusal(format_args!(
                "`{}` must be packed and aligned, as it is {}",
                from.name, types[0]
            )));
        }
        if types[1] == DataType::F64 && types[0] != types[1] {
            return Err(self.refusal(format_args!("cuDNN cannot convert {} to f64", types[0])));
        }
        if types[0].size() == 2 && types[1] != types[0] && types[1] != DataType::F32 {
            // cuDNN converts 16-bit types only to `f32`.
            return self.scope(|route| {
                let wide = route.scratch(DataType::F32, to.layout().like(to.dims())?)?;
                route.transform_once(from, wide, Factors::REPLACE)?;
                route.transform_once(wide, to, factors)
            });
        }
        let format = common_format([from.layout(), to.layout()]);
        let (xd, yd) = (from.describe(format)?, to.describe(format)?);
        let [alpha, beta] = factors.pointers(types[0]);
        // SAFETY: the descriptors describe the slots.
        self.call([alpha, from.at(), beta, to.at()], 0, move |call, [alpha, x, beta, y]| unsafe {
            cudnn!(cudnnTransformTensor(call.handle, alpha, xd.as_raw(), x, beta, yd.as_raw(), y))
        })
    }

    /// For collapsed slots of one type and the same dims.
    fn transform_by_adding(&mut self, from: Slot, to: Slot, factors: Factors) -> Result<()> {
        if factors != Factors::REPLACE {
            return self.add(from, to, factors);
        }
        if to.layout().is_dense() {
            self.zero(to)?;
        } else {
            let zero = self.scratch(to.data_type(), Layout::packed(vec![1; to.rank()])?)?;
            self.zero(zero)?;
            self.add(zero, to, factors)?;
        }
        self.copy_over_zeros(from, to)
    }

    /// `cudnnAddTensor`, for slots of one type, of which `from` stretches to `to`.
    pub fn add(&mut self, from: Slot, to: Slot, factors: Factors) -> Result<()> {
        let format = common_format([from.layout(), to.layout()]);
        let (xd, yd) = (from.describe(format)?, to.describe(format)?);
        let [alpha, beta] = factors.pointers(to.data_type());
        // SAFETY: the descriptors describe the slots, and `from` stretches to `to`.
        self.try_call(
            [alpha, from.at(), beta, to.at()],
            0,
            move |call, [alpha, x, beta, y]| unsafe {
                cudnn!(cudnnAddTensor(call.handle, alpha, xd.as_raw(), x, beta, yd.as_raw(), y))
            },
        )
    }

    fn broadcast(&mut self, from: Slot, to: Slot, factors: Factors) -> Result<()> {
        let (data_type, copies) = (to.data_type(), factors == Factors::REPLACE);
        let over_zeros = |route: &mut Self| {
            route.stage(Format::RowMajor, &|stage| {
                let source = stage
                    .input_as(from, TensorSpec::of(data_type, to.layout().like(from.dims())?))?;
                let direct = copies && to.layout().is_dense();
                let whole = if direct { to } else { stage.scratch_like(to)? };
                stage.zero(whole)?;
                stage.copy_over_zeros(source, whole)?;
                if direct { Ok(()) } else { stage.transform(whole, to, factors) }
            })
        };
        // That call knows only the patterns of a bias, and does not copy -0.
        let adds = from.data_type() == data_type && !(copies && data_type.is_float());
        self.prefer(adds, &|route| route.add(from, to, factors), &over_zeros)
    }

    pub fn zero(&mut self, slot: Slot) -> Result<()> {
        self.fill(slot, HostScalar::default())
    }

    /// Sets each element to `value`, which is of the slot's type.
    pub fn fill(&mut self, slot: Slot, value: HostScalar) -> Result<()> {
        if slot.is_empty() {
            return Ok(());
        }
        if !slot.layout().is_dense() {
            return self.scope(|route| {
                let dense = route.scratch_like(slot)?;
                route.fill(dense, value)?;
                route.copy(dense, slot)
            });
        }
        let (count, size, bits) = (slot.len(), slot.data_type().size(), value.bits());
        if size == 8 && bits != 0 {
            return self.elementwise([slot], &|route, [slot]| {
                let yd = slot.describe(Format::RowMajor)?;
                // SAFETY: the descriptor describes the slot, and the value is of its type.
                route.call(
                    [slot.at(), Pointer::constant(value)],
                    0,
                    move |call, [y, value]| unsafe {
                        cudnn!(cudnnSetTensor(call.handle, yd.as_raw(), y, value))
                    },
                )
            });
        }
        // SAFETY: a dense tensor is `count` elements of `size` bytes.
        self.call([slot.at()], 0, move |call, [y]| unsafe {
            match size {
                2 => cuda!(cuMemsetD16Async(y as u64, bits as u16, count, call.stream)),
                4 => cuda!(cuMemsetD32Async(y as u64, bits as u32, count, call.stream)),
                _ => cuda!(cuMemsetD8Async(y as u64, bits as u8, count * size, call.stream)),
            }
        })
    }

    /// Blends a result of zero into `slot`, which leaves `beta * slot`.
    pub fn blend_zero(&mut self, slot: Slot, factors: Factors) -> Result<()> {
        if !factors.reads_output() {
            return self.zero(slot);
        }
        self.elementwise([slot], &|route, [slot]| {
            route.any_stage(Format::RowMajor, &|stage| {
                let y = stage.blended(slot, factors)?;
                let (yd, bytes, data_type) = (stage.describe(y)?, y.spec.bytes(), y.data_type());
                let [_, beta] = factors.pointers(y.data_type());
                // SAFETY: the descriptor describes the slot, which is dense; beta is a factor for it.
                stage.try_call([y.at(), beta], 0, move |call, [y, beta]| unsafe {
                    match read_factor(data_type, beta) == 0.0 {
                        true => cuda!(cuMemsetD8Async(y as u64, 0, bytes, call.stream)),
                        false => cudnn!(cudnnScaleTensor(call.handle, yd.as_raw(), y, beta)),
                    }
                })
            })
        })
    }
}

/// With its last dim as the channels, which is the form that cuDNN's fast transforms know.
fn as_image(slot: Slot) -> Result<Slot> {
    let mut layout = slot.layout().with_rank(3)?;
    if layout.rank() == 3 {
        layout = layout.unsqueeze(1)?;
    }
    let last = layout.rank() - 1;
    slot.view(layout.permute([0, last].into_iter().chain(1..last).collect::<Dims>())?)
}
