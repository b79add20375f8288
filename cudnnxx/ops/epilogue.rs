//! What follows a convolution or a matrix product.

use smallvec::SmallVec;

use super::recipe::{Fusion, Route, Slot};
use crate::descriptor::activation::in_place_kernel;
use crate::graph::Value;
use crate::operand::{Lender, Operand};
use crate::{Activation, AsTensor, AsTensorMut, Blend, Element, Format, Result};

/// `activation(result + residual + bias)`, fused into the operation that computes the result.
#[derive(Clone, Copy)]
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

    /// Lends `x`, `w` and `y`, then this epilogue's tensors, and says which those are.
    #[inline]
    pub(super) fn lend<'o>(
        &'o self,
        lend: Lender<'_>,
        operands: &mut SmallVec<[Operand<'o>; 5]>,
        [x, w]: [&'o dyn AsTensor<T>; 2],
        y: &'o mut dyn AsTensorMut<T>,
    ) -> Result<EpilogueKey> {
        operands.push(lend.input("x", x)?);
        operands.push(lend.input("w", w)?);
        operands.push(lend.output("y", y)?);
        for (name, tensor) in [("bias", self.bias), ("residual", self.residual)] {
            if let Some(tensor) = tensor {
                operands.push(lend.input(name, tensor)?);
            }
        }
        Ok(EpilogueKey { has_bias: self.bias.is_some(), activation: self.activation })
    }
}

impl<T: Element> Default for Epilogue<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

/// What an epilogue adds to a recipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct EpilogueKey {
    has_bias: bool,
    activation: Activation,
}

impl EpilogueKey {
    /// The epilogue, from the operands that follow the output.
    pub fn slots(self, operands: &[Slot]) -> EpilogueSlots {
        let mut operands = operands.iter().copied();
        let bias = if self.has_bias { operands.next() } else { None };
        EpilogueSlots { bias, residual: operands.next(), activation: self.activation }
    }
}

/// An epilogue within a route. Its tensors have the output's rank once the recipe has viewed them.
#[derive(Clone, Copy, Default)]
pub(super) struct EpilogueSlots {
    pub bias: Option<Slot>,
    pub residual: Option<Slot>,
    pub activation: Activation,
}

impl EpilogueSlots {
    /// With each tensor plain in `format`.
    pub fn plain(self, route: &mut Route, format: Format) -> Result<Self> {
        let mut plain =
            |slot: Option<Slot>| slot.map(|slot| route.plain_input(slot, format)).transpose();
        Ok(Self { bias: plain(self.bias)?, residual: plain(self.residual)?, ..self })
    }

    /// The order is that of cuDNN's precompiled kernels.
    fn addends(self) -> impl Iterator<Item = (&'static str, Slot)> {
        let addends = [("residual", self.residual), ("bias", self.bias)];
        addends.into_iter().filter_map(|(name, slot)| Some((name, slot?)))
    }

    /// Ends a fusion with the epilogue, and writes it to `y`.
    pub fn fuse(self, fusion: &mut Fusion, mut result: Value, y: Slot) -> Result<()> {
        for (name, slot) in self.addends() {
            let addend = fusion.read(name, slot);
            result = fusion.add(result, addend)?;
        }
        if self.activation != Activation::Identity {
            result = fusion.activation(self.activation, result)?;
        }
        fusion.write("y", result, y)
    }

    /// Has `compute` write the result, and applies the epilogue in launches of its own.
    pub fn separately(
        self,
        route: &mut Route,
        y: Slot,
        compute: &dyn Fn(&mut Route, Slot) -> Result<()>,
    ) -> Result<()> {
        let by_descriptors = |route: &mut Route| {
            compute(route, y)?;
            for (_, addend) in self.addends() {
                route.transform(addend, y, Blend::ACCUMULATE)?;
            }
            match self.activation {
                Activation::Identity => Ok(()),
                activation => {
                    route.blended(in_place_kernel(activation, y.spec)?, &[y], Blend::REPLACE)
                }
            }
        };
        let by_graph = |route: &mut Route| {
            let result = route.scratch(y.spec.data_type, y.layout().like(y.spec.dims())?)?;
            compute(route, result)?;
            route.fuse(|fusion| {
                let result = fusion.read("result", result);
                self.fuse(fusion, result, y)
            })
        };
        match self.addends().count() + usize::from(self.activation != Activation::Identity) {
            0 => compute(route, y),
            _ => route.first_of(&[&by_descriptors, &by_graph]),
        }
    }
}
