//! One-call linear layers and matrix products.

use super::epilogue;
use super::recipe::Recipe;
use crate::descriptor::route::try_map;
use crate::graph::Value;
use crate::{Activation, AsTensor, AsTensorMut, Cudnn, Epilogue, Float, Result};

/// Where the gradients of a product go. Those that are `None` are not computed.
pub struct LinearGradients<'a, T: Float> {
    /// The gradient of the first factor, which is `x` or `a`.
    pub dx: Option<&'a mut dyn AsTensorMut<T>>,
    /// The gradient of the second factor, which is `w` or `b`.
    pub dw: Option<&'a mut dyn AsTensorMut<T>>,
    /// The gradient of the bias.
    pub dbias: Option<&'a mut dyn AsTensorMut<T>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Linear,
    Matmul,
}

impl Cudnn {
    /// Computes `y = epilogue(x wᵀ)`, where `x` is `[..., in]`, `w` is `[out, in]` and `y` is
    /// `[..., out]`.
    ///
    /// A bias is `[out]`, and a residual is broadcast to `y`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 64])?)?;
    /// let w = Tensor::<f32>::zeros(dnn, Layout::packed([256, 64])?)?;
    /// let bias = Tensor::<f32>::zeros(dnn, Layout::packed([256])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 256])?)?;
    /// dnn.linear(&x, &w, &Epilogue::new().bias(&bias), &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
    pub fn linear<'e, T: Float>(
        &self,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        epilogue: impl Into<Option<&'e Epilogue<'e, T>>>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("linear");
        let activation =
            Epilogue::lend(epilogue.into(), call.input("x", x)?.input("w", w)?.output("y", y)?)?;
        self.run(&call, &(Form::Linear, activation), forward)
    }

    /// Computes `y = epilogue(a b)`, where `a` is `[batch..., m, k]`, `b` is `[batch..., k, n]` and
    /// `y` is `[batch..., m, n]`.
    ///
    /// Batch dims are broadcast, as NumPy does it. A transposed view costs nothing.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let a = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 64])?)?;
    /// let b = Tensor::<f32>::zeros(dnn, Layout::packed([64, 30])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 30])?)?;
    /// dnn.matmul(&a, &b, None, &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
    pub fn matmul<'e, T: Float>(
        &self,
        a: &dyn AsTensor<T>,
        b: &dyn AsTensor<T>,
        epilogue: impl Into<Option<&'e Epilogue<'e, T>>>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("matmul");
        let activation =
            Epilogue::lend(epilogue.into(), call.input("a", a)?.input("b", b)?.output("y", y)?)?;
        self.run(&call, &(Form::Matmul, activation), forward)
    }

    /// Computes the gradients of [`linear`](Self::linear), from the gradient `dy` of its result
    /// before any activation.
    ///
    /// Each gradient has the dims of its input.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64])?)?;
    /// let w = Tensor::<f32>::zeros(dnn, Layout::packed([256, 64])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 256])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64])?)?;
    /// let mut dw = Tensor::<f32>::zeros(dnn, Layout::packed([256, 64])?)?;
    /// let gradients = LinearGradients { dx: Some(&mut dx), dw: Some(&mut dw), dbias: None };
    /// dnn.linear_backward(&x, &w, &dy, gradients)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
    pub fn linear_backward<T: Float>(
        &self,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        gradients: LinearGradients<'_, T>,
    ) -> Result<()> {
        self.product_backward(Form::Linear, [("x", x), ("w", w), ("dy", dy)], gradients)
    }

    /// Computes the gradients of [`matmul`](Self::matmul), from the gradient `dy` of its result
    /// before any activation.
    ///
    /// Each gradient has the dims of its input, and is summed over those that were broadcast.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let a = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 64])?)?;
    /// let b = Tensor::<f32>::zeros(dnn, Layout::packed([64, 30])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 30])?)?;
    /// let mut db = Tensor::<f32>::zeros(dnn, Layout::packed([64, 30])?)?;
    /// dnn.matmul_backward(&a, &b, &dy, LinearGradients { dx: None, dw: Some(&mut db), dbias: None })?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the others.
    pub fn matmul_backward<T: Float>(
        &self,
        a: &dyn AsTensor<T>,
        b: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        gradients: LinearGradients<'_, T>,
    ) -> Result<()> {
        self.product_backward(Form::Matmul, [("a", a), ("b", b), ("dy", dy)], gradients)
    }

    fn product_backward<T: Float>(
        &self,
        form: Form,
        inputs: [(&'static str, &dyn AsTensor<T>); 3],
        gradients: LinearGradients<'_, T>,
    ) -> Result<()> {
        let mut call =
            self.call(if form == Form::Linear { "linear backward" } else { "matmul backward" });
        inputs.into_iter().try_for_each(|(name, tensor)| call.input(name, tensor).map(drop))?;
        call.optional_output("dx", gradients.dx)?
            .optional_output("dw", gradients.dw)?
            .optional_output("dbias", gradients.dbias)?;
        self.run(&call, &form, backward)
    }
}

/// The first two operands. Those of a matmul get one rank.
fn factors(r: &mut Recipe<'_>, form: Form) -> Result<[Value; 2]> {
    let slots = [0, 1].map(|position| r.given.slots[position]);
    if form == Form::Linear {
        return Ok(slots.map(|slot| r.read(slot)));
    }
    if let Some(vector) = slots.iter().find(|slot| slot.rank() < 2) {
        return Err(vector.mismatch("at least 2 dims"));
    }
    let rank = slots[0].rank().max(slots[1].rank());
    Ok(try_map(slots, |slot| slot.with_rank(rank))?.map(|slot| r.read(slot)))
}

fn forward(r: &mut Recipe<'_>, &(form, activation): &(Form, Activation)) -> Result<()> {
    let [a, b] = factors(r, form)?;
    let product = if form == Form::Linear { r.linear(a, b) } else { r.matmul(a, b) }?;
    let y = r.given.slots[2];
    y.expect_dims(r.layout(product)?.dims())?;
    epilogue::finish(r, product, activation, y, y.rank() - 1)
}

fn backward(r: &mut Recipe<'_>, &form: &Form) -> Result<()> {
    let [a, b] = factors(r, form)?;
    let [dy] = r.inputs(["dy"])?;
    let gradients = if form == Form::Linear {
        r.linear_backward(a, b, dy)
    } else {
        r.matmul_backward(a, b, dy)
    }?;
    for (position, (name, gradient)) in
        [("dx", gradients.dx), ("dw", gradients.dw)].into_iter().enumerate()
    {
        if let Some(slot) = r.given.optional(name) {
            slot.expect_dims(r.given.slots[position].dims())?;
            r.write(gradient, slot.with_rank(r.layout(gradient)?.rank())?)?;
        }
    }
    let dims = r.given.slots[2].dims();
    let Some(dbias) = r.given.optional("dbias") else { return Ok(()) };
    r.write_sum(dy, dbias.shaped_as(&dims[dims.len() - 1..])?.with_rank(dims.len())?)
}
