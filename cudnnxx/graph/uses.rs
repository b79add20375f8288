//! Which nodes make and read each value.

use smallvec::SmallVec;

use super::{Graph, Id, Storage};

/// Nodes are given by their positions in the graph that this was made from.
pub(crate) struct Uses {
    producers: Vec<Option<usize>>,
    /// A node that reads a value twice is there twice.
    readers: Vec<SmallVec<[usize; 2]>>,
    is_output: Vec<bool>,
}

impl Uses {
    pub fn of(graph: &Graph) -> Self {
        let mut uses = Self {
            producers: vec![None; graph.values.len()],
            readers: vec![SmallVec::new(); graph.values.len()],
            is_output: graph.values.iter().map(|value| value.storage == Storage::Output).collect(),
        };
        for (position, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|&(_, id)| uses.readers[id].push(position));
            node.outputs.iter().for_each(|&(_, id)| uses.producers[id] = Some(position));
        }
        uses
    }

    /// None for an input, and for a value that was added later.
    pub fn producer(&self, id: Id) -> Option<usize> {
        self.producers.get(id).copied().flatten()
    }

    pub fn readers(&self, id: Id) -> &[usize] {
        &self.readers[id]
    }

    /// The node that reads a value, if nothing else can see it.
    pub fn only_reader(&self, id: Id) -> Option<usize> {
        match *self.readers(id) {
            [reader] if !self.is_output[id] => Some(reader),
            _ => None,
        }
    }

    pub fn is_used(&self, id: Id) -> bool {
        self.is_output[id] || !self.readers[id].is_empty()
    }
}
