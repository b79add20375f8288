//! The gradient of a convolution's bias.

use crate::descriptor::route::{Factors, Route, Slot};
use crate::layout::common_format;
use crate::native::ffi::cudnn;
use crate::params::Reduction;
use crate::{AsTensor, AsTensorMut, Blend, Float, Format, Handle, Layout, Result};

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
    route.first_of(&[&|route| route.sum_channels(dy, db, Factors::Given), &|route| {
        route.reduce(Reduction::Sum, dy, db, Factors::Given)
    }])
}

impl Route {
    /// Sums `dy`, which is not empty, over all but its channels.
    pub fn sum_channels(&mut self, dy: Slot, db: Slot, factors: Factors) -> Result<()> {
        let channels = dy.dims()[1];
        let format = if channels > 1 { common_format([dy.layout()]) } else { Format::RowMajor };
        self.stage(format, &|stage| {
            let (mut dy, db) = (stage.input(dy)?, stage.blended(db, factors)?);
            if format == Format::ChannelsLast {
                // The kernel takes samples in turn, but pixels at once.
                dy = dy.view(Layout::nhwc([1, channels, dy.len() / channels, 1])?)?;
            }
            let (yd, bd) =
                (stage.describe(dy)?, stage.describe(db.reshape(dy.layout().channel_dims())?)?);
            let [alpha, beta] = factors.pointers(dy.data_type());
            // SAFETY: the descriptors describe the slots.
            stage.try_call(
                [alpha, dy.at(), beta, db.at()],
                0,
                move |call, [alpha, dy, beta, db]| unsafe {
                    let (yd, bd) = (yd.as_raw(), bd.as_raw());
                    cudnn!(cudnnConvolutionBackwardBias(call.handle, alpha, yd, dy, beta, bd, db))
                },
            )
        })
    }
}
