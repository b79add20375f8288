//! The arguments of one call of an operation, and the way from them to a launch.

use std::any::TypeId;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Route;
use crate::cache::{KernelCache, Key};
use crate::cuda::foreign_capture;
use crate::element::HostScalar;
use crate::kernel::{INLINE_OPERANDS, Kernel, Port};
use crate::operand::{Lender, Operand};
use crate::{AsTensor, AsTensorMut, Blend, Element, Handle, Result};

/// Tensors, by the names that errors and the route know them by, and host scalars.
pub(crate) struct Arguments<'a> {
    handle: &'a Handle,
    operation: &'static str,
    names: SmallVec<[&'static str; INLINE_OPERANDS]>,
    operands: SmallVec<[Operand<'a>; INLINE_OPERANDS]>,
    scalars: SmallVec<[HostScalar; 4]>,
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

    /// Adds alpha and beta, for [`Factors::Given`](super::Factors::Given).
    #[inline]
    pub fn blend<T: Element>(&mut self, blend: Blend) -> &mut Self {
        self.factor::<T>(blend.alpha).factor::<T>(blend.beta)
    }

    /// Launches the route that `recipe` describes, which the handle caches.
    #[inline]
    pub fn run<P: Key, R>(&self, parameters: &P, recipe: R) -> Result<()>
    where
        R: Fn(&mut Route, &P) -> Result<()> + 'static,
    {
        let describe = &mut |route: &mut Route| recipe(route, parameters);
        self.run_cached::<R, _, _>(self.handle.kernels(), (parameters, &()), describe)
    }

    /// Launches the route of the recipe `R`, which `describe` calls with nothing but `key`.
    #[inline]
    pub fn run_cached<R: 'static, P: Key, C: Key>(
        &self,
        cache: &KernelCache,
        key: (&P, &C),
        describe: &mut dyn FnMut(&mut Route) -> Result<()>,
    ) -> Result<()> {
        // A recipe that captures nothing sees only what is in the key, so the key misses nothing.
        const { assert!(size_of::<R>() == 0) };
        let kernel = cache.get(TypeId::of::<R>(), key, &self.operands, || {
            foreign_capture::refuse(self.handle.stream(), self.operation)?;
            self.build(describe)
        })?;
        kernel.launch(self.handle, &self.operands, &self.scalars)
    }

    /// Launches a route that is not kept, for a descriptor with state of its own.
    pub fn run_once(&self, describe: &mut dyn FnMut(&mut Route) -> Result<()>) -> Result<()> {
        self.build(describe)?.launch(self.handle, &self.operands, &self.scalars)
    }

    fn build(&self, describe: &mut dyn FnMut(&mut Route) -> Result<()>) -> Result<Arc<Kernel>> {
        let _context = self.handle.stream().enter()?;
        let ports = self.names.iter().copied().zip(self.operands.iter().map(Port::of));
        Route::build(self.handle, self.operation, ports, self.scalars.len(), describe)
    }
}
