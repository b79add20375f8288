//! What every launch refuses, with nothing launched.

use cudnnxx::cuda::{DeviceBuffer, ForeignBuffer};
use cudnnxx::descriptor::{ConvolutionDescriptor, FilterDescriptor, TensorDescriptor};
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_true, gtest};

use crate::reference::convolution::Case;
use crate::support::*;

type Launcher = Box<
    dyn Fn(&dyn AsTensor<f16>, &dyn AsTensor<f16>, &mut dyn AsTensorMut<f16>) -> Result<()> + Sync,
>;

fn case() -> Case {
    Case::new(&[2, 64, 16, 16], &[64, 64, 1, 1], 0, 1, 1)
}

fn layouts() -> Result<(Layout, Layout)> {
    Ok((Layout::channels_last(case().x)?, Layout::channels_last(case().w)?))
}

/// The same convolution through descriptors, a plan and one call.
fn launchers(dnn: &Cudnn) -> Result<[Launcher; 3]> {
    let (conv, (image, filter)) = (Convolution::new(), layouts()?);
    let (xd, wd) = (TensorDescriptor::new(&image)?, FilterDescriptor::new(&filter)?);
    let prepared = ConvolutionDescriptor::new(&conv)?.forward(dnn, &xd, &wd, &xd)?;
    let mut g = Graph::new();
    let gx = g.input_spec("x", TensorSpec::new::<f16>(image))?;
    let gw = g.input_spec("w", TensorSpec::new::<f16>(filter))?;
    let t = g.conv(&conv, gx, gw)?;
    let gy = g.output("y", t)?;
    let (plan, dnn) = (dnn.plan(&g)?, dnn.clone());
    Ok([
        Box::new(move |x, w, y| prepared.launch(Blend::REPLACE, x, w, y)),
        Box::new(move |x, w, y| plan.bind().input(gx, x).input(gw, w).output(gy, y).launch()),
        Box::new(move |x, w, y| dnn.conv(&conv, x, w, y)),
    ])
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_tensor_that_does_not_fit_is_named_and_nothing_runs() -> Result<()> {
    let (dnn, (image, filter)) = (gpu(), layouts()?);
    let (x, w) = (Tensor::zeros(&dnn, image)?, Tensor::zeros(&dnn, filter)?);
    let mut short = Tensor::zeros(&dnn, filter)?;
    *short.memory_mut() = DeviceBuffer::zeros(&dnn, filter.span() - 1)?;
    let elsewhere = Tensor::zeros(&gpu(), image)?;
    let misaligned = Guarded::shifted(&dnn, image, 1, None)?;
    let (mut y, before) = Guarded::random(&dnn, image, 1)?;
    // SAFETY: this is `y`'s own memory, on its own stream.
    let alias = unsafe { ForeignBuffer::new(&dnn, y.memory().address(), y.memory().len()) };
    let alias = Tensor::new(alias, image)?;

    for (api, launch) in launchers(&dnn)?.iter().enumerate() {
        expect_error(launch(&x, &short, &mut *y), &["`w`", "4096 elements", "4095"]);
        expect_error(launch(&elsewhere, &w, &mut *y), &["`x`", "expected memory on stream"]);
        expect_error(launch(&alias, &w, &mut *y), &["`y`", "overlaps `x`"]);
        expect_error(
            launch(&x, &w, &mut y.view_mut().narrow(0, 0..1)?),
            &["`y`", "[1, 64, 16, 16]"],
        );
        let mut repeated = y.view_mut().narrow(0, 0..1)?.broadcast_to(image.dims())?;
        expect_error(launch(&x, &w, &mut repeated), &["`y`", "overlap"]);
        if api < 2 {
            expect_error(launch(&*misaligned, &w, &mut *y), &["`x`", "16-byte aligned"]);
        }
    }
    expect_eq!(y.read()?, before);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_plan_needs_each_of_its_own_arguments_once() -> Result<()> {
    let (dnn, (image, filter)) = (gpu(), layouts()?);
    let (x, w) = (Tensor::<f16>::zeros(&dnn, image)?, Tensor::<f16>::zeros(&dnn, filter)?);
    let mut g = Graph::new();
    let (gx, gw) = (g.input("x", &x), g.input("w", &w));
    let t = g.conv(&Convolution::new(), gx, gw)?;
    g.output::<f16>("y", t)?;
    let plan = dnn.plan(&g)?;
    expect_error(plan.bind().input(gx, &x).input(gw, &w).launch(), &["`y`", "a binding"]);
    expect_error(plan.bind().input(gx, &x).input(gx, &x).launch(), &["`x`", "two"]);
    expect_error(plan.bind().input(Graph::new().input("x", &x), &x).launch(), &["another graph"]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn threads_share_a_handle_and_keep_their_context() -> Result<()> {
    let (dnn, (image, filter)) = (gpu(), layouts()?);
    let (w, w_values) = Guarded::<f16>::random(&dnn, filter, 0)?;
    let launchers = launchers(&dnn)?;
    let work = |seed| -> Result<_> {
        let (x, x_values) = Guarded::random(&dnn, image, seed)?;
        let mut y = Tensor::uninit(&dnn, image)?;
        launchers.iter().cycle().take(1000).try_for_each(|launch| launch(&*x, &*w, &mut y))?;
        let mut context = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { sys::cuda::driver()?.cuCtxGetCurrent(&mut context) }?;
        Ok((
            Array::from_elements(image.dims(), &y.to_row_major(&dnn)?),
            x_values,
            context.is_null(),
        ))
    };
    let results = std::thread::scope(|scope| {
        let threads: Vec<_> = (1..=8).map(|seed| scope.spawn(move || work(seed))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    for (y, x_values, still_no_context) in results {
        expect_close::<f16>(&y, &case().forward(&x_values, &w_values), "threads");
        expect_true!(still_no_context);
    }
    Ok(())
}
