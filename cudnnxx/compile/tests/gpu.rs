//! Random graphs on the GPU, between guard bytes.

use std::sync::Arc;

use googletest::prelude::gtest;

use super::hostile::Case;
use super::{Outcome, check, for_each_case, seeds};
use crate::cuda::DeviceBuffer;
use crate::data::element::HostScalar;
use crate::data::spec::FULL_ALIGNMENT;
use crate::graph::Storage;
use crate::launch::operand::Operand;
use crate::plan::Schedule;
use crate::{Cudnn, Layout, Result};

thread_local! {
    pub(super) static GPU: Cudnn = Cudnn::new(0).unwrap();
}

/// Plans and runs the case, at once or through a replay, and checks it.
pub(super) fn run(case: &mut Case) -> Result<(Outcome, Schedule)> {
    let dnn = &GPU.with(|dnn| dnn.with_options(case.options.clone()));
    let replays = case.one_in(3);
    let mut before = case.memory();
    let graph = &case.graph;
    let schedule = dnn.compile(graph, case.purpose)?;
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
    Ok((
        check(case, &before, &after, start).map_err(|error| format!("{error}\n{schedule}")),
        schedule,
    ))
}

fn run_all(seeds: &[u64]) {
    for_each_case(seeds, |case| run(case).map_err(|error| error.to_string().replace('\n', ";"))?.0);
}

#[gtest]
#[ignore = "needs a GPU"]
fn random_graphs_are_right() {
    run_all(&seeds(0..100));
}

mod soak {
    use super::*;

    #[gtest]
    #[ignore = "needs a GPU"]
    fn thousands_of_random_graphs_are_right() {
        run_all(&seeds(0..5000));
    }
}
