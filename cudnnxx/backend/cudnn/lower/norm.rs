//! Lowers normalization.

use cudnn_sys::*;

use super::Lowering;
use crate::backend::cudnn::descriptor::Builder;
use crate::graph::{Node, Op};
use crate::params::NormKind;
use crate::{Norm, Result};

pub(super) fn lower(lowering: &Lowering<'_>, node: &Node, norm: &Norm) -> Result<Builder> {
    let mode = match norm.kind {
        NormKind::Batch => CUDNN_BATCH_NORM,
        NormKind::Instance => CUDNN_INSTANCE_NORM,
        NormKind::Group(_) => {
            return Err(crate::Error::unsupported("norm", "cuDNN has no group norm"));
        }
        NormKind::Layer(_) => CUDNN_LAYER_NORM,
        NormKind::Rms(_) => CUDNN_RMS_NORM,
    };
    if matches!(node.op, Op::NormBackward(_)) {
        let roles = [
            ("x", CUDNN_ATTR_OPERATION_NORM_BWD_XDESC),
            ("scale", CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC),
            ("mean", CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC),
            ("inv_std", CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC),
            ("dy", CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC),
            ("dx", CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC),
            ("dscale", CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC),
            ("dbias", CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC),
        ];
        return lowering
            .operation(CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR, node, &roles)?
            .set(CUDNN_ATTR_OPERATION_NORM_BWD_MODE, mode);
    }
    let roles = [
        ("x", CUDNN_ATTR_OPERATION_NORM_FWD_XDESC),
        ("scale", CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC),
        ("bias", CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC),
        ("epsilon", CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC),
        ("momentum", CUDNN_ATTR_OPERATION_NORM_FWD_EXP_AVG_FACTOR_DESC),
        ("running mean", CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_MEAN_DESC),
        ("running variance", CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_VAR_DESC),
        ("y", CUDNN_ATTR_OPERATION_NORM_FWD_YDESC),
        ("mean", CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC),
        ("inv_std", CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC),
        ("next mean", CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_MEAN_DESC),
        ("next variance", CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_VAR_DESC),
    ];
    let phase =
        if node.outputs.len() > 1 { CUDNN_NORM_FWD_TRAINING } else { CUDNN_NORM_FWD_INFERENCE };
    lowering
        .operation(CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR, node, &roles)?
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_MODE, mode)?
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_PHASE, phase)
}
