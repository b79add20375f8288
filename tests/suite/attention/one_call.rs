use cudnnxx::indices::Lengths;
use cudnnxx::ops::{AttentionGradients, AttentionInputs};
use cudnnxx::params::Diagonal::{BottomRight, TopLeft};
use cudnnxx::params::LengthsSpec;
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_that, expect_true, gtest, near};

use crate::reference::attention::{Case, Inputs};
use crate::reference::dense::sum;
use crate::support::*;

#[derive(Clone, Debug, Default)]
pub struct Extras {
    pub bias: Option<Vec<usize>>,
    pub mask: Option<Vec<usize>>,
    pub ragged: bool,
    /// The probability, and the factors on the weights that it gives with a seed of 7.
    pub dropout: Option<(f64, Array)>,
}

/// Rows past the last sequence of a ragged tensor.
const SPARE: usize = 3;

/// One side's padded array in the form that is stored, with `filler` where there is no token.
fn stored(case: &Case, side: usize, padded: &Array, ragged: bool, filler: f64) -> Array {
    if !ragged {
        return Array::from_fn(&padded.dims, |index| {
            if index[2] < case.length(side, index[0]) { padded.at(index) } else { filler }
        });
    }
    let tokens: Vec<_> = (0..case.batch)
        .flat_map(|b| (0..case.length(side, b)).map(move |token| (b, token)))
        .collect();
    let element = |index: &[usize]| {
        tokens
            .get(index[0])
            .map_or(filler, |&(b, token)| padded.at(&[b, index[1], token, index[2]]))
    };
    Array::from_fn(&[tokens.len() + SPARE, padded.dims[1], padded.dims[3]], element)
}

pub fn check<T: Float>(p: &Placer, case: &Case, extras: &Extras) -> Result<()> {
    check_on::<T>(p, case, extras, case.dims().map(|dims| p.values::<T>(&dims)), 0.0)
}

/// Forward and backward on `[q, k, v, do]`. `floor` is the least scale that errors count against.
fn check_on<T: Float>(
    p: &Placer,
    case: &Case,
    extras: &Extras,
    [qs, ks, vs, dos]: [Array; 4],
    floor: f64,
) -> Result<()> {
    let what = |name| (name, case, &extras.bias, &extras.mask, extras.ragged, p);
    let store =
        |side, values: &Array| p.holding::<T>(&stored(case, side, values, extras.ragged, f64::NAN));
    let (q, k, v, d_o) = (store(0, &qs)?, store(1, &ks)?, store(1, &vs)?, store(0, &dos)?);
    let (mut o, mut statistics) = (p.output::<T>(d_o.dims())?, p.output(&case.statistics())?);
    let mut gradients = [p.output::<T>(q.dims())?, p.output(k.dims())?, p.output(v.dims())?];
    let bias = extras.bias.as_ref().map(|dims| p.input::<T>(dims)).transpose()?;
    let mut dbias = extras.bias.as_ref().map(|dims| p.output::<T>(dims)).transpose()?;
    // The first of a mask's several rows hides every key.
    let visible = extras.mask.as_ref().map(|dims| {
        Array::from_fn(dims, |i| {
            [0.0, 1.0, 255.0]
                [usize::from(i[2] > 0 || dims[2] == 1) * (i[0] + i[2] + i[3] * i[3]) % 3]
        })
    });
    let mask = visible.as_ref().map(|visible| p.holding::<u8>(visible)).transpose()?;
    let lengths = |side: usize, rows| {
        let spec = if extras.ragged {
            LengthsSpec::ragged(case.batch, case.tokens[side], rows)
        } else {
            LengthsSpec::padded(case.batch, case.tokens[side])
        };
        case.lengths.as_ref().map(|lengths| Lengths::new(&**p, spec, &lengths[side])).transpose()
    };
    let (lengths, seed) = (
        lengths(0, q.dims()[0])?.zip(lengths(1, k.dims()[0])?),
        p.holding::<i64>(&Array::filled(&[1], 7.0))?,
    );

    let inputs =
        bias.iter().fold(AttentionInputs::new(&*q, &*k, &*v).seed(&*seed), |inputs, (bias, _)| {
            inputs.bias(&**bias)
        });
    let inputs = mask.iter().fold(inputs, |inputs, mask| inputs.mask(&**mask));
    let inputs =
        lengths.iter().fold(inputs, |inputs, (queries, keys)| inputs.lengths(queries, keys));
    let [slopes, sinks] = [&case.slopes, &case.sinks].map(|numbers| {
        let numbers = numbers.as_ref()?;
        Some(p.holding::<f32>(&Array::from_fn(&[numbers.len()], |i| numbers[i[0]])).unwrap())
    });
    let inputs = slopes.iter().fold(inputs, |inputs, slopes| inputs.alibi(&**slopes));
    let inputs = sinks.iter().fold(inputs, |inputs, sinks| inputs.sinks(&**sinks));
    let attention =
        case.parameters().dropout(extras.dropout.as_ref().map_or(0.0, |dropout| dropout.0));
    p.attention(&attention, &inputs, &mut *o, Some(&mut *statistics))?;
    let [dq, dk, dv] = &mut gradients;
    let places = AttentionGradients {
        dq: &mut **dq,
        dk: &mut **dk,
        dv: &mut **dv,
        dbias: dbias.as_mut().map(|dbias| &mut **dbias as _),
    };
    p.attention_backward(&attention, &inputs, (&*o, &*statistics), &*d_o, places)?;

    let whole = bias
        .as_ref()
        .map_or(Array::filled(&case.scores(), 0.0), |(_, values)| values.stretched(&case.scores()));
    let whole = visible.iter().fold(whole, |bias, visible| {
        bias.zip(visible, |bias, visible| bias + visible.min(1.0).ln())
    });
    let expected = case.compute(
        &Inputs {
            qkv: [qs, ks, vs],
            bias: Some(whole),
            kept: extras.dropout.clone().map(|dropout| dropout.1),
        },
        &dos,
    );
    o.expect_sums(&stored(case, 0, &expected.o, extras.ragged, 0.0), what("o"))?;
    let seeing = statistics.read()?.zip(&expected.statistics, |actual, expected| {
        if expected.is_nan() { expected } else { actual }
    });
    expect_within::<T>(&seeing, &expected.statistics, 1.0, what("statistics"));
    for (i, (actual, expected)) in gradients.iter().zip(&expected.gradients).enumerate() {
        let expected = stored(case, i.min(1), expected, extras.ragged, 0.0);
        expect_within::<T>(
            &actual.read()?,
            &expected,
            floor.max(floor_of_sums(&expected)),
            what(["dq", "dk", "dv"][i]),
        );
    }
    if let Some(sinks) = &sinks {
        let mut dsinks = p.output(sinks.dims())?;
        p.attention_sinks_backward(&attention, &inputs, (&*o, &*statistics), &*d_o, &mut *dsinks)?;
        expect_within::<T>(
            &dsinks.read()?,
            &expected.dsinks,
            expected.dsinks.largest(),
            what("dsinks"),
        );
    }
    dbias.map_or(Ok(()), |dbias| {
        dbias.expect_sums(
            &sum(&expected.dscores, &Array::filled(dbias.dims(), 0.0).with_rank(4).dims),
            what("dbias"),
        )
    })
}

fn check_all<T: Float>(style: Style, cases: &[(Case, Extras)]) {
    let p = Placer::new(&gpu(), style, 5);
    for (case, extras) in cases {
        record(check::<T>(&p, case, extras), (case, &extras.bias, &extras.mask));
    }
}

fn base() -> Case {
    Case::new(2, [4, 2], [70, 150], 32)
}

fn bare(case: Case) -> (Case, Extras) {
    (case, Extras::default())
}

fn padded(causal: Option<cudnnxx::params::Diagonal>, window: Option<usize>) -> Case {
    Case {
        batch: 4,
        causal,
        window,
        lengths: Some([vec![70, 9, 0, 33], vec![150, 130, 5, 0]]),
        ..base()
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn heads_and_sizes_match_the_reference() {
    let whole_tiles = Case { scale: Some(0.3), ..Case::new(2, [2, 2], [128, 256], 64) };
    let sizes = |sizes| bare(Case { sizes, batch: 1, ..base() });
    check_all::<f16>(
        STYLES[0],
        &[
            bare(whole_tiles),
            sizes([20, 20]),
            sizes([72, 40]),
            sizes([256, 256]),
            sizes([264, 264]),
        ],
    );
}

#[gtest]
#[ignore = "needs a GPU"]
fn causal_masks_match_the_reference() {
    let causal = |diagonal, tokens| bare(Case { causal: Some(diagonal), tokens, ..base() });
    let cases = [
        causal(TopLeft, [128, 128]),
        causal(TopLeft, [150, 70]),
        causal(BottomRight, [128, 256]),
        causal(BottomRight, [70, 150]),
        causal(BottomRight, [150, 70]),
    ];
    check_all::<bf16>(STYLES[0], &cases);
}

#[gtest]
#[ignore = "needs a GPU"]
fn sliding_windows_match_the_reference() {
    let window = |diagonal, tokens| {
        bare(Case { causal: Some(diagonal), window: Some(20), tokens, ..base() })
    };
    check_all::<f16>(
        Style::Wild,
        &[
            window(TopLeft, [128, 128]),
            window(TopLeft, [150, 70]),
            window(BottomRight, [128, 256]),
            window(BottomRight, [70, 150]),
        ],
    );
}

#[gtest]
#[ignore = "needs a GPU"]
fn one_query_or_one_key_matches_the_reference() {
    let with = |causal, window, tokens| bare(Case { causal, window, tokens, ..base() });
    let cases = [
        with(None, None, [1, 1]),
        with(None, None, [9, 1]),
        with(Some(TopLeft), None, [1, 40]),
        with(Some(BottomRight), Some(8), [1, 40]),
        with(None, None, [4, 0]),
    ];
    check_all::<f16>(STYLES[0], &cases);
}

#[gtest]
#[ignore = "needs a GPU"]
fn padding_is_ignored_and_comes_out_as_zeros() {
    check_all::<f16>(
        STYLES[0],
        &[
            padded(None, None),
            padded(Some(TopLeft), None),
            padded(Some(BottomRight), Some(16)),
            Case { tokens: [1, 150], lengths: Some([vec![1, 0], vec![77, 3]]), ..base() },
        ]
        .map(bare),
    );
}

#[gtest]
#[ignore = "needs a GPU"]
fn ragged_batches_match_the_reference() {
    let cases = [
        Case { heads: [2, 2], ..padded(None, None) },
        padded(Some(TopLeft), None),
        Case { sizes: [20, 20], ..padded(Some(BottomRight), None) },
    ];
    check_all::<bf16>(
        STYLES[0],
        &cases.map(|case| (case, Extras { ragged: true, ..Extras::default() })),
    );
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_bias_and_its_gradient_match_the_reference() {
    let biased =
        |case, dims: &[usize]| (case, Extras { bias: Some(dims.to_vec()), ..Extras::default() });
    let whole_tiles = Case { tokens: [128, 128], causal: Some(TopLeft), ..base() };
    let cases = [
        biased(whole_tiles, &[1, 4, 128, 128]),
        biased(base(), &[2, 4, 70, 150]),
        biased(base(), &[150]),
        biased(base(), &[2, 1, 70, 150]),
    ];
    check_all::<f16>(STYLES[0], &cases);
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_boolean_mask_hides_keys_and_a_hidden_row_is_zero() {
    let masked = Extras { mask: Some(vec![2, 1, 70, 150]), ..Extras::default() };
    check_all::<f16>(
        STYLES[0],
        &[
            (base(), masked.clone()),
            (base(), Extras { bias: Some(vec![1, 4, 70, 150]), ..masked.clone() }),
        ],
    );
    check_all::<f32>(STYLES[0], &[(base(), masked)]);
}

#[gtest]
#[ignore = "needs a GPU"]
fn wide_types_run_as_separate_products() {
    let case =
        Case { causal: Some(BottomRight), window: Some(5), ..Case::new(2, [4, 2], [13, 9], 12) };
    let cases = [
        bare(Case { causal: None, window: None, ..case.clone() }),
        (case, Extras { bias: Some(vec![4, 1, 9]), ..Extras::default() }),
    ];
    check_all::<f32>(Style::Wild, &cases);
    check_all::<f64>(STYLES[0], &cases);
}

#[gtest]
#[ignore = "needs a GPU"]
fn dropout_drops_the_same_weights_forward_and_backward() -> Result<()> {
    let (p, case) = (&Placer::plain(&gpu()), Case::new(2, [2, 2], [128, 64], 64));
    // With equal scores and the identity for values, the output shows the factors.
    let [q, k, _, _] = case.dims().map(|dims| Array::filled(&dims, 0.0));
    let (q, k, v) = (
        p.holding::<f16>(&q)?,
        p.holding(&k)?,
        p.holding(&Array::from_fn(&k.dims, |i| f64::from(i[2] == i[3])))?,
    );
    let factors = |seed| -> Result<Array> {
        let (seed, mut o) =
            (p.holding::<i64>(&Array::filled(&[1], seed))?, p.output(&case.scores())?);
        p.attention(
            &case.parameters().dropout(0.25),
            &AttentionInputs::new(&*q, &*k, &*v).seed(&*seed),
            &mut *o,
            None,
        )?;
        Ok(o.read()?.map(|weight| if weight > 0.0 { 1.0 / 0.75 } else { 0.0 }))
    };
    let kept = factors(7.0)?;
    expect_that!(kept.data.iter().sum::<f64>() / kept.data.len() as f64, near(1.0, 0.02));
    expect_true!(kept != factors(8.0)?);
    check::<f16>(p, &case, &Extras { dropout: Some((0.25, kept)), ..Extras::default() })
}

#[gtest]
#[ignore = "needs a GPU"]
fn gradients_are_finite_for_very_negative_scores() {
    let p = &Placer::plain(&gpu());
    for (heads, tokens, large) in
        [(1, [192, 192], -960.0), (1, [704, 704], -960.0), (2, [1, 128], -1024.0)]
    {
        let case = Case::new(1, [heads; 2], tokens, 64);
        let [q, k, v, d_o] = case.dims().map(|dims| p.values::<bf16>(&dims).map(|x| x / 8.0));
        let first = |array: Array, value| {
            Array::from_fn(&array.dims, |index| if index[3] == 0 { value } else { array.at(index) })
        };
        // The gradient along that dim is a sum of terms this large, which cancel.
        record(
            check_on::<bf16>(
                p,
                &case,
                &Extras::default(),
                [first(q, 1.0), first(k, large), v, d_o],
                0.25,
            ),
            &case,
        );
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_deterministic_backward_pass_repeats_its_bits() -> Result<()> {
    let p = &Placer::plain(&gpu().with_options(Options::new().deterministic(true)));
    check::<f16>(p, &Case { causal: Some(TopLeft), ..base() }, &Extras::default())?;
    let (dims, attention) = ([2, 4, 1024, 64], Attention::new());
    let ((x, _), mut o, mut statistics) =
        (p.input::<f16>(&dims)?, p.output(&dims)?, p.output(&[2, 4, 1024, 1])?);
    let inputs = AttentionInputs::new(&*x, &*x, &*x);
    p.attention(&attention, &inputs, &mut *o, Some(&mut *statistics))?;
    let run = || -> Result<Array> {
        let (mut dq, mut dk, mut dv) = (p.output(&dims)?, p.output(&dims)?, p.output(&dims)?);
        p.attention_backward(
            &attention,
            &inputs,
            (&*o, &*statistics),
            &*x,
            AttentionGradients { dq: &mut *dq, dk: &mut *dk, dv: &mut *dv, dbias: None },
        )?;
        dq.read()
    };
    expect_true!(run()? == run()?);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_warm_cache_tells_problems_apart() -> Result<()> {
    let (p, case) = (&Placer::plain(&gpu()), Case::new(1, [2, 2], [128, 128], 32));
    for scale in [Some(0.1), Some(0.9), None, Some(0.1)] {
        check::<f16>(p, &Case { scale, ..case.clone() }, &Extras::default())?;
    }
    // The scale is an argument of the launch.
    expect_eq!(p.plan_statistics().planned, 2);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn support_for_training_can_be_asked_without_tensors() -> Result<()> {
    let dnn = gpu();
    let ask =
        |dims| dnn.check_attention_backward::<bf16>(&Attention::new(), [&Layout::packed(dims)?; 3]);
    expect_error(ask([1, 2, 64, 264]), &["not supported", "up to 256"]);
    expect_error(ask([1, 2, 1, 64]), &["one key"]);
    ask([1, 2, 64, 20])
}
