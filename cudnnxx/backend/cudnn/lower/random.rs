//! Lowers random numbers.

use cudnn_sys::*;

use super::Lowering;
use crate::Result;
use crate::backend::cudnn::descriptor::Builder;
use crate::graph::Node;

pub(super) fn lower(lowering: &Lowering<'_>, node: &Node, probability: f64) -> Result<Builder> {
    let settings = Builder::new(CUDNN_BACKEND_RNG_DESCRIPTOR)?
        .set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_RNG_DISTRIBUTION_BERNOULLI)?
        .set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, probability)?;
    let roles = [
        ("seed", CUDNN_ATTR_OPERATION_RNG_SEED),
        ("offset", CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC),
        ("result", CUDNN_ATTR_OPERATION_RNG_YDESC),
    ];
    lowering
        .operation(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR, node, &roles)?
        .link(CUDNN_ATTR_OPERATION_RNG_DESC, &settings.finalize()?)
}
