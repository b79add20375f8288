//! Filter descriptors.

use std::marker::PhantomData;

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use crate::cuda::Memory;
use crate::data::sizes::{narrow, narrow_all};
use crate::native::ffi::{cudnn, raw_data_type};
use crate::{DataType, Element, Error, Format, Layout, Result, Tensor};

kind!(cudnnFilterStruct, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);

pub(super) type RawFilter = Owned<sys::cudnnFilterStruct>;

impl RawFilter {
    /// Describes `layout`, in `format` if it can be. An empty one leaves the descriptor unset.
    pub(super) fn new(data_type: DataType, layout: &Layout, format: Format) -> Result<Self> {
        const OPERATION: &str = "filter descriptor";
        if !(3..=5).contains(&layout.rank()) {
            return Err(Error::tensor(OPERATION, "w", "3 to 5 dims", layout));
        }
        let descriptor = Self::create()?;
        if layout.is_empty() {
            return Ok(descriptor);
        }
        let format =
            match [format, layout.format()].into_iter().find(|&format| layout.is_packed(format)) {
                Some(Format::RowMajor) => sys::CUDNN_TENSOR_NCHW,
                Some(Format::ChannelsLast) => sys::CUDNN_TENSOR_NHWC,
                None => {
                    let reason = format_args!("{layout} is neither packed NCHW nor packed NHWC");
                    return Err(Error::unsupported(OPERATION, reason));
                }
            };
        narrow::<i32>(OPERATION, layout.len())?;
        let dims = narrow_all(OPERATION, layout.lifted()?.dims())?;
        let (raw, rank) = (descriptor.as_raw(), narrow(OPERATION, dims.len())?);
        // SAFETY: the array holds `rank` numbers.
        unsafe {
            cudnn!(cudnnSetFilterNdDescriptor(
                raw,
                raw_data_type(data_type),
                format,
                rank,
                dims.as_ptr()
            ))
        }?;
        Ok(descriptor)
    }
}

/// The element type and layout of a convolution's filter, in cuDNN's form.
#[derive(Debug)]
#[doc(alias = "cudnnFilterDescriptor_t")]
pub struct FilterDescriptor<T> {
    raw: RawFilter,
    layout: Layout,
    _element: PhantomData<T>,
}

impl<T: Element> FilterDescriptor<T> {
    /// Describes filters of `layout`: `[filters, channels / groups, size...]`, packed in either
    /// [`Format`].
    #[doc(alias = "cudnnCreateFilterDescriptor", alias = "cudnnDestroyFilterDescriptor")]
    #[doc(alias = "cudnnSetFilterNdDescriptor")]
    pub fn new(layout: &Layout) -> Result<Self> {
        let raw = RawFilter::new(T::DATA_TYPE, layout, layout.format())?;
        Ok(Self { raw, layout: *layout, _element: PhantomData })
    }

    /// The dims and strides.
    #[doc(alias = "cudnnGetFilterNdDescriptor")]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The element type.
    pub fn data_type(&self) -> DataType {
        T::DATA_TYPE
    }

    /// The bytes that a buffer needs to hold such a filter.
    #[doc(alias = "cudnnGetFilterSizeInBytes")]
    pub fn size_in_bytes(&self) -> usize {
        self.layout.span() * size_of::<T>()
    }

    /// The filter that this describes in `memory`, such as `&buffer` or `&mut buffer`.
    pub fn on<M: Memory<T>>(&self, memory: M) -> Result<Tensor<T, M>> {
        Tensor::new(memory, self.layout)
    }

    /// The C descriptor. A one-dimensional filter has a height of 1; an empty one is unset.
    pub fn as_raw(&self) -> sys::cudnnFilterDescriptor_t {
        self.raw.as_raw()
    }
}
