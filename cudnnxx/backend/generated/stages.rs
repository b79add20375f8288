//! In which of a kernel's passes over its elements each value is computed.

use super::domain::Domain;
use crate::Graph;
use crate::graph::{Id, Storage};

/// Pass `s` has the results of the reductions of the passes before it.
pub(super) struct Stages {
    /// For each value, the first pass that can have it.
    pub ready: Vec<usize>,
    /// For each value, whether it is computed once for each group, between the passes.
    pub per_group: Vec<bool>,
    /// How many passes end in reductions.
    pub count: usize,
    /// For each pass, the values that it needs for each element.
    pub needs: Vec<Vec<bool>>,
}

impl Stages {
    pub fn of(graph: &Graph, domain: &Domain) -> Self {
        let mut ready = vec![0; graph.values.len()];
        for node in &graph.nodes {
            let inputs = node.inputs.iter().map(|&(_, id)| ready[id]).max().unwrap_or(0);
            let stage = inputs + usize::from(node.op.is_reduction());
            node.outputs.iter().for_each(|&(_, id)| ready[id] = stage);
        }
        let per_group = graph.values.iter().map(|value| domain.is_per_group(value.spec.dims()));
        let count = ready.iter().copied().max().unwrap_or(0);
        let mut stages = Self { ready, per_group: per_group.collect(), count, needs: Vec::new() };
        stages.needs = (0..=count).map(|stage| stages.needed_in(graph, stage)).collect();
        stages.needs.pop_if(|last| !last.contains(&true));
        stages
    }

    /// Whether pass `stage` writes this value to memory.
    pub fn stores(&self, graph: &Graph, id: Id, stage: usize) -> bool {
        graph.values[id].storage == Storage::Output
            && !self.per_group[id]
            && self.ready[id] == stage
    }

    /// Whether the first pass and a later one both need this value.
    pub fn reads_again(&self, id: Id) -> bool {
        self.needs[0][id] && self.needs[1..].iter().any(|needs| needs[id])
    }

    fn needed_in(&self, graph: &Graph, stage: usize) -> Vec<bool> {
        let mut needed: Vec<_> =
            (0..graph.values.len()).map(|id| self.stores(graph, id, stage)).collect();
        for node in graph.nodes.iter().rev() {
            let result = node.result();
            if needed[result] || (node.op.is_reduction() && self.ready[result] == stage + 1) {
                for &(role, id) in &node.inputs {
                    let is_number = graph.values[id].is_by_value();
                    needed[id] |= !self.per_group[id] && !is_number && !node.op.reads_around(role);
                }
            }
        }
        needed
    }
}
