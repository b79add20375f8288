//! Reads a ResNet's weights, under timm's and torchvision's names, and folds its batch norms.

#[path = "../support/weights.rs"]
mod files;

use anyhow::{Result, ensure};
use safetensors::SafeTensors;

const BATCH_NORM_EPSILON: f32 = 1e-5;

/// A convolution or a linear layer, on the host.
#[derive(Clone)]
pub struct Layer {
    pub dims: Vec<usize>,
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

pub struct Checkpoint<'a>(SafeTensors<'a>);

impl<'a> Checkpoint<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        files::parse(bytes).map(Self)
    }

    /// Whether any tensor's name starts with `prefix`.
    pub fn has(&self, prefix: &str) -> bool {
        self.0.names().iter().any(|name| name.starts_with(prefix))
    }

    /// The number of blocks in a stage. A gap in their numbers then shows as a missing tensor.
    pub fn blocks(&self, stage: usize) -> usize {
        let prefix = format!("layer{stage}.");
        let number =
            |name: &str| name.strip_prefix(&prefix)?.split('.').next()?.parse::<u16>().ok();
        self.0.names().into_iter().filter_map(number).max().map_or(1, |last| usize::from(last) + 1)
    }

    fn tensor(&self, name: &str) -> Result<(Vec<usize>, Vec<f32>)> {
        let (dims, values) = files::read(std::slice::from_ref(&self.0), name)?;
        ensure!(!values.is_empty(), "the tensor `{name}` is empty");
        Ok((dims, values))
    }

    fn weight(&self, layer: &str, rank: usize) -> Result<(Vec<usize>, Vec<f32>)> {
        let (dims, values) = self.tensor(&format!("{layer}.weight"))?;
        ensure!(
            dims.len() == rank,
            "the tensor `{layer}.weight` has dims {dims:?}, not {rank} of them"
        );
        Ok((dims, values))
    }

    fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>> {
        let (dims, values) = self.tensor(name)?;
        ensure!(dims == [len], "the tensor `{name}` has dims {dims:?}, not [{len}]");
        Ok(values)
    }

    pub fn linear(&self, name: &str) -> Result<Layer> {
        let (dims, weight) = self.weight(name, 2)?;
        Ok(Layer { bias: self.vector(&format!("{name}.bias"), dims[0])?, dims, weight })
    }

    /// A convolution with the batch norm after it folded in.
    pub fn folded(&self, conv: &str, norm: &str) -> Result<Layer> {
        let (dims, mut weight) = self.weight(conv, 4)?;
        let vector = |part| self.vector(&format!("{norm}.{part}"), dims[0]);
        let (gamma, mut bias) = (vector("weight")?, vector("bias")?);
        let (mean, variance) = (vector("running_mean")?, vector("running_var")?);
        for (k, filter) in weight.chunks_exact_mut(dims[1..].iter().product()).enumerate() {
            let scale = gamma[k] / (variance[k] + BATCH_NORM_EPSILON).sqrt();
            filter.iter_mut().for_each(|value| *value *= scale);
            bias[k] -= mean[k] * scale;
        }
        Ok(Layer { dims, weight, bias })
    }
}
