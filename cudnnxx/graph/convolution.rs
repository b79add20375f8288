//! Convolution in a graph.

use super::{Graph, Op, Value};
use crate::params::{Direction, result_format};
use crate::{Convolution, Layout, Result};

impl Graph {
    /// The convolution of `x` with the filter `w`.
    pub fn conv(
        &mut self,
        conv: &Convolution,
        x: impl Into<Value>,
        w: impl Into<Value>,
    ) -> Result<Value> {
        let (x, w) = (x.into(), w.into());
        let y = conv.output_layout(self.layout(x)?, self.layout(w)?)?;
        self.push_convolution(conv, Direction::Forward, [x, w], y)
    }

    /// The transpose of `conv`, with `w` of `[input channels, output channels / groups, size...]`.
    ///
    /// The result has [`Convolution::transposed_output_layout`]. The gradient of `x` is [`conv`](Self::conv)
    /// of `dy`, and that of `w` is [`conv_backward_filter`](Self::conv_backward_filter) with `x` and `dy` swapped.
    pub fn conv_transpose(
        &mut self,
        conv: &Convolution,
        x: impl Into<Value>,
        w: impl Into<Value>,
    ) -> Result<Value> {
        let [x, w] = [x.into(), w.into()];
        let y = conv.transposed_output_layout(self.layout(x)?, self.layout(w)?)?;
        self.push_convolution(conv, Direction::BackwardData, [x, w], y)
    }

    /// The gradient of a convolution's input, which has `dims`. Also a transposed convolution.
    pub fn conv_backward_data(
        &mut self,
        conv: &Convolution,
        dy: impl Into<Value>,
        w: impl Into<Value>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Value> {
        let (dy, w) = (dy.into(), w.into());
        let dx = Layout::new(dims, result_format(self.layout(dy)?, self.layout(w)?))?;
        self.push_convolution(conv, Direction::BackwardData, [dy, w], dx)
    }

    /// The gradient of a convolution's filter, which has `dims`.
    pub fn conv_backward_filter(
        &mut self,
        conv: &Convolution,
        x: impl Into<Value>,
        dy: impl Into<Value>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Value> {
        let (x, dy) = (x.into(), dy.into());
        let dw = Layout::new(dims, result_format(self.layout(x)?, self.layout(dy)?))?;
        self.push_convolution(conv, Direction::BackwardFilter, [x, dy], dw)
    }

    pub(crate) fn push_convolution(
        &mut self,
        conv: &Convolution,
        direction: Direction,
        [first, second]: [Value; 2],
        result: Layout,
    ) -> Result<Value> {
        let [a, b] = self.factors(direction.operation(), first, second)?;
        conv.check(direction, direction.arrange([&a.spec.layout, &b.spec.layout, &result]))?;
        let [first_role, second_role, _] = direction.names();
        let (inputs, data_type) =
            ([(first_role, first), (second_role, second)], a.spec.data_type.accumulator());
        self.push_op(Op::Convolution(*conv, direction), &inputs, data_type, result)
    }
}
