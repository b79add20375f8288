//! Asks cuDNN which engines can run a graph, and keeps those that the options allow.

use std::ops::ControlFlow;

use cudnn_sys::*;

use super::allowed::Engines;
use super::compiled::Built;
use super::descriptor::{Builder, Descriptor};
use super::expand::Expanded;
use super::lower::lower;
use super::{Engine, Heuristic, Note, Options, exposure};
use crate::native::errata::{self, Erratum};
use crate::native::ffi::last_cudnn_message;
use crate::{DataType, Error, Graph, Handle, Result, Version};

/// The GPU that is planned for.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Device(&'a Handle),
    /// With its architecture.
    Profile(&'a Descriptor, usize),
}

/// An engine that the options allow, with the configuration that makes a plan of it.
pub(super) struct Candidate {
    pub engine: Engine,
    pub config: Descriptor,
}

/// A search for engines, which gathers the reasons why others were passed over.
pub(super) struct Search<'a> {
    target: Target<'a>,
    pub expanded: &'a Expanded<'a>,
    options: &'a Options,
    /// Whether TF32 is allowed, and cuDNN gets it right.
    tf32: bool,
    /// Those that the graph could meet, on some architectures or engines.
    errata: Vec<Erratum>,
    operations: Descriptor,
    reasons: Vec<String>,
}

impl<'a> Search<'a> {
    pub fn new(
        target: Target<'a>,
        expanded: &'a Expanded<'a>,
        options: &'a Options,
    ) -> Result<Self> {
        let operations = lower(expanded, options).and_then(|operations| match target {
            Target::Device(handle) => handle
                .with_raw(|raw| operations.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, raw)?.finalize()),
            Target::Profile(..) => operations.finalize(),
        });
        let operations = operations.map_err(|error| match is_refusal(&error) {
            true => unsupported(expanded.source, &[reason(error)]),
            false => error,
        })?;
        let graph = &expanded.graph;
        let convolutions =
            graph.nodes.iter().filter(|node| node.op.is_product() && node.op.is_spatial());
        let rank = convolutions.map(|node| graph.values[node.inputs[0].1].spec.layout.rank()).max();
        let tf32 = options.tf32 && errata::tf32_works(rank.unwrap_or(0))?;
        Ok(Self {
            target,
            expanded,
            options,
            tf32,
            errata: exposure::errata(expanded, options),
            operations,
            reasons: Vec::new(),
        })
    }

    /// A new search for the same graph, on another handle.
    pub fn on<'h>(&'h self, handle: &'h Handle) -> Result<Search<'h>> {
        Search::new(Target::Device(handle), self.expanded, self.options)
    }

    /// Shows `visit` the candidates, best first, until it breaks.
    fn run<B>(
        &mut self,
        mut visit: impl FnMut(&mut Self, Candidate) -> Result<ControlFlow<B>>,
    ) -> Result<Option<B>> {
        let modes: &[_] = match self.options.heuristic {
            Heuristic::Quick => &[CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK],
            Heuristic::Thorough => {
                &[CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK]
            }
        };
        let modes =
            &modes[..modes.len() - usize::from(self.expanded.engines == Engines::Recommended)];
        let mut seen = Vec::new();
        for &mode in modes {
            let configs = self.ask(mode);
            for config in self.excuse(configs)?.unwrap_or_default() {
                let Some(candidate) = self.admit(config)? else { continue };
                if seen.contains(&candidate.engine) {
                    continue;
                }
                seen.push(candidate.engine.clone());
                if let ControlFlow::Break(found) = visit(self, candidate)? {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// Every candidate, best first. There is at least one.
    pub fn all(&mut self) -> Result<Vec<Candidate>> {
        let mut candidates = Vec::new();
        self.run::<()>(|_, candidate| {
            candidates.push(candidate);
            Ok(ControlFlow::Continue(()))
        })?;
        if candidates.is_empty() { Err(self.failure()) } else { Ok(candidates) }
    }

    /// The engine of every candidate.
    pub fn engines(&mut self) -> Result<Vec<Engine>> {
        Ok(self.all()?.into_iter().map(|candidate| candidate.engine).collect())
    }

    /// Whether an engine is used without tuning or being asked for.
    fn is_default(&mut self, engine: &Engine) -> bool {
        let stalls =
            self.expanded.engines != Engines::Compiling && engine.has(Note::RuntimeCompilation);
        if stalls {
            self.remember("engines that compile for each shape need `Options::tuning`".into());
        }
        !stalls
    }

    /// The engine that [`first`](Self::first) tries first.
    pub fn preferred(&mut self) -> Result<Engine> {
        let found = self.run(|search, candidate| match search.is_default(&candidate.engine) {
            true => Ok(ControlFlow::Break(candidate.engine)),
            false => Ok(ControlFlow::Continue(())),
        });
        found?.ok_or_else(|| self.failure())
    }

    /// The plan of the best default candidate that gives one.
    pub fn first(&mut self, handle: &Handle) -> Result<Built> {
        let found = self.run(|search, candidate| {
            let built =
                search.is_default(&candidate.engine).then(|| search.build(handle, &candidate));
            Ok(built.transpose()?.flatten().map_or(ControlFlow::Continue(()), ControlFlow::Break))
        });
        found?.ok_or_else(|| self.failure())
    }

    /// The candidate's plan, unless cuDNN or the options refuse it.
    pub fn build(&mut self, handle: &Handle, candidate: &Candidate) -> Result<Option<Built>> {
        Ok(self.excuse(Built::new(handle, candidate))?.filter(|built| self.allows(&built.engine)))
    }

    /// The plan with the index and knobs of `engine`, unless cuDNN or the options refuse it.
    pub fn build_like(&mut self, handle: &Handle, engine: &Engine) -> Result<Option<Built>> {
        self.configure(engine)?.map_or(Ok(None), |candidate| self.build(handle, &candidate))
    }

    fn configure(&mut self, engine: &Engine) -> Result<Option<Candidate>> {
        let choice = |&(knob, value): &(u32, i64)| {
            Builder::new(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)?
                .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, cudnnBackendKnobType_t(knob))?
                .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value)?
                .finalize()
        };
        let config = self.locked(|| {
            let config = Builder::new(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)?
                .link(CUDNN_ATTR_ENGINECFG_ENGINE, &self.engine(engine.index)?)?;
            match engine.knobs.iter().map(choice).collect::<Result<Vec<_>>>()? {
                choices if choices.is_empty() => config.finalize(),
                choices => config.link_all(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, &choices)?.finalize(),
            }
        });
        self.excuse(config)?.map_or(Ok(None), |config| self.admit(config))
    }

    /// Each knob of an engine, with the values that it takes.
    pub fn knob_ranges(&self, index: i64) -> Result<Vec<(u32, Vec<i64>)>> {
        const MAX_VALUES: usize = 128;
        let knobs = self.locked(|| {
            self.engine(index)?
                .children(CUDNN_ATTR_ENGINE_KNOB_INFO, CUDNN_BACKEND_KNOB_INFO_DESCRIPTOR)
        })?;
        let range = |knob: &Descriptor| {
            let values = knob.get::<i64>(CUDNN_ATTR_KNOB_INFO_MINIMUM_VALUE)?
                ..=knob.get(CUDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE)?;
            let step =
                crate::data::sizes::widen(knob.get::<i64>(CUDNN_ATTR_KNOB_INFO_STRIDE)?.max(1))?;
            Ok((
                knob.get::<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_INFO_TYPE)?.0,
                values.step_by(step).take(MAX_VALUES).collect(),
            ))
        };
        knobs.iter().map(range).collect()
    }

    fn engine(&self, index: i64) -> Result<Descriptor> {
        Builder::new(CUDNN_BACKEND_ENGINE_DESCRIPTOR)?
            .link(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, &self.operations)?
            .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index)?
            .finalize()
    }

    /// Runs `body`, whose descriptors use the handle if there is one.
    fn locked<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.target {
            Target::Device(handle) => handle.with_raw(|_| body()),
            Target::Profile(..) => body(),
        }
    }

    /// The error for a search that found nothing.
    pub fn failure(&self) -> Error {
        unsupported(self.expanded.source, &self.reasons)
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
            Target::Profile(profile, _) => {
                results(query.link(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, profile)?)?
            }
        };
        // The heuristic leaves its reasons for passing engines over, which a later error would inherit.
        let message = last_cudnn_message();
        if configs.is_empty() { Err(Error::unsupported("plan", message)) } else { Ok(configs) }
    }

    /// The configuration as a candidate, unless the options rule it out.
    fn admit(&mut self, config: Descriptor) -> Result<Option<Candidate>> {
        let engine = self.locked(|| Engine::describe(&config));
        let Some(engine) = self.excuse(engine)? else { return Ok(None) };
        Ok(self.allows(&engine).then_some(Candidate { engine, config }))
    }

    fn allows(&mut self, engine: &Engine) -> bool {
        self.objection(engine).map(|objection| self.remember(objection.into())).is_none()
    }

    fn objection(&self, engine: &Engine) -> Option<&'static str> {
        let (options, graph) = (self.options, &self.expanded.graph);
        let mut products = graph.nodes.iter().filter(|node| node.op.is_product());
        let multiplies_f32 = !self.expanded.verbatim
            && products.any(|node| graph.values[node.inputs[0].1].spec.data_type == DataType::F32);
        // Every matmul engine rounds, whatever its notes say.
        let has_matmul = graph.nodes.iter().any(|node| node.op == crate::graph::Op::Matmul);
        let architecture = match self.target {
            Target::Device(handle) => handle.device().architecture(),
            Target::Profile(_, architecture) => architecture,
        };
        let objections = [
            (
                self.errata
                    .iter()
                    .any(|erratum| erratum.applies_on(architecture, Some(engine.index))),
                "engines with a known fault on this GPU are not used",
            ),
            (
                multiplies_f32 && !self.tf32 && (has_matmul || engine.has(Note::TensorCore)),
                "engines that round f32 to TF32 need `Options::tf32`",
            ),
            (
                multiplies_f32 && engine.has(Note::DownConvertsInputs),
                "engines that narrow f32 inputs are not used",
            ),
            (
                !options.narrow_sums && engine.has(Note::ReducedPrecisionReduction),
                "engines that narrow partial sums need `Options::narrow_sums`",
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

/// Our own reasons come first, and then cuDNN's.
fn unsupported(graph: &Graph, reasons: &[String]) -> Error {
    let tensors: Vec<_> = graph.ports.iter().map(|&id| graph.spec(id).to_string()).collect();
    let version = Version::loaded().map(|version| version.to_string()).unwrap_or_default();
    let mut text = format!("no engine of cuDNN {version} takes {}", tensors.join("; "));
    let (ours, theirs): (Vec<_>, Vec<_>) =
        reasons.iter().partition(|reason| reason.contains("`Options::"));
    for line in ours
        .into_iter()
        .chain(theirs)
        .flat_map(|reason| causes(reason))
        .map(|cause| format!("\n- {cause}"))
    {
        if !text.contains(&line) {
            text += &line;
        }
    }
    Error::unsupported(graph.nodes[0].op.name(), text)
}

/// The causes in one of cuDNN's messages, which for each engine has a line of JSON, the cause, and
/// then the calls that passed it on.
fn causes(message: &str) -> Vec<&str> {
    let first_cause = |part| str::lines(part).find_map(|line| Some(line.split_once("Reason: ")?.1));
    let causes: Vec<_> = message.split("{\"engineId\"").filter_map(first_cause).collect();
    if causes.is_empty() { vec![message] } else { causes }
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
