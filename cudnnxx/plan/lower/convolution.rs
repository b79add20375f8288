//! Lowers convolution.

use cudnn_sys::*;

use super::Lowering;
use crate::descriptor::convolution::raw_mode;
use crate::ffi::raw_data_type;
use crate::graph::Node;
use crate::params::Direction;
use crate::plan::backend::Builder;
use crate::spec::FULL_ALIGNMENT;
use crate::{Convolution, DataType, Error, Result, TensorSpec, errata};

pub(super) fn lower(
    lowering: &Lowering<'_>,
    node: &Node,
    conv: &Convolution,
    direction: Direction,
) -> Result<Builder> {
    let specs =
        [node.inputs[0], node.inputs[1], node.outputs[0]].map(|tensor| lowering.spec(tensor));
    let data_type = specs[0].data_type;
    check_layouts(direction, specs)?;
    errata::check_convolution(data_type, specs.map(|spec| &spec.layout))?;
    if conv.is_asymmetric_filter_gradient(direction, specs[0].layout.rank()) {
        errata::Erratum::AsymmetricFilterGradient
            .refuse(direction.operation(), "a filter gradient's asymmetric padding")?;
    }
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

/// Engines accept strides that they then ignore, and alignments that they refuse at launch.
fn check_layouts(direction: Direction, specs: [&TensorSpec; 3]) -> Result<()> {
    for (name, spec) in direction.names().into_iter().zip(specs) {
        let layout = &spec.layout;
        let cure = match name {
            "w" | "dw" if !layout.is_packed(layout.format()) => "packed NCHW or NHWC",
            _ if !layout.is_rows_of(layout.format()) => {
                "NCHW or NHWC, with an innermost stride of 1"
            }
            _ if spec.alignment < FULL_ALIGNMENT => "16-byte aligned",
            _ => continue,
        };
        return Err(Error::unsupported(
            direction.operation(),
            format_args!("`{name}` must be {cure}, but is {spec}"),
        ));
    }
    Ok(())
}
