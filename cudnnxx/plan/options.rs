//! What engines are acceptable, and how one is chosen.

/// Which of cuDNN's heuristics ranks the engines. Its fallback list is tried after either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Heuristic {
    /// Mode A: answers in a few milliseconds.
    #[default]
    Quick,
    /// Mode B: slower, and ranks better.
    Thorough,
}

/// Limits on the engines that plans and one-call operations may use.
///
/// The defaults are exact: `f32` is not rounded to TF32, and sums are not narrowed.
///
/// ```
/// let options = cudnnxx::Options::new().deterministic(true).workspace_limit(64 << 20);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub(crate) tf32: bool,
    pub(crate) deterministic: bool,
    pub(crate) runtime_compilation: bool,
    pub(crate) workspace_limit: usize,
    pub(crate) denied_engines: Vec<i64>,
    pub(crate) heuristic: Heuristic,
}

impl Options {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            tf32: false,
            deterministic: false,
            runtime_compilation: true,
            workspace_limit: usize::MAX,
            denied_engines: Vec::new(),
            heuristic: Heuristic::Quick,
        }
    }

    /// Lets `f32` products run on tensor cores, which round their inputs to 10 bits. Off by default.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Uses only engines that give the same bits on every run. Off by default.
    pub fn deterministic(self, deterministic: bool) -> Self {
        Self { deterministic, ..self }
    }

    /// Allows engines that compile a kernel while planning, as most fusions do. On by default.
    pub fn runtime_compilation(self, runtime_compilation: bool) -> Self {
        Self { runtime_compilation, ..self }
    }

    /// Uses only engines that need at most this many bytes of workspace. No limit by default.
    pub fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: bytes, ..self }
    }

    /// Never uses engines of this [`index`](super::Engine::index).
    pub fn deny_engine(mut self, index: i64) -> Self {
        self.denied_engines.push(index);
        self
    }

    /// Chooses the heuristic.
    pub fn heuristic(self, heuristic: Heuristic) -> Self {
        Self { heuristic, ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
