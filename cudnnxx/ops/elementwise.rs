//! One-call activations, elementwise operations and copies.

use super::recipe::Recipe;
use crate::descriptor::route::Slot;
use crate::graph::Value;
use crate::params::{BinaryOp, UnaryOp};
use crate::{Activation, AsTensor, AsTensorMut, Cudnn, Element, Float, Result};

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
    /// Floats round to the nearest. FP8 and integers saturate, and integers truncate.
    #[doc(alias = "cast", alias = "to_channels_last", alias = "contiguous")]
    pub fn copy<T: Element, U: Element>(
        &self,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<U>,
    ) -> Result<()> {
        self.run(self.call("copy").input("x", x)?.output("y", y)?, &(), copy)
    }
}

/// The input `name`, which has the dims of `output`.
fn alike(r: &mut Recipe<'_>, name: &str, output: Slot) -> Result<Value> {
    let [slot] = r.given.operands([name])?;
    output.expect_dims(slot.dims())?;
    Ok(r.read(slot))
}

/// The input `name`, which is broadcast to `output`.
fn stretched(r: &mut Recipe<'_>, name: &str, output: Slot) -> Result<Value> {
    let [slot] = r.given.operands([name])?;
    Ok(r.read(slot.stretched_to(output.dims())?))
}

fn activation_forward(r: &mut Recipe<'_>, &activation: &Activation) -> Result<()> {
    let [y] = r.given.operands(["y"])?;
    let x = alike(r, "x", y)?;
    let result = r.activation(activation, x)?;
    r.write(result, y)
}

fn activation_backward(r: &mut Recipe<'_>, &activation: &Activation) -> Result<()> {
    let [x, dy, dx] = r.given.operands(["x", "dy", "dx"])?;
    [dy, dx].iter().try_for_each(|slot| slot.expect_dims(x.dims()))?;
    let [x, dy] = [x, dy].map(|slot| r.read(slot));
    let result = r.activation_backward(activation, x, dy)?;
    r.write(result, dx)
}

fn unary(r: &mut Recipe<'_>, &op: &UnaryOp) -> Result<()> {
    let [y] = r.given.operands(["y"])?;
    let x = alike(r, "x", y)?;
    let result = r.unary(op, x)?;
    r.write(result, y)
}

fn binary(r: &mut Recipe<'_>, &op: &BinaryOp) -> Result<()> {
    let [y] = r.given.operands(["y"])?;
    let a = stretched(r, "a", y)?;
    let b = stretched(r, "b", y)?;
    let result = r.binary(op, a, b)?;
    r.write(result, y)
}

fn copy(r: &mut Recipe<'_>, (): &()) -> Result<()> {
    let [y] = r.given.operands(["y"])?;
    let x = stretched(r, "x", y)?;
    r.write(x, y)
}
