//! Biases so low that they swallow the scores, such as masks of the lowest finite number.
//!
//! The flash kernels overflow on them, and magnify their rounding errors. A power of two has none.
//! A row that has nothing else gives its keys equal weights, but its log-sum-exp cannot hold how
//! many they are, so the backward pass counts them again.

use super::{Problem, masks};
use crate::DataType::F32;
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::{Id, Pointwise};
use crate::params::{BinaryOp, Comparison, Reduction};

/// From here on down, an `f32` has no fractions left.
const DEPTH: f64 = -16_777_216.0;
/// -2^126, which the kernels can still convert to base 2.
const FLOOR: f64 = -8.507_059_173_023_462e37;

pub(super) fn protect(b: &mut Builder, problem: &mut Problem) -> Result<()> {
    let bias = problem.tensor("bias");
    let deeper = b.with_number(BinaryOp::Mul, bias, -DEPTH)?;
    let deeper = b.with_number(BinaryOp::Max, deeper, FLOOR)?;
    let power = b.pointwise(Pointwise::Binade, F32, F32, &[("x", deeper)])?;
    let is_sunk = is_sunk(b, bias)?;
    let safe = b.select(is_sunk, power, bias)?;
    let safe = b.cast(safe, b.data_type(bias))?;
    problem.change("bias", |_| Ok(safe))?;
    if problem.backward { share_gradient(b, problem, safe) } else { Ok(()) }
}

fn is_sunk(b: &mut Builder, bias: Id) -> Result<Id> {
    let depth = b.number(F32, DEPTH);
    let hidden = b.number(F32, f64::NEG_INFINITY);
    let is_deep = b.compare(Comparison::LessOrEqual, bias, depth)?;
    let is_finite = b.compare(Comparison::Greater, bias, hidden)?;
    b.compare(Comparison::And, is_deep, is_finite)
}

/// In a sunk row the kernel gives each key a weight of 1, so the row's gradient is divided among them.
fn share_gradient(b: &mut Builder, problem: &mut Problem, bias: Id) -> Result<()> {
    let visible = masks::hide(b, problem, bias, &masks::whole(problem))?;
    let mut rows = b.dims(visible);
    rows[3] = 1;
    let highest = b.reduce(Reduction::Max, visible, &rows)?;
    let is_highest = b.compare(Comparison::Equal, visible, highest)?;
    let count = b.reduce(Reduction::Sum, is_highest, &rows)?;
    let is_sunk = is_sunk(b, highest)?;
    let count = b.or_number(is_sunk, count, 1.0)?;
    problem.change("statistics", |statistics| b.select(is_sunk, highest, statistics))?;
    problem.change("do", |gradient| {
        let share = b.binary(BinaryOp::Div, gradient, count)?;
        b.cast(share, b.data_type(gradient))
    })
}
