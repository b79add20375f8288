//! A strided convolution of an image of few channels, such as a network's first. Tensor cores would
//! be nearly idle, so a copy turns each window's columns, and the rows of one stride, into channels.

use crate::compile::build::Builder;
use crate::compile::{Target, UNIT};
use crate::graph::{Id, Node, Op};
use crate::params::{ConvolutionMode, Direction};
use crate::{Convolution, Format, Layout, Result};

const MOST_CHANNELS: usize = 4;
/// The copy and its launches pay from so many pixels of the result for each multiprocessor.
const LEAST_PIXELS: usize = 1024;

/// The columns of the image are taken in blocks of one stride.
pub(super) struct Blocks {
    stride: [usize; 2],
    padding: [usize; 2],
    /// How many strides of rows, and how many blocks, a window reaches into.
    reach: [usize; 2],
    /// The batch, the rows and the columns of the copy, then the rows, blocks and block of one of its pixels.
    dims: [usize; 6],
}

impl Blocks {
    /// None if the convolution is better left as it is.
    pub fn of(b: &Builder, product: &Node, target: &Target<'_>) -> Option<Self> {
        let Op::Convolution(conv, Direction::Forward) = product.op else { return None };
        let result = b.spec(product.result()).layout;
        let &[batch, _, rows, columns] = result.dims() else { return None };
        let &[_, channels, height, width] = &b.dims(product.input(1))[..] else { return None };
        let stride: [usize; 2] = conv.window.stride.get(2)[..].try_into().ok()?;
        let padding: [usize; 2] = conv.window.before.get(2)[..].try_into().ok()?;
        let suits = b.data_type(product.input(0)).size() == 2
            && channels <= MOST_CHANNELS
            && conv.groups == 1
            && conv.mode == ConvolutionMode::CrossCorrelation
            && conv.window.dilation.get(2).iter().all(|&dilation| dilation == 1)
            && (2..=width).contains(&stride[1])
            && stride[0] <= height
            && result.is_packed(Format::ChannelsLast)
            && batch * rows * columns >= LEAST_PIXELS * target.machine.processors;
        if !suits {
            return None;
        }
        // With a channel of zeros more, the copy may move whole units.
        let filled =
            (channels..=MOST_CHANNELS).find(|filled| (filled * stride[1]).is_multiple_of(UNIT));
        let block = stride[1] * filled.unwrap_or(channels);
        let least = (lead(padding[1], stride[1]) + width).div_ceil(stride[1]);
        let blocks = (least..).find(|blocks| (blocks * block * stride[0]).is_multiple_of(UNIT))?;
        let reach = [height.div_ceil(stride[0]), blocks];
        let dims = [batch, rows + reach[0] - 1, columns, stride[0], blocks, block];
        let bytes = dims.iter().try_fold(2usize, |bytes, &dim| bytes.checked_mul(dim))?;
        (bytes <= target.options.workspace_limit).then_some(Self { stride, padding, reach, dims })
    }

    /// The convolution, with a window of one column, that gives the same result.
    pub fn convolution(&self, b: &mut Builder, product: &Node) -> Result<Node> {
        let x = self.image(b, product.input(0))?;
        let w = self.filter(b, product.input(1))?;
        Ok(Node {
            op: Op::Convolution(Convolution::new(), Direction::Forward),
            inputs: vec![("x", x), ("w", w)],
            outputs: product.outputs.clone(),
        })
    }

    fn image(&self, b: &mut Builder, x: Id) -> Result<Id> {
        let Self { stride, padding, dims, .. } = *self;
        let given = b.dims(x);
        let blocks = given[3].div_ceil(stride[1]);
        let x = b.padded(x, 3, 0, blocks * stride[1])?;
        let mut x = b.permute(x, &[0, 2, 3, 1])?;
        if dims[5] > given[1] * stride[1] {
            x = b.extended(x, 3, dims[5] / stride[1])?;
            b.graph.values[x].spec.layout = Layout::packed(b.dims(x))?;
        }
        let x = b.reshape(x, &[given[0], given[2], blocks, 1, 1, dims[5]])?;
        let row = b.coordinate(&dims, -(padding[0] as i64), &[(1, stride[0] as i64), (3, 1)])?;
        let block =
            b.coordinate(&dims, -(padding[1].div_ceil(stride[1]) as i64), &[(2, 1), (4, 1)])?;
        let copy = b.gather(x, &[(1, row), (2, block)])?;
        b.graph.values[copy].spec.layout = Layout::packed(dims)?;
        let pixels = b.reshape(copy, &[dims[0], dims[1], dims[2], dims[3..].iter().product()])?;
        b.permute(pixels, &[0, 3, 1, 2])
    }

    fn filter(&self, b: &mut Builder, w: Id) -> Result<Id> {
        let Self { stride, padding, reach, dims } = *self;
        let given = b.dims(w);
        let w = b.permute(w, &[0, 2, 3, 1])?;
        let space = [given[0], reach[0] * stride[0], reach[1] * stride[1], dims[5] / stride[1]];
        let row = b.coordinate(&space, 0, &[(1, 1)])?;
        let column = b.coordinate(&space, -(lead(padding[1], stride[1]) as i64), &[(2, 1)])?;
        let channel = b.coordinate(&space, 0, &[(3, 1)])?;
        let copy = b.gather(w, &[(1, row), (2, column), (3, channel)])?;
        b.graph.values[copy].spec.layout = Layout::packed(space)?;
        let taps = b.reshape(copy, &[given[0], reach[0], 1, dims[3..].iter().product()])?;
        b.permute(taps, &[0, 3, 1, 2])
    }
}

/// How many columns of its first block are before a window.
fn lead(padding: usize, stride: usize) -> usize {
    padding.next_multiple_of(stride) - padding
}
