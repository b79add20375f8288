//! Running out of memory, a crashed kernel, and the end of the process.

use std::cell::OnceCell;
use std::ptr;
use std::sync::OnceLock;
use std::time::Duration;

use cudnnxx::cuda::DeviceBuffer;
use cudnnxx::*;
use googletest::prelude::{expect_true, gtest};

use crate::ops::convolution::forward;
use crate::reference::convolution_cases::cases;
use crate::support::*;

fn work(dnn: &Cudnn) -> Result<()> {
    forward::<f16>(&Placer::new(dnn, STYLES[1], 0), &cases()[2], Some(Activation::Relu))
}

fn convolve_zeros(dnn: &Cudnn) -> Result<()> {
    let x = Tensor::<f16>::zeros(dnn, Layout::nhwc([8, 8, 1, 1])?)?;
    dnn.conv(&Convolution::new(), &x, &x, &mut Tensor::uninit(dnn, *x.layout())?)
}

/// Asks for more than any GPU has, so that tests running beside it keep theirs.
#[gtest]
#[ignore = "needs a GPU"]
fn running_out_of_memory_is_an_error_and_the_handle_goes_on() -> Result<()> {
    let dnn = gpu();
    let expect_exhausted = |result: Result<()>| {
        expect_error(result, &["out of memory"]);
        work(&dnn)
    };
    expect_exhausted(DeviceBuffer::<u8>::uninit(&dnn, 1 << 41).map(drop))?;
    expect_exhausted(
        dnn.record(|dnn| DeviceBuffer::<u8>::zeros(dnn, 1 << 41).map(drop)).map(drop),
    )?;

    // A product needs a copy of this broadcast factor, in the workspace.
    let w = Tensor::<f32>::zeros(&dnn, Layout::packed([2, 1 << 20])?)?;
    let x = w.view().narrow(0, 0..1)?.broadcast_to([1 << 20; 2])?;
    let mut y = Tensor::zeros(&dnn, Layout::packed([1 << 20, 2])?)?;
    expect_exhausted(dnn.linear(&x, &w, None, &mut y))?;
    expect_exhausted(dnn.record(|dnn| dnn.linear(&x, &w, None, &mut y)).map(drop))
}

#[gtest]
#[ignore = "needs a GPU"]
fn after_a_users_kernel_crashes_every_call_is_an_error() -> Result<()> {
    const PTX: &std::ffi::CStr =
        c".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry crash() { trap; }";
    alone(|| {
        let (dnn, driver) = (gpu(), sys::cuda::driver()?);
        let (x, mut y) = (
            Tensor::<f32>::zeros(&dnn, Layout::packed([64])?)?,
            Tensor::zeros(&dnn, Layout::packed([64])?)?,
        );
        let step = dnn.record(|dnn| dnn.activation(Activation::Relu, &x, &mut y))?;
        work(&dnn)?;
        dnn.device().make_current()?;
        let (mut module, mut kernel, none) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the kernel takes no arguments and touches no memory.
        unsafe {
            driver.cuModuleLoadData(&mut module, PTX.as_ptr().cast())?;
            driver.cuModuleGetFunction(&mut kernel, module, c"crash".as_ptr())?;
            driver.cuLaunchKernel(
                kernel,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                dnn.stream().as_raw(),
                none,
                none,
            )?;
        }
        expect_error(dnn.synchronize(), &["cuStreamSynchronize"]);
        let results = [
            work(&dnn),
            dnn.activation(Activation::Relu, &x, &mut y),
            step.replay(),
            x.to_host().map(drop),
            Cudnn::new(0).map(drop),
        ];
        expect_true!(results.iter().all(Result::is_err), "{results:?}");
        Ok(())
    })
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_process_exits_cleanly_wherever_a_handle_is_kept() -> Result<()> {
    static SHARED: OnceLock<Cudnn> = OnceLock::new();
    thread_local!(static LOCAL: OnceCell<Cudnn> = const { OnceCell::new() });
    let keep_locally = || LOCAL.with(|local| convolve_zeros(local.get_or_init(gpu)));
    match child_scenario().as_deref() {
        None => ["static", "thread-local", "workers"]
            .into_iter()
            .for_each(|scenario| expect_success(&run_child(scenario, |_| {}))),
        Some("static") => work(SHARED.get_or_init(gpu))?,
        Some("thread-local") => {
            std::thread::spawn(keep_locally).join().unwrap()?;
            keep_locally()?;
            std::process::exit(0);
        }
        Some(_) => {
            work(SHARED.get_or_init(gpu))?;
            for _ in 0..4 {
                std::thread::spawn(|| -> Result<()> {
                    let dnn = Cudnn::new(0)?;
                    loop {
                        convolve_zeros(&dnn)?;
                    }
                });
            }
            std::thread::sleep(Duration::from_millis(700));
            std::process::exit(0);
        }
    }
    Ok(())
}
