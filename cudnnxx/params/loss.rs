//! The parameters and shapes of cross-entropy.

use super::Real;
use crate::error::ensure;
use crate::layout::Dims;
use crate::{Error, Layout, Result};

/// What becomes of the samples' losses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum LossReduction {
    /// Each sample keeps its own.
    None,
    /// Their sum.
    Sum,
    /// Their sum, over the sum of the weights of the targets that are not ignored.
    #[default]
    Mean,
}

/// The cross-entropy of logits of `[batch, classes, more...]` and class indices of `[batch, more...]`.
///
/// Logits of `[classes]` take one index. The defaults are PyTorch's: the mean, no smoothing, and
/// targets of -100 ignored. Any other target that is no class gives a loss and a gradient of NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct CrossEntropy {
    pub(crate) reduction: LossReduction,
    pub(crate) ignored: i64,
    pub(crate) smoothing: Real,
}

impl CrossEntropy {
    /// The defaults.
    pub const fn new() -> Self {
        Self { reduction: LossReduction::Mean, ignored: -100, smoothing: Real::new(0.0) }
    }

    /// Chooses what becomes of the samples' losses.
    pub const fn reduction(self, reduction: LossReduction) -> Self {
        Self { reduction, ..self }
    }

    /// Samples with this target add nothing to the loss, and get a gradient of zero.
    pub const fn ignore_index(self, index: i64) -> Self {
        Self { ignored: index, ..self }
    }

    /// Moves this share of each target's probability, from 0 to 1, evenly to all the classes.
    pub const fn label_smoothing(self, share: f64) -> Self {
        Self { smoothing: Real::new(share), ..self }
    }

    /// The packed layout of the targets.
    pub fn targets_layout(&self, logits: &Layout) -> Result<Layout> {
        let share = self.smoothing.get();
        ensure!(
            (0.0..=1.0).contains(&share),
            "cross-entropy",
            "the label smoothing {share} is not from 0 to 1"
        );
        let axis = Self::class_axis(logits.rank());
        if logits.dims().get(axis).is_none_or(|&classes| classes == 0) {
            return Err(Error::tensor(
                "cross-entropy",
                "logits",
                "a dim of classes",
                format_args!("{:?}", logits.dims()),
            ));
        }
        let mut dims = Dims::from_slice(logits.dims());
        dims.remove(axis);
        Layout::packed(dims)
    }

    /// The packed layout of what the backward pass needs. It has two numbers in place of the classes:
    /// the largest logit, and the logarithm of the sum that the softmax divides by.
    pub fn statistics_layout(&self, logits: &Layout) -> Result<Layout> {
        let mut dims = Dims::from_slice(self.targets_layout(logits)?.dims());
        dims.insert(Self::class_axis(logits.rank()), 2);
        Layout::packed(dims)
    }

    /// The packed layout of the loss, which has no dims unless each sample keeps its own.
    pub fn output_layout(&self, logits: &Layout) -> Result<Layout> {
        let samples = self.targets_layout(logits)?;
        Ok(if self.reduction == LossReduction::None { samples } else { Layout::SCALAR })
    }

    pub(crate) fn class_axis(rank: usize) -> usize {
        usize::from(rank > 1)
    }
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self::new()
    }
}
