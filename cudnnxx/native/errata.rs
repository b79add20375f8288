//! Known faults of cuDNN, by version. They subtract from the allow-list, or turn on a workaround.

use std::ops::Range;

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
}

/// Later than any version.
const UNFIXED: Version = Version::new(10, 0, 0);

/// Each fault, from the first version that has it to the first that does not.
const ERRATA: &[(Erratum, Range<Version>)] = &[
    (Erratum::Large16BitConvolution3d, Version::new(9, 8, 0)..Version::new(9, 15, 0)),
    (Erratum::Tf32Convolution3d, Version::new(9, 10, 2)..Version::new(9, 16, 0)),
    (Erratum::Attention, Version::new(9, 0, 0)..Version::new(9, 10, 2)),
    (Erratum::AttentionGradientsOfPartialTiles, Version::new(9, 0, 0)..UNFIXED),
    (Erratum::CausalAttentionOfOneQuery, Version::new(9, 18, 0)..Version::new(9, 19, 0)),
    (Erratum::LongTwoSidedWindows, Version::new(9, 14, 0)..Version::new(9, 14, 1)),
    (Erratum::GroupedGradientsOfNoQueries, Version::new(9, 0, 0)..UNFIXED),
    (Erratum::ProductOfNonZeros, Version::new(9, 0, 0)..UNFIXED),
    (Erratum::CtcOfShortLabels, Version::new(9, 0, 0)..UNFIXED),
    (Erratum::RaggedGradientsOfWideKeys, Version::new(9, 0, 0)..Version::new(9, 25, 1)),
    (Erratum::LeakingHandles, Version::new(9, 0, 0)..UNFIXED),
];

impl Erratum {
    /// The version that fixes the fault, if the loaded cuDNN has it.
    fn fixed_in(self) -> Result<Option<Version>> {
        let loaded = Version::loaded()?;
        let mut rows = ERRATA.iter().filter(|(erratum, _)| *erratum == self);
        Ok(rows.find(|(_, versions)| versions.contains(&loaded)).map(|(_, versions)| versions.end))
    }

    /// Whether the loaded cuDNN has the fault.
    pub fn applies(self) -> Result<bool> {
        Ok(self.fixed_in()?.is_some())
    }

    /// Refuses `what`, if the loaded cuDNN has the fault.
    pub fn refuse(self, operation: &'static str, what: &str) -> Result<()> {
        let Some(fixed) = self.fixed_in()? else { return Ok(()) };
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
