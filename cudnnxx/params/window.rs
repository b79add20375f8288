//! How a window slides over spatial dims: the arithmetic that convolution and pooling share.

use std::hash::{Hash, Hasher};

use crate::error::ensure;
use crate::layout::Dims;
use crate::{Error, Layout, Result};

const MAX_SPATIAL_RANK: usize = 3;

/// One setting per spatial dim. With none given, every dim has the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PerDim {
    values: [usize; MAX_SPATIAL_RANK],
    given: Option<usize>,
}

impl PerDim {
    const fn all(default: usize) -> Self {
        Self { values: [default; MAX_SPATIAL_RANK], given: None }
    }

    /// Too many values are remembered by their count, and refused where the rank is known.
    pub fn of(given: &[usize]) -> Self {
        let values = std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(0));
        Self { values, given: Some(given.len()) }
    }

    /// The values for `rank` spatial dims, once [`Window::check`] has passed.
    pub fn get(&self, rank: usize) -> &[usize] {
        &self.values[..rank]
    }

    pub fn given(&self) -> Option<usize> {
        self.given
    }

    /// This one-dimensional setting as the second of two.
    pub fn lifted(&self, first: usize) -> Self {
        Self::of(&[first, self.values[0]])
    }
}

/// Every call hashes four of them, so each is one number. Valid values fit 32 bits.
impl Hash for PerDim {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let count = self.given.map_or(0, |count| count as u128 + 1);
        state.write_u128(self.values.iter().fold(count, |bits, &value| bits << 32 ^ value as u128));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub before: PerDim,
    pub after: PerDim,
    pub stride: PerDim,
    pub dilation: PerDim,
}

impl Window {
    pub const UNIT: Self = Self {
        before: PerDim::all(0),
        after: PerDim::all(0),
        stride: PerDim::all(1),
        dilation: PerDim::all(1),
    };

    fn settings(&self) -> [(&'static str, &PerDim); 4] {
        let Self { before, after, stride, dilation } = self;
        [("padding", before), ("padding", after), ("stride", stride), ("dilation", dilation)]
    }

    /// The number of spatial dims, if any setting was given.
    pub fn rank(&self) -> Option<usize> {
        self.settings().iter().find_map(|(_, setting)| setting.given)
    }

    /// Checks that the settings make sense for `rank` spatial dims.
    pub fn check(&self, operation: &'static str, rank: usize) -> Result<()> {
        let in_range = (1..=MAX_SPATIAL_RANK).contains(&rank);
        ensure!(in_range, operation, "there must be 1 to 3 spatial dims, not {rank}");
        for (name, setting) in self.settings() {
            let given = setting.given.unwrap_or(rank);
            ensure!(given == rank, operation, "{name} has {given} values for {rank} spatial dims");
            let values = setting.get(rank);
            let least = usize::from(name != "padding");
            let sensible = values.iter().all(|value| (least..1 << 31).contains(value));
            ensure!(sensible, operation, "{name} {values:?} must be from {least} to 2^31 - 1");
        }
        Ok(())
    }

    /// The spatial dims of the result of sliding a window of `size` over `x`.
    pub fn slide(&self, operation: &'static str, x: &Layout, size: &[usize]) -> Result<Dims> {
        self.slide_rounding(operation, x, size, false)
    }

    /// [`slide`](Self::slide), with a last window that overhangs if it `rounds_up` and that starts before the padding.
    pub fn slide_rounding(
        &self,
        operation: &'static str,
        x: &Layout,
        size: &[usize],
        rounds_up: bool,
    ) -> Result<Dims> {
        self.check(operation, size.len())?;
        expect_spatial(operation, x, size.len())?;
        ensure!(!size.contains(&0), operation, "the window {size:?} is empty");
        let positions = |axis: usize| {
            let stride = self.stride.values[axis];
            let end = self.before.values[axis] + x.dims()[axis + 2];
            let padded = end + self.after.values[axis];
            let reach = self.reach(axis, size[axis]);
            let overhang = if rounds_up { stride - 1 } else { 0 };
            let room = (padded + overhang).checked_sub(reach).ok_or_else(|| {
                let expected = format_args!("at least {reach} in dim {}, with padding", axis + 2);
                Error::tensor(operation, "x", expected, padded)
            })?;
            let steps = room / stride;
            Ok(steps + usize::from(!rounds_up || steps * stride < end))
        };
        (0..size.len()).map(positions).collect()
    }

    /// How many elements a window of `size` spans along a spatial dim.
    pub fn reach(&self, axis: usize, size: usize) -> usize {
        size.saturating_sub(1).saturating_mul(self.dilation.values[axis]).saturating_add(1)
    }

    /// The smallest spatial dims over which a window of `size` has so many positions.
    pub fn cover(
        &self,
        operation: &'static str,
        positions: &[usize],
        size: &[usize],
    ) -> Result<Dims> {
        self.check(operation, size.len())?;
        let extent = |axis: usize| {
            let last =
                |count: usize, step: &PerDim| count.checked_sub(1)?.checked_mul(step.values[axis]);
            let padded = last(positions[axis], &self.stride)?
                .checked_add(last(size[axis], &self.dilation)?)?
                .checked_add(1)?;
            padded.checked_sub(self.before.values[axis] + self.after.values[axis])
        };
        let dims = (0..size.len()).map(extent).collect::<Option<_>>();
        dims.ok_or_else(|| {
            Error::invalid(
                operation,
                format_args!(
                    "a window of {size:?} at {positions:?} positions covers nothing but padding"
                ),
            )
        })
    }

    pub fn is_symmetric(&self, rank: usize) -> bool {
        self.before.get(rank) == self.after.get(rank)
    }

    /// The padding of each side, for the calls that cannot pad the sides differently.
    pub fn symmetric_padding(&self, operation: &'static str, rank: usize) -> Result<&[usize]> {
        match self.is_symmetric(rank) {
            true => Ok(self.before.get(rank)),
            false => Err(Error::unsupported(operation, "descriptors cannot pad asymmetrically")),
        }
    }

    /// This one-dimensional window over a tensor with a size-1 dim inserted before the last.
    pub fn lifted(&self) -> Self {
        Self {
            before: self.before.lifted(0),
            after: self.after.lifted(0),
            stride: self.stride.lifted(1),
            dilation: self.dilation.lifted(1),
        }
    }
}

/// Checks that `x` has a batch, channels and 1 to 3 spatial dims, which number `rank`.
pub(super) fn expect_spatial(operation: &'static str, x: &Layout, rank: usize) -> Result<()> {
    Window::UNIT.check(operation, rank)?;
    let expected = format_args!("a batch, channels and {rank} spatial dims");
    match x.rank() == rank + 2 {
        true => Ok(()),
        false => Err(Error::tensor(operation, "x", expected, format_args!("{:?}", x.dims()))),
    }
}
