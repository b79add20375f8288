//! Attention, query by query.

use cudnnxx::Attention;
use cudnnxx::params::Diagonal;

use crate::support::array::{Array, indices};

#[derive(Clone, Debug)]
pub struct Case {
    pub batch: usize,
    /// Of the queries, and of the keys and values.
    pub heads: [usize; 2],
    /// Queries and keys.
    pub tokens: [usize; 2],
    /// Of a key, and of a value.
    pub sizes: [usize; 2],
    pub scale: Option<f64>,
    pub causal: Option<Diagonal>,
    pub window: Option<usize>,
    /// How many keys after its own a query sees. It needs a window.
    pub ahead: usize,
    pub soft_cap: Option<f64>,
    pub slopes: Option<Vec<f64>>,
    pub sinks: Option<Vec<f64>>,
    pub lengths: Option<[Vec<usize>; 2]>,
}

/// What attention is given. `kept` multiplies the weights, as dropout does.
pub struct Inputs {
    pub qkv: [Array; 3],
    pub bias: Option<Array>,
    pub kept: Option<Array>,
}

pub struct Results {
    pub o: Array,
    /// NaN for a query that sees no key.
    pub statistics: Array,
    pub gradients: [Array; 3],
    pub dscores: Array,
    pub dsinks: Array,
}

impl Case {
    pub fn new(batch: usize, heads: [usize; 2], tokens: [usize; 2], size: usize) -> Self {
        Self {
            batch,
            heads,
            tokens,
            sizes: [size; 2],
            scale: None,
            causal: None,
            window: None,
            ahead: 0,
            soft_cap: None,
            slopes: None,
            sinks: None,
            lengths: None,
        }
    }

    pub fn parameters(&self) -> Attention {
        let attention = self.scale.into_iter().fold(Attention::new(), Attention::scale);
        let attention = self.causal.into_iter().fold(attention, Attention::causal);
        let attention = self.soft_cap.into_iter().fold(attention, Attention::soft_cap);
        match self.causal.zip(self.window) {
            Some((diagonal, window)) if self.ahead > 0 => {
                attention.two_sided_window(diagonal, window - 1, self.ahead)
            }
            _ => self.window.into_iter().fold(attention, Attention::sliding_window),
        }
    }

    /// Of `q`, `k`, `v` and `o`.
    pub fn dims(&self) -> [[usize; 4]; 4] {
        [(0, 0), (1, 0), (1, 1), (0, 1)]
            .map(|(side, size)| [self.batch, self.heads[side], self.tokens[side], self.sizes[size]])
    }

    pub fn scores(&self) -> [usize; 4] {
        [self.batch, self.heads[0], self.tokens[0], self.tokens[1]]
    }

    pub fn statistics(&self) -> [usize; 4] {
        [self.batch, self.heads[0], self.tokens[0], 1]
    }

    pub fn length(&self, side: usize, sequence: usize) -> usize {
        self.lengths.as_ref().map_or(self.tokens[side], |lengths| lengths[side][sequence])
    }

    /// How far a key is before the query's own.
    fn age(&self, sequence: usize, query: usize, key: usize) -> i64 {
        let surplus = self.length(1, sequence) as i64 - self.length(0, sequence) as i64;
        query as i64 - key as i64
            + if self.causal == Some(Diagonal::BottomRight) { surplus } else { 0 }
    }

    fn sees(&self, sequence: usize, query: usize, key: usize) -> bool {
        let ages = -(self.ahead as i64)..self.window.map_or(i64::MAX, |window| window as i64);
        query < self.length(0, sequence)
            && key < self.length(1, sequence)
            && (self.causal.is_none() || ages.contains(&self.age(sequence, query, key)))
    }

    pub fn compute(&self, Inputs { qkv: [q, k, v], bias, kept }: &Inputs, d_o: &Array) -> Results {
        let scale = self.scale.unwrap_or((self.sizes[0] as f64).powf(-0.5));
        let [mut dq, mut dk, mut dv, mut o] = self.dims().map(|dims| Array::filled(&dims, 0.0));
        let (mut statistics, mut dscores) =
            (Array::filled(&self.statistics(), f64::NAN), Array::filled(&self.scores(), 0.0));
        let mut dsinks = Array::filled(&[self.heads[0]], 0.0);
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let add = |total: &mut [f64], factor: f64, row: &[f64]| {
            total.iter_mut().zip(row).for_each(|(total, x)| *total += factor * x)
        };
        for (row, index) in indices(&self.statistics()).enumerate() {
            let (b, h, i) = (index[0], index[1], index[2]);
            let span =
                |row: usize, size: usize| row * self.sizes[size]..(row + 1) * self.sizes[size];
            let cached =
                |j| (b * self.heads[1] + h / (self.heads[0] / self.heads[1])) * self.tokens[1] + j;
            let at = |array: &Option<Array>, j, default| {
                array.as_ref().map_or(default, |array| array.at(&[b, h, i, j]))
            };
            let seen =
                (0..self.tokens[1]).filter(|&j| self.sees(b, i, j) && at(bias, j, 0.0).is_finite());
            let capped = |j| {
                let product = scale * dot(&q.data[span(row, 0)], &k.data[span(cached(j), 0)]);
                self.soft_cap.map_or(product, |cap| cap * (product / cap).tanh())
            };
            let slope = self.slopes.as_ref().map_or(0.0, |slopes| slopes[h]);
            let score = |j| capped(j) + at(bias, j, 0.0) - slope * self.age(b, i, j).abs() as f64;
            let scores: Vec<_> = seen.map(|j| (j, score(j))).collect();
            let Some(largest) = scores.iter().map(|score| score.1).reduce(f64::max) else {
                continue;
            };
            let sink = self.sinks.as_ref().map_or(0.0, |sinks| (sinks[h] - largest).exp());
            let total = sink + scores.iter().map(|score| (score.1 - largest).exp()).sum::<f64>();
            statistics.data[row] = largest + total.ln();
            let weights = scores
                .iter()
                .map(|&(j, score)| (j, (score - largest).exp() / total, at(kept, j, 1.0)));
            weights.clone().for_each(|(j, weight, kept)| {
                add(&mut o.data[span(row, 1)], weight * kept, &v.data[span(cached(j), 1)])
            });
            let d_o = &d_o.data[span(row, 1)];
            dsinks.data[h] -= sink / total * dot(d_o, &o.data[span(row, 1)]);
            for (j, weight, kept) in weights {
                let dscore = weight
                    * (kept * dot(d_o, &v.data[span(cached(j), 1)])
                        - dot(d_o, &o.data[span(row, 1)]));
                dscores.data[row * self.tokens[1] + j] = dscore;
                let dscore =
                    dscore * self.soft_cap.map_or(1.0, |cap| 1.0 - (capped(j) / cap).powi(2));
                add(&mut dv.data[span(cached(j), 1)], weight * kept, d_o);
                add(&mut dq.data[span(row, 0)], scale * dscore, &k.data[span(cached(j), 0)]);
                add(&mut dk.data[span(cached(j), 0)], scale * dscore, &q.data[span(row, 0)]);
            }
        }
        Results { o, statistics, gradients: [dq, dk, dv], dscores, dsinks }
    }
}
