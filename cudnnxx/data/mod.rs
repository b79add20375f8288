//! What a tensor is, apart from its memory.

pub(crate) mod element;
pub(crate) mod sizes;
pub(crate) mod spec;
