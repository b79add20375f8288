//! Norms and their gradients.

use super::{Array, Math, Number, Scope};
use crate::Norm;
use crate::layout::Dims;
use crate::params::NormKind;

/// Zero for no elements.
fn mean(math: Math, x: &Array, kept: &[usize]) -> Array {
    x.fold(kept, |group| {
        math.scale(math.sum(group.iter().copied()), 1.0 / group.len().max(1) as f64)
    })
}

/// The mean and the biased variance.
pub(super) fn moments(math: Math, x: &Array, kept: &[usize]) -> [Array; 2] {
    let doubt =
        x.fold(kept, |group| Number::default().unknown_if(!group.iter().all(|x| x.is_ordinary())));
    let centre = mean(math, x, kept).zip(&doubt, |mean, doubt| mean.loosened(doubt.error));
    let squares = x
        .zip(&centre, |x, centre| math.sub(x, centre))
        .map(|distance| math.mul(distance, distance));
    let variance = mean(math, &squares, kept);
    [centre, variance]
}

/// Group norm is another norm on tensors with a dim for the groups and one for the channels of each.
#[derive(Clone, Copy)]
struct Grouping(Option<usize>);

impl Grouping {
    fn of(norm: &Norm) -> Self {
        Self(if let NormKind::Group(groups) = norm.kind { Some(groups) } else { None })
    }

    fn split_dims(self, dims: &[usize]) -> Dims {
        self.0.map_or(dims.into(), |groups| {
            [&[dims[0], groups, dims[1] / groups], &dims[2..]].concat().into()
        })
    }

    fn split(self, array: &Array) -> Array {
        Array { dims: self.split_dims(&array.dims), ..array.clone() }
    }

    fn join(self, mut array: Array) -> Array {
        if self.0.is_some() {
            let channels = array.dims.remove(2);
            array.dims[1] *= channels;
        }
        array
    }
}

impl Scope<'_> {
    pub(super) fn norm(&self, norm: &Norm) -> Vec<Array> {
        let math = self.math;
        let grouping = Grouping::of(norm);
        let given = |role| self.find(role).map(|array| grouping.split(array));
        let x = &grouping.split(self.input(0));
        let kept = norm.statistics_layout(&self.graph.spec(self.node.input(0)).layout).unwrap();
        let kept = grouping.split_dims(kept.dims());
        let zeros = Array::from_fn(&kept, |_| Number::default());
        let [centre, variance] = match given("given mean") {
            Some(mean) => [mean, given("given variance").unwrap_or(zeros)],
            None if norm.has_mean() => moments(math, x, &kept),
            None => [zeros, mean(math, &x.map(|x| math.mul(x, x)), &kept)],
        };
        let inv_std = variance.map(|variance| {
            let spread = math.add(variance, Number::exact(norm.epsilon.get()));
            let inverse = math
                .apply([spread], |[spread]| spread.sqrt().recip())
                .unknown_if(spread.is_near_zero());
            if x.data.is_empty() { Number::default() } else { inverse }
        });
        let inv_std = given("given inv_std").unwrap_or(inv_std);
        let [scale, bias] = ["scale", "bias"].map(given);
        let y = Array::from_fn(&x.dims, |at| {
            let normal = math.mul(math.sub(x.at(at), centre.at(at)), inv_std.at(at));
            let scaled = scale.as_ref().map_or(normal, |scale| math.mul(normal, scale.at(at)));
            math.add(scaled, bias.as_ref().map_or(Number::default(), |bias| bias.at(at)))
        });
        let count = (x.data.len() / centre.data.len().max(1)) as f64;
        let moved =
            |role, present: &Array| {
                let momentum = self.find("momentum")?.data[0];
                let towards = |old, new| {
                    math.add(math.sub(old, math.mul(old, momentum)), math.mul(new, momentum))
                };
                Some(self.find(role)?.zip(present, |old, new| {
                    if x.data.is_empty() { old } else { towards(old, new) }
                }))
            };
        let unbiased = variance.map(|variance| math.scale(variance, count / (count - 1.0)));
        let next = [moved("running mean", &centre), moved("running variance", &unbiased)];
        [Some(y), norm.has_mean().then_some(centre), Some(inv_std)]
            .into_iter()
            .chain(next)
            .flatten()
            .map(|array| grouping.join(array))
            .collect()
    }

    pub(super) fn norm_backward(&self, norm: &Norm) -> Vec<Array> {
        let math = self.math;
        let grouping = Grouping::of(norm);
        let given = |role| self.find(role).map(|array| grouping.split(array));
        let [x, inv_std, dy] = &["x", "inv_std", "dy"].map(|role| given(role).unwrap());
        let ones = || {
            Array::from_fn(&grouping.split_dims(self.graph.dims(self.node.outputs[1].1)), |_| {
                Number::exact(1.0)
            })
        };
        let scale = &given("scale").unwrap_or_else(ones);
        let centred =
            given("mean").map_or(x.clone(), |mean| x.zip(&mean, |x, mean| math.sub(x, mean)));
        let normal = centred.zip(inv_std, |x, inv_std| math.mul(x, inv_std));
        let weighted = dy.zip(scale, |dy, scale| math.mul(dy, scale));
        let along_ones = mean(math, &weighted, &inv_std.dims);
        let along_x = mean(math, &weighted.zip(&normal, |a, b| math.mul(a, b)), &inv_std.dims);
        let is_doubtful = ![x, scale, inv_std, dy].iter().all(|array| array.is_ordinary());
        let dx = Array::from_fn(&x.dims, |at| {
            let rest = math.sub(weighted.at(at), math.mul(normal.at(at), along_x.at(at)));
            let rest = if norm.has_mean() { math.sub(rest, along_ones.at(at)) } else { rest };
            math.mul(rest, inv_std.at(at)).unknown_if(is_doubtful || !normal.at(at).is_ordinary())
        });
        let sum = |terms: &Array| terms.fold(&scale.dims, |group| math.sum(group.iter().copied()));
        [dx, sum(&dy.zip(&normal, |dy, normal| math.mul(dy, normal))), sum(dy)]
            .map(|array| grouping.join(array))
            .into()
    }
}
