//! What engines are acceptable, and how one is chosen.

use std::path::PathBuf;
use std::time::Duration;

/// Which of cuDNN's heuristics ranks the engines. Its fallback list is tried after either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Heuristic {
    /// Mode A: answers in a few milliseconds.
    #[default]
    Quick,
    /// Mode B: slower, and ranks better.
    Thorough,
}

/// How hard to look for the fastest engine, by timing them on scratch tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Tuning {
    pub(crate) budget: Duration,
    pub(crate) knobs: bool,
    pub(crate) host_cost: bool,
}

impl Tuning {
    /// Times the engines that the heuristic offers. It starts on none once `budget` has passed
    /// since the first was timed. The budget is for each graph.
    pub const fn within(budget: Duration) -> Self {
        Self { budget, knobs: false, host_cost: false }
    }

    /// Then also tries other settings of the most promising engine. Those that need compiling take
    /// about half a second each, on a thread per core.
    pub const fn with_knobs(self) -> Self {
        Self { knobs: true, ..self }
    }

    /// Also counts the time that a launch takes on the host, which differs between engines by
    /// several microseconds. Use it for small problems that will not be replayed.
    pub const fn with_host_cost(self) -> Self {
        Self { host_cost: true, ..self }
    }
}

/// Limits on the engines that plans and one-call operations may use.
///
/// The defaults are exact: `f32` is not rounded to TF32, and sums are not narrowed.
///
/// ```
/// let options = cudnnxx::Options::new().deterministic(true).workspace_limit(64 << 20);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Options {
    pub(crate) tf32: bool,
    pub(crate) narrow_sums: bool,
    pub(crate) deterministic: bool,
    pub(crate) runtime_compilation: bool,
    pub(crate) workspace_limit: usize,
    pub(crate) denied_engines: Vec<i64>,
    pub(crate) denied_rows: Vec<String>,
    pub(crate) heuristic: Heuristic,
    pub(crate) tuning: Option<Tuning>,
    pub(crate) store: Option<PathBuf>,
}

impl Options {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            tf32: false,
            narrow_sums: false,
            deterministic: false,
            runtime_compilation: true,
            workspace_limit: usize::MAX,
            denied_engines: Vec::new(),
            denied_rows: Vec::new(),
            heuristic: Heuristic::Quick,
            tuning: None,
            store: None,
        }
    }

    /// Lets `f32` products run on tensor cores, which round their inputs to 10 bits. Off by default.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Lets engines keep partial sums in the output's 16-bit type, as PyTorch does. The fastest
    /// kernel for a first layer on RGB images is one of them. Off by default.
    pub fn narrow_sums(self, narrow_sums: bool) -> Self {
        Self { narrow_sums, ..self }
    }

    /// Uses only engines that give the same bits on every run. Off by default.
    pub fn deterministic(self, deterministic: bool) -> Self {
        Self { deterministic, ..self }
    }

    /// Allows cuDNN's engines that compile a kernel for each shape. On by default.
    ///
    /// Flash attention needs them. Generated kernels are compiled whatever this says.
    pub fn runtime_compilation(self, runtime_compilation: bool) -> Self {
        Self { runtime_compilation, ..self }
    }

    /// Uses only engines that need at most this many bytes of workspace. No limit by default.
    pub fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: bytes, ..self }
    }

    /// Never uses engines of this [`index`](crate::plan::Engine::index).
    pub fn deny_engine(mut self, index: i64) -> Self {
        self.denied_engines.push(index);
        self
    }

    /// Keeps from cuDNN the patterns of the allow-list's row with this name. They run another way.
    ///
    /// A [check](crate::check) that fails gives the name. Planning fails if no row has it.
    pub fn deny_row(mut self, name: impl Into<String>) -> Self {
        self.denied_rows.push(name.into());
        self
    }

    /// Chooses the heuristic.
    pub fn heuristic(self, heuristic: Heuristic) -> Self {
        Self { heuristic, ..self }
    }

    /// Chooses cuDNN's engines by timing them. Attention with lengths is not timed.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning: Some(tuning), ..self }
    }

    /// Keeps cuDNN's plans and generated code in this directory,
    /// so that later processes skip choosing and compiling them.
    ///
    /// Plans hold GPU code, so the directory is created for its owner alone. If it cannot be read
    /// or written, that is logged and planning goes on without it. It is not used on Windows.
    pub fn plan_store(self, directory: impl Into<PathBuf>) -> Self {
        Self { store: Some(directory.into()), ..self }
    }

    /// The part of a stored plan's key that says how it was chosen. Naming every field here keeps
    /// a new one from being missed.
    pub(crate) fn fingerprint(&self) -> String {
        let Self {
            tf32,
            narrow_sums,
            deterministic,
            runtime_compilation,
            workspace_limit,
            denied_engines,
            heuristic,
            tuning,
            denied_rows: _,
            store: _,
        } = self;
        let thorough = *heuristic == Heuristic::Thorough;
        let tuning = tuning.map_or("no".into(), |Tuning { budget, knobs, host_cost }| {
            format!("{},{knobs},{host_cost}", budget.as_nanos())
        });
        let denied: String = denied_engines.iter().map(|index| format!("{index},")).collect();
        format!(
            "tf32={tf32} narrow={narrow_sums} deterministic={deterministic} compile={runtime_compilation} \
             workspace={workspace_limit} denied={denied} thorough={thorough} tuning={tuning}"
        )
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
