//! A convolution on memory from `cudaMalloc` and a stream from `cudaStreamCreate`.

mod support;

use std::ptr;

use anyhow::{Result, ensure};
use cuda_runtime_sys as rt;
use cudnnxx::cuda::{Device, ForeignBuffer, Stream};
use cudnnxx::{Convolution, Cudnn, Layout, Tensor};

fn ok(status: rt::cudaError_t) -> Result<()> {
    ensure!(status == rt::cudaError::cudaSuccess, "the CUDA runtime failed: {status:?}");
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::new(0)?;
    // A signal of 8 samples, a filter of 2, and room for the 7 results.
    let host = [1f32, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, -1.0, 3.0];
    let (mut stream, mut memory) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the three buffers are parts of one allocation of 17 floats. It and the stream outlive
    // all that is made of them, and `cudaFree` waits for the GPU.
    let result = unsafe {
        ok(rt::cudaStreamCreate(&mut stream))?;
        ok(rt::cudaMalloc(&mut memory, 17 * size_of::<f32>()))?;
        ok(rt::cudaMemcpy(
            memory,
            host.as_ptr().cast(),
            size_of_val(&host),
            rt::cudaMemcpyKind::cudaMemcpyHostToDevice,
        ))?;
        let result = {
            let dnn = Cudnn::on(&Stream::from_runtime(&device, stream, ())?)?;
            let tensor = |start, len| {
                Tensor::new(
                    ForeignBuffer::new(&dnn, memory.cast::<f32>().add(start) as u64, len),
                    Layout::packed([1, 1, len])?,
                )
            };
            let mut y = tensor(10, 7)?;
            dnn.conv::<f32>(&Convolution::new(), &tensor(0, 8)?, &tensor(8, 2)?, &mut y)?;
            support::values(&dnn, &y)?
        };
        ok(rt::cudaFree(memory))?;
        ok(rt::cudaStreamDestroy(stream))?;
        result
    };
    let expected: Vec<_> =
        host[..8].windows(2).map(|pair| f64::from(3.0 * pair[1] - pair[0])).collect();
    support::check("the convolution", &result, &expected, 1e-6)
}
