//! Rebuilds a graph's operations, one old node at a time. Values keep their indices.

mod arithmetic;
mod steered;
mod views;

use crate::graph::{Id, Node, Op, Storage, Uses};
use crate::layout::Dims;
use crate::{DataType, Graph, Result, TensorSpec};

pub(super) struct Builder {
    pub graph: Graph,
    /// Those of the old nodes.
    pub uses: Uses,
    /// For each old value, the one that stands for it.
    replaced: Vec<Id>,
}

impl Builder {
    /// A builder with the values of `graph` and no operations, and the old operations.
    pub fn start(mut graph: Graph) -> (Self, Vec<Node>) {
        let uses = Uses::of(&graph);
        let nodes = std::mem::take(&mut graph.nodes);
        (Self { replaced: (0..graph.values.len()).collect(), graph, uses }, nodes)
    }

    pub fn finish(self) -> Graph {
        self.graph
    }

    pub fn spec(&self, id: Id) -> TensorSpec {
        *self.graph.spec(id)
    }

    pub fn dims(&self, id: Id) -> Dims {
        self.graph.dims(id).into()
    }

    pub fn len(&self, id: Id) -> usize {
        self.graph.spec(id).layout.len()
    }

    pub fn is_empty(&self, id: Id) -> bool {
        self.len(id) == 0
    }

    pub fn data_type(&self, id: Id) -> DataType {
        self.graph.spec(id).data_type
    }

    pub fn storage(&self, id: Id) -> Storage {
        self.graph.values[id].storage
    }

    /// The value that stands for `id`.
    pub fn resolve(&self, id: Id) -> Id {
        self.replaced.get(id).copied().unwrap_or(id)
    }

    /// Has later nodes read `new` in place of `old`. Its layout may differ, and its type be wider.
    pub fn replace(&mut self, old: Id, new: Id) {
        self.replaced[old] = new;
    }

    /// [`replace`](Self::replace), if `node` has a result in `role` that is read.
    pub fn replace_role(
        &mut self,
        node: &Node,
        role: &str,
        new: impl FnOnce(&mut Self) -> Result<Id>,
    ) -> Result<()> {
        if let Some(old) = node.find(role).filter(|&id| self.uses.is_used(id) && !self.is_empty(id))
        {
            let new = new(self)?;
            self.replace(old, new);
        }
        Ok(())
    }

    /// An old node, reading what now stands for its inputs, in the form that it needs them.
    pub fn resolved(&mut self, node: &Node) -> Result<Node> {
        let mut node = node.clone();
        for (_, id) in &mut node.inputs {
            let old = self.spec(*id);
            let new = self.resolve(*id);
            *id = match &node.op {
                _ if new == *id => new,
                Op::Call(_) => self.fit(new, old),
                op if op.is_product() || op.is_attention() => self.cast(new, old.data_type)?,
                _ => new,
            };
        }
        Ok(node)
    }

    /// Adds an old node again.
    pub fn keep(&mut self, node: &Node) -> Result<()> {
        let node = self.resolved(node)?;
        match node.op {
            _ if node.op.is_view() => self.keep_view(node),
            _ => {
                self.graph.nodes.push(node);
                Ok(())
            }
        }
    }

    /// A new intermediate, which nothing makes yet.
    pub fn value(&mut self, spec: TensorSpec) -> Id {
        self.graph.push_value("", spec, Storage::Virtual).index
    }

    /// Adds an operation with one new result.
    pub fn push(&mut self, op: Op, inputs: &[(&'static str, Id)], spec: TensorSpec) -> Id {
        let result = self.value(spec);
        self.push_into(op, inputs, result);
        result
    }

    fn push_into(&mut self, op: Op, inputs: &[(&'static str, Id)], result: Id) {
        self.graph.nodes.push(Node {
            op,
            inputs: inputs.to_vec(),
            outputs: vec![("result", result)],
        });
    }
}
