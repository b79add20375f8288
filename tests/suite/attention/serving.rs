//! What serving a language model needs: any length, decoding, and the variants.

use cudnnxx::indices::{Lengths, PageTable};
use cudnnxx::ops::AttentionInputs;
use cudnnxx::params::Diagonal::{BottomRight, TopLeft};
use cudnnxx::params::{LengthsSpec, PagesSpec};
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_le, gtest};

use super::one_call::{Extras, check};
use crate::reference::attention::{Case, Inputs};
use crate::support::*;

#[gtest]
#[ignore = "needs a GPU"]
fn new_lengths_and_batches_compile_no_more_attention() {
    for causal in [Some(TopLeft), None] {
        let p = &Placer::plain(&gpu());
        for (batch, tokens) in [(1, 128), (1, 77), (3, 301), (70, 19), (2, 130)] {
            let case = Case { causal, ..Case::new(batch, [4, 2], [tokens; 2], 32) };
            record(check::<bf16>(p, &case, &Extras::default()), &case);
        }
        // One exact plan and one for any length, in each direction.
        expect_le!(p.plan_statistics().planned, 4);
    }
}

fn variants(base: &Case) -> Vec<Case> {
    let slopes = Some(vec![0.5, 0.125, 0.03, 0.0]);
    let sinks = Some(vec![-1.0, 0.5, 3.0, 6.0]);
    vec![
        Case { causal: Some(BottomRight), soft_cap: Some(0.5), ..base.clone() },
        Case { causal: Some(TopLeft), slopes: slopes.clone(), ..base.clone() },
        Case { slopes: slopes.clone(), ..base.clone() },
        Case { causal: Some(BottomRight), sinks: sinks.clone(), ..base.clone() },
        Case { causal: Some(BottomRight), window: Some(21), ahead: 9, ..base.clone() },
        Case {
            causal: Some(BottomRight),
            window: Some(40),
            soft_cap: Some(2.0),
            slopes,
            sinks,
            ..base.clone()
        },
    ]
}

fn check_variants<T: Float>(base: Case, extras: &Extras) {
    let p = &Placer::plain(&gpu());
    variants(&base).iter().for_each(|case| record(check::<T>(p, case, extras), case));
}

#[gtest]
#[ignore = "needs a GPU"]
fn variants_match_the_reference() {
    check_variants::<f16>(Case::new(2, [4, 2], [150, 150], 64), &Extras::default());
}

#[gtest]
#[ignore = "needs a GPU"]
fn variants_match_the_reference_on_ragged_batches() {
    let lengths = Some([vec![70, 9, 0, 33], vec![150, 130, 5, 0]]);
    check_variants::<bf16>(
        Case { lengths, ..Case::new(4, [4, 2], [70, 150], 32) },
        &Extras { ragged: true, ..Extras::default() },
    );
}

#[gtest]
#[ignore = "needs a GPU"]
fn variants_match_the_reference_in_decoding() {
    let lengths = Some([vec![2, 1, 0], vec![1500, 64, 9]]);
    check_variants::<f16>(
        Case { lengths, ..Case::new(3, [4, 1], [2, 1500], 128) },
        &Extras::default(),
    );
}

#[gtest]
#[ignore = "needs a GPU"]
fn variants_match_the_reference_in_tiles() {
    let p = &Placer::plain(&gpu().with_options(Options::new().workspace_limit(0)));
    let extras = Extras { bias: Some(vec![4, 1, 140]), ..Extras::default() };
    for case in variants(&Case::new(2, [4, 2], [50, 140], 12)) {
        record(check::<f32>(p, &case, &extras), &case);
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_mask_for_each_key_matches_the_reference() {
    let p = &Placer::plain(&gpu());
    let extras = Extras { mask: Some(vec![2, 1, 1, 150]), ..Extras::default() };
    for causal in [None, Some(TopLeft)] {
        let case = Case { causal, ..Case::new(2, [4, 2], [150, 150], 32) };
        record(check::<f16>(p, &case, &extras), &case);
        record(check::<bf16>(p, &case, &extras), &case);
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn an_f32_bias_keeps_its_digits_and_gets_an_f32_gradient() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let case = Case::new(2, [2, 2], [40, 70], 32);
    let [(q, qs), (k, ks), (v, vs), (d_o, dos)] =
        case.dims().map(|dims| p.input::<bf16>(&dims).unwrap());
    // As `bf16`, they would all be equal.
    let biases = p.values::<bf16>(&[1, 2, 40, 70]).map(|x| f64::from(1000.0 + x as f32));
    let bias = p.holding::<f32>(&biases)?;
    let inputs = AttentionInputs::new(&*q, &*k, &*v).f32_bias(&*bias);
    let [mut o, mut dq, mut dk, mut dv] =
        [&d_o, &q, &k, &v].map(|like| p.output::<bf16>(like.dims()).unwrap());
    let [mut statistics, mut dbias] =
        [&case.statistics()[..], &biases.dims].map(|dims| p.output::<f32>(dims).unwrap());
    p.attention(&case.parameters(), &inputs, &mut *o, Some(&mut *statistics))?;
    let wide = &mut Destination::convert_to(&mut *dbias);
    let gradients =
        ops::AttentionGradients { dq: &mut *dq, dk: &mut *dk, dv: &mut *dv, dbias: Some(wide) };
    p.attention_backward(&case.parameters(), &inputs, (&*o, &*statistics), &*d_o, gradients)?;
    let expected = case.compute(
        &Inputs { qkv: [qs, ks, vs], bias: Some(biases.stretched(&case.scores())), kept: None },
        &dos,
    );
    let sums = Array::from_fn(&biases.dims, |i| {
        expected.dscores.at(&[0, i[1], i[2], i[3]]) + expected.dscores.at(&[1, i[1], i[2], i[3]])
    });
    expect_within::<bf16>(&dbias.read()?, &sums, floor_of_sums(&sums), "dbias");
    o.expect_sums(&expected.o, "o")
}

#[gtest]
#[ignore = "needs a GPU"]
fn an_fp8_cache_in_pages_of_any_size_is_decoded() -> Result<()> {
    let p = &Placer::plain(&gpu());
    for (heads, size, page, queries) in
        [([8, 2], 128, 7, 1), ([6, 2], 512, 16, 1), ([24, 1], 80, 1, 1), ([2, 2], 64, 48, 50)]
    {
        let per_sequence = 700usize.div_ceil(page);
        let spec = PagesSpec { batch: 2, per_sequence, pages: 2 * per_sequence };
        let lengths = [vec![queries; 2], vec![700, 65]];
        let case = Case {
            causal: Some(BottomRight),
            lengths: Some(lengths.clone()),
            ..Case::new(2, heads, [queries, page * per_sequence], size)
        };
        let [(k, ks), (v, vs)] =
            [0; 2].map(|_| p.input::<F8E4M3>(&[spec.pages, heads[1], page, size]).unwrap());
        let (q, qs) = p.input::<bf16>(&case.dims()[0])?;
        let scales =
            [2.0, 0.25].map(|scale| p.holding::<f32>(&Array::filled(&[1], scale)).unwrap());
        let pages = [0, 1].map(|sequence| {
            (0..per_sequence).rev().map(|at| 2 * at + sequence).collect::<Vec<_>>()
        });
        let table = PageTable::new(&**p, spec, &pages)?;
        let [of_queries, of_keys] = [0, 1].map(|side| {
            Lengths::new(&**p, LengthsSpec::padded(2, case.tokens[side]), &lengths[side]).unwrap()
        });
        let inputs = AttentionInputs::with_fp8_cache(&*q, (&*k, &*scales[0]), (&*v, &*scales[1]));
        let mut o = p.output(&case.dims()[3])?;
        p.attention(
            &case.parameters(),
            &inputs.lengths(&of_queries, &of_keys).pages(&table),
            &mut *o,
            None,
        )?;
        let plain = |cache: &Array, scale: f64| {
            Array::from_fn(&case.dims()[1], |i| {
                scale * cache.at(&[pages[i[0]][i[2] / page], i[1], i[2] % page, i[3]])
            })
        };
        let qkv = [qs.clone(), plain(&ks, 2.0), plain(&vs, 0.25)];
        o.expect_sums(&case.compute(&Inputs { qkv, bias: None, kept: None }, &qs).o, &case)?;
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_growing_cache_is_decoded_by_one_kernel() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let [(q, qs), (k, ks), (v, vs), (mut o, _)] =
        Case::new(2, [8, 2], [1, 3000], 64).dims().map(|dims| p.input::<f16>(&dims).unwrap());
    let before = p.plan_statistics().compiled;
    for keys in [2, 100, 513, 3000] {
        let case = Case::new(2, [8, 2], [1, keys], 64);
        let [k, v] = [k.view().narrow(2, 0..keys)?, v.view().narrow(2, 0..keys)?];
        p.attention(&case.parameters(), &AttentionInputs::new(&*q, &k, &v), &mut *o, None)?;
        let [ks, vs] =
            [&ks, &vs].map(|cache| Array::from_fn(&case.dims()[1], |index| cache.at(index)));
        o.expect_sums(
            &case.compute(&Inputs { qkv: [qs.clone(), ks, vs], bias: None, kept: None }, &qs).o,
            keys,
        )?;
    }
    expect_le!(p.plan_statistics().compiled - before, 1);
    expect_eq!(p.plan_statistics().planned, 0);
    Ok(())
}
