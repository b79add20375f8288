//! Dropout descriptors.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use super::route::Route;
use super::tensor::RawTensor;
use crate::cuda::capture;
use crate::error::ensure;
use crate::launch::arguments::Arguments;
use crate::layout::expect_dims;
use crate::native::ffi::cudnn;
use crate::{AsTensor, AsTensorMut, DataType, Float, Format, Handle, Layout, Result, Tensor};

const OPERATION: &str = "dropout";

kind!(cudnnDropoutStruct, cudnnCreateDropoutDescriptor, cudnnDestroyDropoutDescriptor);

/// The descriptor, with the generators' states that it points to.
pub(super) struct Generator {
    pub raw: Owned<sys::cudnnDropoutStruct>,
    /// Empty if nothing is ever dropped.
    states: Tensor<u8>,
    probability: f32,
}

// SAFETY: the descriptor is set and used only under its handle's lock.
unsafe impl Sync for Generator {}

impl Generator {
    pub fn new(handle: &Handle, probability: f64, seed: u64) -> Result<Self> {
        let probability = probability as f32;
        ensure!(
            (0.0..1.0).contains(&probability),
            OPERATION,
            "the probability {probability} is not from 0 to below 1"
        );
        // SAFETY: the pointer is to a local.
        let bytes = handle
            .query_size(|raw, bytes| unsafe { cudnn!(cudnnDropoutGetStatesSize(raw, bytes)) })?;
        let bytes = if probability > 0.0 { bytes } else { 0 };
        let states = Tensor::lasting(handle, Layout::packed([bytes])?)?;
        let generator = Self { raw: Owned::create()?, states, probability };
        generator.seed(handle, seed)?;
        Ok(generator)
    }

    fn seed(&self, handle: &Handle, seed: u64) -> Result<()> {
        let (states, bytes) = (self.states.memory().address() as _, self.states.layout().len());
        // SAFETY: the states hold `bytes`, belong to the handle's stream and outlive the descriptor.
        handle.with_raw(|handle| unsafe {
            cudnn!(cudnnSetDropoutDescriptor(
                self.raw.as_raw(),
                handle,
                self.probability,
                states,
                bytes,
                seed
            ))
        })
    }

    /// Adds the states to a launch that advances them.
    pub fn lend<'a>(&'a self, call: &mut Arguments<'a>) -> Result<()> {
        call.lent("dropout states", |lend, name| lend.state(name, &self.states)).map(drop)
    }
}

/// Zeroes elements at random, and scales the others by `1 / (1 - probability)`.
///
/// It owns the states of its random generators, which each launch advances, in a replay too.
#[doc(alias = "cudnnDropoutDescriptor_t")]
pub struct DropoutDescriptor {
    handle: Handle,
    generator: Arc<Generator>,
}

/// Which elements of a tensor of `T` one forward call kept.
#[derive(Debug)]
pub struct DropoutMask<T> {
    bits: Tensor<u8>,
    /// The order in which the bits were drawn.
    layout: Layout,
    probability: f32,
    _element: PhantomData<T>,
}

impl DropoutDescriptor {
    /// For launches on `handle`. Seeding takes about a millisecond, so keep the descriptor.
    #[doc(alias = "cudnnCreateDropoutDescriptor", alias = "cudnnDestroyDropoutDescriptor")]
    #[doc(alias = "cudnnSetDropoutDescriptor", alias = "cudnnDropoutGetStatesSize")]
    pub fn new(handle: &Handle, probability: f64, seed: u64) -> Result<Self> {
        Ok(Self {
            handle: handle.clone(),
            generator: Arc::new(Generator::new(handle, probability, seed)?),
        })
    }

    /// The probability that an element is zeroed.
    #[doc(alias = "cudnnGetDropoutDescriptor")]
    pub fn probability(&self) -> f32 {
        self.generator.probability
    }

    /// Starts the random sequence again. The same seed gives the same masks.
    pub fn reseed(&mut self, seed: u64) -> Result<()> {
        capture::refuse(self.handle.stream(), "reseed")?;
        self.generator.seed(&self.handle, seed)
    }

    /// Drops elements of `x`, and gives the mask that [`backward`](Self::backward) needs.
    #[doc(alias = "cudnnDropoutForward", alias = "cudnnDropoutGetReserveSpaceSize")]
    pub fn forward<T: Float>(
        &self,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<DropoutMask<T>> {
        let layout = Layout::new(x.layout().dims(), x.layout().format())?;
        let mut bytes = 0;
        if !layout.is_empty() {
            let flat = describe(T::DATA_TYPE, layout.len())?;
            // SAFETY: the descriptor is set, and the pointer is to a local.
            unsafe { cudnn!(cudnnDropoutGetReserveSpaceSize(flat.as_raw(), &mut bytes)) }?;
        }
        let mut bits = Tensor::uninit(&self.handle, Layout::packed([bytes])?)?;
        let mut call = self.handle.call(OPERATION);
        self.generator.lend(call.input("x", x)?.output("y", y)?.output("mask", &mut bits)?)?;
        call.run_once(&mut |route| self.apply(route, &layout, true))?;
        drop(call);
        Ok(DropoutMask { bits, layout, probability: self.probability(), _element: PhantomData })
    }

    /// Drops the same elements of `dy` as the forward call that made `mask` did.
    #[doc(alias = "cudnnDropoutBackward")]
    pub fn backward<T: Float>(
        &self,
        mask: &DropoutMask<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let (made, own) = (mask.probability, self.probability());
        ensure!(made == own, OPERATION, "the mask was made with probability {made}, not {own}");
        expect_dims(OPERATION, "dy", dy.layout(), mask.layout.dims())?;
        let mut call = self.handle.call(OPERATION);
        call.input("dy", dy)?.output("dx", dx)?.input("mask", &mask.bits)?;
        call.run_once(&mut |route| self.apply(route, &mask.layout, false))
    }

    fn apply(&self, route: &mut Route, layout: &Layout, forward: bool) -> Result<()> {
        let (from, to, mask) = (route.slots[0], route.slots[1], route.slots[2]);
        to.expect_dims(from.dims())?;
        if from.is_empty() || self.probability() == 0.0 {
            return route.copy(from, to);
        }
        route.stage_widened(layout.format(), from.data_type() == DataType::Bf16, &|stage| {
            let (from, to) = (stage.input(from)?, stage.output(to)?);
            let (generator, d, bytes) =
                (self.generator.clone(), describe(from.data_type(), from.len())?, mask.len());
            // SAFETY: the descriptor describes both slots, cuDNN is told the mask's size, and the
            // generator keeps its states alive.
            stage.call([from.at(), to.at(), mask.at()], 0, move |call, [from, to, mask]| unsafe {
                let (dropout, d) = (generator.raw.as_raw(), d.as_raw());
                match forward {
                    true => cudnn!(cudnnDropoutForward(
                        call.handle,
                        dropout,
                        d,
                        from,
                        d,
                        to,
                        mask,
                        bytes
                    )),
                    false => cudnn!(cudnnDropoutBackward(
                        call.handle,
                        dropout,
                        d,
                        from,
                        d,
                        to,
                        mask,
                        bytes
                    )),
                }
            })
        })
    }

    /// The C descriptor.
    pub fn as_raw(&self) -> sys::cudnnDropoutDescriptor_t {
        self.generator.raw.as_raw()
    }
}

/// `len` packed elements. cuDNN has no kernel for `bf16`, which is widened.
fn describe(data_type: DataType, len: usize) -> Result<RawTensor> {
    let data_type = if data_type == DataType::Bf16 { DataType::F32 } else { data_type };
    RawTensor::new(data_type, &Layout::packed([1, 1, 1, len])?, Format::RowMajor)
}

impl fmt::Debug for DropoutDescriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dropout of {} with {:?}", self.probability(), self.handle)
    }
}
