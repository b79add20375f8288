//! The arguments of one call of an operation, and the way from them to a launch.

use std::any::TypeId;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::cuda::foreign_capture;
use crate::data::element::HostScalar;
use crate::launch::cache::{KernelCache, Key};
use crate::launch::kernel::{INLINE_OPERANDS, Kernel, Port};
use crate::launch::operand::{Lender, Operand};
use crate::{AsTensor, AsTensorMut, Blend, Element, Handle, Result};

/// Tensors, by the names that errors and the recipe know them by, and host scalars.
pub(crate) struct Arguments<'a> {
    pub handle: &'a Handle,
    pub operation: &'static str,
    names: SmallVec<[&'static str; INLINE_OPERANDS]>,
    pub operands: SmallVec<[Operand<'a>; INLINE_OPERANDS]>,
    pub scalars: SmallVec<[HostScalar; 4]>,
    /// Whether an output may be a [`Destination`](crate::Destination).
    pub redirects: bool,
    /// A bit for each operand that results are added to.
    pub accumulating: u64,
}

impl Handle {
    #[inline]
    pub(crate) fn call(&self, operation: &'static str) -> Arguments<'_> {
        Arguments {
            handle: self,
            operation,
            names: SmallVec::new(),
            operands: SmallVec::new(),
            scalars: SmallVec::new(),
            redirects: false,
            accumulating: 0,
        }
    }
}

impl<'a> Arguments<'a> {
    #[inline]
    pub fn lent(
        &mut self,
        name: &'static str,
        lend: impl FnOnce(Lender<'a>, &'static str) -> Result<Operand<'a>>,
    ) -> Result<&mut Self> {
        self.operands.push(lend(self.handle.lend(self.operation), name)?);
        self.names.push(name);
        Ok(self)
    }

    #[inline]
    pub fn input<T: Element>(
        &mut self,
        name: &'static str,
        tensor: &'a dyn AsTensor<T>,
    ) -> Result<&mut Self> {
        self.lent(name, |lend, name| lend.input(name, tensor))
    }

    #[inline]
    pub fn output<T: Element>(
        &mut self,
        name: &'static str,
        tensor: &'a mut dyn AsTensorMut<T>,
    ) -> Result<&mut Self> {
        let Some(accumulates) = tensor.accumulates().filter(|_| self.redirects) else {
            return self.state(name, tensor);
        };
        self.accumulating |= u64::from(accumulates) << self.operands.len();
        self.lent(name, |lend, name| lend.redirected(name, tensor.redirect(lend.stream)))
    }

    /// An output that must be a plain tensor, as one that is also read must.
    #[inline]
    pub fn state<T: Element>(
        &mut self,
        name: &'static str,
        tensor: &'a mut dyn AsTensorMut<T>,
    ) -> Result<&mut Self> {
        self.lent(name, |lend, name| lend.output(name, tensor))
    }

    #[inline]
    pub fn optional_input<T: Element>(
        &mut self,
        name: &'static str,
        tensor: Option<&'a dyn AsTensor<T>>,
    ) -> Result<&mut Self> {
        match tensor {
            Some(tensor) => self.input(name, tensor),
            None => Ok(self),
        }
    }

    #[inline]
    pub fn optional_output<'t: 'a, T: Element>(
        &mut self,
        name: &'static str,
        tensor: Option<&'a mut (dyn AsTensorMut<T> + 't)>,
    ) -> Result<&mut Self> {
        match tensor {
            Some(tensor) => self.output(name, tensor),
            None => Ok(self),
        }
    }

    /// Adds a scaling factor for data of type `T`.
    #[inline]
    pub fn factor<T: Element>(&mut self, factor: f64) -> &mut Self {
        self.scalars.push(HostScalar::factor(T::DATA_TYPE, factor));
        self
    }

    /// Adds alpha and beta.
    #[inline]
    pub fn blend<T: Element>(&mut self, blend: Blend) -> &mut Self {
        self.factor::<T>(blend.alpha).factor::<T>(blend.beta)
    }

    /// Each tensor's name and port.
    pub fn ports(&self) -> impl Iterator<Item = (&'static str, Port)> {
        self.names.iter().copied().zip(self.operands.iter().map(Port::of))
    }

    /// Launches the kernel of the recipe `R`, which `build` calls with nothing but `key`.
    #[inline]
    pub fn run_cached<R: 'static, P: Key, C: Key>(
        &self,
        cache: &KernelCache,
        key: (&P, &C),
        build: &dyn Fn() -> Result<Arc<Kernel>>,
    ) -> Result<()> {
        // A recipe that captures nothing sees only what is in the key, so the key misses nothing.
        const { assert!(size_of::<R>() == 0) };
        let kernel =
            cache.get((TypeId::of::<R>(), self.accumulating), key, &self.operands, || {
                foreign_capture::refuse(self.handle.stream(), self.operation)?;
                build()
            })?;
        self.launch(&kernel)
    }

    #[inline]
    pub fn launch(&self, kernel: &Arc<Kernel>) -> Result<()> {
        kernel.launch(self.handle, &self.operands, &self.scalars)
    }
}
