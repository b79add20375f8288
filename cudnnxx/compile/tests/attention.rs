//! Attention alone, which has more routes than random graphs reach.

use std::collections::HashSet;

use googletest::prelude::{expect_eq, expect_le, expect_true, gtest};

use super::{expect_right, gpu, seeds, simulate};
use crate::backend::cudnn::file_name_for;
use crate::backend::parallel;
use crate::check::hostile::Case;
use crate::compile::Purpose;
use crate::graph::AttentionValues;
use crate::params::Diagonal;
use crate::plan::{DeviceProfile, Executor, Schedule};
use crate::{Attention, DataType, Graph, Layout, Options, Result, TensorSpec, bf16};

fn for_each_case(seeds: &[u64], test: impl Fn(&mut Case) -> super::Outcome + Sync) {
    let run = |&seed: &u64| {
        let mut case = Case::of_attention(seed).unwrap();
        test(&mut case).map_err(|error| {
            format!("graph {seed}: {error}\n{:?}\n{}", case.graph.nodes[0], case.graph)
        })
    };
    expect_right(parallel::map(seeds, run, drop));
}

#[gtest]
fn every_route_computes_what_attention_means() {
    let profile = DeviceProfile::h100().unwrap();
    for_each_case(&seeds(0..150), |case| simulate(&profile, case));
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_route_is_right() {
    for_each_case(&seeds(0..150), |case| {
        gpu::run(case).map_err(|error| error.to_string().replace('\n', ";"))?.0
    });
}

/// Attention of 8 heads on 2, and perhaps its gradients. `order` has the tensors' dims from the outermost in memory.
fn model(
    data_type: DataType,
    attention: Attention,
    [batch, tokens]: [usize; 2],
    order: [usize; 4],
    trains: bool,
    bias: Option<[usize; 4]>,
) -> Result<Graph> {
    let mut g = Graph::new();
    let spec = |heads| {
        let dims = [batch, heads, tokens, 64];
        Ok::<_, crate::Error>(TensorSpec::of(
            data_type,
            Layout::packed(order.map(|axis| dims[axis]))?.permute(order)?,
        ))
    };
    let [q, k, v, d_o] =
        [spec(8)?, spec(2)?, spec(2)?, spec(8)?].map(|spec| g.push_input("x", spec));
    let mut values = AttentionValues::new(q, k, v);
    values.bias = bias
        .map(Layout::packed)
        .transpose()?
        .map(|layout| g.push_input("bias", TensorSpec::new::<bf16>(layout)));
    let forward = g.attention(&attention, &values)?;
    g.push_output("o", forward.o, spec(8)?)?;
    if trains {
        let gradients = g.attention_backward(&attention, &values, forward, d_o)?;
        for (gradient, heads) in [(gradients.dq, 8), (gradients.dk, 2), (gradients.dv, 2)] {
            g.push_output("gradient", gradient, spec(heads)?)?;
        }
    }
    Ok(g)
}

const BHSD: [usize; 4] = [0, 1, 2, 3];
const BSHD: [usize; 4] = [0, 2, 1, 3];

fn executors(schedule: &Schedule) -> Vec<Executor> {
    schedule.steps().iter().map(|step| step.executor()).collect()
}

#[gtest]
fn one_plan_serves_every_batch_length_and_layout() -> Result<()> {
    let profile = DeviceProfile::h100()?;
    let options = Options::new();
    let causal = Attention::new().causal(Diagonal::BottomRight);
    for (attention, trains) in
        [(Attention::new(), false), (causal, true), (causal.sliding_window(100), true)]
    {
        let mut plans = HashSet::new();
        for shape in [[1, 17], [1, 128], [3, 301], [64, 50], [150, 33], [2, 20_000]] {
            for order in [BHSD, BSHD] {
                let graph = model(DataType::Bf16, attention, shape, order, trains, None)?;
                let schedule = profile.schedule_for(&graph, &options, Purpose::AnyLength)?;
                for step in
                    schedule.steps().iter().filter(|step| step.executor() == Executor::Cudnn)
                {
                    plans.insert(file_name_for(&step.region.graph, "", &options)?);
                }
                // BSHD needs no copy: the tables of lengths and offsets are all that is added.
                if order == BSHD && shape[0] <= 64 && !trains {
                    expect_eq!(
                        executors(&schedule),
                        [Executor::Generated, Executor::Cudnn],
                        "{schedule}"
                    );
                }
            }
        }
        expect_eq!(plans.len(), 1 + usize::from(trains), "{attention:?}");
    }
    Ok(())
}

#[gtest]
fn memory_is_linear_in_the_length_without_a_flash_kernel() -> Result<()> {
    let profile = DeviceProfile::h100()?;
    let bytes = |tokens| {
        let graph = model(DataType::F32, Attention::new(), [1, tokens], BSHD, true, None)?;
        profile.schedule(&graph, &Options::new()).map(|schedule| schedule.workspace_size())
    };
    // All the scores would be 32 GiB.
    expect_le!(bytes(1 << 15)?, 1 << 30);
    expect_le!(bytes(1 << 16)?, 2 << 30);
    Ok(())
}

#[gtest]
fn a_bias_for_each_key_is_not_expanded() -> Result<()> {
    let graph =
        model(DataType::Bf16, Attention::new(), [2, 16_384], BSHD, false, Some([2, 1, 1, 16_384]))?;
    let schedule = DeviceProfile::h100()?.schedule(&graph, &Options::new())?;
    expect_true!(executors(&schedule).contains(&Executor::Cudnn), "{schedule}");
    expect_le!(schedule.workspace_size(), 1 << 20);
    Ok(())
}
