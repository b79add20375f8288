//! Pooling descriptors.

use std::sync::Arc;

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use super::tensor::RawTensor;
use crate::ffi::{cudnn, narrow, narrow_all};
use crate::kernel::{Kernel, Port};
use crate::layout::{common_format, expect_dims};
use crate::params::PoolingMode;
use crate::{Pooling, Result, TensorSpec};

const OPERATION: &str = "pooling";

kind!(cudnnPoolingStruct, cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);

type RawPooling = Owned<sys::cudnnPoolingStruct>;

impl RawPooling {
    fn new(pooling: &Pooling) -> Result<Self> {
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

/// Takes `x` and `y`, then alpha and beta.
pub(crate) fn forward_kernel(
    pooling: &Pooling,
    x: TensorSpec,
    y: TensorSpec,
) -> Result<Arc<Kernel>> {
    expect_dims(OPERATION, "y", &y.layout, pooling.output_layout(&x.layout)?.dims())?;
    let ports = [Port::input(x), Port::output(y)];
    if y.layout.is_empty() {
        return Ok(Kernel::new(OPERATION, ports, 2, 0, |_, _| Ok(())));
    }
    let format = common_format([&x.layout, &y.layout]);
    let pooling = RawPooling::new(pooling)?;
    let x = RawTensor::new(x.data_type, &x.layout.lifted()?, format)?;
    let y = RawTensor::new(y.data_type, &y.layout.lifted()?, format)?;
    // SAFETY: the descriptors describe the ports, whose dims agree with the pooling.
    Ok(Kernel::new(OPERATION, ports, 2, 0, move |call, at| unsafe {
        cudnn!(cudnnPoolingForward(
            call.handle,
            pooling.as_raw(),
            at[2],
            x.as_raw(),
            at[0],
            at[3],
            y.as_raw(),
            at[1]
        ))
    }))
}
