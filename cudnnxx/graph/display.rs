//! A graph as text, and as a drawing.

use std::fmt;

use super::{Graph, Op, Pass, Pointwise, Storage};

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = |id| format!("{}: {}", self.name(id), self.spec(id));
        for (id, value) in self.values.iter().enumerate() {
            if matches!(value.storage, Storage::Input | Storage::Scalar) {
                writeln!(f, "{}", typed(id))?;
            }
        }
        for node in &self.nodes {
            let outputs: Vec<_> = node.outputs.iter().map(|&(_, id)| typed(id)).collect();
            let inputs: Vec<_> = node.inputs.iter().map(|&(_, id)| self.name(id)).collect();
            writeln!(f, "{} = {}({})", outputs.join("; "), node.op, inputs.join(", "))?;
        }
        Ok(())
    }
}

impl Graph {
    /// The graph in Graphviz's DOT language. Intermediates are dashed.
    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph {\n");
        for (index, value) in self.values.iter().enumerate() {
            let name = value
                .name
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('&', "&amp;")
                .replace(char::is_control, " ");
            let (spec, style) =
                (value.spec, if value.storage == Storage::Virtual { "dashed" } else { "solid" });
            dot += &format!(
                "  v{index} [shape=box, style={style}, label=\"{name}\\n{} {:?}\"];\n",
                spec.data_type,
                spec.dims()
            );
        }
        for (number, node) in self.nodes.iter().enumerate() {
            dot += &format!("  n{number} [label=\"{}\"];\n", node.op);
            dot.extend(
                node.inputs
                    .iter()
                    .map(|(role, index)| format!("  v{index} -> n{number} [label=\"{role}\"];\n")),
            );
            dot.extend(node.outputs.iter().map(|(_, index)| format!("  n{number} -> v{index};\n")));
        }
        dot + "}\n"
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pointwise(Pointwise::Unary(op), _) => write!(f, "{op:?}"),
            Self::Pointwise(Pointwise::Binary(op), _) => write!(f, "{op:?}"),
            Self::Pointwise(Pointwise::Compare(op), _) => write!(f, "{op:?}"),
            Self::Pointwise(Pointwise::Activation(op), _) => write!(f, "{op:?}"),
            Self::Pointwise(Pointwise::ActivationBackward(op), _) => write!(f, "{op:?} backward"),
            Self::Pointwise(op, _) => write!(f, "{op:?}"),
            Self::Window(window) => write!(f, "{:?} window", window.fold),
            Self::Reduce(reduction) => write!(f, "{reduction:?}"),
            Self::Norm(norm) | Self::NormBackward(norm) => {
                write!(f, "{:?} {}", norm.kind, self.name())
            }
            Self::Pad(_, Pass::Backward)
            | Self::Take(_, Pass::Backward)
            | Self::Rotate(_, Pass::Backward)
            | Self::CrossEntropy(_, Pass::Backward)
            | Self::Resize(_, Pass::Backward)
            | Self::SampleGrid(_, Pass::Backward) => write!(f, "{} backward", self.name()),
            other => f.write_str(other.name()),
        }
    }
}
