//! Random numbers in a graph.

use super::{Graph, Input, Op, Value};
use crate::error::ensure;
use crate::{DataType, Layout, Result};

impl Graph {
    /// Random `f32`s: 1 with `probability`, and otherwise 0. `seed` and `offset` have one element
    /// each, and decide the numbers.
    #[doc(alias = "rng", alias = "random")]
    pub fn bernoulli(
        &mut self,
        probability: f64,
        dims: impl AsRef<[usize]>,
        seed: Input<i64>,
        offset: Input<i64>,
    ) -> Result<Value> {
        let sensible = (1e-9..=1.0 - 1e-9).contains(&probability);
        ensure!(
            sensible,
            "random",
            "the probability {probability} is not strictly between 0 and 1"
        );
        let inputs = [
            ("seed", self.single("random", seed.into())?),
            ("offset", self.single("random", offset.into())?),
        ];
        self.push_op(Op::Random(probability.into()), &inputs, DataType::F32, Layout::packed(dims)?)
    }
}
