//! The dims and strides that cuDNN is shown for each value.

use crate::graph::{Node, Op, Storage, ValueInfo};
use crate::layout::common_format;
use crate::{Format, Graph, Layout, Result};

/// What the engines for a graph take its tensors to be.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Stacks of matrices, with at least three dims.
    Matrices,
    /// N, C and at least two spatial dims.
    Images,
    /// Stacks of matrices whose rows are shown as the pixels of NHWC images. With three dims, the
    /// engine for pointwise operations cannot reduce, and reads a broadcast batch out of bounds.
    RowsAsPixels,
}

pub(super) struct Presentation {
    form: Form,
    /// For tensors that could be read as either, such as a bias or a 1x1 filter.
    format: Format,
    rank: usize,
}

impl Presentation {
    pub fn of(graph: &Graph) -> Self {
        let any = |holds: fn(&Op) -> bool| graph.nodes.iter().any(|node| holds(&node.op));
        let shown = || {
            graph
                .nodes
                .iter()
                .flat_map(Node::values)
                .map(|(_, index)| &graph.values[index].spec.layout)
        };
        let (stored, rank) = (
            || graph.ports.iter().map(|&index| &graph.values[index].spec.layout),
            shown().map(Layout::rank).max().unwrap_or(0),
        );
        let row_major = stored().all(|layout| layout.follows(Format::RowMajor));
        let only_pointwise = !any(|op| !matches!(op, Op::Pointwise(..) | Op::Reduce(_)));
        let batched = rank == 3 && shown().any(|layout| layout.rank() == 3 && layout.dims()[0] > 1);
        let awkward =
            only_pointwise && rank <= 3 && (batched || any(|op| matches!(op, Op::Reduce(_))));
        let (form, format) = match () {
            () if awkward && row_major => (Form::RowsAsPixels, Format::ChannelsLast),
            () if awkward || any(Op::is_spatial) => (Form::Images, common_format(stored())),
            () if row_major || any(|op| matches!(op, Op::Matmul | Op::Reshape)) => {
                (Form::Matrices, Format::RowMajor)
            }
            () => (Form::Matrices, common_format(stored())),
        };
        Self { form, format, rank: rank.max(if form == Form::Matrices { 3 } else { 4 }) }
    }

    pub fn layout(&self, value: &ValueInfo) -> Result<Layout> {
        let mut layout = value.spec.layout;
        if layout.len() == 1 {
            return Layout::packed(vec![1; self.rank]);
        }
        if self.form == Form::RowsAsPixels {
            layout = layout.with_rank(3)?.transpose(1, 2)?;
        }
        if self.format == Format::ChannelsLast
            && matches!(value.storage, Storage::Virtual | Storage::Scratch)
        {
            layout = Layout::new(layout.dims(), self.format)?;
        }
        while self.form != Form::Matrices && (2..4).contains(&layout.rank()) {
            layout = layout.unsqueeze(2)?;
        }
        Ok(layout.with_rank(3)?.canonical(self.format))
    }

    /// Where `axis` of a tensor with `rank` dims is shown.
    pub fn axis(&self, rank: usize, axis: usize) -> usize {
        match self.form {
            Form::RowsAsPixels => [0, 3, 1][axis + 3 - rank],
            Form::Images if axis < 2 => axis,
            _ => axis + self.rank - rank,
        }
    }
}
