//! From a [`Graph`](crate::Graph) to the steps that run it.
//!
//! [`Cudnn::plan`](crate::Cudnn::plan) gives a [`Plan`] to launch. A [`DeviceProfile`] gives the
//! same [`Schedule`] on a machine with no GPU.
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
//! let schedule = DeviceProfile::h100()?.schedule(&g, &Options::new())?;
//! assert_eq!(schedule.steps().len(), 1);
//! println!("{schedule}");
//! # Ok::<(), cudnnxx::Error>(())
//! ```

mod bind;
#[cfg(test)]
mod golden;
mod profile;

pub use bind::{Bindings, Plan};
pub use profile::DeviceProfile;

pub use crate::backend::cudnn::{Engine, Note};
pub use crate::backend::options::{Heuristic, Options, Tuning};
pub use crate::backend::{Executor, PlanStatistics};
pub use crate::schedule::{Schedule, Step};
