//! Lowers matrix products.

use cudnn_sys::*;

use super::Lowering;
use crate::Result;
use crate::backend::cudnn::descriptor::Builder;
use crate::graph::Node;
use crate::native::ffi::raw_data_type;

pub(super) fn lower(lowering: &Lowering<'_>, node: &Node) -> Result<Builder> {
    let compute = lowering.spec(node.inputs[0]).data_type.accumulator();
    let settings = Builder::new(CUDNN_BACKEND_MATMUL_DESCRIPTOR)?
        .set(CUDNN_ATTR_MATMUL_COMP_TYPE, raw_data_type(compute))?;
    let settings = match node.find("n, padded with zeros") {
        // cuDNN reads a double here, whatever type it is told.
        Some(_) => settings.set(CUDNN_ATTR_MATMUL_PADDING_VALUE, 0f64)?,
        None => settings,
    };
    let roles = [
        ("a", CUDNN_ATTR_OPERATION_MATMUL_ADESC),
        ("b", CUDNN_ATTR_OPERATION_MATMUL_BDESC),
        ("m", CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC),
        ("n", CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC),
        ("n, padded with zeros", CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC),
        ("k", CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC),
        ("result", CUDNN_ATTR_OPERATION_MATMUL_CDESC),
    ];
    lowering
        .operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, node, &roles)?
        .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, &settings.finalize()?)
}
