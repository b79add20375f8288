//! What the layers of real models cost in steps and memory, and the mistakes that they name.

use cudnnxx::graph::Input;
use cudnnxx::params::*;
use cudnnxx::plan::{DeviceProfile, Schedule};
use cudnnxx::{Element, Graph, Layout, Options, Result, TensorSpec, bf16};
use googletest::prelude::{expect_eq, expect_le, gtest};

use super::building::nhwc;
use crate::support::*;

fn input<T: Element>(g: &mut Graph, name: &str, dims: &[usize]) -> Result<Input<T>> {
    g.input_spec(name, TensorSpec::new::<T>(Layout::packed(dims)?))
}

fn schedule<R>(build: impl FnOnce(&mut Graph) -> Result<R>) -> Result<Schedule> {
    let mut g = Graph::new();
    build(&mut g)?;
    DeviceProfile::h100()?.schedule(&g, &Options::new())
}

#[track_caller]
fn expect_cost(schedule: &Schedule, steps: usize, workspace: usize) {
    expect_eq!(schedule.steps().len(), steps, "{schedule}");
    expect_le!(schedule.workspace_size(), workspace, "{schedule}");
}

#[gtest]
fn adamw_is_one_launch_on_one_copy_of_its_state() -> Result<()> {
    let adamw = schedule(|g| {
        let [weights, first, second] = ["weights", "first", "second"]
            .map(|name| input::<f32>(g, name, &[3000, 1000]).unwrap());
        let gradient = input::<bf16>(g, "gradient", &[3000, 1000])?;
        let [beta1, beta2, rate, decay, epsilon] =
            ["beta1", "beta2", "rate", "decay", "epsilon"].map(|name| g.scalar::<f32>(name));
        let square = g.mul(gradient, gradient)?;
        let mut blend = |old: Input<f32>, new, beta| {
            let distance = g.sub(old, new)?;
            let kept = g.mul(distance, beta)?;
            g.add(kept, new)
        };
        let [next_first, next_second] =
            [blend(first, gradient.into(), beta1)?, blend(second, square, beta2)?];
        let root = g.unary(UnaryOp::Sqrt, next_second)?;
        let root = g.add(root, epsilon)?;
        let direction = g.div(next_first, root)?;
        let step = g.mul(direction, rate)?;
        let decayed = g.mul(weights, decay)?;
        let next_weights = g.sub(decayed, step)?;
        g.update(first, next_first)?;
        g.update(second, next_second)?;
        g.update(weights, next_weights)
    })?;
    expect_cost(&adamw, 1, 0);
    Ok(())
}

#[gtest]
fn a_product_accumulates_in_place() -> Result<()> {
    let accumulation = schedule(|g| {
        let [x, dy, w] =
            [[512, 256], [512, 128], [128, 256]].map(|dims| input::<bf16>(g, "x", &dims).unwrap());
        let total = input::<f32>(g, "total", &[128, 256])?;
        let gradients = g.linear_backward(x, w, dy)?;
        let sum = g.add(total, gradients.dw)?;
        g.update(total, sum)
    })?;
    expect_cost(&accumulation, 1, 0);
    Ok(())
}

#[gtest]
fn a_decoding_step_copies_no_cache() -> Result<()> {
    let rotated = |g: &mut Graph| {
        let keys = input::<bf16>(g, "keys", &[8, 8, 1, 64])?;
        let [cos, sin] = ["cos", "sin"].map(|name| input::<f32>(g, name, &[4096, 32]).unwrap());
        let positions = input::<i32>(g, "positions", &[8, 1])?;
        Ok((g.rotate(Rotary::Halves, keys, (cos, sin), positions.into())?, positions))
    };
    expect_cost(&schedule(|g| rotated(g).and_then(|(keys, _)| g.output::<bf16>("y", keys)))?, 1, 0);
    let appended = schedule(|g| {
        let cache = input::<bf16>(g, "cache", &[8, 8, 4096, 64])?;
        let (keys, positions) = rotated(g)?;
        g.write_rows(cache, 2, positions, keys)
    })?;
    expect_cost(&appended, 2, 1 << 16);
    Ok(())
}

#[gtest]
fn cross_entropy_stores_no_probabilities() -> Result<()> {
    let training = schedule(|g| {
        let logits = input::<bf16>(g, "logits", &[8192, 50_257])?;
        let targets = input::<i64>(g, "targets", &[8192])?;
        let loss = CrossEntropy::new();
        let results = g.cross_entropy(&loss, logits, targets, None)?;
        g.output::<f32>("loss", results.loss)?;
        let one = g.constant(1f32);
        let one = g.broadcast_to(one, [])?;
        let gradient =
            g.cross_entropy_backward(&loss, logits, targets, None, results.statistics, one)?;
        g.output::<bf16>("gradient", gradient)
    })?;
    expect_le!(training.workspace_size(), 1 << 20, "{training}");
    let moved: usize = training.steps().iter().map(|step| step.bytes_moved()).sum();
    // The gather counts as a pass over the logits, but reads one of each row.
    expect_le!(moved, 4 * 2 * 8192 * 50_257 + (1 << 20), "{training}");
    Ok(())
}

#[gtest]
fn group_norm_with_an_activation_stores_only_statistics() -> Result<()> {
    let block = schedule(|g| {
        let x = nhwc(g, "x", [8, 640, 32, 32])?;
        let [scale, bias] = ["scale", "bias"].map(|name| nhwc(g, name, [1, 640, 1, 1]).unwrap());
        let normalized = g.norm(&Norm::group(32), x, scale, bias.into())?;
        g.output::<f32>("inv_std", normalized.inv_std)?;
        let y = g.activation(Activation::SILU, normalized.y)?;
        g.output::<cudnnxx::f16>("y", y)
    })?;
    expect_cost(&block, 3, 1 << 20);
    Ok(())
}

#[gtest]
fn mistakes_are_named_by_the_call_that_makes_them() -> Result<()> {
    let g = &mut Graph::new();
    let image = input::<f32>(g, "image", &[2, 6, 5, 5])?;
    let floats = input::<f32>(g, "floats", &[2])?;
    let labels = input::<i64>(g, "labels", &[3])?;
    let table = input::<f32>(g, "table", &[5, 3])?;
    expect_error(g.gather(image, 0, floats), &["gather", "`floats`", "i32, u32 or i64"]);
    expect_error(g.gather(image, 4, labels), &["no dim 4"]);
    expect_error(g.write_rows(image, 2, labels, image), &["writing rows", "[2, 6, 3, 5]"]);
    expect_error(g.norm(&Norm::group(4), image, None, None), &["4 equal groups"]);
    expect_error(g.norm(&Norm::group(0), image, None, None), &["0 equal groups"]);
    expect_error(g.resize(&Resize::by(Interpolation::Linear, [2.0]), image), &["1 spatial dims"]);
    expect_error(g.resize(&Resize::by(Interpolation::Linear, [f64::NAN, 1.0]), image), &["scale"]);
    expect_error(g.resize(&Resize::by(Interpolation::Linear, [1e30, 1e30]), image), &["layout"]);
    expect_error(
        g.sample_grid(&GridSampling::new(Interpolation::Linear), image, image),
        &["`grid`", "last dim of 2"],
    );
    expect_error(
        g.pool(&Pooling::adaptive(PoolingMode::Max, [2, 2]).stride([2, 2]), image),
        &["adaptive"],
    );
    expect_error(g.pad(&Padding::new(PaddingMode::Edge, [[1, 1]; 9]), image), &["9 dims"]);
    expect_error(
        g.pad_backward(&Padding::new(PaddingMode::Constant(0.0.into()), [[3, 3]]), image),
        &["smaller"],
    );
    expect_error(
        g.rotate(Rotary::Halves, image, (table, table), None),
        &["`table`", "1 to 2 pairs"],
    );
    expect_error(g.cross_entropy(&CrossEntropy::new(), table, labels, None), &["`labels`", "[5]"]);
    expect_error(
        g.cross_entropy(&CrossEntropy::new().label_smoothing(2.0), table, labels, None),
        &["smoothing"],
    );
    expect_error(g.random::<f32>(&Distribution::uniform(1.0, 0.0), [3], labels), &["reversed"]);
    expect_error(g.dropout(0.5, image, floats), &["`floats`", "i64"]);
    expect_error(g.update(image, table.into()), &["update", "`image`"]);
    let doubled = g.add(image, image)?;
    g.update(image, doubled)?;
    expect_error(g.update(image, doubled), &["one update"]);
    Ok(())
}
