//! Random numbers in a graph.

use super::{Graph, Input, Op, Value};
use crate::error::ensure;
use crate::params::Real;
use crate::{DataType, Layout, Result};

/// What random numbers are drawn from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    /// 1 with this probability, and otherwise 0.
    Bernoulli(Real),
    /// Uniform from the first number to the second.
    Uniform(Real, Real),
    /// Normal, with this mean and standard deviation.
    Normal(Real, Real),
}

impl Graph {
    /// Random `f32`s. `seed` and `offset` have one element each, and decide the numbers.
    pub fn random(
        &mut self,
        distribution: Distribution,
        dims: impl AsRef<[usize]>,
        seed: Input<i64>,
        offset: Input<i64>,
    ) -> Result<Value> {
        let sensible = match distribution {
            Distribution::Bernoulli(probability) => (0.0..=1.0).contains(&probability.get()),
            Distribution::Uniform(low, high) => {
                low.get() < high.get() && (high.get() - low.get()).is_finite()
            }
            Distribution::Normal(mean, deviation) => {
                deviation.get() >= 0.0 && (mean.get() + deviation.get()).is_finite()
            }
        };
        ensure!(sensible, "random", "{distribution:?} is not a distribution");
        let inputs = [
            ("seed", self.single("random", seed.into())?),
            ("offset", self.single("random", offset.into())?),
        ];
        self.push_op(Op::Random(distribution), &inputs, DataType::F32, Layout::packed(dims)?)
    }
}
