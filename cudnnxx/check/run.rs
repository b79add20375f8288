//! Runs a case on the GPU, between guard bytes, and holds its results against the reference.

use std::sync::Arc;

use super::array::Array;
use super::hostile::Case;
use super::interpreter;
use crate::cuda::DeviceBuffer;
use crate::data::element::HostScalar;
use crate::data::spec::FULL_ALIGNMENT;
use crate::graph::Storage;
use crate::launch::operand::Operand;
use crate::plan::Schedule;
use crate::{Cudnn, Layout, Result};

/// How many output elements were checked and how many there are, or what was wrong.
pub(crate) type Outcome = Result<[usize; 2], String>;

/// Runs the case's `schedule`, at once or through a replay, and checks it.
pub(crate) fn run(dnn: &Cudnn, case: &mut Case, schedule: &Schedule) -> Result<Outcome> {
    let replays = case.one_in(3);
    let mut before = case.memory();
    let graph = &case.graph;
    let kernel = Arc::new(schedule.clone()).kernel(graph);

    // compute-sanitizer sees only what leaves an allocation.
    let guard = if std::env::var_os("CUDNNXX_TEST_EXACT_SIZES").is_some() { 0 } else { 512 };
    let start = |at: usize| {
        graph.ports.get(at).map_or(0, |&id| guard + graph.spec(id).alignment % FULL_ALIGNMENT)
    };
    let (tensors, numbers) = before.split_at_mut(graph.ports.len());
    for (at, bytes) in tensors.iter_mut().enumerate() {
        *bytes = [&vec![0xff; start(at)], &bytes[..], &vec![0xff; guard]].concat();
    }
    let buffers = tensors
        .iter()
        .map(|bytes| DeviceBuffer::from_host(dnn, bytes))
        .collect::<Result<Vec<_>>>()?;
    let number = |(&id, bytes): (&usize, &Vec<u8>)| {
        HostScalar::of(graph.spec(id).data_type, graph.spec(id).data_type.decode(bytes))
    };
    let scalars: Vec<_> = graph.scalars.iter().zip(&*numbers).map(number).collect();
    let no_bytes = Layout::packed([0])?;
    let launch = |dnn: &Cudnn| {
        let lend = |(at, &id): (usize, &usize)| {
            let value = &graph.values[id];
            let mut operand: Operand<'_> =
                dnn.lend("test").input_at(&value.name, &buffers[at], start(at), &no_bytes)?;
            operand.data_type = value.spec.data_type;
            operand.layout = &value.spec.layout;
            operand.writes = value.storage == Storage::Output;
            Ok(operand)
        };
        kernel.launch(
            dnn,
            &graph.ports.iter().enumerate().map(lend).collect::<Result<Vec<_>>>()?,
            &scalars,
        )
    };
    if replays { dnn.record(launch)?.replay() } else { launch(dnn) }?;
    let after = buffers.iter().map(DeviceBuffer::to_host).collect::<Result<Vec<_>>>()?;
    Ok(check(case, &before, &after, start).map_err(|error| format!("{error}\n{schedule}")))
}

/// Checks the memory of each port against the reference. `start` gives where its tensor is in it.
pub(crate) fn check(
    case: &Case,
    before: &[Vec<u8>],
    after: &[Vec<u8>],
    start: impl Fn(usize) -> usize,
) -> Outcome {
    let graph = &case.graph;
    let holds = |known: usize, id| known == id || graph.values[known].updates == Some(id);
    let position =
        |id| graph.ports.iter().chain(&graph.scalars).position(|&known| holds(known, id)).unwrap();
    let values = interpreter::evaluate(graph, |id| {
        Array::load(graph.spec(id), &before[position(id)][start(position(id))..])
    });
    let mut tally = [0; 2];
    for (position, &id) in graph.ports.iter().enumerate() {
        let name = &graph.values[id].name;
        if graph.values[id].storage == Storage::Output {
            let checked = values[id].check(
                graph.spec(id),
                start(position),
                &before[position],
                &after[position],
            );
            tally = [
                tally[0] + checked.map_err(|error| format!("{name} {error}"))?,
                tally[1] + values[id].data.len(),
            ];
        } else if before[position] != after[position] {
            return Err(format!("{name} was written"));
        }
    }
    Ok(tally)
}
