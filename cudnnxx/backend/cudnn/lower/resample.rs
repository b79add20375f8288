//! Lowers pooling and upsampling.

use cudnn_sys::*;

use super::Lowering;
use crate::backend::cudnn::descriptor::Builder;
use crate::data::sizes::narrow_all;
use crate::graph::{Node, Op};
use crate::native::ffi::raw_data_type;
use crate::params::PoolingMode;
use crate::{Pooling, Result};

pub(super) fn pool(lowering: &Lowering<'_>, node: &Node, pooling: &Pooling) -> Result<Builder> {
    pooling.expect_classic()?;
    let (pooling, rank) = match pooling.checked_size()?.len() {
        1 => (pooling.lifted(), 2),
        rank => (*pooling, rank),
    };
    let modes = match pooling.mode {
        PoolingMode::Max | PoolingMode::MaxDeterministic => {
            (CUDNN_RESAMPLE_MAXPOOL, CUDNN_NEG_INF_PAD)
        }
        PoolingMode::Average => (CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING, CUDNN_ZERO_PAD),
        PoolingMode::AverageExcludingPadding => {
            (CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING, CUDNN_ZERO_PAD)
        }
    };
    let sizes = [pooling.size, pooling.window.stride, pooling.window.before, pooling.window.after];
    resample(lowering, node, modes, sizes.each_ref().map(|sizes| sizes.get(rank)), 1)
}

pub(super) fn upsample(lowering: &Lowering<'_>, node: &Node) -> Result<Builder> {
    // A window of 2 and a stride of a half, padded by a half before and 1 after.
    resample(
        lowering,
        node,
        (CUDNN_RESAMPLE_BILINEAR, CUDNN_EDGE_VAL_PAD),
        [&[4; 2], &[1; 2], &[1; 2], &[2; 2]],
        2,
    )
}

/// `sizes` are the window, the stride and the padding on each side, over `denominator`.
fn resample(
    lowering: &Lowering<'_>,
    node: &Node,
    (mode, padding): (cudnnResampleMode_t, cudnnPaddingMode_t),
    sizes: [&[usize]; 4],
    denominator: i64,
) -> Result<Builder> {
    let mut settings = Builder::new(CUDNN_BACKEND_RESAMPLE_DESCRIPTOR)?
        .set(CUDNN_ATTR_RESAMPLE_MODE, mode)?
        .set(
            CUDNN_ATTR_RESAMPLE_COMP_TYPE,
            raw_data_type(lowering.spec(node.inputs[0]).data_type.accumulator()),
        )?
        .set(CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN)?
        .set(CUDNN_ATTR_RESAMPLE_PADDING_MODE, padding)?
        .set_sizes(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, &[sizes[0].len()])?;
    let attributes = [
        CUDNN_ATTR_RESAMPLE_WINDOW_DIMS,
        CUDNN_ATTR_RESAMPLE_STRIDES,
        CUDNN_ATTR_RESAMPLE_PRE_PADDINGS,
        CUDNN_ATTR_RESAMPLE_POST_PADDINGS,
    ];
    for (attribute, sizes) in attributes.into_iter().zip(sizes) {
        let fraction = |numerator: i64| match numerator % denominator {
            0 => cudnnFraction_t { numerator: numerator / denominator, denominator: 1 },
            _ => cudnnFraction_t { numerator, denominator },
        };
        settings = settings.set_all(
            attribute,
            &narrow_all("pooling", sizes)?.into_iter().map(fraction).collect::<Vec<_>>(),
        )?;
    }
    let (kind, [description, alpha, beta], roles) = match node.op {
        Op::PoolBackward(_) => (
            CUDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DESC,
                CUDNN_ATTR_OPERATION_RESAMPLE_BWD_ALPHA,
                CUDNN_ATTR_OPERATION_RESAMPLE_BWD_BETA,
            ],
            [
                ("dy", CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DYDESC),
                ("indices", CUDNN_ATTR_OPERATION_RESAMPLE_BWD_IDXDESC),
                ("result", CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DXDESC),
            ],
        ),
        _ => (
            CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC,
                CUDNN_ATTR_OPERATION_RESAMPLE_FWD_ALPHA,
                CUDNN_ATTR_OPERATION_RESAMPLE_FWD_BETA,
            ],
            [
                ("x", CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC),
                ("indices", CUDNN_ATTR_OPERATION_RESAMPLE_FWD_IDXDESC),
                ("result", CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC),
            ],
        ),
    };
    lowering
        .operation(kind, node, &roles)?
        .link(description, &settings.finalize()?)?
        .set(alpha, 1f64)?
        .set(beta, 0f64)
}
