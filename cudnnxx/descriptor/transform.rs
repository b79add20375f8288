//! Copying, adding, filling and scaling whole tensors.

use std::sync::Arc;

use super::route::{Factors, Pointer, Route, Slot};
use crate::backend::generated::{Machine, Program};
use crate::data::element::{HostScalar, read_factor};
use crate::graph::{Storage, Value};
use crate::layout::common_format;
use crate::native::ffi::{cuda, cudnn};
use crate::{
    AsTensor, AsTensorMut, Blend, Float, Format, Graph, Handle, Layout, Result, TensorSpec,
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
    /// Copies between any strides and types, broadcasting `from`.
    pub fn copy(&mut self, from: Slot, to: Slot) -> Result<()> {
        if from == to {
            return Ok(());
        }
        let from = from.stretched_to(to.dims())?;
        let bytes = to.spec.bytes();
        if bytes > 0
            && to.layout().is_dense()
            && from.data_type() == to.data_type()
            && from.layout().is_equivalent(to.layout())
        {
            // SAFETY: both tensors fill `bytes`.
            return self.call([from.at(), to.at()], 0, move |call, [from, to]| unsafe {
                cuda!(cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, call.stream))
            });
        }
        let mut graph = Graph::new();
        let source = graph.push_input(from.name, from.spec);
        self.generated_cast(graph, source, &[from, to])
    }

    /// Adds a generated kernel that writes `source` to the last of `slots`. The others are the
    /// inputs of `graph`.
    fn generated_cast(&mut self, mut graph: Graph, source: Value, slots: &[Slot]) -> Result<()> {
        let to = slots[slots.len() - 1];
        if to.is_empty() {
            return Ok(());
        }
        graph.push_output(to.name, source, to.spec)?;
        let device = self.handle.device();
        let kernel = Arc::new(Program::of(&graph, Machine::of(device))).kernel(
            &graph,
            device,
            None,
            || (),
        )?;
        self.step(kernel, slots, &[])
    }

    /// `to = alpha * from + beta * to`, as [`copy`](Self::copy) pairs their elements.
    pub fn transform(&mut self, from: Slot, to: Slot, factors: Factors) -> Result<()> {
        if factors == Factors::REPLACE {
            return self.copy(from, to);
        }
        let from = from.stretched_to(to.dims())?;
        let adds = from.dims() != to.dims() && from.data_type() == to.data_type() && !to.is_empty();
        let from_all = from.view(from.layout().broadcast_to(to.dims())?)?;
        self.prefer(adds, &|route| route.add(from, to, factors), &|route| {
            route.elementwise([to, from_all], &|route, [to, from]| {
                route.stage(Format::RowMajor, &|stage| {
                    let from = stage.input_as(from, stage.typed(from, to.data_type())?)?;
                    let to = stage.blended(to, factors)?;
                    stage.transform_packed(from, to, factors)
                })
            })
        })
    }

    /// `cudnnTransformTensor`, for slots of one type and one packed layout.
    fn transform_packed(&mut self, from: Slot, to: Slot, factors: Factors) -> Result<()> {
        let d = to.view(Layout::packed([1, to.len(), 1, 1])?)?.describe(Format::ChannelsLast)?;
        let [alpha, beta] = factors.pointers(to.data_type());
        // SAFETY: the descriptor describes both slots.
        self.call([alpha, from.at(), beta, to.at()], 0, move |call, [alpha, x, beta, y]| unsafe {
            cudnn!(cudnnTransformTensor(call.handle, alpha, d.as_raw(), x, beta, d.as_raw(), y))
        })
    }

    /// `cudnnAddTensor`, for slots of one type, of which `from` stretches to `to`.
    pub fn add(&mut self, from: Slot, to: Slot, factors: Factors) -> Result<()> {
        let format = common_format([from.layout(), to.layout()]);
        let xd = from.describe(format)?;
        let yd = to.describe(format)?;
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

    pub fn zero(&mut self, slot: Slot) -> Result<()> {
        self.fill(slot, HostScalar::default())
    }

    /// Sets each element to `value`, which is of the slot's type.
    pub fn fill(&mut self, slot: Slot, value: HostScalar) -> Result<()> {
        if slot.is_empty() {
            return Ok(());
        }
        if !slot.layout().is_dense() {
            let mut graph = Graph::new();
            let number = graph.push_value(
                "",
                TensorSpec::of(slot.data_type(), Layout::SCALAR),
                Storage::Constant(value),
            );
            return self.generated_cast(graph, number, &[slot]);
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
