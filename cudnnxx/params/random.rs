//! Distributions of random numbers.

use super::Real;
use crate::Result;
use crate::error::ensure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Law {
    Uniform,
    Normal,
    Bernoulli,
}

/// How random numbers are distributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Distribution {
    pub(crate) law: Law,
    pub(crate) parameters: [Real; 2],
}

impl Distribution {
    /// Evenly from `low` to below `high`.
    pub const fn uniform(low: f64, high: f64) -> Self {
        Self { law: Law::Uniform, parameters: [Real::new(low), Real::new(high)] }
    }

    /// Normally, around `mean` with a standard deviation of `deviation`.
    pub const fn normal(mean: f64, deviation: f64) -> Self {
        Self { law: Law::Normal, parameters: [Real::new(mean), Real::new(deviation)] }
    }

    /// 1 with this probability, and otherwise 0.
    pub const fn bernoulli(probability: f64) -> Self {
        Self { law: Law::Bernoulli, parameters: [Real::new(probability), Real::new(0.0)] }
    }

    pub(crate) fn check(&self, operation: &'static str) -> Result<()> {
        let [first, second] = self.parameters.map(Real::get);
        ensure!(
            (second - first).is_finite(),
            operation,
            "the distribution's numbers must be finite"
        );
        match self.law {
            Law::Uniform => {
                ensure!(first <= second, operation, "the range {first}..{second} is reversed")
            }
            Law::Normal => ensure!(second >= 0.0, operation, "the deviation {second} is negative"),
            Law::Bernoulli => ensure!(
                (0.0..=1.0).contains(&first),
                operation,
                "the probability {first} is not from 0 to 1"
            ),
        }
        Ok(())
    }
}
