//! A convolution that is ready to launch.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cudnn_sys as sys;
use smallvec::SmallVec;

use super::{Algorithm, Candidate, Problem};
use crate::cuda::capture;
use crate::descriptor::activation::RawActivation;
use crate::descriptor::tensor::RawTensor;
use crate::error::ensure;
use crate::ffi::cudnn;
use crate::handle::Launch;
use crate::kernel::Kernel;
use crate::params::Direction;
use crate::{Activation, AsTensor, AsTensorMut, Blend, Error, Float, Handle, Result};

/// One direction of a convolution, with its layouts, algorithm and workspace size settled.
///
/// It starts with the heuristic's first algorithm. Tensors must be 16-byte aligned.
pub struct PreparedConvolution<T> {
    handle: Handle,
    problem: Arc<Problem>,
    algorithm: Algorithm,
    kernel: Arc<Kernel>,
    _element: PhantomData<T>,
}

impl<T: Float> PreparedConvolution<T> {
    pub(super) fn new(handle: &Handle, problem: Arc<Problem>) -> Result<Self> {
        let algorithm = problem.candidates(handle, false)?[0].algorithm;
        let kernel = problem.kernel(handle, algorithm)?;
        Ok(Self { handle: handle.clone(), problem, algorithm, kernel, _element: PhantomData })
    }

    /// The algorithms that work, as cuDNN's heuristic ranks them.
    #[doc(alias = "cudnnGetConvolutionForwardAlgorithm_v7")]
    #[doc(alias = "cudnnGetConvolutionBackwardDataAlgorithm_v7")]
    #[doc(alias = "cudnnGetConvolutionBackwardFilterAlgorithm_v7")]
    pub fn heuristic_algorithms(&self) -> Result<Vec<Candidate>> {
        self.problem.candidates(&self.handle, false)
    }

    /// The algorithms that work, fastest first, timed on buffers that cuDNN allocates. Blocks.
    #[doc(alias = "cudnnFindConvolutionForwardAlgorithm")]
    #[doc(alias = "cudnnFindConvolutionBackwardDataAlgorithm")]
    #[doc(alias = "cudnnFindConvolutionBackwardFilterAlgorithm")]
    pub fn search_algorithms(&self) -> Result<Vec<Candidate>> {
        capture::refuse(self.handle.stream(), "algorithm search")?;
        self.problem.candidates(&self.handle, true)
    }

    /// The algorithm in use.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Uses another algorithm, if cuDNN supports it for these layouts.
    pub fn set_algorithm(&mut self, algorithm: Algorithm) -> Result<()> {
        self.kernel = self.problem.kernel(&self.handle, algorithm)?;
        self.algorithm = algorithm;
        Ok(())
    }

    /// The bytes of workspace that the algorithm needs. The handle supplies them.
    #[doc(alias = "cudnnGetConvolutionForwardWorkspaceSize")]
    #[doc(alias = "cudnnGetConvolutionBackwardDataWorkspaceSize")]
    #[doc(alias = "cudnnGetConvolutionBackwardFilterWorkspaceSize")]
    pub fn workspace_size(&self) -> usize {
        self.kernel.workspace
    }

    /// Queues the convolution. The tensors are in the order of the descriptors that prepared it:
    /// `x, w, y` forward, `dy, w, dx` for the data and `x, dy, dw` for the filter.
    #[doc(alias = "cudnnConvolutionForward", alias = "cudnnConvolutionBackwardData")]
    #[doc(alias = "cudnnConvolutionBackwardFilter")]
    pub fn launch(
        &self,
        blend: Blend,
        first: &dyn AsTensor<T>,
        second: &dyn AsTensor<T>,
        output: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let lend = self.handle.lend(self.kernel.operation);
        let [a, b, out] = self.problem.direction.names();
        let operands = [lend.input(a, first)?, lend.input(b, second)?, lend.output(out, output)?];
        self.kernel.launch(&self.handle, &operands, &blend.factors(T::DATA_TYPE))
    }

    /// Queues `y = activation(alpha * conv(x, w) + beta * z + bias)`, for a forward convolution.
    ///
    /// `bias` has one element per filter, and `z` the layout of `y`; without `z`, `beta` scales
    /// what `y` held. cuDNN fuses only [`Activation::Relu`] and [`Activation::Identity`].
    #[doc(alias = "cudnnConvolutionBiasActivationForward")]
    #[allow(clippy::too_many_arguments)]
    pub fn launch_bias_activation(
        &self,
        blend: Blend,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        z: Option<&dyn AsTensor<T>>,
        bias: &dyn AsTensor<T>,
        activation: Activation,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        const OPERATION: &str = "convolution with bias and activation";
        let problem = &*self.problem;
        ensure!(problem.direction == Direction::Forward, OPERATION, "it was prepared backward");
        if !matches!(activation, Activation::Relu | Activation::Identity) {
            return Err(Error::unsupported(
                OPERATION,
                format_args!("cuDNN cannot fuse {activation:?}"),
            ));
        }
        let [x_spec, w_spec, y_spec] = problem.specs;
        let bias_layout = y_spec.layout.lifted()?.per_channel(OPERATION, "bias", bias.layout())?;
        let bias_spec = y_spec.with_layout(*bias.layout());

        let lend = self.handle.lend(OPERATION);
        let mut operands = SmallVec::<[_; 5]>::new();
        operands.extend([lend.input("x", x)?, lend.input("w", w)?, lend.input("bias", bias)?]);
        operands.push(lend.output("y", y)?);
        operands.extend(z.map(|z| lend.input("z", z)).transpose()?);
        for (operand, spec) in operands.iter().zip([x_spec, w_spec, bias_spec, y_spec, y_spec]) {
            operand.expect(OPERATION, &spec)?;
        }
        if y_spec.layout.is_empty() {
            return Ok(());
        }
        ensure!(!problem.is_empty(), OPERATION, "x or w is empty, but y is not");

        let bias = RawTensor::new(T::DATA_TYPE, &bias_layout, problem.format)?;
        let activation = RawActivation::new(activation)?;
        let algorithm = sys::cudnnConvolutionFwdAlgo_t(problem.number(self.algorithm)?);
        let [alpha, beta] = blend.factors(T::DATA_TYPE);
        let z = operands.get(4).unwrap_or(&operands[3]);
        let launch = Launch::new(OPERATION, &operands).workspace(self.workspace_size());
        // SAFETY: each descriptor describes its operand; cuDNN documents that `z` may be `y`.
        self.handle.launch(launch, |call| unsafe {
            cudnn!(cudnnConvolutionBiasActivationForward(
                call.handle,
                alpha.as_ptr(),
                problem.x.as_raw(),
                operands[0].pointer(),
                problem.w.as_raw(),
                operands[1].pointer(),
                problem.convolution.as_raw(),
                algorithm,
                call.workspace,
                call.workspace_bytes,
                beta.as_ptr(),
                problem.y.as_raw(),
                z.pointer(),
                bias.as_raw(),
                operands[2].pointer(),
                activation.as_raw(),
                problem.y.as_raw(),
                operands[3].pointer(),
            ))
        })
    }
}

impl<T> fmt::Debug for PreparedConvolution<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, out] = &self.problem.specs;
        write!(f, "{} of {a} and {b} to {out}, by {:?}", self.kernel.operation, self.algorithm)
    }
}
