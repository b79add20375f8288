//! Writes windows and gathers: reads at other positions than the result's.
//!
//! Their coordinates are the same for all the lanes of a slot, and each is checked before its read.

use super::{Writer, emit};
use crate::backend::generated::domain::Kind;
use crate::graph::{Fold, Id, Node, Window, WindowAxis};

/// The most taps of a window that are unrolled, from its last side outwards. The rest stay loops.
const MOST_UNROLLED: usize = 16;

impl Writer<'_> {
    /// Loads `name` from a value at the coordinates `{letter}0`, `{letter}1` and so on, if they are `inside`.
    fn load_around(&mut self, name: &str, letter: char, position: usize, id: Id) {
        let Some(access) = self.domain.find(id, Kind::Around(position)) else { return };
        let mut offset = String::from("0");
        for (axis, &stride) in self.domain.accesses[access].steered.iter().enumerate() {
            offset += &format!(" + (Index){letter}{axis} * {}", self.size(stride));
        }
        let offset = format!("here.at[{access}] + (inside ? {offset} : 0)");
        let load =
            self.load(access, &offset, "Span{here.span.first, inside ? here.span.end : 0}", "V");
        emit!(self, "const auto {name} = {load};");
    }

    pub(super) fn gather(&mut self, position: usize, node: &Node, axis: usize) {
        let id = node.result();
        let extent = self.size(self.graph.dims(node.input(0))[axis]);
        emit!(self, "{} v{id}[V];\n{{\nconst int l = 0;", self.graph.spec(id).data_type);
        emit!(self, "const i64 i0 = {};", self.lane_of(node.input(1)));
        emit!(self, "const bool inside = i0 >= 0 && i0 < {extent};");
        self.load_around("x", 'i', position, node.input(0));
        emit!(self, "EACH(l, V) v{id}[l] = x.get(l);\n}}");
    }

    pub(super) fn window(&mut self, position: usize, node: &Node, window: &Window) {
        let id = node.result();
        let element = self.graph.spec(id).data_type;
        let source = self.graph.spec(node.input(0));
        let picks = matches!(window.fold, Fold::Max | Fold::ArgMax);
        let compute = if picks && source.data_type.is_integer() {
            source.data_type
        } else {
            source.data_type.computed()
        };
        emit!(self, "{element} v{id}[V];\n{{\nconst int l = 0;");
        emit!(self, "{compute} folded[V] = {{}};\nIndex chosen[V] = {{}}, count = 0;");
        let mut tap = String::from("0");
        let mut inside = Vec::new();
        for (axis, &WindowAxis { size, stride, padding }) in window.axes.iter().enumerate() {
            let own = format!("(Index){}", self.lane_of(node.input(1 + axis)));
            let steps_of = |side: &WindowAxis| {
                if window.transposed { side.size.div_ceil(side.stride) } else { side.size }
            };
            let steps = steps_of(&window.axes[axis]);
            let unrolled = window.axes[axis..].iter().map(steps_of).fold(1, usize::saturating_mul);
            emit!(self, "#pragma unroll {}", if unrolled <= MOST_UNROLLED { steps } else { 1 });
            emit!(self, "for (Index j{axis} = 0; j{axis} < {steps}; ++j{axis}) {{");
            if window.transposed {
                emit!(self, "const Index i{axis} = ({own} + {padding}) / {stride} - j{axis};");
                emit!(self, "const Index t{axis} = {own} + {padding} - i{axis} * {stride};");
            } else {
                emit!(
                    self,
                    "const Index t{axis} = j{axis}, i{axis} = {own} * {stride} - {padding} + t{axis};"
                );
            }
            let extent = self.size(source.dims()[2 + axis]);
            inside.push(format!("t{axis} < {size} && i{axis} >= 0 && i{axis} < {extent}"));
            tap = format!("({tap}) * {size} + t{axis}");
        }
        emit!(self, "const bool inside = {};\nconst Index tap = {tap};", inside.join(" && "));
        self.load_around("x", 'i', position, node.input(0));
        for &(role, id) in &node.inputs[1 + window.axes.len()..] {
            self.load_around(role, if role == "weights" { 't' } else { 'i' }, position, id);
        }
        let fold = match window.fold {
            Fold::Sum | Fold::Mean => "folded[l] += a",
            Fold::WeightedSum => "folded[l] += a * widen(weights.get(l))",
            Fold::SumOfChosen => "if (indices.get(l) == tap) folded[l] += a",
            Fold::Max => "if (inside) folded[l] = count == 0 ? a : larger(folded[l], a)",
            Fold::ArgMax => {
                "if (inside && (count == 0 || a > folded[l] || a != a)) folded[l] = a, chosen[l] = tap"
            }
        };
        emit!(
            self,
            "EACH(l, V) {{ const auto a = cast<{compute}>(x.get(l)); {fold}; }}\ncount += inside;"
        );
        emit!(self, "{}", "}".repeat(window.axes.len()));
        let result = match window.fold {
            Fold::Mean => "folded[l] / count",
            Fold::ArgMax => "chosen[l]",
            _ => "folded[l]",
        };
        emit!(self, "EACH(l, V) v{id}[l] = cast<{element}>({result});\n}}");
    }
}
