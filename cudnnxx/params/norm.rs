//! Normalization parameters and shapes.

use super::Real;
use crate::error::ensure;
use crate::layout::Dims;
use crate::{Error, Layout, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NormKind {
    Batch,
    Instance,
    /// In so many groups of channels.
    Group(usize),
    /// Over so many trailing dims.
    Layer(usize),
    Rms(usize),
}

/// `y = (x - mean) / sqrt(variance + epsilon) * scale + bias`, over some of the dims of `x`.
///
/// The variance is the biased one. Epsilon is 1e-5 unless it is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Norm {
    pub(crate) kind: NormKind,
    pub(crate) epsilon: Real,
}

impl Norm {
    const fn new(kind: NormKind) -> Self {
        Self { kind, epsilon: Real::new(1e-5) }
    }

    /// Over the batch and the spatial dims. Scale and bias are per channel.
    pub const fn batch() -> Self {
        Self::new(NormKind::Batch)
    }

    /// Over the spatial dims. Scale and bias are per channel.
    pub const fn instance() -> Self {
        Self::new(NormKind::Instance)
    }

    /// Over the spatial dims and each of `groups` runs of channels. Scale and bias are per channel.
    pub const fn group(groups: usize) -> Self {
        Self::new(NormKind::Group(groups))
    }

    /// Over the last `dims` dims, which scale and bias also have.
    pub const fn layer(dims: usize) -> Self {
        Self::new(NormKind::Layer(dims))
    }

    /// Like [`layer`](Self::layer), with the mean taken to be zero.
    pub const fn rms(dims: usize) -> Self {
        Self::new(NormKind::Rms(dims))
    }

    /// Sets the number that is added to the variance.
    pub const fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon: Real::new(epsilon), ..self }
    }

    /// The packed layout of the mean and of the inverse standard deviation: that of `x`, with 1
    /// for each dim that is normalized over. Group norm has its groups in place of the channels.
    pub fn statistics_layout(&self, x: &Layout) -> Result<Layout> {
        let first = self.checked_first_dim(x)?;
        let mut dims =
            keep(x, |axis| if self.kind == NormKind::Batch { axis == 1 } else { axis < first });
        if let NormKind::Group(groups) = self.kind {
            dims[1] = groups;
        }
        Layout::packed(dims)
    }

    /// The packed layout of the scale and of the bias, with the rank of `x`.
    pub fn parameter_layout(&self, x: &Layout) -> Result<Layout> {
        let first = self.checked_first_dim(x)?;
        Layout::packed(keep(
            x,
            |axis| if self.is_per_channel() { axis == 1 } else { axis >= first },
        ))
    }

    pub(crate) fn is_per_channel(&self) -> bool {
        matches!(self.kind, NormKind::Batch | NormKind::Instance | NormKind::Group(_))
    }

    pub(crate) fn has_mean(&self) -> bool {
        !matches!(self.kind, NormKind::Rms(_))
    }

    /// The first of the trailing dims that are normalized over.
    fn checked_first_dim(&self, x: &Layout) -> Result<usize> {
        let epsilon = self.epsilon.get();
        ensure!(
            epsilon >= 0.0 && epsilon.is_finite(),
            "norm",
            "epsilon must be zero or more, not {epsilon}"
        );
        let (least, first) = match self.kind {
            NormKind::Batch => (2, 2),
            NormKind::Instance => (3, 2),
            NormKind::Group(groups) => {
                let divides =
                    groups > 0 && x.dims().get(1).is_none_or(|channels| channels % groups == 0);
                ensure!(
                    divides,
                    "norm",
                    "the channels of {:?} do not make {groups} equal groups",
                    x.dims()
                );
                (2, 2)
            }
            NormKind::Layer(dims) | NormKind::Rms(dims) => {
                ensure!(dims > 0, "norm", "it must be over at least one dim");
                (dims, x.rank().saturating_sub(dims))
            }
        };
        match x.rank() >= least {
            true => Ok(first),
            false => Err(Error::tensor(
                "norm",
                "x",
                format_args!("at least {least} dims"),
                format_args!("{:?}", x.dims()),
            )),
        }
    }
}

/// The dims of `x`, with 1 for those that are not `kept`.
fn keep(x: &Layout, kept: impl Fn(usize) -> bool) -> Dims {
    x.dims().iter().enumerate().map(|(axis, &dim)| if kept(axis) { dim } else { 1 }).collect()
}
