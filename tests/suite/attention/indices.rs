//! Lengths and page tables that change under one plan.

use cudnnxx::indices::{Lengths, PageTable};
use cudnnxx::ops::AttentionInputs;
use cudnnxx::params::{LengthsSpec, PagesSpec};
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_false, gtest};

use crate::reference::attention::{Case, Inputs};
use crate::support::*;

fn expected(case: &Case, qkv: &[Array; 3], keys: &[usize]) -> Array {
    let case = Case { lengths: Some([vec![1; case.batch], keys.to_vec()]), ..case.clone() };
    case.compute(&Inputs { qkv: qkv.clone(), bias: None, kept: None }, &qkv[0]).o
}

#[gtest]
#[ignore = "needs a GPU"]
fn one_kernel_decodes_every_length() -> Result<()> {
    let (p, case) = (&Placer::plain(&gpu()), Case::new(1, [32, 4], [1, 2048], 128));
    let [(q, qs), (k, ks), (v, vs), (mut o, _)] =
        case.dims().map(|dims| p.input::<f16>(&dims).unwrap());
    let (one, mut keys) = (
        Lengths::new(&**p, LengthsSpec::padded(1, 1), &[1])?,
        Lengths::new(&**p, LengthsSpec::padded(1, 2048), &[0])?,
    );
    let qkv = [qs, ks, vs];
    for length in 1..=2048 {
        keys.advance(1)?;
        p.attention(
            &case.parameters(),
            &AttentionInputs::new(&*q, &*k, &*v).lengths(&one, &keys),
            &mut *o,
            None,
        )?;
        if [1, 2, 129, 2048].contains(&length) {
            o.expect(&expected(&case, &qkv, &[length]), length)?;
        }
    }
    expect_eq!(p.plan_statistics().planned, 0);
    expect_error(keys.advance(1), &["2049 tokens", "limit is 2048"]);
    expect_eq!(keys.get(), &[2048]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_replay_follows_the_lengths_and_pages_that_it_outlives() -> Result<()> {
    const PAGE: usize = 16;
    let (p, case) = (&Placer::plain(&gpu()), Case::new(2, [4, 2], [1, 4 * PAGE], 64));
    let spec = PagesSpec { batch: 2, per_sequence: 4, pages: 9 };
    // No sequence below reaches the second half of page 1.
    let [ks, vs] = [0; 2].map(|_| p.values::<bf16>(&[9, 2, PAGE, 64])).map(|cache| {
        Array::from_fn(&cache.dims, |i| if i[0] == 1 && i[2] >= 8 { f64::NAN } else { cache.at(i) })
    });
    let (k, v) = (p.holding::<bf16>(&ks)?, p.holding(&vs)?);
    let ((q, qs), mut o) = (p.input(&case.dims()[0])?, p.output(&case.dims()[3])?);
    let (one, mut keys) = (
        Lengths::new(&**p, LengthsSpec::padded(2, 1), &[1, 1])?,
        Lengths::new(&**p, LengthsSpec::padded(2, 64), &[1, 1])?,
    );
    let mut table = PageTable::new(&**p, spec, &[[0], [1]])?;
    let step = p.record(|dnn| {
        dnn.attention(
            &case.parameters(),
            &AttentionInputs::new(&*q, &*k, &*v).lengths(&one, &keys).pages(&table),
            &mut *o,
            None,
        )
    })?;
    let mut last = qs.clone();
    for (lengths, pages) in
        [([5, 40], [[8, 0, 0, 0], [2, 7, 1, 0]]), ([64, 17], [[3, 5, 6, 4], [8, 2, 0, 0]])]
    {
        keys.set(&lengths)?;
        table.set(&pages)?;
        step.replay()?;
        let gathered = |cache: &Array| {
            Array::from_fn(&case.dims()[1], |i| {
                cache.at(&[pages[i[0]][i[2] / PAGE], i[1], i[2] % PAGE, i[3]])
            })
        };
        last = expected(&case, &[qs.clone(), gathered(&ks), gathered(&vs)], &lengths);
        o.expect(&last, lengths)?;
    }
    expect_error(table.set(&[[9], [0]]), &["page 9", "has 9"]);
    expect_error(table.set(&[[0; 5]; 2]), &["5 pages", "limit is 4"]);
    drop((one, keys, table, k, v));
    step.replay()?;
    o.expect(&last, "after the drop")
}

#[gtest]
#[ignore = "needs a GPU"]
fn setting_lengths_does_not_wait_for_the_stream() -> Result<()> {
    let dnn = gpu();
    let mut lengths = Lengths::new(&dnn, LengthsSpec::ragged(2, 100, 150), &[1, 1])?;
    let layout = Layout::packed([4096, 4096])?;
    let (x, mut y) = (Tensor::<f32>::zeros(&dnn, layout)?, Tensor::zeros(&dnn, layout)?);
    (0..40).try_for_each(|_| dnn.matmul(&x, &x, &Epilogue::new(), &mut y))?;
    let busy = dnn.stream().event()?;
    (0..4).try_for_each(|_| lengths.advance(1))?;
    expect_false!(busy.is_done()?);
    expect_error(lengths.set(&[100, 51]), &["token 151", "room for 150"]);
    Ok(())
}
