use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::reference::activation::{ALL, apply};
use crate::reference::convolution::Case;
use crate::reference::convolution_cases::cases;
use crate::reference::dense::sum;
use crate::support::*;

/// The tensors of an epilogue, and what it makes of a result.
pub struct Ending<T> {
    bias: (Guarded<T>, Array),
    residual: (Guarded<T>, Array),
    activation: Activation,
}

impl<T: Float> Ending<T> {
    pub fn new(p: &Placer, y: &[usize], axis: usize, activation: Activation) -> Result<Self> {
        let (bias, values) = p.input(&y[axis..=axis])?;
        let dims: Vec<_> =
            (0..y.len()).map(|other| if other == axis { y[axis] } else { 1 }).collect();
        Ok(Self { bias: (bias, values.reshaped(&dims)), residual: p.input(y)?, activation })
    }

    pub fn epilogue(&self) -> Epilogue<'_, T> {
        Epilogue::new().bias(&*self.bias.0).residual(&*self.residual.0).activation(self.activation)
    }

    /// An activation can shrink the result, but not the rounding errors of the sum before it.
    pub fn expect(&self, y: &Guarded<T>, result: &Array, case: impl std::fmt::Debug) -> Result<()> {
        let sum = result
            .zip(&self.residual.1, |y, residual| y + residual)
            .zip(&self.bias.1, |y, bias| y + bias);
        expect_within::<T>(
            &y.read()?,
            &sum.map(|y| apply(self.activation, y)),
            result.largest().max(1.0),
            (self.activation, case),
        );
        Ok(())
    }
}

pub fn forward<T: Float>(p: &Placer, case: &Case, activation: Option<Activation>) -> Result<()> {
    let ((x, xs), (w, ws), mut y) =
        (p.input::<T>(&case.x)?, p.input(&case.w)?, p.output(&case.y())?);
    let Some(activation) = activation else {
        p.conv(&case.parameters(), &*x, &*w, &mut *y)?;
        return y.expect_sums(&case.forward(&xs, &ws), (case, p));
    };
    let ending = Ending::new(p, &case.y(), 1, activation)?;
    p.conv_fused(&case.parameters(), &*x, &*w, &ending.epilogue(), &mut *y)?;
    ending.expect(&y, &case.forward(&xs, &ws), (case, p))
}

pub fn backward<T: Float>(p: &Placer, case: &Case) -> Result<()> {
    let ((x, xs), (w, ws), (dy, dys)) =
        (p.input::<T>(&case.x)?, p.input(&case.w)?, p.input(&case.y())?);
    let (mut dx, mut dw, mut db) =
        (p.output(&case.x)?, p.output(&case.w)?, p.output(&case.w[..1])?);
    p.conv_backward_data(&case.parameters(), &*dy, &*w, &mut *dx)?;
    p.conv_backward_filter(&case.parameters(), &*x, &*dy, &mut *dw)?;
    p.conv_backward_bias(&*dy, &mut *db)?;
    dx.expect_sums(&case.backward_data(&dys, &ws), ("dx", case, p))?;
    dw.expect_sums(&case.backward_filter(&xs, &dys), ("dw", case, p))?;
    db.expect_sums(&sum(&dys, &case.bias()), ("db", case, p))
}

/// The transposed convolution maps the case's `y` to its `x`.
pub fn transposed<T: Float>(p: &Placer, case: &Case) -> Result<()> {
    let ((x, xs), (w, ws), (dy, dys)) =
        (p.input::<T>(&case.y())?, p.input(&case.w)?, p.input(&case.x)?);
    let (mut y, mut dx, mut dw) = (p.output(&case.x)?, p.output(&case.y())?, p.output(&case.w)?);
    let (conv, ending) = (case.parameters(), Ending::new(p, &case.x, 1, Activation::Relu)?);
    p.conv_transpose(&conv, &*x, &*w, &ending.epilogue(), &mut *y)?;
    p.conv_transpose_backward_data(&conv, &*dy, &*w, &mut *dx)?;
    p.conv_transpose_backward_filter(&conv, &*x, &*dy, &mut *dw)?;
    ending.expect(&y, &case.backward_data(&xs, &ws), (case, p))?;
    dx.expect_sums(&case.forward(&dys, &ws), ("dx", case, p))?;
    dw.expect_sums(&case.backward_filter(&dys, &xs), ("dw", case, p))
}

fn each_case(check: impl Fn(&Placer, &Case)) {
    let odd = [
        Case::new(&[0, 3, 3, 3], &[4, 3, 3, 3], 1, 1, 1),
        Case { after: vec![0, 2], ..cases().remove(0) },
        Case { after: vec![0], ..Case::new(&[1, 2, 7], &[8, 2, 3], 1, 1, 1) },
    ];
    for p in Placer::each(&gpu()) {
        cases().iter().chain(&odd).for_each(|case| check(&p, case));
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_shape_matches_the_reference() {
    each_case(|p, case| {
        [None, Some(Activation::Relu)]
            .into_iter()
            .for_each(|activation| each_float!(forward(p, case, activation)))
    });
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_gradient_matches_the_reference() {
    each_case(|p, case| each_float!(backward(p, case)));
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_transposed_shape_matches_the_reference() {
    each_case(|p, case| each_float!(transposed(p, case)));
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_activation_can_end_a_convolution() -> Result<()> {
    let p = Placer::new(&gpu(), STYLES[1], 0);
    ALL.into_iter().try_for_each(|activation| forward::<f16>(&p, &cases()[0], Some(activation)))
}

#[gtest]
fn a_transposed_convolution_undoes_the_shape_of_its_own() -> Result<()> {
    let (conv, w) =
        (Convolution::new().stride([2, 3]).padding([1, 0]).groups(2), Layout::nchw([8, 3, 4, 3])?);
    let y = conv.transposed_output_layout(&Layout::nhwc([2, 8, 5, 5])?, &w)?;
    expect_eq!(y, Layout::nhwc([2, 6, 10, 15])?);
    expect_eq!(conv.output_layout(&y, &w)?.dims(), &[2, 8, 5, 5]);
    expect_error(conv.transposed_output_layout(&y, &w), &["`w`", "the first 6"]);
    Ok(())
}
