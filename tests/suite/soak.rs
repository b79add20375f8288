//! Long runs. `run soak` in a bundle runs them; `run tests` and `scripts/test` leave them out.

use cudnnxx::ops::{Affine, AttentionGradients, AttentionInputs, NormGradients, Saved, Statistics};
use cudnnxx::params::{BinaryOp, Reduction};
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_that, expect_true, gtest, le};

use crate::support::*;

/// Runs `round` twice over, and expects the second time to take no more memory.
fn expect_level(dnn: &Cudnn, mut round: impl FnMut(usize) -> Result<()>) -> Result<()> {
    let mut usage = |number| -> Result<_> {
        round(number)?;
        dnn.synchronize()?;
        Ok((heap_in_use(), dnn.device().memory_usage()?.allocated))
    };
    let (first, second) = (usage(0)?, usage(1)?);
    expect_that!(second.0, le(first.0 + (4 << 20)), "host");
    expect_that!(second.1, le(first.1 + (1 << 20)), "device");
    Ok(())
}

/// Four launches that together add one to each element of `x`, which is `[n, 8, 1, w]`.
struct Counter {
    x: Tensor<f32>,
    spare: [Tensor<f32>; 2],
    identity: Tensor<f32>,
    one: Tensor<f32>,
}

impl Counter {
    fn new(dnn: &Cudnn, width: usize) -> Result<Self> {
        let (zeros, identity) = (
            || Tensor::zeros(dnn, Layout::nhwc([1, 8, 1, width])?),
            (0..64).map(|i| f32::from(i % 9 == 0)).collect::<Vec<_>>(),
        );
        let (identity, one) = (
            Tensor::from_host(dnn, Layout::nhwc([8, 8, 1, 1])?, &identity)?,
            Tensor::from_host(dnn, Layout::SCALAR, &[1.0])?,
        );
        Ok(Self { x: zeros()?, spare: [zeros()?, zeros()?], identity, one })
    }

    fn step(&mut self, dnn: &Cudnn) -> Result<()> {
        let [a, b] = &mut self.spare;
        dnn.conv(&Convolution::new(), &self.x, &self.identity, a)?;
        dnn.binary(BinaryOp::Add, a, &self.one, b)?;
        dnn.activation(Activation::Relu, b, a)?;
        dnn.copy(a, &mut self.x)
    }

    fn holds(&self, count: usize) -> Result<bool> {
        Ok(self.x.to_host()?.iter().all(|&x| x == count as f32))
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn sixteen_threads_make_a_million_launches() -> Result<()> {
    const STEPS: usize = 1_000_000 / 4 / 16 / 2 + 1;
    alone(|| {
        let shared = gpu();
        let handles: Vec<_> =
            (0..16).map(|thread| if thread < 8 { shared.clone() } else { gpu() }).collect();
        let count = |dnn: &Cudnn| {
            let mut counter = Counter::new(dnn, 16)?;
            (0..STEPS).try_for_each(|_| counter.step(dnn))?;
            counter.holds(STEPS)
        };
        expect_level(&shared, |_| {
            let results: Vec<_> = std::thread::scope(|scope| {
                let threads: Vec<_> =
                    handles.iter().map(|dnn| scope.spawn(|| count(dnn))).collect();
                threads.into_iter().map(|thread| thread.join().unwrap()).collect()
            });
            expect_eq!(results, vec![Ok(true); 16]);
            Ok(())
        })
    })
}

#[gtest]
#[ignore = "needs a GPU"]
fn twenty_thousand_shapes_level_off() -> Result<()> {
    alone(|| {
        let dnn = gpu();
        expect_level(&dnn, |round| {
            (1..=10_000).try_for_each(|number| {
                let mut counter = Counter::new(&dnn, 2 * number - (number + round) % 2)?;
                counter.step(&dnn)?;
                expect_true!(number % 100 != 0 || counter.holds(1)?);
                Ok(())
            })
        })
    })
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_thousand_handles_level_off() -> Result<()> {
    alone(|| {
        expect_level(&gpu(), |_| {
            (0..500).try_for_each(|_| {
                let dnn = Cudnn::new(0)?;
                let mut counter = Counter::new(&dnn, 16)?;
                dnn.record(|dnn| counter.step(dnn))?.replay()?;
                expect_true!(counter.holds(1)?);
                Ok(())
            })
        })
    })
}

/// The filter after 100 steps of descent through convolution, batch norm, pooling and attention.
fn train(p: &Placer) -> Result<Array> {
    let (wide, narrow) = (&[8, 32, 32, 32], &[8, 32, 16, 16]);
    let ((x, _), (mut w, _), (scale, _)) =
        (p.input::<f16>(wide)?, p.input(&[32, 32, 3, 3])?, p.input::<f32>(&[32])?);
    let [mut a, mut b, mut da, mut db] = [0; 4].map(|_| p.output::<f16>(wide).unwrap());
    let [mut c, mut o, mut dq, mut dk, mut dv] = [0; 5].map(|_| p.output::<f16>(narrow).unwrap());
    let [mut mean, mut inv_std, mut dscale] = [0; 3].map(|_| p.output::<f32>(&[32]).unwrap());
    let (mut dw, mut statistics, mut loss) =
        (p.output(w.dims())?, p.output(&[8, 1, 256, 1])?, p.output::<f32>(&[1; 4])?);
    let (conv, pooling, norm, attention) = (
        Convolution::new().padding([1, 1]),
        Pooling::max([3, 3]).stride([2, 2]).padding([1, 1]),
        Norm::batch(),
        Attention::new(),
    );
    fn tokens<M: cuda::Memory<f16>>(image: Tensor<f16, M>) -> Tensor<f16, M> {
        image.permute([0, 2, 3, 1]).unwrap().reshape([8, 1, 256, 32]).unwrap()
    }
    for _ in 0..100 {
        p.conv(&conv, &*x, &*w, &mut *a)?;
        p.norm(
            &norm,
            &*a,
            Affine::scale(&*scale),
            Statistics::save(&mut *mean, &mut *inv_std),
            &mut *b,
        )?;
        p.pool(&pooling, &*b, &mut *c)?;
        let q = tokens(c.view());
        p.attention(
            &attention,
            &AttentionInputs::new(&q, &q, &q),
            &mut tokens(o.view_mut()),
            Some(&mut *statistics),
        )?;
        p.reduce(Reduction::Norm2, &*o, &mut *loss)?;
        let gradients = AttentionGradients {
            dq: &mut tokens(dq.view_mut()),
            dk: &mut tokens(dk.view_mut()),
            dv: &mut tokens(dv.view_mut()),
            dbias: None,
        };
        p.attention_backward(
            &attention,
            &AttentionInputs::new(&q, &q, &q),
            (&tokens(o.view()), &*statistics),
            &tokens(o.view()),
            gradients,
        )?;
        [&dk, &dv].into_iter().try_for_each(|part| {
            descriptor::transform_tensor(p, Blend::ACCUMULATE, &**part, &mut *dq)
        })?;
        p.pool_backward(&pooling, &*b, &*c, &*dq, &mut *db)?;
        p.norm_backward(
            &norm,
            &*a,
            &*scale,
            Saved::new(&*mean, &*inv_std),
            &*db,
            NormGradients { dx: &mut *da, dscale: &mut *dscale, dbias: None },
        )?;
        p.conv_backward_filter(&conv, &*x, &*da, &mut *dw)?;
        descriptor::transform_tensor(p, Blend::new(-1e-3, 1.0), &*dw, &mut *w)?;
    }
    w.read()
}

#[gtest]
#[ignore = "needs a GPU"]
fn deterministic_training_repeats_its_bits() -> Result<()> {
    let run = || {
        train(&Placer::new(&gpu().with_options(Options::new().deterministic(true)), STYLES[1], 0))
    };
    expect_true!(run()? == run()?);
    Ok(())
}

mod sweep {
    use googletest::prelude::gtest;

    crate::ops::sweep::sweeps!(10_000, 500);
}
