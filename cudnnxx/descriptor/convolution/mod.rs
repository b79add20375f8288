//! Convolution descriptors.

mod algorithm;
mod bias;
mod fused;
mod prepared;
mod problem;

use std::marker::PhantomData;

use cudnn_sys as sys;

pub use algorithm::{Algorithm, Candidate};
pub use bias::convolution_backward_bias;
pub use prepared::PreparedConvolution;
pub(crate) use problem::Problem;

use super::owned::{Owned, kind};
use super::{FilterDescriptor, TensorDescriptor};
use crate::data::sizes::{narrow, narrow_all};
use crate::native::ffi::{cudnn, raw_data_type, raw_mode};
use crate::params::Direction;
use crate::{Convolution, DataType, Error, Float, Handle, Layout, Result};

kind!(cudnnConvolutionStruct, cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);

/// Whether tensor cores may be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "cudnnMathType_t")]
pub enum MathType {
    /// Where they lose nothing: for 16-bit data, but not for `f32`.
    #[default]
    Exact,
    /// Also for `f32`, which is rounded to TF32.
    Tf32,
    /// Also for `f32`, which may be rounded to `f16`.
    AllowConversion,
    /// Never.
    Fma,
}

impl MathType {
    pub(crate) fn raw(self, data_type: DataType) -> sys::cudnnMathType_t {
        match (self, data_type) {
            (Self::Fma, _) | (Self::Exact, DataType::F32) => sys::CUDNN_FMA_MATH,
            (_, DataType::F64) | (Self::Tf32, DataType::F32) => sys::CUDNN_DEFAULT_MATH,
            (Self::AllowConversion, _) => sys::CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION,
            _ => sys::CUDNN_TENSOR_OP_MATH,
        }
    }
}

type RawConvolution = Owned<sys::cudnnConvolutionStruct>;

impl RawConvolution {
    fn new(conv: &Convolution, rank: usize, data_type: DataType, math: MathType) -> Result<Self> {
        const OPERATION: &str = "convolution descriptor";
        conv.window.check(OPERATION, rank)?;
        if rank == 1 {
            return Self::new(&conv.lifted(), 2, data_type, math);
        }
        let math = if math == MathType::Tf32 && !crate::native::errata::tf32_works(rank + 2)? {
            MathType::Exact
        } else {
            math
        };
        let padding = narrow_all(OPERATION, conv.window.symmetric_padding(OPERATION, rank)?)?;
        let stride = narrow_all(OPERATION, conv.window.stride.get(rank))?;
        let dilation = narrow_all(OPERATION, conv.window.dilation.get(rank))?;
        let descriptor = Self::create()?;
        let raw = descriptor.as_raw();
        // SAFETY: each array holds `rank` numbers.
        unsafe {
            cudnn!(cudnnSetConvolutionNdDescriptor(
                raw,
                narrow(OPERATION, rank)?,
                padding.as_ptr(),
                stride.as_ptr(),
                dilation.as_ptr(),
                raw_mode(conv.mode),
                raw_data_type(data_type.accumulator()),
            ))?;
            cudnn!(cudnnSetConvolutionGroupCount(raw, narrow(OPERATION, conv.groups)?))?;
            cudnn!(cudnnSetConvolutionMathType(raw, math.raw(data_type)))?;
        }
        Ok(descriptor)
    }
}

/// A convolution of `T`, in cuDNN's form. Sums are kept in [`Float::Compute`].
#[derive(Debug)]
#[doc(alias = "cudnnConvolutionDescriptor_t")]
pub struct ConvolutionDescriptor<T> {
    raw: RawConvolution,
    convolution: Convolution,
    math_type: MathType,
    _element: PhantomData<T>,
}

impl<T: Float> ConvolutionDescriptor<T> {
    /// Describes `convolution`, whose padding must be symmetric, with [`MathType::Exact`].
    #[doc(alias = "cudnnCreateConvolutionDescriptor", alias = "cudnnDestroyConvolutionDescriptor")]
    #[doc(alias = "cudnnSetConvolutionNdDescriptor", alias = "cudnnSetConvolutionGroupCount")]
    pub fn new(convolution: &Convolution) -> Result<Self> {
        Self::with_math_type(convolution, MathType::Exact)
    }

    /// Like [`new`](Self::new), with a choice of tensor-core use.
    #[doc(alias = "cudnnSetConvolutionMathType")]
    pub fn with_math_type(convolution: &Convolution, math_type: MathType) -> Result<Self> {
        let rank = convolution.window.rank().unwrap_or(2);
        let raw = RawConvolution::new(convolution, rank, T::DATA_TYPE, math_type)?;
        Ok(Self { raw, convolution: *convolution, math_type, _element: PhantomData })
    }

    /// The parameters.
    #[doc(alias = "cudnnGetConvolutionNdDescriptor", alias = "cudnnGetConvolutionGroupCount")]
    pub fn convolution(&self) -> &Convolution {
        &self.convolution
    }

    /// Whether tensor cores may be used.
    #[doc(alias = "cudnnGetConvolutionMathType")]
    pub fn math_type(&self) -> MathType {
        self.math_type
    }

    /// The packed layout of the result, in the format of `x`.
    #[doc(alias = "cudnnGetConvolutionNdForwardOutputDim")]
    pub fn output_layout(
        &self,
        x: &TensorDescriptor<T>,
        w: &FilterDescriptor<T>,
    ) -> Result<Layout> {
        self.convolution.output_layout(x.layout(), w.layout())
    }

    /// Prepares `y` from `x` and `w`.
    pub fn forward(
        &self,
        handle: &Handle,
        x: &TensorDescriptor<T>,
        w: &FilterDescriptor<T>,
        y: &TensorDescriptor<T>,
    ) -> Result<PreparedConvolution<T>> {
        self.prepare(handle, Direction::Forward, [x.layout(), w.layout(), y.layout()])
    }

    /// Prepares the input's gradient `dx` from `dy` and `w`.
    pub fn backward_data(
        &self,
        handle: &Handle,
        dy: &TensorDescriptor<T>,
        w: &FilterDescriptor<T>,
        dx: &TensorDescriptor<T>,
    ) -> Result<PreparedConvolution<T>> {
        self.prepare(handle, Direction::BackwardData, [dx.layout(), w.layout(), dy.layout()])
    }

    /// Prepares the filter's gradient `dw` from `x` and `dy`.
    pub fn backward_filter(
        &self,
        handle: &Handle,
        x: &TensorDescriptor<T>,
        dy: &TensorDescriptor<T>,
        dw: &FilterDescriptor<T>,
    ) -> Result<PreparedConvolution<T>> {
        self.prepare(handle, Direction::BackwardFilter, [x.layout(), dw.layout(), dy.layout()])
    }

    fn prepare(
        &self,
        handle: &Handle,
        direction: Direction,
        layouts: [&Layout; 3],
    ) -> Result<PreparedConvolution<T>> {
        let problem = |layouts: [&Layout; 3]| {
            let problem =
                Problem::new(&self.convolution, direction, T::DATA_TYPE, self.math_type, layouts)?;
            let algorithm = problem.candidates(handle, false)?[0].algorithm;
            Ok((problem, algorithm))
        };
        // What cuDNN cannot take as it is, such as `f64` NHWC gradients, goes through NCHW copies.
        let through_copies = || {
            let [x, w, y] = layouts.map(|layout| Layout::packed(layout.dims()));
            problem([&x?, &w?, &y?])
        };
        let (problem, algorithm) = match layouts
            .iter()
            .all(|layout| layout.is_disjoint() && layout.is_rows_of(layout.format()))
        {
            true => problem(layouts).or_else(|error: Error| {
                if error.is_unsupported() { through_copies() } else { Err(error) }
            }),
            false => through_copies(),
        }?;
        PreparedConvolution::new(handle, problem, algorithm, direction.arrange(layouts))
    }

    /// The C descriptor. It is two-dimensional unless the parameters are three-dimensional.
    pub fn as_raw(&self) -> sys::cudnnConvolutionDescriptor_t {
        self.raw.as_raw()
    }
}
