//! Softmax parameters.

use std::ops::Range;

use crate::{Error, Layout, Result};

/// A softmax, or its logarithm. The largest element is subtracted first, so nothing overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Softmax {
    /// With none, it is over all dims but the first.
    pub(crate) axis: Option<usize>,
    pub(crate) log: bool,
}

impl Softmax {
    /// Over one dim. Dim 1 is cuDNN's channel mode.
    pub const fn over(axis: usize) -> Self {
        Self { axis: Some(axis), log: false }
    }

    /// Over all dims but the first: cuDNN's instance mode.
    pub const fn per_instance() -> Self {
        Self { axis: None, log: false }
    }

    /// Gives the logarithm of the probabilities.
    pub const fn log(self) -> Self {
        Self { log: true, ..self }
    }

    /// The dims of `x` that it is over.
    pub(crate) fn axes(&self, x: &Layout) -> Result<Range<usize>> {
        let axes = self.axis.map_or(1..x.rank(), |axis| axis..axis.saturating_add(1));
        match axes.start < x.rank() {
            true => Ok(axes),
            false => Err(Error::tensor("softmax", "x", format_args!("a dim {}", axes.start), x)),
        }
    }
}
