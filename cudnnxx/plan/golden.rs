//! The keys under which the first release stored plans. A change here orphans users' stores.

use std::time::Duration;

use googletest::prelude::{expect_eq, gtest};

use crate::backend::cudnn::file_name_for;
use crate::graph::{Attended, AttentionValues, Value};
use crate::params::{Diagonal, LengthsSpec, PagesSpec};
use crate::plan::{DeviceProfile, Tuning};
use crate::*;

const SETTING: &str = "cudnn=9.19.0 cuda=13 gpu=NVIDIA H100 80GB HBM3 sm=9.0x132";

fn input<T: Element>(g: &mut Graph, layout: Result<Layout>) -> Result<Value> {
    Ok(g.input_spec::<T>("input", TensorSpec::new::<T>(layout?))?.into())
}

/// Built in the order that `Cudnn::conv_fused` builds it.
fn convolution<T: Float>(format: Format, addends: &[[usize; 4]], relu: bool) -> Result<Graph> {
    let mut g = Graph::new();
    let x = input::<T>(&mut g, Layout::new([8, 64, 14, 14], format))?;
    let w = input::<T>(&mut g, Layout::new([32, 64, 3, 3], format))?;
    let mut y = g.conv(&Convolution::new().padding([1, 1]), x, w)?;
    for dims in addends {
        let addend = input::<T>(&mut g, Layout::new(dims, format))?;
        y = g.add(y, addend)?;
    }
    if relu {
        y = g.relu(y)?;
    }
    g.output::<T>("y", y).map(|_| g)
}

/// With its inputs declared first, as users' own graphs often are.
fn convolution_of_declared_inputs() -> Result<Graph> {
    let mut g = Graph::new();
    let bias = input::<f16>(&mut g, Layout::channels_last([1, 32, 1]))?;
    let w = input::<f16>(&mut g, Layout::channels_last([32, 64, 5]))?;
    let x = input::<f16>(&mut g, Layout::channels_last([8, 64, 100]))?;
    let y = g.conv(&Convolution::new().stride([2]), x, w)?;
    let y = g.add(bias, y)?;
    let y = g.relu(y)?;
    g.output::<f16>("y", y).map(|_| g)
}

fn convolution_gradient(of_filter: bool) -> Result<Graph> {
    let (x, w, y) = ([8, 64, 14, 14], [32, 64, 3, 3], [8, 32, 12, 12]);
    let mut g = Graph::new();
    let first = input::<bf16>(&mut g, Layout::nhwc(if of_filter { x } else { y }))?;
    let second = input::<bf16>(&mut g, Layout::nhwc(if of_filter { y } else { w }))?;
    let gradient = match of_filter {
        true => g.conv_backward_filter(&Convolution::new(), first, second, w)?,
        false => g.conv_backward_data(&Convolution::new(), first, second, x)?,
    };
    g.output::<bf16>("gradient", gradient).map(|_| g)
}

#[derive(Clone, Copy, PartialEq)]
enum Extra {
    None,
    Bias,
    Dropout,
    Padded,
    Ragged,
    Paged,
}

/// Built in the order that `Cudnn::attention` and its backward pass build it.
fn attention(tokens: usize, extra: Extra, backward: bool) -> Result<Graph> {
    let layout = |heads| match extra {
        Extra::Ragged => Layout::packed([300, heads, 64]),
        _ => Layout::packed([2, heads, tokens, 64]),
    };
    let cache = if extra == Extra::Paged { Layout::packed([40, 2, 16, 64]) } else { layout(2) };
    let mut settings = Attention::new().causal(Diagonal::TopLeft);
    let mut g = Graph::new();
    let mut values = AttentionValues::new(
        input::<f16>(&mut g, layout(4))?,
        input::<f16>(&mut g, cache.clone())?,
        input::<f16>(&mut g, cache)?,
    );
    let mut lengths = LengthsSpec::padded(2, tokens);
    match extra {
        Extra::Bias => {
            values.bias = Some(input::<f16>(&mut g, Layout::packed([1, 4, tokens, tokens]))?)
        }
        Extra::Dropout => {
            settings = settings.dropout(0.1);
            values.seed = Some(g.input_spec("seed", TensorSpec::new::<i64>(Layout::packed([1])?))?);
        }
        Extra::Ragged => lengths = LengthsSpec::ragged(2, tokens, 300),
        Extra::Paged => {
            values.pages =
                Some(g.pages("pages", PagesSpec { batch: 2, per_sequence: 8, pages: 40 })?)
        }
        Extra::None | Extra::Padded => {}
    }
    if matches!(extra, Extra::Padded | Extra::Ragged | Extra::Paged) {
        values.lengths = Some([g.lengths("queries", lengths)?, g.lengths("keys", lengths)?]);
    }
    if !backward {
        let attended = g.attention(&settings, &values)?;
        g.output::<f16>("o", attended.o)?;
        if extra == Extra::Padded {
            g.output::<f32>("statistics", attended.statistics)?;
        }
        return Ok(g);
    }
    let o = input::<f16>(&mut g, layout(4))?;
    let statistics = input::<f32>(&mut g, Layout::packed([2, 4, tokens, 1]))?;
    let d_o = input::<f16>(&mut g, layout(4))?;
    let gradients = g.attention_backward(&settings, &values, Attended { o, statistics }, d_o)?;
    for gradient in [gradients.dq, gradients.dk, gradients.dv].into_iter().chain(gradients.dbias) {
        g.output::<f16>("gradient", gradient)?;
    }
    Ok(g)
}

#[gtest]
fn format_1_keys_are_those_of_the_first_release() -> Result<()> {
    const BIAS: [usize; 4] = [1, 32, 1, 1];
    const RESIDUAL: [usize; 4] = [8, 32, 14, 14];
    use Format::{ChannelsLast, RowMajor};
    let plain = Options::new();
    let tuned = Options::new().narrow_sums(true).tuning(Tuning::within(Duration::from_millis(150)));
    let strict = Options::new().deterministic(true).workspace_limit(1 << 30).deny_engine(77);
    let graphs = [
        ("convolution", convolution::<f16>(ChannelsLast, &[], false)?, &plain),
        ("nchw-tf32", convolution::<f32>(RowMajor, &[], false)?, &plain.clone().tf32(true)),
        ("bias", convolution::<bf16>(ChannelsLast, &[BIAS], false)?, &plain),
        ("bias-relu", convolution::<f16>(ChannelsLast, &[BIAS], true)?, &tuned),
        ("nchw-bias-relu", convolution::<f32>(RowMajor, &[BIAS], true)?, &plain),
        ("residual-bias-relu", convolution::<f16>(ChannelsLast, &[RESIDUAL, BIAS], true)?, &plain),
        ("1d-bias-relu", convolution_of_declared_inputs()?, &plain),
        ("data-gradient", convolution_gradient(false)?, &plain),
        ("filter-gradient", convolution_gradient(true)?, &strict),
        ("attention", attention(128, Extra::None, false)?, &plain),
        ("attention-bias", attention(128, Extra::Bias, false)?, &plain),
        ("attention-dropout", attention(128, Extra::Dropout, false)?, &plain),
        ("attention-padded", attention(128, Extra::Padded, false)?, &plain),
        ("attention-ragged", attention(128, Extra::Ragged, false)?, &plain),
        ("attention-paged", attention(128, Extra::Paged, false)?, &plain),
        ("backward", attention(128, Extra::None, true)?, &plain),
        ("backward-partial-tiles", attention(70, Extra::None, true)?, &strict),
        ("backward-bias", attention(128, Extra::Bias, true)?, &plain),
        ("backward-ragged", attention(128, Extra::Ragged, true)?, &plain),
    ];
    let mut lines = String::new();
    for (name, graph, options) in graphs {
        let schedule = DeviceProfile::h100()?.schedule(&graph, options)?;
        for step in schedule.steps() {
            lines += &format!("{} {name}\n", file_name_for(&step.region.graph, SETTING, options)?);
        }
    }
    expect_eq!(lines, include_str!("golden.txt"));
    Ok(())
}
