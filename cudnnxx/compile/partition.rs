//! Groups the generator's operations into regions, each of which becomes one kernel.
//!
//! Most elementwise operations are computed wherever they are read. The rest are roots. A root
//! joins a region that has its index space, if they share a tensor or are small. Otherwise it starts one.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::region::{self, Member};
use crate::graph::{Fold, Id, Node, Op, Storage, Uses};
use crate::layout::Dims;
use crate::{Graph, Result};

/// The most operations, and tensors, of one root and of one region. They bound a kernel's
/// registers, arguments and time to compile.
const ROOT_LIMITS: [usize; 2] = [24, 8];
const REGION_LIMITS: [usize; 2] = [96, 32];
const MOST_REDUCTIONS: usize = 8;
/// Up to so many operations, on so many tensors of full size, are cheaper to repeat than to store.
const CHEAP_LIMITS: [usize; 2] = [6, 2];

/// Up to so many elements, a launch costs more than the work.
const SMALL: usize = 1 << 16;

/// Operations, by their positions, and the tensors in memory or the roots that they read.
#[derive(Clone, Default)]
struct Cone {
    nodes: BTreeSet<usize>,
    leaves: BTreeSet<Id>,
}

impl Cone {
    fn extend(&mut self, other: &Self) {
        self.nodes.extend(&other.nodes);
        self.leaves.extend(&other.leaves);
    }
}

/// A region so far, or a call, which stands alone.
#[derive(Default)]
struct Group {
    cone: Cone,
    /// None if nothing can join.
    domain: Option<Dims>,
    /// The dims of its reductions' results.
    kept: Option<Dims>,
    reductions: usize,
    roots: Vec<Id>,
}

struct Partition<'g> {
    graph: &'g Graph,
    uses: Uses,
    /// For each value that is computed wherever it is read, how.
    inlined: Vec<Option<Cone>>,
    /// In the order that they run.
    groups: Vec<Group>,
    /// For each value, the group that makes it, and the last to read it.
    maker: Vec<Option<usize>>,
    last_reader: Vec<Option<usize>>,
    /// The views, each with the first group that can read it: the one after its source is stored.
    views: Vec<(usize, usize)>,
    readable_from: Vec<usize>,
    /// The latest group with each small index space.
    latest_small: HashMap<Dims, usize>,
}

pub(super) fn run(mut graph: Graph) -> Result<Graph> {
    let values = graph.values.len();
    let mut partition = Partition {
        graph: &graph,
        uses: Uses::of(&graph),
        inlined: vec![None; values],
        groups: Vec::new(),
        maker: vec![None; values],
        last_reader: vec![None; values],
        views: Vec::new(),
        readable_from: vec![0; values],
        latest_small: HashMap::new(),
    };
    (0..graph.nodes.len()).for_each(|position| partition.place(position));
    graph.nodes = partition.calls();
    Ok(graph)
}

fn is_generated(op: &Op) -> bool {
    matches!(op, Op::Pointwise(..) | Op::PartialSums) || op.is_steered() || op.is_reduction()
}

/// A scatter stands alone. Partial sums need wide slots, and a window may need single elements.
/// A depthwise convolution shares loads between its windows only without a reduction.
fn go_together(ops: &[&Op]) -> bool {
    let has = |is: fn(&Op) -> bool| ops.iter().any(|op| is(op));
    let is_depthwise =
        |op: &Op| matches!(op, Op::Window(window) if window.fold == Fold::WeightedSum);
    let clashes = [
        has(|op| matches!(op, Op::Scatter { .. })),
        has(|op| *op == Op::PartialSums) && has(Op::is_steered),
        has(is_depthwise) && has(Op::is_reduction),
    ];
    !clashes.contains(&true)
}

impl Partition<'_> {
    fn place(&mut self, position: usize) {
        let node = &self.graph.nodes[position];
        if node.op.is_view() || node.op == Op::Join {
            let first = node.inputs.iter().map(|&(_, id)| self.after_store(id)).max().unwrap_or(0);
            self.readable_from[node.result()] = first;
            return self.views.push((first, position));
        }
        let mut cone = Cone { nodes: [position].into(), leaves: BTreeSet::new() };
        for &(_, id) in node.inputs.iter().filter(|(_, id)| !self.graph.values[*id].is_by_value()) {
            match &self.inlined[id] {
                Some(inner) => cone.extend(inner),
                None => drop(cone.leaves.insert(id)),
            }
        }
        if self.can_inline(node, &cone) {
            self.inlined[node.result()] = Some(cone);
            return;
        }
        let kept = node.kept_dims(self.graph);
        let at = self.host(node, &cone).unwrap_or_else(|| {
            let domain: Option<Dims> =
                is_generated(&node.op).then(|| self.graph.dims(node.space()).into());
            if let Some(dims) =
                domain.clone().filter(|_| self.graph.spec(node.space()).layout.len() <= SMALL)
            {
                self.latest_small.insert(dims, self.groups.len());
            }
            self.groups.push(Group { domain, ..Group::default() });
            self.groups.len() - 1
        });
        let group = &mut self.groups[at];
        group.cone.extend(&cone);
        if kept.is_some() {
            group.kept = kept;

            group.reductions += 1;
        }
        for &(_, id) in &node.outputs {
            group.roots.push(id);
            self.maker[id] = Some(at);
        }
        for &leaf in cone.leaves.iter().filter(|_| group.domain.is_some()) {
            self.last_reader[leaf] = self.last_reader[leaf].max(Some(at));
        }
    }

    /// The first group that can read a value from memory.
    fn after_store(&self, id: Id) -> usize {
        self.maker[id].map_or(self.readable_from[id], |maker| maker + 1)
    }

    fn can_inline(&self, node: &Node, cone: &Cone) -> bool {
        let result = node.result();
        let readers = self.uses.readers(result);
        let reads_in_place = |&reader: &usize| {
            let reader = &self.graph.nodes[reader];
            is_generated(&reader.op)
                && !reader
                    .inputs
                    .iter()
                    .any(|&(role, id)| id == result && reader.op.reads_around(role))
        };
        let length = self.graph.spec(result).layout.len();
        let full_size =
            cone.leaves.iter().filter(|&&leaf| self.graph.spec(leaf).layout.len() == length);
        let is_cheap = cone.leaves.is_empty()
            || (cone.nodes.len() <= CHEAP_LIMITS[0] && full_size.count() <= CHEAP_LIMITS[1]);
        // If a kernel must store one of the two, it should be the narrower.
        let bytes =
            |id: Id| self.graph.spec(id).layout.len() * self.graph.spec(id).data_type.size();
        let is_wider_root = |&leaf: &Id| {
            self.maker[leaf].is_some_and(|at| self.groups[at].domain.is_some())
                && self.graph.dims(leaf) == self.graph.dims(result)
                && bytes(leaf) > bytes(result)
        };
        matches!(node.op, Op::Pointwise(..))
            && !(node.op.is_cast() && cone.leaves.iter().any(is_wider_root))
            && self.graph.values[result].storage == Storage::Virtual
            && cone.nodes.len() < ROOT_LIMITS[0]
            && cone.leaves.len() < ROOT_LIMITS[1]
            && (is_cheap || readers.iter().all(|reader| *reader == readers[0]))
            && readers.iter().all(reads_in_place)
    }

    /// The group that a root joins.
    fn host(&self, node: &Node, cone: &Cone) -> Option<usize> {
        let around = node.inputs.iter().filter(|(role, _)| node.op.reads_around(role));
        let after_stores = around.map(|&(_, id)| self.after_store(id));
        let after_views = cone.leaves.iter().map(|&leaf| self.readable_from[leaf]);
        let makers = cone.leaves.iter().filter_map(|&leaf| self.maker[leaf]);
        let earliest = makers.clone().chain(after_stores).chain(after_views).max().unwrap_or(0);
        let siblings = cone.leaves.iter().filter_map(|&leaf| self.last_reader[leaf]);
        let fits = |&at: &usize| {
            at >= earliest && is_generated(&node.op) && self.accepts(&self.groups[at], node, cone)
        };
        let stranger = self.latest_small.get(self.graph.dims(node.space())).copied();
        makers.chain(siblings).filter(fits).min().or_else(|| stranger.filter(fits))
    }

    fn accepts(&self, group: &Group, node: &Node, cone: &Cone) -> bool {
        let is = |dims: &Option<Dims>, id: Id| dims.as_deref() == Some(self.graph.dims(id));
        let result = node.result();
        let kept = node.kept_dims(self.graph);
        let has_its_space = match node.op {
            Op::Pointwise(..) => is(&group.domain, result) || is(&group.kept, result),
            _ if kept.is_some() => {
                is(&group.domain, node.input(0))
                    && (group.kept.is_none() || group.kept == kept)
                    && group.reductions < MOST_REDUCTIONS
            }
            _ => is(&group.domain, result),
        };
        let tensors = group.cone.leaves.iter().chain(&cone.leaves).chain(&group.roots);
        let ops = group.cone.nodes.union(&cone.nodes).map(|&at| &self.graph.nodes[at].op);
        has_its_space
            && go_together(&ops.collect::<Vec<_>>())
            && group.cone.nodes.union(&cone.nodes).count() <= REGION_LIMITS[0]
            && tensors.collect::<HashSet<_>>().len() < REGION_LIMITS[1]
    }

    /// A node for each group, and the views.
    fn calls(&self) -> Vec<Node> {
        let mut is_stored: Vec<_> =
            self.graph.values.iter().map(|value| value.storage != Storage::Virtual).collect();
        for (at, group) in self.groups.iter().enumerate() {
            group
                .cone
                .leaves
                .iter()
                .for_each(|&leaf| is_stored[leaf] |= self.maker[leaf] != Some(at));
        }
        let viewed =
            self.views.iter().flat_map(|&(_, position)| &self.graph.nodes[position].inputs);
        viewed.for_each(|&(_, id)| is_stored[id] = true);
        let call = |(at, group): (usize, &Group)| {
            let mut nodes = group.cone.nodes.iter().map(|&position| &self.graph.nodes[position]);
            if group.domain.is_none() {
                return nodes.next().cloned();
            }
            let mut seen = HashSet::new();
            let values = nodes.clone().flat_map(Node::values).filter(|&(_, id)| seen.insert(id));
            let member = |(_, id): (_, Id)| {
                let value = &self.graph.values[id];
                let storage = match self.maker[id] == Some(at) {
                    _ if value.is_by_value() => value.storage,
                    true if is_stored[id] => Storage::Output,
                    false if self.inlined[id].is_none() => Storage::Input,
                    _ => Storage::Virtual,
                };
                Member { outer: id, spec: value.spec, storage }
            };
            Some(region::call(self.graph, &values.map(member).collect::<Vec<_>>(), nodes, false))
        };
        let views =
            self.views.iter().map(|&(first, position)| (first, self.graph.nodes[position].clone()));
        let calls =
            self.groups.iter().enumerate().filter_map(|group| Some((group.0, call(group)?)));
        let mut nodes: Vec<_> = views.chain(calls).collect();
        nodes.sort_by_key(|(at, _)| *at);
        nodes.into_iter().map(|(_, node)| node).collect()
    }
}
