//! Records the benchmark's twelve models for each GPU that has a profile. That plans every step
//! and compiles every generated kernel, in a child process whose GPU runs nothing.

#[allow(dead_code)]
#[path = "../../benches/bench/measure.rs"]
mod measure;
#[allow(dead_code)]
#[path = "../../benches/bench/models/mod.rs"]
mod models;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use cudnnxx::plan::{DeviceProfile, Executor};
use cudnnxx::{Cudnn, Options};

const ARCHITECTURES: [usize; 7] = [90, 75, 80, 86, 89, 100, 120];

fn main() -> Result<()> {
    if std::env::var_os("IDLE_GPU").is_some() {
        return record_all();
    }
    let library = concat!(env!("CARGO_TARGET_TMPDIR"), "/idle_gpu.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/idle_gpu.c");
    let built = Command::new("cc").args(["-shared", "-fPIC", "-o", library, source]).status()?;
    ensure!(built.success(), "{source} does not compile");
    for architecture in ARCHITECTURES {
        println!("sm_{architecture}");
        let status = Command::new(std::env::current_exe()?)
            .env("LD_PRELOAD", library)
            .env("IDLE_GPU", DeviceProfile::of_architecture(architecture)?.as_json())
            .status()?;
        ensure!(status.success(), "recording for sm_{architecture} ended with {status}");
    }
    Ok(())
}

fn record_all() -> Result<()> {
    // With a store, a run on another version of cuDNN need not compile the kernels again.
    let options = Options::new().plan_store(concat!(env!("CARGO_TARGET_TMPDIR"), "/plans"));
    let dnn = &Cudnn::new(0)?.with_options(options);
    let is_old = dnn.device().compute_capability()? < (8, 0);
    for (name, model) in models::MODELS {
        let (replay, _) = models::record(dnn, &Default::default(), model).context(name)?;
        let steps = replay.schedules().flat_map(|schedule| schedule.steps());
        let on_cudnn = steps.filter(|step| step.executor() == Executor::Cudnn).count();
        println!("  {name}: {} launches, {on_cudnn} on cuDNN", replay.launches());
        ensure!(replay.schedules().count() <= 2, "{name} is compiled in pieces");
        // Before Ampere there is no flash attention.
        let expected = match name.split('/').next() {
            Some("resnet50") => 53,
            Some("resnet50-train") => 3 * 53 - 1,
            Some("mobilenet") => 31,
            Some("unet3d") => 11,
            Some("convnext") => 4,
            Some("resblock") => 3,
            Some("whisper") => {
                if is_old {
                    2
                } else {
                    14
                }
            }
            Some("gpt2-train") if !is_old => 2,
            _ => 0,
        };
        ensure!(on_cudnn == expected, "{name} should have {expected} steps on cuDNN");
    }
    Ok(())
}
