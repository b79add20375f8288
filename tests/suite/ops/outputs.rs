//! Outputs that accumulate, convert, update an input or share a buffer.

use cudnnxx::ops::LinearGradients;
use cudnnxx::params::UnaryOp;
use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::reference::convolution::Case;
use crate::reference::dense;
use crate::support::*;

#[gtest]
#[ignore = "needs a GPU"]
fn gradients_of_16_bit_data_accumulate_in_f32() -> Result<()> {
    for p in &Placer::each(&gpu()) {
        let (x, xs) = p.input::<bf16>(&[40, 32])?;
        let (w, _) = p.input(&[24, 32])?;
        let (dy, dys) = p.input(&[40, 24])?;
        let before = p.values::<f32>(&[24, 32]);
        let mut dw = p.holding::<f32>(&before)?;
        let mut dbias = p.output::<f32>(&[24])?;
        for _ in 0..2 {
            let gradients = LinearGradients {
                dx: None,
                dw: Some(&mut Destination::add_to(&mut *dw)),
                dbias: Some(&mut Destination::convert_to(&mut *dbias)),
            };
            p.linear_backward(&*x, &*w, &*dy, gradients)?;
        }
        dw.expect(
            &dense::matmul(&dense::transposed(&dys), &xs).zip(&before, |new, old| old + 2.0 * new),
            p,
        )?;
        dbias.expect(&dense::sum(&dys, &[1, 24]), p)?;

        let case = Case::new(&[2, 16, 6, 6], &[16, 16, 3, 3], 1, 1, 1);
        let (x, xs) = p.input::<f16>(&case.x)?;
        let (dy, dys) = p.input(&case.y())?;
        let mut expected = p.values::<f32>(&case.w);
        let mut dw = p.holding::<f32>(&expected)?;
        p.conv_backward_filter(&case.parameters(), &*x, &*dy, &mut Destination::add_to(&mut *dw))?;
        case.each_product(|x, w, y| expected.data[w] += xs.data[x] * dys.data[y]);
        dw.expect(&expected, p)?;
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn only_one_call_operations_take_a_destination() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let (x, _) = p.input::<f64>(&[1, 4, 2, 2])?;
    let mut small = p.output::<u8>(&[1, 4, 2, 2])?;
    let relu = descriptor::ActivationDescriptor::new(Activation::Relu)?;
    expect_error(
        relu.forward(p, Blend::REPLACE, &*x, &mut Destination::convert_to(&mut *small)),
        &["one-call"],
    );
    let mut inner = Destination::convert_to(&mut *small);
    expect_error(
        p.unary(UnaryOp::Neg, &*x, &mut Destination::<f64>::add_to(&mut inner)),
        &["one-call"],
    );
    small.expect(&Array::filled(&[16], 255.0), "it is as it was")
}

#[gtest]
#[ignore = "needs a GPU"]
fn one_buffer_takes_several_outputs() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let (x, xs) = p.input::<f16>(&[6, 8])?;
    let (w, ws) = p.input(&[6, 8])?;
    let (dy, dys) = p.input(&[6, 6])?;
    let mut both = p.output::<f16>(&[6, 16])?;
    expect_error(both.split_mut(&**p, 1, [8, 9]), &["[8, 9]"]);
    let [mut dx, mut dw] = both.chunks_mut(&**p, 1)?;
    p.linear_backward(
        &*x,
        &*w,
        &*dy,
        LinearGradients { dx: Some(&mut dx), dw: Some(&mut dw), dbias: None },
    )?;
    // A view of a part's memory can reach into the other part, and a launch notices.
    let mut straddling = Tensor::with_offset(dx.memory_mut(), dw.offset() - 1, *dw.layout())?;
    expect_error(p.copy(&dw, &mut straddling), &["overlaps"]);
    expect_eq!(dw.uninit_like::<f32>(&**p)?.layout(), &Layout::packed([6, 8])?);
    drop((dx, dw));
    let halves = [dense::matmul(&dys, &ws), dense::matmul(&dense::transposed(&dys), &xs)];
    both.expect(&Array::from_fn(&[6, 16], |i| halves[i[1] / 8].at(&[i[0], i[1] % 8])), p)
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_plan_updates_its_state_in_place() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let [mut weights, mut momenta, gradients] = [0; 3].map(|_| p.values::<f32>(&[100_003]));
    let [mut weight, mut momentum, gradient] =
        [&weights, &momenta, &gradients].map(|values| p.holding::<f32>(values).unwrap());
    let mut g = Graph::new();
    let [old_weight, old_momentum, given] =
        [&weight, &momentum, &gradient].map(|tensor| g.input("state", &**tensor));
    let new_momentum = g.add(old_momentum, given)?;
    let new_weight = g.sub(old_weight, old_momentum)?;
    let new_momentum = g.update(old_momentum, new_momentum)?;
    let new_weight = g.update(old_weight, new_weight)?;
    let plan = p.plan(&g)?;
    for _ in 0..3 {
        plan.bind()
            .input(given, &*gradient)
            .output(new_momentum, &mut *momentum)
            .output(new_weight, &mut *weight)
            .launch()?;
        weights = weights.zip(&momenta, |weight, momentum| weight - momentum);
        momenta = momenta.zip(&gradients, |momentum, gradient| momentum + gradient);
    }
    expect_error(plan.bind().input(old_weight, &*gradient).launch(), &["an output updates"]);
    weight.expect(&weights, p)?;
    momentum.expect(&momenta, p)
}

#[gtest]
#[ignore = "needs a GPU"]
fn an_epilogue_may_be_left_out_and_its_residual_broadcast() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let (a, left) = p.input::<f32>(&[2, 5, 8])?;
    let (b, right) = p.input(&[2, 8, 3])?;
    let (residual, residuals) = p.input(&[5, 1])?;
    let mut y = Guarded::output(p, params::matmul_output_layout(a.layout(), b.layout())?)?;
    p.matmul(&*a, &*b, None, &mut *y)?;
    let product = dense::matmul(&left, &right);
    y.expect(&product, p)?;
    p.matmul(&*a, &*b, &Epilogue::new().residual(&*residual), &mut *y)?;
    y.expect(&product.zip(&residuals.with_rank(3), |a, b| a + b), p)
}
