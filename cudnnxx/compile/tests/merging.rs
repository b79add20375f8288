//! Random programs of calls on views of a few buffers, merged, against the same calls one by one.
//! Every number is a small integer, so the two must agree exactly.

use std::collections::HashSet;

use fastrand::Rng;
use googletest::prelude::{expect_eq, expect_ge, gtest};

use super::{seeds, simulation};
use crate::DataType::{self, F16, F32, I32};
use crate::check::array::Array;
use crate::check::interpreter::evaluate;
use crate::check::number::Number;
use crate::compile::Purpose;
use crate::compile::merge::Merged;
use crate::cuda::access::Access;
use crate::graph::{Id, Value};
use crate::layout::Dims;
use crate::params::{BinaryOp, Reduction, UnaryOp};
use crate::plan::DeviceProfile;
use crate::{Format, Graph, Layout, Options, Result, TensorSpec};

/// The elements of each buffer, and the bytes from one to the next.
const LENGTH: usize = 48;
const PITCH: usize = 256;
/// The first buffers are from outside the recording. The rest are temporaries.
const LASTING: usize = 3;
const BUFFERS: usize = 7;

/// A call's graph, with the memory of each port.
#[derive(Default)]
struct Call {
    graph: Graph,
    accesses: Vec<Access>,
}

struct Program {
    rng: Rng,
    data_type: DataType,
    /// After the calls so far, each run alone.
    expected: Vec<u8>,
    /// After those that have been merged and run.
    found: Vec<u8>,
    merged: Merged,
    /// The serial of each buffer. None if it is lasting.
    serials: Vec<Option<u64>>,
    /// What the latest calls wrote.
    recent: Vec<(usize, usize, Layout)>,
    schedules: usize,
}

fn bytes_of(access: &Access) -> std::ops::Range<usize> {
    access.bytes.start as usize..access.bytes.end as usize
}

/// Whether no output has an element in common with another port.
fn is_apart(graph: &Graph, accesses: &[Access]) -> bool {
    let elements = |at: usize| -> HashSet<_> {
        let spec = graph.spec(graph.ports[at]);
        let start = accesses[at].bytes.start as usize;
        spec.layout.offsets().map(|offset| start + offset * spec.data_type.size()).collect()
    };
    let is_alone = |output: usize| {
        (0..accesses.len())
            .all(|other| other == output || elements(output).is_disjoint(&elements(other)))
    };
    (0..accesses.len()).filter(|&at| accesses[at].writes).all(is_alone)
}

impl Program {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let data_type = [F16, F32][rng.usize(..2)];
        let count = BUFFERS * PITCH / data_type.size();
        let memory = data_type.encode((0..count).map(|_| rng.i32(-2..=2).into()));
        Self {
            rng,
            data_type,
            expected: memory.clone(),
            found: memory,
            merged: Merged::default(),
            serials: (0..BUFFERS).map(|at| (at >= LASTING).then_some(at as u64)).collect(),
            recent: Vec::new(),
            schedules: 0,
        }
    }

    /// A buffer, an offset and a layout with `dims`.
    fn view(&mut self, dims: &[usize], may_repeat: bool) -> Result<(usize, usize, Layout)> {
        let same = self.recent.iter().rev().filter(|(.., layout)| layout.dims() == dims);
        if let Some(&known) =
            same.take(2).nth(self.rng.usize(..3)).filter(|_| may_repeat || self.rng.usize(..4) == 0)
        {
            return Ok(known);
        }
        let latest = self.recent.last().filter(|_| may_repeat && self.rng.bool());
        let buffer = latest.map_or(self.rng.usize(..BUFFERS), |&(buffer, ..)| buffer);
        let mut order: Dims = (0..dims.len()).collect();
        self.rng.shuffle(&mut order);
        let mut strides = Dims::from_elem(0, dims.len());
        let mut stride = 1;
        for axis in order {
            stride *= 1 + usize::from(self.rng.usize(..6) == 0);
            if !may_repeat || self.rng.usize(..8) > 0 {
                strides[axis] = stride;
                stride *= dims[axis];
            }
        }
        let layout = Layout::strided(dims, strides)?;
        let layout = if layout.span() <= LENGTH { layout } else { Layout::packed(dims)? };
        let offset =
            self.rng.usize(..=LENGTH - layout.span()) * usize::from(self.rng.usize(..3) == 0);
        Ok((buffer, offset, layout))
    }

    fn port(&mut self, dims: &[usize], writes: bool) -> Result<(TensorSpec, Access)> {
        let (buffer, offset, layout) = self.view(dims, !writes)?;
        let spec = TensorSpec::of(self.data_type, layout).offset(offset);
        let start = (buffer * PITCH + offset * self.data_type.size()) as u64;
        self.recent.extend(writes.then_some((buffer, offset, layout)));
        let bytes = start..start + spec.bytes() as u64;
        Ok((spec, Access { temporary: self.serials[buffer], bytes, writes }))
    }

    fn read(&mut self, call: &mut Call, dims: &[usize]) -> Result<Value> {
        let (spec, access) = self.port(dims, false)?;
        call.accesses.push(access);
        Ok(call.graph.push_input("x", spec))
    }

    fn call(&mut self) -> Result<Call> {
        let mut call = Call::default();
        let shapes: [&[usize]; 7] =
            [&[6, 8], &[6, 8], &[8, 6], &[2, 3, 8], &[3, 8], &[4, 4], &[2, 3, 2]];
        let latest = self.recent.last().map(|&(.., layout)| layout).filter(|_| self.rng.bool());
        let dims =
            Dims::from_slice(latest.as_ref().map_or(shapes[self.rng.usize(..7)], Layout::dims));
        let x = self.read(&mut call, &dims)?;
        let mut value = match self.rng.usize(..8) {
            0 => x,
            1 => call.graph.relu(x)?,
            2 => call.graph.unary(UnaryOp::Neg, x)?,
            3 if dims.len() == 2 => {
                let b = self.read(&mut call, &[dims[1], LENGTH / dims[0].max(dims[1]).max(6)])?;
                call.graph.matmul(x, b)?
            }
            4 => {
                let largest =
                    call.graph.reduce_to(Reduction::Max, x, &Dims::from_elem(1, dims.len()))?;
                call.graph.binary(BinaryOp::Sub, x, largest)?
            }
            _ => {
                let b = self.read(&mut call, &dims)?;
                call.graph.add(x, b)?
            }
        };
        let dims = Dims::from_slice(call.graph.dims(value.index));
        let (spec, access) = self.port(&dims, true)?;
        let g = &mut call.graph;
        match self.rng.usize(..8) {
            0 => {
                let before = g.push_input("y", spec);
                value = g.add(value, before)?;
                g.push_update(before, value)?
            }
            1 => {
                let before = g.push_input("cache", spec);
                let zero = g.constant(0i32);
                let position =
                    g.push_cast(zero, TensorSpec::of(I32, Layout::new([1], Format::RowMajor)?))?;
                let row = g.narrow(value, 0, 1..2)?;
                g.push_rows(before, 0, position, row)?
            }
            _ => g.push_output("y", value, spec)?,
        };
        call.accesses.push(access);
        Ok(call)
    }

    /// Makes a random call, unless its tensors overlap or its numbers are too large to be exact.
    fn step(&mut self, profile: &DeviceProfile) -> Result<()> {
        let Call { graph, accesses } = self.call()?;
        let load = |id: Id| {
            let holds = |&port: &Id| port == id || graph.values[port].updates == Some(id);
            let access = &accesses[graph.ports.iter().position(holds).unwrap()];
            Array::load(graph.spec(id), &self.expected[bytes_of(access)])
        };
        let values = evaluate(&graph, load);
        let is_small = |number: &Number| number.value.abs() <= 256.0;
        if !is_apart(&graph, &accesses)
            || !values.iter().flat_map(|array| &array.data).all(is_small)
        {
            return Ok(());
        }
        if !self.merged.accepts(&graph, &accesses) {
            self.flush(profile, LASTING..BUFFERS)?;
        }
        let output = graph.ports[graph.ports.len() - 1];
        values[output]
            .store(graph.spec(output), &mut self.expected[bytes_of(&accesses[accesses.len() - 1])]);
        self.merged.append(&graph, &accesses, &[]).map(drop)
    }

    /// Runs the merged calls, and compares the lasting buffers and those that are `live`.
    fn flush(&mut self, profile: &DeviceProfile, live: std::ops::Range<usize>) -> Result<()> {
        let serials = self.serials[live.clone()].iter().flatten().copied().collect();
        let Some((graph, accesses)) = std::mem::take(&mut self.merged).finish(&serials)? else {
            return Ok(());
        };
        assert!(is_apart(&graph, &accesses), "{accesses:?}\n{graph}");
        let schedule = profile.schedule_for(&graph, &Options::new(), Purpose::Replay)?;
        let before = accesses.iter().map(|access| self.found[bytes_of(access)].to_vec()).collect();
        let after = simulation::run(&schedule, before, &mut |_, _, _| ());
        for ((&id, access), bytes) in graph.ports.iter().zip(&accesses).zip(&after) {
            if access.writes {
                Array::load(graph.spec(id), bytes)
                    .store(graph.spec(id), &mut self.found[bytes_of(access)]);
            }
        }
        let numbers = |memory: &[u8]| -> Vec<_> {
            let elements = memory[..live.end * PITCH].chunks(self.data_type.size());
            elements.map(|bytes| self.data_type.decode(bytes)).collect()
        };
        assert!(numbers(&self.found) == numbers(&self.expected), "{graph}\n{schedule}");
        self.schedules += 1;
        Ok(())
    }
}

#[gtest]
fn merged_calls_give_what_they_give_one_by_one() -> Result<()> {
    let profile = DeviceProfile::h100()?;
    let seeds = seeds(0..400);
    let mut schedules = 0;
    for &seed in &seeds {
        let mut program = Program::new(seed);
        (0..16).try_for_each(|_| program.step(&profile))?;
        let live = LASTING..program.rng.usize(LASTING..BUFFERS);
        program.flush(&profile, live)?;
        schedules += program.schedules;
    }
    expect_ge!(8 * seeds.len(), schedules, "most calls should merge");
    Ok(())
}

type Layer<'a> = &'a dyn Fn(&mut Graph, Value) -> Result<Value>;

/// The steps of calls that each read the one before, where only the last result is seen.
fn steps_of_chain(first: TensorSpec, calls: &[Layer<'_>]) -> Result<Vec<Vec<String>>> {
    let mut merged = Merged::default();
    let mut spec = first;
    for (position, call) in (0..).zip(calls) {
        let mut g = Graph::new();
        let x = g.push_input("x", spec);
        let y = call(&mut g, x)?;
        spec = TensorSpec::of(spec.data_type, Layout::new(g.dims(y.index), first.layout.format())?);
        g.push_output("y", y, spec)?;
        let last = g.ports.len() - 1;
        let access = |(at, &id): (usize, &Id)| {
            let serial = match at {
                0 => position,
                _ if at == last => position + 1,
                _ => 100 * (position + 1) + at as u64,
            };
            Access {
                temporary: Some(serial),
                bytes: 0..g.spec(id).bytes() as u64,
                writes: at == last,
            }
        };
        merged.append(&g, &g.ports.iter().enumerate().map(access).collect::<Vec<_>>(), &[])?;
    }
    let (graph, _) = merged.finish(&[calls.len() as u64].into())?.unwrap();
    let schedule = DeviceProfile::h100()?.schedule_for(&graph, &Options::new(), Purpose::Replay)?;
    Ok(schedule.steps().iter().map(|step| step.operations()).collect())
}

#[gtest]
fn separate_calls_fuse_like_one_graph() -> Result<()> {
    let image = TensorSpec::of(F16, Layout::nhwc([8, 64, 28, 28])?);
    let operand =
        |g: &mut Graph, dims| Ok(g.push_input("b", TensorSpec::of(F16, Layout::nhwc(dims)?)));
    let conv = |g: &mut Graph, x| {
        operand(g, [64, 64, 1, 1]).and_then(|w| g.conv(&crate::Convolution::new(), x, w))
    };
    let bias = |g: &mut Graph, x| operand(g, [1, 64, 1, 1]).and_then(|bias| g.add(x, bias));
    let residual = |g: &mut Graph, x| operand(g, [8, 64, 28, 28]).and_then(|other| g.add(other, x));
    let relu = |g: &mut Graph, x| g.relu(x);
    let steps = steps_of_chain(image, &[&conv, &bias, &residual, &relu, &conv, &relu])?;
    expect_eq!(steps.iter().map(Vec::len).collect::<Vec<_>>(), [4, 2], "{steps:?}");
    expect_eq!(steps_of_chain(image, &[&bias, &relu, &residual, &relu])?.len(), 1);
    Ok(())
}
