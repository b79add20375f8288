//! Says what is installed or missing, and checks the GPU's results.
#![forbid(unsafe_code)]

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use cudnnxx::cuda::Device;
use cudnnxx::{Activation, Cudnn, Layout, Result, Tensor, Version, sys};

/// `println!`, but a closed pipe is no reason to panic.
macro_rules! say {
    ($($text:tt)*) => { drop(writeln!(std::io::stdout(), $($text)*)) };
}

mod checks;

/// Prints the driver, the GPUs and each part of cuDNN, or what is missing and how to get it.
#[derive(Parser)]
struct Arguments {
    /// Also checks every kind of kernel on GPU 0 against a reference, and prints a report
    #[arg(long)]
    check: bool,
    /// Runs nothing but the check of this number
    #[arg(long, value_name = "NUMBER", conflicts_with = "check")]
    only: Option<usize>,
}

fn library() -> Result<()> {
    let (installation, (major, minor)) = (sys::cudnn()?, Version::built_for_cuda()?);
    say!(
        "cuDNN {}, built for CUDA {major}.{minor}. Its parts, which all have that version, and what they use:",
        Version::loaded()?
    );
    installation.files().iter().for_each(|file| say!("  {}", file.display()));
    say!("NVRTC compiles a kernel, to {} bytes.", cudnnxx::check_compiler((8, 0))?);
    Ok(())
}

fn gpus() -> Result<()> {
    let (count, (major, minor)) = (Device::count()?, Device::driver_version()?);
    say!("The driver supports CUDA {major}.{minor}.");
    for device in (0..count.max(1)).map(Device::new) {
        let device = device?;
        let ((major, minor), memory) = (device.compute_capability()?, device.memory_usage()?);
        say!(
            "  {device:?}: {}, compute capability {major}.{minor}, {} of {} MiB free",
            device.name()?,
            memory.free >> 20,
            memory.total >> 20
        );
    }
    Ok(())
}

/// GELU's kernel is compiled at run time, so it needs every part.
fn launch() -> Result<()> {
    let dnn = Cudnn::new(0)?;
    let x = Tensor::from_host(&dnn, Layout::packed([1])?, &[1f32])?;
    let mut y = Tensor::zeros(&dnn, *x.layout())?;
    dnn.activation(Activation::Gelu, &x, &mut y)?;
    say!("On GPU 0, GELU(1) is {:.4}. It should be 0.8413.", y.to_host()?[0]);
    Ok(())
}

fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::parse();
    if let Some(number) = arguments.only {
        return Ok(ExitCode::from(u8::from(!checks::run_one(number)?)));
    }
    say!(
        "cudnnxx {}, on {} {}.",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::OS,
        std::env::consts::ARCH
    );
    let mut problems: Vec<_> = [library(), gpus()].into_iter().filter_map(Result::err).collect();
    if problems.is_empty() {
        problems.extend(launch().err());
    }
    problems.iter().for_each(|problem| say!("Problem: {problem}"));
    let passes = problems.is_empty()
        && (!arguments.check || checks::run_all(Device::new(0)?.memory_usage()?.free)?);
    Ok(ExitCode::from(u8::from(!passes)))
}
