//! Sinks: a score in each softmax that has no value, and so only takes a share from the others.

use super::{Problem, sequences};
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::Id;
use crate::params::{BinaryOp, Comparison, Reduction, UnaryOp};

/// From each query's log-sum-exp without its sink: the share that is left to its keys, and the log-sum-exp with it.
pub(super) fn share(b: &mut Builder, statistics: Id, sinks: Id) -> Result<[Id; 2]> {
    let sees = b.test(Comparison::NotEqual, statistics, f64::NEG_INFINITY)?;
    let statistics = b.or_number(sees, statistics, 0.0)?;
    let largest = b.binary(BinaryOp::Max, statistics, sinks)?;
    let mut power = |x| b.sub(x, largest).and_then(|shifted| b.unary(UnaryOp::Exp, shifted));
    let [of_keys, of_sink] = [power(statistics)?, power(sinks)?];
    let sum = b.add(of_keys, of_sink)?;
    let logarithm = b.unary(UnaryOp::Log, sum)?;
    Ok([b.binary(BinaryOp::Div, of_keys, sum)?, b.add(largest, logarithm)?])
}

/// Attention without the sinks, and then their share taken from its results.
pub(super) fn after_attention(b: &mut Builder, old: Problem) -> Result<()> {
    let mut problem = old.clone();
    problem.remove(&["sinks"]);
    problem.node.outputs.iter_mut().for_each(|(_, id)| *id = b.value(b.spec(*id)));
    b.graph.nodes.push(problem.to_node());
    let [share, statistics] = share(b, problem.tensor("statistics"), old.tensor("sinks"))?;
    b.replace_role(&old.node, "statistics", |_| Ok(statistics))?;
    b.replace_role(&old.node, "o", |b| {
        let share = sequences::stored(b, &problem, "o", share)?;
        b.mul(problem.tensor("o"), share)
    })
}

/// Computes the gradient of the sinks, which needs no scores, and leaves the rest of the backward pass.
pub(super) fn split_gradient(b: &mut Builder, mut problem: Problem) -> Result<()> {
    b.replace_role(&problem.node, "dsinks", |b| {
        let heads = problem.shape.heads;
        let o = sequences::read(b, &problem, "o")?;
        let d_o = sequences::read(b, &problem, "do")?;
        let terms = b.mul(o, d_o)?;
        let dots = b.reduce(Reduction::Sum, terms, &problem.shape.statistics())?;
        let shifted = b.sub(problem.tensor("sinks"), problem.tensor("statistics"))?;
        let weights = b.unary(UnaryOp::Exp, shifted)?;
        // The statistic of a query with no output means nothing.
        let weights = b.or_number(dots, weights, 0.0)?;
        let terms = b.mul(weights, dots)?;
        let sums = b.reduce(Reduction::Sum, terms, &[1, heads, 1, 1])?;
        let gradient = b.unary(UnaryOp::Neg, sums)?;
        b.reshape(gradient, &[heads])
    })?;
    problem.remove(&["dsinks"]);
    b.graph.nodes.push(problem.to_node());
    Ok(())
}
