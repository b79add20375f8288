//! Writes the loops over the sides of a window.

use super::{Writer, emit};
use crate::graph::{Node, Sampled, Side, Sliding, Window};

impl Writer<'_> {
    /// Opens the loop over one side of the window of the result at `own`, and gives the condition that
    /// the element counts. In it, `i{axis}` is the element's coordinate, `t{axis}` its place in a
    /// sliding window, and `w{axis}` its weight in a sampled one.
    pub(super) fn open_side(
        &mut self,
        node: &Node,
        window: &Window,
        axis: usize,
        own: &str,
        unrolls: bool,
    ) -> String {
        let extent = self.size(self.graph.dims(node.input(0))[2 + axis]);
        let steps = window.steps(axis, axis + 1);
        let pragma = format!("#pragma unroll {}", if unrolls { steps } else { 1 });
        let counted = format!("{pragma}\nfor (Index j{axis} = 0; j{axis} < {steps}; ++j{axis}) {{");
        let between = |first: &str, end: &str| {
            format!(
                "{pragma}\nfor (Index i{axis} = {first}, end{axis} = {end}; i{axis} < end{axis}; ++i{axis}) {{"
            )
        };
        match window.sides[axis] {
            Side::Sliding(Sliding { size, stride, padding, dilation }) => {
                let (i, t, j) = (format!("i{axis}"), format!("t{axis}"), format!("j{axis}"));
                let mut inside = format!("{t} < {size} && {i} >= 0 && {i} < {extent}");
                let place = match window.transposed {
                    false => {
                        format!("{t} = {j}, {i} = {own} * {stride} - {padding} + {t} * {dilation}")
                    }
                    true if dilation == 1 => format!(
                        "{i} = ({own} + {padding}) / {stride} - {j}, {t} = {own} + {padding} - {i} * {stride}"
                    ),
                    true => {
                        inside += &format!(" && {i} * {stride} == start{axis}");
                        format!(
                            "{t} = {j}, start{axis} = {own} + {padding} - {t} * {dilation}, {i} = start{axis} / {stride}"
                        )
                    }
                };
                emit!(self, "{counted}\nconst Index {place};");
                inside
            }
            // The windows that cover an element follow the same rule as the elements of a window.
            Side::Adaptive => {
                let count = self.size(self.graph.dims(node.result())[2 + axis]);
                let end = format!("(({own} + 1) * {extent} + {count} - 1) / {count}");
                emit!(self, "{}", between(&format!("{own} * {extent} / {count}"), &end));
                "true".into()
            }
            Side::Sampled(Sampled { taps, before, after, precision, .. }) => {
                let scale = format!("scale{}_{axis}", node.result());
                let [before, after] =
                    [before, after].map(|number| format!("({precision}){number:?}"));
                let around = |at: &str| {
                    format!(
                        "const Taps<{taps}, {precision}, Index> taps{axis}(({at} + {before}) * {scale} + {after});"
                    )
                };
                if window.transposed {
                    // The margin is more than the rounding errors, and the weights find what it lets in.
                    let count = self.size(self.graph.dims(node.result())[2 + axis]);
                    let reaching = |distance: &str, margin: f64| {
                        format!(
                            "first_from(({own} {distance} - {after}) / {scale} - {before} + ({precision}){margin:?}, {extent})"
                        )
                    };
                    let first =
                        format!("{own} == 0 ? 0 : {}", reaching(&format!("- {}", taps / 2), -0.01));
                    let end = format!(
                        "{own} == {count} - 1 ? {extent} : {}",
                        reaching(&format!("+ {}", taps.div_ceil(2)), 0.01)
                    );
                    emit!(self, "{}\n{}", between(&first, &end), around(&format!("i{axis}")));
                    emit!(
                        self,
                        "const auto w{axis} = taps{axis}.weight_on({own}, {count});\nif (w{axis} == 0) continue;"
                    );
                    return "true".into();
                }
                emit!(self, "{counted}\n{}", around(own));
                emit!(self, "const Index i{axis} = taps{axis}.at(j{axis}, {extent});");
                emit!(self, "const auto w{axis} = taps{axis}.weight(j{axis});");
                format!("w{axis} != 0")
            }
        }
    }
}
