//! Checked conversions of sizes, to and from cuDNN's integer types.

use crate::{Error, Result};

/// Converts a size to the integer type that a C function takes.
pub(crate) fn narrow<N: TryFrom<usize>>(operation: &'static str, size: usize) -> Result<N> {
    N::try_from(size).map_err(|_| {
        let bits = size_of::<N>() * 8 - 1;
        Error::unsupported(operation, format_args!("{size} is past cuDNN's limit of 2^{bits} - 1"))
    })
}

/// [`narrow`] for each of several sizes.
pub(crate) fn narrow_all<N: TryFrom<usize>>(
    operation: &'static str,
    sizes: &[usize],
) -> Result<smallvec::SmallVec<[N; 8]>> {
    sizes.iter().map(|&size| narrow(operation, size)).collect()
}

/// Converts a size that cuDNN reported.
pub(crate) fn widen(size: impl TryInto<usize>) -> Result<usize> {
    size.try_into().map_err(|_| Error::invalid("cuDNN", "it reported a negative size"))
}
