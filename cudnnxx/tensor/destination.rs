//! Outputs that have another type than an operation's data, or that accumulate.

use super::sealed::{Redirected, Sealed};
use super::{AsTensor, AsTensorMut, expect_room};
use crate::cuda::{Lease, Memory, MemoryMut, Stream};
use crate::{Element, Error, Layout, Result};

/// Stands for any output of a one-call operation, and converts the result or adds it to a tensor.
///
/// The result is not rounded to the operation's type first, so 16-bit data can have `f32` gradients.
///
/// ```no_run
/// # use cudnnxx::*;
/// # fn f(dnn: &Cudnn, x: &Tensor<bf16>, dy: &Tensor<bf16>, dw: &mut Tensor<f32>) -> Result<()> {
/// dnn.conv_backward_filter(&Convolution::new(), x, dy, &mut Destination::add_to(dw))?;
/// # Ok(()) }
/// ```
///
/// Plans and descriptors refuse it. In a graph, [`update`](crate::Graph::update) accumulates.
pub struct Destination<'a, U: Element> {
    tensor: &'a mut dyn AsTensorMut<U>,
    accumulates: bool,
    refusal: Refusal,
}

impl<'a, U: Element> Destination<'a, U> {
    /// Writes the result to `tensor`, in the type of that.
    pub fn convert_to(tensor: &'a mut dyn AsTensorMut<U>) -> Self {
        Self { tensor, accumulates: false, refusal: Refusal }
    }

    /// Adds the result to what `tensor` holds.
    #[doc(alias = "accumulate")]
    pub fn add_to(tensor: &'a mut dyn AsTensorMut<U>) -> Self {
        Self { accumulates: true, ..Self::convert_to(tensor) }
    }
}

impl<U: Element> Sealed for Destination<'_, U> {
    fn accumulates(&self) -> Option<bool> {
        Some(self.accumulates)
    }

    fn redirect(&mut self, stream: &Stream) -> Option<Redirected<'_>> {
        let (memory, offset, layout) = self.tensor.parts_mut();
        let lease = expect_room("destination", "tensor", layout, offset, memory.len())
            .and_then(|()| memory.lend_mut(stream));
        Some(Redirected { data_type: U::DATA_TYPE, lease, offset, layout })
    }
}

impl<T: Element, U: Element> AsTensor<T> for Destination<'_, U> {
    fn layout(&self) -> &Layout {
        self.tensor.layout()
    }

    fn parts(&self) -> (&dyn Memory<T>, usize, &Layout) {
        (&self.refusal, 0, self.tensor.layout())
    }
}

impl<T: Element, U: Element> AsTensorMut<T> for Destination<'_, U> {
    fn parts_mut(&mut self) -> (&mut dyn MemoryMut<T>, usize, &Layout) {
        (&mut self.refusal, 0, self.tensor.layout())
    }
}

/// What a destination gives to those who take it for plain memory.
struct Refusal;

// SAFETY: it is never lent.
unsafe impl<T: Element> Memory<T> for Refusal {
    fn len(&self) -> usize {
        usize::MAX
    }

    fn lend(&self, _: &Stream) -> Result<Lease<'_>> {
        Err(Error::invalid(
            "destination",
            "it can only be a result of a one-call operation of `Cudnn`",
        ))
    }
}

// SAFETY: as above.
unsafe impl<T: Element> MemoryMut<T> for Refusal {
    fn lend_mut(&mut self, stream: &Stream) -> Result<Lease<'_>> {
        <Self as Memory<T>>::lend(self, stream)
    }
}
