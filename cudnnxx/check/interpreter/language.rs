//! Rotary embedding and cross-entropy.

use super::indexing::inside;
use super::{Array, Number, Scope, maximum};
use crate::check::array::indices;
use crate::graph::Pass;
use crate::layout::Dims;
use crate::params::{CrossEntropy, LossReduction, Rotary};

impl Scope<'_> {
    pub(super) fn rotate(&self, rotary: Rotary, pass: Pass) -> Array {
        let [x, cos, sin] = [0, 1, 2].map(|position| self.input(position));
        let &[rows, pairs] = cos.dims.last_chunk().unwrap();
        Array::from_fn(self.dims(), |index| {
            let &[sequence, head, token, element] = index else { unreachable!() };
            let (pair, is_second, partner) = match rotary {
                _ if element >= 2 * pairs => return x.at(index),
                Rotary::Halves => {
                    (element % pairs, element >= pairs, (element + pairs) % (2 * pairs))
                }
                Rotary::Interleaved => (element / 2, element % 2 == 1, element ^ 1),
            };
            let position = self.find("positions").map_or(Some(token), |positions| {
                inside(positions.at(&[sequence, token]).value, rows)
            });
            let entry = |table: &Array| {
                position.map_or(Number::default(), |row| {
                    table.at(&[sequence, row, pair][3 - table.dims.len()..])
                })
            };
            let sign = if is_second == (pass == Pass::Forward) { 1.0 } else { -1.0 };
            let other = self.math.scale(x.at(&[sequence, head, token, partner]), sign);
            self.math
                .sum([self.math.mul(x.at(index), entry(cos)), self.math.mul(other, entry(sin))])
        })
    }

    pub(super) fn cross_entropy(&self, loss: &CrossEntropy, pass: Pass) -> Vec<Array> {
        let math = self.math;
        let [logits, targets] = [0, 1].map(|position| self.input(position));
        let axis = usize::from(logits.dims.len() > 1);
        let classes = logits.dims[axis];
        let share = loss.smoothing.get();
        let with_class = |sample: &[usize], class: usize| -> Dims {
            [&sample[..axis], &[class], &sample[axis..]].concat().into()
        };
        let weight = |class: usize| {
            self.find("weights").map_or(Number::exact(1.0), |weights| weights.data[class])
        };
        let counts = |sample: &[usize]| targets.at(sample).value != loss.ignored as f64;
        let target = |sample: &[usize]| inside(targets.at(sample).value, classes);
        let own_weight = |sample: &[usize]| target(sample).map_or(Number::exact(f64::NAN), weight);
        // How much each class's surprise counts in a sample's loss.
        let stake = |sample: &[usize], class: usize| {
            let own = math.scale(
                own_weight(sample),
                (1.0 - share) * f64::from(target(sample) == Some(class)),
            );
            math.sum([own, math.scale(weight(class), share / classes as f64)])
        };
        let total_weight = math.sum(
            indices(&targets.dims)
                .filter(|sample| counts(sample))
                .map(|sample| own_weight(&sample)),
        );
        let mean = |x: Number| {
            if loss.reduction == LossReduction::Mean { math.div(x, total_weight) } else { x }
        };
        let row = |sample: &[usize]| {
            (0..classes).map(|class| logits.at(&with_class(sample, class))).collect::<Vec<_>>()
        };
        let has_odd_weights = self.find("weights").is_some_and(|weights| !weights.is_ordinary());

        if let Some((statistics, dloss)) = self.find("statistics").zip(self.find("dloss")) {
            assert_eq!(pass, Pass::Backward);
            let mut gradient = logits.map(|_| Number::default());
            for sample in indices(&targets.dims).filter(|sample| counts(sample)) {
                let [largest, logarithm] = [0, 1].map(|at| statistics.at(&with_class(&sample, at)));
                let stakes = math.sum((0..classes).map(|class| stake(&sample, class)));
                let factor = mean(dloss.at(&sample[..dloss.dims.len()]));
                for (class, logit) in row(&sample).into_iter().enumerate() {
                    let probability =
                        math.apply([math.sub(math.sub(logit, largest), logarithm)], |[x]| x.exp());
                    let pull = math.sum([
                        math.mul(probability, stakes),
                        math.scale(stake(&sample, class), -1.0),
                    ]);
                    let is_odd =
                        has_odd_weights || !probability.is_ordinary() || factor.value.is_infinite();
                    let position = gradient.position(&with_class(&sample, class));
                    gradient.data[position] = math.mul(pull, factor).unknown_if(is_odd);
                }
            }
            return vec![gradient];
        }

        let mut statistics = Array::from_fn(&with_class(&targets.dims, 2), |_| Number::default());
        let each = Array::from_fn(&targets.dims, |sample| {
            let row = row(sample);
            let largest = maximum(row.iter().copied());
            let powers = row.iter().map(|&x| math.apply([math.sub(x, largest)], |[x]| x.exp()));
            let logarithm = math.apply([math.sum(powers)], |[sum]| sum.ln());
            for (at, number) in [largest, logarithm].into_iter().enumerate() {
                let position = statistics.position(&with_class(sample, at));
                statistics.data[position] = number;
            }
            let surprise = |class: usize| math.add(math.sub(largest, row[class]), logarithm);
            let counted =
                (0..classes).filter(|&class| share > 0.0 || target(sample).unwrap_or(0) == class);
            let sum =
                math.sum(counted.map(|class| math.mul(stake(sample, class), surprise(class))));
            let is_odd = has_odd_weights || (share > 0.0 && !row.iter().all(|x| x.is_ordinary()));
            if counts(sample) { sum.unknown_if(is_odd) } else { Number::default() }
        });
        let reduced = Array::from_fn(&[], |_| mean(math.sum(each.data.iter().copied())));
        let reduced =
            if each.data.is_empty() { reduced.map(|x| Number::exact(x.value)) } else { reduced };
        vec![if loss.reduction == LossReduction::None { each } else { reduced }, statistics]
    }
}
