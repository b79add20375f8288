//! Pooling parameters and shapes.

use super::window::{PerDim, Window};
use crate::error::ensure;
use crate::{Layout, Result};

/// What pooling makes of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolingMode {
    /// The maximum. NaN propagates.
    Max,
    /// The maximum, with a backward pass that gives the same bits on every run.
    MaxDeterministic,
    /// The mean, counting padding as zeros.
    Average,
    /// The mean of the elements that are not padding.
    AverageExcludingPadding,
}

/// Pooling over 1 to 3 spatial dims of `[batch, channels, spatial...]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Pooling {
    pub(crate) mode: PoolingMode,
    pub(crate) size: PerDim,
    pub(crate) window: Window,
}

impl Pooling {
    /// Windows of `size` that do not overlap, with no padding.
    pub fn new(mode: PoolingMode, size: impl AsRef<[usize]>) -> Self {
        let size = PerDim::of(size.as_ref());
        Self { mode, size, window: Window { stride: size, ..Window::UNIT } }
    }

    /// [`PoolingMode::Max`] over windows of `size`.
    pub fn max(size: impl AsRef<[usize]>) -> Self {
        Self::new(PoolingMode::Max, size)
    }

    /// [`PoolingMode::Average`] over windows of `size`.
    pub fn average(size: impl AsRef<[usize]>) -> Self {
        Self::new(PoolingMode::Average, size)
    }

    /// The step between windows.
    pub fn stride(mut self, stride: impl AsRef<[usize]>) -> Self {
        self.window.stride = PerDim::of(stride.as_ref());
        self
    }

    /// Padding on both sides of each spatial dim. It must be less than the window's size.
    pub fn padding(mut self, padding: impl AsRef<[usize]>) -> Self {
        self.window.before = PerDim::of(padding.as_ref());
        self.window.after = self.window.before;
        self
    }

    /// The packed layout of the result, in the format of `x`.
    pub fn output_layout(&self, x: &Layout) -> Result<Layout> {
        let mut dims = self.window.slide("pooling", x, self.checked_size()?)?;
        let has_elements = !x.dims()[2..].contains(&0);
        ensure!(has_elements, "pooling", "the windows of {x} hold nothing but padding");
        dims.insert_from_slice(0, &x.dims()[..2]);
        Layout::new(dims, x.format())
    }

    pub(crate) fn averages(&self) -> bool {
        matches!(self.mode, PoolingMode::Average | PoolingMode::AverageExcludingPadding)
    }

    /// The window's size, once the settings are known to agree with it.
    pub(crate) fn checked_size(&self) -> Result<&[usize]> {
        let rank = self.size.given().unwrap_or(0);
        self.window.check("pooling", rank)?;
        let (size, padding) = (self.size.get(rank), self.window.before.get(rank));
        let reaches_input = padding.iter().zip(size).all(|(padding, size)| padding < size);
        ensure!(
            reaches_input,
            "pooling",
            "padding {padding:?} must be less than the size {size:?}"
        );
        Ok(size)
    }

    /// The two-dimensional form of one-dimensional pooling, which cuDNN lacks.
    pub(crate) fn lifted(&self) -> Self {
        Self { size: self.size.lifted(1), window: self.window.lifted(), ..*self }
    }
}
