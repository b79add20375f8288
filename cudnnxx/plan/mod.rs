//! From a [`Graph`](crate::Graph) to an engine that runs it.
//!
//! [`Cudnn::plan`](crate::Cudnn::plan) gives a [`Plan`] to launch. A [`DeviceProfile`] answers,
//! on a machine with no GPU, whether a graph would run on one.
//!
//! ```
//! use cudnnxx::plan::DeviceProfile;
//! use cudnnxx::{Convolution, Graph, Layout, Options, TensorSpec, f16};
//!
//! let mut g = Graph::new();
//! let x = g.input_spec::<f16>("x", TensorSpec::new::<f16>(Layout::nhwc([8, 64, 56, 56])?))?;
//! let w = g.input_spec::<f16>("w", TensorSpec::new::<f16>(Layout::nhwc([64, 64, 3, 3])?))?;
//! let y = g.conv(&Convolution::new(), x, w)?;
//! g.output::<f16>("y", y)?;
//! for engine in DeviceProfile::h100()?.engines(&g, &Options::new())? {
//!     println!("{engine}");
//! }
//! # Ok::<(), cudnnxx::Error>(())
//! ```

mod backend;
mod bind;
mod compiled;
mod engine;
mod expand;
#[cfg(test)]
mod golden;
mod heuristics;
mod kernels;
mod lower;
mod options;
mod planner;
mod profile;
mod refusal;
mod store;
mod tune;

pub use bind::{Bindings, Plan};
pub(crate) use compiled::{Compiled, port};
pub use engine::{Engine, Note};
pub(crate) use expand::{check_whole, is_addressable};
pub use options::{Heuristic, Options, Tuning};
pub use planner::PlanStatistics;
pub(crate) use planner::Planner;
pub use profile::DeviceProfile;

/// How many kernels to compile at once.
fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
