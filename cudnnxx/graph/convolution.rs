//! Convolution in a graph.

use super::{Graph, Op, Value};
use crate::params::{Direction, result_format};
use crate::{Convolution, Layout, Result};

impl Graph {
    /// Adds the convolution of `x`, which is `[batch, channels, spatial...]`, with the filter `w`,
    /// which is `[filters, channels / groups, size...]`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 16, 32, 32])?))?;
    /// let w = g.input_spec::<f32>("w", TensorSpec::new::<f32>(Layout::packed([64, 16, 3, 3])?))?;
    /// let result = g.conv(&Convolution::new(), x, w)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 30, 30]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types differ, or the dims do not fit each other and the settings.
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

    /// Adds the transpose of `conv`, with `w` of
    /// `[input channels, output channels / groups, size...]`. The result has
    /// [`Convolution::transposed_output_layout`].
    ///
    /// The gradient of `x` is [`conv`](Self::conv) of `dy`, and that of `w` is
    /// [`conv_backward_filter`](Self::conv_backward_filter) with `x` and `dy` swapped.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64, 16, 16])?))?;
    /// let w = g.input_spec::<f32>("w", TensorSpec::new::<f32>(Layout::packed([64, 32, 2, 2])?))?;
    /// let result = g.conv_transpose(&Convolution::new().stride([2, 2]), x, w)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 32, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types differ, or the dims do not fit each other and the settings.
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

    /// Adds the gradient of a convolution's input, which has `dims`, from the gradient `dy` of its
    /// result. It is also a transposed convolution.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 64, 30, 30])?))?;
    /// let w = g.input_spec::<f32>("w", TensorSpec::new::<f32>(Layout::packed([64, 16, 3, 3])?))?;
    /// let result = g.conv_backward_data(&Convolution::new(), dy, w, [8, 16, 32, 32])?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 16, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types differ, or the dims do not fit each other and the settings.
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

    /// Adds the gradient of a convolution's filter, which has `dims`, from the gradient `dy` of its
    /// result.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 16, 32, 32])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 64, 30, 30])?))?;
    /// let result = g.conv_backward_filter(&Convolution::new(), x, dy, [64, 16, 3, 3])?;
    /// assert_eq!(g.layout(result)?.dims(), [64, 16, 3, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types differ, or the dims do not fit each other and the settings.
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
