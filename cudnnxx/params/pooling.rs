//! Pooling parameters and shapes.

use super::window::{PerDim, Window, expect_spatial};
use crate::error::ensure;
use crate::{Error, Layout, Result};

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
    /// That of the windows, or that of the result if it is adaptive.
    pub(crate) size: PerDim,
    pub(crate) window: Window,
    pub(crate) is_adaptive: bool,
    pub(crate) rounds_up: bool,
}

impl Pooling {
    /// Windows of `size` that do not overlap, with no padding.
    pub fn new(mode: PoolingMode, size: impl AsRef<[usize]>) -> Self {
        let size = PerDim::of(size.as_ref());
        Self {
            mode,
            size,
            window: Window { stride: size, ..Window::UNIT },
            is_adaptive: false,
            rounds_up: false,
        }
    }

    /// [`PoolingMode::Max`] over windows of `size`.
    pub fn max(size: impl AsRef<[usize]>) -> Self {
        Self::new(PoolingMode::Max, size)
    }

    /// [`PoolingMode::Average`] over windows of `size`.
    pub fn average(size: impl AsRef<[usize]>) -> Self {
        Self::new(PoolingMode::Average, size)
    }

    /// As many windows as give a result of `size`. Window `i` of `m`, on a dim of `n`, is from
    /// `floor(i n / m)` to before `ceil((i + 1) n / m)`. It takes no other settings.
    pub fn adaptive(mode: PoolingMode, size: impl AsRef<[usize]>) -> Self {
        Self { window: Window::UNIT, is_adaptive: true, ..Self::new(mode, size) }
    }

    /// The step between a window's elements.
    pub fn dilation(mut self, dilation: impl AsRef<[usize]>) -> Self {
        self.window.dilation = PerDim::of(dilation.as_ref());
        self
    }

    /// Adds a last window that overhangs the padding, where one is needed to cover the input. A mean
    /// does not count the overhang.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { rounds_up: ceil_mode, ..self }
    }

    /// The step between windows.
    pub fn stride(mut self, stride: impl AsRef<[usize]>) -> Self {
        self.window.stride = PerDim::of(stride.as_ref());
        self
    }

    /// Padding on both sides of each spatial dim. It must be less than the window's size.
    pub fn padding(self, padding: impl AsRef<[usize]>) -> Self {
        self.asymmetric_padding(&padding, &padding)
    }

    /// Padding that differs between the start and the end of each spatial dim.
    pub fn asymmetric_padding(
        mut self,
        before: impl AsRef<[usize]>,
        after: impl AsRef<[usize]>,
    ) -> Self {
        self.window.before = PerDim::of(before.as_ref());
        self.window.after = PerDim::of(after.as_ref());
        self
    }

    /// The packed layout of the result, in the format of `x`.
    pub fn output_layout(&self, x: &Layout) -> Result<Layout> {
        let size = self.checked_size()?;
        let mut dims = match self.is_adaptive {
            true => expect_spatial("pooling", x, size.len()).map(|()| size.into())?,
            false => self.window.slide_rounding("pooling", x, size, self.rounds_up)?,
        };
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
        let size = self.size.get(rank);
        if self.is_adaptive {
            let is_bare = self.window == Window::UNIT && !self.rounds_up;
            ensure!(
                is_bare,
                "pooling",
                "adaptive pooling has no stride, padding, dilation or ceil mode"
            );
            return Ok(size);
        }
        for padding in [self.window.before.get(rank), self.window.after.get(rank)] {
            let reaches_input =
                (0..rank).all(|axis| padding[axis] < self.window.reach(axis, size[axis]));
            ensure!(
                reaches_input,
                "pooling",
                "padding {padding:?} must be less than the size {size:?}"
            );
        }
        Ok(size)
    }

    /// Refuses the settings that cuDNN's own pooling lacks.
    pub(crate) fn expect_classic(&self) -> Result<()> {
        let rank = self.checked_size()?.len();
        let is_dilated = self.window.dilation.get(rank).iter().any(|&dilation| dilation > 1);
        match self.is_adaptive || self.rounds_up || is_dilated {
            true => Err(Error::unsupported(
                "pooling",
                "cuDNN has no adaptive sizes, ceil mode or dilation; `Cudnn::pool` has them",
            )),
            false => Ok(()),
        }
    }

    /// The two-dimensional form of one-dimensional pooling, which cuDNN lacks.
    pub(crate) fn lifted(&self) -> Self {
        Self { size: self.size.lifted(1), window: self.window.lifted(), ..*self }
    }
}
