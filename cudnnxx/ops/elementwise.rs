//! One-call activations, elementwise operations and copies.

use super::pointwise::{Formula, compiled, faster};
use crate::descriptor::TensorOp;
use crate::descriptor::route::{Factors, Route, Slot};
use crate::params::{BinaryOp, UnaryOp};
use crate::{Activation, AsTensor, AsTensorMut, Blend, Cudnn, Element, Float, Result};

impl Cudnn {
    /// Applies an activation function to each element of `x`.
    pub fn activation<T: Float>(
        &self,
        activation: Activation,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(
            self.call("activation").input("x", x)?.output("y", y)?,
            &activation,
            activation_forward,
        )
    }

    /// The gradient of an activation's input `x`, from that of its output. For ReLU the output
    /// serves as `x` too, so it can follow a fused one.
    pub fn activation_backward<T: Float>(
        &self,
        activation: Activation,
        x: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("activation backward");
        self.run(
            call.input("x", x)?.input("dy", dy)?.output("dx", dx)?,
            &activation,
            activation_backward,
        )
    }

    /// Applies `op` to each element of `x`.
    pub fn unary<T: Float>(
        &self,
        op: UnaryOp,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("unary").input("x", x)?.output("y", y)?, &op, unary)
    }

    /// Applies `op` to each pair of elements. Both inputs are broadcast to `y`, as NumPy does it.
    pub fn binary<T: Float>(
        &self,
        op: BinaryOp,
        a: &dyn AsTensor<T>,
        b: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("binary").input("a", a)?.input("b", b)?.output("y", y)?, &op, binary)
    }

    /// Copies `x` to another layout, another type, or both, broadcasting it as NumPy does.
    ///
    /// Integers of more than 8 bits can only be copied as they are, and nothing becomes `f64`.
    #[doc(alias = "cast", alias = "to_channels_last", alias = "contiguous")]
    pub fn copy<T: Element, U: Element>(
        &self,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<U>,
    ) -> Result<()> {
        self.run(self.call("copy").input("x", x)?.output("y", y)?, &(), copy)
    }
}

fn activation_forward(route: &mut Route, dnn: &Cudnn, &activation: &Activation) -> Result<()> {
    activate(route, dnn, activation, route.slots[0], route.slots[1])
}

/// `x` may be `y` if the activation has a descriptor.
pub(super) fn activate(
    route: &mut Route,
    dnn: &Cudnn,
    activation: Activation,
    x: Slot,
    y: Slot,
) -> Result<()> {
    y.expect_dims(x.dims())?;
    let formula: Formula<'_> = &|fusion, x| fusion.activation(activation, x[0]);
    let classic = |route: &mut Route| route.activate(activation, x, y, Factors::REPLACE);
    match activation.has_descriptor() {
        true if x == y || activation == Activation::Identity => classic(route),
        true => faster(route, dnn, [y, x], formula, &classic),
        false => compiled(route, dnn, [y, x], formula),
    }
}

fn activation_backward(route: &mut Route, dnn: &Cudnn, &activation: &Activation) -> Result<()> {
    let [x, dy, dx] = route.operands(["x", "dy", "dx"])?;
    [dy, dx].iter().try_for_each(|slot| slot.expect_dims(x.dims()))?;
    if activation == Activation::Identity {
        return route.copy(dy, dx);
    }
    let (x, dy) = (full_size(route, x, dx)?, full_size(route, dy, dx)?);
    let formula: Formula<'_> =
        &|fusion, inputs| fusion.activation_backward(activation, inputs[0], inputs[1]);
    let classic = |route: &mut Route| {
        let mut y = x;
        if matches!(activation, Activation::Sigmoid | Activation::Tanh | Activation::Elu(_)) {
            y = route.scratch_like(x)?;
            route.activate(activation, x, y, Factors::REPLACE)?;
        }
        route.activate_backward(activation, [x, y, dy, dx], Factors::REPLACE)
    };
    match activation.has_descriptor() {
        true => faster(route, dnn, [dx, x, dy], formula, &classic),
        false => compiled(route, dnn, [dx, x, dy], formula),
    }
}

/// `slot`, or a copy of it, with a distinct element for each of `like`.
fn full_size(route: &mut Route, slot: Slot, like: Slot) -> Result<Slot> {
    if slot.stretched_to(like.dims())?.dims() == like.dims() {
        return slot.with_rank(like.rank());
    }
    let copy = route.scratch_like(like)?;
    route.copy(slot, copy).map(|()| copy)
}

fn unary(route: &mut Route, dnn: &Cudnn, &op: &UnaryOp) -> Result<()> {
    let [x, y] = route.operands(["x", "y"])?;
    y.expect_dims(x.dims())?;
    let x = full_size(route, x, y)?;
    match op {
        UnaryOp::Identity => route.copy(x, y),
        UnaryOp::Neg => route.transform(x, y, Factors::Fixed(Blend::new(-1.0, 0.0))),
        UnaryOp::Abs => route.combine_scaled(TensorOp::Max, (1.0, x), (-1.0, x), y),
        UnaryOp::Sqrt => route.combine(TensorOp::Sqrt, x, x, y),
        _ => compiled(route, dnn, [y, x], &|fusion, x| fusion.unary(op, x[0])),
    }
}

fn binary(route: &mut Route, dnn: &Cudnn, &op: &BinaryOp) -> Result<()> {
    let [a, b, y] = route.operands(["a", "b", "y"])?;
    let (a, b) = (a.stretched_to(y.dims())?, b.stretched_to(y.dims())?);
    let formula: Formula<'_> = &|fusion, inputs| fusion.binary(op, inputs[0], inputs[1]);
    let classic = |route: &mut Route, op, sign| {
        // Only the second operand can be broadcast.
        let (first, second) =
            if a.len() < b.len() { ((sign, b), (1.0, a)) } else { ((1.0, a), (sign, b)) };
        let full = full_size(route, first.1, y)?;
        route.combine_scaled(op, (first.0, full), second, y)
    };
    match op {
        BinaryOp::Add => {
            faster(route, dnn, [y, a, b], formula, &|route| classic(route, TensorOp::Add, 1.0))
        }
        BinaryOp::Sub => {
            faster(route, dnn, [y, a, b], formula, &|route| classic(route, TensorOp::Add, -1.0))
        }
        BinaryOp::Mul => {
            faster(route, dnn, [y, a, b], formula, &|route| classic(route, TensorOp::Mul, 1.0))
        }
        // The compiled kernels would drop NaN.
        BinaryOp::Min => classic(route, TensorOp::Min, 1.0),
        BinaryOp::Max => classic(route, TensorOp::Max, 1.0),
        _ => compiled(route, dnn, [y, a, b], formula),
    }
}

fn copy(route: &mut Route, dnn: &Cudnn, (): &()) -> Result<()> {
    let [x, y] = route.operands(["x", "y"])?;
    let types = [x.data_type(), y.data_type()];
    let formula: Formula<'_> = &|fusion, x| fusion.unary(UnaryOp::Identity, x[0]);
    if types[0] == types[1] {
        return route.copy(x, y);
    } else if types.iter().all(|data_type| data_type.is_float()) {
        return faster(route, dnn, [y, x], formula, &|route| route.copy(x, y));
    }
    if let Some(wide) =
        types.into_iter().find(|data_type| !data_type.is_float() && data_type.size() > 1)
    {
        return Err(route.refusal(format_args!(
            "cuDNN converts through f32, which does not hold every {wide}"
        )));
    }

    compiled(route, dnn, [y, x], formula)
}
