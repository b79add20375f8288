//! Planning for other GPUs.

use googletest::prelude::{contains_substring, expect_false, expect_that, expect_true, gtest};

use super::{expect_right, seeds};
use crate::DataType::{self, Bf16, F16, F32};
use crate::backend::cudnn::allowed::ROWS;
use crate::backend::parallel;
use crate::check::hostile::Case;
use crate::check::rows::case_of;
use crate::check::rows_of;
use crate::graph::{AttentionValues, Value};
use crate::params::{Diagonal, LengthsSpec};
use crate::plan::{DeviceProfile, Executor};
use crate::{Attention, Convolution, Graph, Layout, Options, Result, TensorSpec, bf16};

const ARCHITECTURES: [usize; 7] = [75, 80, 86, 89, 90, 100, 120];

#[gtest]
fn no_graph_is_refused_on_any_gpu() {
    let profiles =
        ARCHITECTURES.map(|architecture| DeviceProfile::of_architecture(architecture).unwrap());
    let plan = |&seed: &u64| {
        let cases = [Case::random(seed).unwrap(), Case::of_attention(seed).unwrap()];
        for (case, (profile, architecture)) in cases
            .iter()
            .flat_map(|case| profiles.iter().zip(ARCHITECTURES).map(move |gpu| (case, gpu)))
        {
            case.schedule(profile).map_err(|error| {
                format!("graph {seed} on {architecture}: {error}\n{}", case.graph)
            })?;
        }
        Ok([1, 1])
    };
    expect_right(parallel::map(&seeds(0..200), plan, drop));
}

/// Attention and its gradients.
#[derive(Clone, Copy)]
struct Training {
    attention: Attention,
    size: usize,
    has_lengths: bool,
    bias: Option<[usize; 4]>,
    wants_dbias: bool,
    has_slopes: bool,
}

const CAUSAL: Attention = Attention::new().causal(Diagonal::TopLeft);
const PLAIN: Training = Training {
    attention: CAUSAL,
    size: 128,
    has_lengths: false,
    bias: None,
    wants_dbias: false,
    has_slopes: false,
};

fn input(g: &mut Graph, data_type: DataType, layout: Layout) -> Value {
    g.push_input("x", TensorSpec::of(data_type, layout))
}

impl Training {
    fn graph(self) -> Result<Graph> {
        let mut graph = Graph::new();
        let g = &mut graph;
        let q = input(g, Bf16, Layout::packed([2, 8, 300, self.size])?);
        let k = input(g, Bf16, Layout::packed([2, 2, 300, self.size])?);
        let mut values = AttentionValues::new(q, k, k);
        values.bias =
            self.bias.map(Layout::packed).transpose()?.map(|layout| input(g, Bf16, layout));
        values.slopes = Some(input(g, F32, Layout::packed([8])?)).filter(|_| self.has_slopes);
        values.seed = Some(g.input_spec("seed", TensorSpec::new::<i64>(Layout::packed([1])?))?);
        values.lengths = Some([g.lengths("lengths", LengthsSpec::padded(2, 300))?; 2])
            .filter(|_| self.has_lengths);
        let forward = g.attention(&self.attention, &values)?;
        let gradients = g.attention_backward(&self.attention, &values, forward, q)?;
        for result in [forward.o, gradients.dq]
            .into_iter()
            .chain(gradients.dbias.filter(|_| self.wants_dbias))
        {
            g.output::<bf16>("result", result)?;
        }
        Ok(graph)
    }
}

/// A convolution with a bias and a ReLU, and its two gradients.
fn convolution(data_type: DataType) -> Result<Graph> {
    let mut graph = Graph::new();
    let g = &mut graph;
    let conv = Convolution::new().padding([1, 1]);
    let [x, w, bias] = [[8, 64, 28, 28], [64, 64, 3, 3], [1, 64, 1, 1]]
        .map(|dims| input(g, data_type, Layout::nhwc(dims).unwrap()));
    let y = g.conv(&conv, x, w)?;
    let y = g.add(y, bias)?;
    let layouts = [x, w].map(|value| g.spec(value.index).layout);
    for result in [
        g.relu(y)?,
        g.conv_backward_data(&conv, x, w, layouts[0].dims())?,
        g.conv_backward_filter(&conv, x, x, layouts[1].dims())?,
    ] {
        g.push_output("result", result, TensorSpec::of(data_type, g.spec(result.index).layout))?;
    }
    Ok(graph)
}

fn steps_on_cudnn(graph: &Graph, architecture: usize, options: &Options) -> Result<usize> {
    let schedule = DeviceProfile::of_architecture(architecture)?.schedule(graph, options)?;
    Ok(schedule.steps().iter().filter(|step| step.executor() == Executor::Cudnn).count())
}

/// They must draw one mask.
#[gtest]
fn both_directions_of_dropout_take_one_route() -> Result<()> {
    let dropping = Training { attention: CAUSAL.dropout(0.1), ..PLAIN };
    let biased = Training { bias: Some([2, 1, 1, 300]), ..dropping };
    let variants = [
        dropping,
        biased,
        Training { size: 256, ..dropping },
        Training { wants_dbias: true, ..biased },
    ];
    for (training, has_lengths) in
        variants.into_iter().flat_map(|training| [(training, false), (training, true)])
    {
        let graph = Training { has_lengths, ..training }.graph()?;
        for (architecture, deterministic) in
            ARCHITECTURES.into_iter().flat_map(|gpu| [(gpu, false), (gpu, true)])
        {
            let steps =
                steps_on_cudnn(&graph, architecture, &Options::new().deterministic(deterministic));
            expect_true!(matches!(steps, Ok(0 | 2)), "{steps:?} on {architecture}\n{graph}");
        }
    }
    Ok(())
}

#[gtest]
fn the_manual_says_what_cudnn_runs_on_each_gpu() -> Result<()> {
    let training = |training: Training| training.graph();
    let with = |attention| training(Training { attention, ..PLAIN });
    let works = [
        ("Convolution in `f16`", convolution(F16), 3),
        ("In `bf16`", convolution(Bf16), 3),
        ("In `f32`", convolution(F32), 3),
        ("Causal attention, head size 128", training(PLAIN), 2),
        ("Head size 256", training(Training { size: 256, ..PLAIN }), 2),
        ("With lengths", training(Training { has_lengths: true, ..PLAIN }), 2),
        ("With dropout", with(CAUSAL.dropout(0.1)), 2),
        ("With a bias for each key", training(Training { bias: Some([2, 1, 1, 300]), ..PLAIN }), 2),
        (
            "With a whole bias, and its gradient",
            training(Training { bias: Some([1, 8, 300, 300]), wants_dbias: true, ..PLAIN }),
            2,
        ),
        ("With a soft cap", with(CAUSAL.soft_cap(30.0)), 2),
        ("With ALiBi", training(Training { has_slopes: true, ..PLAIN }), 2),
        ("With a two-sided window", with(CAUSAL.two_sided_window(Diagonal::TopLeft, 64, 64)), 2),
    ];
    let mut table = String::new();
    for (name, graph, all) in works {
        let graph = graph?;
        table += &format!("| {name} |");
        for architecture in ARCHITECTURES {
            table += match steps_on_cudnn(&graph, architecture, &Options::new())? {
                0 => " No |",
                steps if steps == all => " Yes |",
                _ => " Part |",
            };
        }
        table += "\n";
    }
    expect_true!(
        include_str!("../../../docs/support.md").contains(&table),
        "It should have:\n{table}"
    );
    Ok(())
}

#[gtest]
fn a_denied_row_runs_another_way() -> Result<()> {
    let profile = DeviceProfile::h100()?;
    for row in ROWS {
        let schedule =
            profile.schedule(&case_of(row, 1)?.graph, &Options::new().deny_row(row.name))?;
        expect_false!(rows_of(schedule.steps().iter()).contains(&row.name), "{schedule}");
    }
    let misspelt = profile.schedule(&case_of(&ROWS[0], 0)?.graph, &Options::new().deny_row("Conv"));
    expect_that!(misspelt.err().unwrap().to_string(), contains_substring("no row \"Conv\""));
    Ok(())
}
