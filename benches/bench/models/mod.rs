//! Twelve whole models, written as plain calls with default options. `benches/models.py` has PyTorch's.

mod classifiers;
mod diffusion;
mod gpt2;
mod net;
mod resnet_training;
mod training;
mod transformers;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cudnnxx::cuda::{Device, DeviceBuffer, Stream};
use cudnnxx::plan::Executor;
use cudnnxx::{Cudnn, Options, Replay};
use serde_json::json;

use crate::measure::{TUNING, report, time};
use net::{Model, Results, State};

pub const MODELS: [(&str, Model); 12] = [
    ("resnet50/b1", |net| classifiers::resnet50(net, 1)),
    ("resnet50/b128", |net| classifiers::resnet50(net, 128)),
    ("convnext/b1", |net| classifiers::convnext(net, 1)),
    ("convnext/b64", |net| classifiers::convnext(net, 64)),
    ("mobilenet/b1", |net| classifiers::mobilenet(net, 1)),
    ("mobilenet/b64", |net| classifiers::mobilenet(net, 64)),
    ("unet3d", diffusion::unet3d),
    ("resblock", diffusion::resblock),
    ("resnet50-train", resnet_training::step),
    ("whisper", transformers::whisper),
    ("gpt2-train", gpt2::step),
    ("llama-decode", transformers::llama_decode),
];

fn find(name: &str) -> Result<Model> {
    let found = MODELS.iter().find(|(known, _)| *known == name);
    found.map(|&(_, model)| model).with_context(|| format!("there is no model {name}"))
}

/// Records a model from fresh weights, and replays it once.
pub fn record(dnn: &Cudnn, state: &State, model: Model) -> Result<(Replay, Results)> {
    let mut results = Results::default();
    let replay = dnn.record(|dnn| state.run(dnn, model).map(|given| results = given))?;
    replay.replay()?;
    dnn.synchronize()?;
    Ok((replay, results))
}

/// The first result, which leaves out making the weights. Then the model replayed, and eager.
pub fn run(name: &str) -> Result<()> {
    let model = find(name)?;
    let case = &format!("models/{name}");
    let stream = Stream::new(&Device::new(0)?)?;
    let state = State::default();
    let start = Instant::now();
    let dnn = &Cudnn::on(&stream)?;
    let (replay, results) = record(dnn, &state, model)?;
    let first = start.elapsed() - state.making();
    report(&format!("first/{name}"), "cudnnxx", first.as_secs_f64() * 1e6, json!({}));

    let bytes = dnn.device().memory_usage()?.peak;
    let checksum = results.checksum(dnn)?;
    let micros = time(dnn, || replay.replay())?;
    let (floor, profile) = profile(dnn, &replay)?;
    let more =
        json!({"checksum": checksum, "bytes": bytes, "floor": floor.round(), "profile": profile});
    report(case, "cudnnxx", micros, more);
    drop((replay, results, state));

    let state = State::default();
    let checksum = state.run(dnn, model)?.checksum(dnn)?;
    let micros = time(dnn, || state.run(dnn, model).map(drop))?;
    report(case, "cudnnxx-eager", micros, json!({"checksum": checksum}));
    Ok(())
}

pub fn run_tuned(name: &str) -> Result<()> {
    let dnn = &Cudnn::new(0)?.with_options(Options::new().tuning(TUNING));
    let (replay, results) = record(dnn, &State::default(), find(name)?)?;
    let more = json!({"checksum": results.checksum(dnn)?});
    report(&format!("models/{name}"), "cudnnxx-tuned", time(dnn, || replay.replay())?, more);
    Ok(())
}

/// The floor in microseconds: the libraries' kernels, and the other steps' bytes at the speed of a
/// copy. Then the count and the microseconds of the launches of each name.
fn profile(dnn: &Cudnn, replay: &Replay) -> Result<(f64, serde_json::Value)> {
    let source = DeviceBuffer::<u8>::zeros(dnn, 1 << 28)?;
    let mut target = DeviceBuffer::uninit(dnn, source.len())?;
    let per_byte = time(dnn, || target.copy_from(&source))? / (2 * source.len()) as f64;
    let steps = replay.schedules().flat_map(|schedule| schedule.steps());
    let generated = steps.filter(|step| step.executor() == Executor::Generated);
    let mut floor = generated.map(|step| step.bytes_moved()).sum::<usize>() as f64 * per_byte;

    let mut totals = std::collections::BTreeMap::<_, (usize, Duration)>::new();
    for (name, time) in replay.time()? {
        if ["convolution", "matmul", "attention"].iter().any(|kind| name.starts_with(kind)) {
            floor += time.as_secs_f64() * 1e6;
        }
        let total = totals.entry(name).or_default();
        *total = (total.0 + 1, total.1 + time);
    }
    let totals =
        totals.into_iter().map(|(name, (count, time))| (name, json!([count, time.as_micros()])));
    Ok((floor, totals.collect()))
}
