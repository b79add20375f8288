//! Convolutions and flash attention on cuDNN's graph API.
//!
//! A region is admitted by the allow-list, expanded into the operations that cuDNN's engines match,
//! and lowered to descriptors. An engine for it then comes from a store, a heuristic or tuning.

pub(crate) mod allowed;
mod compiled;
mod descriptor;
mod engine;
mod expand;
mod exposure;
mod heuristics;
mod lower;
mod planner;
mod profile;
mod stored;
mod tune;

pub use engine::{Engine, Note};
pub(crate) use planner::Planner;
pub(crate) use profile::Profile;
#[cfg(test)]
pub(crate) use stored::file_name_for;

use super::PlanStatistics;
use super::options::{Heuristic, Options, Tuning};
