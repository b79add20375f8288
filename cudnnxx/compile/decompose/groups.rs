//! Group norm's statistics. They are taken for each channel and then merged, so that the large
//! tensors keep their dims, and fuse with the work around them. For other norms nothing is merged.

use crate::compile::build::Builder;
use crate::graph::Id;
use crate::layout::Dims;
use crate::params::{BinaryOp, NormKind, Reduction};
use crate::{Norm, Result};

pub(super) struct Groups {
    /// The dims that are kept when `x` is reduced.
    pub channels: Dims,
    /// For group norm: the batch, the groups and the channels of one.
    pub split: Option<[usize; 3]>,
    statistics: Dims,
}

impl Groups {
    pub fn of(b: &Builder, norm: &Norm, x: Id) -> Result<Self> {
        let dims = b.dims(x);
        let statistics = Dims::from_slice(norm.statistics_layout(&b.spec(x).layout)?.dims());
        let mut channels = statistics.clone();
        let NormKind::Group(groups) = norm.kind else {
            return Ok(Self { channels, split: None, statistics });
        };
        channels[1] = dims[1];
        Ok(Self { channels, split: Some([dims[0], groups, dims[1] / groups]), statistics })
    }

    /// The mean and the variance of each group, from those of its channels.
    pub fn merge(&self, b: &mut Builder, moments: [Id; 2]) -> Result<[Id; 2]> {
        let Some(split @ [batch, groups, _]) = self.split else { return Ok(moments) };
        let [means, variances] = [b.reshape(moments[0], &split)?, b.reshape(moments[1], &split)?];
        let mean = b.mean(means, &[batch, groups, 1])?;
        let distances = b.sub(means, mean)?;
        let squares = b.binary(BinaryOp::AddSquare, variances, distances)?;
        Ok([mean, b.mean(squares, &[batch, groups, 1])?])
    }

    /// The two `sums` over `count`. A group's are those of its channels, each times its scale.
    pub fn means(
        &self,
        b: &mut Builder,
        mut sums: [Id; 2],
        scale: Option<Id>,
        count: f64,
    ) -> Result<[Id; 2]> {
        if let Some(split @ [batch, groups, size]) = self.split {
            let scale = scale.map(|scale| b.reshape(scale, &[1, groups, size])).transpose()?;
            sums = [b.reshape(sums[0], &split)?, b.reshape(sums[1], &split)?];
            for sum in &mut sums {
                let terms = scale.map_or(Ok(*sum), |scale| b.mul(*sum, scale))?;
                *sum = b.reduce(Reduction::Sum, terms, &[batch, groups, 1])?;
            }
        }
        let means = [
            b.with_number(BinaryOp::Div, sums[0], count)?,
            b.with_number(BinaryOp::Div, sums[1], count)?,
        ];
        let spread = self.spread(b, means.map(Some))?;
        Ok([0, 1].map(|at| spread[at].unwrap_or(means[at])))
    }

    /// Numbers for each group, repeated for each of its channels. Views come first and last, so that one kernel does the rest.
    pub fn spread(&self, b: &mut Builder, mut values: [Option<Id>; 2]) -> Result<[Option<Id>; 2]> {
        let Some(split @ [batch, groups, _]) = self.split else { return Ok(values) };
        let mut each = |step: &dyn Fn(&mut Builder, Id) -> Result<Id>| {
            values
                .iter_mut()
                .flatten()
                .try_for_each(|value| step(b, *value).map(|new| *value = new))
        };
        each(&|b, value| b.reshape(value, &[batch, groups, 1]))?;
        each(&|b, value| b.broadcast(value, &split))?;
        each(&|b, value| b.reshape(value, &self.channels))?;
        Ok(values)
    }

    /// A result of [`merge`](Self::merge) as the user gets it. A copy of its own can be written straight to an output.
    pub fn statistic(&self, b: &mut Builder, value: Id) -> Result<Id> {
        let own = if self.split.is_some() { b.broadcast(value, &b.dims(value))? } else { value };
        b.reshape(own, &self.statistics)
    }
}
