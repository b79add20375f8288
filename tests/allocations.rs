//! A warm launch takes nothing from Rust's heap. The counting allocator needs a binary of its own.

use std::alloc::{GlobalAlloc, Layout as Size, System};
use std::cell::Cell;

use cudnnxx::indices::Lengths;
use cudnnxx::ops::{Affine, AttentionInputs, Statistics};
use cudnnxx::params::{BinaryOp, LengthsSpec, Softmax};
use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: everything is forwarded to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, size: Size) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, size: Size) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, size) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[gtest]
#[ignore = "needs a GPU"]
fn warm_launches_allocate_nothing() -> Result<()> {
    let (dnn, conv) = (Cudnn::new(0)?, Convolution::new());
    let zeros = |layout: Result<Layout>| Tensor::<f16>::zeros(&dnn, layout?);
    let (w, bias, lengths) = (
        zeros(Layout::nhwc([16, 16, 1, 1]))?,
        zeros(Layout::packed([16]))?,
        Lengths::new(&dnn, LengthsSpec::padded(2, 16), &[3, 9])?,
    );
    let mut g = Graph::new();
    let (gx, gw) = (g.input("x", &zeros(Layout::nhwc([2, 16, 16, 16]))?), g.input("w", &w));
    let t = g.conv(&conv, gx, gw)?;
    let (gy, plan) = (g.output::<f16>("y", t)?, dnn.plan(&g)?);
    let round = || -> Result<usize> {
        let (x, mut y, before) = (
            zeros(Layout::nhwc([2, 16, 16, 16]))?,
            zeros(Layout::nhwc([2, 16, 16, 16]))?,
            ALLOCATIONS.get(),
        );
        plan.bind().input(gx, &x).input(gw, &w).output(gy, &mut y).launch()?;
        dnn.conv_fused(
            &conv,
            &x,
            &w,
            &Epilogue::new().bias(&bias).residual(&x).activation(Activation::Relu),
            &mut y,
        )?;
        dnn.conv_backward_data(&conv, &x, &w, &mut y)?;
        dnn.matmul(&x, &x, &Epilogue::new(), &mut y)?;
        dnn.pool(&Pooling::max([1, 1]), &x, &mut y)?;
        dnn.softmax(&Softmax::over(1), &x, &mut y)?;
        dnn.binary(BinaryOp::Add, &x, &bias, &mut Destination::add_to(&mut y))?;
        dnn.norm(&Norm::group(4), &x, Affine::none(), Statistics::none(), &mut y)?;
        dnn.norm(&Norm::layer(1), &x, Affine::new(&bias, &bias), Statistics::none(), &mut y)?;
        dnn.attention(
            &Attention::new(),
            &AttentionInputs::new(&x, &x, &x).lengths(&lengths, &lengths),
            &mut y,
            None,
        )?;
        Ok(ALLOCATIONS.get() - before)
    };
    round()?;
    expect_eq!(round()?, 0);
    Ok(())
}
