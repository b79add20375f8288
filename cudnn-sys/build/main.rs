//! Does nothing by default. `link` links cuDNN; `bindgen` generates bindings from its headers.

#[cfg(feature = "bindgen")]
mod generate;
#[path = "../src/search.rs"]
mod search;

use std::env;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build");
    if cfg!(any(feature = "link", feature = "bindgen")) {
        for variable in search::VARIABLES {
            println!("cargo::rerun-if-env-changed={variable}");
        }
    }
    if cfg!(feature = "link") {
        link();
    }
    #[cfg(feature = "bindgen")]
    generate::bindings()?;
    Ok(())
}

fn link() {
    // NVIDIA's wheels have no unversioned `libcudnn.so`, so the file is named in full.
    let file = match env::var_os("CARGO_CFG_WINDOWS") {
        Some(_) => "cudnn.lib",
        None => "libcudnn.so.9",
    };
    let mut directories = search::roots().flat_map(|(_, root)| search::library_directories(&root));
    if let Some(directory) = directories.find(|directory| directory.join(file).exists()) {
        println!("cargo::rustc-link-search=native={}", directory.display());
        println!("cargo::metadata=lib_dir={}", directory.display());
    }
    println!("cargo::rustc-link-lib=dylib:+verbatim={file}");
}
