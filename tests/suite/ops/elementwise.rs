use cudnnxx::params::{BinaryOp, Reduction, UnaryOp};
use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::reference::activation::{ALL, apply, derivative};
use crate::reference::dense::{self, BINARY, REDUCTIONS, UNARY};
use crate::support::*;

pub fn activation<T: Float>(p: &Placer, dims: &[usize], activation: Activation) -> Result<()> {
    // Central differences mean nothing at a function's corners.
    let xs = p
        .values::<T>(dims)
        .map(|x| x * 4.0)
        .map(|x| if [0.0, 3.0].contains(&x.abs()) { 1.0 } else { x });
    let (x, (dy, dys), mut y, mut dx) =
        (p.holding::<T>(&xs)?, p.input(dims)?, p.output(dims)?, p.output(dims)?);
    p.activation(activation, &*x, &mut *y)?;
    p.activation_backward(activation, &*x, &*dy, &mut *dx)?;
    y.expect_sums(&xs.map(|x| apply(activation, x)), (activation, p))?;
    dx.expect_differences(
        &dys.zip(&xs, |dy, x| dy * derivative(activation, x)),
        ("dx", activation, p),
    )
}

/// From a half to one and a half, where every function is defined and tame.
fn positive<T: Float>(p: &Placer, dims: &[usize]) -> Array {
    p.values::<T>(dims).map(|x| T::from_f64(0.95 + x * 0.45).to_f64())
}

pub fn unary<T: Float>(p: &Placer, dims: &[usize], op: UnaryOp) -> Result<()> {
    let xs = if matches!(op, UnaryOp::Sqrt | UnaryOp::Rsqrt | UnaryOp::Log | UnaryOp::Reciprocal) {
        positive::<T>(p, dims)
    } else {
        p.values::<T>(dims)
    };
    let (x, mut y) = (p.holding::<T>(&xs)?, p.output(dims)?);
    p.unary(op, &*x, &mut *y)?;
    y.expect_sums(&xs.map(|x| dense::unary(op, x)), (op, p))
}

pub fn binary<T: Float>(p: &Placer, [a, b, dims]: [&[usize]; 3], op: BinaryOp) -> Result<()> {
    let ((a, lefts), (b, rights)) = match BINARY[..5].contains(&op) {
        true => (p.input::<T>(a)?, p.input(b)?),
        false => [a, b]
            .map(|dims| positive::<T>(p, dims))
            .map(|values| (p.holding(&values).unwrap(), values))
            .into(),
    };
    let mut y = p.output(dims)?;
    p.binary(op, &*a, &*b, &mut *y)?;
    y.expect_sums(
        &lefts.stretched(dims).zip(&rights.stretched(dims), |a, b| dense::binary(op, a, b)),
        (op, a.dims(), b.dims(), p),
    )
}

pub fn reduce<T: Float>(
    p: &Placer,
    dims: &[usize],
    kept: &[usize],
    reduction: Reduction,
) -> Result<()> {
    let multiplies = matches!(reduction, Reduction::Product | Reduction::ProductOfNonZeros);
    let (mut x, mut xs) = p.input::<T>(dims)?;
    if multiplies {
        // Factors near 1, and a few zeros, keep a long product far from 0 and from overflow.
        let spread = (terms_of_each(dims, kept) as f64).sqrt().max(4.0);
        let factor = |x: f64| {
            if x > 0.9 && reduction != Reduction::Product {
                0.0
            } else {
                (x.signum() - x * 2.0).exp2().powf(spread.recip()).copysign(x)
            }
        };
        xs = p.values::<f64>(dims).map(|x| T::from_f64(factor(x)).to_f64());
        x = p.holding(&xs)?;
    }
    // Only in a sum can terms cancel. Its error is measured against their root sum of squares.
    let expected = dense::reduce(reduction, &xs, kept);
    let terms = dense::reduce(Reduction::Norm2, &xs, kept).largest();
    let floor = match reduction {
        Reduction::Sum => terms.min(floor_of_sums(&expected)),
        Reduction::Mean => terms.min(floor_of_sums(&expected)) / terms_of_each(dims, kept) as f64,
        _ => 0.0,
    };
    let mut y = p.output::<T>(kept)?;
    p.reduce(reduction, &*x, &mut *y)?;
    expect_within::<T>(&y.read()?, &expected, floor, (reduction, dims, p));
    if T::DATA_TYPE == DataType::F16 {
        let mut wide = p.output::<f32>(kept)?;
        p.reduce(reduction, &*p.holding::<f16>(&xs)?, &mut *wide)?;
        expect_within::<f32>(&wide.read()?, &expected, floor, ("to f32", reduction, dims, p));
    }
    Ok(())
}

/// How many elements go into each result.
fn terms_of_each(dims: &[usize], kept: &[usize]) -> usize {
    dims.iter()
        .zip(kept)
        .filter(|(_, kept)| **kept == 1)
        .map(|(dim, _)| dim)
        .product::<usize>()
        .max(1)
}

pub fn copy<T: Float>(p: &Placer, from: &[usize], dims: &[usize]) -> Result<()> {
    fn to<T: Float, U: Float>(p: &Placer, from: &[usize], dims: &[usize]) -> Result<()> {
        let ((x, xs), mut y) = (p.input::<T>(from)?, p.output::<U>(dims)?);
        p.copy(&*x, &mut *y)?;
        y.expect(&xs.stretched(dims), (T::DATA_TYPE, from, p))
    }
    [to::<T, f64>, to::<T, f16>, to::<T, bf16>, to::<T, f32>]
        .iter()
        .try_for_each(|check| check(p, from, dims))
}

#[gtest]
#[ignore = "needs a GPU"]
fn activations_with_descriptors_match_the_reference() {
    for p in &Placer::each(&gpu()) {
        ALL[..7].iter().for_each(|&function| each_float!(activation(p, &[2, 5, 7, 9], function)));
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn activations_without_descriptors_match_the_reference() -> Result<()> {
    let [plain, _, wild] = &Placer::each(&gpu());
    for &function in &ALL[7..] {
        activation::<f16>(plain, &[4, 16, 8, 8], function)?;
        activation::<f32>(wild, &[3, 5, 7], function)?;
        activation::<f64>(plain, &[8], function)?;
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_unary_function_matches_the_reference() -> Result<()> {
    let [plain, _, wild] = &Placer::each(&gpu());
    UNARY[..4].iter().for_each(|&op| each_float!(unary(wild, &[3, 5, 7], op)));
    UNARY.into_iter().try_for_each(|op| unary::<f32>(plain, &[4, 33], op))
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_binary_function_matches_the_reference() -> Result<()> {
    let placers = Placer::each(&gpu());
    let full = &[2, 8, 4, 16][..];
    let shapes: [[&[usize]; 3]; 5] = [
        [full; 3],
        [full, &[8, 1, 1], full],
        [&[16], full, full],
        [&[2, 1, 4, 1], &[8, 1, 16], full],
        [full, &[], full],
    ];
    for (p, dims) in placers.iter().flat_map(|p| shapes.map(|dims| (p, dims))) {
        BINARY[..5].iter().for_each(|&op| each_float!(binary(p, dims, op)));
        binary::<bf16>(p, dims, BinaryOp::Div)?;
    }
    BINARY[5..].iter().try_for_each(|&op| binary::<f32>(&placers[0], shapes[0], op))
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_reduction_matches_the_reference() {
    let shapes: [[&[usize]; 2]; 5] = [
        [&[2, 5, 3, 4], &[1, 5, 1, 1]],
        [&[2, 5, 3, 4], &[2, 1, 3, 1]],
        [&[6, 7], &[1, 1]],
        [&[3, 4], &[3, 4]],
        [&[2, 3, 2, 3, 2, 3], &[2, 1, 2, 1, 2, 1]],
    ];
    for p in &Placer::each(&gpu()) {
        for [dims, kept] in shapes {
            REDUCTIONS
                .into_iter()
                .for_each(|reduction| each_float!(reduce(p, dims, kept, reduction)));
        }
        each_float!(reduce(p, &[0, 4], &[1, 4], Reduction::Sum));
        expect_error(reduce::<f32>(p, &[0, 4], &[1, 4], Reduction::Max), &["`x`", "elements"]);
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn copies_change_type_and_layout() {
    let shapes: [[&[usize]; 2]; 4] =
        [[&[2, 8, 5, 7]; 2], [&[5, 1], &[3, 5, 4]], [&[2, 3, 2, 3, 2, 3, 2]; 2], [&[]; 2]];
    let dnn = gpu();
    for p in (0..4).map(|seed| Placer::new(&dnn, Style::Wild, seed)).chain(Placer::each(&dnn)) {
        shapes.into_iter().for_each(|[from, dims]| each_float!(copy(&p, from, dims)));
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn copies_reach_the_eight_bit_types() -> Result<()> {
    fn there_and_back<U: Element>(p: &Placer) -> Result<()> {
        let values = p.values::<f32>(&[3, 5, 7]).map(|x| U::from_f64(x * 100.0).to_f64());
        let (x, mut narrow, mut y) = (
            p.holding::<f32>(&values)?,
            p.output::<U>(&values.dims)?,
            p.output::<f32>(&values.dims)?,
        );
        p.copy(&*x, &mut *narrow)?;
        p.copy(&*narrow, &mut *y)?;
        expect_eq!((narrow.read()?, y.read()?), (values.clone(), values), "{}", U::DATA_TYPE);
        Ok(())
    }
    let p = &Placer::new(&gpu(), Style::Wild, 3);
    there_and_back::<i32>(p)?;
    [there_and_back::<F8E4M3>, there_and_back::<F8E5M2>, there_and_back::<i8>, there_and_back::<u8>]
        .iter()
        .try_for_each(|check| check(p))
}

#[gtest]
#[ignore = "needs a GPU"]
fn large_sums_match_the_reference() -> Result<()> {
    let (dims, [nchw, nhwc, wild]) = (&[9, 40, 19, 21], &Placer::each(&gpu()));
    for (p, kept) in [
        (nchw, [1, 40, 1, 1]),
        (nhwc, [1, 40, 1, 1]),
        (nhwc, [9, 1, 19, 21]),
        (nhwc, [9, 40, 1, 1]),
        (wild, [1; 4]),
        (nchw, [9, 40, 1, 1]),
    ] {
        reduce::<f32>(p, dims, &kept, Reduction::Sum)?;
        reduce::<bf16>(p, dims, &kept, Reduction::Mean)?;
    }
    reduce::<f16>(
        &Placer::plain(&nchw.with_options(Options::new().deterministic(true))),
        &[4099, 33],
        &[1, 33],
        Reduction::Sum,
    )
}

#[gtest]
#[ignore = "needs a GPU"]
fn short_sums_match_the_reference() {
    let shapes = [
        [1, 7, 1535],
        [1, 300, 600],
        [1, 1, 32_768],
        [3001, 13, 1],
        [32, 5, 77],
        [1, 70_000, 1],
        [2, 70_000, 1],
    ];
    for p in &Placer::each(&gpu()) {
        for dims in shapes {
            each_float!(reduce(p, &dims, &[1, dims[1], 1], Reduction::Sum));
        }
        each_float!(reduce(p, &[4, 9, 50], &[1, 9, 1], Reduction::Mean));
    }
}

/// A 16-bit sum would lose each one that it adds to 4,096.
#[gtest]
#[ignore = "needs a GPU"]
fn short_sums_are_kept_in_f32() -> Result<()> {
    let p = &Placer::plain(&gpu());
    for (dims, axis, kept) in [([3, 30_000], 1, [3, 1]), ([30_000, 3], 0, [1, 3])] {
        let term = |i: &[usize]| match i[axis] {
            0..1000 => 4096.0,
            29_000.. => -4096.0,
            _ => 1.0,
        };
        let (x, mut y) = (p.holding::<f16>(&Array::from_fn(&dims, term))?, p.output::<f16>(&kept)?);
        p.reduce(Reduction::Sum, &*x, &mut *y)?;
        y.expect(&Array::filled(&kept, 28_000.0), dims)?;
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn copies_between_gaps_take_a_long_dim_in_any_place() -> Result<()> {
    let dnn = &gpu();
    for (rank, long) in (2..=5).flat_map(|rank| (0..rank).map(move |long| (rank, long))) {
        let mut dims = vec![2; rank];
        dims[long] = 70_001;
        let roomy = Layout::packed(dims.iter().map(|dim| dim + 1).collect::<Vec<_>>())?;
        let gapped = Layout::strided(&dims, roomy.strides())?;
        let reversed = Layout::packed(dims.iter().rev().copied().collect::<Vec<_>>())?
            .permute((0..rank).rev().collect::<Vec<_>>())?;
        let (packed, values) = (Layout::packed(&dims)?, Array::random::<f16>(&dims, 1));
        for (from, to) in
            [(packed, gapped), (gapped, packed), (reversed, gapped), (packed, reversed)]
        {
            let x = Guarded::<f16>::shifted(dnn, from, 0, Some(&values))?;
            let mut y = Guarded::<f16>::shifted(dnn, to, 0, None)?;
            record(dnn.copy(&*x, &mut *y), (from, to));
            y.expect(&values, (from, to))?;
        }
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_strided_copy_keeps_every_number() -> Result<()> {
    fn check<T: Float>(dnn: &Cudnn, tiny: f64) -> Result<()> {
        let numbers =
            [-0.0, tiny, f64::INFINITY, f64::NEG_INFINITY, 1.0 / 3.0, 0.0].map(T::from_f64);
        let x = Tensor::from_row_major(dnn, Layout::strided([2, 3], [8, 2])?, &numbers)?;

        let bits = |numbers: &[T]| numbers.iter().map(|x| x.to_f64().to_bits()).collect::<Vec<_>>();
        let rows = Tensor::from_row_major(dnn, Layout::strided([2, 3], [5, 1])?, &numbers)?;
        for (x, dims, strides) in [
            (&x, &[2, 3][..], &[3, 1][..]),
            (&x, &[2, 3], &[9, 2]),
            (&rows, &[2, 3], &[4, 1]),
            (&rows, &[2, 2, 3], &[6, 3, 1]),
        ] {
            let mut y = Tensor::<T>::zeros(dnn, Layout::strided(dims, strides)?)?;
            dnn.copy(x, &mut y)?;
            expect_eq!(bits(&y.to_row_major(dnn)?[..6]), bits(&numbers), "{y:?}");
        }
        Ok(())
    }
    let dnn = &gpu();
    check::<f16>(dnn, 1e-7)?;
    check::<bf16>(dnn, 1e-39)?;
    check::<f32>(dnn, 1e-44)?;
    check::<f64>(dnn, 1e-320)
}

#[gtest]
#[ignore = "needs a GPU"]
fn sums_of_very_long_rows_and_columns_are_right() -> Result<()> {
    let (dnn, len) = (&gpu(), 3 << 23);
    let values: Vec<_> = (0..len).map(|i| (i % 7) as f32 - 3.0 + f32::from(i % 101 == 0)).collect();
    for (dims, kept) in [
        ([1, len], [1, 1]),
        ([len / 16, 16], [1, 16]),
        ([len / 16, 16], [len / 16, 1]),
        ([16, len / 16], [1, len / 16]),
        ([3, len / 3], [3, 1]),
    ] {
        let x = Tensor::from_host(dnn, Layout::packed(dims)?, &values)?;
        let mut y = Tensor::<f32>::zeros(dnn, Layout::packed(kept)?)?;
        dnn.reduce(Reduction::Sum, &x, &mut y)?;
        let mut sums = vec![0.0; kept[0] * kept[1]];
        for (i, value) in values.iter().enumerate() {
            sums[i / dims[1] % kept[0] * kept[1] + i % dims[1] % kept[1]] += value;
        }
        assert!(y.to_host()? == sums, "{dims:?} to {kept:?}");
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_product_of_non_zeros_may_underflow() -> Result<()> {
    let p = &Placer::plain(&gpu());
    for (values, product) in [(vec![1e-3; 4096], 0.0), (vec![0.0, -3.0, 1e-30, -0.0, 1e30], -3.0)] {
        let (xs, mut y) =
            (Array::from_fn(&[values.len()], |i| values[i[0]]), p.output::<f32>(&[1])?);
        p.reduce(Reduction::ProductOfNonZeros, &*p.holding::<f32>(&xs)?, &mut *y)?;
        y.expect(&Array::filled(&[1], product), product)?;
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn nan_propagates() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let mut xs = p.values::<f32>(&[1, 1, 4, 4]);
    xs.data[5] = f64::NAN;
    let (x, ones, mut y) =
        (p.holding::<f32>(&xs)?, p.holding(&xs.map(|_| 1.0))?, p.output(&xs.dims)?);
    let mut one = p.output::<f32>(&[1; 4])?;
    for function in ALL {
        p.activation(function, &*x, &mut *y)?;
        y.expect(&xs.map(|x| apply(function, x)), function)?;
    }
    for op in [BinaryOp::Min, BinaryOp::Max] {
        p.binary(op, &*ones, &*x, &mut *y)?;
        y.expect(&xs.map(|x| dense::binary(op, 1.0, x)), op)?;
    }
    for reduction in REDUCTIONS {
        p.reduce(reduction, &*x, &mut *one)?;
        one.expect(&Array::filled(&[1; 4], f64::NAN), reduction)?;
    }
    p.pool(&Pooling::max([4, 4]), &*x, &mut *one)?;
    one.expect(&Array::filled(&[1; 4], f64::NAN), "pooling")
}
