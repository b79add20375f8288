//! Convolution algorithms.

use std::time::Duration;

use crate::params::Direction;

/// A way to compute a convolution. Each direction has only some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// Forward: a matrix product that never forms the matrix.
    ImplicitGemm,
    /// Forward: the same, with precomputed indices.
    ImplicitPrecomputedGemm,
    /// Forward: a matrix product that forms the matrix in the workspace.
    Gemm,
    /// Forward: a direct convolution.
    Direct,
    /// Backward: cuDNN's algorithm 0, which sums with atomics.
    Backward0,
    /// Backward: cuDNN's algorithm 1, which is deterministic.
    Backward1,
    /// Backward filter: cuDNN's algorithm 3, which is 0 with precomputed indices.
    Backward3,
    /// A Fourier transform.
    Fft,
    /// A Fourier transform on tiles.
    FftTiling,
    /// Winograd's transform.
    Winograd,
    /// Winograd's transform, in separate kernels.
    WinogradNonfused,
}

impl Algorithm {
    /// A direction's algorithms, in the order of the C enum.
    pub(super) fn all(direction: Direction) -> &'static [Self] {
        use Algorithm::*;
        match direction {
            Direction::Forward => &[
                ImplicitGemm,
                ImplicitPrecomputedGemm,
                Gemm,
                Direct,
                Fft,
                FftTiling,
                Winograd,
                WinogradNonfused,
            ],
            Direction::BackwardData => {
                &[Backward0, Backward1, Fft, FftTiling, Winograd, WinogradNonfused]
            }
            Direction::BackwardFilter => {
                &[Backward0, Backward1, Fft, Backward3, Winograd, WinogradNonfused, FftTiling]
            }
        }
    }
}

/// An algorithm that can run a given convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Candidate {
    /// The algorithm.
    pub algorithm: Algorithm,
    /// The bytes of workspace that it needs.
    pub workspace_size: usize,
    /// Whether every run gives the same bits.
    pub deterministic: bool,
    /// How long it took, if it was timed.
    pub time: Option<Duration>,
}
