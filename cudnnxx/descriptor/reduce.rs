//! Reduce-tensor descriptors.

use std::marker::PhantomData;

use cudnn_sys as sys;

use super::TensorOp;
use super::owned::{Owned, kind};
use super::route::{Factors, Pointer, Route, Slot};
use crate::data::element::HostScalar;
use crate::layout::{collapse, stretches};
use crate::native::errata::Erratum;
use crate::native::ffi::{cudnn, raw_data_type, raw_reduction};
use crate::params::Reduction;
use crate::{
    Activation, AsTensor, AsTensorMut, Blend, DataType, Error, Float, Format, Handle, Layout,
    Result,
};

const OPERATION: &str = "reduction";

kind!(
    cudnnReduceTensorStruct,
    cudnnCreateReduceTensorDescriptor,
    cudnnDestroyReduceTensorDescriptor
);

type RawReduce = Owned<sys::cudnnReduceTensorStruct>;

impl RawReduce {
    fn new(reduction: Reduction, data_type: DataType, indices: bool) -> Result<Self> {
        let (op, compute) = (raw_reduction(reduction), raw_data_type(data_type.accumulator()));
        let indices = match indices {
            true => sys::CUDNN_REDUCE_TENSOR_FLATTENED_INDICES,
            false => sys::CUDNN_REDUCE_TENSOR_NO_INDICES,
        };
        let (nan, width) = (sys::CUDNN_PROPAGATE_NAN, sys::CUDNN_32BIT_INDICES);
        // SAFETY: the descriptor is live.
        Self::with(|raw| unsafe {
            cudnn!(cudnnSetReduceTensorDescriptor(raw, op, compute, nan, indices, width))
        })
    }
}

/// A reduction of tensors of `T`, done in [`Float::Compute`]. The output has the input's dims, with
/// 1 in place of each that is reduced.
#[derive(Debug)]
#[doc(alias = "cudnnReduceTensorDescriptor_t")]
pub struct ReduceDescriptor<T> {
    raw: RawReduce,
    reduction: Reduction,
    _element: PhantomData<T>,
}

impl<T: Float> ReduceDescriptor<T> {
    /// Describes `reduction`.
    #[doc(
        alias = "cudnnCreateReduceTensorDescriptor",
        alias = "cudnnDestroyReduceTensorDescriptor"
    )]
    #[doc(alias = "cudnnSetReduceTensorDescriptor")]
    pub fn new(reduction: Reduction) -> Result<Self> {
        Ok(Self {
            raw: RawReduce::new(reduction, T::DATA_TYPE, false)?,
            reduction,
            _element: PhantomData,
        })
    }

    /// The reduction.
    #[doc(alias = "cudnnGetReduceTensorDescriptor")]
    pub fn reduction(&self) -> Reduction {
        self.reduction
    }

    /// Reduces `x` into `y`, which may be `f32` for a 16-bit `x`.
    #[doc(alias = "cudnnReduceTensor", alias = "cudnnGetReductionWorkspaceSize")]
    pub fn reduce<U: Float<Compute = T::Compute>>(
        &self,
        handle: &Handle,
        blend: Blend,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<U>,
    ) -> Result<()> {
        handle
            .call(OPERATION)
            .input("x", x)?
            .output("y", y)?
            .blend::<T>(blend)
            .run(&self.reduction, blended)
    }

    /// For `Min`, `Max` and `AbsMax`, also says where each result was: its row-major position
    /// within the reduced dims. `indices` is packed row-major, with the dims of `y`.
    #[doc(alias = "cudnnGetReductionIndicesSize")]
    pub fn reduce_with_indices(
        &self,
        handle: &Handle,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
        indices: &mut dyn AsTensorMut<u32>,
    ) -> Result<()> {
        handle
            .call(OPERATION)
            .input("x", x)?
            .output("y", y)?
            .output("indices", indices)?
            .run(&self.reduction, with_indices)
    }

    /// The C descriptor, which asks for no indices.
    pub fn as_raw(&self) -> sys::cudnnReduceTensorDescriptor_t {
        self.raw.as_raw()
    }
}

fn blended(route: &mut Route, reduction: &Reduction) -> Result<()> {
    let [x, y] = route.operands(["x", "y"])?;
    route.reduce(*reduction, x, y, Factors::Given)
}

fn with_indices(route: &mut Route, &reduction: &Reduction) -> Result<()> {
    let [x, y, indices] = route.operands(["x", "y", "indices"])?;
    if !matches!(reduction, Reduction::Min | Reduction::Max | Reduction::AbsMax) {
        return Err(Error::invalid(OPERATION, format_args!("{reduction:?} has no indices")));
    }
    indices.expect_dims(y.dims())?;
    if !indices.layout().is_packed(Format::RowMajor) {
        return Err(Error::tensor(OPERATION, "indices", "a packed layout", indices.layout()));
    }
    check_reduction(reduction, x, y)?;
    match x.dims() == y.dims() || y.is_empty() {
        true => route.reduce(reduction, x, y, Factors::REPLACE).and_then(|()| route.zero(indices)),
        false => route.reduce_once(reduction, x, y, Some(indices), Factors::REPLACE),
    }
}

pub(crate) fn check_reduction(reduction: Reduction, x: Slot, y: Slot) -> Result<()> {
    if !stretches(y.dims(), x.dims()) {
        return Err(y.mismatch(format_args!("dims {:?}, with 1 for those reduced", x.dims())));
    }
    match x.is_empty() && !y.is_empty() && reduction.neutral().is_none() {
        true => Err(x.mismatch(format_args!("elements to take the {reduction:?} of"))),
        false => Ok(()),
    }
}

impl Route {
    /// Reduces `x` over the dims that are 1 in `y`.
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        x: Slot,
        y: Slot,
        factors: Factors,
    ) -> Result<()> {
        check_reduction(reduction, x, y)?;
        let neutral = reduction.neutral().map(|value| HostScalar::of(y.data_type(), value));
        if y.is_empty() {
            return Ok(());
        }
        if reduction == Reduction::ProductOfNonZeros
            && !x.is_empty()
            && Erratum::ProductOfNonZeros.applies()?
        {
            let factors_of_x = self.ones_for_zeros(x)?;
            return self.reduce(Reduction::Product, factors_of_x, y, factors);
        }
        if x.len() > y.len() {
            let layouts = collapse(&[*x.layout(), *y.layout()])?;
            let slots = [x.view(layouts[0])?, y.view(layouts[1])?];
            let once = |route: &mut Self, [x, y]: [Slot; 2]| match x.len() > y.len() {
                true => route.reduce_once(reduction, x, y, None, factors),
                false => route.reduce(reduction, x, y, factors),
            };
            return if slots[1].dims()[0] > 1 {
                self.in_batches(slots, &once)
            } else {
                once(self, slots)
            };
        }
        // cuDNN needs two elements for each result, so a missing one is made up.
        self.stage(Format::RowMajor, &|stage| {
            let pairs = stage.scratch(y.data_type(), Layout::packed([2, y.len()])?)?;
            let row = |row| pairs.narrow(0, row..row + 1)?.reshape(y.dims());
            match neutral {
                Some(neutral) => stage.fill(pairs, neutral)?,
                None => stage.copy(x, row(1)?)?,
            }
            if !x.is_empty() {
                stage.copy(x, row(0)?)?;
            }
            let y = stage.blended(y, factors)?.reshape([1, y.len()])?;
            stage.reduce_once(reduction, pairs, y, None, factors)
        })
    }

    /// A copy of `x` with 1 for each 0.
    fn ones_for_zeros(&mut self, x: Slot) -> Result<Slot> {
        let huge = 2f64.powi(if x.data_type() == DataType::F64 { 600 } else { 100 });
        let [copy, a, b] = [(); 3].map(|()| self.scratch_like(x));
        let (copy, a, b) = (copy?, a?, b?);
        self.copy(x, copy)?;
        // max(0, 1 - huge² |x|) is 1 for a zero, and 0 for any other number.
        self.combine_scaled(TensorOp::Max, (huge, copy), (-huge, copy), a)?;
        self.combine_scaled(TensorOp::Not, (huge, a), (huge, a), b)?;
        self.activate(Activation::Relu, b, a, Factors::REPLACE)?;
        self.combine(TensorOp::Add, copy, a, b).map(|()| b)
    }

    fn reduce_once(
        &mut self,
        reduction: Reduction,
        x: Slot,
        y: Slot,
        indices: Option<Slot>,
        factors: Factors,
    ) -> Result<()> {
        self.any_stage(Format::RowMajor, &|stage| {
            let (x, y) = (stage.input(x)?, stage.blended(y, factors)?);
            let (xd, yd) = (stage.describe(x.with_rank(4)?)?, stage.describe(y.with_rank(4)?)?);
            let rd = RawReduce::new(reduction, x.data_type(), indices.is_some())?;
            // SAFETY: the descriptors are live, and the pointer is to a local.
            let workspace = stage.handle.query_size(|handle, bytes| unsafe {
                cudnn!(cudnnGetReductionWorkspaceSize(
                    handle,
                    rd.as_raw(),
                    xd.as_raw(),
                    yd.as_raw(),
                    bytes
                ))
            })?;
            let ([alpha, beta], index_bytes) =
                (factors.pointers(x.data_type()), indices.map_or(0, |slot| slot.spec.bytes()));
            let pointers = [Pointer::to(indices), alpha, x.at(), beta, y.at()];
            // SAFETY: the descriptors describe the slots, and cuDNN is told the size of the rest.
            stage.try_call(pointers, workspace, move |call, [indices, alpha, x, beta, y]| unsafe {
                let (rd, xd, yd, (space, bytes)) =
                    (rd.as_raw(), xd.as_raw(), yd.as_raw(), call.space());
                cudnn!(cudnnReduceTensor(
                    call.handle,
                    rd,
                    indices,
                    index_bytes,
                    space,
                    bytes,
                    alpha,
                    xd,
                    x,
                    beta,
                    yd,
                    y
                ))
            })
        })
    }
}
