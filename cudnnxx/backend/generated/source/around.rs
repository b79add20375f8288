//! Writes windows, gathers and scatters: accesses at other positions than the thread's own.
//!
//! Their coordinates are the same for all the lanes of a slot, and each is checked before it is used.

use super::{Writer, emit};
use crate::backend::generated::domain::Kind;
use crate::graph::{Fold, Id, Node, Op, Side, Window};

/// The most taps of a window that are unrolled, from its last side outwards. The rest stay loops.
const MOST_UNROLLED: usize = 16;

impl Writer<'_> {
    /// The expression of an access's offset at the coordinates `{letter}0`, `{letter}1` and so on.
    fn offset_around(&mut self, access: usize, letter: char) -> String {
        let mut offset = format!("here.at[{access}]");
        for (axis, &stride) in self.domain.accesses[access].steered.iter().enumerate() {
            offset = format!("moved({offset}, (Index){letter}{axis}, {})", self.size(stride));
        }
        offset
    }

    /// Loads `name` from a value at such coordinates, if they are `inside`.
    pub(super) fn load_around(&mut self, name: &str, letter: char, position: usize, id: Id) {
        let Some(access) = self.domain.find(id, Kind::Around(position)) else { return };
        let offset = self.offset_around(access, letter);
        let load =
            self.load(access, &offset, "Span{here.span.first, inside ? here.span.end : 0}", "V");
        emit!(self, "const auto {name} = {load};");
    }

    /// Opens a scope with a gather's or a scatter's coordinates, and whether they are `inside` of `target`.
    fn open_indices(&mut self, node: &Node, target: Id) {
        let (Op::Gather(axes) | Op::Scatter { axes, .. }) = &node.op else { return };
        emit!(self, "{{\nconst int l = 0;\nbool inside = true;");
        for (at, &axis) in axes.iter().enumerate() {
            let extent = self.size(self.graph.dims(target)[axis]);
            emit!(self, "const auto i{at} = {};", self.lane_of(node.input(1 + at)));
            emit!(self, "inside &= i{at} >= 0 && (i64)i{at} < {extent};");
        }
    }

    pub(super) fn gather(&mut self, position: usize, node: &Node) {
        let id = node.result();
        emit!(self, "{} v{id}[V];", self.graph.spec(id).data_type);
        self.open_indices(node, node.input(0));
        self.load_around("x", 'i', position, node.input(0));
        emit!(self, "EACH(l, V) v{id}[l] = x.get(l);\n}}");
    }

    pub(super) fn scatter(&mut self, position: usize, node: &Node, adds: bool) {
        let id = node.result();
        let Some(access) = self.domain.find(id, Kind::Around(position)) else { return };
        self.define(id, "V", &self.lane_of(node.input(0)));
        self.open_indices(node, id);
        let offset = self.offset_around(access, 'i');
        emit!(self, "Place there = here;\nthere.at[{access}] = {offset};");
        let write = match adds {
            true => format!("add_atomically(p{id} + there.at[{access}], v{id}[0])"),
            false => self.store(access, "there", "V"),
        };
        emit!(self, "if (inside && there.span.end > 0) {write};\n}}");
    }

    pub(super) fn window(&mut self, position: usize, node: &Node, window: &Window) {
        let id = node.result();
        let element = self.graph.spec(id).data_type;
        let source = self.graph.spec(node.input(0)).data_type;
        let picks = matches!(window.fold, Fold::Max | Fold::ArgMax);
        let compute = if picks && source.is_integer() { source } else { source.computed() };
        emit!(self, "{element} v{id}[V];\n{{\nconst int l = 0;");
        emit!(self, "{compute} folded[V] = {{}};\nIndex chosen[V] = {{}}, count = 0;");
        let mut tap = String::from("0");
        let mut inside = Vec::new();
        let mut weight = String::from("1");
        for (axis, side) in window.sides.iter().enumerate() {
            let own = format!("(Index){}", self.lane_of(node.input(1 + axis)));
            let unrolls = window.steps(axis, window.sides.len()) <= MOST_UNROLLED;
            inside.push(self.open_side(node, window, axis, &own, unrolls));
            match side {
                Side::Sampled(_) => weight += &format!(" * w{axis}"),
                Side::Sliding(side) if !window.indexes_image => {
                    tap = format!("({tap}) * {} + t{axis}", side.size)
                }
                _ => {
                    let (image, at) = if window.transposed {
                        (id, own)
                    } else {
                        (node.input(0), format!("i{axis}"))
                    };
                    tap = format!(
                        "moved({at}, (Index){tap}, {})",
                        self.size(self.graph.dims(image)[2 + axis])
                    );
                }
            }
        }
        emit!(self, "const bool inside = {};\nconst Index tap = {tap};", inside.join(" && "));
        emit!(self, "const {} weight = {weight};", source.computed());
        self.load_around("x", 'i', position, node.input(0));
        for &(role, id) in &node.inputs[1 + window.sides.len()..] {
            self.load_around(role, if role == "weights" { 't' } else { 'i' }, position, id);
        }
        let fold = match window.fold {
            Fold::Sum | Fold::Mean => "folded[l] += a * weight",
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
        emit!(self, "{}", "}".repeat(window.sides.len()));
        // A dilated window can miss the image.
        let result = match window.fold {
            Fold::Mean => "folded[l] / count".into(),
            Fold::Max => format!("count == 0 ? cast<{compute}>(-infinity()) : folded[l]"),
            Fold::ArgMax => "count == 0 ? -1 : chosen[l]".into(),
            _ => "folded[l]".into(),
        };
        emit!(self, "EACH(l, V) v{id}[l] = cast<{element}>({result});\n}}");
    }
}
