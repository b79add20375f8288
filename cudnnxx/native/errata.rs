//! Known faults of cuDNN, by version, architecture and engine. They subtract from the allow-list, or turn on a workaround.

use std::ops::{Range, RangeInclusive};

use Erratum::*;

use crate::{DataType, Error, Layout, Result, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Erratum {
    /// A 16-bit 3-d convolution of a tensor over 2 GiB gives wrong results.
    Large16BitConvolution3d,
    /// A 3-d convolution in TF32 gives wrong results.
    Tf32Convolution3d,
    /// The attention kernels need patterns of their own, or give wrong results.
    Attention,
    /// Without a padding mask, attention's gradients can be NaN where a tile is partly filled.
    AttentionGradientsOfPartialTiles,
    /// A causal mask on one query gives wrong results.
    CausalAttentionOfOneQuery,
    /// A two-sided window on over 1,024 keys gives wrong results.
    LongTwoSidedWindows,
    /// A sequence with no queries leaves each head's gradients unwritten, but they are summed.
    GroupedGradientsOfNoQueries,
    /// A product of non-zeros also skips a partial product that has underflowed.
    ProductOfNonZeros,
    /// With room for fewer labels than fill a warp, CTC overruns its shared memory.
    CtcOfShortLabels,
    /// Ragged attention's gradients are wrong for a head size over 192 and a value size of 72 to 128.
    RaggedGradientsOfWideKeys,
    /// Destroying a handle leaks about 80 kB of host memory.
    LeakingHandles,
    /// Attention with dropout gives wrong results.
    AttentionDropout,
    /// Ragged attention's gradients are wrong unless `o` and its gradient have one stride between tokens.
    RaggedGradientsOfUnequalStrides,
    /// NVIDIA's frontend has no ragged attention here.
    RaggedAttention,
    /// Nor gradients for head sizes over 128.
    GradientsOfLargeHeads,
    /// Nor a deterministic backward pass of ragged attention.
    DeterministicRaggedGradients,
    /// Nor any deterministic backward pass.
    DeterministicGradients,
    /// Nor one with dropout, slopes or the gradient of a bias.
    DeterministicGradientsOfVariants,
    /// Nor the gradient of a bias in ragged attention.
    RaggedBiasGradient,
    /// A sequence with no queries is an illegal instruction.
    SequenceOfNoQueries,
    /// With a head size up to 128 and a larger value size, the keys are taken for the values.
    WideValues,
    /// One query on a paged or ragged cache gives wrong results.
    DecodingWithLengths,
    /// FP8 attention of one query gives zeros where every score is very negative.
    Fp8AttentionOfOneQuery,
    /// FP8 attention loses its scales where it splits the keys.
    Fp8AttentionInParts,
    /// An `f32` bias is read from misaligned addresses.
    F32Bias,
    /// A forward convolution differs from run to run, though its engine does not say so.
    UnsteadyConvolution,
    /// A convolution calls a kernel of cuBLASLt that goes outside its tensors.
    StrayConvolution,
}

struct Fault {
    erratum: Erratum,
    /// From the first that has it to the first that does not.
    versions: Range<Version>,
    /// Compute capabilities, such as 86.
    architectures: &'static [RangeInclusive<usize>],
    /// All, if there are none.
    engines: &'static [i64],
}

const ANY: &[RangeInclusive<usize>] = &[0..=usize::MAX];
/// These have the same attention kernels.
const AMPERE_ADA_AND_SM120: &[RangeInclusive<usize>] = &[80..=89, 120..=129];
const SM100: &[RangeInclusive<usize>] = &[100..=119];
const SM120: &[RangeInclusive<usize>] = &[120..=129];
/// The forward engines that are written for [`SM100`].
const SM100_ENGINES: &[i64] = &[3, 16];
/// A minor version that is later than any.
const UNFIXED: [usize; 2] = [100, 0];

/// The versions are those of cuDNN 9, as `[minor, patch]`.
const fn fault(erratum: Erratum, first: [usize; 2], fixed: [usize; 2]) -> Fault {
    let versions = Version::new(9, first[0], first[1])..Version::new(9, fixed[0], fixed[1]);
    Fault { erratum, versions, architectures: ANY, engines: &[] }
}

impl Fault {
    const fn on(
        self,
        architectures: &'static [RangeInclusive<usize>],
        engines: &'static [i64],
    ) -> Self {
        Self { architectures, engines, ..self }
    }
}

/// Each erratum is there once. Where its first or last version is unknown, it has them all.
#[rustfmt::skip]
const ERRATA: &[Fault] = &[
    fault(Large16BitConvolution3d, [8, 0], [15, 0]),
    fault(Tf32Convolution3d, [10, 2], [16, 0]),
    fault(Attention, [0, 0], [10, 2]),
    fault(AttentionGradientsOfPartialTiles, [0, 0], UNFIXED),
    fault(CausalAttentionOfOneQuery, [18, 0], [19, 0]),
    fault(LongTwoSidedWindows, [14, 0], [14, 1]),
    fault(GroupedGradientsOfNoQueries, [0, 0], UNFIXED),
    fault(ProductOfNonZeros, [0, 0], UNFIXED),
    fault(CtcOfShortLabels, [0, 0], UNFIXED),
    fault(RaggedGradientsOfWideKeys, [0, 0], [25, 1]),
    fault(LeakingHandles, [0, 0], UNFIXED),
    fault(AttentionDropout, [11, 1], [14, 0]),
    fault(RaggedGradientsOfUnequalStrides, [0, 0], UNFIXED).on(AMPERE_ADA_AND_SM120, &[]),
    fault(RaggedAttention, [0, 0], [18, 1]).on(AMPERE_ADA_AND_SM120, &[]),
    fault(GradientsOfLargeHeads, [0, 0], UNFIXED).on(&[80..=89, 100..=129], &[]),
    fault(DeterministicRaggedGradients, [0, 0], UNFIXED).on(AMPERE_ADA_AND_SM120, &[]),
    fault(DeterministicGradients, [0, 0], [18, 0]).on(SM100, &[]),
    fault(DeterministicGradientsOfVariants, [0, 0], UNFIXED).on(SM100, &[]),
    fault(RaggedBiasGradient, [0, 0], UNFIXED).on(SM100, &[]),
    fault(SequenceOfNoQueries, [0, 0], [26, 0]).on(SM120, &[4]),
    fault(WideValues, [23, 1], [29, 0]).on(SM100, SM100_ENGINES),
    fault(DecodingWithLengths, [28, 1], UNFIXED).on(SM100, SM100_ENGINES),
    fault(Fp8AttentionOfOneQuery, [0, 0], [25, 1]).on(SM100, &[]),
    fault(Fp8AttentionInParts, [24, 0], [26, 0]).on(SM100, SM100_ENGINES),
    fault(F32Bias, [28, 0], UNFIXED).on(SM100, SM100_ENGINES),
    fault(UnsteadyConvolution, [0, 0], UNFIXED).on(&[86..=86], &[5]),
    fault(StrayConvolution, [0, 0], UNFIXED).on(SM120, &[58, 63]),
];

impl Erratum {
    /// The fault, if the loaded cuDNN has it on some GPU.
    fn present(self) -> Option<&'static Fault> {
        let loaded = Version::loaded().ok()?;
        ERRATA.iter().find(|fault| fault.erratum == self && fault.versions.contains(&loaded))
    }

    /// Whether the loaded cuDNN has the fault on some GPU.
    pub fn applies(self) -> Result<bool> {
        Version::loaded().map(|_| self.present().is_some())
    }

    /// Whether it has the fault on this architecture, in `engine` or else in some engine.
    pub fn applies_on(self, architecture: usize, engine: Option<i64>) -> bool {
        self.present().is_some_and(|fault| {
            fault.architectures.iter().any(|range| range.contains(&architecture))
                && engine.is_none_or(|engine| {
                    fault.engines.is_empty() || fault.engines.contains(&engine)
                })
        })
    }

    /// Refuses `what`, if the loaded cuDNN has the fault.
    pub fn refuse(self, operation: &'static str, what: &str) -> Result<()> {
        let Some(fixed) = self.present().map(|fault| fault.versions.end) else { return Ok(()) };
        let reason =
            format!("cuDNN {} gets {what} wrong; it needs cuDNN {fixed}", Version::loaded()?);
        Err(Error::unsupported(operation, reason))
    }
}

/// Refuses a convolution of `[x, w, y]` that the loaded cuDNN would get wrong.
pub(crate) fn check_convolution(data_type: DataType, layouts: [&Layout; 3]) -> Result<()> {
    let large = |layout: &&Layout| layout.rank() == 5 && layout.span() >= 1 << 30;
    if data_type.size() == 2 && layouts.iter().any(large) {
        Erratum::Large16BitConvolution3d
            .refuse("convolution", "16-bit 3-d convolutions over 2 GiB")?;
    }
    Ok(())
}

/// Whether a convolution of tensors of this rank may use TF32, where the user allows it.
pub(crate) fn tf32_works(rank: usize) -> Result<bool> {
    Ok(rank != 5 || !Erratum::Tf32Convolution3d.applies()?)
}
