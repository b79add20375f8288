//! Softmax, for which cuDNN has calls but no descriptor.

use cudnn_sys as sys;

use super::route::{Factors, Route, Slot, try_map};
use crate::native::ffi::cudnn;
use crate::params::Softmax;
use crate::{AsTensor, AsTensorMut, Blend, Float, Format, Handle, Result};

/// The softmax, or log-softmax, of `x`.
#[doc(alias = "cudnnSoftmaxForward")]
pub fn softmax_forward<T: Float>(
    handle: &Handle,
    softmax: &Softmax,
    blend: Blend,
    x: &dyn AsTensor<T>,
    y: &mut dyn AsTensorMut<T>,
) -> Result<()> {
    handle.call("softmax").input("x", x)?.output("y", y)?.blend::<T>(blend).run(softmax, forward)
}

/// The gradient `dx`, from the forward result `y` and its gradient `dy`.
#[doc(alias = "cudnnSoftmaxBackward")]
pub fn softmax_backward<T: Float>(
    handle: &Handle,
    softmax: &Softmax,
    blend: Blend,
    y: &dyn AsTensor<T>,
    dy: &dyn AsTensor<T>,
    dx: &mut dyn AsTensorMut<T>,
) -> Result<()> {
    let mut call = handle.call("softmax backward");
    call.input("y", y)?.input("dy", dy)?.output("dx", dx)?.blend::<T>(blend).run(softmax, backward)
}

/// With nothing inside the softmax's dim both modes give the same, but not as fast.
fn mode(slot: Slot) -> sys::cudnnSoftmaxMode_t {
    if slot.dims()[2] == 1 {
        sys::CUDNN_SOFTMAX_MODE_INSTANCE
    } else {
        sys::CUDNN_SOFTMAX_MODE_CHANNEL
    }
}

fn algorithm(softmax: &Softmax) -> sys::cudnnSoftmaxAlgorithm_t {
    if softmax.log { sys::CUDNN_SOFTMAX_LOG } else { sys::CUDNN_SOFTMAX_ACCURATE }
}

fn forward(route: &mut Route, softmax: &Softmax) -> Result<()> {
    route.softmax(softmax, route.slots[0], route.slots[1], Factors::Given)
}

fn backward(route: &mut Route, softmax: &Softmax) -> Result<()> {
    route.softmax_backward(softmax, route.operands(["y", "dy", "dx"])?, Factors::Given)
}

impl Route {
    pub fn softmax(&mut self, softmax: &Softmax, x: Slot, y: Slot, factors: Factors) -> Result<()> {
        let algorithm = algorithm(softmax);
        over_channels(self, softmax, [y, x], factors, &|route, [y, x]| {
            let mode = mode(x);
            let (d, [alpha, beta]) =
                (x.describe(Format::RowMajor)?, factors.pointers(x.data_type()));
            // SAFETY: the descriptor describes both slots.
            route.try_call(
                [alpha, x.at(), beta, y.at()],
                0,
                move |call, [alpha, x, beta, y]| unsafe {
                    let d = d.as_raw();
                    cudnn!(cudnnSoftmaxForward(
                        call.handle,
                        algorithm,
                        mode,
                        alpha,
                        d,
                        x,
                        beta,
                        d,
                        y
                    ))
                },
            )
        })
    }

    pub fn softmax_backward(
        &mut self,
        softmax: &Softmax,
        [y, dy, dx]: [Slot; 3],
        factors: Factors,
    ) -> Result<()> {
        let algorithm = algorithm(softmax);
        over_channels(self, softmax, [dx, y, dy], factors, &|route, [dx, y, dy]| {
            let mode = mode(y);
            let (d, [alpha, beta]) =
                (y.describe(Format::RowMajor)?, factors.pointers(y.data_type()));
            // SAFETY: the descriptor describes every slot.
            route.try_call(
                [alpha, y.at(), dy.at(), beta, dx.at()],
                0,
                move |call, [alpha, y, dy, beta, dx]| unsafe {
                    let d = d.as_raw();
                    cudnn!(cudnnSoftmaxBackward(
                        call.handle,
                        algorithm,
                        mode,
                        alpha,
                        d,
                        y,
                        d,
                        dy,
                        beta,
                        d,
                        dx
                    ))
                },
            )
        })
    }
}

/// Runs `body` on the output and the inputs, packed as `[outer, softmax's dims, inner]`.
fn over_channels<const N: usize>(
    route: &mut Route,
    softmax: &Softmax,
    slots: [Slot; N],
    factors: Factors,
    body: &dyn Fn(&mut Route, [Slot; N]) -> Result<()>,
) -> Result<()> {
    let output = slots[0];
    output.expect_dims(slots[1].dims())?;
    slots.iter().try_for_each(|slot| slot.expect_dims(output.dims()))?;
    let axis = softmax.axis.unwrap_or(1);
    if axis >= output.rank() {
        return Err(slots[1].mismatch(format_args!("a dim {axis}")));
    }
    if output.is_empty() {
        return Ok(());
    }
    // In the output's order in memory, so that NHWC needs no copy.
    let mut order = output.layout().outer_to_inner();
    if softmax.axis.is_none() {
        order.sort_by_key(|&axis| axis != 0);
    }
    let slots = try_map(slots, |slot| slot.view(slot.layout().permute(&order)?))?;
    let (outer, count) = match softmax.axis {
        Some(axis) => {
            let outside = order.iter().take_while(|&&other| other != axis);
            (outside.map(|&other| output.dims()[other]).product(), output.dims()[axis])
        }
        None => (output.dims()[0], output.len() / output.dims()[0]),
    };
    route.any_stage(Format::RowMajor, &|stage| {
        let staged = try_map(slots, |slot| {
            let slot =
                if slot == slots[0] { stage.blended(slot, factors) } else { stage.input(slot) };
            slot?.reshape([outer, count, output.len() / outer / count])
        })?;
        stage.in_batches(staged, body)
    })
}
