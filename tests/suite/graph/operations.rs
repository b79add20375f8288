//! The operations whose arguments are not plain tensors, or whose results are not fixed.

use cudnnxx::graph::{Attended, AttentionValues, Fp8Scales};
use cudnnxx::indices::PoolIndices;
use cudnnxx::params::{Diagonal, LengthsSpec, PagesSpec, PoolingMode};
use cudnnxx::plan::DeviceProfile;
use cudnnxx::*;
use googletest::prelude::{expect_that, expect_true, gtest, near};

use crate::reference::pooling::Case;
use crate::support::*;

fn max_pooling() -> Case {
    Case { x: vec![2, 16, 9, 11], mode: PoolingMode::Max, size: 3, stride: 2, padding: 1 }
}

#[gtest]
#[ignore = "needs a GPU"]
fn max_pooling_goes_backward_by_its_own_indices() -> Result<()> {
    let (p, case) = (&Placer::new(&gpu(), STYLES[1], 0), max_pooling());
    let (xs, pooling) = (case.distinct_input(), case.parameters());
    let (x, (dy, dys), mut y, mut dx) = (
        p.holding::<f16>(&xs)?,
        p.input::<f16>(&case.y())?,
        p.output(&case.y())?,
        p.output(&case.x)?,
    );
    let (mut forward, mut backward, mut indices) =
        (Graph::new(), Graph::new(), PoolIndices::new(&**p, &pooling, &case.x)?);
    let (gx, gdy) = (forward.input("x", &*x), backward.input("dy", &*dy));
    let ((gy, written), (gdx, read)) = (
        forward.max_pool_with_indices(&pooling, gx)?,
        backward.max_pool_backward(&pooling, gdy, &case.x)?,
    );
    let (gy, gdx) = (forward.output::<f16>("y", gy)?, backward.output::<f16>("dx", gdx)?);
    p.plan(&forward)?
        .bind()
        .input(gx, &*x)
        .output(gy, &mut *y)
        .write_indices(written, &mut indices)
        .launch()?;
    let plan = p.plan(&backward)?;
    plan.bind().input(gdy, &*dy).read_indices(read, &indices).output(gdx, &mut *dx).launch()?;
    let others = PoolIndices::new(
        &**p,
        &Case { size: 5, padding: 2, ..case.clone() }.parameters(),
        &case.x,
    )?;
    expect_error(plan.bind().read_indices(read, &others).launch(), &["`indices`", "expected"]);
    y.expect(&case.forward(&xs), "y")?;
    dx.expect(&case.backward(&xs, &dys), "dx")
}

fn random(scaled: bool) -> Result<(Graph, [graph::Input<i64>; 2], graph::Output<f32>)> {
    let (mut g, one) = (Graph::new(), TensorSpec::new::<i64>(Layout::packed([1])?));
    let (seed, offset) = (g.input_spec("seed", one)?, g.input_spec("offset", one)?);
    let mut numbers = g.bernoulli(0.25, [4, 70, 250], seed, offset)?;
    if scaled {
        let four = g.constant(4f32);
        numbers = g.mul(numbers, four)?;
    }
    let numbers = g.output("numbers", numbers)?;
    Ok((g, [seed, offset], numbers))
}

#[gtest]
#[ignore = "needs a GPU"]
fn random_numbers_follow_their_distribution_and_their_seed() -> Result<()> {
    let p = &Placer::plain(&gpu());
    for (scaled, one) in [(false, 1.0), (true, 4.0)] {
        let (g, [seed, offset], numbers) = random(scaled)?;
        let draw = |pair: [f64; 2]| -> Result<_> {
            let ([a, b], mut y) = (
                pair.map(|number| p.holding(&Array::filled(&[1], number)).unwrap()),
                p.output(&[4, 70, 250])?,
            );
            p.plan(&g)?
                .bind()
                .input(seed, &*a)
                .input(offset, &*b)
                .output(numbers, &mut *y)
                .launch()?;
            Ok(y.read()?.data)
        };
        let drawn = draw([1.0, 0.0])?;
        expect_true!(drawn.iter().all(|x| [0.0, one].contains(x)));
        expect_that!(drawn.iter().sum::<f64>() / 70_000.0 / one, near(0.25, 0.01));
        expect_true!(
            drawn == draw([1.0, 0.0])? && drawn != draw([2.0, 0.0])? && drawn != draw([1.0, 64.0])?
        );
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Feature {
    Plain,
    Bias,
    Padded,
    Ragged,
    Paged,
}

fn attention<T: Element>(
    attention: &Attention,
    feature: Feature,
    [queries, keys]: [usize; 2],
    backward: bool,
) -> Result<Graph> {
    fn input<T: Element>(g: &mut Graph, dims: &[usize]) -> Result<graph::Input<T>> {
        g.input_spec("input", TensorSpec::new::<T>(Layout::packed(dims)?))
    }
    let (mut g, dims) = (Graph::new(), |heads, tokens| {
        if feature == Feature::Ragged { vec![300, heads, 64] } else { vec![2, heads, tokens, 64] }
    });
    let cache = if feature == Feature::Paged { vec![40, 2, 16, 64] } else { dims(2, keys) };
    let mut values = AttentionValues::new(
        input::<T>(&mut g, &dims(4, queries))?,
        input::<T>(&mut g, &cache)?,
        input::<T>(&mut g, &cache)?,
    );
    if feature == Feature::Bias {
        values.bias = Some(input::<T>(&mut g, &[1, 4, queries, keys])?.into());
    } else if feature != Feature::Plain {
        let spec = |limit| {
            if feature == Feature::Ragged {
                LengthsSpec::ragged(2, limit, 300)
            } else {
                LengthsSpec::padded(2, limit)
            }
        };
        values.lengths =
            Some([g.lengths("queries", spec(queries))?, g.lengths("keys", spec(keys))?]);
    }
    values.pages = (feature == Feature::Paged)
        .then(|| {
            g.pages("pages", PagesSpec { batch: 2, per_sequence: keys.div_ceil(16), pages: 40 })
        })
        .transpose()?;
    values.seed =
        (*attention != attention.dropout(0.0)).then(|| input(&mut g, &[1])).transpose()?;
    let results = if T::DATA_TYPE.size() == 1 {
        let [descale_q, descale_k, descale_v, scale_s, descale_s, scale_o] =
            [0; 6].map(|_| input(&mut g, &[1]).unwrap());
        vec![
            g.attention_fp8(
                attention,
                &values,
                &Fp8Scales { descale_q, descale_k, descale_v, scale_s, descale_s, scale_o },
            )?
            .0
            .o,
        ]
    } else if backward {
        let forward = Attended {
            o: input::<T>(&mut g, &dims(4, queries))?.into(),
            statistics: input::<f32>(&mut g, &[2, 4, queries, 1])?.into(),
        };
        let d_o = input::<T>(&mut g, &dims(4, queries))?;
        let gradients = g.attention_backward(attention, &values, forward, d_o)?;
        [gradients.dq, gradients.dk, gradients.dv].into_iter().chain(gradients.dbias).collect()
    } else {
        vec![g.attention(attention, &values)?.o]
    };
    results.into_iter().try_for_each(|result| g.output::<T>("result", result).map(drop))?;
    Ok(g)
}

#[gtest]
fn every_kind_of_attention_has_engines() -> Result<()> {
    let (profile, [top, bottom]) = (
        DeviceProfile::h100()?,
        [Diagonal::TopLeft, Diagonal::BottomRight]
            .map(|diagonal| Attention::new().causal(diagonal)),
    );
    for settings in [
        Attention::new(),
        top,
        top.sliding_window(9),
        top.dropout(0.1),
        bottom,
        bottom.sliding_window(9),
    ] {
        for feature in
            [Feature::Plain, Feature::Bias, Feature::Padded, Feature::Ragged, Feature::Paged]
        {
            for (tokens, backward, deterministic) in
                [[128, 256], [150, 70], [1, 64]].into_iter().flat_map(|tokens| {
                    [(tokens, false, false), (tokens, true, false), (tokens, true, true)]
                })
            {
                if (feature == Feature::Paged && (backward || settings != settings.dropout(0.0)))
                    || (feature == Feature::Bias
                        && settings.causal(Diagonal::BottomRight) == settings)
                {
                    continue;
                }
                let graph = attention::<bf16>(&settings, feature, tokens, backward)?;
                let engines = profile.engines(&graph, &Options::new().deterministic(deterministic));
                let case = (settings, feature, tokens, backward, deterministic);
                expect_true!(
                    engines.as_ref().is_ok_and(|it| !it.is_empty()),
                    "{case:?}: {engines:?}"
                );
            }
        }
    }
    let fp8 = attention::<F8E4M3>(&top, Feature::Plain, [128, 128], false)?;
    expect_true!(!profile.engines(&fp8, &Options::new())?.is_empty());
    Ok(())
}
