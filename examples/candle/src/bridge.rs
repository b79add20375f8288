//! All that lies between candle and cudnnxx: a handle, views of inputs, and outputs.

use std::cell::OnceCell;
use std::sync::Mutex;

use candle_core::cuda::CudaDType;
use candle_core::cuda::cudarc::driver::{CudaSlice, DeviceRepr};
use candle_core::{
    CpuStorage, CudaDevice, CudaStorage, CustomOp3, Error, Result, Shape, Storage, Tensor,
    WithDType, bail,
};
use cudnnxx::{Cudnn, Element, Float, Layout};

/// An element type of both crates.
pub trait Number: Float + CudaDType + DeviceRepr + WithDType {}

impl<T: Float + CudaDType + DeviceRepr + WithDType> Number for T {}

/// Turns our errors into candle's.
pub trait Wrap<T> {
    fn wrap(self) -> Result<T>;
}

impl<T> Wrap<T> for cudnnxx::Result<T> {
    fn wrap(self) -> Result<T> {
        self.map_err(Error::wrap)
    }
}

/// candle works on the per-thread default stream, so each thread has a handle.
pub fn dnn(like: &Tensor) -> Result<Cudnn> {
    thread_local!(static HANDLE: OnceCell<cudnnxx::Result<Cudnn>> = const { OnceCell::new() });
    let stream = like.device().as_cuda_device()?.cuda_stream();
    HANDLE.with(|handle| handle.get_or_init(|| Cudnn::on_cudarc(&stream)).clone()).wrap()
}

pub fn layout(tensor: &Tensor) -> Result<Layout> {
    Layout::strided(tensor.dims(), tensor.stride()).wrap()
}

/// A view of what `Tensor::storage_and_layout` gave, whatever its offset and strides.
pub fn view<'s, T: Element + CudaDType + DeviceRepr>(
    storage: &'s Storage,
    tensor: &Tensor,
) -> Result<cudnnxx::Tensor<T, &'s CudaSlice<T>>> {
    let Storage::Cuda(storage) = storage else { bail!("the tensor is not on a GPU") };
    cudnnxx::Tensor::with_offset(
        storage.as_cuda_slice()?,
        tensor.layout().start_offset(),
        layout(tensor)?,
    )
    .wrap()
}

/// Shadows each candle tensor by our view of it.
macro_rules! views {
    ($type:ty: $($name:ident),*) => {$(
        let storage = $name.storage_and_layout().0;
        let $name = $crate::bridge::view::<$type>(&storage, &$name)?;
    )*};
}
pub(crate) use views;

/// A result in candle's memory, in any order of dims.
pub struct Output<T> {
    pub tensor: cudnnxx::Tensor<T, CudaSlice<T>>,
    device: CudaDevice,
}

/// The gradients of an operation's inputs, from its result and the gradient of that.
pub type Backward =
    dyn Fn([&Tensor; 3], &Tensor, &Tensor) -> Result<[Option<Tensor>; 3]> + Send + Sync;

impl<T: Number> Output<T> {
    /// `layout` has no gaps.
    pub fn new(like: &Tensor, layout: Layout) -> Result<Self> {
        let device = like.device().as_cuda_device()?.clone();
        // SAFETY: every bit pattern is a float, and an operation writes all of its output.
        let memory = unsafe { device.alloc(layout.len()) }?;
        Ok(Self { tensor: cudnnxx::Tensor::new(memory, layout).wrap()?, device })
    }

    /// With the dims of `model`, in the same order in memory.
    pub fn like(model: &Tensor) -> Result<Self> {
        Self::new(model, layout(model)?.like(model.dims()).wrap()?)
    }

    /// candle's storage is row-major, so it holds the dims in their order in memory. Also gives the
    /// permutation that restores them.
    fn store(self) -> (CudaStorage, Shape, Vec<usize>) {
        let layout = *self.tensor.layout();
        let mut order: Vec<_> = (0..layout.rank()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(layout.strides()[axis]));
        let restore = (0..order.len())
            .map(|axis| order.iter().take_while(|&&other| other != axis).count())
            .collect();
        let shape = order.iter().map(|&axis| layout.dims()[axis]).collect::<Vec<_>>().into();
        (CudaStorage::wrap_cuda_slice(self.tensor.into_memory(), self.device), shape, restore)
    }

    /// A tensor with no history.
    pub fn finish(self) -> Result<Tensor> {
        let (storage, shape, restore) = self.store();
        Tensor::from_storage(
            Storage::Cuda(storage),
            shape,
            candle_core::op::BackpropOp::none(),
            false,
        )
        .permute(restore)
    }

    /// A tensor whose gradient goes back to `inputs`. With fewer than three, repeat one.
    pub fn track(self, [a, b, c]: [&Tensor; 3], backward: Box<Backward>) -> Result<Tensor> {
        let (storage, shape, restore) = self.store();
        a.apply_op3(
            b,
            c,
            Tracked {
                result: Mutex::new(Some((storage, shape))),
                restore: restore.clone(),
                backward,
            },
        )?
        .permute(restore)
    }
}

/// An operation whose result has already been queued.
struct Tracked {
    result: Mutex<Option<(CudaStorage, Shape)>>,
    restore: Vec<usize>,
    backward: Box<Backward>,
}

type Strides = candle_core::Layout;

impl CustomOp3 for Tracked {
    fn name(&self) -> &'static str {
        "cudnnxx"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Strides,
        _: &CpuStorage,
        _: &Strides,
        _: &CpuStorage,
        _: &Strides,
    ) -> Result<(CpuStorage, Shape)> {
        bail!("the tensor is not on a GPU")
    }

    fn cuda_fwd(
        &self,
        _: &CudaStorage,
        _: &Strides,
        _: &CudaStorage,
        _: &Strides,
        _: &CudaStorage,
        _: &Strides,
    ) -> Result<(CudaStorage, Shape)> {
        self.result
            .lock()
            .ok()
            .and_then(|mut result| result.take())
            .ok_or_else(|| Error::msg("the result was taken"))
    }

    fn bwd(
        &self,
        a: &Tensor,
        b: &Tensor,
        c: &Tensor,
        y: &Tensor,
        dy: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        (self.backward)([a, b, c], &y.permute(&*self.restore)?, &dy.permute(&*self.restore)?)
            .map(Into::into)
    }
}
