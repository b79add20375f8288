//! Layouts taken together.

use super::{Dims, Format, Layout};
use crate::{Error, Result};

/// The format to present a group of tensors in: channels last unless one of them rules it out.
pub(crate) fn common_format<'a>(layouts: impl IntoIterator<Item = &'a Layout>) -> Format {
    match layouts.into_iter().all(|layout| layout.follows(Format::ChannelsLast)) {
        true => Format::ChannelsLast,
        false => Format::RowMajor,
    }
}

/// The dims of an elementwise result of two tensors of one rank, if they have one.
pub(crate) fn broadcast_dims(a: &[usize], b: &[usize]) -> Option<Dims> {
    let pair = |(&a, &b)| if a == b || b == 1 { Some(a) } else { (a == 1).then_some(b) };
    (a.len() == b.len()).then(|| a.iter().zip(b).map(pair).collect())?
}

/// Whether `dims` are `full`, with 1 in place of any of them.
pub(crate) fn stretches(dims: &[usize], full: &[usize]) -> bool {
    broadcast_dims(dims, full).is_some_and(|dims| *dims == *full)
}

/// Checks that the tensor `name` has the dims that `operation` needs.
pub(crate) fn expect_dims(
    operation: &'static str,
    name: &str,
    layout: &Layout,
    dims: &[usize],
) -> Result<()> {
    if layout.dims() == dims {
        return Ok(());
    }
    let (expected, found) = (format!("dims {dims:?}"), format!("{:?}", layout.dims()));
    Err(Error::tensor(operation, name, expected, found))
}

/// The same pairing of elements in the fewest dims, at least one, ordered as the first layout is
/// in memory. The others [stretch](stretches) to the first.
pub(crate) fn collapse(layouts: &[Layout]) -> Result<Vec<Layout>> {
    let full = layouts[0];
    // For each layout, its dims and strides from the inside out.
    let mut runs = vec![Vec::<(usize, usize)>::new(); layouts.len()];
    for axis in full.inner_to_outer().into_iter().filter(|&axis| full.dims[axis] != 1) {
        let continues = runs.iter().zip(layouts).all(|(runs, layout)| match runs.last() {
            Some(&(1, _)) => layout.dims[axis] == 1,
            Some(&(dim, stride)) => layout.dims[axis] != 1 && layout.strides[axis] == dim * stride,
            None => false,
        });
        for (runs, layout) in runs.iter_mut().zip(layouts) {
            match runs.last_mut() {
                Some((dim, _)) if continues => *dim *= layout.dims[axis],
                _ => runs.push((layout.dims[axis], layout.strides[axis])),
            }
        }
    }
    let assemble = |runs: Vec<(usize, usize)>| {
        let (dims, strides): (Dims, Dims) = runs.into_iter().rev().unzip();
        Ok(Layout::strided(dims, strides)?.with_rank(1)?.canonical(Format::RowMajor))
    };
    runs.into_iter().map(assemble).collect()
}
