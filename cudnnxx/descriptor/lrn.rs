//! Local response normalization, across channels or divisive.

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use super::route::{Factors, Pointer, Route, Slot};
use crate::data::sizes::narrow;
use crate::error::ensure;
use crate::native::ffi::cudnn;
use crate::params::Real;
use crate::{AsTensor, AsTensorMut, Blend, Float, Format, Handle, Result};

const OPERATION: &str = "local response normalization";
const ACROSS: sys::cudnnLRNMode_t = sys::CUDNN_LRN_CROSS_CHANNEL_DIM1;
const DIVISIVE: sys::cudnnDivNormMode_t = sys::CUDNN_DIVNORM_PRECOMPUTED_MEANS;

kind!(cudnnLRNStruct, cudnnCreateLRNDescriptor, cudnnDestroyLRNDescriptor);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Settings {
    size: usize,
    alpha: Real,
    beta: Real,
    k: Real,
}

type RawLrn = Owned<sys::cudnnLRNStruct>;

impl RawLrn {
    fn new(&Settings { size, alpha, beta, k }: &Settings) -> Result<Self> {
        let (alpha, beta, k) = (alpha.get(), beta.get(), k.get());
        let in_range = (1..=16).contains(&size) && beta >= 0.01 && k >= 1e-5;
        ensure!(
            in_range,
            OPERATION,
            "size must be 1 to 16, beta at least 0.01 and k at least 1e-5"
        );
        let size = narrow(OPERATION, size)?;
        // SAFETY: the descriptor is live.
        Self::with(|raw| unsafe { cudnn!(cudnnSetLRNDescriptor(raw, size, alpha, beta, k)) })
    }
}

/// `y = x / (k + alpha * s)^beta`, where `s` is a mean of squares over a window around the element.
///
/// The window reaches `(size - 1) / 2` back and `size / 2` ahead, and is padded with zeros.
/// Tensors are `[batch, channels]` and two or three spatial dims.
#[derive(Debug)]
#[doc(alias = "cudnnLRNDescriptor_t")]
pub struct LrnDescriptor {
    raw: RawLrn,
    settings: Settings,
}

impl LrnDescriptor {
    /// A window of `size`, from 1 to 16.
    #[doc(
        alias = "cudnnCreateLRNDescriptor",
        alias = "cudnnDestroyLRNDescriptor",
        alias = "cudnnSetLRNDescriptor"
    )]
    pub fn new(size: usize, alpha: f64, beta: f64, k: f64) -> Result<Self> {
        let settings = Settings { size, alpha: alpha.into(), beta: beta.into(), k: k.into() };
        Ok(Self { raw: RawLrn::new(&settings)?, settings })
    }

    /// The size, alpha, beta and k.
    #[doc(alias = "cudnnGetLRNDescriptor")]
    pub fn settings(&self) -> (usize, f64, f64, f64) {
        let Settings { size, alpha, beta, k } = self.settings;
        (size, alpha.get(), beta.get(), k.get())
    }

    /// Normalizes over a window of channels.
    #[doc(alias = "cudnnLRNCrossChannelForward")]
    pub fn forward<T: Float>(
        &self,
        handle: &Handle,
        blend: Blend,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        handle
            .call(OPERATION)
            .input("x", x)?
            .output("y", y)?
            .blend::<T>(blend)
            .run(&self.settings, forward)
    }

    /// The gradient `dx` of [`forward`](Self::forward), from its `x` and `y`, and the gradient `dy`.
    #[doc(alias = "cudnnLRNCrossChannelBackward")]
    pub fn backward<T: Float>(
        &self,
        handle: &Handle,
        blend: Blend,
        x: &dyn AsTensor<T>,
        y: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = handle.call(OPERATION);
        call.input("x", x)?.input("y", y)?.input("dy", dy)?.output("dx", dx)?;
        call.blend::<T>(blend).run(&self.settings, backward)
    }

    /// Normalizes over a window in every spatial dim. The element's entry in `means` is subtracted
    /// from its neighbours before they are squared.
    #[doc(alias = "cudnnDivisiveNormalizationForward")]
    pub fn divisive_forward<T: Float>(
        &self,
        handle: &Handle,
        blend: Blend,
        x: &dyn AsTensor<T>,
        means: Option<&dyn AsTensor<T>>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = handle.call(OPERATION);
        call.input("x", x)?.optional_input("means", means)?.output("y", y)?;
        call.blend::<T>(blend).run(&self.settings, divisive_forward)
    }

    /// The gradients of [`divisive_forward`](Self::divisive_forward): `dx`, and with `means` its
    /// gradient too. The size must be odd.
    #[doc(alias = "cudnnDivisiveNormalizationBackward")]
    pub fn divisive_backward<T: Float>(
        &self,
        handle: &Handle,
        blend: Blend,
        x: &dyn AsTensor<T>,
        means: Option<(&dyn AsTensor<T>, &mut dyn AsTensorMut<T>)>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let (mut call, (means, dmeans)) = (handle.call(OPERATION), means.unzip());
        call.input("x", x)?.optional_input("means", means)?.input("dy", dy)?;
        call.output("dx", dx)?.optional_output("dmeans", dmeans)?;
        call.blend::<T>(blend).run(&self.settings, divisive_backward)
    }

    /// The C descriptor.
    pub fn as_raw(&self) -> sys::cudnnLRNDescriptor_t {
        self.raw.as_raw()
    }
}

/// Checks that every operand has the dims of `x`, and has `add_call` add the call on row-major
/// copies. It is given them by name, and their descriptors.
fn normalize(
    route: &mut Route,
    settings: &Settings,
    add_call: impl Fn(&mut Route, &dyn Fn(&str) -> Pointer, Slot, RawLrn) -> Result<()>,
) -> Result<()> {
    let (slots, x) = (route.slots.clone(), route.slots[0]);
    if !(4..=5).contains(&x.rank()) {
        return Err(x.mismatch("4 or 5 dims"));
    }
    slots.iter().try_for_each(|slot| slot.expect_dims(x.dims()))?;
    if x.is_empty() {
        return Ok(());
    }
    route.any_stage(Format::RowMajor, &|stage| {
        let staged = slots.iter().map(|&slot| {
            if slot.writable { stage.blended(slot, Factors::Given) } else { stage.input(slot) }
        });
        let staged = staged.collect::<Result<Vec<_>>>()?;
        let named = |name: &str| Pointer::to(staged.iter().find(|slot| slot.name == name).copied());
        add_call(stage, &named, staged[0], RawLrn::new(settings)?)
    })
}

fn forward(route: &mut Route, settings: &Settings) -> Result<()> {
    normalize(route, settings, |route, at, x, lrn| {
        let (d, [alpha, beta]) =
            (x.describe(Format::RowMajor)?, Factors::Given.pointers(x.data_type()));
        // SAFETY: the descriptor describes both slots.
        route.try_call(
            [alpha, at("x"), beta, at("y")],
            0,
            move |call, [alpha, x, beta, y]| unsafe {
                let (lrn, d) = (lrn.as_raw(), d.as_raw());
                cudnn!(cudnnLRNCrossChannelForward(
                    call.handle,
                    lrn,
                    ACROSS,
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

fn backward(route: &mut Route, settings: &Settings) -> Result<()> {
    normalize(route, settings, |route, at, x, lrn| {
        let (d, [alpha, beta]) =
            (x.describe(Format::RowMajor)?, Factors::Given.pointers(x.data_type()));
        let pointers = [alpha, at("y"), at("dy"), at("x"), beta, at("dx")];
        // SAFETY: the descriptor describes every slot.
        route.try_call(pointers, 0, move |call, [alpha, y, dy, x, beta, dx]| unsafe {
            let (lrn, d) = (lrn.as_raw(), d.as_raw());
            cudnn!(cudnnLRNCrossChannelBackward(
                call.handle,
                lrn,
                ACROSS,
                alpha,
                d,
                y,
                d,
                dy,
                d,
                x,
                beta,
                d,
                dx
            ))
        })
    })
}

fn divisive_forward(route: &mut Route, settings: &Settings) -> Result<()> {
    normalize(route, settings, |route, at, x, lrn| {
        let (d, [alpha, beta]) =
            (x.describe(Format::RowMajor)?, Factors::Given.pointers(x.data_type()));
        let (first, second) = (route.scratch_like(x)?.at(), route.scratch_like(x)?.at());
        let pointers = [alpha, at("x"), at("means"), first, second, beta, at("y")];
        // SAFETY: the descriptor describes every slot; the means may be null.
        route.try_call(pointers, 0, move |call, [alpha, x, means, first, second, beta, y]| unsafe {
            let (lrn, d) = (lrn.as_raw(), d.as_raw());
            cudnn!(cudnnDivisiveNormalizationForward(
                call.handle,
                lrn,
                DIVISIVE,
                alpha,
                d,
                x,
                means,
                first,
                second,
                beta,
                d,
                y
            ))
        })
    })
}

fn divisive_backward(route: &mut Route, settings: &Settings) -> Result<()> {
    if settings.size.is_multiple_of(2) {
        return Err(route.refusal("cuDNN gets this gradient wrong for a window of even size"));
    }
    normalize(route, settings, |route, at, x, lrn| {
        let (d, [alpha, beta]) =
            (x.describe(Format::RowMajor)?, Factors::Given.pointers(x.data_type()));
        let (first, second) = (route.scratch_like(x)?.at(), route.scratch_like(x)?.at());
        let pointers =
            [alpha, at("x"), at("means"), at("dy"), first, second, beta, at("dx"), at("dmeans")];
        // SAFETY: the descriptor describes every slot; the means and their gradient may be null.
        route.try_call(
            pointers,
            0,
            move |call, [alpha, x, means, dy, first, second, beta, dx, dmeans]| unsafe {
                let (lrn, d) = (lrn.as_raw(), d.as_raw());
                cudnn!(cudnnDivisiveNormalizationBackward(
                    call.handle,
                    lrn,
                    DIVISIVE,
                    alpha,
                    d,
                    x,
                    means,
                    dy,
                    first,
                    second,
                    beta,
                    d,
                    dx,
                    dmeans
                ))
            },
        )
    })
}
