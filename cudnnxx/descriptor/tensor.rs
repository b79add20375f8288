//! Tensor descriptors.

use std::marker::PhantomData;

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use crate::cuda::Memory;
use crate::data::sizes::{narrow, narrow_all};
use crate::native::ffi::{cudnn, raw_data_type};
use crate::{DataType, Element, Error, Format, Layout, Result, Tensor};

kind!(cudnnTensorStruct, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);

pub(crate) type RawTensor = Owned<sys::cudnnTensorStruct>;

impl RawTensor {
    /// Describes `layout` with at least four dims, presented in `format` if it can be. An empty
    /// layout, which cuDNN cannot describe, leaves the descriptor unset.
    pub fn new(data_type: DataType, layout: &Layout, format: Format) -> Result<Self> {
        let mut layout = *layout;
        while layout.rank() < 4 {
            layout = layout.unsqueeze(layout.rank())?;
        }
        Self::exactly(data_type, &layout.canonical(format))
    }

    /// Describes `layout` with the rank and the strides that it has.
    pub fn exactly(data_type: DataType, layout: &Layout) -> Result<Self> {
        const OPERATION: &str = "tensor descriptor";
        let descriptor = Self::create()?;
        if layout.is_empty() {
            return Ok(descriptor);
        }
        if layout.strides().contains(&0) {
            let reason = format_args!("{layout} repeats a dim by a stride of zero; copy it first");
            return Err(Error::unsupported(OPERATION, reason));
        }
        narrow::<i32>(OPERATION, layout.span().max(layout.len()))?;
        let (dims, strides) =
            (narrow_all(OPERATION, layout.dims())?, narrow_all(OPERATION, layout.strides())?);
        let (raw, rank) = (descriptor.as_raw(), narrow(OPERATION, dims.len())?);
        // SAFETY: both arrays hold `rank` numbers.
        unsafe {
            cudnn!(cudnnSetTensorNdDescriptor(
                raw,
                raw_data_type(data_type),
                rank,
                dims.as_ptr(),
                strides.as_ptr()
            ))
        }?;
        Ok(descriptor)
    }
}

/// The element type and layout of a tensor, in cuDNN's form. It spans under 2^31 elements.
#[derive(Debug)]
#[doc(alias = "cudnnTensorDescriptor_t")]
pub struct TensorDescriptor<T> {
    raw: RawTensor,
    layout: Layout,
    _element: PhantomData<T>,
}

impl<T: Element> TensorDescriptor<T> {
    /// Describes tensors of `layout`.
    #[doc(alias = "cudnnCreateTensorDescriptor", alias = "cudnnDestroyTensorDescriptor")]
    #[doc(alias = "cudnnSetTensorNdDescriptor")]
    pub fn new(layout: &Layout) -> Result<Self> {
        let raw = RawTensor::new(T::DATA_TYPE, layout, layout.format())?;
        Ok(Self { raw, layout: *layout, _element: PhantomData })
    }

    /// The dims and strides.
    #[doc(alias = "cudnnGetTensorNdDescriptor")]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The element type.
    pub fn data_type(&self) -> DataType {
        T::DATA_TYPE
    }

    /// The bytes that a buffer needs to hold such a tensor.
    #[doc(alias = "cudnnGetTensorSizeInBytes")]
    pub fn size_in_bytes(&self) -> usize {
        self.layout.span() * size_of::<T>()
    }

    /// The tensor that this describes in `memory`, such as `&buffer` or `&mut buffer`.
    pub fn on<M: Memory<T>>(&self, memory: M) -> Result<Tensor<T, M>> {
        Tensor::new(memory, self.layout)
    }

    /// The C descriptor. It has trailing size-1 dims up to rank 4, and is unset if empty.
    pub fn as_raw(&self) -> sys::cudnnTensorDescriptor_t {
        self.raw.as_raw()
    }
}
