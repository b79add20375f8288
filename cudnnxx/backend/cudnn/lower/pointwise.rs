//! Lowers elementwise operations.

use cudnn_sys::*;

use super::Lowering;
use crate::backend::cudnn::descriptor::Builder;
use crate::graph::{Node, Pointwise};
use crate::native::ffi::raw_data_type;
use crate::params::{BinaryOp, Comparison, Real, UnaryOp};
use crate::{Activation, DataType, Error, Result};

pub(super) fn lower(
    lowering: &Lowering<'_>,
    node: &Node,
    op: Pointwise,
    compute: DataType,
) -> Result<Builder> {
    let mut settings = Builder::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, raw_data_type(compute))?;
    let backward = matches!(op, Pointwise::ActivationBackward(_));
    let lacking = || Error::unsupported("pointwise", format_args!("cuDNN has no {}", node.op));
    let mode = match op {
        Pointwise::Unary(op) => unary_mode(op).ok_or_else(lacking)?,
        Pointwise::Binary(op) => binary_mode(op).ok_or_else(lacking)?,
        Pointwise::Compare(comparison) => comparison_mode(comparison),
        Pointwise::Cast => CUDNN_POINTWISE_IDENTITY,
        Pointwise::Binade
        | Pointwise::CosineOfTurn
        | Pointwise::Position
        | Pointwise::RandomBits => return Err(lacking()),
        Pointwise::Not => CUDNN_POINTWISE_LOGICAL_NOT,
        Pointwise::Select => CUDNN_POINTWISE_BINARY_SELECT,
        Pointwise::Index(axis) => {
            settings = settings
                .set_sizes(CUDNN_ATTR_POINTWISE_AXIS, &[lowering.axis(node.inputs[0], axis)])?;
            CUDNN_POINTWISE_GEN_INDEX
        }
        Pointwise::Activation(activation) | Pointwise::ActivationBackward(activation) => {
            if let Some((attribute, value)) = parameter(activation) {
                settings = settings.set(attribute, value.get())?;
            }
            activation_modes(activation).ok_or_else(lacking)?[usize::from(backward)]
        }
    };
    settings = settings.set(CUDNN_ATTR_POINTWISE_MODE, mode)?;
    if matches!(mode, CUDNN_POINTWISE_RELU_FWD | CUDNN_POINTWISE_RELU_BWD) {
        settings = settings.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN)?;
    }
    let roles = [
        ("x", CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
        ("b", CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
        ("condition", CUDNN_ATTR_OPERATION_POINTWISE_TDESC),
        ("dy", CUDNN_ATTR_OPERATION_POINTWISE_DYDESC),
        (
            "result",
            if backward {
                CUDNN_ATTR_OPERATION_POINTWISE_DXDESC
            } else {
                CUDNN_ATTR_OPERATION_POINTWISE_YDESC
            },
        ),
    ];
    lowering
        .operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, node, &roles)?
        .link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &settings.finalize()?)
}

fn unary_mode(op: UnaryOp) -> Option<cudnnPointwiseMode_t> {
    Some(match op {
        UnaryOp::Identity => CUDNN_POINTWISE_IDENTITY,
        UnaryOp::Abs => CUDNN_POINTWISE_ABS,
        UnaryOp::Neg => CUDNN_POINTWISE_NEG,
        UnaryOp::Reciprocal => CUDNN_POINTWISE_RECIPROCAL,
        UnaryOp::Sqrt => CUDNN_POINTWISE_SQRT,
        UnaryOp::Rsqrt => CUDNN_POINTWISE_RSQRT,
        UnaryOp::Exp => CUDNN_POINTWISE_EXP,
        UnaryOp::Log => CUDNN_POINTWISE_LOG,
        UnaryOp::Sin => CUDNN_POINTWISE_SIN,
        UnaryOp::Cos => CUDNN_POINTWISE_COS,
        UnaryOp::Tan => CUDNN_POINTWISE_TAN,
        UnaryOp::Erf => CUDNN_POINTWISE_ERF,
        UnaryOp::Ceil => CUDNN_POINTWISE_CEIL,
        UnaryOp::Floor => CUDNN_POINTWISE_FLOOR,
        UnaryOp::Round | UnaryOp::Sign => return None,
    })
}

fn binary_mode(op: BinaryOp) -> Option<cudnnPointwiseMode_t> {
    Some(match op {
        BinaryOp::Add => CUDNN_POINTWISE_ADD,
        BinaryOp::Sub => CUDNN_POINTWISE_SUB,
        BinaryOp::Mul => CUDNN_POINTWISE_MUL,
        BinaryOp::Div => CUDNN_POINTWISE_DIV,
        BinaryOp::Min => CUDNN_POINTWISE_MIN,
        BinaryOp::Max => CUDNN_POINTWISE_MAX,
        BinaryOp::Pow => CUDNN_POINTWISE_POW,
        BinaryOp::Mod => CUDNN_POINTWISE_MOD,
        BinaryOp::AddSquare => CUDNN_POINTWISE_ADD_SQUARE,
        BinaryOp::Atan2 => CUDNN_POINTWISE_ATAN2,
        BinaryOp::Prelu => return None,
    })
}

fn comparison_mode(comparison: Comparison) -> cudnnPointwiseMode_t {
    match comparison {
        Comparison::Equal => CUDNN_POINTWISE_CMP_EQ,
        Comparison::NotEqual => CUDNN_POINTWISE_CMP_NEQ,
        Comparison::Greater => CUDNN_POINTWISE_CMP_GT,
        Comparison::GreaterOrEqual => CUDNN_POINTWISE_CMP_GE,
        Comparison::Less => CUDNN_POINTWISE_CMP_LT,
        Comparison::LessOrEqual => CUDNN_POINTWISE_CMP_LE,
        Comparison::And => CUDNN_POINTWISE_LOGICAL_AND,
        Comparison::Or => CUDNN_POINTWISE_LOGICAL_OR,
    }
}

/// Forward, then backward.
fn activation_modes(activation: Activation) -> Option<[cudnnPointwiseMode_t; 2]> {
    use Activation::*;
    Some(match activation {
        Identity => [CUDNN_POINTWISE_IDENTITY; 2],
        Relu | ClippedRelu(_) | LeakyRelu(_) => {
            [CUDNN_POINTWISE_RELU_FWD, CUDNN_POINTWISE_RELU_BWD]
        }
        Sigmoid => [CUDNN_POINTWISE_SIGMOID_FWD, CUDNN_POINTWISE_SIGMOID_BWD],
        Tanh => [CUDNN_POINTWISE_TANH_FWD, CUDNN_POINTWISE_TANH_BWD],
        Elu(_) => [CUDNN_POINTWISE_ELU_FWD, CUDNN_POINTWISE_ELU_BWD],
        Swish(_) => [CUDNN_POINTWISE_SWISH_FWD, CUDNN_POINTWISE_SWISH_BWD],
        Gelu => [CUDNN_POINTWISE_GELU_FWD, CUDNN_POINTWISE_GELU_BWD],
        GeluTanh => [CUDNN_POINTWISE_GELU_APPROX_TANH_FWD, CUDNN_POINTWISE_GELU_APPROX_TANH_BWD],
        Softplus(_) => [CUDNN_POINTWISE_SOFTPLUS_FWD, CUDNN_POINTWISE_SOFTPLUS_BWD],
        Clamp(..) | Hardsigmoid | Hardswish | Mish | Selu => return None,
    })
}

fn parameter(activation: Activation) -> Option<(cudnnBackendAttributeName_t, Real)> {
    match activation {
        Activation::ClippedRelu(ceiling) => Some((CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, ceiling)),
        Activation::LeakyRelu(slope) => Some((CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, slope)),
        Activation::Elu(alpha) => Some((CUDNN_ATTR_POINTWISE_ELU_ALPHA, alpha)),
        Activation::Swish(beta) => Some((CUDNN_ATTR_POINTWISE_SWISH_BETA, beta)),
        Activation::Softplus(beta) => Some((CUDNN_ATTR_POINTWISE_SOFTPLUS_BETA, beta)),
        _ => None,
    }
}
