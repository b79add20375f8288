//! Writes partial sums: the threads of a row go on to other rows, and sum what they see in each column.

use super::{Writer, emit};
use crate::backend::generated::domain::parts;
use crate::graph::{Node, Op};

impl<'a> Writer<'a> {
    fn partial_sums(&self) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.graph.nodes.iter().filter(|node| node.op == Op::PartialSums)
    }

    /// Opens the loop over the thread's rows, in which `group` moves on.
    pub(super) fn start_partial_sums(&mut self) {
        let Some(parts) = parts(self.graph) else { return };
        for node in self.partial_sums() {
            emit!(
                self,
                "{} sums{}[R][V] = {{}};",
                self.graph.spec(node.result()).data_type,
                node.result()
            );
        }
        let [parts, turns] =
            [parts, self.shape.groups().div_ceil(parts)].map(|size| self.size(size));
        emit!(self, "const Index part = group, parts = {parts};");
        emit!(self, "if (part >= parts) group = groups;");
        emit!(
            self,
            "for (Index turn = 0; turn < {turns}; ++turn, group = smaller(group + parts, groups)) {{"
        );
    }

    /// Has the cache fetch the next row, because few blocks run beside this one.
    pub(super) fn prefetch_next_turn(&mut self) {
        if parts(self.graph).is_none() {
            return;
        }
        emit!(self, "if (group + parts < groups) {{\nPlace place = {{{{0, K}}}};");
        self.advance(&self.shape.outer, "group + parts", "true");
        for (index, access) in self.domain.streamed_inputs() {
            let offset =
                format!("(place.at[{index}] + (places[r].at[{index}] - home.at[{index}]))");
            emit!(
                self,
                "EACH(r, R) if (places[r].span.end > 0) prefetch(p{} + {offset});",
                access.value
            );
        }
        emit!(self, "}}");
    }

    pub(super) fn add_to_partial_sums(&mut self, node: &Node) {
        let term = format!(
            "cast<{}>({})",
            self.graph.spec(node.result()).data_type,
            self.lane_of(node.input(0))
        );
        emit!(
            self,
            "if (here.span.end > 0) {{ EACH(l, V) sums{}[r][l] += {term}; }}",
            node.result()
        );
    }

    pub(super) fn end_partial_sums(&mut self) {
        if parts(self.graph).is_none() {
            return;
        }
        let length = self.size(self.domain.innermost().extent);
        emit!(self, "}}\nEACH(r, R) {{\nconst int column = (lane + r * lanes) * V;");
        emit!(self, "const Span span = {{0, part < parts ? (int){length} - column : 0}};");
        for id in self.partial_sums().map(Node::result) {
            emit!(self, "store<V, FIT>(p{id} + part * {length} + column, span, sums{id}[r]);");
        }
        emit!(self, "}}");
    }
}
