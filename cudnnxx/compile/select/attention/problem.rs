//! One attention that is being rewritten.

use crate::compile::build::Builder;
use crate::graph::{Id, Node, Op, RAGGED_ROLES};
use crate::params::{AttentionShape, Diagonal};
use crate::{Attention, Error, Result};

/// One attention, in either direction. Its scale is set.
#[derive(Clone)]
pub(super) struct Problem {
    /// Its operation is out of date.
    pub node: Node,
    pub settings: Attention,
    pub shape: AttentionShape,
    pub backward: bool,
}

impl Problem {
    /// What the node has for each head becomes `[1, heads, 1, 1]`, in the type of the scores.
    pub fn of(b: &mut Builder, node: Node) -> Result<Self> {
        let (Op::Attention(settings, shape) | Op::AttentionBackward(settings, shape)) = node.op
        else {
            return Err(Error::invalid("plan", "internal error: it is not attention"));
        };
        let settings = settings.scale(settings.scale_for(&shape));
        let computed = b.data_type(node.input(0)).computed();
        let backward = matches!(node.op, Op::AttentionBackward(..));
        let mut problem = Self { backward, node, settings, shape };
        for role in ["slopes", "sinks"] {
            problem.change(role, |numbers| {
                let numbers = b.cast(numbers, computed)?;
                b.reshape(numbers, &[1, shape.heads, 1, 1])
            })?;
        }
        // No flash kernel has the other diagonal with a bias, slopes or dropout.
        let needs_top_left = problem.has("bias") || problem.has("slopes") || settings.has_dropout();
        if needs_top_left && shape.queries == shape.keys && !problem.has("q lengths") {
            problem.settings.causal = settings.causal.and(Some(Diagonal::TopLeft));
        }
        Ok(problem)
    }

    /// Drops the parts of the mask that hide nothing at this shape.
    pub fn simplify_mask(&mut self) {
        let longest = self.shape.queries.max(self.shape.keys);
        let is_last_query = self.shape.queries == 1 && !self.has("slopes");
        let settings = &mut self.settings;
        settings.window = settings.window.filter(|&window| window < longest);
        settings.ahead = settings.ahead.min(longest);
        if is_last_query && settings.causal == Some(Diagonal::BottomRight) {
            settings.ahead = 0;
            settings.causal = settings.causal.filter(|_| settings.window.is_some());
        }
    }

    pub fn to_node(&self) -> Node {
        let op = if self.backward { Op::AttentionBackward } else { Op::Attention };
        Node { op: op(self.settings, self.shape), ..self.node.clone() }
    }

    pub fn find(&self, role: &str) -> Option<Id> {
        self.node.find(role)
    }

    pub fn has(&self, role: &str) -> bool {
        self.find(role).is_some()
    }

    /// A tensor that this direction always has.
    pub fn tensor(&self, role: &str) -> Id {
        self.find(role).unwrap_or(self.node.input(0))
    }

    pub fn scale(&self) -> f64 {
        self.settings.scale_for(&self.shape)
    }

    pub fn is_ragged(&self) -> bool {
        RAGGED_ROLES.iter().any(|(_, offsets, _)| self.has(offsets))
    }

    /// How many keys a page has, if there are pages.
    pub fn page_size(&self, b: &Builder) -> Option<usize> {
        self.has("pages").then(|| b.dims(self.tensor("k"))[2])
    }

    /// Changes the input in `role`, if there is one.
    pub fn change(&mut self, role: &str, change: impl FnOnce(Id) -> Result<Id>) -> Result<()> {
        if let Some((_, id)) = self.node.inputs.iter_mut().find(|(known, _)| *known == role) {
            *id = change(*id)?;
        }
        Ok(())
    }

    /// Takes away the inputs and the outputs in `roles`.
    pub fn remove(&mut self, roles: &[&str]) {
        self.node.inputs.retain(|(role, _)| !roles.contains(role));
        self.node.outputs.retain(|(role, _)| !roles.contains(role));
    }
}

/// Whether a tensor's last dim is the head size, or the value size, or neither.
pub(super) fn size_of(role: &str, [head_size, value_size]: [usize; 2]) -> Option<usize> {
    match role {
        "q" | "k" | "dq" | "dk" => Some(head_size),
        "v" | "o" | "do" | "dv" => Some(value_size),
        _ => None,
    }
}
