//! Adds the nodes of a pattern exactly as given, with no inference and no checks.

use crate::graph::{Node, Op, Pointwise, Storage};
use crate::params::{BinaryOp, Comparison, Reduction, UnaryOp};
use crate::{DataType, Graph, Layout, Result, TensorSpec};

/// The index of a value.
pub(super) type Id = usize;

pub(super) struct Pattern<'g>(pub &'g mut Graph);

impl Pattern<'_> {
    pub fn spec(&self, id: Id) -> TensorSpec {
        self.0.values[id].spec
    }

    pub fn value(&mut self, data_type: DataType, layout: Layout, storage: Storage) -> Id {
        self.0.push_value("", TensorSpec::of(data_type, layout), storage).index
    }

    pub fn packed(
        &mut self,
        data_type: DataType,
        dims: [usize; 4],
        storage: Storage,
    ) -> Result<Id> {
        Ok(self.value(data_type, Layout::packed(dims)?, storage))
    }

    pub fn intermediate(&mut self, dims: [usize; 4]) -> Result<Id> {
        self.packed(DataType::F32, dims, Storage::Virtual)
    }

    pub fn number(&mut self, data_type: DataType, number: f64) -> Id {
        self.0.push_constant(data_type, number).index
    }

    pub fn node(&mut self, op: Op, inputs: &[(&'static str, Id)], result: Id) -> Id {
        self.0.nodes.push(Node { op, inputs: inputs.to_vec(), outputs: vec![("result", result)] });
        result
    }

    /// The result has the layout of the first input.
    fn pointwise(
        &mut self,
        op: Pointwise,
        compute: DataType,
        result: DataType,
        inputs: &[Id],
    ) -> Id {
        let result = self.value(result, self.spec(inputs[0]).layout, Storage::Virtual);
        let inputs: Vec<_> =
            ["x", "b", "condition"].into_iter().zip(inputs.iter().copied()).collect();
        self.node(Op::Pointwise(op, compute), &inputs, result)
    }

    pub fn float(&mut self, op: Pointwise, inputs: &[Id]) -> Id {
        self.pointwise(op, DataType::F32, DataType::F32, inputs)
    }

    pub fn unary(&mut self, op: UnaryOp, x: Id) -> Id {
        self.float(Pointwise::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, a: Id, b: Id) -> Id {
        self.float(Pointwise::Binary(op), &[a, b])
    }

    pub fn binary_into(&mut self, op: BinaryOp, a: Id, b: Id, result: Id) -> Id {
        self.node(
            Op::Pointwise(Pointwise::Binary(op), DataType::F32),
            &[("x", a), ("b", b)],
            result,
        )
    }

    pub fn scaled(&mut self, x: Id, factor: f64) -> Id {
        let factor = self.number(DataType::F32, factor);
        self.binary(BinaryOp::Mul, x, factor)
    }

    pub fn integer(&mut self, op: BinaryOp, a: Id, b: Id) -> Id {
        self.pointwise(Pointwise::Binary(op), DataType::I32, DataType::I32, &[a, b])
    }

    pub fn test(&mut self, comparison: Comparison, a: Id, b: Id) -> Id {
        self.pointwise(Pointwise::Compare(comparison), DataType::Bool, DataType::Bool, &[a, b])
    }

    /// The row and the column of each score.
    pub fn positions(&mut self, scores: Id, compute: DataType, result: DataType) -> [Id; 2] {
        [2, 3].map(|axis| self.pointwise(Pointwise::Index(axis), compute, result, &[scores]))
    }

    /// The scores, with minus infinity where `kept` is false.
    pub fn keep(&mut self, scores: Id, kept: Id) -> Id {
        let hidden = self.number(DataType::F32, f64::NEG_INFINITY);
        self.float(Pointwise::Select, &[scores, hidden, kept])
    }

    pub fn reduce(&mut self, reduction: Reduction, x: Id, result: Id) -> Id {
        self.node(Op::Reduce(reduction), &[("x", x)], result)
    }

    /// A view of `x` with its last two dims swapped.
    pub fn transposed(&mut self, x: Id, data_type: DataType) -> Result<Id> {
        let result = self.value(data_type, self.spec(x).layout.transpose(2, 3)?, Storage::Virtual);
        self.0.values[result].ragged = self.0.values[x].ragged;
        Ok(self.node(Op::Reshape, &[("x", x)], result))
    }

    /// `bounds` are the lengths that cut `m`, `n` or `k` short.
    pub fn matmul(
        &mut self,
        a: Id,
        b: Id,
        bounds: [(&'static str, Option<Id>); 2],
        result: Id,
    ) -> Id {
        let bounds = bounds.into_iter().filter_map(|(role, length)| Some((role, length?)));
        self.node(
            Op::Matmul,
            &[("a", a), ("b", b)].into_iter().chain(bounds).collect::<Vec<_>>(),
            result,
        )
    }
}
