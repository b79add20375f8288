//! One-call pooling.

use crate::descriptor::route::{Factors, Route, Slot};
use crate::params::{PoolSpec, PoolingMode};
use crate::{AsTensor, AsTensorMut, Cudnn, DataType, Float, Format, Pooling, Result};

impl Cudnn {
    /// Pools `x` into `y`.
    pub fn pool<T: Float>(
        &self,
        pooling: &Pooling,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("pooling").input("x", x)?.output("y", y)?, pooling, forward)
    }

    /// The gradient `dx`, from the forward call's `x` and `y`, and the gradient `dy`.
    pub fn pool_backward<T: Float>(
        &self,
        pooling: &Pooling,
        x: &dyn AsTensor<T>,
        y: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("pooling backward");
        self.run(
            call.input("x", x)?.input("y", y)?.input("dy", dy)?.output("dx", dx)?,
            pooling,
            backward,
        )
    }
}

fn averages(pooling: &Pooling) -> bool {
    matches!(pooling.mode, PoolingMode::Average | PoolingMode::AverageExcludingPadding)
}

/// For NHWC, compiled kernels beat the precompiled ones in all but max pooling's forward pass.
fn compiles(route: &Route, dnn: &Cudnn) -> bool {
    let plain = |slot: &Slot| slot.is_aligned() && slot.layout().is_packed(Format::ChannelsLast);
    dnn.is_worth_compiling(route.slots[0]) && route.slots.iter().all(plain)
}

fn forward(route: &mut Route, dnn: &Cudnn, pooling: &Pooling) -> Result<()> {
    let slots @ [x, y] = route.operands(["x", "y"])?;
    y.expect_dims(pooling.output_layout(x.layout())?.dims())?;
    let compiled = |route: &mut Route| {
        route.fuse(dnn, &|fusion| {
            let x = fusion.read(x);
            let pooled = fusion.pool(pooling, x)?;
            fusion.write(pooled, y)
        })
    };
    route.prefer(averages(pooling) && compiles(route, dnn), &compiled, &|route| {
        route.pool(pooling, slots, Factors::REPLACE)
    })
}

fn backward(route: &mut Route, dnn: &Cudnn, &(mut pooling): &Pooling) -> Result<()> {
    if pooling.mode == PoolingMode::Max && dnn.options().deterministic {
        pooling.mode = PoolingMode::MaxDeterministic;
    }
    let slots @ [x, y, dy, dx] = route.operands(["x", "y", "dy", "dx"])?;
    y.expect_dims(pooling.output_layout(x.layout())?.dims())?;
    dx.expect_dims(x.dims())?;
    let compiled = |route: &mut Route| {
        let indices =
            if averages(&pooling) { None } else { Some(find_maxima(route, dnn, &pooling, x, y)?) };
        route.fuse(dnn, &|fusion| {
            let dy = fusion.read(dy);
            let gradient = match indices {
                None => fusion.average_pool_backward(&pooling, dy, x.dims())?,
                Some(slot) => fusion.max_pool_backward(&pooling, dy, x.dims()).map(
                    |(gradient, indices)| {
                        fusion.place(indices.0, slot);
                        gradient
                    },
                )?,
            };
            fusion.write(gradient, dx)
        })
    };
    route.prefer(compiles(route, dnn), &compiled, &|route| {
        route.pool_backward(&pooling, slots, Factors::REPLACE)
    })
}

/// Pools again, for the indices.
fn find_maxima(
    route: &mut Route,
    dnn: &Cudnn,
    pooling: &Pooling,
    x: Slot,
    y: Slot,
) -> Result<Slot> {
    let (slot, maxima) = (
        route.scratch(DataType::I8, PoolSpec::new(pooling, x.dims())?.indices)?,
        route.scratch_like(y)?,
    );
    route.fuse(dnn, &|fusion| {
        let x = fusion.read(x);
        let (pooled, indices) = fusion.max_pool_with_indices(pooling, x)?;
        fusion.place(indices.0, slot);
        fusion.write(pooled, maxima)
    })?;
    Ok(slot)
}
