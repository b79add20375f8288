//! Op-tensor descriptors.

use std::marker::PhantomData;

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use super::route::{Factors, Pointer, Route, Slot};
use crate::data::element::HostScalar;
use crate::native::ffi::{cudnn, raw_data_type};
use crate::{AsTensor, AsTensorMut, Blend, DataType, Float, Format, Handle, Result};

kind!(cudnnOpTensorStruct, cudnnCreateOpTensorDescriptor, cudnnDestroyOpTensorDescriptor);

/// What an [`OpTensorDescriptor`] computes. NaN propagates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "cudnnOpTensorOp_t")]
pub enum TensorOp {
    /// `a + b`.
    Add,
    /// `a * b`.
    Mul,
    /// The smaller of `a` and `b`.
    Min,
    /// The larger of `a` and `b`.
    Max,
    /// The square root of `a`. `b` is not used.
    Sqrt,
    /// `1 - a`. `b` is not used.
    Not,
}

type RawOpTensor = Owned<sys::cudnnOpTensorStruct>;

impl RawOpTensor {
    fn new(op: TensorOp, data_type: DataType) -> Result<Self> {
        let op = match op {
            TensorOp::Add => sys::CUDNN_OP_TENSOR_ADD,
            TensorOp::Mul => sys::CUDNN_OP_TENSOR_MUL,
            TensorOp::Min => sys::CUDNN_OP_TENSOR_MIN,
            TensorOp::Max => sys::CUDNN_OP_TENSOR_MAX,
            TensorOp::Sqrt => sys::CUDNN_OP_TENSOR_SQRT,
            TensorOp::Not => sys::CUDNN_OP_TENSOR_NOT,
        };
        let compute = raw_data_type(data_type.accumulator());
        // SAFETY: the descriptor is live.
        Self::with(|raw| unsafe {
            cudnn!(cudnnSetOpTensorDescriptor(raw, op, compute, sys::CUDNN_PROPAGATE_NAN))
        })
    }
}

/// An elementwise operation on tensors of `T`, done in [`Float::Compute`].
#[derive(Debug)]
#[doc(alias = "cudnnOpTensorDescriptor_t")]
pub struct OpTensorDescriptor<T> {
    raw: RawOpTensor,
    op: TensorOp,
    _element: PhantomData<T>,
}

impl<T: Float> OpTensorDescriptor<T> {
    /// Describes `op`.
    #[doc(alias = "cudnnCreateOpTensorDescriptor", alias = "cudnnDestroyOpTensorDescriptor")]
    #[doc(alias = "cudnnSetOpTensorDescriptor")]
    pub fn new(op: TensorOp) -> Result<Self> {
        Ok(Self { raw: RawOpTensor::new(op, T::DATA_TYPE)?, op, _element: PhantomData })
    }

    /// The operation.
    #[doc(alias = "cudnnGetOpTensorDescriptor")]
    pub fn op(&self) -> TensorOp {
        self.op
    }

    /// `c = op(alpha_a * a, alpha_b * b) + beta * c`. `a` has the dims of `c`, and `b` is broadcast
    /// to them. `c` may be `f32` for 16-bit inputs, and the other way round.
    #[doc(alias = "cudnnOpTensor")]
    pub fn apply<U: Float<Compute = T::Compute>>(
        &self,
        handle: &Handle,
        (alpha_a, a): (f64, &dyn AsTensor<T>),
        (alpha_b, b): (f64, &dyn AsTensor<T>),
        (beta, c): (f64, &mut dyn AsTensorMut<U>),
    ) -> Result<()> {
        let mut call = handle.call("op-tensor");
        call.input("a", a)?.input("b", b)?.output("c", c)?;
        call.blend::<T>(Blend::new(alpha_a, beta)).factor::<T>(alpha_b).run(&self.op, recipe)
    }

    /// The C descriptor.
    pub fn as_raw(&self) -> sys::cudnnOpTensorDescriptor_t {
        self.raw.as_raw()
    }
}

fn recipe(route: &mut Route, op: &TensorOp) -> Result<()> {
    let [a, b, c] = route.operands(["a", "b", "c"])?;
    a.expect_dims(c.dims())?;
    route.op_tensor(*op, [a, b, c], Factors::Given, Pointer::scalar(2))
}

impl Route {
    /// `c = op(a, b)`, with `b` broadcast. `a` may be `c`, as cuDNN documents.
    pub fn combine(&mut self, op: TensorOp, a: Slot, b: Slot, c: Slot) -> Result<()> {
        self.combine_scaled(op, (1.0, a), (1.0, b), c)
    }

    /// [`combine`](Self::combine) with a factor on each input.
    pub fn combine_scaled(
        &mut self,
        op: TensorOp,
        a: (f64, Slot),
        b: (f64, Slot),
        c: Slot,
    ) -> Result<()> {
        let second = Pointer::constant(HostScalar::factor(c.data_type(), b.0));
        self.op_tensor(op, [a.1, b.1, c], Factors::Fixed(Blend::new(a.0, 0.0)), second)
    }

    fn op_tensor(
        &mut self,
        op: TensorOp,
        [a, b, c]: [Slot; 3],
        factors: Factors,
        second: Pointer,
    ) -> Result<()> {
        self.elementwise([c, a, b.stretched_to(c.dims())?], &|route, [c, a, b]| {
            route.any_stage(Format::RowMajor, &|stage| {
                let ([a, b], c) = (stage.inputs([a, b])?, stage.blended(c, factors)?);
                stage.op_tensor_once(op, [a, b, c], factors, second)
            })
        })
    }

    /// For slots of at most five dims, with any strides.
    fn op_tensor_once(
        &mut self,
        op: TensorOp,
        [a, b, c]: [Slot; 3],
        factors: Factors,
        second: Pointer,
    ) -> Result<()> {
        let describe = |slot: Slot| slot.with_rank(4)?.describe(Format::RowMajor);
        let (ad, bd, cd) = (describe(a)?, describe(b)?, describe(c)?);
        let (od, [alpha, beta]) =
            (RawOpTensor::new(op, c.data_type())?, factors.pointers(c.data_type()));
        let pointers = [alpha, a.at(), second, b.at(), beta, c.at()];
        // SAFETY: the descriptors describe the slots; `a` has the dims of `c`, and `b` stretches to them.
        self.try_call(pointers, 0, move |call, [alpha, a, second, b, beta, c]| unsafe {
            let (od, ad, bd, cd) = (od.as_raw(), ad.as_raw(), bd.as_raw(), cd.as_raw());
            cudnn!(cudnnOpTensor(call.handle, od, alpha, ad, a, second, bd, b, beta, cd, c))
        })
    }
}
