//! Ideas for a faster ResNet-50, each beside what the library does without it.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cudnnxx::plan::Tuning;
use cudnnxx::{Activation, Cudnn, Epilogue, Options, Tensor, f16};

use crate::convolutions::{Layer, layers, problem};
use crate::measure::{checked, pattern, report, time, time_replayed, tuned, untuned};

use crate::network;

const BATCH: usize = 128;

fn note(case: &str, name: &str, micros: f64) {
    report(&format!("trial/{case}"), name, micros, ().into());
}

/// A convolution with a bias and a ReLU.
struct Fused {
    conv: cudnnxx::Convolution,
    inputs: [Tensor<f16>; 3],
    y: Tensor<f16>,
}

impl Fused {
    fn new(dnn: &Cudnn, layer: Layer, batch: usize) -> Result<Self> {
        let (conv, [x, w, bias, y]) = problem(layer, batch)?;
        Ok(Self {
            conv,
            inputs: [pattern(dnn, x, 1)?, pattern(dnn, w, 2)?, pattern(dnn, bias, 3)?],
            y: Tensor::zeros(dnn, y)?,
        })
    }

    fn launch(&mut self, dnn: &Cudnn) -> cudnnxx::Result<()> {
        let [x, w, bias] = &self.inputs;
        let epilogue = Epilogue::new().bias(bias).activation(Activation::Relu);
        dnn.conv_fused(&self.conv, x, w, &epilogue, &mut self.y)
    }
}

fn time_layer(dnn: &Cudnn, layer: Layer) -> Result<f64> {
    let mut fused = Fused::new(dnn, layer, BATCH)?;
    Ok(time_replayed(dnn, || fused.launch(dnn))? * layer[5] as f64)
}

/// A shortcut beside a block's first convolution, as branches and one after the other.
fn branches(dnn: &Cudnn) -> Result<()> {
    for batch in [1, BATCH] {
        let (mut first, mut shortcut) =
            (Fused::new(dnn, layers()[13], batch)?, Fused::new(dnn, layers()[15], batch)?);
        let apart = time_replayed(dnn, || first.launch(dnn))?
            + time_replayed(dnn, || shortcut.launch(dnn))?;
        note(&format!("branches/b{batch}"), "without", apart);
        note(
            &format!("branches/b{batch}"),
            "with",
            time_replayed(dnn, || first.launch(dnn).and(shortcut.launch(dnn)))?,
        );
    }
    Ok(())
}

fn stem(dnn: &Cudnn) -> Result<()> {
    note("narrow-sums", "without", time_layer(&dnn.with_options(Options::new()), layers()[0])?);
    note("narrow-sums", "with", time_layer(dnn, layers()[0])?);
    Ok(())
}

fn knobs(dnn: &Cudnn) -> Result<()> {
    let total = |dnn: &Cudnn, layers: &[Layer]| {
        layers.iter().map(|&layer| time_layer(dnn, layer)).sum::<Result<f64>>()
    };
    let searching =
        dnn.with_options(untuned().tuning(Tuning::within(Duration::from_millis(400)).with_knobs()));
    note("knobs", "without", total(dnn, &layers())?);
    note("knobs", "with", total(&searching, &layers())?);

    Ok(())
}

/// The whole network on slices of the batch.
fn slices(dnn: &Cudnn, folder: &Path) -> Result<()> {
    let model = network::read(folder)?.upload(dnn)?;
    let [images, mut logits] = network::tensors(dnn, &model, BATCH)?;
    for (name, size, branches) in [
        ("without", BATCH, false),
        ("quarters-in-turn", 32, false),
        ("quarters-as-branches", 32, true),
        ("halves-as-branches", 64, true),
    ] {
        let mut slice = |start| {
            let (images, logits) = (images.view(), logits.view_mut());
            let (images, mut logits) =
                (images.narrow(0, start..start + size)?, logits.narrow(0, start..start + size)?);
            let mut forward = |dnn: &Cudnn| model.forward(dnn, &images, &mut logits);
            if branches { dnn.branch(forward) } else { forward(dnn) }
        };
        let replay = dnn.record(|_| (0..BATCH).step_by(size).try_for_each(&mut slice))?;
        checked(dnn, "trial/slices", name, time(dnn, || replay.replay())?, &logits)?;
    }
    Ok(())
}

pub fn run(folder: &Path) -> Result<()> {
    let dnn = &tuned()?;
    [branches, stem, knobs].iter().try_for_each(|trial| trial(dnn))?;
    slices(dnn, folder)
}
