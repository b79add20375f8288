//! Lowers elementwise operations.

use cudnn_sys::*;

use super::Lowering;
use crate::ffi::raw_data_type;
use crate::graph::{BinaryOp, Node, Pointwise, UnaryOp};
use crate::params::Real;
use crate::plan::backend::Builder;
use crate::{Activation, DataType, Result};

pub(super) fn lower(lowering: &Lowering<'_>, node: &Node, op: Pointwise) -> Result<Builder> {
    let double = node.inputs.iter().any(|&input| lowering.spec(input).data_type == DataType::F64);
    let precision = if double { DataType::F64 } else { DataType::F32 };
    let (mode, parameter) = match op {
        Pointwise::Unary(UnaryOp::Identity) => (CUDNN_POINTWISE_IDENTITY, None),
        Pointwise::Binary(BinaryOp::Add) => (CUDNN_POINTWISE_ADD, None),
        Pointwise::Binary(BinaryOp::Sub) => (CUDNN_POINTWISE_SUB, None),
        Pointwise::Binary(BinaryOp::Mul) => (CUDNN_POINTWISE_MUL, None),
        Pointwise::Binary(BinaryOp::Div) => (CUDNN_POINTWISE_DIV, None),
        Pointwise::Activation(activation) => activation_mode(activation),
    };
    let mut settings = Builder::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
        .set(CUDNN_ATTR_POINTWISE_MODE, mode)?
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, raw_data_type(precision))?;
    if mode == CUDNN_POINTWISE_RELU_FWD {
        settings = settings.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN)?;
    }
    if let Some((attribute, value)) = parameter {
        settings = settings.set(attribute, value.get())?;
    }
    let roles = [
        ("x", CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
        ("b", CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
        ("result", CUDNN_ATTR_OPERATION_POINTWISE_YDESC),
    ];
    lowering
        .operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, node, &roles)?
        .link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &settings.finalize()?)
}

fn activation_mode(
    activation: Activation,
) -> (cudnnPointwiseMode_t, Option<(cudnnBackendAttributeName_t, Real)>) {
    use Activation::*;
    match activation {
        Identity => (CUDNN_POINTWISE_IDENTITY, None),
        Relu => (CUDNN_POINTWISE_RELU_FWD, None),
        ClippedRelu(ceiling) => {
            (CUDNN_POINTWISE_RELU_FWD, Some((CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, ceiling)))
        }
        LeakyRelu(slope) => {
            (CUDNN_POINTWISE_RELU_FWD, Some((CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, slope)))
        }
        Sigmoid => (CUDNN_POINTWISE_SIGMOID_FWD, None),
        Tanh => (CUDNN_POINTWISE_TANH_FWD, None),
        Elu(alpha) => (CUDNN_POINTWISE_ELU_FWD, Some((CUDNN_ATTR_POINTWISE_ELU_ALPHA, alpha))),
        Swish(beta) => (CUDNN_POINTWISE_SWISH_FWD, Some((CUDNN_ATTR_POINTWISE_SWISH_BETA, beta))),
        Gelu => (CUDNN_POINTWISE_GELU_FWD, None),
        GeluTanh => (CUDNN_POINTWISE_GELU_APPROX_TANH_FWD, None),
        Softplus(beta) => {
            (CUDNN_POINTWISE_SOFTPLUS_FWD, Some((CUDNN_ATTR_POINTWISE_SOFTPLUS_BETA, beta)))
        }
    }
}
