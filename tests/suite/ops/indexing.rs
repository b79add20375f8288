//! The one-call operations of language models: gathers, cache writes, argmax, rotary embedding and cross-entropy.

use cudnnxx::ops::{Angles, Targets};
use cudnnxx::params::*;
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_true, gtest};

use super::layers::{Direction, check_linear};
use crate::reference::dense;
use crate::support::*;

fn indices<I: Index>(p: &Placer, dims: &[usize], values: &[I]) -> Result<Tensor<I>> {
    Tensor::from_host(&**p, Layout::packed(dims)?, values)
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_gather_gives_zeros_for_an_index_out_of_range() -> Result<()> {
    let dnn = gpu();
    for deterministic in [false, true] {
        let p = &Placer::new(
            &dnn.with_options(Options::new().deterministic(deterministic)),
            Style::Wild,
            1,
        );
        let rows = [Some(4), Some(9), None, Some(4), None, Some(0)];
        let given = indices(p, &[2, 3], &[4i64, -1, 10, 4, i64::MIN, 0])?;
        let table = p.values::<f64>(&[10, 33]);
        let expected = Array::from_fn(&[2, 3, 33], |i| {
            rows[3 * i[0] + i[1]].map_or(0.0, |row| table.at(&[row, i[2]]))
        });
        check_linear(p, &table, &expected, &|x, y| p.gather(x, 0, &given, y), &|dy, dx| {
            p.gather_backward(dy, 0, &given, dx)
        })?;
        let mut count = indices(p, &[1], &[-1i64])?;
        p.count_outside(&given, -10..10, &mut count)?;
        expect_eq!(count.to_host()?, [2]);
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_deterministic_gradient_of_a_gather_repeats_its_bits() -> Result<()> {
    let p = &Placer::plain(&gpu().with_options(Options::new().deterministic(true)));
    let tokens: Vec<_> = (0..20_000u32).map(|token| token % 3).collect();
    let tokens = indices(p, &[20_000], &tokens)?;
    let (dy, dys) = p.input::<f32>(&[20_000, 16])?;
    let run = || -> Result<Array> {
        let mut dx = p.output(&[3, 16])?;
        p.gather_backward(&*dy, 0, &tokens, &mut *dx)?;
        dx.read()
    };
    let first = run()?;
    let expected = Array::from_fn(&[3, 16], |i| {
        (i[0]..20_000).step_by(3).map(|row| dys.at(&[row, i[1]])).sum()
    });
    expect_close::<f32>(&first, &expected, p);
    (0..5).try_for_each(|_| run().map(|again| expect_eq!(again, first)))
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_replay_writes_rows_where_the_positions_then_say() -> Result<()> {
    for p in &Placer::each(&gpu()) {
        let before = p.values::<f16>(&[2, 3, 10, 16]);
        let mut cache = p.holding::<f16>(&before)?;
        let (rows, values) = p.input::<f16>(&[2, 3, 1, 16])?;
        let mut positions = indices(p, &[2, 1], &[0, 0])?;
        let step = p.record(|dnn| dnn.write_rows(&*rows, 2, &positions, &mut *cache))?;
        for now in [[3, 9], [-1, 10], [i32::MAX, 0]] {
            positions.memory_mut().copy_from_host(&now)?;
            step.replay()?;
        }
        let is_written = |i: &[usize]| [(0, 3), (1, 9), (1, 0)].contains(&(i[0], i[2]));
        cache.expect(
            &Array::from_fn(
                &before.dims,
                |i| if is_written(i) { values.at(i) } else { before.at(i) },
            ),
            p,
        )?;
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn argmax_finds_the_first_extreme_or_nan() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let mut values = p.values::<bf16>(&[3, 70_001]);
    for (row, column, value) in [
        (0, 69_000, 2.0),
        (0, 70_000, 2.0),
        (0, 5, -2.0),
        (1, 7, f64::NAN),
        (1, 9, f64::NAN),
        (2, 0, 2.0),
        (2, 70_000, -2.0),
    ] {
        values.data[row * 70_001 + column] = value;
    }
    let x = p.holding::<bf16>(&values)?;
    let mut wide = indices(p, &[3], &[-1i64; 3])?;
    let mut narrow = indices(p, &[3, 1], &[-1i32; 3])?;
    p.argmax(&*x, 1, &mut wide)?;
    p.argmin(&*x, 1, &mut narrow)?;
    expect_eq!(wide.to_host()?, [69_000, 7, 0]);
    expect_eq!(narrow.to_host()?, [5, 7, 70_000]);
    expect_error(p.argmax(&*p.input::<f32>(&[3, 0])?.0, 1, &mut wide), &["no elements"]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn rotary_embedding_turns_each_pair() -> Result<()> {
    let p = &Placer::new(&gpu(), Style::Wild, 2);
    let x = p.values::<f64>(&[2, 3, 4, 10]);
    let angle = |position: usize, pair: usize| position as f64 / (1 + pair) as f64;
    let [cos, sin] = [f64::cos, f64::sin].map(|function| {
        p.holding::<f64>(&Array::from_fn(&[7, 4], |i| function(angle(i[0], i[1])))).unwrap()
    });
    let given = [6, 0, 2, 2];
    let positions = indices(p, &[4], &given)?;
    for (rotary, angles, positions) in [
        (Rotary::Halves, Angles::new(&*cos, &*sin).at(&positions), given),
        (Rotary::Interleaved, Angles::new(&*cos, &*sin), [0, 1, 2, 3]),
    ] {
        let mut expected = x.clone();
        for (head, pair) in (0..24).flat_map(|head| (0..4).map(move |pair| (head, pair))) {
            let [first, second] =
                if rotary == Rotary::Halves { [pair, pair + 4] } else { [2 * pair, 2 * pair + 1] }
                    .map(|at| 10 * head + at);
            let (sin, cos) = angle(positions[head % 4] as usize, pair).sin_cos();
            expected.data[first] = x.data[first] * cos - x.data[second] * sin;
            expected.data[second] = x.data[first] * sin + x.data[second] * cos;
        }
        let backward: Direction = &|dy, dx| p.rotate_backward(rotary, dy, angles, dx);
        check_linear(p, &x, &expected, &|x, y| p.rotate(rotary, x, angles, y), backward)?;
    }
    Ok(())
}

fn cross_entropy<T: Float>(p: &Placer) -> Result<()> {
    let classes = [3, -100, 36, 0];
    let (logits, values) = p.input::<T>(&[4, 37])?;
    let weight = |class: usize| 0.5 + class as f64 / 64.0;
    let weights = p.holding::<f32>(&Array::from_fn(&[37], |i| weight(i[0])))?;
    let given = indices(p, &[4], &classes)?;
    let targets = Targets::new(&given).weighted(&*weights);
    let settings = CrossEntropy::new().label_smoothing(0.25);
    let mut statistics = p.output(&[4, 2])?;
    let mut loss = p.output(&[1])?;
    let mut dlogits = p.output(&[4, 37])?;
    p.cross_entropy(&settings, &*logits, targets, Some(&mut *statistics), &mut *loss)?;
    p.cross_entropy_backward(
        &settings,
        &*logits,
        targets,
        &*statistics,
        &*p.holding(&Array::filled(&[], 2.0))?,
        &mut *dlogits,
    )?;

    let total: f64 = [3, 36, 0].map(weight).iter().sum();
    let stakes = Array::from_fn(&[4, 37], |i| {
        let share = 0.25 / 37.0 + 0.75 * f64::from(classes[i[0]] == i[1] as i64);
        f64::from(classes[i[0]] >= 0) * share * weight(i[1]) / total
    });
    let logarithms = dense::log_softmax(&values, &[4, 1]);
    loss.expect(&dense::sum(&stakes.zip(&logarithms, |stake, x| -stake * x), &[1, 1]), p)?;
    let pushes = logarithms.zip(&dense::sum(&stakes, &[4, 1]), |x, stakes| x.exp() * stakes);
    dlogits.expect(&pushes.zip(&stakes, |push, stake| 2.0 * (push - stake)), p)?;

    let stray = indices(p, &[4], &[3, 37, 0, 0])?;
    p.cross_entropy(&settings, &*logits, Targets::new(&stray), None, &mut *loss)?;
    expect_true!(loss.read()?.data[0].is_nan());
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn cross_entropy_weighs_smooths_and_ignores() {
    each_float!(cross_entropy(&Placer::new(&gpu(), Style::Wild, 3)));
}
