//! Lowers random numbers.

use cudnn_sys::*;

use super::Lowering;
use crate::Result;
use crate::graph::{Distribution, Node};
use crate::plan::backend::Builder;

pub(super) fn lower(
    lowering: &Lowering<'_>,
    node: &Node,
    distribution: Distribution,
) -> Result<Builder> {
    let of_kind =
        |kind| Builder::new(CUDNN_BACKEND_RNG_DESCRIPTOR)?.set(CUDNN_ATTR_RNG_DISTRIBUTION, kind);
    let settings = match distribution {
        Distribution::Bernoulli(probability) => of_kind(CUDNN_RNG_DISTRIBUTION_BERNOULLI)?
            .set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, probability.get()),
        Distribution::Uniform(low, high) => of_kind(CUDNN_RNG_DISTRIBUTION_UNIFORM)?
            .set(CUDNN_ATTR_RNG_UNIFORM_DIST_MINIMUM, low.get())?
            .set(CUDNN_ATTR_RNG_UNIFORM_DIST_MAXIMUM, high.get()),
        Distribution::Normal(mean, deviation) => of_kind(CUDNN_RNG_DISTRIBUTION_NORMAL)?
            .set(CUDNN_ATTR_RNG_NORMAL_DIST_MEAN, mean.get())?
            .set(CUDNN_ATTR_RNG_NORMAL_DIST_STANDARD_DEVIATION, deviation.get()),
    };
    let roles = [
        ("seed", CUDNN_ATTR_OPERATION_RNG_SEED),
        ("offset", CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC),
        ("result", CUDNN_ATTR_OPERATION_RNG_YDESC),
    ];
    lowering
        .operation(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR, node, &roles)?
        .link(CUDNN_ATTR_OPERATION_RNG_DESC, &settings?.finalize()?)
}
