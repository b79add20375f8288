//! A graph as text.

use std::fmt;

use super::{Graph, Op, Storage};

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for value in self.values.iter().filter(|value| value.storage == Storage::Input) {
            writeln!(f, "{}: {}", value.name, value.spec)?;
        }
        for node in &self.nodes {
            let outputs = node.outputs.iter().map(|(_, index)| &self.values[*index]);
            let outputs: Vec<_> =
                outputs.map(|value| format!("{}: {}", value.name, value.spec)).collect();
            let inputs: Vec<_> =
                node.inputs.iter().map(|(_, index)| &*self.values[*index].name).collect();
            writeln!(f, "{} = {}({})", outputs.join("; "), node.op, inputs.join(", "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pointwise(super::Pointwise::Unary(op)) => write!(f, "{op:?}"),
            Self::Pointwise(super::Pointwise::Binary(op)) => write!(f, "{op:?}"),
            Self::Pointwise(super::Pointwise::Activation(op)) => write!(f, "{op:?}"),
            other => f.write_str(other.name()),
        }
    }
}
