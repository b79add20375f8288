//! One-call activations, elementwise operations and copies.

use super::recipe::Recipe;
use crate::descriptor::route::Slot;
use crate::graph::Value;
use crate::params::{BinaryOp, Comparison, UnaryOp};
use crate::{Activation, AsTensor, AsTensorMut, Cudnn, Element, Float, Result};

impl Cudnn {
    /// Applies an activation function to each element of `x`, into `y`, which has the same dims.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.activation(Activation::Gelu, &x, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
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

    /// Computes the gradient `dx` of an activation's input `x`, from the gradient `dy` of its
    /// result. All three have the same dims.
    ///
    /// For ReLU the result serves as `x` too, so this can follow a fused one.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.activation_backward(Activation::Gelu, &x, &dy, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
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

    /// Applies `op` to each element of `x`, into `y`, which has the same dims.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.unary(UnaryOp::Exp, &x, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
    pub fn unary<T: Float>(
        &self,
        op: UnaryOp,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("unary").input("x", x)?.output("y", y)?, &op, unary)
    }

    /// Applies `op` to each pair of elements of `a` and `b`. Both are broadcast to `y`, as NumPy
    /// does it.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let a = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let b = Tensor::<f32>::zeros(dnn, Layout::packed([512])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.binary(BinaryOp::Mul, &a, &b, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if an input cannot be broadcast to `y`.
    pub fn binary<T: Float>(
        &self,
        op: BinaryOp,
        a: &dyn AsTensor<T>,
        b: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("binary").input("a", a)?.input("b", b)?.output("y", y)?, &op, binary)
    }

    /// Writes 1 to `y` where the comparison of `a` and `b` holds, and otherwise 0. Both are
    /// broadcast to `y`, as NumPy does it.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let a = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let b = Tensor::<f32>::zeros(dnn, Layout::packed([1])?)?;
    /// let mut y = Tensor::<u8>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.compare(Comparison::Greater, &a, &b, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if an input cannot be broadcast to `y`.
    pub fn compare<T: Element, U: Element>(
        &self,
        comparison: Comparison,
        a: &dyn AsTensor<T>,
        b: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<U>,
    ) -> Result<()> {
        self.run(
            self.call("comparison").input("a", a)?.input("b", b)?.output("y", y)?,
            &comparison,
            compare,
        )
    }

    /// Writes 1 to `y` where `x` is zero, and otherwise 0. They have the same dims.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<u8>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let mut y = Tensor::<u8>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.not(&x, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
    pub fn not<T: Element, U: Element>(
        &self,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<U>,
    ) -> Result<()> {
        self.run(self.call("not").input("x", x)?.output("y", y)?, &(), not)
    }

    /// Writes `a` to `y` where `condition` is not zero, and otherwise `b`. All three are broadcast
    /// to `y`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let condition = Tensor::<u8>::zeros(dnn, Layout::packed([8, 1])?)?;
    /// let a = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// let b = Tensor::<f32>::zeros(dnn, Layout::packed([1])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.select(&condition, &a, &b, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if an input cannot be broadcast to `y`.
    #[doc(alias = "where", alias = "masked_fill")]
    pub fn select<C: Element, T: Element>(
        &self,
        condition: &dyn AsTensor<C>,
        a: &dyn AsTensor<T>,
        b: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("selection");
        self.run(
            call.input("condition", condition)?.input("a", a)?.input("b", b)?.output("y", y)?,
            &(),
            select,
        )
    }

    /// Computes the gradients of `x` and of `slope` in [`BinaryOp::Prelu`], from the gradient `dy`
    /// of its result.
    ///
    /// `slope` is broadcast to `x`. Each gradient has the dims of its input.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 100])?)?;
    /// let slope = Tensor::<f32>::zeros(dnn, Layout::packed([64, 1])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 100])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 100])?)?;
    /// let mut dslope = Tensor::<f32>::zeros(dnn, Layout::packed([64, 1])?)?;
    /// dnn.prelu_backward(&x, &slope, &dy, &mut dx, &mut dslope)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
    pub fn prelu_backward<T: Float>(
        &self,
        x: &dyn AsTensor<T>,
        slope: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
        dslope: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("prelu backward");
        call.input("x", x)?.input("slope", slope)?.input("dy", dy)?;
        self.run(call.output("dx", dx)?.output("dslope", dslope)?, &(), prelu_backward)
    }

    /// Writes to each element of `y` its position along `axis`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let mut y = Tensor::<i64>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.positions(1, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `y` has no such axis.
    #[doc(alias = "arange", alias = "iota")]
    pub fn positions<T: Element>(&self, axis: usize, y: &mut dyn AsTensorMut<T>) -> Result<()> {
        self.run(self.call("positions").output("y", y)?, &axis, positions)
    }

    /// Copies `x` to `y`, which may have another layout and another type. `x` is broadcast as NumPy
    /// does it.
    ///
    /// Floats round to the nearest. FP8 and integers saturate, and integers truncate.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([512, 8])?)?;
    /// let mut y = Tensor::<bf16>::zeros(dnn, Layout::packed([8, 512])?)?;
    /// dnn.copy(&x.view().transpose(0, 1)?, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if an input cannot be broadcast to `y`.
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

fn compare(r: &mut Recipe<'_>, &comparison: &Comparison) -> Result<()> {
    let [y] = r.given.operands(["y"])?;
    let a = stretched(r, "a", y)?;
    let b = stretched(r, "b", y)?;
    let result = r.compare(comparison, a, b)?;
    r.write(result, y)
}

fn not(r: &mut Recipe<'_>, (): &()) -> Result<()> {
    let [x] = r.inputs(["x"])?;
    let result = r.not(x)?;
    r.give("y", result)
}

fn select(r: &mut Recipe<'_>, (): &()) -> Result<()> {
    let [y] = r.given.operands(["y"])?;
    let condition = stretched(r, "condition", y)?;
    let a = stretched(r, "a", y)?;
    let b = stretched(r, "b", y)?;
    let result = r.select(condition, a, b)?;
    r.write(result, y)
}

fn prelu_backward(r: &mut Recipe<'_>, (): &()) -> Result<()> {
    let [x, slope, dslope] = r.given.operands(["x", "slope", "dslope"])?;
    dslope.expect_dims(slope.dims())?;
    let slope = r.read(slope.with_rank(x.rank())?);
    let [x, dy] = r.inputs(["x", "dy"])?;
    let (dx, sums) = r.prelu_backward(x, slope, dy)?;
    r.give("dx", dx)?;
    r.give_shaped("dslope", sums)
}

fn positions(r: &mut Recipe<'_>, &axis: &usize) -> Result<()> {
    let [y] = r.given.operands(["y"])?;
    let zero = r.constant(0i32);
    let like = r.broadcast_to(zero, y.dims())?;
    let result = r.positions(like, axis)?;
    r.write(result, y)
}

fn copy(r: &mut Recipe<'_>, (): &()) -> Result<()> {
    let [y] = r.given.operands(["y"])?;
    let x = stretched(r, "x", y)?;
    r.write(x, y)
}
