//! Copying, adding and scaling whole tensors.

use std::sync::Arc;

use super::tensor::RawTensor;
use crate::element::HostScalar;
use crate::ffi::{cuda, cudnn};
use crate::kernel::{Kernel, Port};
use crate::layout::{broadcast_dims, common_format};
use crate::{DataType, Error, Result, TensorSpec};

/// `y = alpha * x + beta * y`, between any strides. `x` may be broadcast, by dims of size 1 or
/// strides of zero. Takes `x` and `y`, then alpha and beta.
pub(crate) fn transform_kernel(x: TensorSpec, y: TensorSpec) -> Result<Arc<Kernel>> {
    const OPERATION: &str = "transform";
    if broadcast_dims(x.dims(), y.dims()).is_none_or(|dims| *dims != *y.dims()) {
        let expected = format_args!("dims that stretch to {:?}", y.dims());
        return Err(Error::tensor(OPERATION, "x", expected, format_args!("{:?}", x.dims())));
    }
    let ports = [Port::input(x), Port::output(y)];
    if y.layout.is_empty() {
        return Ok(Kernel::new(OPERATION, ports, 2, 0, |_, _| Ok(())));
    }
    let source = x.layout.without_repeats()?;
    let broadcasts = source.dims() != y.dims();
    let format = common_format([&source, &y.layout]);
    let x = RawTensor::new(x.data_type, &source, format)?;
    let y = RawTensor::new(y.data_type, &y.layout, format)?;
    // SAFETY: the descriptors describe the ports.
    Ok(Kernel::new(OPERATION, ports, 2, 0, move |call, at| unsafe {
        match broadcasts {
            true => cudnn!(cudnnAddTensor(
                call.handle,
                at[2],
                x.as_raw(),
                at[0],
                at[3],
                y.as_raw(),
                at[1]
            )),
            false => cudnn!(cudnnTransformTensor(
                call.handle,
                at[2],
                x.as_raw(),
                at[0],
                at[3],
                y.as_raw(),
                at[1]
            )),
        }
    }))
}

/// `y = factor * y`, where a factor of zero clears NaN too. Takes `y`, then the factor.
pub(crate) fn scale_kernel(y: TensorSpec) -> Result<Arc<Kernel>> {
    const OPERATION: &str = "scale";
    let ports = [Port::output(y)];
    if y.layout.is_empty() {
        return Ok(Kernel::new(OPERATION, ports, 1, 0, |_, _| Ok(())));
    }
    let descriptor = RawTensor::new(y.data_type, &y.layout, y.layout.format())?;
    // SAFETY: the descriptor describes the port, and a dense tensor is all of its span.
    Ok(Kernel::new(OPERATION, ports, 1, 0, move |call, at| unsafe {
        let clears = match y.data_type {
            DataType::F64 => at[1].cast::<f64>().read() == 0.0,
            _ => at[1].cast::<f32>().read() == 0.0,
        };
        let raw = descriptor.as_raw();
        match (clears, y.layout.is_dense()) {
            (true, true) => cuda!(cuMemsetD8Async(at[0] as u64, 0, y.bytes(), call.stream)),
            (true, false) => {
                cudnn!(cudnnSetTensor(call.handle, raw, at[0], HostScalar::default().as_ptr()))
            }
            (false, _) => cudnn!(cudnnScaleTensor(call.handle, raw, at[0], at[1])),
        }
    }))
}
