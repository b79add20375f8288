//! One direction of a convolution on given layouts, whatever the element type.

use std::ffi::c_uint;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use cudnn_sys as sys;

use super::{Algorithm, Candidate, MathType, RawConvolution};
use crate::descriptor::filter::RawFilter;
use crate::descriptor::route::{Factors, Route};
use crate::descriptor::tensor::RawTensor;
use crate::launch::kernel::{Kernel, Port};
use crate::layout::common_format;
use crate::native::errata;
use crate::native::ffi::cudnn;
use crate::params::Direction;
use crate::{Convolution, DataType, Error, Format, Handle, Layout, Result, TensorSpec};

/// More than any direction's count of results.
const MAX_RESULTS: usize = 32;

/// It has descriptors of its own, because all three must be presented in one format.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(super) direction: Direction,
    /// The two inputs and the output.
    pub(super) specs: [TensorSpec; 3],
    pub(super) format: Format,
    pub(super) x: RawTensor,
    pub(super) w: RawFilter,
    pub(super) y: RawTensor,
    pub(super) convolution: RawConvolution,
}

impl Problem {
    pub fn new(
        convolution: &Convolution,
        direction: Direction,
        data_type: DataType,
        math: MathType,
        layouts @ [x, w, y]: [&Layout; 3],
    ) -> Result<Arc<Self>> {
        convolution.check(direction, layouts)?;
        errata::check_convolution(data_type, layouts)?;
        let format = common_format(layouts);
        Ok(Arc::new(Self {
            direction,
            specs: direction.arrange(layouts).map(|layout| TensorSpec::of(data_type, *layout)),
            format,
            x: RawTensor::new(data_type, &x.lifted()?, format)?,
            w: RawFilter::new(data_type, w, format)?,
            y: RawTensor::new(data_type, &y.lifted()?, format)?,
            convolution: RawConvolution::new(convolution, x.rank() - 2, data_type, math)?,
        }))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.specs.iter().any(|spec| spec.layout.is_empty())
    }

    /// The algorithms that work, best first: by cuDNN's heuristic, or timed on its own buffers.
    pub fn candidates(&self, handle: &Handle, timed: bool) -> Result<Vec<Candidate>> {
        let known = Algorithm::all(self.direction);
        if self.is_empty() {
            let candidate = |&algorithm| Candidate {
                algorithm,
                workspace_size: 0,
                deterministic: true,
                time: None,
            };
            return Ok(known.iter().map(candidate).collect());
        }
        let (x, w, y, c) =
            (self.x.as_raw(), self.w.as_raw(), self.y.as_raw(), self.convolution.as_raw());
        macro_rules! rank {
            ($result:ident, $heuristic:ident, $search:ident, $($descriptor:ident),*) => {
                // SAFETY: the results are plain numbers, and cuDNN fills at most those asked for.
                handle.with_raw(|raw| unsafe {
                    let mut results: [sys::$result; MAX_RESULTS] = mem::zeroed();
                    let (mut count, asked, out) = (0, MAX_RESULTS as _, results.as_mut_ptr());
                    match timed {
                        true => cudnn!($search(raw, $($descriptor),*, asked, &mut count, out))?,
                        false => cudnn!($heuristic(raw, $($descriptor),*, asked, &mut count, out))?,
                    }
                    let found = results.iter().zip(0..count).map(|(result, _)| result);
                    let working = found.filter(|result| result.status == sys::CUDNN_STATUS_SUCCESS);
                    Ok(working.map(|result| (result.algo.0, result.determinism, result.time)).collect::<Vec<_>>())
                })?
            };
        }
        let results = match self.direction {
            Direction::Forward => rank!(
                cudnnConvolutionFwdAlgoPerf_t,
                cudnnGetConvolutionForwardAlgorithm_v7,
                cudnnFindConvolutionForwardAlgorithm,
                x,
                w,
                c,
                y
            ),
            Direction::BackwardData => rank!(
                cudnnConvolutionBwdDataAlgoPerf_t,
                cudnnGetConvolutionBackwardDataAlgorithm_v7,
                cudnnFindConvolutionBackwardDataAlgorithm,
                w,
                y,
                c,
                x
            ),
            Direction::BackwardFilter => rank!(
                cudnnConvolutionBwdFilterAlgoPerf_t,
                cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                cudnnFindConvolutionBackwardFilterAlgorithm,
                x,
                y,
                c,
                w
            ),
        };
        // cuDNN lists an algorithm once per math type; ours is fixed, so each is asked again.
        let mut candidates = Vec::<Candidate>::new();
        for (number, determinism, milliseconds) in results {
            let Some(&algorithm) = known.get(number as usize) else { continue };
            if candidates.iter().any(|candidate| candidate.algorithm == algorithm) {
                continue;
            }
            match self.workspace_size(handle, algorithm) {
                Ok(workspace_size) => candidates.push(Candidate {
                    algorithm,
                    workspace_size,
                    deterministic: determinism == sys::CUDNN_DETERMINISTIC,
                    time: Duration::try_from_secs_f32(milliseconds / 1e3).ok().filter(|_| timed),
                }),
                Err(error) if error.is_unsupported() => {}
                Err(error) => return Err(error),
            }
        }
        if candidates.is_empty() {
            let [a, b, out] = &self.specs;
            let reason = format_args!("no algorithm takes {a} and {b} to {out}");
            return Err(Error::unsupported(self.direction.operation(), reason));
        }
        Ok(candidates)
    }

    /// The algorithm's value in this direction's C enum.
    pub(super) fn number(&self, algorithm: Algorithm) -> Result<c_uint> {
        let mut numbered = Algorithm::all(self.direction).iter().zip(0..);
        numbered.find_map(|(&known, number)| (known == algorithm).then_some(number)).ok_or_else(
            || {
                Error::invalid(
                    self.direction.operation(),
                    format_args!("it has no algorithm {algorithm:?}"),
                )
            },
        )
    }

    fn workspace_size(&self, handle: &Handle, algorithm: Algorithm) -> Result<usize> {
        let (x, w, y, c) =
            (self.x.as_raw(), self.w.as_raw(), self.y.as_raw(), self.convolution.as_raw());
        let (number, mut bytes) = (self.number(algorithm)?, 0);
        // SAFETY: the descriptors are live, and the pointer is to a local.
        handle.with_raw(|raw| unsafe {
            match self.direction {
                Direction::Forward => {
                    let algorithm = sys::cudnnConvolutionFwdAlgo_t(number);
                    cudnn!(cudnnGetConvolutionForwardWorkspaceSize(
                        raw, x, w, c, y, algorithm, &mut bytes
                    ))
                }
                Direction::BackwardData => {
                    let algorithm = sys::cudnnConvolutionBwdDataAlgo_t(number);
                    cudnn!(cudnnGetConvolutionBackwardDataWorkspaceSize(
                        raw, w, y, c, x, algorithm, &mut bytes
                    ))
                }
                Direction::BackwardFilter => {
                    let algorithm = sys::cudnnConvolutionBwdFilterAlgo_t(number);
                    cudnn!(cudnnGetConvolutionBackwardFilterWorkspaceSize(
                        raw, x, y, c, w, algorithm, &mut bytes
                    ))
                }
            }
        })?;
        Ok(bytes)
    }

    /// Takes the two inputs and the output, then alpha and beta.
    pub fn kernel(self: &Arc<Self>, handle: &Handle, algorithm: Algorithm) -> Result<Arc<Kernel>> {
        let [first, second, output] = self.specs;
        let ports = [Port::input(first), Port::input(second), Port::output(output)];
        let (operation, number) = (self.direction.operation(), self.number(algorithm)?);
        if self.is_empty() {
            // A sum of no terms is zero.
            let ports = self.direction.names().into_iter().zip(ports);
            return Route::build(handle, operation, ports, 2, &mut |route| {
                route.blend_zero(route.slots[2], Factors::Given)
            });
        }
        let problem = self.clone();
        Ok(Kernel::new(
            operation,
            ports,
            2,
            self.workspace_size(handle, algorithm)?,
            move |call, at| {
                let Problem { x, w, y, convolution, .. } = &*problem;
                let (x, w, y, c) = (x.as_raw(), w.as_raw(), y.as_raw(), convolution.as_raw());
                let (a, b, out, alpha, beta) = (at[0], at[1], at[2], at[3], at[4]);
                let (raw, space, bytes) = (call.handle, call.workspace, call.workspace_bytes);
                // SAFETY: the descriptors describe the ports, and the workspace is the algorithm's.
                unsafe {
                    match problem.direction {
                        Direction::Forward => {
                            let algo = sys::cudnnConvolutionFwdAlgo_t(number);
                            cudnn!(cudnnConvolutionForward(
                                raw, alpha, x, a, w, b, c, algo, space, bytes, beta, y, out
                            ))
                        }
                        Direction::BackwardData => {
                            let algo = sys::cudnnConvolutionBwdDataAlgo_t(number);
                            cudnn!(cudnnConvolutionBackwardData(
                                raw, alpha, w, b, y, a, c, algo, space, bytes, beta, x, out
                            ))
                        }
                        Direction::BackwardFilter => {
                            let algo = sys::cudnnConvolutionBwdFilterAlgo_t(number);
                            cudnn!(cudnnConvolutionBackwardFilter(
                                raw, alpha, x, a, y, b, c, algo, space, bytes, beta, w, out
                            ))
                        }
                    }
                }
            },
        ))
    }
}
