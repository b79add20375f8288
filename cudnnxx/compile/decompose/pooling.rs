//! Pooling and its gradients, as windows.

use crate::DataType::{I8, I32, I64};
use crate::compile::build::Builder;
use crate::graph::{Fold, Id, Node, Side, Sliding, Window};
use crate::params::BinaryOp::{Add, Div, Max, Min, Mul, Sub};
use crate::params::{PoolingMode, Reduction};
use crate::{Layout, Pooling, Result};

/// The windows of one pooling.
struct Windows<'a> {
    pooling: &'a Pooling,
    image: Layout,
    pooled: Layout,
    sides: Vec<Side>,
}

impl<'a> Windows<'a> {
    fn of(pooling: &'a Pooling, image: Layout) -> Result<Self> {
        let pooled = image.like(pooling.output_layout(&image)?.dims())?;
        let sizes = pooling.checked_size()?;
        let window = &pooling.window;
        let side = |axis: usize| {
            let [stride, padding, dilation] = [window.stride, window.before, window.dilation]
                .map(|setting| setting.get(sizes.len())[axis]);
            // A window with one position never steps, and a long step is the least work for its gradient.
            let stride = if pooled.dims()[2 + axis] == 1 {
                window.reach(axis, sizes[axis]).min(1 << 31)
            } else {
                stride
            };
            if pooling.is_adaptive {
                Side::Adaptive
            } else {
                Side::Sliding(Sliding { size: sizes[axis], stride, padding, dilation })
            }
        };
        Ok(Self { pooling, image, pooled, sides: (0..sizes.len()).map(side).collect() })
    }

    /// Whether there is one window, which is the image.
    fn is_global(&self) -> bool {
        let covers = |(dim, side): (usize, &Side)| {
            let extent = self.image.dims()[dim];
            let is_whole = match *side {
                Side::Sliding(side) => [side.size, side.padding, side.dilation] == [extent, 0, 1],
                _ => true,
            };
            is_whole && self.pooled.dims()[dim] == 1
        };
        (2..).zip(&self.sides).all(covers)
    }

    /// The windows with indices that are positions in the image. A global one then has no size in its source.
    fn indexing_image(&self, fold: Fold) -> Window {
        let sides =
            if self.is_global() { &[Side::Adaptive; 3][..self.sides.len()] } else { &self.sides };
        Window { indexes_image: true, ..Window::new(fold, sides) }
    }

    /// How many elements each mean is over, if that is the same for them all.
    fn even_count(&self) -> Option<f64> {
        let includes_padding = self.pooling.mode == PoolingMode::Average;
        let after = self.pooling.window.after.get(self.sides.len());
        let size = |(axis, side): (usize, &Side)| {
            let [extent, count] = [self.image, self.pooled].map(|layout| layout.dims()[2 + axis]);
            match *side {
                Side::Sliding(side) => {
                    let end =
                        (count - 1) * side.stride + self.pooling.window.reach(axis, side.size);
                    let fits = if includes_padding {
                        end <= side.padding + extent + after[axis]
                    } else {
                        side.padding == 0 && end <= extent
                    };
                    fits.then_some(side.size as f64)
                }
                _ => (extent % count == 0).then_some((extent / count) as f64),
            }
        };
        self.sides.iter().enumerate().map(size).product()
    }

    /// `sums`, with each window's over the number of elements in its mean.
    fn divide(&self, b: &mut Builder, mut sums: Id) -> Result<Id> {
        if let Some(count) = self.even_count() {
            return b.with_number(Div, sums, count);
        }
        for (axis, side) in self.sides.iter().enumerate() {
            let [extent, count] = [self.image, self.pooled].map(|layout| layout.dims()[2 + axis]);
            let position = b.positions(self.image.rank(), 2 + axis, count)?;
            let [first, end] = match *side {
                Side::Sliding(side) => {
                    let after = self.pooling.window.after.get(self.sides.len())[axis];
                    let [low, high] = match self.pooling.mode {
                        PoolingMode::Average => [0, side.padding + extent + after],
                        _ => [side.padding, side.padding + extent],
                    };
                    [taps_before(b, position, side, low)?, taps_before(b, position, side, high)?]
                }
                _ => {
                    let start = b.with_size(Mul, position, extent)?;
                    let end = b.with_size(Add, start, extent + count - 1)?;
                    [b.with_size(Div, start, count)?, b.with_size(Div, end, count)?]
                }
            };
            let taps = b.integer(Sub, end, first)?;
            sums = b.binary(Div, sums, taps)?;
        }
        Ok(sums)
    }
}

/// How many taps of the window at each position lie before `bound`, which counts from the start of the padding.
fn taps_before(b: &mut Builder, position: Id, side: Sliding, bound: usize) -> Result<Id> {
    let start = b.shifted(Mul, position, -(side.stride as i64))?;
    let mut taps = b.with_size(Add, start, bound + side.dilation - 1)?;
    if side.dilation > 1 {
        taps = b.with_size(Div, taps, side.dilation)?;
    }
    let taps = b.with_size(Max, taps, 0)?;
    b.with_size(Min, taps, side.size)
}

pub(super) fn forward(b: &mut Builder, node: &Node, pooling: &Pooling) -> Result<()> {
    let x = node.input(0);
    let windows = Windows::of(pooling, b.spec(x).layout)?;
    let y = b.spec(node.result()).layout;
    let data_type = b.data_type(x);
    let window = |fold| Window::new(fold, &windows.sides);
    b.replace_role(node, "indices", |b| b.window(window(Fold::ArgMax), &[x], I8, y))?;
    b.replace_role(node, "positions", |b| {
        b.window(windows.indexing_image(Fold::ArgMax), &[x], I64, y)
    })?;
    b.replace_role(node, "result", |b| match pooling.mode {
        _ if windows.is_global() && pooling.averages() => b.mean(x, y.dims()),
        _ if windows.is_global() && !data_type.is_integer() => {
            b.reduce(Reduction::Max, x, y.dims())
        }
        PoolingMode::Max | PoolingMode::MaxDeterministic => {
            b.window(window(Fold::Max), &[x], data_type, y)
        }
        PoolingMode::Average if !pooling.is_adaptive => {
            let sums = b.window(window(Fold::Sum), &[x], data_type.computed(), y)?;
            windows.divide(b, sums)
        }
        _ => b.window(window(Fold::Mean), &[x], data_type.computed(), y),
    })
}

pub(super) fn backward(b: &mut Builder, node: &Node, pooling: &Pooling) -> Result<Id> {
    let dy = node.input(0);
    let dx = b.spec(node.result()).layout;
    let windows = Windows::of(pooling, dx)?;
    let compute = b.data_type(dy).computed();
    let spread = |b: &mut Builder, window: Window, read: &[Id]| {
        b.window(window.transposed(), read, compute, dx)
    };
    if pooling.averages() {
        let sum = Window::new(Fold::Sum, &windows.sides);
        // Dividing last spares storing the shares.
        let Some(count) = windows.even_count() else {
            let shares = windows.divide(b, dy)?;
            return spread(b, sum, &[shares]);
        };
        let sums =
            if windows.is_global() { b.broadcast(dy, dx.dims())? } else { spread(b, sum, &[dy])? };
        return b.with_number(Div, sums, count);
    }
    let taps = Window::new(Fold::Max, &windows.sides).steps(0, windows.sides.len());
    let is_short = node.find("x").is_some() && taps <= i8::MAX as usize && !windows.is_global();
    let in_window = is_short || node.find("indices").is_some();
    let window = |fold| {
        if in_window { Window::new(fold, &windows.sides) } else { windows.indexing_image(fold) }
    };
    let index_type = if in_window {
        I8
    } else if dx.len() <= i32::MAX as usize {
        I32
    } else {
        I64
    };
    let found_again =
        node.find("x").map(|x| b.window(window(Fold::ArgMax), &[x], index_type, windows.pooled));
    let indices = found_again.transpose()?.unwrap_or(node.input(1));
    spread(b, window(Fold::SumOfChosen), &[dy, indices])
}
