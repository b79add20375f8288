//! Convolution parameters and shapes.

use super::window::{PerDim, Window};
use crate::error::ensure;
use crate::layout::expect_dims;
use crate::{Error, Format, Layout, Result};

/// Whether the filter is flipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ConvolutionMode {
    /// Not flipped: what deep-learning frameworks call convolution.
    #[default]
    CrossCorrelation,
    /// Flipped in every spatial dim, as in mathematics.
    Convolution,
}

/// A convolution over 1 to 3 spatial dims.
///
/// `x` is `[batch, channels, spatial...]` and `w` is `[filters, channels / groups, size...]`.
/// Settings are checked when they meet the tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Convolution {
    pub(crate) window: Window,
    pub(crate) groups: usize,
    pub(crate) mode: ConvolutionMode,
}

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    Forward,
    BackwardData,
    BackwardFilter,
}

impl Direction {
    pub fn operation(self) -> &'static str {
        match self {
            Self::Forward => "convolution",
            Self::BackwardData => "convolution backward data",
            Self::BackwardFilter => "convolution backward filter",
        }
    }

    /// The names of the two inputs and the output.
    pub fn names(self) -> [&'static str; 3] {
        match self {
            Self::Forward => ["x", "w", "y"],
            Self::BackwardData => ["dy", "w", "dx"],
            Self::BackwardFilter => ["x", "dy", "dw"],
        }
    }

    /// Reorders `[x, w, y]` to `[input, input, output]`, or back.
    pub fn arrange<T>(self, [x, w, y]: [T; 3]) -> [T; 3] {
        match self {
            Self::Forward => [x, w, y],
            Self::BackwardData => [y, w, x],
            Self::BackwardFilter => [x, y, w],
        }
    }
}

impl Convolution {
    /// No padding, unit stride and dilation, one group, cross-correlation.
    pub const fn new() -> Self {
        Self { window: Window::UNIT, groups: 1, mode: ConvolutionMode::CrossCorrelation }
    }

    /// Zeros added to both sides of each spatial dim.
    pub fn padding(self, padding: impl AsRef<[usize]>) -> Self {
        self.asymmetric_padding(&padding, &padding)
    }

    /// Zeros added before and after each spatial dim.
    pub fn asymmetric_padding(
        mut self,
        before: impl AsRef<[usize]>,
        after: impl AsRef<[usize]>,
    ) -> Self {
        self.window.before = PerDim::of(before.as_ref());
        self.window.after = PerDim::of(after.as_ref());
        self
    }

    /// The step between positions of the filter.
    pub fn stride(mut self, stride: impl AsRef<[usize]>) -> Self {
        self.window.stride = PerDim::of(stride.as_ref());
        self
    }

    /// The step between taps of the filter.
    pub fn dilation(mut self, dilation: impl AsRef<[usize]>) -> Self {
        self.window.dilation = PerDim::of(dilation.as_ref());
        self
    }

    /// Splits channels and filters into independent groups. One per channel is depthwise.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Whether the filter is flipped.
    pub fn mode(self, mode: ConvolutionMode) -> Self {
        Self { mode, ..self }
    }

    /// The packed layout of the result, in the format of `x`.
    pub fn output_layout(&self, x: &Layout, w: &Layout) -> Result<Layout> {
        const OPERATION: &str = "convolution";
        let groups = self.groups;
        ensure!(groups > 0, OPERATION, "there must be at least one group");
        let [filters, group_channels, size @ ..] = w.dims() else {
            return Err(Error::tensor(OPERATION, "w", "3 to 5 dims", w));
        };
        let mut dims = self.window.slide(OPERATION, x, size)?;
        let channels = x.dims()[1];
        if group_channels.checked_mul(groups) != Some(channels) || filters % groups != 0 {
            let expected =
                format_args!("filters for the {channels} channels of x in {groups} group(s)");
            return Err(Error::tensor(OPERATION, "w", expected, format_args!("{:?}", w.dims())));
        }
        dims.insert_from_slice(0, &[x.dims()[0], *filters]);
        Layout::new(dims, result_format(x, w))
    }

    /// The packed layout of the result of the transposed convolution, in the format of `x`.
    pub fn transposed_output_layout(&self, x: &Layout, w: &Layout) -> Result<Layout> {
        const OPERATION: &str = "transposed convolution";
        let ([batch, channels, positions @ ..], [filters, group_channels, size @ ..]) =
            (x.dims(), w.dims())
        else {
            return Err(Error::tensor(OPERATION, "x", "3 to 5 dims, like w", x));
        };
        if channels != filters || positions.len() != size.len() {
            return Err(Error::tensor(
                OPERATION,
                "w",
                format_args!("{} dims, the first {channels}", x.rank()),
                w,
            ));
        }
        let mut dims = self.window.cover(OPERATION, positions, size)?;
        dims.insert_from_slice(0, &[*batch, group_channels.saturating_mul(self.groups)]);
        Layout::new(dims, result_format(x, w))
    }

    /// Checks the dims of `[x, w, y]`, or of their gradients, against each other.
    pub(crate) fn check(&self, direction: Direction, [x, w, y]: [&Layout; 3]) -> Result<()> {
        let [_, _, name] = direction.arrange(direction.names());
        expect_dims(direction.operation(), name, y, self.output_layout(x, w)?.dims())
    }

    /// The two-dimensional form of a one-dimensional convolution, which cuDNN lacks.
    pub(crate) fn lifted(&self) -> Self {
        Self { window: self.window.lifted(), ..*self }
    }
}

/// The format of `x`, or that of `w` if nothing tells that `x` is not NHWC.
pub(crate) fn result_format(x: &Layout, w: &Layout) -> Format {
    let could_be_either = x.format() == Format::RowMajor && x.follows(Format::ChannelsLast);
    if could_be_either { w.format() } else { x.format() }
}

impl Default for Convolution {
    fn default() -> Self {
        Self::new()
    }
}
