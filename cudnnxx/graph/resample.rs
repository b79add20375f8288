//! Pooling and upsampling in a graph.

use super::{Graph, Indices, IndicesInput, IndicesOutput, Op, Value};
use crate::error::ensure;
use crate::layout::expect_dims;
use crate::params::PoolSpec;
use crate::{DataType, Error, Layout, Pooling, Result, TensorSpec};

const BACKWARD: &str = "pooling backward";

impl Graph {
    /// Pools `x`.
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

    /// Max pooling that also writes [`PoolIndices`](crate::indices::PoolIndices).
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

    /// The gradient of the input, which has `dims`, of max pooling. It reads the indices that the
    /// forward pass wrote.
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

    /// The gradient of `x` for any pooling. Max pooling finds its maxima again.
    pub(crate) fn pool_backward(
        &mut self,
        pooling: &Pooling,
        x: Value,
        dy: Value,
    ) -> Result<Value> {
        let layout = *self.layout(x)?;
        let dx = self.pooled_gradient(pooling, dy, layout.dims())?;
        self.push_op(Op::PoolBackward(*pooling), &[("dy", dy), ("x", x)], dx.data_type, dx.layout)
    }

    /// The gradient of the input, which has `dims`, of average pooling.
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

    /// Doubles the height and the width: even pixels are copies, and odd ones are the mean of their
    /// neighbours, or a copy at the edge.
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
