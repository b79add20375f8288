//! Lowers convolution.

use cudnn_sys::*;

use super::Lowering;
use crate::backend::cudnn::descriptor::Builder;
use crate::graph::Node;
use crate::native::ffi::{raw_data_type, raw_mode};
use crate::params::Direction;
use crate::{Convolution, DataType, Result};

pub(super) fn lower(
    lowering: &Lowering<'_>,
    node: &Node,
    conv: &Convolution,
    direction: Direction,
) -> Result<Builder> {
    let specs =
        [node.inputs[0], node.inputs[1], node.outputs[0]].map(|tensor| lowering.spec(tensor));
    let data_type = specs[0].data_type;
    let (conv, rank) = match specs[0].layout.rank() - 2 {
        1 => (conv.lifted(), 2),
        rank => (*conv, rank),
    };
    let settings = Builder::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
        .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, raw_data_type(data_type.accumulator()))?
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, raw_mode(conv.mode))?
        .set_sizes(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[rank])?
        .set_sizes(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, conv.window.before.get(rank))?
        .set_sizes(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, conv.window.after.get(rank))?
        .set_sizes(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, conv.window.stride.get(rank))?
        .set_sizes(CUDNN_ATTR_CONVOLUTION_DILATIONS, conv.window.dilation.get(rank))?
        .finalize()?;
    let (kind, settings_attribute, [alpha, beta], roles) = match direction {
        Direction::Forward => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
            ],
            [
                ("x", CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X),
                ("w", CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W),
                ("result", CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y),
            ],
        ),
        Direction::BackwardData => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
            ],
            [
                ("dy", CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY),
                ("w", CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W),
                ("result", CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX),
            ],
        ),
        Direction::BackwardFilter => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
            ],
            [
                ("x", CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X),
                ("dy", CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY),
                ("result", CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW),
            ],
        ),
    };
    let operation = lowering.operation(kind, node, &roles)?.link(settings_attribute, &settings)?;
    // Alpha is zero unless it is set.
    match data_type {
        DataType::F64 => operation.set(alpha, 1f64)?.set(beta, 0f64),
        _ => operation.set(alpha, 1f32)?.set(beta, 0f32),
    }
}
