//! Merges the graphs of calls that follow one another into one, by the memory that they share.

mod results;
mod views;

use std::collections::{HashMap, HashSet};

use views::View;

use crate::cuda::access::{Access, Serial};
use crate::data::element::HostScalar;
use crate::graph::{Id, Indices, MAX_VALUES, Op, Storage, ValueInfo};
use crate::{Graph, Result, TensorSpec};

/// A merged graph takes no more calls once it has so many values.
const MOST_VALUES: usize = MAX_VALUES / 4;

#[derive(Default)]
pub(crate) struct Merged {
    /// It has no ports until it is finished.
    graph: Graph,
    /// By the temporary that they are in.
    held: HashMap<Option<Serial>, Vec<Held>>,
    /// What each call gave to each of its outputs.
    results: Vec<Id>,
}

/// A tensor in memory, and its value: an input if it is only read, and otherwise the last that was written.
struct Held {
    access: Access,
    spec: TensorSpec,
    value: Id,
    /// Whether the value is a cache with new rows.
    has_new_rows: bool,
}

impl Held {
    fn is_at(&self, access: &Access, spec: &TensorSpec) -> bool {
        self.access.bytes == access.bytes && self.spec == *spec
    }

    /// Itself as a view of the tensor with this access and spec, if it is one.
    fn within(&self, access: &Access, spec: &TensorSpec) -> Option<View> {
        View::of(spec, self.access.bytes.start.checked_sub(access.bytes.start)?, &self.spec)
    }

    fn is_covered_by(&self, access: &Access, spec: &TensorSpec) -> bool {
        self.is_at(access, spec) || self.within(access, spec).is_some()
    }

    /// Makes its value an output. The `inputs` in its memory become views of one input, which it
    /// updates. Gives each of their values with the one that now stands for it.
    fn declare_output(&self, graph: &mut Graph, inputs: Vec<Self>) -> Result<Vec<(Id, Id)>> {
        graph.values[self.value].storage = Storage::Output;
        let Some(first) = inputs.first() else { return Ok(Vec::new()) };
        let whole = graph.push_value(&graph.name(first.value), self.spec, Storage::Input).index;
        graph.values[self.value].updates = Some(whole);
        let replace = |input: Self| {
            graph.values[input.value].storage = Storage::Virtual;
            let view = input.within(&self.access, &self.spec).filter(|_| input.spec != self.spec);
            Ok((input.value, view.map_or(Ok(whole), |view| view.build(graph, whole))?))
        };
        inputs.into_iter().map(replace).collect()
    }
}

/// Where a call's input comes from.
enum Source {
    Memory,
    Value(Id),
    View(Id, Box<View>),
}

fn writes_rows(call: &Graph) -> bool {
    call.nodes.iter().any(|node| matches!(node.op, Op::WriteRows(_)))
}

impl Merged {
    /// Whether other work with this access must follow the calls.
    pub fn conflicts_with(&self, access: &Access) -> bool {
        self.overlapping(access).any(|held| held.access.conflicts_with(access))
    }

    /// Whether `call`, with this memory for each of its ports, can be merged.
    pub fn accepts(&self, call: &Graph, ports: &[Access]) -> bool {
        let accepts = |(&id, access): (&Id, &Access)| {
            let spec = call.spec(id);
            let updates = call.values[id].updates.is_some();
            // A write is left out only in a temporary, or before an update: ten equal calls are ten
            // launches. Rows are written in place, which an intermediate cannot be.
            let may_replace = !writes_rows(call) && (access.temporary.is_some() || updates);
            let is_replaceable = |held: &Held| {
                let may_vanish = may_replace && !held.has_new_rows;
                held.is_covered_by(access, spec) && (!held.access.writes || may_vanish)
            };
            let reads = !access.writes || updates;
            (!reads || self.source(access, spec).is_some())
                && (!access.writes || self.overlapping(access).all(is_replaceable))
        };
        self.graph.values.len() < MOST_VALUES && call.ports.iter().zip(ports).all(accepts)
    }

    /// Adds a call that it [accepts](Self::accepts). Gives the positions of the ports that are read from memory.
    pub fn append(
        &mut self,
        call: &Graph,
        ports: &[Access],
        scalars: &[HostScalar],
    ) -> Result<Vec<usize>> {
        let inputs = call.ports.iter().map(|&id| call.values[id].updates.unwrap_or(id));
        let port_of: HashMap<_, _> = inputs.zip(0..).collect();
        let mut from_memory = Vec::new();
        let mut new = Vec::new();
        for (id, value) in call.values.iter().enumerate() {
            let storage = match value.storage {
                Storage::Input => {
                    let port = port_of[&id];
                    let read = self.read(&ports[port], value, &new)?;
                    if self.graph.values[read].storage == Storage::Input {
                        from_memory.push(port);
                    }
                    new.push(read);
                    continue;
                }
                Storage::Scalar => {
                    Storage::Constant(scalars[call.scalars.partition_point(|&known| known < id)])
                }
                Storage::Output => Storage::Virtual,
                storage => storage,
            };
            new.push(self.graph.push_value("", value.spec, storage).index);
        }
        for node in &call.nodes {
            let mut node = node.clone();
            node.inputs.iter_mut().chain(&mut node.outputs).for_each(|(_, id)| *id = new[*id]);
            self.graph.nodes.push(node);
        }
        for (&id, access) in call.ports.iter().zip(ports) {
            if access.writes && !access.bytes.is_empty() {
                let spec = *call.spec(id);
                self.graph.values[new[id]].name = call.values[id].name.clone();
                let held = self.held.entry(access.temporary).or_default();
                held.retain(|held| !(held.access.writes && held.is_covered_by(access, &spec)));
                let has_new_rows = writes_rows(call);
                held.push(Held { access: access.clone(), spec, value: new[id], has_new_rows });
                self.results.push(new[id]);
            }
        }
        Ok(from_memory)
    }

    /// The graph, and the memory of each of its ports. None if nothing that it writes can be seen:
    /// all of that is in temporaries that are not `live`.
    pub fn finish(self, live: &HashSet<Serial>) -> Result<Option<(Graph, Vec<Access>)>> {
        let Self { mut graph, held, results } = self;
        let mut held: Vec<_> = held.into_iter().collect();
        held.sort_unstable_by_key(|(temporary, _)| *temporary);
        let calls = std::mem::take(&mut graph.nodes);
        let mut replaced = HashMap::new();
        let mut ports = Vec::new();
        for (temporary, held) in held {
            let is_seen = temporary.is_none_or(|serial| live.contains(&serial));
            let (outputs, mut inputs): (Vec<_>, Vec<_>) =
                held.into_iter().partition(|held| held.access.writes);
            for output in outputs.into_iter().filter(|_| is_seen) {
                let covered = inputs
                    .extract_if(.., |input| input.is_covered_by(&output.access, &output.spec));
                replaced.extend(output.declare_output(&mut graph, covered.collect())?);
                ports.push(output);
            }
            ports.extend(inputs);
        }
        for mut node in calls {
            node.inputs.iter_mut().for_each(|(_, id)| *id = *replaced.get(id).unwrap_or(id));
            graph.nodes.push(node);
        }
        ports.sort_unstable_by_key(|port| port.value);
        graph.ports = ports.iter().map(|port| port.value).collect();
        results::loosen(&mut graph, &results);
        let writes = ports.iter().any(|port| port.access.writes);
        Ok(writes.then(|| (graph, ports.into_iter().map(|port| port.access).collect())))
    }

    fn overlapping(&self, access: &Access) -> impl Iterator<Item = &Held> {
        let held = self.held.get(&access.temporary).into_iter().flatten();
        held.filter(|held| held.access.overlaps(access))
    }

    /// None if calls have written a part of the tensor, or all of it but not as one value.
    fn source(&self, access: &Access, spec: &TensorSpec) -> Option<Source> {
        let mut written = self.overlapping(access).filter(|held| held.access.writes);
        let Some(first) = written.next() else { return Some(Source::Memory) };
        if let Some(same) = [first].into_iter().chain(written).find(|held| held.is_at(access, spec))
        {
            return Some(Source::Value(same.value));
        }
        let bytes = access.bytes.start.checked_sub(first.access.bytes.start)?;
        View::of(&first.spec, bytes, spec).map(|view| Source::View(first.value, view.into()))
    }

    /// The value for a call's `input`. `new` has those for the call's earlier values.
    fn read(&mut self, access: &Access, input: &ValueInfo, new: &[Id]) -> Result<Id> {
        let spec = input.spec;
        match self.source(access, &spec) {
            Some(Source::Value(id)) => return Ok(id),
            Some(Source::View(whole, view)) => return view.build(&mut self.graph, whole),
            Some(Source::Memory) | None => {}
        }
        let indices = match input.indices {
            Some(Indices::Offsets { of, stride }) => Some(Indices::Offsets { of: new[of], stride }),
            ref other => other.clone(),
        };
        let is_same = |held: &&Held| {
            held.is_at(access, &spec) && self.graph.values[held.value].indices == indices
        };
        if let Some(known) = self.overlapping(access).find(is_same) {
            return Ok(known.value);
        }
        let value = self.graph.push_value(&input.name, spec, Storage::Input).index;
        self.graph.values[value].indices = indices;
        let access = Access { writes: false, ..access.clone() };
        self.held.entry(access.temporary).or_default().push(Held {
            access,
            spec,
            value,
            has_new_rows: false,
        });
        Ok(value)
    }
}
