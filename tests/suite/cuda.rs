use cudnnxx::cuda::*;
use cudnnxx::{Error, Handle, Layout, Result, Tensor};
use googletest::prelude::{expect_eq, expect_true, gtest};

use crate::support::*;

fn numbers(len: usize) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..len).map(|_| random.i32(..)).collect()
}

#[gtest]
#[ignore = "needs a GPU"]
fn copies_keep_every_element() -> Result<()> {
    let dnn = gpu();
    for host in [numbers(0), numbers(1 << 20)] {
        let start = dnn.stream().event()?;
        let mut first = DeviceBuffer::uninit(&dnn, host.len())?;
        let upload = first.upload(PinnedBuffer::from_slice(dnn.device(), &host)?)?;
        let mut second = DeviceBuffer::zeros(&dnn, host.len())?;
        second.copy_from(&first)?;
        drop(first);
        let mut pinned = upload.wait()?;
        pinned.fill(0);
        expect_true!(*second.download(pinned)?.wait()? == host);
        expect_true!(second.to_host()? == host);
        expect_true!(
            start.is_done()? && dnn.stream().event()?.duration_since(&start)?.as_nanos() > 0
        );
    }
    expect_error(
        DeviceBuffer::<i32>::zeros(&dnn, 4)?.copy_from_host(&[1; 5]),
        &["4 elements", "5"],
    );
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn views_read_the_right_elements() -> Result<()> {
    let dnn = gpu();
    let logical: Vec<i32> = (0..24).collect();
    let x = Tensor::from_row_major(&dnn, Layout::nhwc([1, 2, 3, 4])?, &logical)?;
    expect_eq!(x.to_host()?[..4], [0, 12, 1, 13]);
    expect_eq!(x.to_row_major(&dnn)?, logical);
    let corner = x.view().narrow(2, 1..3)?.narrow(3, 3..4)?.permute([2, 1, 0, 3])?;
    expect_eq!(corner.to_row_major(&dnn)?, [7, 19, 11, 23]);
    expect_error(Tensor::with_offset(x.memory(), 1, *x.layout()), &["24 elements from offset 1"]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn other_streams_see_a_buffer_only_once_moved_or_frozen() -> Result<()> {
    let (device, host) = (Device::new(0)?, numbers(1 << 24));
    let (producer, consumer) = (Stream::new(&device)?, Stream::new(&device)?);
    let mut target = DeviceBuffer::zeros(&consumer, host.len())?;
    let slowly_filled = || {
        let mut buffer = DeviceBuffer::zeros(&producer, host.len())?;
        buffer.upload(PinnedBuffer::from_slice(&device, &host)?).map(|transfer| (buffer, transfer))
    };

    let (mut moved, _in_flight) = slowly_filled()?;
    expect_error(target.copy_from(&moved), &["expected memory on stream"]);
    moved.move_to(&consumer)?;
    target.copy_from(&moved)?;
    expect_true!(target.to_host()? == host);

    target.zero()?;
    let (weights, _in_flight) = slowly_filled()?;
    target.copy_from(&weights.freeze()?)?;
    let _reuses_the_memory = DeviceBuffer::<i32>::zeros(&producer, host.len())?;
    expect_true!(target.to_host()? == host);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_per_thread_stream_refuses_other_threads() -> Result<()> {
    let handle = Handle::new(&Stream::per_thread_default(&Device::new(0)?))?;
    let buffer = DeviceBuffer::from_host(&handle, &numbers(8))?;
    expect_eq!(buffer.to_host()?, numbers(8));
    expect_error(std::thread::spawn(move || buffer.to_host()).join().unwrap(), &["another thread"]);
    handle.synchronize()
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_foreign_stream_is_the_stream_that_it_wraps() -> Result<()> {
    let dnn = gpu();
    // SAFETY: the owner is the stream itself.
    let adopted =
        unsafe { Stream::from_raw(dnn.device(), dnn.stream().as_raw(), dnn.stream().clone()) }?;
    let mut copy = DeviceBuffer::zeros(&adopted, 8)?;
    copy.copy_from(&DeviceBuffer::from_host(&dnn, &numbers(8))?)?;
    expect_eq!(copy.to_host()?, numbers(8));
    Ok(())
}

#[gtest]
fn a_missing_gpu_is_an_error() {
    expect_true!(matches!(Device::new(999), Err(Error::NoDevice { .. })));
}

#[gtest]
#[ignore = "needs a GPU"]
fn memory_works_without_a_pool() -> Result<()> {
    if child_scenario().is_none() {
        expect_success(&run_child("no pool", |child| _ = child.env("CUDNNXX_NO_MEMORY_POOL", "1")));
        return Ok(());
    }
    let p = &Placer::plain(&gpu());
    let (x, xs) = p.input::<f32>(&[1000, 1000])?;
    let mut y = p.output::<f32>(x.dims())?;
    let before = p.device().memory_usage()?.allocated;
    let mut twice = |dnn: &cudnnxx::Cudnn| {
        drop(Tensor::from_host(dnn, Layout::packed([1])?, &[0f32])?);
        let mut temporary = x.uninit_like::<f32>(dnn)?;
        dnn.binary(cudnnxx::params::BinaryOp::Add, &*x, &*x, &mut temporary)?;
        dnn.copy(&temporary, &mut *y)
    };
    twice(p)?;
    p.record(twice)?.replay()?;
    let after = p.device().memory_usage()?;
    expect_eq!([after.allocated, after.reserved], [before; 2]);
    y.expect(&xs.map(|x| 2.0 * x), "y")
}
