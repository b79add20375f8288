//! A framework's own kernels and copies, among our calls.

use std::sync::Arc;

use cudnn_sys::cuda::CUstream;

use crate::cuda::{Owner, capture};
use crate::launch::operand::Operand;
use crate::{AsTensor, AsTensorMut, Element, Error, Handle, Result};

const OPERATION: &str = "own work";

/// Work of your own for a handle's stream, with the tensors that it uses.
///
/// Inside [`Cudnn::record`](crate::Cudnn::record) it joins the replay, after the work that writes
/// its inputs and before the work that reads its outputs. Elsewhere it runs at once.
///
/// ```no_run
/// # use cudnnxx::*;
/// # fn f(dnn: &Cudnn, x: &Tensor<f32>, y: &mut Tensor<f32>) -> Result<()> {
/// # let launch = |_: u64, _: u64, _: sys::cuda::CUstream| Ok::<(), Error>(());
/// let step = dnn.record(|dnn| {
///     let mut work = dnn.own_work();
///     let from = work.input(x)?;
///     let to = work.output(y)?;
///     // SAFETY: the kernel reads `x` and writes `y`, and its module is never unloaded.
///     unsafe { work.enqueue(|stream| launch(from, to, stream)) }
/// })?;
/// # Ok(()) }
/// ```
#[must_use = "nothing runs until `enqueue`"]
pub struct OwnWork<'a> {
    handle: &'a Handle,
    operands: Vec<Operand<'a>>,
    owners: Vec<Owner>,
}

impl Handle {
    /// Starts describing a kernel or a copy of your own, so that a replay can include it.
    pub fn own_work(&self) -> OwnWork<'_> {
        OwnWork { handle: self, operands: Vec::new(), owners: Vec::new() }
    }
}

impl<'a> OwnWork<'a> {
    /// Declares a tensor that the work reads, and gives the address of its first element.
    pub fn input<T: Element>(&mut self, tensor: &'a dyn AsTensor<T>) -> Result<u64> {
        self.handle.lend(OPERATION).input("input", tensor).map(|operand| self.add(operand))
    }

    /// Declares a tensor that the work writes, and may read, and gives its first element's address.
    pub fn output<T: Element>(&mut self, tensor: &'a mut dyn AsTensorMut<T>) -> Result<u64> {
        self.handle.lend(OPERATION).output("output", tensor).map(|operand| self.add(operand))
    }

    /// Keeps `owner`, such as the kernel's module, for as long as a replay can run the work.
    pub fn keep(&mut self, owner: impl Send + Sync + 'static) {
        self.owners.push(Arc::new(owner));
    }

    fn add(&mut self, operand: Operand<'a>) -> u64 {
        let address = operand.pointer() as u64;
        self.operands.push(operand);
        address
    }

    /// Calls `work` with the stream to queue on. That is the handle's own, except that a recording
    /// of the legacy default stream, which CUDA cannot capture, supplies another.
    ///
    /// While recording, `work` may only queue: it cannot allocate, wait, or call this crate.
    ///
    /// # Safety
    /// What `work` queues writes only the outputs, reads only them and the inputs, and needs
    /// nothing else to stay alive but what [`keep`](Self::keep) was given.
    pub unsafe fn enqueue<E: From<Error>>(
        self,
        work: impl FnOnce(CUstream) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut outcome = Ok(());
        let touches = self.operands.iter().map(Operand::touch);
        let joined =
            capture::join(self.handle.stream(), touches, Arc::new(self.owners), |stream| {
                outcome = work(stream);
                outcome.is_ok()
            });
        outcome.and(joined.map_err(E::from))
    }
}
