//! A convolution that is ready to launch.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Algorithm, Candidate, Problem, fused};
use crate::cuda::capture;
use crate::descriptor::route::staged;
use crate::launch::kernel::Kernel;
use crate::{Activation, AsTensor, AsTensorMut, Blend, Float, Handle, Layout, Result, TensorSpec};

/// One direction of a convolution, with its layouts, algorithm and workspace size settled.
///
/// It starts with the heuristic's first algorithm. Tensors must be 16-byte aligned. Layouts for
/// which cuDNN has no algorithm go through NCHW copies in the workspace.
pub struct PreparedConvolution<T> {
    handle: Handle,
    /// The caller's inputs and output. The problem's may be copies of them.
    specs: [TensorSpec; 3],
    problem: Arc<Problem>,
    algorithm: Algorithm,
    kernel: Arc<Kernel>,
    _element: PhantomData<T>,
}

impl<T: Float> PreparedConvolution<T> {
    pub(super) fn new(
        handle: &Handle,
        problem: Arc<Problem>,
        algorithm: Algorithm,
        layouts: [&Layout; 3],
    ) -> Result<Self> {
        let specs = layouts.map(|layout| TensorSpec::new::<T>(*layout));
        let kernel = staged(handle, problem.kernel(handle, algorithm)?, &specs)?;
        Ok(Self {
            handle: handle.clone(),
            specs,
            problem,
            algorithm,
            kernel,
            _element: PhantomData,
        })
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
        self.kernel =
            staged(&self.handle, self.problem.kernel(&self.handle, algorithm)?, &self.specs)?;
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
        let lend = self.handle.lend(fused::OPERATION);
        let mut operands = SmallVec::<[_; 5]>::new();
        operands.extend([lend.input("x", x)?, lend.input("w", w)?, lend.input("bias", bias)?]);
        operands.push(lend.output("y", y)?);
        operands.extend(z.map(|z| lend.input("z", z)).transpose()?);
        // The staging copies' part of the workspace makes this a little more than the call needs.
        let workspace = self.workspace_size();
        let kernel = fused::kernel(
            &self.problem,
            self.algorithm,
            workspace,
            bias.layout(),
            activation,
            z.is_some(),
        )?;
        let [x, w, y] = self.specs;
        let kernel = staged(&self.handle, kernel, &[x, w, operands[2].spec(), y, y])?;
        kernel.launch(&self.handle, &operands, &blend.factors(T::DATA_TYPE))
    }
}

impl<T> fmt::Debug for PreparedConvolution<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, out] = &self.specs;
        write!(f, "{} of {a} and {b} to {out}, by {:?}", self.kernel.operation, self.algorithm)
    }
}
