//! Loading from broken installations, each in a process of its own.
#![cfg(target_os = "linux")]

use std::os::unix::fs::symlink;
use std::path::Path;

use cudnnxx::sys;
use googletest::prelude::*;
use tempfile::TempDir;

use crate::support::{child_scenario, run_child};

/// Links every file of the real installation into a new directory, but has `spoil` make the one
/// whose name contains `victim`.
fn installation(victim: &str, spoil: impl Fn(&Path)) -> TempDir {
    let directory = TempDir::new().unwrap();
    for file in sys::cudnn().unwrap().files() {
        let link = directory.path().join(file.file_name().unwrap());
        match file.file_name().unwrap().to_string_lossy().contains(victim) {
            true => spoil(&link),
            false => symlink(file, link).unwrap(),
        }
    }
    directory
}

/// What loading from `root` says in a new process, which must exit normally.
fn loading(root: &Path) -> String {
    let output = run_child(root.to_str().unwrap(), |_| {});
    expect_true!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn load_and_report(root: String) {
    match sys::cudnn_from(root) {
        Ok(installation) => {
            println!("loaded {:?}; NVRTC: {:?}", installation.files(), installation.nvrtc())
        }
        Err(error) => println!("{error}"),
    }
}

#[gtest]
fn each_missing_or_damaged_file_is_named() {
    child_scenario().map(load_and_report).unwrap_or_else(|| {
        for part in [
            "graph",
            "ops",
            "cnn",
            "adv",
            "engines_precompiled",
            "engines_runtime_compiled",
            "heuristic",
        ] {
            let report = loading(installation(&format!("cudnn_{part}."), |_| {}).path());
            expect_that!(report, contains_substring(format!("cannot use libcudnn_{part}.so.9")));
            expect_that!(report, contains_substring("pip install"));
        }
        for (library, wheel) in [
            ("cublasLt", "nvidia-cublas"),
            ("nvrtc", "nvidia-cuda-nvrtc"),
            ("nvrtc-builtins", "nvidia-cuda-nvrtc"),
        ] {
            let report = loading(
                installation(library, |file| std::fs::write(file, "not a library").unwrap()).path(),
            );
            expect_that!(
                report,
                all![contains_substring(format!("lib{library}.so")), contains_substring(wheel)]
            );
        }
    })
}

#[gtest]
fn cudnn_8_and_nothing_are_told_apart() {
    child_scenario().map(load_and_report).unwrap_or_else(|| {
        let directory = TempDir::new().unwrap();
        expect_that!(loading(directory.path()), contains_substring("no libcudnn.so.9"));
        std::fs::write(directory.path().join("libcudnn.so.8"), "").unwrap();
        expect_that!(loading(directory.path()), contains_substring("cuDNN 8, which is too old"));
    })
}

#[gtest]
fn all_parts_come_from_one_installation() -> cudnnxx::Result<()> {
    let loaded = sys::cudnn()?;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let real: Vec<_> = loaded.files().iter().map(|file| file.canonicalize().unwrap()).collect();
    let mapped =
        maps.lines().filter_map(|line| line.find('/').map(|start| Path::new(&line[start..])));
    for file in mapped.filter(|file| {
        file.file_name().unwrap_or_default().to_string_lossy().starts_with("libcudnn")
    }) {
        expect_that!(real, contains(eq(file)));
    }
    let other = installation("nothing", |_| {});
    expect_that!(
        sys::cudnn_from(other.path()).err().unwrap().to_string(),
        contains_substring("already uses")
    );
    Ok(())
}

#[gtest]
fn a_function_newer_than_the_library_is_an_error() -> cudnnxx::Result<()> {
    let cudnn = sys::cudnn()?;
    // SAFETY: the call has no preconditions.
    let result = unsafe { cudnn.cudnnSubquadraticOpsVersionCheck() };
    let has_it = cudnn.files().iter().any(|file| file.ends_with("libcudnn_ext.so.9"));
    expect_eq!(
        result.err().map(|missing| missing.name),
        (!has_it).then_some("cudnnSubquadraticOpsVersionCheck")
    );
    Ok(())
}

#[gtest]
fn the_installation_compiles_a_kernel_with_no_help_from_the_loaders_path() -> cudnnxx::Result<()> {
    if child_scenario().is_some() {
        expect_that!(cudnnxx::check_compiler((9, 0))?, gt(1000));
        // No NVRTC knows this GPU, so the code is PTX.
        expect_that!(cudnnxx::check_compiler((99, 0))?, gt(500));
    } else {
        let copy = installation("nothing", |_| {});
        crate::support::expect_success(&run_child("compile", |command| {
            command.env_remove("LD_LIBRARY_PATH").env("CUDNN_PATH", copy.path());
        }));
    }
    Ok(())
}

#[gtest]
fn a_cudnn_before_9_2_is_refused_by_name() {
    child_scenario().map(load_and_report).unwrap_or_else(|| {
        let old = installation("cudnn_graph.", |file| {
            let source = file.with_extension("c");
            std::fs::write(&source, "long cudnnGetVersion() { return 90100; } long cudnnGetCudartVersion() { return 12040; }").unwrap();
            assert!(std::process::Command::new("cc").args(["-shared", "-o"]).args([file, &source]).status().unwrap().success());
        });
        expect_that!(loading(old.path()), contains_substring("is 9.1.0, but 9.2 or later is needed"));
    })
}
