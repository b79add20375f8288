//! Random numbers and dropout, from random bits.

use crate::DataType::{self, F64};
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::{Id, Node, Pointwise};
use crate::layout::Dims;
use crate::params::{BinaryOp, Comparison, Distribution, Law, Real, UnaryOp};

/// The seed and the counter of a key.
fn halves(b: &mut Builder, key: Id) -> Result<[Id; 2]> {
    Ok([b.slice(key, 0, 0..1)?, b.slice(key, 0, 1..2)?])
}

pub(super) fn dropout(b: &mut Builder, node: &Node, probability: f64) -> Result<Id> {
    let x = node.input(0);
    let key = halves(b, node.input(1))?;
    let is_kept = b.chance(key, &b.dims(x), 1.0 - probability)?;
    let scaled = b.with_number(BinaryOp::Mul, x, 1.0 / (1.0 - probability))?;
    b.or_number(is_kept, scaled, 0.0)
}

pub(super) fn draw(b: &mut Builder, node: &Node, distribution: Distribution) -> Result<Id> {
    let dims = b.dims(node.result());
    let stored = b.data_type(node.result());
    let key = halves(b, node.input(0))?;
    let [first, second] = distribution.parameters.map(Real::get);
    match distribution.law {
        Law::Bernoulli => {
            let is_one = b.chance(key, &dims, first)?;
            b.cast(is_one, stored)
        }
        Law::Uniform => {
            let [fraction] = fractions(b, key, &dims, stored.computed())?;
            let number = b.affine(fraction, second - first, first)?;
            let number = b.cast(number, stored)?;
            // Rounding can reach the end of the range, which is not part of it.
            let end = b.number(stored, second);
            let is_inside = b.compare(Comparison::Less, number, end)?;
            let number = b.or_number(is_inside, number, first)?;
            b.cast(number, stored)
        }
        // The transform of Box and Muller.
        Law::Normal => {
            let [tail, turn] = fractions(b, key, &dims, stored.computed())?;
            let logarithm = b.unary(UnaryOp::Log, tail)?;
            let square = b.with_number(BinaryOp::Mul, logarithm, -2.0)?;
            let radius = b.unary(UnaryOp::Sqrt, square)?;
            let cosine = b.pointwise(
                Pointwise::CosineOfTurn,
                stored.computed(),
                stored.computed(),
                &[("x", turn)],
            )?;
            let standard = b.mul(radius, cosine)?;
            let number = b.affine(standard, second, first)?;
            b.cast(number, stored)
        }
    }
}

/// `N` numbers above 0 and up to 1 for each element. Each takes one word of bits, or two for `f64`.
fn fractions<const N: usize>(
    b: &mut Builder,
    key: [Id; 2],
    dims: &[usize],
    data_type: DataType,
) -> Result<[Id; N]> {
    let words = if data_type == F64 { 2 } else { 1 };
    let ones = Dims::from_elem(1, dims.len());
    let key = [b.reshape(key[0], &ones)?, b.reshape(key[1], &ones)?];
    let position = b.row_major_positions(dims)?;
    let mut fractions = [position; N];
    for (number, fraction) in fractions.iter_mut().enumerate() {
        *fraction = b.number(data_type, 0.5);
        for word in 0..words {
            // Each word has a range of counters of its own, whose end no program reaches.
            let counter = b.with_size(BinaryOp::Add, key[1], (number * words + word) << 48)?;
            let bits = b.random_bits([key[0], counter], position)?;
            let sum = b.add(bits, *fraction)?;
            *fraction = b.with_number(BinaryOp::Mul, sum, 2f64.powi(-32))?;
        }
    }
    Ok(fractions)
}
