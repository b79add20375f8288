//! The loop shape for attention with a few queries, which is bound by reading the keys and the values.
//!
//! `decode.h` has the loop. This writes what it is given: where the tokens are, and how a product
//! becomes a score.

use super::form::{WARP, WIDEST};
use super::shape::{Launch, divisor};
use super::{Machine, Program};
use crate::data::element::HostScalar;
use crate::graph::{Id, Indices, Node, Op, Storage};
use crate::params::{AttentionShape, Diagonal};
use crate::{Attention, DataType, Graph};

const THREADS: usize = 128;
const LARGEST_HEAD: usize = 512;
/// With more rows for each key, tensor cores are faster.
const MOST_ROWS: usize = 32;
/// Positions, and sums of three of them, fit in an `i32`.
const LONGEST: usize = 1 << 29;
/// So many blocks for each multiprocessor even out their different lengths.
const BLOCKS: usize = 16;
/// Up to so many tiles of keys, merging costs more than splitting gains.
const FEW_TILES: usize = 4;

/// Whether the kernel runs `node`, an [`Op::Decode`], and is the right one for it.
pub(crate) fn can_decode(graph: &Graph, node: &Node) -> bool {
    let Op::Decode(settings, shape) = node.op else { return false };
    let sizes = [shape.head_size, shape.value_size];
    matches!(graph.spec(node.input(0)).data_type, DataType::F16 | DataType::Bf16 | DataType::F32)
        && !settings.has_dropout()
        && sizes.iter().all(|size| (1..=LARGEST_HEAD).contains(size))
        && shape.keys.max(shape.batch.saturating_mul(shape.heads)) <= LONGEST
        && (shape.queries == 1 || shape.queries * group(graph, node, &shape) <= MOST_ROWS)
}

/// How many neighbouring heads have the same keys and the same values.
fn group(graph: &Graph, node: &Node, shape: &AttentionShape) -> usize {
    let [of_a_key, of_a_value] =
        [1, 2].map(|position| shape.heads / graph.dims(node.input(position))[1]);
    (1..=of_a_key).rfind(|group| of_a_key % group == 0 && of_a_value % group == 0).unwrap_or(1)
}

struct Writer<'a> {
    graph: &'a Graph,
    node: &'a Node,
    /// The elements of a vector.
    width: usize,
    /// The members of the structure `n`.
    sizes: Vec<(String, usize)>,
    constants: Vec<(&'static str, f64)>,
}

pub(super) fn program(
    graph: &Graph,
    settings: &Attention,
    shape: &AttentionShape,
    machine: Machine,
) -> Program {
    let node = &graph.nodes[0];
    let width = (WIDEST / graph.spec(node.input(1)).data_type.size()).min(8);
    let vectors = shape.head_size.max(shape.value_size).div_ceil(width).next_power_of_two();
    let lanes = vectors.clamp(8, WARP);
    let parts = vectors.div_ceil(lanes);
    let tile = THREADS / lanes * 8 / parts;
    let group = group(graph, node, shape);
    // A thread has a register for each element of its queries, and one for each of its sums.
    let rows = (group * shape.queries).next_power_of_two().min(64 / (parts * width)).min(8);
    let chunks = (group * shape.queries).div_ceil(rows);
    let blocks = shape.batch * shape.heads / group * chunks;

    let longest = shape.queries.max(shape.keys);
    let behind = settings.window.map_or(longest, |window| longest.min(window - 1));
    let ahead = settings.causal.map_or(longest, |_| longest.min(settings.ahead));
    let tiles = shape.keys.min(behind + shape.queries + ahead).div_ceil(tile);
    let splits = if tiles <= FEW_TILES {
        1
    } else {
        (machine.processors * BLOCKS).div_ceil(blocks).min(tiles).min(THREADS)
    };
    let partial_rows = if splits > 1 { blocks * rows * splits } else { 0 };

    let mut writer = Writer { graph, node, width, sizes: Vec::new(), constants: Vec::new() };
    for (name, size) in [
        ("group", group),
        ("groups", shape.heads / group),
        ("chunks", chunks),
        ("splits", splits),
        ("behind", behind),
        ("ahead", ahead),
        ("sums", partial_rows * 2 * size_of::<f32>()),
        ("heads_of_a_key", shape.heads / graph.dims(node.input(1))[1]),
        ("heads_of_a_value", shape.heads / graph.dims(node.input(2))[1]),
    ] {
        writer.size(name, size);
    }
    let body = writer.body(settings, shape);
    let launch = |splits, step| Launch { grid: [blocks, splits], block: [THREADS, 1], step };
    Program {
        source: format!(
            "constexpr int V = {width}, L = {lanes}, C = {parts}, R = {rows};\nstruct Sizes {{ i64 {}; }};\n{}\
             extern \"C\" __global__ void __launch_bounds__(THREADS, {})\n\
             run({}, const Sizes n, char* __restrict__ workspace, int step) {{\n{body}}}\n",
            writer.sizes.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", "),
            include_str!("decode.h"),
            if rows * parts * width > 32 { 2 } else { 3 },
            writer.parameters().join(", "),
        )
        .into(),
        constants: writer.constants.iter().map(|&(_, number)| HostScalar::of(DataType::F32, number)).collect(),
        sizes: writer.sizes.iter().flat_map(|&(_, size)| (size as i64).to_le_bytes()).collect(),
        launches: if splits == 1 { vec![launch(1, -1)] } else { vec![launch(splits, 0), launch(rows, 1)] },
        workspace: partial_rows * (2 + shape.value_size) * size_of::<f32>(),
        stash_bytes: 0,
    }
}

impl Writer<'_> {
    /// The C expression of a size, which becomes an argument.
    fn size(&mut self, name: &str, size: usize) -> String {
        self.sizes.push((name.into(), size));
        format!("n.{name}")
    }

    fn parameters(&self) -> Vec<String> {
        let port = |&id: &Id| {
            let access =
                if self.graph.values[id].storage == Storage::Input { "const " } else { "" };
            format!("{access}{}* __restrict__ p{id}", self.graph.spec(id).data_type)
        };
        let constants = self.constants.iter().map(|(name, _)| format!("f32 {name}"));
        self.graph.ports.iter().map(port).chain(constants).collect()
    }

    /// The tensor in `role`, if it is in memory.
    fn find(&self, role: &str) -> Option<Id> {
        self.node.find(role).filter(|&id| self.graph.values[id].storage != Storage::Virtual)
    }

    /// The expression of the element in `role` at `index`, if there is such a tensor. It may be broadcast.
    fn element(&mut self, role: &str, index: [&str; 4]) -> Option<String> {
        let id = self.find(role)?;
        let layout = self.graph.spec(id).layout;
        let mut offset = String::from("0");
        for (axis, at) in index.into_iter().enumerate().filter(|(_, at)| !at.is_empty()) {
            let stride = if layout.dims()[axis] > 1 { layout.strides()[axis] } else { 0 };
            offset +=
                &format!(" + {at} * {}", self.size(&format!("stride{}", self.sizes.len()), stride));
        }
        Some(format!("p{id}[{offset}]"))
    }

    /// The expression of the token at which a sequence of the tensor in `role` starts, if that is ragged.
    fn start(&mut self, role: &str, sequence: &str) -> Option<String> {
        let role = format!("{role} offsets");
        let Some(Indices::Offsets { stride, .. }) = self.graph.values[self.find(&role)?].indices
        else {
            return None;
        };
        let offset = self.element(&role, [sequence, "", "", ""])?;
        Some(format!("{offset} / (int){}", self.size(&format!("unit{}", self.sizes.len()), stride)))
    }

    /// The strides of a tensor of tokens as `[outer, head, token, column]`, which become `n.{role}0` and so on.
    fn strides(&mut self, role: &str, id: Id) -> [usize; 4] {
        let layout = self.graph.spec(id).layout;
        let stride = |axis: usize| if layout.dims()[axis] > 1 { layout.strides()[axis] } else { 0 };
        let strides = if layout.rank() == 3 {
            [0, stride(1), stride(0), stride(2)]
        } else {
            [0, 1, 2, 3].map(stride)
        };
        for (axis, stride) in strides.into_iter().enumerate() {
            self.size(&format!("{role}{axis}"), stride);
        }
        self.size(&format!("{role}_size"), layout.dims()[layout.rank() - 1]);
        strides
    }

    /// Declares the input in `role`.
    fn tokens(&mut self, role: &str, id: Id) -> String {
        let spec = *self.graph.spec(id);
        let [outer @ .., column] = self.strides(role, id);
        let mut steps = outer.iter().chain(spec.dims().last());
        let is_even = steps.all(|step| step.is_multiple_of(self.width))
            && spec.alignment >= WIDEST.min(self.width * spec.data_type.size());
        let start = self.start(role, "sequence").unwrap_or("0".into());
        format!(
            "const Tokens<{}, {}, {}> {role} = {{p{id} + {start} * n.{role}2, n.{role}0, n.{role}1, n.{role}2, n.{role}3, n.{role}_size}};\n",
            spec.data_type,
            if is_even { "WHOLE" } else { "ANYWHERE" },
            column == 1,
        )
    }

    fn body(&mut self, settings: &Attention, shape: &AttentionShape) -> String {
        let mut text =
            String::from("const int sequence = blockIdx.x / (int)(n.chunks * n.groups);\n");
        for (name, role, limit) in
            [("queries", "q lengths", shape.queries), ("keys", "kv lengths", shape.keys)]
        {
            let limit = self.size(name, limit);
            text += &format!(
                "const int {name} = {};\n",
                self.element(role, ["sequence", "", "", ""]).unwrap_or(limit)
            );
        }
        for (position, role) in ["q", "k", "v"].into_iter().enumerate() {
            text += &self.tokens(role, self.node.input(position));
        }
        let diagonal =
            if settings.causal == Some(Diagonal::BottomRight) { "keys - queries" } else { "0" };
        let sink = self.element("sinks", ["", "head", "", ""]).unwrap_or("-infinity()".into());
        text + &self.locate()
            + &self.score(settings, shape)
            + &format!("auto sink = [&](int head) {{ return {sink}; }};\n")
            + &self.write(shape)
            + &format!(
                "decode(n, workspace, step, sequence, queries, keys, {diagonal}, q, k, v, locate, score, sink, write);\n"
            )
    }

    fn locate(&mut self) -> String {
        let Some(page) = self.element("pages", ["sequence", "", "page", ""]) else {
            return "auto locate = [&](int key) { return Spot{sequence, key}; };\n".into();
        };
        let numbers = divisor(self.graph.dims(self.node.input(1))[2]);
        for (name, number) in ["page", "multiplier", "shift"].into_iter().zip(numbers) {
            self.size(name, number);
        }
        format!(
            "auto locate = [&](int key) {{\nconst int page = quotient(key, 0, (i32)n.multiplier, (i32)n.shift);\n\
             return Spot{{{page}, key - page * (int)n.page}};\n}};\n"
        )
    }

    fn score(&mut self, settings: &Attention, shape: &AttentionShape) -> String {
        self.constants.push(("scale", settings.scale_for(shape)));
        let mut score = String::from("product * scale");
        if let Some(factor) = self.element("descale k", [""; 4]) {
            score += &format!(" * {factor}");
        }
        if let Some(cap) = settings.soft_cap {
            self.constants.push(("cap", cap.get()));
            score = format!("cap * tanhf({score} / cap)");
        }
        if let Some(bias) = self.element("bias", ["sequence", "head", "query", "key"]) {
            score += &format!(" + cast<f32>({bias})");
        }
        if let Some(slope) = self.element("slopes", ["", "head", "", ""]) {
            score += &format!(" - {slope} * fabsf(distance)");
        }
        format!(
            "auto score = [&](f32 product, int head, int query, int key, int distance) {{ return {score}; }};\n"
        )
    }

    /// Declares how a result is stored, and clears the tokens of a ragged output that no sequence has.
    fn write(&mut self, shape: &AttentionShape) -> String {
        let id = self.node.result();
        let spec = *self.graph.spec(id);
        self.strides("o", id);
        let gain = self.element("descale v", [""; 4]).unwrap_or("1".into());
        let zero = format!("cast<{}>(0.f)", spec.data_type);
        let batch = self.size("batch", shape.batch);
        let mut text = String::new();
        if let Some(end) = self.start("o", &batch) {
            let tokens = self.size("tokens", spec.dims()[0]);
            text += &format!(
                "if (step <= 0 && blockIdx.y == 0) {{\nfor (i64 token = {end} + (i64)blockIdx.x; token < {tokens}; token += n.chunks * n.groups * n.batch) {{\n\
                 for (i64 at = threadIdx.x; at < n.group * n.groups * n.o_size; at += THREADS) {{\n\
                 p{id}[token * n.o2 + at / n.o_size * n.o1 + at % n.o_size * n.o3] = {zero};\n}}}}}}\n"
            );
        }
        let (start, tokens) = self
            .start("o", "sequence")
            .map_or(("0".into(), "n.queries"), |start| (start, "queries"));
        text += &format!(
            "auto write = [&](int head, int query, int column, f32 result, f32 statistic) {{\n\
             if (query < {tokens}) p{id}[sequence * n.o0 + head * n.o1 + ({start} + query) * n.o2 + column * n.o3] = cast<{}>(result * {gain});\n",
            spec.data_type
        );
        if let Some(place) = self.element("statistics", ["sequence", "head", "query", ""]) {
            text += &format!("if (query < n.queries && column == 0) {place} = statistic;\n");
        }
        text + "};\n"
    }
}
