//! One-call linear layers and matrix products.

use super::epilogue::EpilogueSlots;
use super::matmul::multiply;
use super::reduce::reduce;
use crate::descriptor::route::{Route, Slot, try_map};
use crate::layout::Dims;
use crate::params::{Reduction, product_dims};
use crate::{Activation, AsTensor, AsTensorMut, Cudnn, Epilogue, Float, Format, Layout, Result};

/// Where the gradients of a product go. Those that are `None` are not computed.
pub struct LinearGradients<'a, T: Float> {
    /// That of the first factor: `x` or `a`.
    pub dx: Option<&'a mut dyn AsTensorMut<T>>,
    /// That of the second: `w` or `b`.
    pub dw: Option<&'a mut dyn AsTensorMut<T>>,
    /// That of the bias.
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
    /// as NumPy does it. A transposed view costs nothing for 16-bit types.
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
    let (a, mut b, y) = (route.slots[0], route.slots[1], route.slots[2]);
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

fn forward(route: &mut Route, dnn: &Cudnn, &(form, activation): &(Form, Activation)) -> Result<()> {
    let (slots, given) = (matrices(route, form)?, route.slots[2]);
    let epilogue = EpilogueSlots::of(route, activation, given, given.rank() - 1)?;
    multiply(route, dnn, slots, epilogue.map(|slot| slot.with_rank(slots[2].rank()))?)
}

fn backward(route: &mut Route, dnn: &Cudnn, &form: &Form) -> Result<()> {
    let [a, b, dy] = matrices(route, form)?;
    let rank = dy.rank();
    let gradient = |name, position: usize| {
        let check = |slot: Slot| {
            slot.expect_dims(route.slots[position].dims()).and_then(|()| slot.with_rank(rank))
        };
        route.optional(name).map(check).transpose()
    };
    let (da, db, dbias) = (gradient("dx", 0)?, gradient("dw", 1)?, route.optional("dbias"));
    let turned = |slot: Slot| slot.transpose(rank - 2, rank - 1);
    let (rows, [inputs, outputs]) =
        (dy.dims()[..rank - 1].iter().product(), [a, dy].map(|slot| slot.dims()[rank - 1]));
    if let Some(da) = da {
        summed_product(route, dnn, [dy, turned(b)?, da])?;
    }
    if let Some(db) = db {
        route.stage(Format::RowMajor, &|stage| {
            let (mut a, mut dy, mut db) = (a, dy, db);
            // With one `b` for the whole batch, the product itself can do the sum.
            if b.dims()[..rank - 2].iter().all(|&dim| dim == 1) {
                (a, dy) = (
                    stage.input(a)?.reshape([rows, inputs])?,
                    stage.input(dy)?.reshape([rows, outputs])?,
                );
                db = db.reshape(&db.dims()[rank - 2..])?;
            }
            let (left, right) = if form == Form::Linear { (dy, a) } else { (a, dy) };
            summed_product(
                stage,
                dnn,
                [left.transpose(left.rank() - 2, left.rank() - 1)?, right, db],
            )
        })?;
    }
    dbias.map_or(Ok(()), |dbias| {
        reduce(route, dnn, Reduction::Sum, dy, dbias.shaped_as(&[outputs])?.with_rank(rank)?)
    })
}

/// `a b`, summed over the batch dims that are 1 in `y`.
fn summed_product(route: &mut Route, dnn: &Cudnn, slots @ [a, b, y]: [Slot; 3]) -> Result<()> {
    let dims = product_dims((a.name, a.layout()), (b.name, b.layout()))?;
    if *dims == *y.dims() {
        return multiply(route, dnn, slots, EpilogueSlots::default());
    }
    route.scope(|route| {
        let products = route.scratch(y.data_type(), Layout::packed(dims)?)?;
        multiply(route, dnn, [a, b, products], EpilogueSlots::default())?;
        reduce(route, dnn, Reduction::Sum, products, y)
    })
}
