//! Lowers matrix products.

use cudnn_sys::*;

use super::Lowering;
use crate::Result;
use crate::ffi::raw_data_type;
use crate::graph::Node;
use crate::plan::backend::Builder;

pub(super) fn lower(lowering: &Lowering<'_>, node: &Node) -> Result<Builder> {
    let compute = lowering.spec(node.inputs[0]).data_type.accumulator();
    let settings = Builder::new(CUDNN_BACKEND_MATMUL_DESCRIPTOR)?
        .set(CUDNN_ATTR_MATMUL_COMP_TYPE, raw_data_type(compute))?
        .finalize()?;
    let roles = [
        ("a", CUDNN_ATTR_OPERATION_MATMUL_ADESC),
        ("b", CUDNN_ATTR_OPERATION_MATMUL_BDESC),
        ("result", CUDNN_ATTR_OPERATION_MATMUL_CDESC),
    ];
    lowering
        .operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, node, &roles)?
        .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, &settings)
}
