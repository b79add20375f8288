use cudnnxx::graph::{AttentionValues, Fp8Scales};
use cudnnxx::indices::Lengths;
use cudnnxx::params::{Diagonal, LengthsSpec};
use cudnnxx::*;
use googletest::prelude::gtest;

use crate::reference::attention::{Case, Inputs};
use crate::support::*;

#[gtest]
#[ignore = "needs a GPU"]
fn ragged_views_of_one_projection_need_no_copy() -> Result<()> {
    let (p, spec) = (&Placer::plain(&gpu()), LengthsSpec::ragged(2, 40, 50));
    let (packed, values) = p.input::<f16>(&[50, 6, 32])?;
    let [q, k, v] = [0, 2, 4].map(|head| packed.view().narrow(1, head..head + 2).unwrap());
    let mut g = Graph::new();
    let (gq, gk, gv, glengths) =
        (g.input("q", &q), g.input("k", &k), g.input("v", &v), g.lengths("lengths", spec)?);
    let attended = g.attention(
        &Attention::new(),
        &AttentionValues { lengths: Some([glengths; 2]), ..AttentionValues::new(gq, gk, gv) },
    )?;
    let go = g.output::<f16>("o", attended.o)?;
    let (plan, mut lengths) = (p.plan(&g)?, Lengths::new(&**p, spec, &[0, 0])?);
    for split in [10, 37] {
        lengths.set(&[split, 50 - split])?;
        let mut o = p.output(&[50, 2, 32])?;
        plan.bind()
            .input(gq, &q)
            .input(gk, &k)
            .input(gv, &v)
            .lengths(glengths, &lengths)
            .output(go, &mut *o)
            .launch()?;
        let case = Case {
            lengths: Some([0; 2].map(|_| lengths.get().to_vec())),
            ..Case::new(2, [2, 2], [40, 40], 32)
        };
        let qkv = [0, 2, 4].map(|head| {
            Array::from_fn(&case.dims()[0], |i| {
                values.at(&[(i[0] * split + i[2]) % 50, head + i[1], i[3]])
            })
        });
        let padded = case.compute(&Inputs { qkv: qkv.clone(), bias: None, kept: None }, &qkv[0]).o;
        o.expect(
            &Array::from_fn(o.dims(), |i| {
                if i[0] < split {
                    padded.at(&[0, i[1], i[0], i[2]])
                } else {
                    padded.at(&[1, i[1], i[0] - split, i[2]])
                }
            }),
            split,
        )?;
    }
    let longer = Lengths::new(&**p, LengthsSpec::ragged(2, 40, 80), &[40, 40])?;
    expect_error(plan.bind().lengths(glengths, &longer).launch(), &["`lengths`", "50", "80"]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn fp8_attention_applies_its_scales() -> Result<()> {
    let (p, case) = (
        &Placer::plain(&gpu()),
        Case { causal: Some(Diagonal::TopLeft), ..Case::new(2, [2, 2], [128, 128], 64) },
    );
    let bshd = Layout::packed([2, 128, 2, 64])?.transpose(1, 2)?;
    let tensors = [1, 2, 3].map(|seed| Guarded::<F8E4M3>::random(p, bshd, seed).unwrap());
    let numbers = [2.0, 0.5, 4.0, 256.0, 1.0 / 256.0, 8.0];
    let factors = numbers.map(|number| p.holding::<f32>(&Array::filled(&[1], number)).unwrap());
    let mut g = Graph::new();
    let (qkv, scales) = (
        tensors.each_ref().map(|(tensor, _)| g.input("x", &**tensor)),
        factors.each_ref().map(|factor| g.input("factor", &**factor)),
    );
    let [descale_q, descale_k, descale_v, scale_s, descale_s, scale_o] = scales;
    let settings = Fp8Scales { descale_q, descale_k, descale_v, scale_s, descale_s, scale_o };
    let (attended, [_, amax]) = g.attention_fp8(
        &case.parameters(),
        &AttentionValues::new(qkv[0], qkv[1], qkv[2]),
        &settings,
    )?;
    let (go, gamax) = (g.output::<F8E4M3>("o", attended.o)?, g.output::<f32>("amax", amax)?);
    let (plan, mut o, mut amax) = (p.plan(&g)?, Guarded::output(p, bshd)?, p.output(&[1; 4])?);
    let mut launch = plan.bind();
    qkv.iter().zip(&tensors).for_each(|(&input, (tensor, _))| _ = launch.input(input, &**tensor));
    scales.iter().zip(&factors).for_each(|(&input, factor)| _ = launch.input(input, &**factor));
    launch.output(go, &mut *o).output(gamax, &mut *amax).launch()?;
    drop(launch);

    let qkv = [0, 1, 2].map(|i| tensors[i].1.map(|x| x * numbers[i]));
    let expected = case.compute(&Inputs { qkv, bias: None, kept: None }, &tensors[0].1).o;
    expect_close::<F8E4M3>(&amax.read()?, &Array::filled(&[1; 4], expected.largest()), "amax");
    o.expect(&expected.map(|o| o * 8.0), "o")
}
