//! The shape of a matrix product.

use crate::layout::{Dims, broadcast_dims};
use crate::{Error, Layout, Result};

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
