//! A layout over device memory.

mod destination;
mod split;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

pub use destination::Destination;
pub use split::{SplitMemory, TensorPart};

use crate::cuda::{self, DeviceBuffer, FrozenBuffer, Memory, MemoryMut, Stream};
use crate::{Element, Error, Format, Layout, Result, TensorSpec};

/// Elements of `T` in the memory `M`, under a [`Layout`] that is known to fit it.
///
/// By default it owns a [`DeviceBuffer`]. With `M` a reference it is a view, and with any other
/// [`Memory`] it is a framework's own tensor.
///
/// ```no_run
/// use cudnnxx::{Cudnn, Layout, Tensor};
/// let dnn = Cudnn::new(0)?;
/// let x = Tensor::from_host(&dnn, Layout::packed([2, 3])?, &[1f32, 2., 3., 4., 5., 6.])?;
/// let column = x.view().narrow(1, 2..3)?;
/// assert_eq!(column.to_row_major(&dnn)?, [3., 6.]);
/// # Ok::<(), cudnnxx::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Tensor<T, M = DeviceBuffer<T>> {
    memory: M,
    offset: usize,
    layout: Layout,
    _element: PhantomData<T>,
}

/// A borrowed tensor, whatever its memory.
pub type TensorView<'a, T> = Tensor<T, &'a dyn Memory<T>>;

/// An exclusively borrowed tensor, whatever its memory.
pub type TensorViewMut<'a, T> = Tensor<T, &'a mut dyn MemoryMut<T>>;

impl<T: Element> Tensor<T> {
    /// A tensor of zeros.
    pub fn zeros(stream: &impl AsRef<Stream>, layout: Layout) -> Result<Self> {
        Self::new(DeviceBuffer::zeros(stream, layout.span())?, layout)
    }

    /// A tensor of unspecified values, for outputs.
    pub fn uninit(stream: &impl AsRef<Stream>, layout: Layout) -> Result<Self> {
        Self::new(DeviceBuffer::uninit(stream, layout.span())?, layout)
    }

    /// Like [`uninit`](Self::uninit), for contents that must last from one replay to the next.
    pub(crate) fn lasting(stream: &impl AsRef<Stream>, layout: Layout) -> Result<Self> {
        Self::new(DeviceBuffer::lasting(stream, layout.span())?, layout)
    }

    /// Uploads elements that are already in the layout's order in memory. Blocks.
    pub fn from_host(stream: &impl AsRef<Stream>, layout: Layout, host: &[T]) -> Result<Self> {
        expect_count(&layout, layout.span(), host.len())?;
        Self::new(DeviceBuffer::from_host(stream, host)?, layout)
    }

    /// Uploads elements that are in row-major order of the dims, such as NCHW for an NHWC
    /// layout. Blocks.
    pub fn from_row_major(stream: &impl AsRef<Stream>, layout: Layout, host: &[T]) -> Result<Self> {
        expect_count(&layout, layout.len(), host.len())?;
        expect_disjoint("upload", "host data", &layout)?;
        // The device refuses an absurd span with an error, where the host would abort.
        let mut tensor = Self::lasting(stream, layout)?;
        let mut stored = bytemuck::zeroed_vec(layout.span());
        layout.offsets().zip(host).for_each(|(offset, &element)| stored[offset] = element);
        tensor.memory.initialise(&stored)?;
        Ok(tensor)
    }

    /// The elements in their order in memory, gaps included. Blocks.
    pub fn to_host(&self) -> Result<Vec<T>> {
        self.read_span(self.memory.stream())
    }

    /// Makes the tensor read-only, so that every stream of its device can use it.
    pub fn freeze(self) -> Result<Tensor<T, FrozenBuffer<T>>> {
        Tensor::with_offset(self.memory.freeze()?, self.offset, self.layout)
    }
}

impl<T: Element, M: Memory<T>> Tensor<T, M> {
    /// Lays `layout` over the start of `memory`, which may be a buffer or a reference to one.
    pub fn new(memory: M, layout: Layout) -> Result<Self> {
        Self::with_offset(memory, 0, layout)
    }

    /// Lays `layout` over `memory`, starting `offset` elements in.
    #[inline]
    pub fn with_offset(memory: M, offset: usize, layout: Layout) -> Result<Self> {
        expect_room("tensor", "buffer", &layout, offset, memory.len())?;
        Ok(Self { memory, offset, layout, _element: PhantomData })
    }

    /// The dims and strides.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The size of each dim.
    pub fn dims(&self) -> &[usize] {
        self.layout.dims()
    }

    /// Where the first element is in the memory.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// What a graph needs to know of this tensor, if its memory starts on a 16-byte boundary.
    pub fn spec(&self) -> TensorSpec {
        TensorSpec::new::<T>(self.layout).offset(self.offset)
    }

    /// The memory.
    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// The memory, to refill or move. If it shrinks, launches refuse the tensor.
    pub fn memory_mut(&mut self) -> &mut M {
        &mut self.memory
    }

    /// Gives up the layout.
    pub fn into_memory(self) -> M {
        self.memory
    }

    /// Borrows the tensor.
    #[inline]
    pub fn view(&self) -> TensorView<'_, T> {
        Tensor {
            memory: &self.memory,
            offset: self.offset,
            layout: self.layout,
            _element: PhantomData,
        }
    }

    /// Borrows the tensor exclusively.
    #[inline]
    pub fn view_mut(&mut self) -> TensorViewMut<'_, T>
    where
        M: MemoryMut<T>,
    {
        Tensor {
            memory: &mut self.memory,
            offset: self.offset,
            layout: self.layout,
            _element: PhantomData,
        }
    }

    /// A new tensor on `stream` with these dims, in their order here but with no gaps, and with unspecified contents.
    pub fn uninit_like<U: Element>(&self, stream: &impl AsRef<Stream>) -> Result<Tensor<U>> {
        Tensor::uninit(stream, self.layout.like(self.dims())?)
    }

    /// Like [`uninit_like`](Self::uninit_like), full of zeros.
    pub fn zeros_like<U: Element>(&self, stream: &impl AsRef<Stream>) -> Result<Tensor<U>> {
        Tensor::zeros(stream, self.layout.like(self.dims())?)
    }

    /// Keeps a range of one dim.
    pub fn narrow(self, axis: usize, range: Range<usize>) -> Result<Self> {
        let (layout, offset) = self.layout.narrow(axis, range)?;
        Self::with_offset(self.memory, self.offset + offset, layout)
    }

    /// Reorders the dims, as [`Layout::permute`] does.
    pub fn permute(self, axes: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { layout: self.layout.permute(axes)?, ..self })
    }

    /// Swaps two dims.
    pub fn transpose(self, a: usize, b: usize) -> Result<Self> {
        Ok(Self { layout: self.layout.transpose(a, b)?, ..self })
    }

    /// Changes the dims without a copy, as [`Layout::reshape`] does.
    pub fn reshape(self, dims: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { layout: self.layout.reshape(dims)?, ..self })
    }

    /// Repeats the tensor without a copy, as [`Layout::broadcast_to`] does.
    pub fn broadcast_to(self, dims: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { layout: self.layout.broadcast_to(dims)?, ..self })
    }

    /// The elements in row-major order of the dims, whatever the layout. Blocks.
    pub fn to_row_major(&self, stream: &impl AsRef<Stream>) -> Result<Vec<T>> {
        let stored = self.read_span(stream.as_ref())?;
        if self.layout.is_packed(Format::RowMajor) {
            return Ok(stored);
        }
        let mut elements = Vec::new();
        elements
            .try_reserve_exact(self.layout.len())
            .map_err(|_| Error::OutOfMemory { call: "malloc" })?;
        elements.extend(self.layout.offsets().map(|offset| stored[offset]));
        Ok(elements)
    }

    fn read_span(&self, stream: &Stream) -> Result<Vec<T>> {
        let mut stored = bytemuck::zeroed_vec(self.layout.span());
        cuda::read(stream, &self.memory, self.offset, &mut stored)?;
        Ok(stored)
    }
}

impl<T: Element, M> fmt::Debug for Tensor<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {} at offset {})", T::DATA_TYPE, self.layout, self.offset)
    }
}

/// Another implementation could answer differently when asked twice, between a check and a launch.
pub(crate) mod sealed {
    use crate::cuda::{Lease, Stream};
    use crate::{DataType, Layout, Result};

    /// An output in a type of its own. The layout lies within the lease, from the offset on.
    pub struct Redirected<'a> {
        pub data_type: DataType,
        pub lease: Result<Lease<'a>>,
        pub offset: usize,
        pub layout: &'a Layout,
    }

    pub trait Sealed {
        /// For an output that is no plain tensor, whether results are added to it.
        #[inline]
        fn accumulates(&self) -> Option<bool> {
            None
        }

        /// Lends such an output.
        fn redirect(&mut self, _: &Stream) -> Option<Redirected<'_>> {
            None
        }
    }

    impl<T, M> Sealed for super::Tensor<T, M> {}
}

/// An input: any [`Tensor`] of `T`, whatever its memory. Pass `&tensor`. Sealed.
pub trait AsTensor<T: Element>: sealed::Sealed {
    /// The dims and strides.
    fn layout(&self) -> &Layout;

    /// The memory, the offset into it, and the layout.
    fn parts(&self) -> (&dyn Memory<T>, usize, &Layout);
}

/// An output: any [`Tensor`] of `T` whose memory is writable. Pass `&mut tensor`.
pub trait AsTensorMut<T: Element>: AsTensor<T> {
    /// The memory, the offset into it, and the layout.
    fn parts_mut(&mut self) -> (&mut dyn MemoryMut<T>, usize, &Layout);
}

impl<T: Element, M: Memory<T>> AsTensor<T> for Tensor<T, M> {
    #[inline]
    fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    fn parts(&self) -> (&dyn Memory<T>, usize, &Layout) {
        (&self.memory, self.offset, &self.layout)
    }
}

impl<T: Element, M: MemoryMut<T>> AsTensorMut<T> for Tensor<T, M> {
    #[inline]
    fn parts_mut(&mut self) -> (&mut dyn MemoryMut<T>, usize, &Layout) {
        (&mut self.memory, self.offset, &self.layout)
    }
}

/// Checks that `layout`, from `offset` on, lies within `len` elements.
#[inline]
pub(crate) fn expect_room(
    operation: &'static str,
    name: &str,
    layout: &Layout,
    offset: usize,
    len: usize,
) -> Result<()> {
    if offset <= len && layout.span() <= len - offset {
        return Ok(());
    }
    let expected = format_args!("{} elements from offset {offset}, for {layout}", layout.span());
    Err(Error::tensor(operation, name, expected, format_args!("a buffer of {len}")))
}

/// Checks that `layout` can be written.
#[inline]
pub(crate) fn expect_disjoint(operation: &'static str, name: &str, layout: &Layout) -> Result<()> {
    match layout.is_disjoint() {
        true => Ok(()),
        false => {
            Err(Error::tensor(operation, name, "strides under which no elements overlap", layout))
        }
    }
}

fn expect_count(layout: &Layout, needed: usize, given: usize) -> Result<()> {
    match needed == given {
        true => Ok(()),
        false => Err(Error::tensor(
            "upload",
            "host data",
            format_args!("{needed} elements for {layout}"),
            given,
        )),
    }
}
