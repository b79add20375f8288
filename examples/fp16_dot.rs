//! The scalar product of two `f16` vectors, summed in `f32` because it overflows `f16`.
#![forbid(unsafe_code)]

mod support;

use cudnnxx::cuda::{DeviceBuffer, PinnedBuffer};
use cudnnxx::descriptor::{OpTensorDescriptor, ReduceDescriptor, TensorOp};
use cudnnxx::params::Reduction;
use cudnnxx::{Blend, Cudnn, Layout, Tensor, f16};
use support::{check, empty, values};

const LEN: usize = 524_288;

fn main() -> anyhow::Result<()> {
    let (dnn, mut random) = (Cudnn::new(0)?, fastrand::Rng::with_seed(1));
    let mut upload = || -> cudnnxx::Result<_> {
        let (mut host, mut device) =
            (PinnedBuffer::zeros(dnn.device(), LEN)?, DeviceBuffer::uninit(&dnn, LEN)?);
        host.fill_with(|| f16::from_f32(random.f32() * 2.0));
        let transfer = device.upload(host)?;
        Ok((Tensor::new(device, Layout::packed([LEN])?)?, transfer))
    };
    let ((a, first), (b, second)) = (upload()?, upload()?);

    let (mut products, mut sum) = (empty::<f32>(&dnn, &[LEN])?, empty::<f32>(&dnn, &[1])?);
    OpTensorDescriptor::new(TensorOp::Mul)?.apply(
        &dnn,
        (1.0, &a),
        (1.0, &b),
        (0.0, &mut products),
    )?;
    ReduceDescriptor::new(Reduction::Sum)?.reduce(&dnn, Blend::REPLACE, &products, &mut sum)?;

    let expected =
        first.wait()?.iter().zip(second.wait()?.iter()).map(|(a, b)| a.to_f64() * b.to_f64()).sum();
    let sum = values(&dnn, &sum)?;
    check(&format!("{} against {expected:.2} in f64", sum[0]), &sum, &[expected], 1e-5)
}
