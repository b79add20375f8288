//! Writes a region's kernel. Only numbers of values enter the text, never their names, and sizes
//! enter it only as the positions of arguments.
//!
//! In the text, `p3` points to value 3, `c3` is value 3 if it is a number, and `v3` has its lanes
//! for one slot. `l` counts the lanes of a slot, and `r` the slots that a thread has in flight.

mod around;
mod places;
mod values;

use super::domain::{Domain, Kind};
use super::shape::{Form, Shape};
use super::stages::Stages;
use crate::Graph;
use crate::data::element::HostScalar;
use crate::graph::{Id, Node, Op, Pointwise, Storage};
use crate::params::UnaryOp;

/// Appends a line of C.
macro_rules! emit {
    ($writer:expr, $($text:tt)*) => {{
        let line = format!($($text)*);
        $writer.body.push_str(&line);
        $writer.body.push('\n');
    }};
}
use emit;

/// The size of the largest accumulator.
const ACCUMULATOR_BYTES: usize = 32;

/// A kernel `run` that takes the region's ports, its scalars, the constants, the sizes as one
/// structure, the workspace, and the step of its launch.
pub(super) struct Source {
    pub text: String,
    pub constants: Vec<HostScalar>,
    pub sizes: Vec<i64>,
    pub workspace: usize,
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
    };
    writer.declare_parameters();
    writer.kernel();
    let Writer { body, parameters, constants, sizes, workspace, .. } = writer;
    let text = format!(
        "typedef {index} Index;\n\
         constexpr int V = {}, R = {}, K = {};\n\
         constexpr bool EVEN = {}, COLUMNS = {};\n\
         struct Sizes {{ Index at[{}]; }};\n\
         struct Place {{ Span span; int rows; Index at[{}]; }};\n\
         extern \"C\" __global__ void __launch_bounds__({}, {})\n\
         run({}, const Sizes n, char* __restrict__ workspace, int step) {{\n{body}}}\n",
        shape.width,
        shape.unroll,
        shape.group_width(),
        shape.even,
        shape.form == Form::Columns,
        sizes.len(),
        domain.accesses.len(),
        shape.most_threads,
        shape.least_blocks,
        parameters.join(", "),
        index = if shape.wide { "i64" } else { "i32" },
    );
    Source { text, constants, sizes, workspace }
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
            let access = if graph.values[id].storage == Storage::Input { "const " } else { "" };
            self.parameters
                .push(format!("{access}{}* __restrict__ p{id}", graph.spec(id).data_type));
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
            if let Op::Pointwise(op, compute) = node.op
                && let Some(number) = super::formula::parameter(op)
            {
                self.parameters.push(format!("{compute} k{}", node.result()));
                self.constants.push(HostScalar::of(compute, number));
            }
        }
    }

    fn kernel(&mut self) {
        self.places();
        if self.domain.reduces() {
            let accumulators =
                if self.shape.form == Form::Columns { self.shape.most_threads } else { 32 };
            emit!(self, "__shared__ f64 shared[{}];", accumulators * ACCUMULATOR_BYTES / 8);
            self.group_values(0);
        }
        if self.shape.resident {
            emit!(self, "const Index base = first + lane;");
            let passes = &self.stages.needs;
            self.fetch(&|id| passes.iter().any(|needs| needs[id]));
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
        let combine = each(&|id| format!("combine<COLUMNS>(total{id}[l], shared);"));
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
        emit!(self, "if (step <= {merge}) {combine}");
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

    /// Goes through the thread's slots, for the stage's reductions and outputs.
    fn pass(&mut self, stage: usize) {
        let needs = &self.stages.needs[stage];
        if self.shape.resident {
            emit!(self, "{{");
        } else {
            emit!(self, "for (Index base = first + lane; base < end; base += lanes * R) {{");
            self.fetch(&|id| needs[id]);
        }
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
            if !self.shape.even {
                emit!(self, "else {{ EACH(l, V) if (here.span.has(l)) {add} }}");
            }
        }
        for (index, access) in self.domain.accesses.iter().enumerate() {
            if access.kind == Kind::Write && self.stages.stores(self.graph, access.value, stage) {
                let store = self.store(index, "here", "V");
                emit!(self, "{store};");
            }
        }
        emit!(self, "}}\n}}");
    }
}
