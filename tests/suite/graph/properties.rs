//! Whatever is asked of a graph, the answer is a value or an error.

use cudnnxx::graph::{AttentionValues, MAX_VALUES, Value};
use cudnnxx::plan::DeviceProfile;
use cudnnxx::*;
use fastrand::Rng;
use googletest::prelude::{expect_eq, expect_that, gt, gtest};

use super::building::nhwc;
use crate::reference::dense::{BINARY, REDUCTIONS, UNARY};
use crate::support::*;

fn size(random: &mut Rng) -> usize {
    [1, 1, 2, 2, 8, 8, 8, 8, 16, 16, 3, 0, 1 << 31, usize::MAX]
        [random.usize(..if random.clone().u8(..8) == 0 { 14 } else { 10 })]
}

fn sizes(random: &mut Rng, count: usize) -> Vec<usize> {
    (0..count).map(|_| size(random)).collect()
}

fn step(g: &mut Graph, values: &[Value], random: &mut Rng) -> Result<Value> {
    let [a, b, c] = [0; 3].map(|_| values[values.len() - 1 - random.usize(..values.len().min(3))]);
    let rank = [4, 4, 4, 2, 3, 0, 1, 5, 9][random.usize(..9)];
    let (dims, window) = (sizes(random, rank), sizes(random, 2));
    let conv = Convolution::new().padding(sizes(random, 2)).stride(&window);
    let norm =
        [Norm::batch(), Norm::instance(), Norm::layer(rank), Norm::rms(1)][random.usize(..4)];
    match random.u8(..17) {
        0 | 1 => Ok(g
            .input_spec::<f16>(
                "x",
                TensorSpec::new::<f16>(Layout::new(dims, FORMATS[random.usize(..2)])?),
            )?
            .into()),
        2 => g.unary(UNARY[random.usize(..UNARY.len())], a),
        3 => g.binary(BINARY[random.usize(..BINARY.len())], a, b),
        4 => g.conv(&conv, a, b),
        5 => g.conv_backward_data(&conv, a, b, dims),
        6 => g.matmul(a, b),
        7 => g.reduce(REDUCTIONS[random.usize(..REDUCTIONS.len())], a, window),
        8 => g.reshape(a, dims),
        9 => g.concat(&[a, b], rank / 2),
        10 => g.max_pool_with_indices(&Pooling::max(window), a).map(|(y, _)| y),
        11 => g.average_pool_backward(&Pooling::average(window), a, dims),
        12 => g.norm(&norm, a, b, None).map(|normalized| normalized.y),
        13 => g
            .attention(&Attention::new(), &AttentionValues::new(a, b, c))
            .map(|attended| attended.o),
        14 => g.positions(a, rank / 2),
        15 => g.upsample(a),
        _ => g.select(a, b, c),
    }
}

#[gtest]
fn arbitrary_graphs_never_panic_and_failed_steps_change_nothing() -> Result<()> {
    let (profile, mut planned) = (DeviceProfile::h100()?, 0);
    for seed in 0..1000 {
        let (random, mut g) = (&mut Rng::with_seed(seed), Graph::new());
        let mut values = vec![nhwc(&mut g, "x", [2, 8, 8, 8])?.into()];
        for _ in 0..random.usize(1..6) {
            let before = g.clone();
            match step(&mut g, &values, random) {
                Ok(value) => values.push(value),
                Err(_) => expect_eq!(g, before),
            }
        }
        if g.output::<f16>("y", values[values.len() - 1]).is_ok() {
            planned += usize::from(profile.schedule(&g, &Options::new()).is_ok());
        }
    }
    expect_that!(planned, gt(900));
    Ok(())
}

#[gtest]
fn a_graph_past_its_size_is_refused() -> Result<()> {
    let mut g = Graph::new();
    let x = Value::from(nhwc(&mut g, "x", [2, 8, 8, 8])?);
    expect_error((0..MAX_VALUES).try_fold(x, |x, _| g.relu(x)), &["at most 262144"]);
    (0..100_000).try_for_each(|_| nhwc(&mut g, "x", [1; 4]).map(drop))?;
    expect_error(DeviceProfile::h100()?.engines(&g, &Options::new()), &["at most 262144"]);
    Ok(())
}

#[gtest]
fn a_graph_prints_and_draws_its_names_as_text() -> Result<()> {
    let mut g = Graph::new();
    let x = nhwc(&mut g, "a\"];\n\\N", [2, 8, 4, 4])?;
    let y = g.relu(x)?;
    g.output::<f16>("y", y)?;
    expect_that!(
        g.to_string(),
        googletest::prelude::contains_substring(
            "y: f16 [2, 8, 4, 4] with strides [128, 1, 32, 8] = Cast(%1)"
        )
    );
    let dot = g.to_dot();
    expect_eq!(
        dot.lines().nth(1),
        Some(r#"  v0 [shape=box, style=solid, label="a\"]; \\N\nf16 [2, 8, 4, 4]"];"#)
    );
    expect_eq!(dot.matches("->").count(), 4);
    Ok(())
}
