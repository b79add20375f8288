//! Lets this package's tests and examples find a linked cuDNN when they run.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let unix = env::var_os("CARGO_CFG_UNIX").is_some();
    if let (true, Ok(directory)) = (unix, env::var("DEP_CUDNNXX_LIB_DIR")) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
}
