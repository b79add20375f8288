//! The shape of a matrix product.

use crate::error::ensure;
use crate::layout::{Dims, broadcast_dims};
use crate::{Error, Layout, Result};

/// The packed layout of `[batch..., m, k]` times `[batch..., k, n]`. Batch dims are broadcast, as NumPy does it.
pub fn matmul_output_layout(a: &Layout, b: &Layout) -> Result<Layout> {
    let rank = a.rank().max(b.rank());
    ensure!(a.rank().min(b.rank()) >= 2, "matmul", "both factors need at least 2 dims");
    Layout::packed(product_dims(("a", &a.with_rank(rank)?), ("b", &b.with_rank(rank)?))?)
}

/// The packed layout `[..., out]` of a linear layer on `x` of `[..., in]`, with `w` of `[out, in]`.
pub fn linear_output_layout(x: &Layout, w: &Layout) -> Result<Layout> {
    let &[outputs, inputs] = w.dims() else {
        return Err(Error::tensor("linear", "w", "dims [out, in]", format_args!("{:?}", w.dims())));
    };
    let Some((_, batch)) = x.dims().split_last().filter(|(last, _)| **last == inputs) else {
        return Err(Error::tensor(
            "linear",
            "x",
            format_args!("a last dim of {inputs}"),
            format_args!("{:?}", x.dims()),
        ));
    };
    Layout::packed(batch.iter().copied().chain([outputs]).collect::<Dims>())
}

/// The dims of `[batch..., m, k]` times `[batch..., k, n]`, for two named tensors of one rank.
pub(crate) fn product_dims(
    (first, a): (&str, &Layout),
    (second, b): (&str, &Layout),
) -> Result<Dims> {
    let [batch @ .., m, k] = a.dims() else {
        return Err(Error::tensor("matmul", first, "at least 2 dims", a));
    };
    let dims = match b.dims() {
        [other @ .., rows, n] if rows == k => {
            broadcast_dims(batch, other).map(|batch| batch.into_iter().chain([*m, *n]).collect())
        }
        _ => None,
    };
    dims.ok_or_else(|| {
        let expected = format_args!("batch dims {batch:?}, then {k} rows");
        Error::tensor("matmul", second, expected, format_args!("{:?}", b.dims()))
    })
}
