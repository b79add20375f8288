use cudnnxx::graph::Input;
use cudnnxx::{Convolution, Graph, Layout, Result, TensorSpec, f16};
use googletest::prelude::{expect_eq, expect_ne, gtest};

use crate::support::expect_error;

pub fn nhwc(g: &mut Graph, name: &str, dims: [usize; 4]) -> Result<Input<f16>> {
    g.input_spec(name, TensorSpec::new::<f16>(Layout::nhwc(dims)?))
}

#[gtest]
fn a_mistake_is_reported_where_it_is_made_and_changes_nothing() -> Result<()> {
    let mut g = Graph::new();
    let x = nhwc(&mut g, "x", [2, 8, 5, 5])?;
    let narrow = nhwc(&mut g, "narrow", [4, 6, 3, 3])?;
    let wide = nhwc(&mut g, "wide", [4, 8, 7, 7])?;
    let single =
        g.input_spec::<f32>("single", TensorSpec::new::<f32>(Layout::nhwc([4, 8, 3, 3])?))?;
    let stranger = nhwc(&mut Graph::new(), "x", [2, 8, 5, 5])?;
    let before = g.clone();
    expect_error(g.conv(&Convolution::new(), x, narrow), &["8 channels", "[4, 6, 3, 3]"]);
    expect_error(g.conv(&Convolution::new(), x, wide), &["at least 7", "found 5"]);
    expect_error(g.conv(&Convolution::new(), x, single), &["`single`", "f16", "f32"]);
    expect_error(g.add(x, narrow), &["`x`", "[4, 6, 3, 3]"]);
    expect_error(g.matmul(x, narrow), &["`narrow`", "5 rows"]);
    expect_error(g.relu(stranger), &["another graph"]);
    expect_eq!(g, before);
    Ok(())
}

#[gtest]
fn graphs_are_equal_exactly_when_built_alike() -> Result<()> {
    let build = |factor: f32| -> Result<Graph> {
        let mut g = Graph::new();
        let (x, factor) = (nhwc(&mut g, "x", [2, 8, 5, 5])?, g.constant(factor));
        let y = g.mul(x, factor)?;
        g.output::<f16>("y", y)?;
        Ok(g)
    };
    expect_eq!(build(2.0)?, build(2.0)?);
    expect_ne!(build(2.0)?, build(3.0)?);
    Ok(())
}
