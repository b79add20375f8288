//! Writes the weighted windows of neighbouring results, which share their loads.

use super::{Writer, emit};
use crate::backend::generated::domain::Kind;
use crate::backend::generated::form::Form;
use crate::graph::{Node, Op, Side, Sliding};

impl Writer<'_> {
    /// Leaves in `strip` the weighted sums of all the thread's slots. Each element is loaded once for them all.
    pub(super) fn strips(&mut self) {
        let Form::Strips(across) = self.shape.slot.form else { return };
        let mut nodes = self.graph.nodes.iter().enumerate();
        let Some((position, node @ Node { op: Op::Window(window), .. })) =
            nodes.find(|(_, node)| node.op.is_steered())
        else {
            return;
        };
        let [x, weights] = [0, 1 + window.sides.len()].map(|at| node.input(at));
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
        let along = (0..window.sides.len()).find(is_along).unwrap_or(0);
        for axis in (0..window.sides.len()).filter(|&axis| axis != along) {
            let inside =
                self.open_side(node, window, axis, &own(axis), window.steps(axis, axis + 1) <= 3);
            emit!(self, "if (!({inside})) continue;");
        }

        // Element `j` of the strip is at `start + j`, and is tap `tap` of the window of slot `r`.
        let Side::Sliding(Sliding { size, stride, padding, .. }) = window.sides[along] else {
            return;
        };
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
        emit!(self, "{}", "}".repeat(window.sides.len() + 2));
    }
}
