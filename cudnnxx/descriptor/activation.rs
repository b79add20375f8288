//! Activation descriptors.

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use super::route::{Factors, Route, Slot};
use crate::native::ffi::cudnn;
use crate::{Activation, AsTensor, AsTensorMut, Blend, Error, Float, Format, Handle, Result};

const OPERATION: &str = "activation";

kind!(cudnnActivationStruct, cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);

pub(super) type RawActivation = Owned<sys::cudnnActivationStruct>;

impl RawActivation {
    pub(super) fn new(activation: Activation) -> Result<Self> {
        let (mode, coefficient) = match activation {
            Activation::Identity => (sys::CUDNN_ACTIVATION_IDENTITY, 0.0),
            Activation::Relu => (sys::CUDNN_ACTIVATION_RELU, 0.0),
            Activation::ClippedRelu(ceiling) => (sys::CUDNN_ACTIVATION_CLIPPED_RELU, ceiling.get()),
            Activation::Sigmoid => (sys::CUDNN_ACTIVATION_SIGMOID, 0.0),
            Activation::Tanh => (sys::CUDNN_ACTIVATION_TANH, 0.0),
            Activation::Elu(alpha) => (sys::CUDNN_ACTIVATION_ELU, alpha.get()),
            Activation::Swish(_) => (sys::CUDNN_ACTIVATION_SWISH, 0.0),
            other => {
                return Err(Error::unsupported(
                    OPERATION,
                    format_args!("only the graph API has {other:?}"),
                ));
            }
        };
        // SAFETY: the descriptor is live.
        Self::with(|raw| unsafe {
            cudnn!(cudnnSetActivationDescriptor(raw, mode, sys::CUDNN_PROPAGATE_NAN, coefficient))?;
            match activation {
                Activation::Swish(beta) => {
                    cudnn!(cudnnSetActivationDescriptorSwishBeta(raw, beta.get()))
                }
                _ => Ok(()),
            }
        })
    }
}

/// An activation function, in cuDNN's form. Leaky ReLU, GELU and softplus are only in the graph API.
#[derive(Debug)]
#[doc(alias = "cudnnActivationDescriptor_t")]
pub struct ActivationDescriptor {
    raw: RawActivation,
    activation: Activation,
}

impl ActivationDescriptor {
    /// Describes `activation`.
    #[doc(alias = "cudnnCreateActivationDescriptor", alias = "cudnnDestroyActivationDescriptor")]
    #[doc(alias = "cudnnSetActivationDescriptor", alias = "cudnnSetActivationDescriptorSwishBeta")]
    pub fn new(activation: Activation) -> Result<Self> {
        Ok(Self { raw: RawActivation::new(activation)?, activation })
    }

    /// The function, with its coefficient.
    #[doc(alias = "cudnnGetActivationDescriptor", alias = "cudnnGetActivationDescriptorSwishBeta")]
    pub fn activation(&self) -> Activation {
        self.activation
    }

    /// Applies the function to each element of `x`.
    #[doc(alias = "cudnnActivationForward")]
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
            .run(&self.activation, forward)
    }

    /// Replaces each element of `y` by the function of it.
    pub fn forward_in_place<T: Float>(
        &self,
        handle: &Handle,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        handle.call(OPERATION).output("y", y)?.run(&self.activation, in_place)
    }

    /// The gradient `dx`, from the forward call's `x` and `y`, and the gradient `dy`.
    #[doc(alias = "cudnnActivationBackward")]
    pub fn backward<T: Float>(
        &self,
        handle: &Handle,
        blend: Blend,
        x: &dyn AsTensor<T>,
        y: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = handle.call("activation backward");
        call.input("x", x)?.input("y", y)?.input("dy", dy)?.output("dx", dx)?;
        call.blend::<T>(blend).run(&self.activation, backward)
    }

    /// The C descriptor.
    pub fn as_raw(&self) -> sys::cudnnActivationDescriptor_t {
        self.raw.as_raw()
    }
}

fn forward(route: &mut Route, activation: &Activation) -> Result<()> {
    let [x, y] = route.operands(["x", "y"])?;
    route.activate(*activation, x, y, Factors::Given)
}

fn in_place(route: &mut Route, activation: &Activation) -> Result<()> {
    route.activate(*activation, route.slots[0], route.slots[0], Factors::REPLACE)
}

fn backward(route: &mut Route, activation: &Activation) -> Result<()> {
    route.activate_backward(*activation, route.operands(["x", "y", "dy", "dx"])?, Factors::Given)
}

impl Route {
    /// `x` may be `y`, as cuDNN documents.
    pub fn activate(
        &mut self,
        activation: Activation,
        x: Slot,
        y: Slot,
        factors: Factors,
    ) -> Result<()> {
        y.expect_dims(x.dims())?;
        if activation == Activation::Identity {
            return if x == y { Ok(()) } else { self.transform(x, y, factors) };
        }
        self.elementwise([y, x], &|route, [y, x]| {
            route.any_stage(Format::RowMajor, &|stage| {
                let (x, y) = (stage.input(x)?, stage.blended(y, factors)?);
                let (ad, d) = (
                    RawActivation::new(activation)?,
                    stage.describe(x.reshape([1, 1, 1, x.len()])?)?,
                );
                let [alpha, beta] = factors.pointers(x.data_type());
                // SAFETY: the descriptor describes both slots.
                stage.try_call(
                    [alpha, x.at(), beta, y.at()],
                    0,
                    move |call, [alpha, x, beta, y]| unsafe {
                        let d = d.as_raw();
                        cudnn!(cudnnActivationForward(
                            call.handle,
                            ad.as_raw(),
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
        })
    }

    pub fn activate_backward(
        &mut self,
        activation: Activation,
        [x, y, dy, dx]: [Slot; 4],
        factors: Factors,
    ) -> Result<()> {
        [y, dy, dx].iter().try_for_each(|slot| slot.expect_dims(x.dims()))?;
        if activation == Activation::Identity {
            return self.transform(dy, dx, factors);
        }
        self.elementwise([dx, x, y, dy], &|route, [dx, x, y, dy]| {
            route.any_stage(Format::RowMajor, &|stage| {
                let ([x, y, dy], dx) = (stage.inputs([x, y, dy])?, stage.blended(dx, factors)?);
                let (ad, d) = (
                    RawActivation::new(activation)?,
                    stage.describe(x.reshape([1, 1, 1, x.len()])?)?,
                );
                let [alpha, beta] = factors.pointers(x.data_type());
                let pointers = [alpha, y.at(), dy.at(), x.at(), beta, dx.at()];
                // SAFETY: the descriptor describes every slot.
                stage.try_call(pointers, 0, move |call, [alpha, y, dy, x, beta, dx]| unsafe {
                    let (ad, d) = (ad.as_raw(), d.as_raw());
                    cudnn!(cudnnActivationBackward(
                        call.handle,
                        ad,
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
        })
    }
}
