//! The shapes of operations that take indices from the device.

use crate::error::ensure;
use crate::layout::Dims;
use crate::{Layout, Result};

/// The packed layout of a gather: that of `x`, with the dims of `indices` in place of dim `axis`.
pub fn gather_output_layout(x: &Layout, axis: usize, indices: &Layout) -> Result<Layout> {
    ensure!(axis < x.rank(), "gather", "{x} has no dim {axis}");
    let mut dims = Dims::from_slice(x.dims());
    dims.remove(axis);
    dims.insert_from_slice(axis, indices.dims());
    if indices.rank() == 1 { x.like(dims) } else { Layout::packed(dims) }
}
