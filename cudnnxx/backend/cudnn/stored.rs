//! cuDNN's plans in the plan store.

use sha2::{Digest, Sha256};

use super::compiled::Built;
use super::expand::Expanded;
use super::lower::lower;
use super::{Engine, Options};
use crate::backend::store::{Entry, Key};
use crate::{Error, Handle, Result, Version};

pub(super) fn load(handle: &Handle, expanded: &Expanded<'_>, options: &Options) -> Option<Built> {
    // Format 1 has a field for an option that is gone, and that these plans never depended on.
    [false, true].into_iter().find_map(|kernel_cache| {
        entry(handle, expanded, options, kernel_cache)?.load(|body| {
            let mut lines = body.splitn(2, |&byte| byte == b'\n');
            let engine = Engine::from_json(lines.next().unwrap_or_default()).map_err(damaged)?;
            Built::restore(handle, &engine, lines.next().unwrap_or_default())
        })
    })
}

pub(super) fn save(handle: &Handle, expanded: &Expanded<'_>, options: &Options, built: &Built) {
    if let Some(entry) = entry(handle, expanded, options, false) {
        entry.save(|| {
            Ok([built.engine.to_json().map_err(damaged)?, vec![b'\n'], built.serialize()?].concat())
        });
    }
}

fn damaged(error: serde_json::Error) -> Error {
    Error::invalid("plan store", error)
}

/// None without a store, or for a graph that cannot be lowered.
fn entry(
    handle: &Handle,
    expanded: &Expanded<'_>,
    options: &Options,
    kernel_cache: bool,
) -> Option<Entry> {
    let store = options.store.as_ref()?;
    Some(Entry::of_plan(store, key(expanded, &setting(handle).ok()?, options, kernel_cache).ok()?))
}

/// The part of a key that names the cuDNN and the GPU.
fn setting(handle: &Handle) -> Result<String> {
    let device = handle.device();
    let (major, minor) = device.compute_capability()?;
    Ok(format!(
        "cudnn={} cuda={} gpu={} sm={major}.{minor}x{}",
        Version::loaded()?,
        cudnn_sys::cudnn()?.cuda_major(),
        device.name()?,
        device.processors(),
    ))
}

fn key(
    expanded: &Expanded<'_>,
    setting: &str,
    options: &Options,
    kernel_cache: bool,
) -> Result<Key> {
    let context = format!("{setting} {} kernel_cache={kernel_cache}", options.fingerprint());
    Ok(Sha256::new()
        .chain_update(lower(expanded, options)?.digest())
        .chain_update(context)
        .finalize()
        .into())
}

/// The name of the file that a region's plan has in a store.
#[cfg(test)]
pub(crate) fn file_name_for(
    graph: &crate::Graph,
    setting: &str,
    options: &Options,
) -> Result<String> {
    let expanded = super::expand::expand(super::allowed::Admitted::new(graph)?, options)?;
    Ok(Entry::of_plan("".as_ref(), key(&expanded, setting, options, false)?).file_name())
}
