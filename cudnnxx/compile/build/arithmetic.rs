//! Builds elementwise operations, reductions and products.

use super::Builder;
use crate::DataType::{self, Bool, F32, F64, I32, I64, U32};
use crate::graph::{Id, Op, Pointwise};
use crate::layout::{Dims, broadcast_dims};
use crate::params::{BinaryOp, Comparison, Reduction, UnaryOp, product_dims};
use crate::{Layout, Result, TensorSpec};

impl Builder {
    pub fn number(&mut self, data_type: DataType, number: f64) -> Id {
        self.graph.push_constant(data_type, number).index
    }

    /// A number of the type that `like` is computed in.
    pub fn number_for(&mut self, like: Id, number: f64) -> Id {
        self.number(self.data_type(like).computed(), number)
    }

    /// A tensor whose every element is `number`.
    pub fn fill(&mut self, data_type: DataType, dims: &[usize], number: f64) -> Result<Id> {
        let number = self.number(data_type, number);
        let result = self.value(TensorSpec::of(data_type, Layout::packed(dims)?));
        self.cast_into(number, result);
        Ok(result)
    }

    /// The positions along `axis`, as `i64`. Its other dims are 1.
    pub fn positions(&mut self, rank: usize, axis: usize, extent: usize) -> Result<Id> {
        let mut dims = Dims::from_elem(1, rank);
        dims[axis] = extent;
        self.row_major_positions(&dims)
    }

    /// Each element's position in a tensor with `dims`, as `i64`.
    pub fn row_major_positions(&mut self, dims: &[usize]) -> Result<Id> {
        Ok(self.push(
            Op::Pointwise(Pointwise::Position, I64),
            &[],
            TensorSpec::of(I64, Layout::packed(dims)?),
        ))
    }

    /// `start` plus, for each term, a step for each position along an axis of `dims`. It is in `i32` if that holds it.
    pub fn coordinate(&mut self, dims: &[usize], start: i64, terms: &[(usize, i64)]) -> Result<Id> {
        let reach = terms.iter().fold(start.unsigned_abs(), |reach, &(axis, step)| {
            reach.saturating_add(step.unsigned_abs().saturating_mul(dims[axis] as u64))
        });
        let index = if reach < 1 << 30 { I32 } else { I64 };
        let mut sum = self.number(index, start as f64);
        for &(axis, step) in terms {
            let mut term = self.positions(dims.len(), axis, dims[axis])?;
            if step != 1 {
                let step = self.number(index, step as f64);
                term = self.pointwise(
                    Pointwise::Binary(BinaryOp::Mul),
                    index,
                    index,
                    &[("x", term), ("b", step)],
                )?;
            }
            sum = self.pointwise(
                Pointwise::Binary(BinaryOp::Add),
                index,
                index,
                &[("x", term), ("b", sum)],
            )?;
        }
        Ok(sum)
    }

    /// Converts `x`, and broadcasts it, into `place`.
    pub fn cast_into(&mut self, x: Id, place: Id) {
        self.push_into(
            Op::Pointwise(Pointwise::Cast, self.data_type(x).computed()),
            &[("x", x)],
            place,
        );
    }

    /// A new value with the elements of `x`, broadcast to `dims`.
    pub fn broadcast(&mut self, x: Id, dims: &[usize]) -> Result<Id> {
        let copy = self.value(TensorSpec::of(self.data_type(x), self.spec(x).layout.like(dims)?));
        self.cast_into(x, copy);
        Ok(copy)
    }

    /// `x` if it can stand for a tensor of `spec`, and otherwise a copy that can.
    pub fn fit(&mut self, x: Id, spec: TensorSpec) -> Id {
        if self.spec(x).fits(&spec) {
            return x;
        }
        let copy = self.value(TensorSpec::of(spec.data_type, spec.layout));
        self.cast_into(x, copy);
        copy
    }

    pub fn cast(&mut self, x: Id, data_type: DataType) -> Result<Id> {
        let spec = self.spec(x);
        if spec.data_type == data_type {
            return Ok(x);
        }
        Ok(self.fit(x, TensorSpec::of(data_type, spec.layout.like(spec.dims())?)))
    }

    /// At least one input is a tensor. The result is laid out like the largest.
    pub fn pointwise(
        &mut self,
        op: Pointwise,
        compute: DataType,
        result: DataType,
        inputs: &[(&'static str, Id)],
    ) -> Result<Id> {
        let tensors = inputs.iter().filter(|(_, id)| !self.graph.values[*id].is_by_value());
        let layouts = tensors.map(|&(_, id)| self.spec(id).layout);
        let largest = layouts.clone().rev().max_by_key(Layout::len).unwrap_or(Layout::SCALAR);
        let dims = layouts.fold(Dims::from(largest.dims()), |dims, layout| {
            broadcast_dims(&dims, layout.dims()).unwrap_or(dims)
        });
        Ok(self.push(
            Op::Pointwise(op, compute),
            inputs,
            TensorSpec::of(result, largest.like(dims)?),
        ))
    }

    fn float_for(&self, inputs: &[Id]) -> DataType {
        if inputs.iter().any(|&id| self.data_type(id) == F64) { F64 } else { F32 }
    }

    pub fn unary(&mut self, op: UnaryOp, x: Id) -> Result<Id> {
        let compute = self.float_for(&[x]);
        self.pointwise(Pointwise::Unary(op), compute, compute, &[("x", x)])
    }

    pub fn binary(&mut self, op: BinaryOp, a: Id, b: Id) -> Result<Id> {
        let compute = self.float_for(&[a, b]);
        self.pointwise(Pointwise::Binary(op), compute, compute, &[("x", a), ("b", b)])
    }

    pub fn add(&mut self, a: Id, b: Id) -> Result<Id> {
        self.binary(BinaryOp::Add, a, b)
    }

    pub fn sub(&mut self, a: Id, b: Id) -> Result<Id> {
        self.binary(BinaryOp::Sub, a, b)
    }

    pub fn mul(&mut self, a: Id, b: Id) -> Result<Id> {
        self.binary(BinaryOp::Mul, a, b)
    }

    /// `op` of a tensor and a number.
    pub fn with_number(&mut self, op: BinaryOp, x: Id, number: f64) -> Result<Id> {
        let number = self.number_for(x, number);
        self.binary(op, x, number)
    }

    /// `x * factor + addend`.
    pub fn affine(&mut self, x: Id, factor: f64, addend: f64) -> Result<Id> {
        let product = self.with_number(BinaryOp::Mul, x, factor)?;
        self.with_number(BinaryOp::Add, product, addend)
    }

    /// A comparison of a tensor and a number.
    pub fn test(&mut self, comparison: Comparison, x: Id, number: f64) -> Result<Id> {
        let number = if self.data_type(x).is_integer() {
            self.number(I64, number)
        } else {
            self.number_for(x, number)
        };
        self.compare(comparison, x, number)
    }

    /// `op` of `i32` or `i64` coordinates and a number, in their type.
    pub fn shifted(&mut self, op: BinaryOp, x: Id, number: i64) -> Result<Id> {
        let number = self.number(self.data_type(x), number as f64);
        self.combined(op, x, number)
    }

    /// `op` of coordinates, in the type of the first.
    pub fn combined(&mut self, op: BinaryOp, a: Id, b: Id) -> Result<Id> {
        self.pointwise(
            Pointwise::Binary(op),
            self.data_type(a),
            self.data_type(a),
            &[("x", a), ("b", b)],
        )
    }

    /// `op` in `i64`.
    pub fn integer(&mut self, op: BinaryOp, a: Id, b: Id) -> Result<Id> {
        self.pointwise(Pointwise::Binary(op), I64, I64, &[("x", a), ("b", b)])
    }

    /// `op` of a tensor and a size, in `i64`.
    pub fn with_size(&mut self, op: BinaryOp, x: Id, size: usize) -> Result<Id> {
        let size = self.number(I64, size as f64);
        self.integer(op, x, size)
    }

    /// Two integers are compared as `i64`, because `f32` does not hold them all.
    pub fn compare(&mut self, comparison: Comparison, a: Id, b: Id) -> Result<Id> {
        let compute = match comparison {
            Comparison::And | Comparison::Or => Bool,
            _ if self.data_type(a).is_integer() && self.data_type(b).is_integer() => I64,
            _ => self.float_for(&[a, b]),
        };
        self.pointwise(Pointwise::Compare(comparison), compute, Bool, &[("x", a), ("b", b)])
    }

    /// `a` where `condition` holds, and otherwise `number`.
    pub fn or_number(&mut self, condition: Id, a: Id, number: f64) -> Result<Id> {
        let number =
            self.number(if self.data_type(a) == I64 { I64 } else { self.float_for(&[a]) }, number);
        self.select(condition, a, number)
    }

    /// `a` where `condition` holds, and otherwise `b`.
    pub fn select(&mut self, condition: Id, a: Id, b: Id) -> Result<Id> {
        let compute = if self.data_type(a) == I64 { I64 } else { self.float_for(&[a, b]) };
        self.choose(condition, a, b, compute)
    }

    /// [`select`](Self::select) in a given type.
    pub fn choose(&mut self, condition: Id, a: Id, b: Id, data_type: DataType) -> Result<Id> {
        self.pointwise(
            Pointwise::Select,
            data_type,
            data_type,
            &[("x", a), ("b", b), ("condition", condition)],
        )
    }

    /// 32 random bits for each position. `seed` and `counter` have one element each.
    pub fn random_bits(&mut self, [seed, counter]: [Id; 2], position: Id) -> Result<Id> {
        let ones = Dims::from_elem(1, self.dims(position).len());
        let inputs = [
            ("seed", self.reshape(seed, &ones)?),
            ("counter", self.reshape(counter, &ones)?),
            ("position", position),
        ];
        self.pointwise(Pointwise::RandomBits, I64, U32, &inputs)
    }

    /// For each element of a tensor with `dims`, a test that holds with `probability`.
    pub fn chance(&mut self, key: [Id; 2], dims: &[usize], probability: f64) -> Result<Id> {
        let position = self.row_major_positions(dims)?;
        self.chance_at(key, position, probability)
    }

    /// [`chance`](Self::chance) for the elements at given positions.
    pub fn chance_at(&mut self, key: [Id; 2], position: Id, probability: f64) -> Result<Id> {
        let bits = self.random_bits(key, position)?;
        let threshold = self.number(I64, (probability * 2f64.powi(32)).round());
        self.compare(Comparison::Less, bits, threshold)
    }

    /// The spec of a reduction of `x` to the dims `kept`.
    pub fn reduced(&self, x: Id, kept: &[usize]) -> Result<TensorSpec> {
        Ok(TensorSpec::of(self.data_type(x).computed(), self.spec(x).layout.like(kept)?))
    }

    /// A sum, a product, a minimum or a maximum over the dims that are 1 in `kept`.
    pub fn reduce(&mut self, reduction: Reduction, x: Id, kept: &[usize]) -> Result<Id> {
        let spec = self.reduced(x, kept)?;
        match *self.dims(x) == *kept {
            true => self.cast(x, spec.data_type),
            false => Ok(self.push(Op::Reduce(reduction), &[("x", x)], spec)),
        }
    }

    /// See [`Op::PartialSums`].
    pub fn partial_sums(&mut self, x: Id, parts: usize) -> Result<Id> {
        let mut dims = self.dims(x);
        let last = dims.len() - 1;
        dims[..last].fill(1);
        dims[0] = parts;
        let spec = TensorSpec::of(self.data_type(x).computed(), Layout::packed(dims)?);
        Ok(self.push(Op::PartialSums, &[("x", x)], spec))
    }

    pub fn mean(&mut self, x: Id, kept: &[usize]) -> Result<Id> {
        let sum = self.reduce(Reduction::Sum, x, kept)?;
        self.with_number(BinaryOp::Div, sum, (self.len(x) / self.len(sum)) as f64)
    }

    /// A matrix product that is stored as `result`.
    pub fn matmul(&mut self, a: Id, b: Id, result: DataType) -> Result<Id> {
        let dims = product_dims(("a", &self.spec(a).layout), ("b", &self.spec(b).layout))?;
        Ok(self.push(
            Op::Matmul,
            &[("a", a), ("b", b)],
            TensorSpec::of(result, Layout::packed(dims)?),
        ))
    }
}
