//! Writes a region's kernel. Only numbers of values enter the text, never their names, and sizes
//! enter it only as the positions of arguments.
//!
//! In the text, `p3` points to value 3, `c3` is value 3 if it is a number, and `v3` has its lanes
//! for one slot. `l` counts the lanes of a slot, and `r` the slots that a thread has in flight.

mod around;
mod moves;
mod partial_sums;
mod places;
mod sides;
mod strips;
mod values;

use super::domain::{Domain, Kind};
use super::form::{Form, TILE};
use super::shape::Shape;
use super::stages::Stages;
use crate::data::element::HostScalar;
use crate::graph::{Id, Node, Op, Pointwise, Side, Storage};
use crate::params::UnaryOp;
use crate::{DataType, Graph};

/// Appends a line of C.
macro_rules! emit {
    ($writer:expr, $($text:tt)*) => {{
        let line = format!($($text)*);
        $writer.body.push_str(&line);
        $writer.body.push('\n');
    }};
}
use emit;

/// Finds the thread's slots from `base` on.
const LOCATE: &str = "Place places[R];\nEACH(r, R) places[r] = locate(base, r);";

/// The size of the largest accumulator.
const ACCUMULATOR_BYTES: usize = 32;

/// A kernel `run` that takes the region's ports, its scalars, the constants, the sizes as one
/// structure, the workspace, and the step of its launch.
pub(super) struct Source {
    pub text: String,
    pub constants: Vec<HostScalar>,
    pub sizes: Vec<i64>,
    pub workspace: usize,
    pub stash_bytes: usize,
}

struct Writer<'a> {
    graph: &'a Graph,
    domain: &'a Domain,
    shape: &'a Shape,
    stages: &'a Stages,
    body: String,
    parameters: Vec<String>,
    constants: Vec<HostScalar>,
    sizes: Vec<i64>,
    workspace: usize,
    stash_bytes: usize,
}

pub(super) fn write(graph: &Graph, domain: &Domain, shape: &Shape, stages: &Stages) -> Source {
    let mut writer = Writer {
        graph,
        domain,
        shape,
        stages,
        body: String::new(),
        parameters: Vec::new(),
        constants: Vec::new(),
        sizes: Vec::new(),
        workspace: 0,
        stash_bytes: 0,
    };
    writer.declare_parameters();
    writer.kernel();
    let Writer { body, parameters, constants, sizes, workspace, stash_bytes, .. } = writer;
    let text = format!(
        "typedef {index} Index;\n\
         constexpr int V = {}, R = {}, K = {};\n\
         constexpr Fit FIT = {};\n\
         struct Sizes {{ Index at[{}]; }};\n\
         struct Place {{ Span span; int rows, columns; Index at[{}]; }};\n\
         extern \"C\" __global__ void __launch_bounds__({}, {})\n\
         run({}, const Sizes n, char* __restrict__ workspace, int step) {{\n{body}}}\n",
        shape.slot.width,
        shape.slot.unroll,
        shape.group_width(),
        if shape.slot.even { "WHOLE" } else { "ANYWHERE" },
        sizes.len(),
        domain.accesses.len(),
        shape.most_threads,
        shape.least_blocks,
        parameters.join(", "),
        index = if shape.wide { "i64" } else { "i32" },
    );
    Source { text, constants, sizes, workspace, stash_bytes }
}

impl<'a> Writer<'a> {
    /// The C expression of a size, which becomes an argument.
    fn size(&mut self, size: usize) -> String {
        self.sizes.push(size as i64);
        format!("n.at[{}]", self.sizes.len() - 1)
    }

    fn declare_parameters(&mut self) {
        let graph = self.graph;
        for &id in &graph.ports {
            let value = &graph.values[id];
            let is_shared = value.updates.is_some()
                || graph.values.iter().any(|other| other.updates == Some(id));
            let access = if value.storage == Storage::Input { "const " } else { "" };
            let promise = if is_shared { "" } else { "__restrict__ " };
            self.parameters.push(format!("{access}{}* {promise}p{id}", value.spec.data_type));
        }
        for &id in &graph.scalars {
            self.parameters.push(format!("{} c{id}", graph.spec(id).data_type));
        }
        for (id, value) in graph.values.iter().enumerate() {
            if let Storage::Constant(number) = value.storage {
                self.parameters.push(format!("{} c{id}", value.spec.data_type));
                self.constants.push(number);
            }
        }
        for node in &graph.nodes {
            match &node.op {
                &Op::Pointwise(op, compute) => {
                    for (name, number) in super::formula::parameters(op) {
                        self.declare_constant(format!("{name}{}", node.result()), compute, number);
                    }
                }
                Op::Window(window) => {
                    for (axis, side) in window.sides.iter().enumerate() {
                        if let Side::Sampled(side) = side {
                            self.declare_constant(
                                format!("scale{}_{axis}", node.result()),
                                side.precision,
                                side.scale.get(),
                            );
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn declare_constant(&mut self, name: String, data_type: DataType, number: f64) {
        self.parameters.push(format!("{data_type} {name}"));
        self.constants.push(HostScalar::of(data_type, number));
    }

    fn kernel(&mut self) {
        self.start_thread();
        self.start_partial_sums();
        self.places();
        self.declare_stashes();
        if let Some(bytes) = self.shared_bytes() {
            emit!(self, "__shared__ f64 shared[{}];", bytes / 8);
        }
        if self.domain.reduces() {
            self.group_values(0);
        }
        if self.shape.resident {
            emit!(self, "const Index base = first + lane;\n{LOCATE}");
            let passes = &self.stages.needs;
            self.fetch(0, &|id| passes.iter().any(|needs| needs[id]));
            self.prefetch_next_turn();
            self.strips();
            let kept: Vec<_> =
                (0..self.graph.values.len()).filter(|&id| self.is_kept(id)).collect();
            for id in kept {
                emit!(self, "{} kept{id}[R][V];", self.graph.spec(id).data_type);
            }
        }
        for stage in 0..self.stages.count {
            self.reduce(stage);
            self.group_values(stage + 1);
        }
        if self.stages.needs.len() > self.stages.count {
            self.pass(self.stages.count);
        }
        for (index, access) in self.domain.accesses.iter().enumerate() {
            if access.kind == Kind::Write && self.stages.per_group[access.value] {
                let store = self.store(index, "home", "K");
                emit!(self, "if (lane == 0 && blockIdx.y == 0) {store};");
            }
        }
        self.end_partial_sums();
    }

    /// The shared memory that tiles go through, or in which threads combine their totals.
    fn shared_bytes(&self) -> Option<usize> {
        let size = |id| self.graph.spec(id).data_type.size();
        let reductions = self.graph.nodes.iter().filter(|node| node.op.is_reduction());
        let accumulator = reductions
            .map(|node| size(node.result()) * if node.op == Op::Moments { 4 } else { 1 })
            .max();
        match self.shape.slot.form {
            Form::Tiles(_) if self.shape.slot.spread > 1 => self
                .domain
                .streamed_inputs()
                .map(|(_, access)| TILE * (TILE * size(access.value) + 8))
                .max(),
            Form::Columns => accumulator
                .map(|bytes| self.shape.most_threads * (bytes * self.shape.group_width()).min(128)),
            _ => accumulator.map(|bytes| 32 * bytes),
        }
    }

    /// Whether a value stays in registers between passes, because it is costly to compute again.
    fn is_kept(&self, id: Id) -> bool {
        let is_power = |node: &Node| {
            node.result() == id
                && matches!(node.op, Op::Pointwise(Pointwise::Unary(UnaryOp::Exp), _))
        };
        self.shape.resident
            && self.stages.needs.iter().filter(|needs| needs[id]).count() > 1
            && self.graph.nodes.iter().any(is_power)
    }

    fn reductions(&self, stage: usize) -> impl Iterator<Item = &'a Node> + Clone + use<'a> {
        let ready = &self.stages.ready;
        self.graph
            .nodes
            .iter()
            .filter(move |node| node.op.is_reduction() && ready[node.result()] == stage + 1)
    }

    /// Leaves each of the stage's totals in an array `total`, or ends the launch.
    fn reduce(&mut self, stage: usize) {
        let totals: Vec<_> = self.reductions(stage).map(Node::result).collect();
        let each = |text: &dyn Fn(Id) -> String| {
            format!(
                "EACH(l, K) {{ {} }}",
                totals.iter().map(|&id| text(id)).collect::<Vec<_>>().join(" ")
            )
        };
        for node in self.reductions(stage) {
            let id = node.result();
            let kind = if let Op::Reduce(reduction) = node.op {
                format!("{reduction:?}")
            } else {
                "Moments".into()
            };
            let accumulator = format!("{kind}<{}>", self.graph.spec(id).data_type);
            emit!(self, "{accumulator} total{id}[K];");
            if !self.shape.resident {
                let start = self.size(self.workspace);
                emit!(self, "auto* parts{id} = ({accumulator}*)(workspace + {start}) + group * K;");
            }
            if self.shape.splits > 1 {
                let parts =
                    (self.shape.splits + 1) * self.shape.groups() * self.shape.group_width();
                self.workspace += parts * ACCUMULATOR_BYTES;
            }
        }
        let settle = each(&|id| format!("total{id}[l].settle();"));
        let side = if self.shape.slot.form == Form::Columns { "columns" } else { "rows" };
        let combine: String =
            totals.iter().map(|id| format!("combine_{side}(total{id}, shared); ")).collect();
        if self.shape.resident {
            self.pass(stage);
            emit!(self, "{settle}\n{combine}");
            return;
        }
        // Each block's part is in the workspace, and the total after the last of them.
        let part = |id, part: &str| format!("parts{id}[{part} * groups * K + l]");
        let (split, merge) = (2 * stage, 2 * stage + 1);
        emit!(self, "if (step <= {split}) {{");
        self.pass(stage);
        emit!(self, "{settle}\n}} else if (live && step == {merge}) {{");
        let gather = each(&|id| format!("total{id}[l].merge({});", part(id, "i")));
        emit!(self, "for (Index i = lane; i < splits; i += lanes) {gather}\n}} else if (live) {{");
        emit!(self, "{}\n}}", each(&|id| format!("total{id}[l] = {};", part(id, "splits"))));
        emit!(self, "if (step <= {merge}) {{ {combine}}}");
        let last_to_end = if stage + 1 < self.stages.needs.len() { merge } else { split };
        emit!(self, "if (step >= 0 && step <= {last_to_end}) {{");
        emit!(self, "const Index i = step == {split} ? (Index)blockIdx.y : splits;");
        emit!(
            self,
            "if (live && lane == 0) {}",
            each(&|id| format!("{} = total{id}[l];", part(id, "i")))
        );
        emit!(self, "return;\n}}");
    }

    /// Goes through all the thread's slots.
    fn pass(&mut self, stage: usize) {
        if self.shape.resident {
            return self.slots(stage);
        }
        // Every other pass goes backwards, and so starts with what the cache still holds.
        let rounds = self.size(self.shape.rounds());
        let round =
            if stage.is_multiple_of(2) { "turn".into() } else { format!("{rounds} - 1 - turn") };
        emit!(self, "for (Index turn = 0; turn < {rounds}; ++turn) {{");
        emit!(
            self,
            "const Index round = {round}, base = first + lane + round * R * lanes;\nif (base >= end) continue;"
        );
        let is_long = self.stages.needs.len() > 1 && self.shape.inner.len() == 1;
        if !(is_long && self.shape.slot.shifted) {
            self.round(stage, "");
            return emit!(self, "}}");
        }
        // The two slots at a long row's start and the three at its end go apart, so that no other lane needs a check.
        let last = self.size(self.shape.slots() - 3);
        let is_inner =
            format!("live && base + r * lanes >= 2 && base + r * lanes < smaller(end, {last})");
        self.round(stage, &format!("EACH(r, R) places[r].span = {{-V, {is_inner} ? 2 * V : 0}};"));
        emit!(
            self,
            "}}\nif (const Index base = lane < 2 ? lane : {last} + lane - 2; base >= first && base < end) {{"
        );
        emit!(self, "constexpr int R = 1;\nconst Index round = {rounds};");
        self.round(stage, "");
        emit!(self, "}}");
    }

    /// Loads and computes the thread's slots from `base` on. `known` may say more of their places.
    fn round(&mut self, stage: usize, known: &str) {
        let needs = &self.stages.needs[stage];
        emit!(self, "{LOCATE}\n{known}");
        self.fetch(stage, &|id| needs[id]);
        self.slots(stage);
    }

    /// Computes the slots that are in flight, for the stage's reductions and outputs.
    fn slots(&mut self, stage: usize) {
        emit!(self, "EACH(r, R) {{\nconst Place& here = places[r];");
        self.element_values(stage);
        for node in self.reductions(stage) {
            let term = format!(
                "cast<{}>({})",
                self.graph.spec(node.result()).data_type,
                self.lane_of(node.input(0))
            );
            let add = format!("total{}[l % K].add({term});", node.result());
            emit!(self, "if (here.span.first <= 0 && here.span.end >= V) {{ EACH(l, V) {add} }}");
            if !self.shape.slot.even {
                emit!(
                    self,
                    "else if (here.span.end > 0) {{ EACH(l, V) if (here.span.has(l)) {add} }}"
                );
            }
        }
        for (index, access) in self.domain.accesses.iter().enumerate() {
            if access.kind == Kind::Write && self.stages.stores(self.graph, access.value, stage) {
                let store = self.store(index, "here", "V");
                emit!(self, "{store};");
            }
        }
        emit!(self, "}}");
    }
}
