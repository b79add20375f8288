//! Lets this package's tests and examples find the libraries that its features link.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_CFG_UNIX").is_none() {
        return Ok(());
    }
    if let Ok(directory) = env::var("DEP_CUDNNXX_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
    if env::var_os("CARGO_FEATURE_CUDA_RUNTIME").is_some()
        && let Some(runtime) = find_runtime()
    {
        // `cuda-runtime-sys` links `libcudart.so`, a name that NVIDIA's wheels do not have.
        let out = env::var("OUT_DIR")?;
        fs::copy(&runtime, Path::new(&out).join("libcudart.so"))?;
        println!("cargo::rustc-link-search=native={out}");
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", runtime.with_file_name("").display());
    }
    Ok(())
}

/// The CUDA runtime in a toolkit, a conda environment or a directory of NVIDIA's wheels.
fn find_runtime() -> Option<PathBuf> {
    let variables = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"];
    variables.iter().for_each(|variable| println!("cargo::rerun-if-env-changed={variable}"));
    let roots = variables
        .into_iter()
        .filter_map(env::var_os)
        .map(PathBuf::from)
        .chain(["/usr/local/cuda".into()]);
    let directories = roots.flat_map(|root| {
        ["lib64", "lib", "nvidia/cu13/lib", "nvidia/cuda_runtime/lib"].map(|lib| root.join(lib))
    });
    directories
        .flat_map(|directory| {
            ["libcudart.so.13", "libcudart.so.12"].map(|name| directory.join(name))
        })
        .find(|file| file.is_file())
}
