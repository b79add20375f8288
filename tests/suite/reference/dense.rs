//! Elementwise functions, reductions, softmax and matrix products.

use cudnnxx::params::{BinaryOp, Reduction, UnaryOp};

use crate::support::array::{Array, indices};

pub const UNARY: [UnaryOp; 14] = {
    use UnaryOp::*;
    [Identity, Abs, Neg, Sqrt, Reciprocal, Rsqrt, Exp, Log, Sin, Cos, Tan, Erf, Ceil, Floor]
};

pub const BINARY: [BinaryOp; 10] = {
    use BinaryOp::*;
    [Add, Sub, Mul, Min, Max, Div, Pow, Mod, AddSquare, Atan2]
};

pub const REDUCTIONS: [Reduction; 9] = {
    use Reduction::*;
    [Sum, Min, Max, AbsMax, Mean, Norm1, Norm2, Product, ProductOfNonZeros]
};

pub fn unary(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Identity => x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Neg => -x,
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Reciprocal => x.recip(),
        UnaryOp::Rsqrt => x.sqrt().recip(),
        UnaryOp::Exp => x.exp(),
        UnaryOp::Log => x.ln(),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Tan => x.tan(),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Floor => x.floor(),
        other => panic!("no reference for {other:?}"),
    }
}

pub fn binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::Div => a / b,
        BinaryOp::Pow => a.powf(b),
        BinaryOp::Mod => a % b,
        BinaryOp::AddSquare => a + b * b,
        BinaryOp::Atan2 => a.atan2(b),
        other => panic!("no reference for {other:?}"),
    }
}

/// Reduces over the dims that are 1 in `dims`.
pub fn reduce(reduction: Reduction, x: &Array, dims: &[usize]) -> Array {
    let mut result = Array::filled(dims, 0.0);
    let mut groups = vec![Vec::new(); result.data.len()];
    indices(&x.dims)
        .zip(&x.data)
        .for_each(|(index, &value)| groups[result.position(&index)].push(value));
    for (result, group) in result.data.iter_mut().zip(groups) {
        let (values, magnitudes) = (group.iter().copied(), group.iter().map(|value| value.abs()));
        *result = match reduction {
            _ if group.iter().any(|value| value.is_nan()) => f64::NAN,
            Reduction::Sum => values.sum(),
            Reduction::Mean => values.sum::<f64>() / group.len() as f64,
            Reduction::Min => values.fold(f64::INFINITY, f64::min),
            Reduction::Max => values.fold(f64::NEG_INFINITY, f64::max),
            Reduction::AbsMax => magnitudes.fold(0.0, f64::max),
            Reduction::Norm1 => magnitudes.sum(),
            Reduction::Norm2 => magnitudes.fold(0.0, f64::hypot),
            Reduction::Product => values.product(),
            Reduction::ProductOfNonZeros => values.filter(|&value| value != 0.0).product(),
        };
    }
    result
}

pub fn sum(x: &Array, dims: &[usize]) -> Array {
    reduce(Reduction::Sum, x, dims)
}

/// Over the dims that are 1 in `dims`.
pub fn log_softmax(x: &Array, dims: &[usize]) -> Array {
    let shifted = x.zip(&reduce(Reduction::Max, x, dims), |x, largest| x - largest);
    shifted.zip(&sum(&shifted.map(f64::exp), dims), |x, total| x - total.ln())
}

/// Of one rank, with batch dims broadcast.
pub fn matmul(a: &Array, b: &Array) -> Array {
    let rank = a.dims.len();
    let mut dims: Vec<_> =
        a.dims.iter().zip(&b.dims).map(|(&a, &b)| if a == 1 { b } else { a }).collect();
    (dims[rank - 2], dims[rank - 1]) = (a.dims[rank - 2], b.dims[rank - 1]);
    Array::from_fn(&dims, |index| {
        let (mut left, mut right) = (index.to_vec(), index.to_vec());
        (left[rank - 1], right[rank - 2]) = (0, 0);
        let (row, column) = (a.position(&left), b.position(&right));
        (0..a.dims[rank - 1]).map(|k| a.data[row + k] * b.data[column + k * b.dims[rank - 1]]).sum()
    })
}

/// With its last two dims swapped.
pub fn transposed(x: &Array) -> Array {
    let swapped = |index: &[usize]| {
        let mut index = index.to_vec();
        index.swap(x.dims.len() - 2, x.dims.len() - 1);
        index
    };
    Array::from_fn(&swapped(&x.dims), |index| x.at(&swapped(index)))
}
