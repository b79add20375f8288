//! Sums at indices, which are the gradient of a gather.

use crate::DataType::{self, F64, I64};
use crate::compile::build::Builder;
use crate::graph::Id;
use crate::layout::Dims;
use crate::params::{BinaryOp, Comparison, Reduction, UnaryOp};
use crate::{Layout, Result, TensorSpec};

/// A tensor of `layout` in which each element is the sum of the `terms` whose indices point to it.
///
/// The terms are added atomically, in any order. If the sums must be `ordered`, they are added as
/// integers, for which the order makes no difference.
pub(super) fn sums(
    b: &mut Builder,
    terms: Id,
    indices: &[(usize, Id)],
    layout: Layout,
    ordered: bool,
) -> Result<Id> {
    let compute = b.data_type(terms).computed();
    let add_up = |b: &mut Builder, terms: Id, data_type: DataType| {
        let zero = b.number(data_type, 0.0);
        let whole = b.value(TensorSpec::of(data_type, layout));
        b.scatter(zero, terms, indices, true, whole);
        whole
    };
    if !ordered {
        return Ok(add_up(b, terms, compute));
    }
    let terms = b.cast(terms, F64)?;
    let magnitudes = b.unary(UnaryOp::Abs, terms)?;
    let is_finite = b.test(Comparison::Less, magnitudes, f64::INFINITY)?;
    let mut rest = b.or_number(is_finite, terms, 0.0)?;
    let zero = b.number(F64, 0.0);
    let special = b.select(is_finite, zero, terms)?;
    let mut total = add_up(b, special, F64);

    // Two digits in fixed point, each small enough that the sum of all terms fits an `i64`.
    let base = (2f64.powi(61) / b.len(terms) as f64).min(2f64.powi(48));
    let magnitudes = b.unary(UnaryOp::Abs, rest)?;
    let largest = b.reduce(Reduction::Max, magnitudes, &Dims::from_elem(1, layout.rank()))?;
    let mut unit = b.with_number(BinaryOp::Max, largest, 1e-250)?;
    for _ in 0..2 {
        unit = b.with_number(BinaryOp::Div, unit, base)?;
        let units = b.binary(BinaryOp::Div, rest, unit)?;
        let digit = b.cast(units, I64)?;
        let taken = b.mul(digit, unit)?;
        rest = b.sub(rest, taken)?;
        let digits = add_up(b, digit, I64);
        let part = b.mul(digits, unit)?;
        total = b.add(total, part)?;
    }
    b.cast(total, compute)
}
