//! The calls that the one-call operations share, with their alpha and beta.

use cudnnxx::cuda::MirroredVec;
use cudnnxx::descriptor::*;
use cudnnxx::params::{PoolingMode, Reduction, Softmax};
use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::reference::activation::{ALL, apply, derivative};
use crate::reference::dense::{log_softmax, reduce, sum};
use crate::reference::pooling;
use crate::support::*;

const DIMS: &[usize] = &[2, 5, 6, 7];

fn activation<T: Float>(p: &Placer, function: Activation) -> Result<()> {
    let (descriptor, xs) = (
        ActivationDescriptor::new(function)?,
        p.values::<T>(DIMS).map(|x| if x == 0.0 { 1.0 } else { x * 4.0 }),
    );
    let (x, mut y, (dy, dys)) = (p.holding::<T>(&xs)?, p.holding::<T>(&xs)?, p.input(DIMS)?);
    let ys = xs.map(|x| apply(function, x));
    descriptor.forward_in_place(p, &mut *y)?;
    y.expect(&ys, (function, p))?;
    blended::<T>(p, &ys, function, |blend, y| descriptor.forward(p, blend, &*x, y))?;
    let mut dx = p.output(DIMS)?;
    descriptor.backward(p, Blend::new(2.0, 0.0), &*x, &*y, &*dy, &mut *dx)?;
    dx.expect_differences(&dys.zip(&xs, |dy, x| 2.0 * dy * derivative(function, x)), (function, p))
}

fn op_tensor<T: Float>(p: &Placer, b: &[usize]) -> Result<()> {
    let (lefts, (b, rights)) = (p.values::<T>(DIMS).map(f64::abs), p.input::<T>(b)?);
    let (a, rights) = (p.holding::<T>(&lefts)?, rights.stretched(DIMS));
    for op in
        [TensorOp::Add, TensorOp::Mul, TensorOp::Min, TensorOp::Max, TensorOp::Sqrt, TensorOp::Not]
    {
        let formula =
            |a: f64, b: f64| [a + b, a * b, a.min(b), a.max(b), a.sqrt(), 1.0 - a][op as usize];
        let (olds, descriptor) = (p.values::<T>(DIMS), OpTensorDescriptor::<T>::new(op)?);
        let mut c = p.holding::<T>(&olds)?;
        descriptor.apply(p, (2.0, &*a), (-3.0, &*b), (0.5, &mut *c))?;
        c.expect(
            &lefts
                .zip(&rights, |a, b| formula(2.0 * a, -3.0 * b))
                .zip(&olds, |c, old| c + 0.5 * old),
            (op, p),
        )?;
    }
    Ok(())
}

fn the_rest<T: Float>(p: &Placer) -> Result<()> {
    let ((x, xs), (bias, biases), (dy, dys)) =
        (p.input::<T>(DIMS)?, p.input::<T>(&[1, 5, 1, 1])?, p.input::<T>(DIMS)?);
    blended::<T>(p, &xs, "transform", |blend, y| transform_tensor(p, blend, &*x, y))?;
    blended::<T>(p, &biases.stretched(DIMS), "add", |blend, y| {
        transform_tensor(p, blend, &*bias, y)
    })?;
    blended::<T>(p, &xs.map(|_| 0.0), "scale", |blend, y| scale_tensor(p, blend.beta, y))?;
    let mut y = p.output(DIMS)?;
    set_tensor(p, T::from_f64(-1.5), &mut *y)?;
    y.expect(&xs.map(|_| -1.5), "set")?;

    let (descriptor, softmax) =
        (ReduceDescriptor::<T>::new(Reduction::Norm1)?, Softmax::over(1).log());
    blended::<T>(p, &reduce(Reduction::Norm1, &xs, &[2, 1, 6, 1]), "reduce", |blend, y| {
        descriptor.reduce(p, blend, &*x, y)
    })?;
    blended::<T>(p, &log_softmax(&xs, &[2, 1, 6, 7]), "softmax", |blend, y| {
        softmax_forward(p, &softmax, blend, &*x, y)
    })?;
    let expected = dys
        .zip(&xs.zip(&sum(&dys, &[2, 1, 6, 7]), |y, total| y.exp() * total), |dy, share| {
            dy - share
        });
    blended::<T>(p, &expected, "softmax backward", |blend, dx| {
        softmax_backward(p, &softmax, blend, &*x, &*dy, dx)
    })?;

    let case = pooling::Case {
        x: DIMS.to_vec(),
        mode: PoolingMode::Average,
        size: 3,
        stride: 1,
        padding: 1,
    };
    let descriptor = PoolingDescriptor::new(&case.parameters())?;
    blended::<T>(p, &case.forward(&xs), "pooling", |blend, y| {
        descriptor.forward(p, blend, &*x, y)
    })?;
    blended::<T>(p, &case.backward(&xs, &dys), "pooling backward", |blend, dx| {
        descriptor.backward(p, blend, &*x, &*y, &*dy, dx)
    })
}

fn positions<T: Float>(p: &Placer, reduction: Reduction) -> Result<()> {
    let xs =
        Array::from_fn(&[3, 4, 5], |i| ((i[0] * 20 + i[1] * 5 + i[2]) * 37 % 61) as f64 - 40.25);
    let (x, mut y, mut indices) = (
        p.holding::<T>(&xs)?,
        p.output(&[1, 4, 1])?,
        Guarded::output(p, Layout::packed([1, 4, 1])?)?,
    );
    ReduceDescriptor::new(reduction)?.reduce_with_indices(p, &*x, &mut *y, &mut *indices)?;
    let (expected, indices) = (reduce(reduction, &xs, y.dims()), indices.read()?);
    let found = Array::from_fn(y.dims(), |i| {
        xs.at(&[indices.at(i) as usize / 5, i[1], indices.at(i) as usize % 5])
    });
    expect_eq!(found.map(f64::abs), expected.map(f64::abs), "{reduction:?} {p:?}");
    y.expect(&expected, reduction)
}

#[gtest]
#[ignore = "needs a GPU"]
fn each_call_matches_the_reference() {
    for p in &Placer::each(&gpu()) {
        ALL[..7].iter().for_each(|&function| each_float!(activation(p, function)));
        [DIMS, &[5, 1, 7]].into_iter().for_each(|b| each_float!(op_tensor(p, b)));
        [Reduction::Min, Reduction::Max, Reduction::AbsMax]
            .into_iter()
            .for_each(|reduction| each_float!(positions(p, reduction)));
        each_float!(the_rest(p));
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_mirrored_vector_is_never_stale_and_copies_only_when_needed() -> Result<()> {
    let dnn = gpu();
    let double = |numbers: &mut MirroredVec<f32>, len| {
        scale_tensor(&dnn, 2.0, &mut Tensor::new(numbers, Layout::packed([len])?)?)
    };
    let mut numbers = MirroredVec::new(&dnn, vec![1f32, 2.0]);
    double(&mut numbers, 2)?;
    double(&mut numbers, 2)?;
    expect_eq!(numbers.is_current(), (false, true));
    expect_eq!(numbers.host()?, &[4.0, 8.0]);
    expect_eq!(numbers.is_current(), (true, true));
    numbers.host_mut()?.resize(100_000, 3.0);
    double(&mut numbers, 100_000)?;
    expect_eq!((numbers.host()?[1], numbers.host()?[99_999]), (16.0, 6.0));
    numbers.host_mut()?.truncate(1);
    expect_error(double(&mut numbers, 2), &["a buffer of 1"]);
    expect_error(dnn.record(|_| double(&mut numbers, 1)), &["cannot be recorded"]);

    let mut flags = MirroredVec::new(&dnn, vec![true, false]);
    let bytes = Tensor::from_host(&dnn, Layout::packed([2])?, &[0u8, 7])?;
    dnn.copy(&bytes, &mut Tensor::new(&mut flags, *bytes.layout())?)?;
    expect_eq!(flags.host()?, &[false, true]);
    Ok(())
}
