//! Where NVIDIA's libraries may be. Shared by the loader and the build script.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The variables that name an installation, in the order that they are tried.
pub const VARIABLES: [&str; 5] =
    ["CUDNN_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"];

/// Each variable that is set, with its directory.
pub fn roots() -> impl Iterator<Item = (&'static str, PathBuf)> {
    VARIABLES.into_iter().filter_map(|variable| {
        let root = env::var_os(variable).filter(|root| !root.is_empty())?;
        Some((variable, root.into()))
    })
}

/// The existing directories that may hold libraries under `root`: a toolkit, an unpacked archive,
/// a conda or virtual environment, or a `pip install --target` directory.
pub fn library_directories(root: &Path) -> Vec<PathBuf> {
    let pythons = children(&root.join("lib")).map(|python| python.join("site-packages"));
    let sites = [root.to_owned(), root.join("Lib/site-packages")].into_iter().chain(pythons);
    let wheels = sites.flat_map(|site| children(&site.join("nvidia")));
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let leaves =
        ["", "lib", "lib64", &multiarch, "bin", "bin/x64", "bin/x86_64", "lib/x64", "Library/bin"];
    std::iter::once(root.to_owned())
        .chain(wheels)
        .flat_map(|prefix| leaves.map(|leaf| prefix.join(leaf)))
        .filter(|directory| directory.is_dir())
        .collect()
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}
