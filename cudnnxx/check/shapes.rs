//! Graphs for what random ones seldom reach: the loop shapes of large tensors, and each formula.

use super::hostile::{BINARY, Case, UNARY, activations};
use crate::DataType::{self, *};
use crate::graph::Value;
use crate::params::Direction;
use crate::{Convolution, Format, Graph, Layout, Norm, Result, TensorSpec};

type Build = Box<dyn Fn(&mut Graph) -> Result<Value>>;

fn input(g: &mut Graph, data_type: DataType, layout: Layout) -> Value {
    g.push_input("x", TensorSpec::of(data_type, layout))
}

fn output(g: &mut Graph, data_type: DataType, value: Value) -> Result<Value> {
    let layout = Layout::packed(g.layout(value)?.dims())?;
    g.push_output("y", value, TensorSpec::of(data_type, layout))
}

fn transpose(data_type: DataType, dims: [usize; 3]) -> Build {
    Box::new(move |g| {
        let turned = input(g, data_type, Layout::packed(dims)?.transpose(1, 2)?);
        let plain = input(g, F16, Layout::packed([1, dims[2], dims[1]])?);
        let for_each_row = input(g, F32, Layout::packed([dims[0], dims[2], 1])?);
        let sum = g.add(turned, plain)?;
        let sum = g.add(sum, for_each_row)?;
        output(g, F16, sum)
    })
}

fn crop(width: usize) -> Build {
    Box::new(move |g| {
        let x = input(g, Bf16, Layout::strided([3, 7, width], [9 * 300, 300, 1])?);
        let column = g.positions(x, 2)?;
        let sum = g.add(x, column)?;
        output(g, Bf16, sum)
    })
}

fn norm(data_type: DataType, norm: Norm, dims: [usize; 3]) -> Build {
    Box::new(move |g| {
        let [x, dy] =
            [0; 2].map(|_| Layout::packed(dims).map(|layout| input(g, data_type, layout)));
        let (x, dy) = (x?, dy?);
        let scale = input(g, data_type, Layout::packed([1, 1, dims[2]])?);
        let statistic = norm.statistics_layout(&Layout::packed(dims)?)?;
        let [mean, inv_std] = [0; 2].map(|_| input(g, F32, statistic));
        let gradients =
            g.norm_backward(&norm, x, scale, (norm.has_mean().then_some(mean), inv_std), dy)?;
        output(g, data_type, gradients.dx)?;
        output(g, F32, gradients.dscale)?;
        output(g, data_type, gradients.dbias)?;
        let other = input(g, data_type, Layout::packed(dims)?);
        let normal = g.norm(&norm, other, scale, None)?;
        output(g, data_type, normal.y)
    })
}

fn depthwise(
    data_type: DataType,
    format: Format,
    direction: Direction,
    x: &'static [usize],
    [size, stride, padding]: [usize; 3],
) -> Build {
    Box::new(move |g| {
        let rank = x.len() - 2;
        let conv =
            Convolution::new().groups(x[1]).stride(vec![stride; rank]).padding(vec![padding; rank]);
        let w = Layout::new([vec![x[1], 1], vec![size; rank]].concat(), format)?;
        let x = Layout::new(x, format)?;
        let [a, b, layout] = direction.arrange([x, w, conv.output_layout(&x, &w)?]);
        let factors = [a, b].map(|layout| input(g, data_type, layout));
        let product = g.push_convolution(&conv, direction, factors, layout)?;
        let residual = input(g, data_type, layout);
        let sum = g.add(product, residual)?;
        g.push_output("y", sum, TensorSpec::of(data_type, layout))
    })
}

fn formulas(data_type: DataType) -> Build {
    Box::new(move |g| {
        let layout = Layout::packed([300])?;
        let [narrow, other] = [0; 2].map(|_| input(g, data_type, layout));
        let x = g.add(narrow, narrow)?;
        let mut results = Vec::new();
        for activation in activations(1.5) {
            results.extend([
                g.activation(activation, x)?,
                g.activation_backward(activation, x, other)?,
            ]);
        }
        for op in UNARY {
            results.push(g.unary(op, x)?);
        }
        for op in BINARY {
            results.push(g.binary(op, x, other)?);
        }
        results.into_iter().try_fold(x, |_, result| output(g, data_type, result))
    })
}

/// The case of this number, if there is one, for a GPU with so many multiprocessors.
pub(crate) fn case(number: usize, processors: usize) -> Option<Result<Case>> {
    use Direction::{BackwardData, BackwardFilter, Forward};
    use Format::{ChannelsLast, RowMajor};
    let graphs = [
        formulas(F32),
        formulas(F64),
        transpose(F16, [2, 65, 131]),
        transpose(F64, [1, 129, 41]),
        transpose(U8, [3, 64, 63]),
        transpose(F32, [2, 8, 33]),
        transpose(F32, [1, 264, 260]),
        crop(57),
        crop(130),
        norm(Bf16, Norm::layer(1), [processors, 83, 768]),
        norm(F32, Norm::rms(1), [3, 25 * processors, 1001]),
        norm(F16, Norm::layer(1), [processors, 9, 5128]),
        norm(Bf16, Norm::layer(1), [processors, 2, 50_257]),
        norm(F32, Norm::rms(1), [processors, 1, 9000]),
        depthwise(F16, ChannelsLast, Forward, &[2, 8, 11, 19], [7, 1, 3]),
        depthwise(F32, ChannelsLast, Forward, &[1, 6, 9, 35], [3, 2, 0]),
        depthwise(Bf16, ChannelsLast, BackwardData, &[2, 12, 10, 21], [5, 2, 2]),
        depthwise(F16, ChannelsLast, BackwardData, &[1, 4, 7, 18], [4, 2, 0]),
        depthwise(F32, ChannelsLast, BackwardData, &[1, 4, 30], [3, 1, 4]),
        depthwise(F32, RowMajor, Forward, &[1, 3, 5, 10, 9], [3, 1, 1]),
        depthwise(F16, ChannelsLast, BackwardFilter, &[3, 8, 20, 19], [5, 1, 2]),
        depthwise(F32, RowMajor, BackwardFilter, &[2, 3, 5, 10, 9], [3, 2, 1]),
        depthwise(F16, RowMajor, Forward, &[2, 3, 20, 19], [5, 1, 2]),
    ];
    let mut case = Case::empty(number as u64);
    case.has_special_values = false;
    Some(graphs.get(number)?(&mut case.graph).map(|_| case))
}
