//! Whether a call of attention gets a plan for its exact shape, or the one that serves every length.

use crate::backend::once::OnceCache;
use crate::compile::Purpose;
use crate::graph::Op;
use crate::launch::cache::DEFAULT_CAPACITY;
use crate::{Attention, DataType, Graph, Layout, Result};

/// Up to so many queries on more keys are a step of decoding, whose next shape is another.
const FEW_QUERIES: usize = 8;
/// What divides the lengths that people choose.
const ROUND: usize = 64;

/// All that decides an attention's plan, but its batch and its lengths.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Configuration {
    settings: Attention,
    /// The role and the type of each tensor, and the heads and the size of those that have tokens.
    tensors: Vec<(&'static str, DataType, Option<[usize; 2]>)>,
}

/// The layouts of `q`, `k` and `v` that each configuration has an exact plan for.
pub(super) struct FirstShapes(OnceCache<Configuration, [Layout; 3]>);

impl FirstShapes {
    pub fn new() -> Self {
        Self(OnceCache::new(DEFAULT_CAPACITY))
    }

    /// An exact plan is faster, so a configuration's first shape gets one: most models have no other.
    /// The shapes of prompts and of decoding never do.
    pub fn purpose(&self, graph: &Graph) -> Result<Purpose> {
        let node = graph.nodes.iter().find(|node| node.op.is_attention());
        let Some(node) = node else { return Ok(Purpose::Call) };
        let (Op::Attention(settings, shape) | Op::AttentionBackward(settings, shape)) = node.op
        else {
            return Ok(Purpose::Call);
        };
        let is_decoding = shape.queries <= FEW_QUERIES && shape.keys > shape.queries;
        let is_prompt =
            settings.causal.is_some() && (shape.queries % ROUND != 0 || shape.keys % ROUND != 0);
        if is_decoding || is_prompt {
            return Ok(Purpose::AnyLength);
        }
        let describe = |(role, id)| {
            let dims = graph.dims(id);
            (
                role,
                graph.spec(id).data_type,
                matches!(role, "q" | "k" | "v").then(|| [dims[1], dims[dims.len() - 1]]),
            )
        };
        let configuration =
            Configuration { settings, tensors: node.values().map(describe).collect() };
        let layouts = [0, 1, 2].map(|position| graph.spec(node.input(position)).layout);
        Ok(if self.0.get(configuration, || Ok(layouts))? == layouts {
            Purpose::Call
        } else {
            Purpose::AnyLength
        })
    }
}
