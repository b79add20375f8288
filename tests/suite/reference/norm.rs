//! Normalization, over the dims that are 1 in the statistics.

use cudnnxx::Norm;
use cudnnxx::params::Reduction::Mean;

use super::dense::{reduce, sum};
use crate::support::Array;

pub const EPSILON: f64 = 1e-2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Batch,
    PerActivation,
    Instance,
    Layer(usize),
    Rms(usize),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub kind: Kind,
    pub x: Vec<usize>,
}

pub struct Forward {
    pub y: Array,
    pub mean: Array,
    pub variance: Array,
    pub inv_std: Array,
    normal: Array,
}

impl Case {
    pub fn new(kind: Kind, x: &[usize]) -> Self {
        Self { kind, x: x.to_vec() }
    }

    pub fn parameters(&self) -> Norm {
        let norm = match self.kind {
            Kind::Batch | Kind::PerActivation => Norm::batch(),
            Kind::Instance => Norm::instance(),
            Kind::Layer(dims) => Norm::layer(dims),
            Kind::Rms(dims) => Norm::rms(dims),
        };
        norm.epsilon(EPSILON)
    }

    pub fn has_mean(&self) -> bool {
        !matches!(self.kind, Kind::Rms(_))
    }

    fn keep(&self, kept: impl Fn(usize) -> bool) -> Vec<usize> {
        self.x.iter().enumerate().map(|(axis, &dim)| if kept(axis) { dim } else { 1 }).collect()
    }

    pub fn scale(&self) -> Vec<usize> {
        self.keep(|axis| match self.kind {
            Kind::Batch | Kind::Instance => axis == 1,
            Kind::PerActivation => axis > 0,
            Kind::Layer(dims) | Kind::Rms(dims) => axis + dims >= self.x.len(),
        })
    }

    pub fn statistics(&self) -> Vec<usize> {
        match self.kind {
            Kind::Batch | Kind::PerActivation => self.scale(),
            Kind::Instance => self.keep(|axis| axis < 2),
            Kind::Layer(dims) | Kind::Rms(dims) => self.keep(|axis| axis + dims < self.x.len()),
        }
    }

    pub fn forward(&self, x: &Array, scale: &Array, bias: &Array) -> Forward {
        let mean = reduce(Mean, x, &self.statistics())
            .map(|mean| if self.has_mean() { mean } else { 0.0 });
        let variance = reduce(Mean, &x.zip(&mean, |x, mean| (x - mean).powi(2)), &mean.dims);
        Forward::given(x, scale, bias, mean, variance)
    }

    /// The gradients of `x`, the scale and the bias.
    pub fn backward(&self, forward: &Forward, scale: &Array, dy: &Array) -> [Array; 3] {
        let (g, statistics) = (dy.zip(scale, |dy, scale| dy * scale), self.statistics());
        let slope = reduce(Mean, &g.zip(&forward.normal, |g, x| g * x), &statistics);
        let offset =
            reduce(Mean, &g, &statistics).map(|mean| if self.has_mean() { mean } else { 0.0 });
        let fitted =
            forward.normal.zip(&slope, |x, slope| x * slope).zip(&offset, |x, offset| x + offset);
        let dx =
            g.zip(&fitted, |g, fitted| g - fitted).zip(&forward.inv_std, |g, inv_std| g * inv_std);
        [dx, sum(&dy.zip(&forward.normal, |dy, x| dy * x), &scale.dims), sum(dy, &scale.dims)]
    }
}

impl Forward {
    pub fn given(x: &Array, scale: &Array, bias: &Array, mean: Array, variance: Array) -> Self {
        let inv_std = variance.map(|variance| (variance + EPSILON).powf(-0.5));
        let normal = x.zip(&mean, |x, mean| x - mean).zip(&inv_std, |x, inv_std| x * inv_std);
        Self {
            y: normal.zip(scale, |x, scale| x * scale).zip(bias, |x, bias| x + bias),
            mean,
            variance,
            inv_std,
            normal,
        }
    }

    /// The running mean and variance, from those before.
    pub fn running(&self, [mean, variance]: [&Array; 2], momentum: f64) -> [Array; 2] {
        let count = (self.y.data.len() / self.mean.data.len()) as f64;
        let blend = |old: f64, new: f64| old + momentum * (new - old);
        [
            mean.zip(&self.mean, blend),
            variance.zip(&self.variance, |old, new| blend(old, new * count / (count - 1.0))),
        ]
    }
}
