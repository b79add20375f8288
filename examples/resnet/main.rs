//! Classifies photos with a pretrained ResNet, 18 to 152.
#![forbid(unsafe_code)]

mod checkpoint;
mod model;
mod photo;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use checkpoint::Checkpoint;
use clap::Parser;
use cudnnxx::{Cudnn, Layout, Tensor, f16};
use model::ResNet;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

/// Prints the five likeliest classes of each photo.
#[derive(Parser)]
struct Arguments {
    /// A safetensors file with timm's or torchvision's names, such as the `model.safetensors` of
    /// huggingface.co/timm/resnet18.a1_in1k
    weights: PathBuf,
    /// JPEG or PNG files
    #[arg(required = true)]
    photos: Vec<PathBuf>,
    /// A text file with the name of each class on a line
    #[arg(long)]
    labels: Option<PathBuf>,
    /// Also times a batch of this many, made by repeating the photos
    #[arg(long, value_name = "BATCH", value_parser = clap::value_parser!(u16).range(1..))]
    time: Option<u16>,
    /// Writes the `input` (NHWC) and the `logits` to this safetensors file
    #[arg(long)]
    save: Option<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let weights =
        reading(&arguments.weights, |path| ResNet::read(&Checkpoint::parse(&fs::read(path)?)?))?;
    let photos = arguments
        .photos
        .iter()
        .map(|path| reading(path, photo::load))
        .collect::<Result<Vec<_>>>()?;
    let labels =
        arguments.labels.as_ref().map(|path| reading(path, |path| Ok(fs::read_to_string(path)?)));
    let labels = labels.transpose()?.unwrap_or_default();
    let labels: Vec<_> =
        labels.trim_start_matches('\u{feff}').trim().lines().map(str::trim).collect();

    let dnn = Cudnn::new(0)?;
    let model = weights.upload(&dnn)?;
    let classes = model.classes();
    ensure!(
        [0, classes].contains(&labels.len()),
        "there are {} labels for {classes} classes",
        labels.len()
    );
    let batch = |size: usize| -> Result<_> {
        let side = photo::SIDE as usize;
        let pixels: Vec<f16> = photos.iter().cycle().take(size).flatten().copied().collect();
        let images = Tensor::from_host(&dnn, Layout::nhwc([size, 3, side, side])?, &pixels)?;
        Ok((images, Tensor::uninit(&dnn, Layout::packed([size, classes])?)?))
    };

    let (images, mut logits) = batch(photos.len())?;
    model.forward(&dnn, &images, &mut logits)?;
    let logits = logits.to_host()?;
    for (path, logits) in arguments.photos.iter().zip(logits.chunks(classes)) {
        ensure!(
            logits.iter().all(|logit| logit.is_finite()),
            "this model overflows f16 on {}",
            path.display()
        );
        println!("{}", path.display());
        for (class, probability) in likeliest(logits) {
            println!(
                "  {:5.1}%  class {class} {}",
                100.0 * probability,
                labels.get(class).unwrap_or(&"")
            );
        }
    }
    if let Some(path) = &arguments.save {
        save(path, &photos, &logits).with_context(|| format!("cannot write {}", path.display()))?;
    }

    if let Some(size) = arguments.time {
        let (images, mut logits) = batch(size.into())?;
        let mut run = || -> Result<_> {
            let start = Instant::now();
            model.forward(&dnn, &images, &mut logits)?;
            dnn.synchronize()?;
            Ok(start.elapsed())
        };
        let mut times = (0..31).map(|_| run()).collect::<Result<Vec<_>>>()?;
        times.sort();
        println!(
            "batch {size}: {} microseconds (median of {})",
            times[times.len() / 2].as_micros(),
            times.len()
        );
    }
    Ok(())
}

fn reading<T>(path: &Path, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The top five classes, with their probabilities.
fn likeliest(logits: &[f16]) -> Vec<(usize, f32)> {
    let mut ranked: Vec<_> = logits.iter().map(|logit| logit.to_f32()).enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let weight = |logit: f32| (logit - ranked[0].1).exp();
    let total: f32 = ranked.iter().map(|&(_, logit)| weight(logit)).sum();
    ranked.iter().take(5).map(|&(class, logit)| (class, weight(logit) / total)).collect()
}

fn save(path: &Path, photos: &[Vec<f16>], logits: &[f16]) -> Result<()> {
    let (count, side, pixels) = (photos.len(), photo::SIDE as usize, photos.concat());
    let input =
        TensorView::new(Dtype::F16, vec![count, side, side, 3], bytemuck::cast_slice(&pixels))?;
    let logits = TensorView::new(
        Dtype::F16,
        vec![count, logits.len() / count],
        bytemuck::cast_slice(logits),
    )?;
    Ok(safetensors::serialize_to_file([("input", input), ("logits", logits)], None, path)?)
}
