//! Explains why no engine runs a graph.

use cudnn_sys::cudnn;

use crate::{Error, Graph, Version};

pub(super) fn unsupported(graph: &Graph, reasons: &[String]) -> Error {
    let version = Version::loaded().map(|version| version.to_string()).unwrap_or_default();
    let mut text = format!("no engine of cuDNN {version} runs\n{graph}");
    let nvrtc = cudnn().ok().and_then(|installation| installation.nvrtc().err());
    for line in reasons.iter().cloned().chain(nvrtc.map(ToString::to_string)) {
        text += &format!("- {line}\n");
    }
    Error::unsupported("the graph", text.trim_end())
}
