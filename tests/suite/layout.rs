use std::collections::HashSet;

use cudnnxx::{Format, Layout, Result};
use googletest::prelude::{expect_eq, expect_true, gtest};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::array::indices;
use crate::support::expect_error;

fn layouts() -> impl Strategy<Value = Layout> {
    let stride = prop_oneof![0..30usize, Just(1), Just(2), Just(4), Just(12)];
    vec((0..5usize, stride), 0..5).prop_map(|axes| {
        let (dims, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        Layout::strided(dims, strides).unwrap()
    })
}

fn brute_force(layout: &Layout) -> Vec<usize> {
    indices(layout.dims())
        .map(|index| index.iter().zip(layout.strides()).map(|(i, s)| i * s).sum())
        .collect()
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn extent_and_overlap_match_brute_force(layout in layouts()) {
        let offsets = brute_force(&layout);
        prop_assert_eq!(&layout.offsets().collect::<Vec<_>>(), &offsets);
        prop_assert_eq!(layout.span(), offsets.iter().max().map_or(0, |last| last + 1));
        let distinct = offsets.iter().collect::<HashSet<_>>().len() == offsets.len();
        prop_assert!(distinct || !layout.is_disjoint());
        prop_assert_eq!(layout.is_dense(), distinct && layout.span() == offsets.len());
        prop_assert!(layout.like(layout.dims()).unwrap().is_dense());
    }

    #[test]
    fn reshaping_keeps_the_order(layout in layouts(), first in 1..5usize, second in 1..4usize) {
        if let Ok(reshaped) = layout.reshape([first, layout.len() / first / second, second]) {
            prop_assert_eq!(brute_force(&reshaped), brute_force(&layout));
        }
        prop_assert_eq!(brute_force(&layout.reshape(layout.dims()).unwrap()), brute_force(&layout));
    }

    #[test]
    fn any_sizes_give_a_layout_or_an_error(axes in vec((any::<usize>(), 0..64u32, any::<usize>(), 0..64u32), 0..10)) {
        let (dims, strides): (Vec<_>, Vec<_>) = axes.iter().map(|(d, a, s, b)| (d >> a, s >> b)).unzip();
        for layout in [Layout::strided(&dims, strides), Layout::channels_last(&dims)].into_iter().flatten() {
            prop_assert!(layout.span().max(layout.len()).checked_mul(16).is_some());
        }
    }
}

#[gtest]
fn formats_survive_size_one_dims() -> Result<()> {
    expect_eq!(Layout::nhwc([2, 8, 1, 1])?.like([2, 8, 3, 3])?, Layout::nhwc([2, 8, 3, 3])?);
    expect_eq!(Layout::nchw([2, 8, 1, 1])?.format(), Format::RowMajor);
    expect_true!(Layout::nhwc([2, 1, 4, 4])?.is_equivalent(&Layout::nchw([2, 1, 4, 4])?));
    Ok(())
}

#[gtest]
fn bad_layouts_name_the_cause() -> Result<()> {
    expect_error(Layout::packed([1; 9]), &["9 dims"]);
    expect_error(Layout::packed([1 << 40, 1 << 40]), &["too large"]);
    expect_error(Layout::strided([2, 2], [1]), &["2 dims but 1 strides"]);
    expect_error(Layout::nhwc([2, 3, 4, 5])?.reshape([2, 60]), &["needs a copy"]);
    expect_error(Layout::packed([2, 3])?.narrow(1, 2..4), &["2..4"]);
    expect_error(Layout::packed([2, 3])?.permute([0, 0]), &["[0, 0]"]);
    Ok(())
}

#[gtest]
fn one_channel_keeps_the_format_that_was_asked_for() -> cudnnxx::Result<()> {
    let conv = cudnnxx::Convolution::new();
    for format in crate::support::FORMATS {
        let layout = |dims: &[usize]| Layout::new(dims, format);
        let image = layout(&[2, 1, 9, 9])?;
        expect_eq!(conv.output_layout(&image, &layout(&[8, 1, 3, 3])?)?, layout(&[2, 8, 7, 7])?);
        expect_eq!(conv.output_layout(&image, &layout(&[8, 1, 1, 1])?)?, layout(&[2, 8, 9, 9])?);
        let widened = conv.transposed_output_layout(&image, &layout(&[1, 8, 3, 3])?)?;
        expect_eq!(widened, layout(&[2, 8, 11, 11])?);
        expect_eq!(layout(&[2, 1, 9])?.like([2, 4, 9])?, layout(&[2, 4, 9])?);
    }
    Ok(())
}
