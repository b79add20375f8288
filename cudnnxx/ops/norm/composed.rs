//! A norm from reductions and elementwise calls, for what no engine takes.

use crate::descriptor::TensorOp::{Add, Mul};
use crate::descriptor::batch_norm::{BackwardSlots, ForwardSlots};
use crate::descriptor::route::{Factors, Route, Slot};
use crate::descriptor::{BatchNorm, BatchNormMode};
use crate::element::HostScalar;
use crate::params::Reduction::{self, Mean, Sum};
use crate::{Layout, Norm, Result};

impl Route {
    /// Row-major scratch of the type that `x` is computed in.
    fn computed(&mut self, dims: &[usize]) -> Result<Slot> {
        self.scratch(self.slots[0].data_type().accumulator(), Layout::packed(dims)?)
    }

    fn widened(&mut self, slot: Slot) -> Result<Slot> {
        let copy = self.computed(slot.dims())?;
        self.copy(slot, copy).map(|()| copy)
    }

    fn reduced(&mut self, reduction: Reduction, x: Slot, dims: &[usize]) -> Result<Slot> {
        let result = self.computed(dims)?;
        self.reduce(reduction, x, result, Factors::REPLACE).map(|()| result)
    }

    fn subtract(&mut self, from: Slot, slot: Slot) -> Result<()> {
        self.combine_scaled(Add, (1.0, from), (-1.0, slot), from)
    }

    fn copy_optional(&mut self, from: Slot, to: Option<Slot>) -> Result<()> {
        to.map_or(Ok(()), |to| self.copy(from, to))
    }

    /// `1 / sqrt(variance + epsilon)`, which is what batch norm makes of a one.
    fn inverse_deviation(&mut self, variance: Slot, epsilon: f64) -> Result<Slot> {
        let dims = [1, variance.len()];
        let (ones, zeros, y) =
            (self.computed(&dims)?, self.computed(&dims)?, self.computed(&dims)?);
        self.fill(ones, HostScalar::of(ones.data_type(), 1.0))?;
        self.zero(zeros)?;
        let running = Some([zeros, variance.reshape(dims)?]);
        let slots = ForwardSlots {
            x: ones,
            y,
            scale: ones,
            bias: Some(zeros),
            residual: None,
            mean: None,
            inv_std: None,
            running,
        };
        self.batch_norm_inference(&BatchNorm::new(BatchNormMode::PerActivation, epsilon), slots)?;
        y.reshape(variance.dims())
    }
}

pub(super) fn forward(route: &mut Route, norm: &Norm, slots: ForwardSlots) -> Result<()> {
    let statistics = norm.statistics_layout(slots.x.layout())?;
    let (x, squares) = (route.widened(slots.x)?, route.computed(slots.x.dims())?);
    if norm.has_mean() {
        let mean = route.reduced(Mean, x, statistics.dims())?;
        route.subtract(x, mean)?;
        route.copy_optional(mean, slots.mean)?;
    }
    route.combine(Mul, x, x, squares)?;
    let variance = route.reduced(Mean, squares, statistics.dims())?;
    let inv_std = route.inverse_deviation(variance, norm.epsilon.get())?;
    route.copy_optional(inv_std, slots.inv_std)?;
    route.combine(Mul, x, inv_std, x)?;
    for (op, parameter) in [(Mul, Some(slots.scale)), (Add, slots.bias)] {
        if let Some(parameter) = parameter {
            let parameter = route.widened(parameter)?;
            route.combine(op, x, parameter, x)?;
        }
    }
    route.copy(x, slots.y)
}

/// With `g = dy * scale`, `dx = (g - mean(g) - normal * mean(g * normal)) * inv_std`.
pub(super) fn backward(route: &mut Route, slots: BackwardSlots) -> Result<()> {
    let (normal, g, product) =
        (route.widened(slots.x)?, route.widened(slots.dy)?, route.computed(slots.x.dims())?);
    let (scale, inv_std) = (route.widened(slots.scale)?, route.widened(slots.inv_std)?);
    slots.mean.map_or(Ok(()), |mean| route.subtract(normal, mean))?;
    route.combine(Mul, normal, inv_std, normal)?;
    route.combine(Mul, g, normal, product)?;
    for (terms, gradient) in [(product, Some(slots.dscale)), (g, slots.dbias)] {
        if let Some(gradient) = gradient {
            let sum = route.reduced(Sum, terms, gradient.dims())?;
            route.copy(sum, gradient)?;
        }
    }
    route.combine(Mul, g, scale, g)?;
    route.combine(Mul, product, scale, product)?;
    if slots.mean.is_some() {
        let offset = route.reduced(Mean, g, inv_std.dims())?;
        route.subtract(g, offset)?;
    }
    let slope = route.reduced(Mean, product, inv_std.dims())?;
    route.combine(Mul, normal, slope, normal)?;
    route.subtract(g, normal)?;
    route.combine(Mul, g, inv_std, g)?;
    route.copy(g, slots.dx)
}
