//! Pooling, resizing and grid sampling in a graph.

use super::{Graph, Indices, IndicesInput, IndicesOutput, Op, Pass, Value};
use crate::error::ensure;
use crate::layout::expect_dims;
use crate::params::{GridSampling, PoolSpec, Resize};
use crate::{DataType, Error, Layout, Pooling, Result, TensorSpec};

const BACKWARD: &str = "pooling backward";

/// The results of grid sampling's backward pass. One that is not read is not computed.
#[derive(Clone, Copy, Debug)]
pub struct GridGradients {
    /// The gradient of the image.
    pub dx: Value,
    /// The gradient of the grid.
    pub dgrid: Value,
}

impl Graph {
    /// Adds a pooling of `x`, which is `[batch, channels, spatial...]`. The result has
    /// [`Pooling::output_layout`].
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64, 32, 32])?))?;
    /// let result = g.pool(&Pooling::max([2, 2]), x)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 16, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the window does not suit the dims of `x`.
    pub fn pool(&mut self, pooling: &Pooling, x: impl Into<Value>) -> Result<Value> {
        let x = x.into();
        let spec = self.tensor("pooling", x)?.spec;
        self.push_op(
            Op::Pool(*pooling),
            &[("x", x)],
            spec.data_type,
            pooling.output_layout(&spec.layout)?,
        )
    }

    /// Adds a max pooling of `x` that also writes [`PoolIndices`](crate::indices::PoolIndices), for
    /// [`max_pool_backward`](Self::max_pool_backward).
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64, 32, 32])?))?;
    /// let result = g.max_pool_with_indices(&Pooling::max([2, 2]), x)?.0;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 16, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the pooling is not a max pooling of at most 127 elements, or does not fit `x`.
    pub fn max_pool_with_indices(
        &mut self,
        pooling: &Pooling,
        x: impl Into<Value>,
    ) -> Result<(Value, IndicesOutput)> {
        let x = x.into();
        let spec = self.tensor("pooling", x)?.spec;
        let (pool, y) =
            (PoolSpec::new(pooling, spec.dims())?, pooling.output_layout(&spec.layout)?);
        let stored = TensorSpec::of(DataType::I8, pool.indices);
        let outputs = [("result", TensorSpec::of(spec.data_type, y)), ("indices", stored)];
        self.expect_room("pooling", 3)?;
        let [y, indices] = self.push_node(Op::Pool(*pooling), &[("x", x)], outputs)?;
        let indices = self.push_output("indices", indices, stored)?;
        self.values[indices.index].indices = Some(Indices::Pool(pool.into()));
        Ok((y, IndicesOutput(indices)))
    }

    /// Adds the gradient of the input, which has `dims`, of
    /// [`max_pool_with_indices`](Self::max_pool_with_indices). It reads the indices that the
    /// forward pass wrote.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 64, 16, 16])?))?;
    /// let result = g.max_pool_backward(&Pooling::max([2, 2]), dy, [8, 64, 32, 32])?.0;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the pooling is of another kind, or `dy` does not have the dims of its result.
    pub fn max_pool_backward(
        &mut self,
        pooling: &Pooling,
        dy: impl Into<Value>,
        dims: impl AsRef<[usize]>,
    ) -> Result<(Value, IndicesInput)> {
        let (dy, pool) = (dy.into(), PoolSpec::new(pooling, dims.as_ref())?);
        let dx = self.pooled_gradient(pooling, dy, dims.as_ref())?;
        self.expect_room(BACKWARD, 2)?;
        let indices = self.push_indices(
            "indices",
            TensorSpec::of(DataType::I8, pool.indices),
            Indices::Pool(pool.into()),
        );
        let dx = self.push_op(
            Op::PoolBackward(*pooling),
            &[("dy", dy), ("indices", indices)],
            dx.data_type,
            dx.layout,
        )?;
        Ok((dx, IndicesInput(indices)))
    }

    /// Adds a max pooling of `x` that also gives where each maximum is: its row-major position
    /// among the spatial dims, as PyTorch counts it. That is an `i64`, which an output may narrow.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64, 32, 32])?))?;
    /// let result = g.max_pool_with_positions(&Pooling::max([2, 2]), x)?.1;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 16, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the pooling is not a max pooling, or does not fit `x`.
    #[doc(alias = "return_indices")]
    pub fn max_pool_with_positions(
        &mut self,
        pooling: &Pooling,
        x: impl Into<Value>,
    ) -> Result<(Value, Value)> {
        ensure!(!pooling.averages(), "pooling", "only max pooling has positions");
        let x = x.into();
        let spec = self.tensor("pooling", x)?.spec;
        let y = pooling.output_layout(&spec.layout)?;
        let outputs = [
            ("result", TensorSpec::of(spec.data_type, y)),
            ("positions", TensorSpec::of(DataType::I64, y)),
        ];
        self.push_node(Op::Pool(*pooling), &[("x", x)], outputs).map(Into::into)
    }

    /// Adds the gradient of the input, which has `dims`, of
    /// [`max_pool_with_positions`](Self::max_pool_with_positions). A position that is not in its
    /// window adds nothing.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let positions = g.input_spec::<i64>("positions", TensorSpec::new::<i64>(Layout::packed([8, 64, 16, 16])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 64, 16, 16])?))?;
    /// let result = g.max_pool_backward_at(&Pooling::max([2, 2]), positions, dy, [8, 64, 32, 32])?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the pooling is of another kind, or `dy` does not have the dims of its result.
    pub fn max_pool_backward_at(
        &mut self,
        pooling: &Pooling,
        positions: impl Into<Value>,
        dy: impl Into<Value>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Value> {
        ensure!(!pooling.averages(), BACKWARD, "only max pooling has positions");
        let [positions, dy] = [positions.into(), dy.into()];
        let dx = self.pooled_gradient(pooling, dy, dims.as_ref())?;
        self.expect_indices(BACKWARD, positions)?;
        self.expect_dims(BACKWARD, positions, self.layout(dy)?.dims())?;
        self.push_op(
            Op::PoolBackward(*pooling),
            &[("dy", dy), ("positions", positions)],
            dx.data_type,
            dx.layout,
        )
    }

    /// Adds the gradient of the input `x` of any pooling, from the gradient `dy` of its result. Max
    /// pooling finds its maxima again.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64, 32, 32])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 64, 16, 16])?))?;
    /// let result = g.pool_backward(&Pooling::max([2, 2]), x, dy)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the pooling is of another kind, or `dy` does not have the dims of its result.
    pub fn pool_backward(
        &mut self,
        pooling: &Pooling,
        x: impl Into<Value>,
        dy: impl Into<Value>,
    ) -> Result<Value> {
        let [x, dy] = [x.into(), dy.into()];
        let layout = self.tensor(BACKWARD, x)?.spec.layout;
        let dx = self.pooled_gradient(pooling, dy, layout.dims())?;
        self.push_op(Op::PoolBackward(*pooling), &[("dy", dy), ("x", x)], dx.data_type, dx.layout)
    }

    /// Adds the gradient of the input, which has `dims`, of an average pooling, from the gradient
    /// `dy` of its result.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 64, 16, 16])?))?;
    /// let result = g.average_pool_backward(&Pooling::average([2, 2]), dy, [8, 64, 32, 32])?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the pooling is of another kind, or `dy` does not have the dims of its result.
    pub fn average_pool_backward(
        &mut self,
        pooling: &Pooling,
        dy: impl Into<Value>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Value> {
        ensure!(pooling.averages(), BACKWARD, "max pooling needs `max_pool_backward`");
        let dy = dy.into();
        let dx = self.pooled_gradient(pooling, dy, dims.as_ref())?;
        self.push_op(Op::PoolBackward(*pooling), &[("dy", dy)], dx.data_type, dx.layout)
    }

    fn pooled_gradient(&self, pooling: &Pooling, dy: Value, dims: &[usize]) -> Result<TensorSpec> {
        let info = self.tensor(BACKWARD, dy)?;
        let dx = Layout::new(dims, info.spec.layout.format())?;
        expect_dims(BACKWARD, &info.name, &info.spec.layout, pooling.output_layout(&dx)?.dims())?;
        Ok(TensorSpec::of(info.spec.data_type, dx))
    }

    /// Resizes the spatial dims of `x`. The result has [`Resize::output_layout`].
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 3, 32, 32])?))?;
    /// let result = g.resize(&Resize::to(Interpolation::Cubic, [48, 64]), x)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 3, 48, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the sizes or the scales do not suit the spatial dims of `x`.
    #[doc(alias = "interpolate")]
    pub fn resize(&mut self, resize: &Resize, x: impl Into<Value>) -> Result<Value> {
        let x = x.into();
        let spec = self.tensor("resizing", x)?.spec;
        let data_type = if resize.interpolation.taps() == 1 {
            spec.data_type
        } else {
            spec.data_type.computed()
        };
        self.push_op(
            Op::Resize(*resize, Pass::Forward),
            &[("x", x)],
            data_type,
            resize.output_layout(&spec.layout)?,
        )
    }

    /// Adds the gradient of the input, which has `dims`, of [`resize`](Self::resize), from the
    /// gradient `dy` of its result.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 3, 48, 64])?))?;
    /// let result = g.resize_backward(&Resize::to(Interpolation::Cubic, [48, 64]), dy, [8, 3, 32, 32])?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 3, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `dy` does not have the dims of that result.
    pub fn resize_backward(
        &mut self,
        resize: &Resize,
        dy: impl Into<Value>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Value> {
        let dy = dy.into();
        let dx = Layout::new(dims, self.layout(dy)?.format())?;
        self.expect_dims("resizing", dy, resize.output_layout(&dx)?.dims())?;
        let data_type = self.data_type(dy)?;
        self.push_op(Op::Resize(*resize, Pass::Backward), &[("dy", dy)], data_type.computed(), dx)
    }

    /// Reads `x` at the points of `grid`. The result has [`GridSampling::output_layout`].
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 3, 32, 32])?))?;
    /// let grid = g.input_spec::<f32>("grid", TensorSpec::new::<f32>(Layout::packed([8, 20, 20, 2])?))?;
    /// let result = g.sample_grid(&GridSampling::new(Interpolation::Linear), x, grid)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 3, 20, 20]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of the grid do not fit `x`.
    pub fn sample_grid(
        &mut self,
        sampling: &GridSampling,
        x: impl Into<Value>,
        grid: impl Into<Value>,
    ) -> Result<Value> {
        let [x, grid] = [x.into(), grid.into()];
        let spec = self.tensor("grid sampling", x)?.spec;
        let y = sampling.output_layout(&spec.layout, self.layout(grid)?)?;
        self.push_op(
            Op::SampleGrid(*sampling, Pass::Forward),
            &[("x", x), ("grid", grid)],
            spec.data_type.computed(),
            y,
        )
    }

    /// Adds the gradients of [`sample_grid`](Self::sample_grid), from the gradient `dy` of its
    /// result. Each has the dims of its input.
    ///
    /// The terms of a pixel are added in any order, unless the options are
    /// [deterministic](crate::Options::deterministic).
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 3, 32, 32])?))?;
    /// let grid = g.input_spec::<f32>("grid", TensorSpec::new::<f32>(Layout::packed([8, 20, 20, 2])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 3, 20, 20])?))?;
    /// let result = g.sample_grid_backward(&GridSampling::new(Interpolation::Linear), x, grid, dy)?.dgrid;
    /// assert_eq!(g.layout(result)?.dims(), [8, 20, 20, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims do not fit each other.
    pub fn sample_grid_backward(
        &mut self,
        sampling: &GridSampling,
        x: impl Into<Value>,
        grid: impl Into<Value>,
        dy: impl Into<Value>,
    ) -> Result<GridGradients> {
        let [x, grid, dy] = [x.into(), grid.into(), dy.into()];
        let spec = self.tensor("grid sampling", x)?.spec;
        let points = *self.layout(grid)?;
        self.expect_dims(
            "grid sampling",
            dy,
            sampling.output_layout(&spec.layout, &points)?.dims(),
        )?;
        let outputs = [
            ("dx", Layout::new(spec.dims(), spec.layout.format())?),
            ("dgrid", Layout::packed(points.dims())?),
        ];
        let outputs =
            outputs.map(|(role, layout)| (role, TensorSpec::of(spec.data_type.computed(), layout)));
        let [dx, dgrid] = self.push_node(
            Op::SampleGrid(*sampling, Pass::Backward),
            &[("x", x), ("grid", grid), ("dy", dy)],
            outputs,
        )?;
        Ok(GridGradients { dx, dgrid })
    }

    /// Doubles the height and the width: even pixels are copies, and odd ones are the mean of their
    /// neighbours, or a copy at the edge.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 3, 32, 32])?))?;
    /// let result = g.upsample(x)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 3, 64, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` does not have four dims.
    pub fn upsample(&mut self, x: impl Into<Value>) -> Result<Value> {
        let x = x.into();
        let info = self.tensor("upsampling", x)?;
        let &[n, c, h, w] = info.spec.dims() else {
            return Err(Error::tensor("upsampling", &info.name, "4 dims", info.spec.layout));
        };
        let (data_type, y) = (info.spec.data_type, info.spec.layout.like([n, c, 2 * h, 2 * w])?);
        self.push_op(Op::Upsample, &[("x", x)], data_type, y)
    }
}
