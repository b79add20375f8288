//! Writes the computation of values, for a slot or for a group.

use super::{Writer, emit};
use crate::DataType;
use crate::backend::generated::domain::Kind;
use crate::backend::generated::form::Form;
use crate::backend::generated::formula::{formula, parameters};
use crate::graph::{Id, Node, Op, Pointwise};

impl Writer<'_> {
    /// The expression of lane `l` of a value.
    pub(super) fn lane_of(&self, id: Id) -> String {
        let lane = if self.stages.per_group[id] { "l % K" } else { "l" };
        match self.domain.find(id, Kind::Read) {
            _ if self.graph.values[id].is_by_value() => format!("c{id}"),
            Some(access) if self.is_across(access) => format!("in{id}[l].get(r)"),
            Some(access) if self.domain.accesses[access].streamed => format!("in{id}[r].get(l)"),
            Some(_) => format!("in{id}.get({lane})"),
            None => format!("v{id}[{lane}]"),
        }
    }

    /// Computes the values of the thread's group that pass `stage` is the first to have.
    pub(super) fn group_values(&mut self, stage: usize) {
        let stages = self.stages;
        let is_due = |id: Id| stages.per_group[id] && stages.ready[id] == stage;
        self.load_small_inputs(&is_due, "home", "K");
        for node in self.graph.nodes.iter().filter(|node| is_due(node.result())) {
            let total = format!("total{}[l]", node.result());
            match node.op {
                Op::Reduce(_) => self.define(node.result(), "K", &format!("{total}.value")),
                Op::Moments => {
                    self.define(node.result(), "K", &format!("{total}.mean"));
                    self.define(
                        node.outputs[1].1,
                        "K",
                        &format!("{total}.squares / {total}.count"),
                    );
                }
                _ => self.pointwise(node, "home", "K"),
            }
        }
    }

    /// Computes what pass `stage` needs of the slot `here`.
    pub(super) fn element_values(&mut self, stage: usize) {
        let stages = self.stages;
        self.load_small_inputs(&|id| stages.needs[stage][id], "here", "V");
        for (position, node) in self.graph.nodes.iter().enumerate() {
            let id = node.result();
            if !stages.needs[stage][id] {
                continue;
            }
            let is_kept = self.is_kept(id);
            match &node.op {
                _ if is_kept && stages.needs[..stage].iter().any(|needs| needs[id]) => {
                    self.define(id, "V", &format!("kept{id}[r][l]"));
                    continue;
                }
                Op::PartialSums => self.add_to_partial_sums(node),
                Op::Window(_) if matches!(self.shape.slot.form, Form::Strips(_)) => {
                    self.define(id, "V", "strip[r][l]")
                }
                Op::Window(window) => self.window(position, node, window),
                &Op::Scatter { adds, .. } => self.scatter(position, node, adds),
                Op::Gather(_) => self.gather(position, node),
                _ => self.pointwise(node, "here", "V"),
            }
            if is_kept {
                emit!(self, "EACH(l, V) kept{id}[r][l] = v{id}[l];");
            }
        }
    }

    /// Loads the broadcast inputs that are `wanted`. The cache holds them, so none is fetched ahead.
    fn load_small_inputs(&mut self, wanted: &dyn Fn(Id) -> bool, place: &str, width: &str) {
        for (index, access) in self.domain.accesses.iter().enumerate() {
            if access.kind == Kind::Read && !access.streamed && wanted(access.value) {
                let load = self.load(
                    index,
                    &format!("{place}.at[{index}]"),
                    &format!("{place}.span"),
                    width,
                );
                emit!(self, "const auto in{} = {load};", access.value);
            }
        }
    }

    /// Defines each of a value's `width` lanes as `expression`.
    pub(super) fn define(&mut self, id: Id, width: &str, expression: &str) {
        let element = self.graph.spec(id).data_type;
        emit!(
            self,
            "{element} v{id}[{width}];\nEACH(l, {width}) v{id}[l] = cast<{element}>({expression});"
        );
    }

    /// Whether a slot's lanes of this value are consecutive positions, the first of which is a multiple of 4.
    fn counts_from_multiple_of_4(&self, id: Id) -> bool {
        let slot = &self.shape.slot;
        let counts = self
            .domain
            .find(id, Kind::Position)
            .is_some_and(|access| self.domain.innermost().strides[access] == 1);
        counts && slot.even && slot.width >= 4
    }

    fn pointwise(&mut self, node: &Node, place: &str, width: &str) {
        let Op::Pointwise(op, compute) = node.op else { return };
        let id = node.result();
        if let Some(access) = self.domain.find(id, Kind::Position) {
            let stride = self.domain.innermost().strides[access] * self.shape.slot.spread;
            let start = format!("{place}.at[{access}]");
            let position = match stride {
                0 => start,
                1 => format!("{start} + l"),
                _ => format!("moved({start}, (Index)l, {})", self.size(stride)),
            };
            return self.define(id, width, &position);
        }
        if op == Pointwise::RandomBits && self.counts_from_multiple_of_4(node.input(2)) {
            // Four lanes have the same call, which the compiler then makes once.
            let [seed, counter] = [0, 1].map(|position| self.lane_of(node.input(position)));
            return self.define(
                id,
                width,
                &format!("random_words({seed}, {counter}, v{}[l & ~3]).at[l & 3]", node.input(2)),
            );
        }
        if op == Pointwise::Cast {
            return self.define(id, width, &self.lane_of(node.input(0)));
        }
        let element = self.graph.spec(id).data_type;
        emit!(self, "{element} v{id}[{width}];\nEACH(l, {width}) {{\ntypedef {compute} T;");
        for (name, &(role, input)) in ["a", "b", "c"].into_iter().zip(&node.inputs) {
            let wanted = if role == "condition" { DataType::Bool } else { compute };
            emit!(self, "const auto {name} = cast<{wanted}>({});", self.lane_of(input));
        }
        for (name, _) in parameters(op) {
            emit!(self, "const T {name} = {name}{id};");
        }
        emit!(self, "v{id}[l] = cast<{element}>({});\n}}", formula(op, compute));
    }
}
