//! The rules that rearrange large products, on a GPU so small that every product is large.

use googletest::prelude::{expect_eq, expect_true, gtest};

use super::{expect_right, for_each_case, seeds, simulate};
use crate::DataType::{Bf16, F16};
use crate::backend::generated::Machine;
use crate::backend::parallel;
use crate::check::{self, hostile::Case};
use crate::compile::{Purpose, Target, compile};
use crate::plan::{DeviceProfile, Executor, Schedule};
use crate::{Convolution, Cudnn, Format, Graph, Layout, Options, Result, TensorSpec};

fn small_gpu() -> DeviceProfile {
    let mut profile = DeviceProfile::h100().unwrap();
    profile.machine.processors = 1;
    profile
}

/// The specs of the tensors of each step on `executor`.
fn specs_on(schedule: &Schedule, executor: Executor) -> Vec<Vec<TensorSpec>> {
    let steps = schedule.steps().iter().filter(|step| step.executor() == executor);
    steps.map(|step| step.arguments.iter().map(|argument| argument.spec).collect()).collect()
}

#[gtest]
fn random_graphs_keep_their_meaning() {
    let profile = small_gpu();
    for_each_case(&seeds(20_000..20_150), |case| simulate(&profile, case));
}

fn odd_linear(seed: u64) -> Result<Case> {
    let mut case = Case::empty(seed);
    let [rows, inputs, outputs] = [0; 3].map(|_| case.pick(&[16, 17, 24, 27, 30]));
    let batch = case.pick(&[1, 2]);
    let x = case.input(Bf16, &[batch, rows, inputs])?;
    let w = case.input(Bf16, &[outputs, inputs])?;
    let dy = case.input(Bf16, &[batch, rows, outputs])?;
    let y = case.graph.linear(x, w)?;
    let gradients = case.graph.linear_backward(x, w, dy)?;
    for result in [y, gradients.dx, gradients.dw] {
        case.output(result, Bf16)?;
    }
    Ok(case)
}

fn first_layer(seed: u64) -> Result<Case> {
    let mut case = Case::empty(seed);
    let channels = case.rng.usize(1..=4);
    let stride = [case.rng.usize(1..=3), case.rng.usize(2..=4)];
    let [height, width] = stride.map(|stride| stride + case.rng.usize(..3));
    let [before, after] = [0; 2].map(|_| [height, width].map(|side| case.rng.usize(..side)));
    let [rows, columns] = stride.map(|stride| 26 * stride + case.rng.usize(..4));
    let x = case.input(F16, &[2, channels, rows, columns])?;
    let filter = TensorSpec::of(F16, Layout::nhwc([2, channels, height, width])?);
    let w = case.graph.push_input("w", filter);
    let y = case.graph.conv(
        &Convolution::new().stride(stride).asymmetric_padding(before, after),
        x,
        w,
    )?;
    let y = case.graph.relu(y)?;
    case.output(y, F16).map(|_| case)
}

#[gtest]
fn odd_products_and_first_layers_keep_their_meaning() {
    let profile = small_gpu();
    let run = |&seed: &u64| {
        let mut case = [odd_linear, first_layer][seed as usize % 2](seed).unwrap();
        simulate(&profile, &mut case).map_err(|error| format!("graph {seed}: {error}"))
    };
    expect_right(parallel::map(&seeds(0..60), run, drop));
}

#[gtest]
#[ignore = "needs a GPU"]
fn odd_products_and_first_layers_are_right() -> Result<()> {
    let dnn = &Cudnn::new(0)?;
    let run = |seed: u64| -> Result<_> {
        let mut case = [odd_linear, first_layer][seed as usize % 2](seed)?;
        let prepare = |regions: &[_]| dnn.backends().prepare_all(regions, dnn.options());
        let machine = Machine { processors: 1, ..Machine::of(dnn.device()) };
        let target =
            Target { options: dnn.options(), machine, purpose: Purpose::Call, prepare: &prepare };
        let schedule = compile(&case.graph, &target)?;
        check::run::run(dnn, &mut case, &schedule)
    };
    expect_right(seeds(0..24).into_iter().map(run).collect::<Result<_>>()?);
    Ok(())
}

#[gtest]
fn a_large_product_has_no_odd_rows() -> Result<()> {
    let mut g = Graph::new();
    let [x, w, dy] = [[8192, 768], [50_257, 768], [8192, 50_257]]
        .map(|dims| g.push_input("x", TensorSpec::of(Bf16, Layout::packed(dims).unwrap())));
    let gradients = g.linear_backward(x, w, dy)?;
    for result in [g.linear(x, w)?, gradients.dx, gradients.dw] {
        g.output::<crate::bf16>("result", result)?;
    }
    let schedule = DeviceProfile::h100()?.schedule(&g, &Options::new())?;
    let specs = specs_on(&schedule, Executor::CublasLt).concat();
    expect_true!(
        specs.len() == 9 && specs.iter().flat_map(TensorSpec::dims).all(|dim| dim % 8 == 0),
        "{schedule}"
    );
    Ok(())
}

#[gtest]
fn a_first_layer_gets_many_channels_and_images_stay_channels_last() -> Result<()> {
    for format in [Format::ChannelsLast, Format::RowMajor] {
        let mut g = Graph::new();
        let [x, first, second] = [[32, 3, 224, 224], [64, 3, 7, 7], [64, 64, 3, 3]]
            .map(|dims| g.push_input("x", TensorSpec::of(F16, Layout::new(dims, format).unwrap())));
        let mut y = g.conv(&Convolution::new().stride([2, 2]).padding([3, 3]), x, first)?;
        for _ in 0..2 {
            y = g.relu(y)?;
            y = g.cast::<crate::f16>(y)?;
            y = g.conv(&Convolution::new(), y, second)?;
        }
        g.output::<crate::f16>("y", y)?;
        let schedule = DeviceProfile::h100()?.schedule(&g, &Options::new())?;
        let specs = specs_on(&schedule, Executor::Cudnn);
        expect_eq!(specs.len(), 3);
        let is_fast =
            |spec: &TensorSpec| spec.dims()[1] >= 48 && spec.layout.is_packed(Format::ChannelsLast);
        expect_true!(specs.concat().iter().all(is_fast), "{schedule}");
    }
    Ok(())
}
