//! Which faults of single architectures and engines a pattern could meet.

use super::Options;
use super::expand::Expanded;
use crate::DataType::F32;
use crate::graph::{Op, Storage};
use crate::native::errata::Erratum::{self, *};
use crate::params::Direction;

pub(super) fn errata(expanded: &Expanded<'_>, options: &Options) -> Vec<Erratum> {
    let graph = expanded.source;
    let node = &graph.nodes[0];
    let (settings, shape) = match node.op {
        Op::Convolution(_, Direction::Forward) if options.deterministic => {
            return vec![StrayConvolution, UnsteadyConvolution];
        }
        Op::Convolution(..) => return vec![StrayConvolution],
        Op::Attention(settings, shape) | Op::AttentionBackward(settings, shape) => {
            (settings, shape)
        }
        _ => return Vec::new(),
    };
    let stored = |role| node.find(role).filter(|&id| graph.values[id].storage != Storage::Virtual);
    let forward = matches!(node.op, Op::Attention(..));
    // Padded tensors are shown as ragged too.
    let is_ragged = stored("q lengths").is_some();
    let is_fp8 = graph.spec(node.input(0)).data_type.is_fp8();
    let is_ordered = !forward && options.deterministic;
    let has_variant = settings.has_dropout() || stored("slopes").or(stored("dbias")).is_some();
    let sizes = [shape.head_size, shape.value_size];
    let exposure = [
        (RaggedAttention, is_ragged),
        (GradientsOfLargeHeads, !forward && sizes[0].max(sizes[1]) > 128 && sizes != [192, 128]),
        (DeterministicRaggedGradients, is_ordered && is_ragged),
        (DeterministicGradients, is_ordered),
        (DeterministicGradientsOfVariants, is_ordered && has_variant),
        (RaggedBiasGradient, is_ragged && stored("dbias").is_some()),
        (SequenceOfNoQueries, forward && is_ragged),
        (WideValues, forward && sizes[0] <= 128 && sizes[1] > 128),
        (DecodingWithLengths, forward && is_ragged && shape.queries == 1),
        (Fp8AttentionOfOneQuery, is_fp8 && shape.queries == 1),
        (Fp8AttentionInParts, is_fp8),
        (F32Bias, forward && stored("bias").is_some_and(|bias| graph.spec(bias).data_type == F32)),
    ];
    exposure.into_iter().filter_map(|(erratum, is_exposed)| is_exposed.then_some(erratum)).collect()
}
