//! Dims and strides.

mod joint;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use smallvec::SmallVec;

pub(crate) use joint::{broadcast_dims, collapse, common_format, expect_dims, stretches};

use crate::error::ensure;
use crate::{Error, Result};

/// The most dims that a tensor can have.
pub const MAX_RANK: usize = 8;

/// Bounds every dim, stride, count and span, so that sizes in bytes fit an `isize`.
const MAX_SIZE: usize = isize::MAX as usize / 16;

/// One number per dim.
pub(crate) type Dims = SmallVec<[usize; MAX_RANK]>;

/// The order in memory of dims that are listed as N, C, then the spatial ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// The last dim is innermost: NCHW.
    RowMajor,
    /// The second dim is innermost: NHWC.
    ChannelsLast,
}

impl Format {
    /// The axes from innermost to outermost.
    fn inner_to_outer(self, rank: usize) -> Dims {
        let mut axes: Dims = (0..rank).rev().collect();
        if self == Self::ChannelsLast && rank > 2 {
            axes[..rank - 1].rotate_right(1);
        }
        axes
    }
}

/// A tensor's dims, and its strides in elements.
///
/// Dims are always listed as N, C, H, W: only the strides tell NHWC from NCHW.
///
/// ```
/// use cudnnxx::Layout;
/// let layout = Layout::nhwc([2, 3, 4, 5])?;
/// assert_eq!(layout.strides(), [60, 1, 15, 3]);
/// assert_eq!(layout.permute([0, 2, 3, 1])?, Layout::packed([2, 4, 5, 3])?);
/// # Ok::<(), cudnnxx::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Layout {
    dims: [usize; MAX_RANK],
    strides: [usize; MAX_RANK],
    span: usize,
    rank: u8,
    disjoint: bool,
}

impl Layout {
    /// One element, with no dims.
    pub const SCALAR: Self =
        Self { dims: [0; MAX_RANK], strides: [0; MAX_RANK], span: 1, rank: 0, disjoint: true };

    /// Any strides, including zero for a broadcast dim.
    pub fn strided(dims: impl AsRef<[usize]>, strides: impl AsRef<[usize]>) -> Result<Self> {
        Self::checked(dims.as_ref(), strides.as_ref())
    }

    /// No gaps, in the given format.
    pub fn new(dims: impl AsRef<[usize]>, format: Format) -> Result<Self> {
        let dims = dims.as_ref();
        Self::ordered(dims, &format.inner_to_outer(dims.len()))
    }

    /// Row-major with no gaps, of any rank.
    pub fn packed(dims: impl AsRef<[usize]>) -> Result<Self> {
        Self::new(dims, Format::RowMajor)
    }

    /// Channels innermost with no gaps, of any rank.
    pub fn channels_last(dims: impl AsRef<[usize]>) -> Result<Self> {
        Self::new(dims, Format::ChannelsLast)
    }

    /// `[n, c, h, w]`, stored in that order.
    pub fn nchw(dims: [usize; 4]) -> Result<Self> {
        Self::packed(dims)
    }

    /// `[n, c, h, w]`, stored with channels innermost. The fast layout on tensor cores.
    pub fn nhwc(dims: [usize; 4]) -> Result<Self> {
        Self::channels_last(dims)
    }

    fn ordered(dims: &[usize], inner_to_outer: &[usize]) -> Result<Self> {
        let mut strides = Dims::from_elem(0, dims.len());
        let mut stride = 1usize;
        for &axis in inner_to_outer {
            strides[axis] = stride;
            stride = stride.saturating_mul(dims[axis].max(1));
        }
        Self::checked(dims, &strides)
    }

    fn checked(dims: &[usize], strides: &[usize]) -> Result<Self> {
        let rank = dims.len();
        ensure!(rank <= MAX_RANK, "layout", "{rank} dims are more than the {MAX_RANK} allowed");
        ensure!(strides.len() == rank, "layout", "{rank} dims but {} strides", strides.len());
        let mut layout = Self { rank: rank as u8, ..Self::SCALAR };
        layout.dims[..rank].copy_from_slice(dims);
        layout.strides[..rank].copy_from_slice(strides);

        let mut count = 1usize;
        for axis in layout.inner_to_outer().into_iter().filter(|&axis| dims[axis] > 1) {
            layout.disjoint &= strides[axis] >= layout.span;
            layout.span = layout.span.saturating_add(strides[axis].saturating_mul(dims[axis] - 1));
            count = count.saturating_mul(dims[axis]);
        }
        let fits = strides.iter().chain([&count, &layout.span]).all(|&size| size <= MAX_SIZE);
        ensure!(fits, "layout", "dims {dims:?} with strides {strides:?} are too large to address");
        if layout.is_empty() {
            (layout.span, layout.disjoint) = (0, true);
        }
        Ok(layout)
    }

    /// The axes by ascending stride. Of equal strides, a size-1 dim and then a later one is inner.
    fn inner_to_outer(&self) -> Dims {
        let mut axes: Dims = (0..self.rank()).rev().collect();
        axes.sort_by_key(|&axis| (self.strides[axis], self.dims[axis] > 1));
        axes
    }

    /// The axes by descending stride.
    pub(crate) fn outer_to_inner(&self) -> Dims {
        self.inner_to_outer().into_iter().rev().collect()
    }

    /// The number of dims.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank.into()
    }

    /// The size of each dim.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.dims[..self.rank()]
    }

    /// The distance, in elements, between neighbours along each dim.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank()]
    }

    /// Each dim with its stride.
    #[inline]
    fn axes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.dims().iter().copied().zip(self.strides.iter().copied())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.dims().iter().product()
    }

    /// Whether a dim is zero.
    pub fn is_empty(&self) -> bool {
        self.dims().contains(&0)
    }

    /// How many elements a buffer needs to hold this layout, gaps included.
    #[inline]
    pub fn span(&self) -> usize {
        self.span
    }

    /// Whether each dim steps over all the dims inside it, so that no two elements share an
    /// address. Outputs must be like this.
    #[inline]
    pub fn is_disjoint(&self) -> bool {
        self.disjoint
    }

    /// Whether the elements fill their span exactly, in any order of dims.
    pub fn is_dense(&self) -> bool {
        self.disjoint && self.span == self.len()
    }

    /// Whether this is `format` with no gaps. The strides of size-1 dims do not count, so a
    /// layout can be in both formats.
    pub fn is_packed(&self, format: Format) -> bool {
        self.is_dense() && self.follows(format)
    }

    /// Whether the dims are in the order of `format`, with or without gaps.
    pub(crate) fn follows(&self, format: Format) -> bool {
        let axes = format.inner_to_outer(self.rank()).into_iter();
        axes.filter(|&axis| self.dims[axis] > 1).map(|axis| self.strides[axis]).is_sorted()
    }

    /// Whether it follows `format` and has no gaps within the innermost dim.
    pub(crate) fn is_rows_of(&self, format: Format) -> bool {
        let mut innermost = format.inner_to_outer(self.rank()).into_iter().take(1);
        self.follows(format) && innermost.all(|axis| self.canonical(format).strides[axis] == 1)
    }

    /// The format that results computed from this tensor should have.
    pub fn format(&self) -> Format {
        let ambiguous = self.follows(Format::RowMajor);
        // With one channel, its stride ties with the last in NHWC, and spans the image in NCHW.
        let ties = || self.dims[1] == 1 && self.dims()[2..].iter().any(|&dim| dim > 1);
        let declared = self.rank() > 2
            && self.strides[1] < self.strides[self.rank() - 1] + usize::from(ties());
        match self.follows(Format::ChannelsLast) && (!ambiguous || declared) {
            true => Format::ChannelsLast,
            false => Format::RowMajor,
        }
    }

    /// Whether both put every element at the same offset.
    #[inline]
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let alike = |((dim, stride), other): (_, (_, _))| {
            dim == other.0 && (stride == other.1 || dim == 1 || self.span == 0)
        };
        self == other || (self.rank == other.rank && self.axes().zip(other.axes()).all(alike))
    }

    /// An equivalent layout whose size-1 dims have the strides that a packed tensor would give
    /// them, in `preferred` if the other dims allow it. cuDNN infers a format from all strides.
    pub(crate) fn canonical(&self, preferred: Format) -> Self {
        let format = if self.follows(preferred) { preferred } else { self.format() };
        let mut layout = *self;
        let mut extent = 1;
        for axis in format.inner_to_outer(self.rank()) {
            if self.dims[axis] == 1 {
                layout.strides[axis] = extent;
            }
            extent = extent.max(layout.strides[axis].saturating_mul(self.dims[axis]));
        }
        layout
    }

    /// `dims` with no gaps, in this layout's order of dims.
    pub fn like(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        let dims = dims.as_ref();
        ensure!(dims.len() == self.rank(), "layout", "{dims:?} has not the rank of {self}");
        match self.follows(self.format()) || !self.disjoint {
            true => Self::new(dims, self.format()),
            false => Self::ordered(dims, &self.canonical(Format::RowMajor).inner_to_outer()),
        }
    }

    /// Reorders the dims: dim `i` of the result is dim `axes[i]` of this.
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<Self> {
        let axes = axes.as_ref();
        let each_once =
            axes.len() == self.rank() && (0..axes.len()).all(|axis| axes.contains(&axis));
        ensure!(each_once, "permute", "{axes:?} is not an order of {} dims", self.rank());
        let pick = |sizes: &[usize]| axes.iter().map(|&axis| sizes[axis]).collect::<Dims>();
        Self::checked(&pick(&self.dims), &pick(&self.strides))
    }

    /// Swaps two dims.
    pub fn transpose(&self, a: usize, b: usize) -> Result<Self> {
        ensure!(a.max(b) < self.rank(), "transpose", "{self} has no dim {}", a.max(b));
        let mut layout = *self;
        layout.dims.swap(a, b);
        layout.strides.swap(a, b);
        Ok(layout)
    }

    /// Keeps a range of one dim. Also gives the offset of the first element kept.
    pub fn narrow(&self, axis: usize, range: Range<usize>) -> Result<(Self, usize)> {
        let fits =
            self.dims().get(axis).is_some_and(|&dim| range.start <= range.end && range.end <= dim);
        ensure!(fits, "narrow", "dim {axis} of {self} has no range {range:?}");
        let mut dims = Dims::from_slice(self.dims());
        dims[axis] = range.len();
        let layout = Self::checked(&dims, self.strides())?;
        Ok((layout, if layout.is_empty() { 0 } else { range.start * self.strides[axis] }))
    }

    /// Inserts a dim of size 1 before `axis`.
    pub fn unsqueeze(&self, axis: usize) -> Result<Self> {
        ensure!(axis <= self.rank(), "unsqueeze", "{self} has no dim {axis}");
        let (mut dims, mut strides) =
            (Dims::from_slice(self.dims()), Dims::from_slice(self.strides()));
        dims.insert(axis, 1);
        strides.insert(axis, 1);
        Ok(Self::checked(&dims, &strides)?.canonical(self.format()))
    }

    /// With leading dims of size 1, up to `rank`.
    pub(crate) fn with_rank(&self, rank: usize) -> Result<Self> {
        (self.rank()..rank).try_fold(*self, |layout, _| layout.unsqueeze(0))
    }

    /// With one spatial dim, which cuDNN cannot have, a height of 1 is inserted.
    pub(crate) fn lifted(&self) -> Result<Self> {
        if self.rank() == 3 { self.unsqueeze(2) } else { Ok(*self) }
    }

    /// Shrinks to size 1 each dim that has a stride of zero.
    pub(crate) fn without_repeats(&self) -> Result<Self> {
        let dim = |(&dim, &stride): (&usize, &usize)| if stride == 0 { dim.min(1) } else { dim };
        Self::checked(
            &self.dims().iter().zip(self.strides()).map(dim).collect::<Dims>(),
            self.strides(),
        )
    }

    /// These dims with 1 in place of all but the channels.
    pub(crate) fn channel_dims(&self) -> Dims {
        self.dims().iter().enumerate().map(|(axis, &dim)| if axis == 1 { dim } else { 1 }).collect()
    }

    /// Views the tensor `name` with `dims`. It must have those, but for any of size 1, or be a
    /// vector of as many elements.
    pub(crate) fn shaped_as(
        &self,
        operation: &'static str,
        name: &str,
        dims: &[usize],
    ) -> Result<Self> {
        let proper =
            |dims: &[usize]| dims.iter().copied().filter(|&dim| dim != 1).collect::<Dims>();
        let (own, wanted) = (proper(self.dims()), proper(dims));
        if own == wanted || *own == [wanted.iter().product::<usize>()] {
            return self.reshape(dims);
        }
        let expected = match *wanted {
            [] | [_] => format!("a vector of {}", wanted.first().unwrap_or(&1)),
            _ => format!("dims {dims:?}"),
        };
        Err(Error::tensor(operation, name, expected, format_args!("{:?}", self.dims())))
    }

    /// Repeats size-1 dims, and adds leading ones, with a stride of zero.
    pub fn broadcast_to(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        let dims = dims.as_ref();
        let refuse =
            || Error::invalid("broadcast", format_args!("{self} does not stretch to {dims:?}"));
        let added = dims.len().checked_sub(self.rank()).ok_or_else(refuse)?;
        let mut strides = Dims::from_elem(0, dims.len());
        for (axis, &dim) in self.dims().iter().enumerate() {
            match dim {
                _ if dim == dims[added + axis] => strides[added + axis] = self.strides[axis],
                1 => {}
                _ => return Err(refuse()),
            }
        }
        Self::checked(dims, &strides)
    }

    /// The same elements, in row-major order, under other dims. Fails if that needs a copy.
    pub fn reshape(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        let packed = Self::packed(dims)?;
        let dims = packed.dims();
        ensure!(packed.len() == self.len(), "reshape", "{self} and {dims:?} differ in size");
        if self.is_empty() {
            return Ok(packed);
        }
        let mut old = (0..self.rank()).rev().filter(|&axis| self.dims[axis] > 1);
        let mut strides = Dims::from_elem(0, dims.len());
        // The evenly spaced run of elements being divided up: its stride and its length.
        let (mut stride, mut run) = (1, 1);
        for (axis, &dim) in dims.iter().enumerate().rev() {
            while run % dim != 0 {
                let joins = |&next: &usize| run == 1 || self.strides[next] == stride * run;
                let next = old.next().filter(joins).ok_or_else(|| {
                    Error::invalid("reshape", format_args!("{self} needs a copy to be {dims:?}"))
                })?;
                stride = if run == 1 { self.strides[next] } else { stride };
                run *= self.dims[next];
            }
            strides[axis] = stride;
            (stride, run) = (stride * dim, run / dim);
        }
        Self::checked(dims, &strides)
    }

    /// The offset of every element, in row-major order of the dims.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = usize> + use<> {
        let layout = *self;
        let (mut index, mut next) = ([0; MAX_RANK], 0);
        (0..self.len()).map(move |_| {
            let offset = next;
            for axis in (0..layout.rank()).rev() {
                index[axis] += 1;
                next += layout.strides[axis];
                if index[axis] < layout.dims[axis] {
                    break;
                }
                next -= std::mem::take(&mut index[axis]) * layout.strides[axis];
            }
            offset
        })
    }
}

impl PartialEq for Layout {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank && self.axes().zip(other.axes()).all(|(own, other)| own == other)
    }
}

impl Eq for Layout {}

impl Hash for Layout {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u8(self.rank);
        for (dim, stride) in self.axes() {
            state.write_u128((dim as u128) << 64 | stride as u128);
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with strides {:?}", self.dims(), self.strides())
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The permutation that undoes `axes`.
pub(crate) fn inverse(axes: &[usize]) -> Dims {
    (0..axes.len()).filter_map(|axis| axes.iter().position(|&to| to == axis)).collect()
}
