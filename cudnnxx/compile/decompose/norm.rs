//! Norms and their gradients, as reductions and elementwise work.

use super::groups::Groups;
use crate::backend::generated::{Machine, RESIDENT_BYTES, partial_sums};
use crate::compile::build::Builder;
use crate::graph::{Id, Node, Op};
use crate::params::{BinaryOp, Reduction, UnaryOp};
use crate::{Norm, Result};

pub(super) fn forward(b: &mut Builder, node: &Node, norm: &Norm) -> Result<()> {
    let x = node.input(0);
    let kept = norm.statistics_layout(&b.spec(x).layout)?;
    let groups = Groups::of(b, norm, x)?;
    let finish = |b: &mut Builder, mean: Option<Id>, inv_std: Id| {
        let [mean, inv_std] = groups.spread(b, [mean, Some(inv_std)])?;
        let normal = normalized(b, x, mean, inv_std)?;
        let scaled = times(b, normal, node.find("scale"))?;
        node.find("bias").map_or(Ok(scaled), |bias| b.add(scaled, bias))
    };
    if let Some(inv_std) = node.find("given inv_std") {
        return b.replace_role(node, "y", |b| finish(b, node.find("given mean"), inv_std));
    }
    let (mean, variance) = match node.find("given variance") {
        Some(variance) => (node.find("given mean"), variance),
        None if norm.has_mean() => {
            let each = moments(b, x, &groups.channels)?;
            groups.merge(b, each).map(|[mean, variance]| (Some(mean), variance))?
        }
        None => {
            let squares = b.mul(x, x)?;
            (None, b.mean(squares, kept.dims())?)
        }
    };
    let variance_for_x = b.cast(variance, b.data_type(x).computed())?;
    let spread = b.with_number(BinaryOp::Add, variance_for_x, norm.epsilon.get())?;
    let inv_std = b.unary(UnaryOp::Rsqrt, spread)?;
    b.replace_role(node, "inv_std", |b| groups.statistic(b, inv_std))?;
    mean.map_or(Ok(()), |mean| b.replace_role(node, "mean", |b| groups.statistic(b, mean)))?;
    b.replace_role(node, "y", |b| finish(b, mean, inv_std))?;
    let Some(mean) = mean else { return Ok(()) };

    let roles = ["running mean", "running variance", "momentum"];
    let [Some(running_mean), Some(running_variance), Some(momentum)] =
        roles.map(|role| node.find(role))
    else {
        return Ok(());
    };
    let count = (b.len(x) / kept.len()) as f64;
    let unbiased = b.with_number(BinaryOp::Mul, variance, count / (count - 1.0))?;
    b.replace_role(node, "next mean", |b| moved(b, running_mean, mean, momentum))?;
    b.replace_role(node, "next variance", |b| moved(b, running_variance, unbiased, momentum))
}

pub(super) fn backward(b: &mut Builder, node: &Node, norm: &Norm, machine: Machine) -> Result<()> {
    let x = node.input(0);
    let scale = node.find("scale");
    let [inv_std, dy] = [2, 1].map(|from_end| node.input(node.inputs.len() - from_end));
    let dy = b.cast(dy, b.data_type(x).computed())?;
    let parameters = norm.parameter_layout(&b.spec(x).layout)?;
    let groups = Groups::of(b, norm, x)?;
    let count = (b.len(x) / b.len(inv_std)) as f64;
    let [mean, inv_std] = groups.spread(b, [node.find("mean"), Some(inv_std)])?;
    let normal = normalized(b, x, mean, inv_std)?;

    // A scale for each channel comes out of the sums, which the parameters' gradients then share.
    let is_grouped = groups.split.is_some();
    let weighted = times(b, dy, scale.filter(|_| !norm.is_per_channel()))?;
    let aligned = b.mul(weighted, normal)?;
    let weighted_sum = b.reduce(Reduction::Sum, weighted, &groups.channels)?;
    let aligned_sum = b.reduce(Reduction::Sum, aligned, &groups.channels)?;
    let [weighted_mean, aligned_mean] =
        groups.means(b, [weighted_sum, aligned_sum], scale, count)?;
    let along_x = b.mul(normal, aligned_mean)?;
    let rest = times(b, weighted, scale.filter(|_| is_grouped))?;
    let mut rest = b.sub(rest, along_x)?;
    if norm.has_mean() {
        rest = b.sub(rest, weighted_mean)?;
    }
    let rest = times(b, rest, inv_std)?;
    b.replace_role(node, "dx", |b| {
        times(b, rest, scale.filter(|_| norm.is_per_channel() && !is_grouped))
    })?;

    let [scale_terms, bias_terms] = match norm.is_per_channel() {
        true => [aligned_sum, weighted_sum],
        false => {
            let normal = normalized(b, x, mean, inv_std)?;
            [b.mul(dy, normal)?, dy]
        }
    };
    // Partial sums come from the kernel that makes `dx`, which spares reading `x` and `dy` again.
    let shares_kernel =
        !norm.is_per_channel() && node.find("dx").is_some_and(|dx| b.uses.is_used(dx));
    let parts = partial_sums(&b.spec(x), parameters.len(), machine).filter(|_| shares_kernel);
    [("dscale", scale_terms), ("dbias", bias_terms)].into_iter().try_for_each(|(role, terms)| {
        b.replace_role(node, role, |b| {
            let terms = parts.map_or(Ok(terms), |parts| b.partial_sums(terms, parts))?;
            b.reduce(Reduction::Sum, terms, parameters.dims())
        })
    })
}

/// The mean and the biased variance. On a row that stays in registers, two plain sums are the faster.
fn moments(b: &mut Builder, x: Id, kept: &[usize]) -> Result<[Id; 2]> {
    let spec = b.reduced(x, kept)?;
    if b.len(x) == spec.layout.len() {
        return Ok([b.cast(x, spec.data_type)?, b.sub(x, x)?]);
    }
    let own = b.spec(x);
    let is_along_rows = own
        .layout
        .strides()
        .iter()
        .zip(kept)
        .zip(own.dims())
        .any(|((&stride, kept), dim)| stride == 1 && kept != dim);
    if is_along_rows && b.len(x) / spec.layout.len() * own.data_type.size() <= RESIDENT_BYTES {
        let mean = b.mean(x, kept)?;
        let centred = b.sub(x, mean)?;
        let squares = b.mul(centred, centred)?;
        return Ok([mean, b.mean(squares, kept)?]);
    }
    let [mean, variance] = [spec; 2].map(|spec| b.value(spec));
    let outputs = vec![("mean", mean), ("variance", variance)];
    b.graph.nodes.push(Node { op: Op::Moments, inputs: vec![("x", x)], outputs });
    Ok([mean, variance])
}

fn normalized(b: &mut Builder, x: Id, mean: Option<Id>, inv_std: Option<Id>) -> Result<Id> {
    let centred = mean.map_or(Ok(x), |mean| b.sub(x, mean))?;
    times(b, centred, inv_std)
}

fn times(b: &mut Builder, x: Id, factor: Option<Id>) -> Result<Id> {
    factor.map_or(Ok(x), |factor| b.mul(x, factor))
}

/// `running`, moved towards `present` by the fraction `momentum`.
fn moved(b: &mut Builder, running: Id, present: Id, momentum: Id) -> Result<Id> {
    let lost = b.mul(running, momentum)?;
    let kept = b.sub(running, lost)?;
    let gained = b.mul(present, momentum)?;
    b.add(kept, gained)
}
