//! Lowers the operations that change a tensor's dims.

use cudnn_sys::*;

use super::Lowering;
use crate::backend::cudnn::descriptor::Builder;
use crate::graph::Node;
use crate::native::ffi::{raw_data_type, raw_reduction};
use crate::params::Reduction;
use crate::{DataType, Error, Format, Result};

pub(super) fn reduce(
    lowering: &Lowering<'_>,
    node: &Node,
    reduction: Reduction,
    deterministic: bool,
) -> Result<Builder> {
    let double = lowering.spec(node.inputs[0]).data_type == DataType::F64;
    let mut settings = Builder::new(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)?
        .set(CUDNN_ATTR_REDUCTION_OPERATOR, raw_reduction(reduction))?
        .set(
            CUDNN_ATTR_REDUCTION_COMP_TYPE,
            raw_data_type(if double { DataType::F64 } else { DataType::F32 }),
        )?;
    let rounds = !matches!(reduction, Reduction::Min | Reduction::Max | Reduction::AbsMax);
    if deterministic && rounds && !lowering.verbatim {
        settings = settings.set(CUDNN_ATTR_REDUCTION_IS_DETERMINISTIC, true)?;
    }
    let roles = [
        ("x", CUDNN_ATTR_OPERATION_REDUCTION_XDESC),
        ("result", CUDNN_ATTR_OPERATION_REDUCTION_YDESC),
    ];
    lowering
        .operation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR, node, &roles)?
        .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, &settings.finalize()?)
}

pub(super) fn reshape(lowering: &Lowering<'_>, node: &Node) -> Result<Builder> {
    // cuDNN's reshape keeps the order in memory, which is ours only between packed tensors.
    if !lowering.verbatim
        && !node.values().all(|(_, index)| lowering.layouts[index].is_packed(Format::RowMajor))
    {
        return Err(Error::unsupported(
            "reshape",
            "between operations, only packed row-major tensors can be reshaped",
        ));
    }
    let roles =
        [("x", CUDNN_ATTR_OPERATION_RESHAPE_XDESC), ("result", CUDNN_ATTR_OPERATION_RESHAPE_YDESC)];
    lowering.operation(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR, node, &roles)
}

pub(super) fn paged_load(lowering: &Lowering<'_>, node: &Node) -> Result<Builder> {
    let roles = [
        ("cache", CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_CONTAINER_DESC),
        ("lengths", CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_SEQUENCE_DESC),
        ("pages", CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_PAGE_TABLE_DESC),
        ("result", CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_YDESC),
    ];
    lowering.operation(CUDNN_BACKEND_OPERATION_PAGED_CACHE_LOAD_DESCRIPTOR, node, &roles)
}
