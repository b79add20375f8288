use cudarc::driver::CudaContext;
use cudnnxx::cuda::ForeignBuffer;
use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::support::*;

#[gtest]
#[ignore = "needs a GPU"]
fn slices_and_views_are_memory_on_each_kind_of_stream() -> Result<()> {
    let (context, layout) = (CudaContext::new(0).unwrap(), Layout::packed([2])?);
    for stream in
        [context.default_stream(), context.per_thread_stream(), context.new_stream().unwrap()]
    {
        let (dnn, other) = (Cudnn::on_cudarc(&stream)?, context.new_stream().unwrap());
        let (x, mut y) =
            (stream.clone_htod(&[9f32, -1.0, 2.0]).unwrap(), stream.alloc_zeros::<f32>(4).unwrap());
        dnn.activation(
            Activation::Relu,
            &Tensor::new(x.slice(1..), layout)?,
            &mut Tensor::new(y.slice_mut(2..), layout)?,
        )?;
        dnn.copy(&Tensor::new(&x, layout)?, &mut Tensor::new(&mut y, layout)?)?;
        expect_eq!(other.clone_dtoh(&y).unwrap(), [9.0, -1.0, 0.0, 2.0]);

        let mut elsewhere = Tensor::new(other.alloc_zeros::<f32>(2).unwrap(), layout)?;
        expect_error(
            dnn.copy(&Tensor::new(&x, layout)?, &mut elsewhere),
            &["`y`", "cudarc's stream"],
        );
        expect_error(Tensor::new(x.slice(2..), layout), &["a buffer of 1"]);
        let mut kept = Tensor::<f32>::zeros(&dnn, layout)?;
        expect_error(
            dnn.record(|dnn| dnn.copy(&Tensor::new(&x, layout)?, &mut kept)),
            &["`x`", "borrowed"],
        );
        dnn.record(|dnn| {
            dnn.copy(&Tensor::new(ForeignBuffer::from_cudarc(x)?, layout)?, &mut kept)
        })?
        .replay()?;
        expect_eq!(kept.to_host()?, [9.0, -1.0]);
    }
    Ok(())
}
