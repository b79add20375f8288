//! What the positions of a query and a key decide: whether their score counts, and what it loses.

use std::ops::Range;

use super::Problem;
use crate::DataType::I64;
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::Id;
use crate::params::{BinaryOp, Comparison, Diagonal, UnaryOp};

/// Some of the queries, and some of the keys.
pub(super) type Tile = [Range<usize>; 2];

pub(super) fn whole(problem: &Problem) -> Tile {
    [0..problem.shape.queries, 0..problem.shape.keys]
}

/// The `tokens` as positions along `axis`.
fn positions(b: &mut Builder, axis: usize, tokens: &Range<usize>) -> Result<Id> {
    let positions = b.positions(4, axis, tokens.len())?;
    b.with_size(BinaryOp::Add, positions, tokens.start)
}

/// Whether each of the `tokens`, along `axis`, is within its sequence, if there are lengths on that side.
pub(super) fn is_in_sequence(
    b: &mut Builder,
    problem: &Problem,
    side: usize,
    axis: usize,
    tokens: &Range<usize>,
) -> Result<Option<Id>> {
    let Some(lengths) = problem.find(["q lengths", "kv lengths"][side]) else { return Ok(None) };
    let position = positions(b, axis, tokens)?;
    b.compare(Comparison::Less, position, lengths).map(Some)
}

/// How far each key is after each query's own.
fn distances(b: &mut Builder, problem: &Problem, [queries, keys]: &Tile) -> Result<Id> {
    let mut own_key = positions(b, 2, queries)?;
    if problem.settings.causal == Some(Diagonal::BottomRight) {
        for (op, role, full) in [
            (BinaryOp::Add, "kv lengths", problem.shape.keys),
            (BinaryOp::Sub, "q lengths", problem.shape.queries),
        ] {
            let length = problem.find(role).unwrap_or_else(|| b.number(I64, full as f64));
            own_key = b.integer(op, own_key, length)?;
        }
    }
    let key = positions(b, 3, keys)?;
    b.integer(BinaryOp::Sub, key, own_key)
}

/// `scores`, less what ALiBi's slopes take from them.
pub(super) fn slant(b: &mut Builder, problem: &Problem, scores: Id, tile: &Tile) -> Result<Id> {
    let Some(slopes) = problem.find("slopes") else { return Ok(scores) };
    let distances = distances(b, problem, tile)?;
    let distances = b.unary(UnaryOp::Abs, distances)?;
    let losses = b.mul(distances, slopes)?;
    b.sub(scores, losses)
}

/// `scores`, with minus infinity for the keys that a query does not see.
pub(super) fn hide(b: &mut Builder, problem: &Problem, scores: Id, tile: &Tile) -> Result<Id> {
    let settings = problem.settings;
    let mut tests: Vec<_> = is_in_sequence(b, problem, 0, 2, &tile[0])?.into_iter().collect();
    tests.extend(is_in_sequence(b, problem, 1, 3, &tile[1])?);
    if settings.causal.is_some() {
        // Each test has distances of its own, which are then never stored.
        let bounds = [
            (Comparison::LessOrEqual, Some(settings.ahead as f64)),
            (Comparison::Greater, settings.window.map(|keys| -(keys as f64))),
        ];
        for (comparison, bound) in bounds {
            if let Some(bound) = bound {
                let distances = distances(b, problem, tile)?;
                tests.push(b.test(comparison, distances, bound)?);
            }
        }
    }
    tests.into_iter().try_fold(scores, |scores, test| b.or_number(test, scores, f64::NEG_INFINITY))
}

/// The keys that some of `queries` may see, whatever the lengths are. There is at least one.
pub(super) fn keys_in_reach(problem: &Problem, queries: &Range<usize>) -> Range<usize> {
    /// Keeps the matrices aligned.
    const STEP: usize = 64;
    let Problem { settings, shape, .. } = problem;
    let shift = match settings.causal {
        Some(Diagonal::TopLeft) => 0,
        Some(Diagonal::BottomRight) if !problem.has("q lengths") => {
            shape.keys as isize - shape.queries as isize
        }
        _ => return 0..shape.keys,
    };
    let first = (queries.start + 1)
        .saturating_add_signed(shift)
        .saturating_sub(settings.window.unwrap_or(usize::MAX));
    let end = (queries.end + settings.ahead).saturating_add_signed(shift).max(1);
    first.min(shape.keys - 1) / STEP * STEP..end.next_multiple_of(STEP).min(shape.keys)
}
