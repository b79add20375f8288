//! Attention without dropout, one query at a time.

use std::collections::HashMap;

use super::{Array, Number, Scope, maximum};
use crate::Attention;
use crate::check::array::indices;
use crate::graph::Indices;
use crate::layout::Dims;
use crate::params::{AttentionShape, Diagonal};

/// A sequence, a head of the queries, and a token.
type Token = [usize; 3];

impl Scope<'_> {
    /// The index of element `at` of a token in the padded, ragged or paged tensor in `role`.
    fn locate(
        &self,
        shape: &AttentionShape,
        role: &str,
        [sequence, head, token]: Token,
        at: usize,
    ) -> Dims {
        let dims = self.graph.dims(self.node.find(role).unwrap());
        let head = head / (shape.heads / dims[1]);
        if let Some(offsets) = self.node.find(&format!("{role} offsets")) {
            let Some(Indices::Offsets { stride, .. }) = self.graph.values[offsets].indices else {
                panic!("no stride")
            };
            return Dims::from_slice(&[
                self.values[offsets].data[sequence].value as usize / stride + token,
                head,
                at,
            ]);
        }
        match self.find("pages").filter(|_| matches!(role, "k" | "v")) {
            Some(table) => Dims::from_slice(&[
                table.at(&[sequence, 0, token / dims[2], 0]).value as usize,
                head,
                token % dims[2],
                at,
            ]),
            None => Dims::from_slice(&[sequence, head, token, at]),
        }
    }

    fn row(&self, shape: &AttentionShape, role: &str, token: Token) -> Vec<Number> {
        let x = self.find(role).unwrap();
        let size = x.dims[x.dims.len() - 1];
        let start = x.position(&self.locate(shape, role, token, 0));
        let row = x.data[start..start + size].iter();
        let stored = self.data_type(0);
        match self.find(&format!("descale {role}")).filter(|_| !stored.is_fp8()) {
            // An FP8 cache may be copied to the type of the queries.
            Some(scale) => {
                row.map(|&x| self.math.mul(x, scale.data[0]).rounded(stored, 1.0)).collect()
            }
            None => row.copied().collect(),
        }
    }

    fn factor(&self, roles: &[&str]) -> f64 {
        let factors = roles.iter().filter(|_| self.data_type(0).is_fp8());
        factors.filter_map(|role| self.find(role)).map(|factor| factor.data[0].value).product()
    }

    pub(super) fn attention(&self, settings: &Attention, shape: AttentionShape) -> Vec<Array> {
        let math = self.math;
        let stored = self.data_type(0);
        let scale = settings.scale_for(&shape) * self.factor(&["descale q", "descale k"]);
        let zeros = |role| {
            Array::from_fn(self.graph.dims(self.node.find(role).unwrap()), |_| Number::default())
        };
        // The terms of each element of each result.
        let mut terms: HashMap<_, _> = self
            .node
            .outputs
            .iter()
            .map(|&(role, _)| (role, (zeros(role), vec![Vec::new(); zeros(role).data.len()])))
            .collect();
        let mut add = |role, index: &[usize], term| {
            if let Some((result, terms)) = terms.get_mut(role) {
                terms[result.position(index)].push(term);
            }
        };
        let mut is_doubtful = false;
        let length = |role, sequence: usize, full| {
            self.find(role).map_or(full, |lengths| lengths.data[sequence].value as usize)
        };
        let longest =
            (0..shape.batch).map(|sequence| length("q lengths", sequence, shape.queries)).max();
        let limit = if shape.is_shared() { longest.unwrap_or(0) } else { shape.queries };
        for at in indices(&[shape.batch, shape.heads, limit, 1]).filter(|_| shape.keys > 0) {
            let query = [at[0], at[1], at[2]];
            let queries = length("q lengths", at[0], shape.queries);
            let keys = length("kv lengths", at[0], shape.keys);
            if at[2] >= queries && shape.is_shared() {
                continue;
            }
            let own_statistic = self.locate(&shape, "statistics", query, 0);
            if at[2] >= queries {
                add("statistics", &own_statistic, Number::default().unknown_if(true));
                continue;
            }
            let own_key = at[2] as isize
                + if settings.causal == Some(Diagonal::BottomRight) {
                    keys as isize - queries as isize
                } else {
                    0
                };
            let is_seen = |distance: isize| match distance < 0 {
                true => settings.window.is_none_or(|window| distance.unsigned_abs() < window),
                false => settings.causal.is_none() || distance.unsigned_abs() <= settings.ahead,
            };
            let seen: Vec<_> = (0..keys).filter(|&key| is_seen(key as isize - own_key)).collect();
            let dot = |a: &[Number], role, key| {
                math.dot(a.iter().copied().zip(self.row(&shape, role, [at[0], at[1], key])))
            };
            let q = self.row(&shape, "q", query);
            let bias = |key| {
                self.find("bias")
                    .map_or(Number::default(), |bias| bias.at(&[at[0], at[1], at[2], key]))
            };
            let of_head = |role| self.find(role).map(|numbers| numbers.data[at[1]]);
            let products: Vec<_> =
                seen.iter().map(|&key| math.scale(dot(&q, "k", key), scale)).collect();
            // For 16-bit types, the hyperbolic tangent has the digits of an `f16`.
            let digits = if stored.size() == 2 { crate::DataType::F16 } else { math.0 };
            let tangent = |product| {
                settings.soft_cap.map(|cap| {
                    math.apply([product], |[x]| (x / cap.get()).tanh()).rounded(digits, 2.0)
                })
            };
            let score = |(&key, &product): (&usize, &Number)| {
                let capped = tangent(product)
                    .zip(settings.soft_cap)
                    .map_or(product, |(tangent, cap)| math.scale(tangent, cap.get()));
                let biased = math.add(capped, bias(key));
                let distance = key as isize - own_key;
                of_head("slopes").map_or(biased, |slope| {
                    math.sub(biased, math.scale(slope, distance.abs() as f64))
                })
            };
            let scores: Vec<_> =
                seen.iter().zip(&products).map(score).chain(of_head("sinks")).collect();
            // Sums of FP8 have few bits on tensor cores.
            let slack = if stored.is_fp8() { 64.0 } else { 0.0 };
            let scores: Vec<_> =
                scores.iter().map(|score| score.loosened(slack * score.error)).collect();
            is_doubtful |= !scores.iter().all(|score| score.is_ordinary() && score.error < 0.1);
            let largest = Number::exact(maximum(scores.iter().copied()).value);
            let total = math.sum(
                scores.iter().map(|&score| math.apply([math.sub(score, largest)], |[x]| x.exp())),
            );
            let statistic = math
                .add(largest, math.apply([total], |[x]| x.ln()))
                .rounded(math.0, 16.0)
                .unknown_if(seen.is_empty());
            add("statistics", &own_statistic, statistic);
            // A backward pass may know of the sinks only through its statistics.
            let given = self.find("statistics").map(|statistics| statistics.at(&own_statistic));
            let statistic = given.map_or(statistic, |given| {
                given.loosened(statistic.error - given.error.min(statistic.error))
            });
            let weights: Vec<_> = scores
                .iter()
                .map(|&score| {
                    math.apply([math.sub(score, statistic)], |[x]| x.exp()).rounded(stored, 2.0)
                })
                .collect();

            let d_o = self.find("do").map(|_| self.row(&shape, "do", query));
            let dweights: Vec<_> = seen
                .iter()
                .map(|&key| d_o.as_ref().map_or(Number::default(), |d_o| dot(d_o, "v", key)))
                .collect();
            // The flash kernels take this sum from the rounded output.
            let from_output =
                d_o.as_ref().map(|d_o| {
                    math.dot(d_o.iter().copied().zip(
                        self.row(&shape, "o", query).into_iter().map(|o| o.rounded(stored, 2.0)),
                    ))
                });
            let centre = math.dot(weights.iter().copied().zip(dweights.iter().copied()));
            let centre = centre.loosened(
                from_output.map_or(0.0, |sum| sum.error + (sum.value - centre.value).abs()),
            );
            if of_head("sinks").is_some() && !seen.is_empty() {
                add("dsinks", &[at[1]], math.scale(math.mul(weights[seen.len()], centre), -1.0));
            }
            for (((&key, &weight), &dweight), &product) in
                seen.iter().zip(&weights).zip(&dweights).zip(&products)
            {
                let token = [at[0], at[1], key];
                let mut add_row = |role, token, factor, row: &[Number]| {
                    let start = self.locate(&shape, role, token, 0);
                    for (position, &x) in row.iter().enumerate() {
                        let mut index = start.clone();
                        index[start.len() - 1] = position;
                        add(
                            role,
                            &index,
                            math.dot([(factor, x)]).rounded(stored, f64::from(role != "o")),
                        );
                    }
                };
                let Some(d_o) = &d_o else {
                    add_row("o", query, weight, &self.row(&shape, "v", token));
                    continue;
                };
                let dscore = math.mul(math.sub(dweight, centre), weight).rounded(stored, 2.0);
                let uncapped = tangent(product).map_or(dscore, |tangent| {
                    math.mul(dscore, math.apply([tangent], |[x]| 1.0 - x * x))
                });
                let scaled = math.scale(uncapped, scale).rounded(stored, 1.0);
                add_row("dv", token, weight, d_o);
                add_row("dk", token, scaled, &q);
                add_row("dq", query, scaled, &self.row(&shape, "k", token));
                add("dbias", &[at[0], at[1], at[2], key], dscore);
            }
        }
        // A value that is not finite spoils even the queries that do not see it.
        is_doubtful |= !self
            .node
            .inputs
            .iter()
            .all(|&(role, id)| role == "statistics" || self.values[id].is_ordinary());
        let result = |&(role, _): &(&str, usize)| {
            let (result, terms) = &terms[role];
            let gain = if role == "o" {
                self.factor(&["scale s", "descale s", "descale v", "scale o"])
            } else {
                1.0
            };
            let sums = terms.iter().map(|terms| {
                math.scale(math.sum(terms.iter().copied()), gain)
                    .unknown_if(is_doubtful || role.starts_with("amax"))
            });
            Array { dims: result.dims.clone(), data: sums.collect() }
        };
        self.node.outputs.iter().map(result).collect()
    }
}
