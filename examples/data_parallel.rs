//! Data-parallel training of a convolution: a rank for each visible GPU, with the gradients averaged
//! by NCCL through cudarc.
#![forbid(unsafe_code)]

mod support;

use anyhow::{Result, anyhow};
use cudarc::driver::CudaContext;
use cudarc::nccl::{Comm, Id, ReduceOp};
use cudnnxx::descriptor::transform_tensor;
use cudnnxx::{Blend, Convolution, Cudnn, Layout, Tensor};
use support::{check, random, values};

/// Learns the filter that made its targets. Gives that filter and what was learnt.
fn train(rank: usize, ranks: usize, id: Id) -> Result<[Vec<f64>; 2]> {
    let stream = CudaContext::new(rank)?.new_stream()?;
    let comm =
        Comm::from_rank(stream.clone(), rank, ranks, id).map_err(|error| anyhow!("{error:?}"))?;
    let (dnn, conv) = (&Cudnn::on_cudarc(&stream)?, Convolution::new().padding([1, 1]));
    let (images, filter) = (Layout::nhwc([16, 8, 16, 16])?, Layout::nhwc([8, 8, 3, 3])?);
    let truth = random::<f32>(dnn, &mut fastrand::Rng::with_seed(0), filter, 1.0)?;
    let x = random::<f32>(dnn, &mut fastrand::Rng::with_seed(1 + rank as u64), images, 1.0)?;
    let (mut w, mut targets, mut errors) =
        (Tensor::zeros(dnn, filter)?, Tensor::uninit(dnn, images)?, Tensor::uninit(dnn, images)?);
    let mut dw = Tensor::new(stream.alloc_zeros::<f32>(filter.len())?, filter)?;

    dnn.conv(&conv, &x, &truth, &mut targets)?;
    for _ in 0..60 {
        dnn.conv(&conv, &x, &w, &mut errors)?;
        transform_tensor(dnn, Blend::new(-1.0, 1.0), &targets, &mut errors)?;
        dnn.conv_backward_filter(&conv, &x, &errors, &mut dw)?;
        comm.all_reduce_in_place(dw.memory_mut(), &ReduceOp::Avg)
            .map_err(|error| anyhow!("{error:?}"))?;
        transform_tensor(dnn, Blend::new(-2.0 / 4096.0, 1.0), &dw, &mut w)?;
    }
    Ok([values(dnn, &truth)?, values(dnn, &w)?])
}

fn main() -> Result<()> {
    let (ranks, id) =
        (cudnnxx::cuda::Device::count()?, Id::new().map_err(|error| anyhow!("{error:?}"))?);
    let threads: Vec<_> =
        (0..ranks).map(|rank| std::thread::spawn(move || train(rank, ranks, id))).collect();
    threads.into_iter().enumerate().try_for_each(|(rank, thread)| {
        let [truth, learnt] = thread.join().map_err(|_| anyhow!("rank {rank} panicked"))??;
        check(&format!("the filter of rank {rank} of {ranks}"), &learnt, &truth, 1e-4)
    })
}
