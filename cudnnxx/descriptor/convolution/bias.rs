//! The gradient of a convolution's bias.

use crate::descriptor::route::{Factors, Route};
use crate::ffi::cudnn;
use crate::params::Reduction;
use crate::{AsTensor, AsTensorMut, Blend, Float, Handle, Result};

/// Sums `dy` over all but its channels into `db`, which has one element per channel.
#[doc(alias = "cudnnConvolutionBackwardBias")]
pub fn convolution_backward_bias<T: Float>(
    handle: &Handle,
    blend: Blend,
    dy: &dyn AsTensor<T>,
    db: &mut dyn AsTensorMut<T>,
) -> Result<()> {
    let mut call = handle.call("convolution backward bias");
    call.input("dy", dy)?.output("db", db)?.blend::<T>(blend).run(&(), recipe)
}

fn recipe(route: &mut Route, (): &()) -> Result<()> {
    let [dy, db] = route.operands(["dy", "db"])?;
    if dy.rank() < 2 {
        return Err(dy.mismatch("a batch and channels"));
    }
    let db = db.shaped_as(&dy.layout().channel_dims())?;
    if dy.is_empty() {
        return route.blend_zero(db, Factors::Given);
    }
    let own_call = |route: &mut Route| {
        route.stage(dy.layout().format(), &|stage| {
            let (dy, db) = (stage.input(dy)?, stage.blended(db, Factors::Given)?);
            let (yd, bd) = (stage.describe(dy)?, stage.describe(db)?);
            let [alpha, beta] = Factors::Given.pointers(dy.data_type());
            // SAFETY: the descriptors describe the slots.
            stage.try_call(
                [alpha, dy.at(), beta, db.at()],
                0,
                move |call, [alpha, dy, beta, db]| unsafe {
                    cudnn!(cudnnConvolutionBackwardBias(
                        call.handle,
                        alpha,
                        yd.as_raw(),
                        dy,
                        beta,
                        bd.as_raw(),
                        db
                    ))
                },
            )
        })
    };
    route.first_of(&[&own_call, &|route| route.reduce(Reduction::Sum, dy, db, Factors::Given)])
}
