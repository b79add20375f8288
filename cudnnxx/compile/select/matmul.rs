//! Matrix products, on cuBLASLt wherever it can address them.

use super::{Chain, Selector};
use crate::DataType::{F16, F64};
use crate::backend::cublas::Matrices;
use crate::graph::Id;
use crate::layout::Dims;
use crate::params::Reduction;
use crate::{Layout, Result, TensorSpec};

impl Selector<'_> {
    pub(super) fn matmul(&mut self, chain: &Chain) -> Result<()> {
        let product = chain.product();
        let stored = self.b.data_type(product.result());
        let dims = self.b.dims(product.result());
        let batch = &dims[..dims.len() - 2];
        for (fused, copied) in [(true, false), (false, false), (false, true)] {
            let offered = chain.offered(fused);
            let last = offered[offered.len() - 1].result();
            let spec_for = |this: &Self, role: &str, id: Id| {
                let own = match role {
                    "result" if id == last => this.stored_as(id, stored),
                    _ => this.b.spec(id),
                };
                let is_factor =
                    product.inputs.iter().any(|&(known, factor)| (known, factor) == (role, id));
                let matrices =
                    Matrices::of(&own, batch).filter(|matrices| is_factor || !matrices.transposed);
                let is_bias = role == "b" && !is_factor && own.dims() != &dims[..];
                match (matrices.is_some() || is_bias) && !copied {
                    true => Ok(own),
                    false => packed(&own, batch, is_factor && role == "b"),
                }
            };
            if self.offer(offered, &spec_for)?.is_taken() {
                return if fused { Ok(()) } else { chain.keep_followers(&mut self.b) };
            }
        }
        let [a, b] = [0, 1].map(|position| product.input(position));
        let factors = self.b.data_type(a);
        let wider = if stored.is_integer() { F64 } else { F16 };
        let new = if factors.is_float() {
            self.sum_of_products(a, b, &dims)?
        } else {
            let a = self.b.cast(a, wider)?;
            let b = self.b.cast(b, wider)?;
            let wide = self.b.matmul(a, b, wider.accumulator())?;
            self.b.cast(wide, stored)?
        };
        chain.replace_product(&mut self.b, new)
    }

    /// For sizes that are past cuBLASLt's limits.
    fn sum_of_products(&mut self, a: Id, b: Id, dims: &[usize]) -> Result<Id> {
        let (batch, _) = dims.split_at(dims.len() - 2);
        let count = batch.iter().product();
        let mut stacked = |x: Id, is_left: bool| {
            let spec = self.b.spec(x);
            let x = self.b.fit(x, packed(&spec, batch, false)?);
            let [rows, columns] = [2, 1].map(|from_end| spec.dims()[dims.len() - from_end]);
            let stack = self.b.len(x) / (rows * columns);
            self.b.reshape(
                x,
                &if is_left { [stack, rows, columns, 1] } else { [stack, 1, rows, columns] },
            )
        };
        let a = stacked(a, true)?;
        let b = stacked(b, false)?;
        let terms = self.b.mul(a, b)?;
        let sums = self.b.reduce(
            Reduction::Sum,
            terms,
            &[count, dims[batch.len()], 1, dims[batch.len() + 1]],
        )?;
        self.b.reshape(sums, dims)
    }
}

/// A stack of matrices like `spec` that cuBLASLt can address. The right factor of 8-bit types has
/// contiguous columns.
fn packed(spec: &TensorSpec, batch: &[usize], is_right_factor: bool) -> Result<TensorSpec> {
    let (own, sides) = spec.dims().split_at(batch.len());
    let is_shared = own.iter().all(|&dim| dim == 1);
    let mut dims: Dims = if is_shared { own } else { batch }.iter().chain(sides).copied().collect();
    let last = dims.len() - 1;
    if is_right_factor && spec.data_type.size() == 1 {
        dims.swap(last - 1, last);
        return Ok(TensorSpec::of(
            spec.data_type,
            Layout::packed(dims)?.transpose(last - 1, last)?,
        ));
    }
    Ok(TensorSpec::of(spec.data_type, Layout::packed(dims)?))
}
