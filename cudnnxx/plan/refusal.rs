//! Explains why no engine runs a graph.

use crate::graph::{Node, Op, Storage, ValueInfo};
use crate::spec::FULL_ALIGNMENT;
use crate::{DataType, Error, Format, Graph, Version};

/// The causes in one of cuDNN's messages, which for each engine has a line of JSON, the cause, and
/// then the calls that passed it on.
fn causes(message: &str) -> Vec<&str> {
    let first_cause = |part| str::lines(part).find_map(|line| Some(line.split_once("Reason: ")?.1));
    let causes: Vec<_> = message.split("{\"engineId\"").filter_map(first_cause).collect();
    if causes.is_empty() { vec![message] } else { causes }
}

pub(super) fn unsupported(graph: &Graph, reasons: &[String]) -> Error {
    let version = Version::loaded().map(|version| version.to_string()).unwrap_or_default();
    let mut text = format!("no engine of cuDNN {version} runs\n{graph}");
    for line in reasons.iter().flat_map(|reason| causes(reason)).map(|cause| format!("- {cause}\n"))
    {
        if !text.contains(&line) {
            text += &line;
        }
    }
    text.extend(cures(graph).into_iter().map(|cure| format!("try: {cure}\n")));
    Error::unsupported("the graph", text.trim_end())
}

fn cures(graph: &Graph) -> Vec<String> {
    let tensors = || {
        graph.values.iter().filter(|value| {
            matches!(value.storage, Storage::Input | Storage::Output) && value.indices.is_none()
        })
    };
    let named = |cure: &str, wrong: &dyn Fn(&ValueInfo) -> bool| {
        let names: Vec<_> = tensors()
            .filter(|value| value.spec.layout.len() > 1 && wrong(value))
            .map(|value| &*value.name)
            .collect();
        (!names.is_empty()).then(|| format!("make `{}` {cure}", names.join("`, `")))
    };
    let any = |holds: fn(&Node) -> bool| graph.nodes.iter().any(holds);
    let (fused, spatial) = (graph.nodes.len() > 1, any(|node| node.op.is_spatial()));
    let in_rows = any(|node| {
        matches!(
            node.op,
            Op::Matmul
                | Op::Norm(_)
                | Op::NormBackward(_)
                | Op::Attention(..)
                | Op::AttentionBackward(..)
        )
    });
    let row_bytes = |value: &ValueInfo| {
        let layout = &value.spec.layout;
        let innermost = layout.outer_to_inner().into_iter().rfind(|&axis| layout.dims()[axis] > 1);
        innermost.map_or(0, |axis| layout.dims()[axis] * value.spec.data_type.size())
    };
    let products = graph.nodes.iter().filter(|node| node.op.is_product()).count();
    let cures = [
        cudnn_sys::cudnn()
            .ok()
            .and_then(|installation| installation.nvrtc().err())
            .map(ToString::to_string),
        named("NHWC (`Layout::channels_last`), which fusions need", &|value| {
            (spatial || !in_rows)
                && value.spec.layout.rank() > 3
                && !value.spec.layout.follows(Format::ChannelsLast)
        }),
        named("packed, with no gaps", &|value| !value.spec.layout.is_dense()),
        named("16-byte aligned", &|value| value.spec.alignment < FULL_ALIGNMENT),
        named("a multiple of 16 bytes in the innermost dim", &|value| {
            row_bytes(value) % FULL_ALIGNMENT != 0
        }),
        named("f32 or narrower: only plain convolutions take f64", &|value| {
            value.spec.data_type == DataType::F64
        }),
        (products > 1).then(|| "give each convolution or matmul a graph of its own".into()),
        (fused && products <= 1).then(|| "split the graph".into()),
        Version::loaded()
            .is_ok_and(|version| version < Version::new(9, 19, 0))
            .then(|| "cuDNN 9.19 or later".into()),
        Some("the one-call operations, which copy and split as needed".into()),
    ];
    cures.into_iter().flatten().collect()
}
