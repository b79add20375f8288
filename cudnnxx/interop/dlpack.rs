//! DLPack 1.x tensors, in and out, with no copy.
//!
//! ```no_run
//! use cudnnxx::interop::dlpack;
//! use cudnnxx::{Cudnn, Layout, Tensor};
//!
//! let dnn = Cudnn::new(0)?;
//! let x = Tensor::<f32>::zeros(&dnn, Layout::nhwc([1, 3, 8, 8])?)?;
//! let for_the_consumer = dlpack::export(x, dnn.stream())?.into_raw();
//! # Ok::<(), cudnnxx::Error>(())
//! ```

use std::sync::Arc;

use dlpark::DlpackFlags;
use dlpark::ffi::{
    DLDataType, DLDataTypeCode as Code, DLDevice, DLDeviceType, DLManagedTensorVersioned,
    DLPackVersion, DLTensor,
};

use crate::cuda::{ForeignBuffer, Lease, Memory, MemoryMut, Stream};
use crate::data::sizes::{narrow, narrow_all};
use crate::error::{ensure, report};
use crate::{DataType, Element, Error, Layout, Result, Tensor};

const OPERATION: &str = "DLPack";

/// An owned `DLManagedTensorVersioned`. Dropping it calls its deleter.
pub type Managed = dlpark::Managed<DLManagedTensorVersioned>;

/// Where the producer of an imported tensor will reuse its memory, once the deleter is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// On any stream. So dropping the tensor first waits for the stream that it was imported to.
    Anywhere,
    /// Only on the stream that it is imported to, so nothing waits.
    OnThisStream,
}

/// The memory of an imported tensor.
pub struct Imported<T> {
    buffer: ForeignBuffer<T>,
    read_only: bool,
}

/// Calls the deleter once that is safe.
struct Release {
    wait_for: Option<Stream>,
    _tensor: Managed,
}

impl Drop for Release {
    fn drop(&mut self) {
        self.wait_for.iter().for_each(|stream| report(stream.drain()));
    }
}

/// Takes over a producer's tensor. If that fails, its deleter is called.
///
/// # Safety
/// The tensor's description is true. The producer has made it ready on `stream`, as
/// `__dlpack__(stream=...)` does, orders its own later uses with that stream, and keeps to `reuse`.
pub unsafe fn import<T: Element>(
    stream: &impl AsRef<Stream>,
    tensor: Managed,
    reuse: Reuse,
) -> Result<Tensor<T, Imported<T>>> {
    tensor.validate().map_err(|error| Error::invalid(OPERATION, error))?;
    // SAFETY: it has just been validated.
    let (stream, raw) = (stream.as_ref(), unsafe { tensor.tensor() });
    let (kind, ordinal) = (raw.device.device_type, raw.device.device_id);
    let is_here =
        kind == DLDeviceType::CUDA && usize::try_from(ordinal) == Ok(stream.device().ordinal());
    ensure!(
        is_here,
        OPERATION,
        "the tensor is on device {ordinal} of type {}, not on {:?}",
        kind.0,
        stream.device()
    );
    let [given, wanted] = [raw.dtype, data_type(T::DATA_TYPE)]
        .map(|DLDataType { code, bits, lanes }| (code.0, bits, lanes));
    let is_mask = T::DATA_TYPE == DataType::U8 && given == (Code::BOOL.0, 8, 1);
    ensure!(
        given == wanted || is_mask,
        OPERATION,
        "the tensor's (code, bits, lanes) are {given:?}, not {wanted:?} for {}",
        T::DATA_TYPE
    );

    let sizes = |numbers: *mut i64| {
        // SAFETY: the shape has `ndim` numbers, and so have the strides if there are any.
        let sizes =
            (0..raw.ndim as usize).map(|axis| usize::try_from(unsafe { *numbers.add(axis) }));
        sizes.collect::<Result<Vec<_>, _>>().map_err(|_| {
            Error::unsupported(OPERATION, "a stride is negative; copy the tensor first")
        })
    };
    let dims = sizes(raw.shape)?;
    let layout = if raw.strides.is_null() {
        Layout::packed(dims)
    } else {
        Layout::strided(dims, sizes(raw.strides)?)
    }?;
    let (address, read_only) = (
        (raw.data as u64).wrapping_add(raw.byte_offset),
        tensor.flags().contains(DlpackFlags::READ_ONLY),
    );
    let release =
        Release { wait_for: (reuse == Reuse::Anywhere).then(|| stream.clone()), _tensor: tensor };
    // SAFETY: the caller's promise, and `release` orders the free after all work on the stream.
    let buffer = unsafe { ForeignBuffer::owned(stream, address, layout.span(), release) };
    Tensor::new(Imported { buffer, read_only }, layout)
}

/// What an exported tensor's pointers point to.
struct Exported {
    managed: DLManagedTensorVersioned,
    shape: Vec<i64>,
    strides: Vec<i64>,
    _memory: Arc<dyn Send + Sync>,
}

/// Hands a tensor to a consumer that will use it on `consumer`. That stream waits for the work
/// queued so far, and the deleter frees the memory on it. Does not block.
pub fn export<T: Element>(mut tensor: Tensor<T>, consumer: &Stream) -> Result<Managed> {
    /// # Safety
    /// `managed` came from `export`, and is not used again.
    unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
        // SAFETY: the caller's promise; the context is the box that holds it.
        drop(unsafe { Box::from_raw((*managed).manager_ctx.cast::<Exported>()) });
    }

    tensor.memory_mut().move_to(consumer)?;
    let (offset, layout) = (tensor.offset(), *tensor.layout());
    crate::tensor::expect_room(OPERATION, "tensor", &layout, offset, tensor.memory().len())?;
    let dl_tensor = DLTensor {
        data: (tensor.memory().address() + (offset * size_of::<T>()) as u64) as _,
        device: DLDevice {
            device_type: DLDeviceType::CUDA,
            device_id: narrow(OPERATION, consumer.device().ordinal())?,
        },
        ndim: narrow(OPERATION, layout.rank())?,
        dtype: data_type(T::DATA_TYPE),
        shape: std::ptr::null_mut(),
        strides: std::ptr::null_mut(),
        byte_offset: 0,
    };
    let (version, flags) = (DLPackVersion::CURRENT, DlpackFlags::empty());
    let exported = Box::into_raw(Box::new(Exported {
        managed: DLManagedTensorVersioned {
            version,
            manager_ctx: std::ptr::null_mut(),
            deleter: Some(delete),
            flags,
            dl_tensor,
        },
        shape: narrow_all(OPERATION, layout.dims())?.into_vec(),
        strides: narrow_all(OPERATION, layout.strides())?.into_vec(),
        _memory: Arc::new(tensor.into_memory()),
    }));
    // SAFETY: the box lives until the deleter runs, and so does all that the tensor points to.
    unsafe {
        (*exported).managed.manager_ctx = exported.cast();
        (*exported).managed.dl_tensor.shape = (*exported).shape.as_mut_ptr();
        (*exported).managed.dl_tensor.strides = (*exported).strides.as_mut_ptr();
        Managed::from_raw(&raw mut (*exported).managed)
            .map_err(|error| Error::invalid(OPERATION, error))
    }
}

fn data_type(data_type: DataType) -> DLDataType {
    let code = match data_type {
        DataType::F16 | DataType::F32 | DataType::F64 => Code::FLOAT,
        DataType::Bf16 => Code::BFLOAT,
        DataType::F8E4M3 => Code::FLOAT8_E4M3FN,
        DataType::F8E5M2 => Code::FLOAT8_E5M2,
        DataType::I8 | DataType::I32 | DataType::I64 => Code::INT,
        DataType::U8 | DataType::U32 => Code::UINT,
        DataType::Bool => Code::BOOL,
    };
    DLDataType { code, bits: 8 * data_type.size() as u8, lanes: 1 }
}

// SAFETY: everything is forwarded to memory that keeps the contract.
unsafe impl<T: Element> Memory<T> for Imported<T> {
    fn len(&self) -> usize {
        self.buffer.len()
    }

    fn lend(&self, stream: &Stream) -> Result<Lease<'_>> {
        self.buffer.lend(stream)
    }
}

// SAFETY: as above, for memory that its producer lets be written.
unsafe impl<T: Element> MemoryMut<T> for Imported<T> {
    fn lend_mut(&mut self, stream: &Stream) -> Result<Lease<'_>> {
        match self.read_only {
            true => Err(Error::tensor(
                OPERATION,
                "tensor",
                "writable memory",
                "a read-only DLPack tensor",
            )),
            false => self.buffer.lend_mut(stream),
        }
    }
}
