//! Pooling descriptors.

use cudnn_sys as sys;

use super::TensorDescriptor;
use super::owned::{Owned, kind};
use super::route::{Factors, Route, Slot, try_map};
use crate::data::sizes::{narrow, narrow_all};
use crate::native::ffi::cudnn;
use crate::params::PoolingMode;
use crate::{AsTensor, AsTensorMut, Blend, Float, Handle, Layout, Pooling, Result};

const OPERATION: &str = "pooling";

kind!(cudnnPoolingStruct, cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);

type RawPooling = Owned<sys::cudnnPoolingStruct>;

impl RawPooling {
    fn new(pooling: &Pooling) -> Result<Self> {
        pooling.expect_classic()?;
        let size = narrow_all(OPERATION, pooling.checked_size()?)?;
        let rank = size.len();
        if rank == 1 {
            return Self::new(&pooling.lifted());
        }
        let padding = narrow_all(OPERATION, pooling.window.symmetric_padding(OPERATION, rank)?)?;
        let stride = narrow_all(OPERATION, pooling.window.stride.get(rank))?;
        let mode = match pooling.mode {
            PoolingMode::Max => sys::CUDNN_POOLING_MAX,
            PoolingMode::MaxDeterministic => sys::CUDNN_POOLING_MAX_DETERMINISTIC,
            PoolingMode::Average => sys::CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
            PoolingMode::AverageExcludingPadding => {
                sys::CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING
            }
        };
        let descriptor = Self::create()?;
        // SAFETY: each array holds `rank` numbers.
        unsafe {
            cudnn!(cudnnSetPoolingNdDescriptor(
                descriptor.as_raw(),
                mode,
                sys::CUDNN_PROPAGATE_NAN,
                narrow(OPERATION, rank)?,
                size.as_ptr(),
                padding.as_ptr(),
                stride.as_ptr(),
            ))
        }?;
        Ok(descriptor)
    }
}

/// Pooling over 1 to 3 spatial dims, in cuDNN's form.
#[derive(Debug)]
#[doc(alias = "cudnnPoolingDescriptor_t")]
pub struct PoolingDescriptor {
    raw: RawPooling,
    pooling: Pooling,
}

impl PoolingDescriptor {
    /// Describes `pooling`.
    #[doc(alias = "cudnnCreatePoolingDescriptor", alias = "cudnnDestroyPoolingDescriptor")]
    #[doc(alias = "cudnnSetPoolingNdDescriptor")]
    pub fn new(pooling: &Pooling) -> Result<Self> {
        Ok(Self { raw: RawPooling::new(pooling)?, pooling: *pooling })
    }

    /// The parameters.
    #[doc(alias = "cudnnGetPoolingNdDescriptor")]
    pub fn pooling(&self) -> &Pooling {
        &self.pooling
    }

    /// The packed layout of the result, in the format of `x`.
    #[doc(alias = "cudnnGetPoolingNdForwardOutputDim")]
    pub fn output_layout<T: Float>(&self, x: &TensorDescriptor<T>) -> Result<Layout> {
        self.pooling.output_layout(x.layout())
    }

    /// Pools `x` into `y`.
    #[doc(alias = "cudnnPoolingForward")]
    pub fn forward<T: Float>(
        &self,
        handle: &Handle,
        blend: Blend,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        handle
            .call(OPERATION)
            .input("x", x)?
            .output("y", y)?
            .blend::<T>(blend)
            .run(&self.pooling, forward)
    }

    /// The gradient `dx`, from the forward call's `x` and `y`, and the gradient `dy`.
    #[doc(alias = "cudnnPoolingBackward")]
    pub fn backward<T: Float>(
        &self,
        handle: &Handle,
        blend: Blend,
        x: &dyn AsTensor<T>,
        y: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = handle.call("pooling backward");
        call.input("x", x)?.input("y", y)?.input("dy", dy)?.output("dx", dx)?;
        call.blend::<T>(blend).run(&self.pooling, backward)
    }

    /// The C descriptor. One-dimensional pooling has a height of 1.
    pub fn as_raw(&self) -> sys::cudnnPoolingDescriptor_t {
        self.raw.as_raw()
    }
}

fn forward(route: &mut Route, pooling: &Pooling) -> Result<()> {
    route.pool(pooling, route.operands(["x", "y"])?, Factors::Given)
}

fn backward(route: &mut Route, pooling: &Pooling) -> Result<()> {
    route.pool_backward(pooling, route.operands(["x", "y", "dy", "dx"])?, Factors::Given)
}

impl Route {
    pub fn pool(
        &mut self,
        pooling: &Pooling,
        slots @ [x, y]: [Slot; 2],
        factors: Factors,
    ) -> Result<()> {
        y.expect_dims(pooling.output_layout(x.layout())?.dims())?;
        if y.is_empty() {
            return Ok(());
        }
        self.in_batches(try_map(slots, Slot::lifted)?, &|route, [x, y]| {
            route.any_stage(x.layout().format(), &|stage| {
                let (x, y) = (stage.input(x)?, stage.blended(y, factors)?);
                let (pd, xd, yd) =
                    (RawPooling::new(pooling)?, stage.describe(x)?, stage.describe(y)?);
                let [alpha, beta] = factors.pointers(x.data_type());
                // SAFETY: the descriptors describe the slots, whose dims agree with the pooling.
                stage.try_call(
                    [alpha, x.at(), beta, y.at()],
                    0,
                    move |call, [alpha, x, beta, y]| unsafe {
                        let (pd, xd, yd) = (pd.as_raw(), xd.as_raw(), yd.as_raw());
                        cudnn!(cudnnPoolingForward(call.handle, pd, alpha, xd, x, beta, yd, y))
                    },
                )
            })
        })
    }

    pub fn pool_backward(
        &mut self,
        pooling: &Pooling,
        slots @ [x, y, dy, dx]: [Slot; 4],
        factors: Factors,
    ) -> Result<()> {
        y.expect_dims(pooling.output_layout(x.layout())?.dims())?;
        dy.expect_dims(y.dims())?;
        dx.expect_dims(x.dims())?;
        if y.is_empty() {
            return Ok(());
        }
        self.in_batches(try_map(slots, Slot::lifted)?, &|route, [x, y, dy, dx]| {
            route.any_stage(x.layout().format(), &|stage| {
                let ([x, y, dy], dx) = (stage.inputs([x, y, dy])?, stage.blended(dx, factors)?);
                let (pd, xd, yd) =
                    (RawPooling::new(pooling)?, stage.describe(x)?, stage.describe(y)?);
                let [alpha, beta] = factors.pointers(x.data_type());
                let pointers = [alpha, y.at(), dy.at(), x.at(), beta, dx.at()];
                // SAFETY: the descriptors describe the slots, whose dims agree with the pooling.
                stage.try_call(pointers, 0, move |call, [alpha, y, dy, x, beta, dx]| unsafe {
                    let (pd, xd, yd) = (pd.as_raw(), xd.as_raw(), yd.as_raw());
                    cudnn!(cudnnPoolingBackward(
                        call.handle,
                        pd,
                        alpha,
                        yd,
                        y,
                        yd,
                        dy,
                        xd,
                        x,
                        beta,
                        xd,
                        dx
                    ))
                })
            })
        })
    }
}
