//! Scaling of a result, and of what the output held before.

use crate::DataType;
use crate::data::element::HostScalar;

/// `output = alpha * result + beta * output`.
///
/// The factors reach cuDNN as `f64` for `f64` data and as `f32` otherwise. With a `beta` of zero
/// the output is not read, so it may hold NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blend {
    /// Scales the result.
    pub alpha: f64,
    /// Scales the output's old contents.
    pub beta: f64,
}

impl Blend {
    /// The result replaces the output.
    pub const REPLACE: Self = Self::new(1.0, 0.0);
    /// The result is added to the output.
    pub const ACCUMULATE: Self = Self::new(1.0, 1.0);

    /// Any factors.
    pub const fn new(alpha: f64, beta: f64) -> Self {
        Self { alpha, beta }
    }

    /// Alpha and beta as cuDNN reads them for data of `data_type`.
    pub(crate) fn factors(self, data_type: DataType) -> [HostScalar; 2] {
        [self.alpha, self.beta].map(|factor| HostScalar::factor(data_type, factor))
    }
}

impl Default for Blend {
    fn default() -> Self {
        Self::REPLACE
    }
}
