//! One-call linear layers and matrix products.

use super::epilogue;
use super::recipe::Recipe;
use crate::descriptor::route::{Route, Slot, try_map};
use crate::layout::Dims;
use crate::params::product_dims;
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
    /// `y = epilogue(x wᵀ)`, where `x` is `[..., in]`, `w` is `[out, in]` and `y` is `[..., out]`.
    pub fn linear<T: Float>(
        &self,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        epilogue: &Epilogue<'_, T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("linear");
        let activation = epilogue.lend(call.input("x", x)?.input("w", w)?.output("y", y)?)?;
        self.run(&call, &(Form::Linear, activation), forward)
    }

    /// `y = epilogue(a b)`, for `[batch..., m, k]` and `[batch..., k, n]`. Batch dims are broadcast,
    /// as NumPy does it. A transposed view costs nothing.
    pub fn matmul<T: Float>(
        &self,
        a: &dyn AsTensor<T>,
        b: &dyn AsTensor<T>,
        epilogue: &Epilogue<'_, T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("matmul");
        let activation = epilogue.lend(call.input("a", a)?.input("b", b)?.output("y", y)?)?;
        self.run(&call, &(Form::Matmul, activation), forward)
    }

    /// The gradients of [`linear`](Self::linear), from that of its result before any activation.
    pub fn linear_backward<T: Float>(
        &self,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        gradients: LinearGradients<'_, T>,
    ) -> Result<()> {
        self.product_backward(Form::Linear, [("x", x), ("w", w), ("dy", dy)], gradients)
    }

    /// The same for [`matmul`](Self::matmul). Gradients are summed over broadcast dims.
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

/// The first three operands as the factors and the result of a matmul, all of one rank.
fn matrices(route: &Route, form: Form) -> Result<[Slot; 3]> {
    let [a, mut b, y] = [0, 1, 2].map(|position| route.slots[position]);
    if form == Form::Linear {
        let &[outputs, inputs] = b.dims() else { return Err(b.mismatch("dims [out, in]")) };
        let Some((_, batch)) = a.dims().split_last().filter(|(last, _)| **last == inputs) else {
            return Err(a.mismatch(format_args!("a last dim of {inputs}")));
        };
        y.expect_dims(&batch.iter().copied().chain([outputs]).collect::<Dims>())?;
        b = b.transpose(0, 1)?;
    } else if let Some(vector) = [a, b].into_iter().find(|slot| slot.rank() < 2) {
        return Err(vector.mismatch("at least 2 dims"));
    }
    let [a, b] = try_map([a, b], |slot| slot.with_rank(a.rank().max(b.rank())))?;
    let y = if form == Form::Linear { y.with_rank(a.rank())? } else { y };
    y.expect_dims(&product_dims((a.name, a.layout()), (b.name, b.layout()))?)?;
    Ok([a, b, y])
}

fn forward(r: &mut Recipe<'_>, &(form, activation): &(Form, Activation)) -> Result<()> {
    let [a, b, _] = matrices(r.given, form)?;
    let y = r.given.slots[2];
    let [a, b] = [a, b].map(|slot| r.read(slot));
    let product = r.matmul(a, b)?;
    epilogue::finish(r, product, activation, y, y.rank() - 1)
}

fn backward(r: &mut Recipe<'_>, &form: &Form) -> Result<()> {
    let given = r.given;
    let slots = matrices(given, form)?;
    let rank = slots[2].rank();
    let rows = slots[2].dims()[..rank - 1].iter().product();
    let [inputs, outputs] = [slots[0], slots[2]].map(|slot| slot.dims()[rank - 1]);
    let gradient = |name, position: usize| {
        let check = |slot: Slot| {
            slot.expect_dims(given.slots[position].dims()).and_then(|()| slot.with_rank(rank))
        };
        given.optional(name).map(check).transpose()
    };
    let [a, b, dy] = slots.map(|slot| r.read(slot));
    if let Some(da) = gradient("dx", 0)? {
        let b = r.transposed(b)?;
        let product = r.matmul(dy, b)?;
        r.write_sum(product, da)?;
    }
    if let Some(mut db) = gradient("dw", 1)? {
        let mut factors = [a, dy];
        // With one `b` for the whole batch, the product itself can do the sum.
        if slots[1].dims()[..rank - 2].iter().all(|&dim| dim == 1) {
            factors = [r.reshape(a, [rows, inputs])?, r.reshape(dy, [rows, outputs])?];
            db = db.reshape(&db.dims()[rank - 2..])?;
        }
        if form == Form::Linear {
            factors.reverse();
        }
        let left = r.transposed(factors[0])?;
        let product = r.matmul(left, factors[1])?;
        r.write_sum(product, db)?;
    }
    given
        .optional("dbias")
        .map_or(Ok(()), |dbias| r.write_sum(dy, dbias.shaped_as(&[outputs])?.with_rank(rank)?))
}
