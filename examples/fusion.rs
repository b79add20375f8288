//! A fusion of your own: `y = gelu(a b + bias) * gain`, with a gain that each launch chooses.
#![forbid(unsafe_code)]

mod support;

use cudnnxx::{Activation, Cudnn, Graph, Layout, bf16};
use support::{check, empty, random, values};

const SIZE: usize = 128;

fn main() -> anyhow::Result<()> {
    let (dnn, rng, square) =
        (&Cudnn::new(0)?, &mut fastrand::Rng::with_seed(1), Layout::packed([SIZE, SIZE])?);
    let (a, b) = (random::<bf16>(dnn, rng, square, 1.0)?, random::<bf16>(dnn, rng, square, 0.2)?);
    let (bias, mut y) =
        (random::<f32>(dnn, rng, Layout::packed([1, SIZE])?, 1.0)?, empty(dnn, &[SIZE, SIZE])?);

    let mut g = Graph::new();
    let (ga, gb, gbias, gain) =
        (g.input("a", &a), g.input("b", &b), g.input("bias", &bias), g.scalar::<f32>("gain"));
    let t = g.matmul(ga, gb)?;
    let t = g.add(t, gbias)?;
    let t = g.activation(Activation::Gelu, t)?;
    let t = g.mul(t, gain)?;
    let gy = g.output::<bf16>("y", t)?;
    let plan = dnn.plan(&g)?;
    println!("{g}\n{plan}\n");

    let (lefts, rights, biases) = (values(dnn, &a)?, values(dnn, &b)?, values(dnn, &bias)?);
    let sum = |i: usize| {
        (0..SIZE).map(|k| lefts[i / SIZE * SIZE + k] * rights[k * SIZE + i % SIZE]).sum::<f64>()
            + biases[i % SIZE]
    };
    let gelu = |x: f64| x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0;
    for number in [1.0, -0.5] {
        plan.bind()
            .input(ga, &a)
            .input(gb, &b)
            .input(gbias, &bias)
            .scalar(gain, number)
            .output(gy, &mut y)
            .launch()?;
        let expected: Vec<_> = (0..SIZE * SIZE).map(|i| gelu(sum(i)) * f64::from(number)).collect();
        check(&format!("gain {number}"), &values(dnn, &y)?, &expected, 4e-3)?;
    }
    Ok(())
}
