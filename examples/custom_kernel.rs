//! A kernel of your own between two of our calls, on cudarc's slices and one stream.

mod support;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudnnxx::params::{Reduction, Softmax};
use cudnnxx::{Cudnn, Layout, Tensor};

const ENTROPY_TERMS: &str = r#"extern "C" __global__ void terms(float* p, size_t len) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) p[i] = -p[i] * logf(p[i]);
}"#;

fn main() -> anyhow::Result<()> {
    let stream = CudaContext::new(0)?.new_stream()?;
    let dnn = Cudnn::on_cudarc(&stream)?;
    let kernel = stream
        .context()
        .load_module(cudarc::nvrtc::compile_ptx(ENTROPY_TERMS)?)?
        .load_function("terms")?;

    let (rows, len) = (Layout::packed([8, 100])?, 800usize);
    let host: Vec<_> = (0..len).map(|i| (i as f32).sin() * (i / 100) as f32).collect();
    let (logits, mut terms, mut entropy) =
        (stream.clone_htod(&host)?, stream.alloc_zeros::<f32>(len)?, stream.alloc_zeros::<f32>(8)?);

    dnn.softmax(
        &Softmax::over(1),
        &Tensor::new(&logits, rows)?,
        &mut Tensor::new(&mut terms, rows)?,
    )?;
    // SAFETY: the arguments are those of the kernel, and the slice has `len` elements.
    unsafe {
        stream
            .launch_builder(&kernel)
            .arg(&mut terms)
            .arg(&len)
            .launch(LaunchConfig::for_num_elems(800))
    }?;
    dnn.reduce(
        Reduction::Sum,
        &Tensor::new(&terms, rows)?,
        &mut Tensor::new(&mut entropy, Layout::packed([8, 1])?)?,
    )?;

    let expected = host.chunks(100).map(|row| {
        let weights = row.iter().map(|&logit| f64::from(logit).exp());
        let total: f64 = weights.clone().sum();
        weights.map(|weight| -weight / total * (weight / total).ln()).sum()
    });
    let actual: Vec<_> = stream.clone_dtoh(&entropy)?.into_iter().map(f64::from).collect();
    support::check("each row's entropy", &actual, &expected.collect::<Vec<_>>(), 1e-5)
}
