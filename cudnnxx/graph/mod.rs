//! Operations and the tensors between them, as plain data.
//!
//! Shapes are inferred, and a mistake is reported by the call that makes it. Nothing here touches
//! a GPU: [`Cudnn::plan`](crate::Cudnn::plan) does that.
//!
//! ```
//! use cudnnxx::{Convolution, Graph, Layout, TensorSpec, f16};
//!
//! let nhwc = |dims| Layout::nhwc(dims).map(TensorSpec::new::<f16>);
//! let mut g = Graph::new();
//! let x = g.input_spec::<f16>("x", nhwc([8, 64, 56, 56])?)?;
//! let w = g.input_spec::<f16>("w", nhwc([128, 64, 3, 3])?)?;
//! let bias = g.input_spec::<f16>("bias", nhwc([1, 128, 1, 1])?)?;
//! let t = g.conv(&Convolution::new(), x, w)?;
//! let t = g.add(t, bias)?;
//! let t = g.relu(t)?;
//! let y = g.output::<f16>("y", t)?;
//! assert_eq!(g.layout(y)?.dims(), [8, 128, 54, 54]);
//! # Ok::<(), cudnnxx::Error>(())
//! ```

mod attention;
mod convolution;
mod display;
mod indexing;
mod loss;
mod matmul;
mod node;
mod norm;
mod pointwise;
mod ports;
mod random;
mod reduce;
mod resample;
mod rotary;
mod softmax;
mod uses;
mod value;
mod views;
mod window;

use std::hash::{Hash, Hasher};

pub use attention::{Attended, AttentionGradients, AttentionValues, Fp8Scales};
pub(crate) use attention::{RAGGED_ROLES, STATISTICS_OFFSETS, offsets_stride, token_stride};
pub use loss::Loss;
pub use matmul::ProductGradients;
pub(crate) use node::{Id, Node, Op, Pass, Region};
pub use norm::{NormGradients, Normalized, Running};
pub(crate) use pointwise::Pointwise;
pub use resample::GridGradients;
pub(crate) use uses::Uses;
pub(crate) use value::{Indices, Storage, ValueInfo};
pub use value::{
    IndicesInput, IndicesOutput, Input, LengthsInput, Output, PagesInput, Scalar, Value,
};
pub(crate) use window::{Fold, Sampled, Side, Sliding, Window};

use crate::error::ensure;
use crate::layout::expect_dims;
use crate::{DataType, Error, Layout, Result, TensorSpec};

/// The most values in a graph: its inputs, numbers, results and outputs.
pub const MAX_VALUES: usize = 1 << 18;

/// Operations and the tensors between them. Graphs that were built alike are equal.
#[derive(Clone, Debug, Default)]
#[doc(alias = "cudnnBackendCreateDescriptor", alias = "cudnnBackendDestroyDescriptor")]
#[doc(alias = "cudnnBackendSetAttribute", alias = "cudnnBackendGetAttribute")]
#[doc(alias = "cudnnBackendFinalize")]
pub struct Graph {
    pub(crate) values: Vec<ValueInfo>,
    pub(crate) nodes: Vec<Node>,
    /// The inputs and outputs, in the order that they were declared.
    pub(crate) ports: Vec<usize>,
    /// The by-value scalars, likewise.
    pub(crate) scalars: Vec<usize>,
    /// The handle of each value. They tell graphs apart, so they are no part of equality.
    pub(crate) handles: Vec<Value>,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dims and strides of a value: given for an input, otherwise inferred.
    pub fn layout(&self, value: impl Into<Value>) -> Result<&Layout> {
        Ok(&self.info("layout", value.into())?.spec.layout)
    }

    /// The element type of a value. Intermediates are kept in `f32`, or `f64` if computed from it.
    pub fn data_type(&self, value: impl Into<Value>) -> Result<DataType> {
        Ok(self.info("data type", value.into())?.spec.data_type)
    }

    pub(crate) fn info(&self, operation: &'static str, value: Value) -> Result<&ValueInfo> {
        ensure!(
            self.handles.get(value.index) == Some(&value),
            operation,
            "a value is from another graph"
        );
        Ok(&self.values[value.index])
    }

    /// Like [`info`](Self::info), for a place that a scalar or a constant cannot take.
    fn tensor(&self, operation: &'static str, value: Value) -> Result<&ValueInfo> {
        let info = self.info(operation, value)?;
        match info.is_by_value() {
            true => Err(Error::tensor(operation, &info.name, "a tensor", "a number")),
            false => Ok(info),
        }
    }

    /// `value`, if it is a tensor of one element.
    fn single(&self, operation: &'static str, value: Value) -> Result<Value> {
        let info = self.tensor(operation, value)?;
        match info.spec.layout.len() {
            1 => Ok(value),
            _ => Err(Error::tensor(operation, &info.name, "one element", info.spec.layout)),
        }
    }

    /// Checks that `value` is a tensor of integers that can be indices.
    fn expect_indices(&self, operation: &'static str, value: Value) -> Result<()> {
        let info = self.tensor(operation, value)?;
        match info.spec.data_type {
            DataType::I32 | DataType::U32 | DataType::I64 => Ok(()),
            other => Err(Error::tensor(operation, &info.name, "i32, u32 or i64", other)),
        }
    }

    /// Checks that `value` is a tensor with `dims`.
    fn expect_dims(&self, operation: &'static str, value: Value, dims: &[usize]) -> Result<()> {
        let info = self.tensor(operation, value)?;
        expect_dims(operation, &info.name, &info.spec.layout, dims)
    }

    fn expect_room(&self, operation: &'static str, values: usize) -> Result<()> {
        ensure!(
            self.values.len() + values <= MAX_VALUES,
            operation,
            "a graph holds at most {MAX_VALUES} values"
        );
        Ok(())
    }

    pub(crate) fn spec(&self, id: Id) -> &TensorSpec {
        &self.values[id].spec
    }

    pub(crate) fn dims(&self, id: Id) -> &[usize] {
        self.spec(id).dims()
    }

    /// For each value, the one whose memory it is in, and how many elements into that.
    pub(crate) fn homes(&self) -> Vec<(Id, usize)> {
        let mut homes = Vec::<(Id, usize)>::new();
        for (id, value) in self.values.iter().enumerate() {
            homes.push(match value.storage {
                Storage::Within { of, offset } => (homes[of].0, homes[of].1 + offset),
                _ => (id, 0),
            });
        }
        homes
    }

    /// The name of a value, or its number if the compiler made it.
    pub(crate) fn name(&self, id: Id) -> String {
        let name = &self.values[id].name;
        if name.is_empty() { format!("%{id}") } else { name.to_string() }
    }

    pub(crate) fn push_value(&mut self, name: &str, spec: TensorSpec, storage: Storage) -> Value {
        let value = Value::new(self.values.len());
        self.values.push(ValueInfo {
            name: name.into(),
            spec,
            storage,
            indices: None,
            ragged: None,
            updates: None,
        });
        self.handles.push(value);
        value
    }

    /// Adds an operation whose inputs have been checked, and gives its results. Each tensor has
    /// a role, by which lowering finds it.
    pub(crate) fn push_node<const N: usize>(
        &mut self,
        op: Op,
        inputs: &[(&'static str, Value)],
        outputs: [(&'static str, TensorSpec); N],
    ) -> Result<[Value; N]> {
        self.expect_room(op.name(), N)?;
        let inputs = inputs.iter().map(|(role, value)| (*role, value.index)).collect();
        self.nodes.push(Node { op, inputs, outputs: Vec::new() });
        Ok(outputs.map(|(role, spec)| self.push_result(role, spec)))
    }

    /// Gives the last operation one more result.
    fn push_result(&mut self, role: &'static str, spec: TensorSpec) -> Value {
        let value = self.push_value(&format!("%{}", self.values.len()), spec, Storage::Virtual);
        let last = self.nodes.len() - 1;
        self.nodes[last].outputs.push((role, value.index));
        value
    }

    /// [`push_node`](Self::push_node) for an operation with one result.
    pub(crate) fn push_op(
        &mut self,
        op: Op,
        inputs: &[(&'static str, Value)],
        data_type: DataType,
        layout: Layout,
    ) -> Result<Value> {
        let [result] =
            self.push_node(op, inputs, [("result", TensorSpec::of(data_type, layout))])?;
        Ok(result)
    }

    /// The two factors of a convolution or a matmul, whose types must go together.
    fn factors(&self, operation: &'static str, a: Value, b: Value) -> Result<[&ValueInfo; 2]> {
        let (a, b) = (self.tensor(operation, a)?, self.tensor(operation, b)?);
        let (first, second) = (a.spec.data_type, b.spec.data_type);
        let eight_bit =
            first.size() == 1 && second.size() == 1 && first.accumulator() == second.accumulator();
        if first != second && !eight_bit {
            let expected = format_args!("{first} like `{}` (`cast` converts)", a.name);
            return Err(Error::tensor(operation, &b.name, expected, second));
        }
        Ok([a, b])
    }

    /// What equality and hashing see. Naming every field here keeps a new one from being missed.
    fn contents(&self) -> impl Eq + Hash + std::fmt::Debug {
        let Self { values, nodes, ports, scalars, handles: _ } = self;
        (values, nodes, ports, scalars)
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.contents() == other.contents()
    }
}

impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.contents().hash(state);
    }
}
