//! Every function of cuDNN is wrapped and can be found in the docs by its C name, or is listed in
//! docs/support.md with the reason why not.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use googletest::prelude::*;

/// The names that follow `before`, which ends in their common start.
fn names(text: &str, before: &str) -> BTreeSet<String> {
    let rests = text
        .split(before)
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next());
    rests.map(|rest| format!("cudnn{rest}")).collect()
}

fn read_all(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| read_all(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

#[gtest]
fn every_function_is_wrapped_or_excused() {
    let read = |path| read_all(&Path::new(env!("CARGO_MANIFEST_DIR")).join(path));
    let (functions, source, support) = (
        names(&read("cudnn-sys/src/generated"), "fn cudnn"),
        read("cudnnxx"),
        read("docs/support.md"),
    );
    let wrapped = &names(&source, "alias = \"cudnn") & &functions;
    let table = support.split("## Functions that are not wrapped").nth(1).unwrap();
    let patterns: Vec<_> =
        table.split('`').filter(|pattern| pattern.starts_with("cudnn")).collect();
    let matches = |pattern: &str, name: &str| match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern,
    };
    let excused: BTreeSet<_> = functions
        .iter()
        .filter(|name| patterns.iter().any(|pattern| matches(pattern, name)))
        .cloned()
        .collect();

    expect_that!(functions.len(), gt(240));
    expect_that!(&(&functions - &wrapped) - &excused, is_empty(), "neither wrapped nor excused");
    expect_that!(&wrapped & &excused, is_empty(), "both wrapped and excused");
    expect_that!(
        &(&names(&source, "cudnn!(cudnn") - &wrapped),
        is_empty(),
        "called, but not to be found in the docs"
    );
    expect_that!(
        patterns.iter().find(|pattern| !excused.iter().any(|name| matches(pattern, name))),
        none()
    );
}
