//! Which scores of an attention count.

use super::Problem;
use crate::DataType::I64;
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::Id;
use crate::params::{BinaryOp, Comparison, Diagonal};

/// Whether each position along `axis` is within its sequence, if there are lengths on that side.
pub(super) fn is_in_sequence(
    b: &mut Builder,
    problem: &Problem,
    side: usize,
    axis: usize,
) -> Result<Option<Id>> {
    let Some(lengths) = problem.find(["q lengths", "kv lengths"][side]) else { return Ok(None) };
    let position = b.positions(4, axis, problem.shape.scores()[2 + side])?;
    b.compare(Comparison::Less, position, lengths).map(Some)
}

/// `scores`, with minus infinity for the keys that a query does not see.
pub(super) fn hide(b: &mut Builder, problem: &Problem, scores: Id) -> Result<Id> {
    let shape = problem.shape;
    let mut tests: Vec<_> = is_in_sequence(b, problem, 0, 2)?.into_iter().collect();
    tests.extend(is_in_sequence(b, problem, 1, 3)?);
    if let Some(diagonal) = problem.settings.causal {
        let mut own_key = b.positions(4, 2, shape.queries)?;
        let key = b.positions(4, 3, shape.keys)?;
        if diagonal == Diagonal::BottomRight {
            for (op, role, full) in [
                (BinaryOp::Add, "kv lengths", shape.keys),
                (BinaryOp::Sub, "q lengths", shape.queries),
            ] {
                let length = problem.find(role).unwrap_or_else(|| b.number(I64, full as f64));
                own_key = b.integer(op, own_key, length)?;
            }
        }
        tests.push(b.compare(Comparison::LessOrEqual, key, own_key)?);
        if let Some(window) = problem.settings.window {
            let before_window = b.with_size(BinaryOp::Sub, own_key, window)?;
            tests.push(b.compare(Comparison::Greater, key, before_window)?);
        }
    }
    tests.into_iter().try_fold(scores, |scores, test| b.or_number(test, scores, f64::NEG_INFINITY))
}
