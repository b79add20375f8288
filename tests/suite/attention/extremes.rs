//! Attention at the ends of its ranges: sizes, scales and biases.

use cudnnxx::indices::Lengths;
use cudnnxx::ops::{AttentionGradients, AttentionInputs};
use cudnnxx::params::Diagonal::TopLeft;
use cudnnxx::params::LengthsSpec;
use cudnnxx::*;
use googletest::prelude::{each, expect_that, gtest, lt};

use super::one_call::{Extras, check};
use crate::reference::attention::{Case, Inputs};
use crate::support::*;

#[gtest]
#[ignore = "needs a GPU"]
fn wide_keys_with_narrow_values_have_right_gradients() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let padded = Case {
        sizes: [256, 128],
        lengths: Some([vec![512, 300], vec![512, 411]]),
        ..Case::new(2, [1, 1], [512, 512], 0)
    };
    check::<f16>(p, &padded, &Extras::default())?;
    check::<bf16>(
        p,
        &Case { sizes: [200, 72], ..padded },
        &Extras { ragged: true, ..Extras::default() },
    )
}

#[gtest]
#[ignore = "needs a GPU"]
fn more_sequences_or_heads_than_a_grid_holds_are_split() {
    let p = &Placer::plain(&gpu());
    for case in [
        Case::new(65_536, [1, 1], [2, 3], 8),
        Case::new(1, [65_536, 65_536], [2, 3], 8),
        Case::new(1, [65_538, 32_769], [2, 3], 8),
    ] {
        record(check::<f16>(p, &case, &Extras::default()), &case);
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_scale_may_be_zero_or_negative() {
    let p = &Placer::plain(&gpu());
    for scale in [0.0, -1.0] {
        let case = Case {
            scale: Some(scale),
            causal: Some(TopLeft),
            ..Case::new(2, [2, 2], [70, 70], 32)
        };
        record(check::<f16>(p, &case, &Extras::default()), &case);
        record(check::<bf16>(p, &case, &Extras::default()), &case);
    }
}

/// Left padding, masked as `transformers` masks it. The first queries then see only such keys.
fn lowest_bias<T: Float>(p: &Placer, lowest: f64, case: &Case) -> Result<()> {
    let [qs, ks, vs, dos] = case.dims().map(|dims| p.values::<T>(&dims));
    let biases =
        Array::from_fn(&[1, 1, 70, 70], |i| if i[3] < 5 || i[2] == 40 { lowest } else { 0.0 });
    let [q, k, v, d_o, bias] =
        [&qs, &ks, &vs, &dos, &biases].map(|values| p.holding::<T>(values).unwrap());
    let [mut o, mut dq, mut dk, mut dv] = [0; 4].map(|_| p.output::<T>(&qs.dims).unwrap());
    let mut statistics = p.output(&case.statistics())?;
    let lengths = case
        .lengths
        .iter()
        .map(|lengths| Lengths::new(&**p, LengthsSpec::padded(2, 70), &lengths[0]));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    let inputs = AttentionInputs::new(&*q, &*k, &*v).bias(&*bias);
    let inputs = lengths.iter().fold(inputs, |inputs, lengths| inputs.lengths(lengths, lengths));
    p.attention(&case.parameters(), &inputs, &mut *o, Some(&mut *statistics))?;
    let gradients = AttentionGradients { dq: &mut *dq, dk: &mut *dk, dv: &mut *dv, dbias: None };
    p.attention_backward(&case.parameters(), &inputs, (&*o, &*statistics), &*d_o, gradients)?;

    let expected =
        case.compute(&Inputs { qkv: [qs, ks, vs], bias: Some(biases), kept: None }, &dos);
    o.expect(&expected.o, ("o", lowest, case))?;
    let mut pairs = [dq, dk, dv].into_iter().zip(&expected.gradients).zip(["dq", "dk", "dv"]);
    pairs.try_for_each(|((actual, expected), name)| actual.expect(expected, (name, lowest, case)))
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_row_of_the_lowest_bias_weighs_its_keys_evenly() {
    let p = &Placer::plain(&gpu());
    for causal in [None, Some(TopLeft)] {
        let case = &Case { causal, ..Case::new(2, [2, 2], [70, 70], 32) };
        record(lowest_bias::<bf16>(p, bf16::MIN.into(), case), case);
        record(lowest_bias::<bf16>(p, bf16::from_f64(-1e30).into(), case), case);
        record(lowest_bias::<f32>(p, f32::MIN.into(), case), case);
        record(lowest_bias::<f64>(p, f64::MIN, case), case);
    }
}

/// The largest errors of `o` and of `dv`, as shares of their largest elements, where `q` and `k` reach
/// `reach`.
fn errors_at(p: &Placer, reach: f64) -> Result<[f64; 2]> {
    let case = Case { causal: Some(TopLeft), ..Case::new(1, [2, 2], [256, 256], 64) };
    let [qs, ks, vs, dos] = case.dims().map(|dims| p.values::<bf16>(&dims));
    let [qs, ks] = [qs, ks].map(|values| values.map(|x| bf16::from_f64(x * reach).into()));
    let [q, k, v, d_o] = [&qs, &ks, &vs, &dos].map(|values| p.holding::<bf16>(values).unwrap());
    let [mut o, mut dq, mut dk, mut dv] = [0; 4].map(|_| p.output::<bf16>(&qs.dims).unwrap());
    let mut statistics = p.output::<f32>(&case.statistics())?;
    let inputs = AttentionInputs::new(&*q, &*k, &*v);
    p.attention(&case.parameters(), &inputs, &mut *o, Some(&mut *statistics))?;
    let gradients = AttentionGradients { dq: &mut *dq, dk: &mut *dk, dv: &mut *dv, dbias: None };
    p.attention_backward(&case.parameters(), &inputs, (&*o, &*statistics), &*d_o, gradients)?;

    let expected = case.compute(&Inputs { qkv: [qs, ks, vs], bias: None, kept: None }, &dos);
    let error = |actual: Array, expected: &Array| {
        let distances = actual.zip(expected, |a, b| if a.is_finite() { a - b } else { f64::MAX });
        distances.largest() / expected.largest()
    };
    Ok([error(o.read()?, &expected.o), error(dv.read()?, &expected.gradients[2])])
}

/// The limits that docs/numerics.md states. The scores reach about 1.4 times the square of `reach`.
#[gtest]
#[ignore = "needs a GPU"]
fn large_scores_keep_outputs_right_and_gradients_up_to_100_000() -> Result<()> {
    let p = &Placer::plain(&gpu());
    for reach in [30.0, 300.0] {
        expect_that!(errors_at(p, reach)?, each(lt(0.01)), "at {reach}");
    }
    expect_that!(errors_at(p, 10_000.0)?[0], lt(0.01));
    Ok(())
}
