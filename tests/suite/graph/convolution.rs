use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::reference::convolution::Case;
use crate::reference::convolution_cases::cases;
use crate::support::*;

fn check<T: Float>(dnn: &Cudnn, case: &Case, format: Format) -> Result<()> {
    let (x, x_values) = Guarded::<T>::random(dnn, Layout::new(&case.x, format)?, 1)?;
    let (w, w_values) = Guarded::<T>::random(dnn, Layout::new(&case.w, format)?, 2)?;
    let (dy, dy_values) = Guarded::<T>::random(dnn, Layout::new(case.y(), format)?, 3)?;
    let conv = case.parameters();
    for (direction, first, second, expected) in [
        ("forward", &x, &w, case.forward(&x_values, &w_values)),
        ("data", &dy, &w, case.backward_data(&dy_values, &w_values)),
        ("filter", &x, &dy, case.backward_filter(&x_values, &dy_values)),
    ] {
        let mut g = Graph::new();
        let (a, b) = (g.input("a", &**first), g.input("b", &**second));
        let result = match direction {
            "forward" => g.conv(&conv, a, b)?,
            "data" => g.conv_backward_data(&conv, a, b, &case.x)?,
            _ => g.conv_backward_filter(&conv, a, b, &case.w)?,
        };
        let out = g.output::<T>("out", result)?;
        let mut output = Guarded::output(dnn, *g.layout(out)?)?;
        let plan = dnn.plan(&g)?;
        plan.bind().output(out, &mut *output).input(b, &**second).input(a, &**first).launch()?;
        expect_close::<T>(&output.read()?, &expected, (direction, case, format, plan));
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_direction_matches_the_reference() {
    let dnn = gpu();
    let lopsided = Case { after: vec![0, 2], ..cases().remove(0) };
    for case in cases().into_iter().chain([lopsided]) {
        for format in FORMATS {
            each_float!(check(&dnn, &case, format));
        }
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_fusion_takes_new_scalars_without_a_new_plan() -> Result<()> {
    let (dnn, case) = (gpu(), cases().remove(0));
    let (x, x_values) = Guarded::<f16>::random(&dnn, Layout::channels_last(&case.x)?, 1)?;
    let (w, w_values) = Guarded::<f16>::random(&dnn, Layout::channels_last(&case.w)?, 2)?;
    for factor in [0.5f32, -3.0] {
        let mut g = Graph::new();
        let (gx, gw, scale, one) =
            (g.input("x", &*x), g.input("w", &*w), g.scalar("scale"), g.constant(1f32));
        let t = g.conv(&case.parameters(), gx, gw)?;
        let t = g.mul(t, scale)?;
        let t = g.sub(t, one)?;
        let gy = g.output::<f16>("y", t)?;
        let mut y = Guarded::output(&dnn, *g.layout(gy)?)?;
        dnn.plan(&g)?
            .bind()
            .scalar(scale, factor)
            .input(gx, &*x)
            .input(gw, &*w)
            .output(gy, &mut *y)
            .launch()?;
        let expected = case.forward(&x_values, &w_values).map(|y| y * f64::from(factor) - 1.0);
        expect_close::<f16>(&y.read()?, &expected, factor);
    }
    expect_eq!(dnn.plan_statistics().planned, 1);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_listed_engine_can_be_chosen_by_hand() -> Result<()> {
    let (dnn, case) =
        (gpu().with_options(Options::new().runtime_compilation(false)), cases().remove(0));
    let (x, x_values) = Guarded::<f16>::random(&dnn, Layout::channels_last(&case.x)?, 1)?;
    let (w, w_values) = Guarded::<f16>::random(&dnn, Layout::channels_last(&case.w)?, 2)?;
    let mut g = Graph::new();
    let (gx, gw) = (g.input("x", &*x), g.input("w", &*w));
    let t = g.conv(&case.parameters(), gx, gw)?;
    let gy = g.output::<f16>("y", t)?;
    for engine in dnn.engines(&g)? {
        let plan = dnn.plan_on(&g, &engine)?;
        expect_eq!(plan.engine().map(plan::Engine::index), Some(engine.index()));
        let mut y = Guarded::output(&dnn, *g.layout(gy)?)?;
        plan.bind().input(gx, &*x).input(gw, &*w).output(gy, &mut *y).launch()?;
        expect_close::<f16>(&y.read()?, &case.forward(&x_values, &w_values), engine);
    }
    Ok(())
}
