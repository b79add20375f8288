//! What follows a convolution or a matrix product.

use super::elementwise::activate;
use super::fusion::Fusion;
use crate::descriptor::route::{Arguments, Factors, Route, Slot, Stage};
use crate::graph::Value;
use crate::{Activation, AsTensor, Cudnn, Element, Result};

/// `activation(result + residual + bias)`, fused into the operation that computes the result.
#[derive(Clone, Copy)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Epilogue<'a, T: Element> {
    bias: Option<&'a dyn AsTensor<T>>,
    residual: Option<&'a dyn AsTensor<T>>,
    activation: Activation,
}

impl<'a, T: Element> Epilogue<'a, T> {
    /// Leaves the result as it is.
    pub fn new() -> Self {
        Self { bias: None, residual: None, activation: Activation::Identity }
    }

    /// Adds a vector with one element per output channel or feature.
    pub fn bias(self, bias: &'a dyn AsTensor<T>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Adds a tensor with the dims of the output.
    pub fn residual(self, residual: &'a dyn AsTensor<T>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Applies an activation last.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Lends the tensors, and gives the rest.
    #[inline]
    pub(super) fn lend(&self, call: &mut Arguments<'a>) -> Result<Activation> {
        call.optional_input("bias", self.bias)?.optional_input("residual", self.residual)?;
        Ok(self.activation)
    }
}

impl<T: Element> Default for Epilogue<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

/// An epilogue within a route. Its tensors have the output's rank.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct EpilogueSlots {
    pub bias: Option<Slot>,
    pub residual: Option<Slot>,
    pub activation: Activation,
}

impl EpilogueSlots {
    /// The route's epilogue, for the output `y` whose features are along `axis`.
    pub fn of(route: &Route, activation: Activation, y: Slot, axis: usize) -> Result<Self> {
        let features: Vec<_> = y
            .dims()
            .iter()
            .enumerate()
            .map(|(other, &dim)| if other == axis { dim } else { 1 })
            .collect();
        let bias = route.optional("bias").map(|bias| bias.shaped_as(&features)).transpose()?;
        let residual = route.optional("residual");
        residual.map_or(Ok(()), |residual| residual.expect_dims(y.dims()))?;
        Ok(Self { bias, residual, activation })
    }

    pub fn map(self, mut change: impl FnMut(Slot) -> Result<Slot>) -> Result<Self> {
        Ok(Self {
            bias: self.bias.map(&mut change).transpose()?,
            residual: self.residual.map(change).transpose()?,
            ..self
        })
    }

    pub fn staged(self, stage: &mut Stage<'_>) -> Result<Self> {
        self.map(|slot| stage.input(slot))
    }

    /// The order is that of cuDNN's precompiled kernels.
    pub fn addends(self) -> impl Iterator<Item = Slot> {
        self.residual.into_iter().chain(self.bias)
    }

    /// Ends a fusion with the epilogue, and writes it to `y`.
    pub fn fuse(self, fusion: &mut Fusion, mut result: Value, y: Slot) -> Result<()> {
        for slot in self.addends() {
            let addend = fusion.read(slot);
            result = fusion.add(result, addend)?;
        }
        if self.activation != Activation::Identity {
            result = fusion.activation(self.activation, result)?;
        }
        fusion.write(result, y)
    }

    /// Has `compute` write the result, and applies the epilogue in launches of its own.
    pub fn separately(
        self,
        route: &mut Route,
        dnn: &Cudnn,
        y: Slot,
        compute: &dyn Fn(&mut Route, Slot) -> Result<()>,
    ) -> Result<()> {
        route.scope(|route| {
            let sum = if self.activation.has_descriptor() { y } else { route.scratch_like(y)? };
            compute(route, sum)?;
            self.addends()
                .try_for_each(|addend| route.transform(addend, sum, Factors::ACCUMULATE))?;
            activate(route, dnn, self.activation, sum, y)
        })
    }
}
