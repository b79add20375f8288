//! The whole of ResNet-50, as the example runs it, on the weights that PyTorch's script wrote.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use cudnnxx::{Cudnn, Layout, Options, Tensor, f16};
use serde_json::json;

use crate::checkpoint::{Checkpoint, Layer};
use crate::measure::{TUNING, checked, checksum, pattern, period, report, time, untuned};
use crate::model::ResNet;

pub fn read(folder: &Path) -> Result<ResNet<Layer>> {
    ResNet::read(&Checkpoint::parse(&std::fs::read(folder.join("resnet50.safetensors"))?)?)
}

pub fn tensors(dnn: &Cudnn, model: &ResNet, batch: usize) -> Result<[Tensor<f16>; 2]> {
    Ok([
        pattern(dnn, Layout::nhwc([batch, 3, 224, 224])?, 1)?,
        Tensor::zeros(dnn, Layout::packed([batch, model.classes()])?)?,
    ])
}

pub fn run(folder: &Path) -> Result<()> {
    let dnn = &Cudnn::new(0)?;
    let model = read(folder)?.upload(dnn)?;
    let tuned = dnn.with_options(untuned().tuning(TUNING));
    for batch in [1, 32, 128] {
        let ([images, mut logits], case) =
            (tensors(dnn, &model, batch)?, &format!("resnet50/b{batch}"));
        let replay = dnn.record(|dnn| model.forward(dnn, &images, &mut logits))?;
        let (micros, bytes) =
            (time(dnn, || replay.replay())?, dnn.device().memory_usage()?.allocated);
        report(
            case,
            "cudnnxx",
            micros,
            json!({"checksum": checksum(dnn, &logits)?, "bytes": bytes}),
        );
        checked(
            dnn,
            case,
            "cudnnxx-eager",
            time(dnn, || model.forward(dnn, &images, &mut logits))?,
            &logits,
        )?;
        let replay = tuned.record(|dnn| model.forward(dnn, &images, &mut logits))?;
        checked(dnn, case, "cudnnxx-tuned", time(dnn, || replay.replay())?, &logits)?;
    }
    Ok(())
}

/// From creating the handle to the first result. Uploading the weights is left out, as it is for
/// PyTorch. The cold run is not tuned; the run named `fill` tunes, and fills the store.
pub fn start(folder: &Path, name: &str) -> Result<()> {
    let (weights, layout) = (read(folder)?, Layout::nhwc([1, 3, 224, 224])?);
    let pixels: Vec<_> = period(1).cycle().take(layout.len()).map(f16::from_f64).collect();
    let options = if name == "cudnnxx-cold" {
        Options::new()
    } else {
        untuned().tuning(TUNING).plan_store(folder.join("plans"))
    };
    let stream = cudnnxx::cuda::Stream::new(&cudnnxx::cuda::Device::new(0)?)?;

    let start = Instant::now();
    let dnn = &Cudnn::on(&stream)?.with_options(options);
    let creation = start.elapsed();
    let (model, images) = (weights.upload(dnn)?, Tensor::from_row_major(dnn, layout, &pixels)?);
    let start = Instant::now();
    let mut logits = Tensor::uninit(dnn, Layout::packed([1, model.classes()])?)?;
    model.forward(dnn, &images, &mut logits)?;
    dnn.synchronize()?;
    checked(dnn, "start/resnet50", name, (creation + start.elapsed()).as_secs_f64() * 1e6, &logits)
}
