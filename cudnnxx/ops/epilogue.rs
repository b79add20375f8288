//! What follows a convolution or a matrix product.

use super::recipe::Recipe;
use crate::descriptor::route::Slot;
use crate::graph::Value;
use crate::launch::arguments::Arguments;
use crate::layout::Dims;
use crate::{Activation, AsTensor, Element, Result};

/// `activation(result + residual + bias)`, fused with the product where that is faster.
///
/// An operation that needs none takes `None`.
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

    /// Adds a tensor that NumPy would broadcast to the output.
    pub fn residual(self, residual: &'a dyn AsTensor<T>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Applies an activation last.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Lends the tensors, and gives the rest.
    #[inline]
    pub(super) fn lend(epilogue: Option<&Self>, call: &mut Arguments<'a>) -> Result<Activation> {
        let Some(epilogue) = epilogue else { return Ok(Activation::Identity) };
        call.optional_input("bias", epilogue.bias)?
            .optional_input("residual", epilogue.residual)?;
        Ok(epilogue.activation)
    }
}

impl<T: Element> Default for Epilogue<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Applies the call's epilogue to `product`, and writes it to `y`, whose features are along `axis`.
pub(super) fn finish(
    r: &mut Recipe<'_>,
    product: Value,
    activation: Activation,
    y: Slot,
    axis: usize,
) -> Result<()> {
    let rank = r.layout(product)?.rank();
    let mut features = Dims::from_elem(1, y.rank());
    features[axis] = y.dims()[axis];
    let residual = r.given.optional("residual").map(|slot| slot.stretched_to(y.dims()));
    let bias = r.given.optional("bias").map(|slot| slot.shaped_as(&features));
    let mut result = product;
    for slot in residual.into_iter().chain(bias) {
        let addend = r.read(slot?.with_rank(rank)?);
        result = r.add(result, addend)?;
    }
    if activation != Activation::Identity {
        result = r.activation(activation, result)?;
    }
    r.write(result, y.with_rank(rank)?)
}
