//! Elementwise operations in a graph.

use super::{Graph, Op, Value};
use crate::error::ensure;
use crate::layout::{Dims, broadcast_dims, stretches};
use crate::params::{BinaryOp, Comparison, Reduction, UnaryOp};
use crate::{Activation, DataType, Element, Error, Result, TensorSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pointwise {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(Comparison),
    Not,
    Select,
    /// Converts to the result's type, without going through another.
    Cast,
    /// Each element's position along this dim.
    Index(usize),
    /// The power of two that is nearest to an `f32` on the side of zero.
    Binade,
    /// Each element's row-major position in the result. It has no inputs.
    Position,
    /// `cos(2 π x)`, which needs no long reduction of its argument.
    CosineOfTurn,
    /// 32 bits, which a seed, a counter and a position decide.
    RandomBits,
    Activation(Activation),
    ActivationBackward(Activation),
}

impl Graph {
    /// Applies `op` to each element of `x`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let result = g.unary(UnaryOp::Exp, x)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` is from another graph, or is not a tensor.
    pub fn unary(&mut self, op: UnaryOp, x: impl Into<Value>) -> Result<Value> {
        self.push_pointwise(Pointwise::Unary(op), &[("x", x.into())], None)
    }

    /// Applies `op` to each pair of elements. Both have one rank, or one is a number; dims of
    /// size 1 are broadcast.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 1])?))?;
    /// let b = g.input_spec::<f32>("b", TensorSpec::new::<f32>(Layout::packed([1, 512])?))?;
    /// let result = g.binary(BinaryOp::Max, a, b)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the ranks differ, or the dims cannot be broadcast.
    pub fn binary(
        &mut self,
        op: BinaryOp,
        a: impl Into<Value>,
        b: impl Into<Value>,
    ) -> Result<Value> {
        let (mut a, mut b) = (a.into(), b.into());
        // The broadcast operand goes second, which stored plans rely on.
        if op.commutes() && self.layout(a)?.len() < self.layout(b)?.len() {
            (a, b) = (b, a);
        }
        self.push_pointwise(Pointwise::Binary(op), &[("x", a), ("b", b)], None)
    }

    /// Computes `a + b`, as [`binary`](Self::binary) broadcasts it.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let b = g.input_spec::<f32>("b", TensorSpec::new::<f32>(Layout::packed([1, 512])?))?;
    /// let result = g.add(a, b)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the ranks differ, or the dims cannot be broadcast.
    pub fn add(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        self.binary(BinaryOp::Add, a, b)
    }

    /// Computes `a - b`, as [`binary`](Self::binary) broadcasts it.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let b = g.input_spec::<f32>("b", TensorSpec::new::<f32>(Layout::packed([1, 512])?))?;
    /// let result = g.sub(a, b)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the ranks differ, or the dims cannot be broadcast.
    pub fn sub(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        self.binary(BinaryOp::Sub, a, b)
    }

    /// Computes `a * b`, as [`binary`](Self::binary) broadcasts it.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let half = g.constant(0.5f32);
    /// let result = g.mul(a, half)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the ranks differ, or the dims cannot be broadcast.
    pub fn mul(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        self.binary(BinaryOp::Mul, a, b)
    }

    /// Computes `a / b`, as [`binary`](Self::binary) broadcasts it.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let b = g.input_spec::<f32>("b", TensorSpec::new::<f32>(Layout::packed([8, 1])?))?;
    /// let result = g.div(a, b)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the ranks differ, or the dims cannot be broadcast.
    pub fn div(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        self.binary(BinaryOp::Div, a, b)
    }

    /// Tests each pair of elements, as [`binary`](Self::binary) pairs them.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let b = g.input_spec::<f32>("b", TensorSpec::new::<f32>(Layout::packed([1, 512])?))?;
    /// let result = g.compare(Comparison::Less, a, b)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the ranks differ, or the dims cannot be broadcast.
    pub fn compare(
        &mut self,
        comparison: Comparison,
        a: impl Into<Value>,
        b: impl Into<Value>,
    ) -> Result<Value> {
        self.push_pointwise(
            Pointwise::Compare(comparison),
            &[("x", a.into()), ("b", b.into())],
            Some(DataType::Bool),
        )
    }

    /// Gives the opposite of a comparison's result.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let is_number = g.compare(Comparison::Equal, a, a)?;
    /// let result = g.not(is_number)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` is from another graph, or is not a tensor.
    pub fn not(&mut self, x: impl Into<Value>) -> Result<Value> {
        self.push_pointwise(Pointwise::Not, &[("x", x.into())], Some(DataType::Bool))
    }

    /// Takes `a` where `condition` is true, and otherwise `b`, as [`binary`](Self::binary)
    /// broadcasts them. Two of one wide integer type keep that type.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let b = g.input_spec::<f32>("b", TensorSpec::new::<f32>(Layout::packed([1, 512])?))?;
    /// let is_less = g.compare(Comparison::Less, a, b)?;
    /// let result = g.select(is_less, a, b)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the ranks differ, or the dims cannot be broadcast.
    pub fn select(
        &mut self,
        condition: impl Into<Value>,
        a: impl Into<Value>,
        b: impl Into<Value>,
    ) -> Result<Value> {
        self.push_pointwise(
            Pointwise::Select,
            &[("x", a.into()), ("b", b.into()), ("condition", condition.into())],
            None,
        )
    }

    /// Gives each element's position along `axis`, in a tensor with the dims of `like`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let result = g.positions(x, 1)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `like` has no such axis.
    pub fn positions(&mut self, like: impl Into<Value>, axis: usize) -> Result<Value> {
        let like = like.into();
        let layout = self.layout(like)?;
        ensure!(axis < layout.rank(), "positions", "{layout} has no dim {axis}");
        self.push_pointwise(Pointwise::Index(axis), &[("x", like)], Some(DataType::I32))
    }

    /// Adds the gradient of an activation's input `x`, from the gradient `dy` of its result.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let result = g.activation_backward(Activation::Gelu, x, dy)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the ranks differ, or the dims cannot be broadcast.
    pub fn activation_backward(
        &mut self,
        activation: Activation,
        x: impl Into<Value>,
        dy: impl Into<Value>,
    ) -> Result<Value> {
        let (x, dy) = (x.into(), dy.into());
        let info = self.info("activation backward", dy)?;
        crate::layout::expect_dims(
            "activation backward",
            &info.name,
            &info.spec.layout,
            self.layout(x)?.dims(),
        )?;
        match activation {
            Activation::Identity => self.unary(UnaryOp::Identity, dy),
            _ => self.push_pointwise(
                Pointwise::ActivationBackward(activation),
                &[("dy", dy), ("x", x)],
                None,
            ),
        }
    }

    /// Applies an activation function to each element of `x`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let result = g.activation(Activation::Gelu, x)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` is from another graph, or is not a tensor.
    pub fn activation(&mut self, activation: Activation, x: impl Into<Value>) -> Result<Value> {
        self.push_pointwise(Pointwise::Activation(activation), &[("x", x.into())], None)
    }

    /// Adds the gradients of `x` and of `slope` in [`BinaryOp::Prelu`], from that of its result.
    /// `slope` is broadcast to `x`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64, 100])?))?;
    /// let slope = g.input_spec::<f32>("slope", TensorSpec::new::<f32>(Layout::packed([1, 64, 1])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 64, 100])?))?;
    /// let result = g.prelu_backward(x, slope, dy)?.1;
    /// assert_eq!(g.layout(result)?.dims(), [1, 64, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the ranks differ, or the dims cannot be broadcast.
    pub fn prelu_backward(
        &mut self,
        x: impl Into<Value>,
        slope: impl Into<Value>,
        dy: impl Into<Value>,
    ) -> Result<(Value, Value)> {
        let [x, slope, dy] = [x.into(), slope.into(), dy.into()];
        let layout = self.tensor("prelu backward", x)?.spec.layout;
        self.expect_dims("prelu backward", dy, layout.dims())?;
        let slopes = self.tensor("prelu backward", slope)?.spec.layout;
        ensure!(
            stretches(slopes.dims(), layout.dims()),
            "prelu backward",
            "slopes of {:?} do not stretch to {:?}",
            slopes.dims(),
            layout.dims()
        );
        let zero = self.constant(0f32);
        let is_positive = self.compare(Comparison::Greater, x, zero)?;
        let leaked = self.mul(dy, slope)?;
        let dx = self.select(is_positive, dy, leaked)?;
        let products = self.mul(dy, x)?;
        let terms = self.select(is_positive, zero, products)?;
        Ok((dx, self.reduce_to(Reduction::Sum, terms, slopes.dims())?))
    }

    /// Computes `max(x, 0)` of each element.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let result = g.relu(x)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` is from another graph, or is not a tensor.
    pub fn relu(&mut self, x: impl Into<Value>) -> Result<Value> {
        self.activation(Activation::Relu, x)
    }

    /// Converts to `T`, as a convolution or a matmul needs of an intermediate.
    ///
    /// Floats round to the nearest. FP8 and integers saturate, and integers truncate.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let result = g.cast::<bf16>(x)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `x` is from another graph, or is not a tensor.
    pub fn cast<T: Element>(&mut self, x: impl Into<Value>) -> Result<Value> {
        self.push_pointwise(Pointwise::Cast, &[("x", x.into())], Some(T::DATA_TYPE))
    }

    /// Converts `x`, which may be a number, and broadcasts it to the dims of `like`.
    pub(crate) fn push_cast(&mut self, x: Value, like: TensorSpec) -> Result<Value> {
        let op = Op::Pointwise(Pointwise::Cast, self.data_type(x)?.computed());
        self.push_node(op, &[("x", x)], [("result", like)]).map(|[result]| result)
    }

    /// It is computed in `f64` if an input is of that, and otherwise in `f32`. So is the result,
    /// unless `data_type` is given.
    pub(crate) fn push_pointwise(
        &mut self,
        op: Pointwise,
        inputs: &[(&'static str, Value)],
        data_type: Option<DataType>,
    ) -> Result<Value> {
        const OPERATION: &str = "pointwise";
        let infos = inputs
            .iter()
            .map(|(_, value)| self.info(OPERATION, *value))
            .collect::<Result<Vec<_>>>()?;
        let tensors = || infos.iter().filter(|info| !info.is_by_value());
        let largest = tensors().rev().max_by_key(|info| info.spec.layout.len());
        let largest = largest
            .ok_or_else(|| Error::invalid(OPERATION, "it needs a tensor, not only numbers"))?;
        let mut dims = Dims::from_slice(largest.spec.dims());
        for info in tensors() {
            dims = broadcast_dims(&dims, info.spec.dims()).ok_or_else(|| {
                let expected =
                    format_args!("dims {dims:?} like `{}`, or 1 in their place", largest.name);
                Error::tensor(
                    OPERATION,
                    &info.name,
                    expected,
                    format_args!("{:?}", info.spec.dims()),
                )
            })?;
        }
        let double = infos.iter().any(|info| info.spec.data_type == DataType::F64);
        // `f32` does not hold every wide integer.
        let is_exact_choice = matches!(infos[..], [a, b, _] if a.spec.data_type == b.spec.data_type && a.spec.data_type.is_integer() && a.spec.data_type.size() > 1);
        let compute = match op {
            Pointwise::Not | Pointwise::Compare(Comparison::And | Comparison::Or) => DataType::Bool,
            Pointwise::Select if is_exact_choice => infos[0].spec.data_type,
            _ if double => DataType::F64,
            _ => DataType::F32,
        };
        let layout = largest.spec.layout.like(dims)?;
        self.push_op(Op::Pointwise(op, compute), inputs, data_type.unwrap_or(compute), layout)
    }
}
