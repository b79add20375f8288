//! The Rust half of the benchmark. `benches/run.py` runs it beside the peers.
//!
//! Usage: `bench FOLDER CASE`, where the folder is shared with the peers' scripts. Each result is a
//! line of JSON with a checksum, which `run.py` holds against the peers'.

mod bandwidth;
mod calls;
#[allow(dead_code)]
#[path = "../../examples/resnet/checkpoint.rs"]
mod checkpoint;
mod convolutions;
mod fusions;
mod layers;
mod measure;
#[path = "../../examples/resnet/model.rs"]
mod model;
mod models;
mod network;
mod operations;
mod raw;
mod serving;
mod trials;

use std::path::Path;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, case] = &arguments[..] else {
        bail!("run `scripts/bundle`, then `target/bundle/run bench`")
    };
    let folder = Path::new(folder);
    match case.split_once(':').unwrap_or((case, "")) {
        ("call", _) => calls::run(),
        ("convs53", _) => convolutions::run(),
        ("resnet50", _) => network::run(folder),
        ("start/resnet50", name) => network::start(folder, name),
        ("start/attention", name) => operations::start_attention(folder, name),
        ("attention", _) => operations::attention(),
        ("models", name) => models::run(name),
        ("tuned", name) => models::run_tuned(name),
        ("serve", _) => serving::run(),
        ("serve/llama", _) => serving::stream(),
        ("wide", _) => operations::wide(),
        ("bandwidth", _) => bandwidth::run(),
        ("fusions", _) => fusions::run(),
        ("trial", _) => trials::run(folder),
        _ => bail!("there is no case {case}"),
    }
}
