//! The parameters and shapes of resizing and of grid sampling.

use super::Real;
use super::window::{PerDim, expect_spatial};
use crate::error::ensure;
use crate::layout::Dims;
use crate::{Error, Layout, Result};

/// How a value between pixels is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// One pixel. Resizing takes pixel `floor(i / scale)`, as PyTorch's `nearest` does.
    Nearest,
    /// One pixel. Resizing takes the one under the new pixel's centre, as PyTorch's `nearest-exact` does.
    NearestExact,
    /// A line through two pixels, along each dim.
    Linear,
    /// A cubic convolution of four pixels along each dim, with the coefficient -0.75.
    Cubic,
}

impl Interpolation {
    /// How many pixels it reads along each dim.
    pub(crate) fn taps(self) -> usize {
        match self {
            Self::Nearest | Self::NearestExact => 1,
            Self::Linear => 2,
            Self::Cubic => 4,
        }
    }
}

/// A new size for the 1 to 3 spatial dims of `[batch, channels, spatial...]`, without antialiasing.
///
/// ```
/// use cudnnxx::Layout;
/// use cudnnxx::params::{Interpolation, Resize};
/// let y = Resize::by(Interpolation::Linear, [2.0, 1.5]).output_layout(&Layout::nhwc([8, 3, 10, 10])?)?;
/// assert_eq!(y, Layout::nhwc([8, 3, 20, 15])?);
/// # Ok::<(), cudnnxx::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Resize {
    pub(crate) interpolation: Interpolation,
    /// With scales, only its count matters.
    size: PerDim,
    pub(crate) scales: Option<[Real; 3]>,
    pub(crate) align_corners: bool,
}

impl Resize {
    /// Resizes to `size`.
    pub fn to(interpolation: Interpolation, size: impl AsRef<[usize]>) -> Self {
        Self { interpolation, size: PerDim::of(size.as_ref()), scales: None, align_corners: false }
    }

    /// Multiplies each spatial dim by its scale, and rounds down. Pixels are placed by the scale as it is given.
    pub fn by(interpolation: Interpolation, scales: impl AsRef<[f64]>) -> Self {
        let given = scales.as_ref();
        let scales = std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1.0).into());
        Self { scales: Some(scales), ..Self::to(interpolation, Dims::from_elem(0, given.len())) }
    }

    /// Lines up the centres of the corner pixels. By default their outer edges are lined up.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    /// The packed layout of the result, in the format of `x`.
    pub fn output_layout(&self, x: &Layout) -> Result<Layout> {
        let rank = self.size.given().unwrap_or(0);
        expect_spatial("resizing", x, rank)?;
        let mut dims = Dims::from_slice(x.dims());
        for (axis, dim) in dims[2..].iter_mut().enumerate() {
            let scale = self.scales.map(|scales| scales[axis].get());
            let is_sensible = scale.is_none_or(|scale| scale > 0.0 && scale.is_finite());
            ensure!(is_sensible, "resizing", "a scale must be positive and finite");
            let new =
                scale.map_or(self.size.get(rank)[axis], |scale| (*dim as f64 * scale) as usize);
            ensure!(*dim > 0 || new == 0, "resizing", "{x} has no pixels to read");
            *dim = new;
        }
        Layout::new(dims, x.format())
    }
}

/// What a sampling grid finds outside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Outside {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest pixel of the border.
    Border,
    /// The image, reflected at -1 and 1 as often as it takes.
    Reflection,
}

/// Reads `[batch, channels, spatial...]` at the points of a grid of `[batch, points..., coordinates]`.
///
/// With `k` spatial dims, from 1 to 3, the grid has `k` dims of points and `k` coordinates. Those run
/// from -1 to 1 across the image, and the last spatial dim's comes first, as in PyTorch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct GridSampling {
    pub(crate) interpolation: Interpolation,
    pub(crate) outside: Outside,
    pub(crate) align_corners: bool,
}

impl GridSampling {
    /// With zeros outside the image.
    pub const fn new(interpolation: Interpolation) -> Self {
        Self { interpolation, outside: Outside::Zeros, align_corners: false }
    }

    /// Chooses what lies outside the image.
    pub const fn outside(self, outside: Outside) -> Self {
        Self { outside, ..self }
    }

    /// Puts -1 and 1 at the centres of the corner pixels. By default they are at their outer edges.
    pub const fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    /// The packed layout `[batch, channels, points...]` of the result, in the format of `x`.
    pub fn output_layout(&self, x: &Layout, grid: &Layout) -> Result<Layout> {
        const OPERATION: &str = "grid sampling";
        let rank = x.rank().saturating_sub(2);
        expect_spatial(OPERATION, x, rank)?;
        ensure!(!x.dims()[2..].contains(&0), OPERATION, "{x} has no pixels to read");
        match grid.dims() {
            [batch, points @ .., last]
                if [*batch, points.len(), *last] == [x.dims()[0], rank, rank] =>
            {
                Layout::new([&x.dims()[..2], points].concat(), x.format())
            }
            found => {
                let expected = format_args!(
                    "a batch of {}, {rank} dims of points and a last dim of {rank}",
                    x.dims()[0]
                );
                Err(Error::tensor(OPERATION, "grid", expected, format_args!("{found:?}")))
            }
        }
    }
}
