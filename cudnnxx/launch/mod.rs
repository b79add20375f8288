//! From tensors to queued work: lending, prepared kernels, their cache, and the gate.

// A file imports only from those above it.
pub(crate) mod operand;

pub(crate) mod kernel;

pub(crate) mod cache;
mod pool;

pub(crate) mod handle;

pub(crate) mod arguments;
pub(crate) mod own_work;
