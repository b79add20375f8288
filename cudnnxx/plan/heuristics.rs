//! Asks cuDNN which engines can run a graph, and keeps those that the options allow.

use std::ops::ControlFlow;

use cudnn_sys::*;

use super::backend::{Builder, Descriptor};
use super::lower::lower;
use super::refusal::unsupported;
use super::{Engine, Heuristic, Note, Options};
use crate::ffi::last_cudnn_message;
use crate::{DataType, Error, Graph, Handle, Result};

/// The GPU that is planned for.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Device(&'a Handle),
    Profile(&'a Descriptor),
}

/// An engine that the options allow, with the configuration that makes a plan of it.
pub(super) struct Candidate {
    pub engine: Engine,
    pub config: Descriptor,
}

/// A search for engines, which gathers the reasons why others were passed over.
pub(super) struct Search<'a> {
    target: Target<'a>,
    graph: &'a Graph,
    options: &'a Options,
    operations: Descriptor,
    reasons: Vec<String>,
}

impl<'a> Search<'a> {
    pub fn new(target: Target<'a>, graph: &'a Graph, options: &'a Options) -> Result<Self> {
        let operations = lower(graph).and_then(|operations| match target {
            Target::Device(handle) => handle
                .with_raw(|raw| operations.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, raw)?.finalize()),
            Target::Profile(_) => operations.finalize(),
        });
        let operations = operations.map_err(|error| match is_refusal(&error) {
            true => unsupported(graph, &[reason(error)]),
            false => error,
        })?;
        Ok(Self { target, graph, options, operations, reasons: Vec::new() })
    }

    /// Shows `visit` the candidates, best first, until it breaks. It may refuse one with an error.
    pub fn run<B>(
        &mut self,
        mut visit: impl FnMut(Candidate) -> Result<ControlFlow<B>>,
    ) -> Result<Option<B>> {
        let modes: &[_] = match self.options.heuristic {
            Heuristic::Quick => &[CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK],
            Heuristic::Thorough => {
                &[CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK]
            }
        };
        let mut seen = Vec::new();
        for &mode in modes {
            let configs = self.ask(mode);
            for config in self.excuse(configs)?.unwrap_or_default() {
                let Some(candidate) = self.admit(config)? else { continue };
                if seen.contains(&candidate.engine) {
                    continue;
                }
                seen.push(candidate.engine.clone());
                if let Some(ControlFlow::Break(found)) = self.excuse(visit(candidate))? {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// Every candidate, best first. There is at least one.
    pub fn all(&mut self) -> Result<Vec<Candidate>> {
        let mut candidates = Vec::new();
        self.run::<()>(|candidate| {
            candidates.push(candidate);
            Ok(ControlFlow::Continue(()))
        })?;
        if candidates.is_empty() { Err(self.failure()) } else { Ok(candidates) }
    }

    /// The error for a search that found nothing.
    pub fn failure(&self) -> Error {
        unsupported(self.graph, &self.reasons)
    }

    fn ask(&self, mode: cudnnBackendHeurMode_t) -> Result<Vec<Descriptor>> {
        let query = Builder::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
            .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &self.operations)?
            .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)?;
        let results = |query: Builder| {
            query
                .finalize()?
                .children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
        };
        let configs = match self.target {
            Target::Device(handle) => handle.with_raw(|_| results(query))?,
            Target::Profile(profile) => {
                results(query.link(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, profile)?)?
            }
        };
        // The heuristic leaves its reasons for passing engines over, which a later error would inherit.
        let message = last_cudnn_message();
        if configs.is_empty() { Err(Error::unsupported("plan", message)) } else { Ok(configs) }
    }

    /// The configuration as a candidate, unless the options rule it out.
    pub fn admit(&mut self, config: Descriptor) -> Result<Option<Candidate>> {
        let engine = match self.target {
            Target::Device(handle) => handle.with_raw(|_| Engine::describe(&config)),
            Target::Profile(_) => Engine::describe(&config),
        };
        let Some(engine) = self.excuse(engine)? else { return Ok(None) };
        Ok(match self.objection(&engine) {
            Some(objection) => {
                self.remember(objection.into());
                None
            }
            None => Some(Candidate { engine, config }),
        })
    }

    fn objection(&self, engine: &Engine) -> Option<&'static str> {
        let Self { options, graph, .. } = self;
        let mut products = graph.nodes.iter().filter(|node| node.op.is_product());
        let multiplies_f32 =
            products.any(|node| graph.values[node.inputs[0].1].spec.data_type == DataType::F32);
        let objections = [
            (
                multiplies_f32 && !options.tf32 && engine.has(Note::TensorCore),
                "engines that round f32 to TF32 need `Options::tf32`",
            ),
            (
                multiplies_f32 && engine.has(Note::DownConvertsInputs),
                "engines that narrow f32 inputs are not used",
            ),
            (
                engine.has(Note::ReducedPrecisionReduction),
                "engines that narrow partial sums are not used",
            ),
            (engine.has(Note::NeedsReordering), "engines that need reordered filters are not used"),
            (
                options.deterministic && engine.has(Note::Nondeterministic),
                "`Options::deterministic` rules engines out",
            ),
            (
                !options.runtime_compilation && engine.has(Note::RuntimeCompilation),
                "`Options::runtime_compilation` rules engines out",
            ),
            (
                engine.workspace_size > options.workspace_limit,
                "`Options::workspace_limit` rules engines out",
            ),
            (
                options.denied_engines.contains(&engine.index),
                "`Options::deny_engine` rules engines out",
            ),
        ];
        objections.into_iter().find_map(|(holds, objection)| holds.then_some(objection))
    }

    /// Turns cuDNN's refusal into a remembered reason. Other errors end the search.
    pub fn excuse<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if is_refusal(&error) => {
                self.remember(reason(error));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn remember(&mut self, reason: String) {
        if !reason.is_empty() && !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }
}

/// While planning, cuDNN also refuses by "bad parameter" and by a failure to compile.
fn is_refusal(error: &Error) -> bool {
    match error {
        Error::Cudnn { status, .. } => [CUDNN_STATUS_BAD_PARAM.0, CUDNN_STATUS_INTERNAL_ERROR.0]
            .contains(&(status / 1000 * 1000)),
        other => other.is_unsupported(),
    }
}

fn reason(error: Error) -> String {
    match error {
        Error::Unsupported { reason, .. } | Error::Cudnn { message: reason, .. } => reason,
        other => other.to_string(),
    }
}
