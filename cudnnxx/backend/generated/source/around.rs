//! Writes windows and gathers: reads at other positions than the result's.
//!
//! Their coordinates are the same for all the lanes of a slot, and each is checked before its read.

use super::{Writer, emit};
use crate::backend::generated::domain::Kind;
use crate::backend::generated::form::Form;
use crate::graph::{Fold, Id, Node, Op, Window, WindowAxis};

/// The most taps of a window that are unrolled, from its last side outwards. The rest stay loops.
const MOST_UNROLLED: usize = 16;

impl Writer<'_> {
    /// Loads `name` from a value at the coordinates `{letter}0`, `{letter}1` and so on, if they are `inside`.
    fn load_around(&mut self, name: &str, letter: char, position: usize, id: Id) {
        let Some(access) = self.domain.find(id, Kind::Around(position)) else { return };
        let mut offset = format!("here.at[{access}]");
        for (axis, &stride) in self.domain.accesses[access].steered.iter().enumerate() {
            offset = format!("moved({offset}, (Index){letter}{axis}, {})", self.size(stride));
        }
        let load =
            self.load(access, &offset, "Span{here.span.first, inside ? here.span.end : 0}", "V");
        emit!(self, "const auto {name} = {load};");
    }

    pub(super) fn gather(&mut self, position: usize, node: &Node, axes: &[usize]) {
        let id = node.result();
        emit!(
            self,
            "{} v{id}[V];\n{{\nconst int l = 0;\nbool inside = true;",
            self.graph.spec(id).data_type
        );
        for (at, &axis) in axes.iter().enumerate() {
            let extent = self.size(self.graph.dims(node.input(0))[axis]);
            emit!(self, "const auto i{at} = {};", self.lane_of(node.input(1 + at)));
            emit!(self, "inside &= i{at} >= 0 && (i64)i{at} < {extent};");
        }
        self.load_around("x", 'i', position, node.input(0));
        emit!(self, "EACH(l, V) v{id}[l] = x.get(l);\n}}");
    }

    /// Opens the loop over one side of the window of the result at `own`, in which `t{axis}` is the tap
    /// and `i{axis}` its coordinate. Gives the condition that both are in range.
    fn open_side(
        &mut self,
        node: &Node,
        window: &Window,
        axis: usize,
        own: &str,
        unrolls: bool,
    ) -> String {
        let WindowAxis { size, stride, padding } = window.axes[axis];
        let steps = steps(window, &window.axes[axis]);
        emit!(self, "#pragma unroll {}", if unrolls { steps } else { 1 });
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
        let extent = self.size(self.graph.dims(node.input(0))[2 + axis]);
        format!("t{axis} < {size} && i{axis} >= 0 && i{axis} < {extent}")
    }

    /// Leaves in `strip` the weighted sums of all the thread's slots. Each element is loaded once for them all.
    pub(super) fn strips(&mut self) {
        let Form::Strips(across) = self.shape.slot.form else { return };
        let mut nodes = self.graph.nodes.iter().enumerate();
        let Some((position, node @ Node { op: Op::Window(window), .. })) =
            nodes.find(|(_, node)| node.op.reads_around("x"))
        else {
            return;
        };
        let [x, weights] = [0, 1 + window.axes.len()].map(|at| node.input(at));
        let compute = self.graph.spec(x).data_type.computed();
        emit!(
            self,
            "{compute} strip[R][V] = {{}};\nif (places[0].span.end > 0) {{\nPlace here = places[0];\nif (FIT == WHOLE) here.span.end = V;"
        );
        let domain = self.domain;
        let own = |axis: usize| {
            format!("here.at[{}]", domain.find(node.input(1 + axis), Kind::Position).unwrap_or(0))
        };
        let is_along = |axis: &usize| domain.axis_of(node.input(1 + axis)) == Some(across);
        let along = (0..window.axes.len()).find(is_along).unwrap_or(0);
        for axis in (0..window.axes.len()).filter(|&axis| axis != along) {
            let inside =
                self.open_side(node, window, axis, &own(axis), window.axes[axis].size <= 3);
            emit!(self, "if (!({inside})) continue;");
        }

        // Element `j` of the strip is at `start + j`, and is tap `tap` of the window of slot `r`.
        let WindowAxis { size, stride, padding } = window.axes[along];
        let last = self.shape.slot.unroll - 1;
        let (start, count, tap) = if window.transposed {
            let first = (padding as i64 + stride as i64 - size as i64).div_euclid(stride as i64);
            let count = ((last + padding) / stride) as i64 - first + 1;
            (
                format!("{} / {stride} + {first}", own(along)),
                count as usize,
                format!("r + {padding} - (j + {first}) * {stride}"),
            )
        } else {
            (
                format!("{} * {stride} - {padding}", own(along)),
                last * stride + size,
                format!("j - r * {stride}"),
            )
        };
        let extent = self.size(self.graph.dims(x)[2 + along]);
        let inside = format!(
            "const Index i{along} = {start} + j;\nconst bool inside = i{along} >= 0 && i{along} < {extent};"
        );
        emit!(self, "Vector<{}, V> taps[{size}];", self.graph.spec(weights).data_type);
        emit!(self, "EACH(t{along}, {size}) {{\nconst bool inside = true;");
        self.load_around("weights", 't', position, weights);
        emit!(self, "taps[t{along}] = weights;\n}}");
        emit!(
            self,
            "Vector<{}, V> elements[{count}];\nEACH(j, {count}) {{\n{inside}",
            self.graph.spec(x).data_type
        );
        self.load_around("x", 'i', position, x);
        emit!(
            self,
            "elements[j] = x;\n}}\nEACH(j, {count}) {{\nEACH(r, R) {{\nconst Index tap = {tap};"
        );
        let term = format!("cast<{compute}>(elements[j].get(l)) * widen(taps[tap].get(l))");
        emit!(self, "if (tap >= 0 && tap < {size}) {{ EACH(l, V) strip[r][l] += {term}; }}");
        emit!(self, "{}", "}".repeat(window.axes.len() + 2));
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
        for (axis, side) in window.axes.iter().enumerate() {
            let own = format!("(Index){}", self.lane_of(node.input(1 + axis)));
            let steps = window.axes[axis..].iter().map(|side| steps(window, side));
            let unrolls = steps.fold(1, usize::saturating_mul) <= MOST_UNROLLED;
            inside.push(self.open_side(node, window, axis, &own, unrolls));
            tap = format!("({tap}) * {} + t{axis}", side.size);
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

/// How many elements one side of a window reads.
fn steps(window: &Window, side: &WindowAxis) -> usize {
    if window.transposed { side.size.div_ceil(side.stride) } else { side.size }
}
