//! The meaning of a graph, in plain `f64`. It shares no code with the compiler or the executors.

mod attention;
mod indexing;
mod language;
mod norm;
mod pointwise;
mod products;
mod random;
mod sampling;
mod windows;

use super::array::Array;
use super::number::{Math, Number};
use crate::graph::{Id, Node, Op, Pass, Pointwise, Storage};
use crate::layout::Dims;
use crate::params::{BinaryOp, Reduction};
use crate::{DataType, Graph};

/// One operation, with the values so far.
struct Scope<'a> {
    graph: &'a Graph,
    node: &'a Node,
    values: &'a [Array],
    math: Math,
}

/// Every value of `graph`, from what `given` has for each input and scalar.
pub(crate) fn evaluate(graph: &Graph, given: impl Fn(Id) -> Array) -> Vec<Array> {
    let start = |(id, value): (Id, &crate::graph::ValueInfo)| match value.storage {
        Storage::Input | Storage::Scalar => given(id),
        Storage::Constant(number) => Array::load(&value.spec, &number.bits().to_le_bytes()),
        _ => Array::default(),
    };
    let mut values: Vec<_> = graph.values.iter().enumerate().map(start).collect();
    // For a product of 16-bit factors, and for sums with one, the type that it may be stored in.
    let mut narrow = vec![None; values.len()];
    for node in &graph.nodes {
        narrow[node.result()] = match node.op {
            Op::Pointwise(Pointwise::Binary(BinaryOp::Add), _) => {
                node.inputs.iter().find_map(|&(_, id)| narrow[id])
            }
            Op::Reshape | Op::Permute(_) | Op::Slice { .. } => narrow[node.input(0)],
            Op::Matmul | Op::Convolution(..) => {
                Some(graph.spec(node.input(0)).data_type).filter(|factors| factors.size() == 2)
            }
            _ => None,
        };
        let is_double =
            node.inputs.first().is_some_and(|&(_, id)| graph.spec(id).data_type == DataType::F64);
        let math = Math(if is_double { DataType::F64 } else { DataType::F32 });
        let results = Scope { graph, node, values: &values, math }.run();
        for (&(_, id), result) in node.outputs.iter().zip(results) {
            let data_type = graph.spec(id).data_type;
            let may_round = !data_type.is_integer()
                || node.op == Op::Upsample
                || matches!(node.op, Op::Pool(pooling) | Op::PoolBackward(pooling) if pooling.averages());
            let moves = matches!(
                node.op,
                Op::Pointwise(..)
                    | Op::Reshape
                    | Op::Permute(_)
                    | Op::Slice { .. }
                    | Op::Gather(_)
                    | Op::Concat(_)
                    | Op::Pad(_, Pass::Forward)
                    | Op::Take(_, Pass::Forward)
                    | Op::WriteRows(_)
                    | Op::Scatter { adds: false, .. }
            );
            assert_eq!(*result.dims, *graph.dims(id), "{}", node.op);
            let result = narrow[id]
                .iter()
                .fold(result, |result, &narrow| result.map(|x| x.rounded(narrow, 2.0)));
            values[id] = if may_round && !moves {
                result.map(|x| x.rounded(data_type, 1.0))
            } else {
                result
            };
        }
    }
    values
}

impl Scope<'_> {
    fn input(&self, position: usize) -> &Array {
        &self.values[self.node.input(position)]
    }

    fn find(&self, role: &str) -> Option<&Array> {
        self.node.inputs.iter().find(|(known, _)| *known == role).map(|&(_, id)| &self.values[id])
    }

    fn data_type(&self, position: usize) -> DataType {
        self.graph.spec(self.node.input(position)).data_type
    }

    fn dims(&self) -> &[usize] {
        self.graph.dims(self.node.result())
    }

    fn run(&self) -> Vec<Array> {
        let dims = self.dims();
        vec![match &self.node.op {
            &Op::Pointwise(op, compute) => self.pointwise(op, compute),
            Op::Random(probability) => self.bernoulli(probability.get()),
            &Op::Reduce(reduction) => {
                self.input(0).fold(dims, |group| reduce(self.math, reduction, group))
            }
            Op::Reshape => Array { dims: dims.into(), ..self.input(0).clone() },
            Op::Permute(axes) => Array::from_fn(dims, |index| {
                let mut source = Dims::from_slice(index);
                axes.iter().zip(index).for_each(|(&axis, &at)| source[axis] = at);
                self.input(0).at(&source)
            }),
            &Op::Concat(axis) => Array::from_fn(dims, |index| self.concatenated(axis, index)),
            &Op::Slice { axis, start } => Array::from_fn(dims, |index| {
                let mut source = Dims::from_slice(index);
                source[axis] += start;
                self.input(0).at(&source)
            }),
            Op::Gather(axes) => self.gather(axes),
            Op::Scatter { axes, adds } => self.scatter(axes, *adds),
            &Op::Pad(padding, pass) => self.pad(&padding, pass),
            &Op::Take(axis, pass) => self.take(axis, pass),
            &Op::WriteRows(axis) => self.write_rows(axis),
            &Op::ArgReduce(reduction, _) => self.extreme(reduction),
            &Op::Rotate(rotary, pass) => self.rotate(rotary, pass),
            &Op::Resize(resize, pass) => self.resize(&resize, pass),
            Op::Draw(distribution) => self.draw(distribution),
            Op::Dropout(probability) => self.dropout(probability.get()),
            &Op::CrossEntropy(loss, pass) => return self.cross_entropy(&loss, pass),
            &Op::SampleGrid(sampling, pass) => return self.sample_grid(&sampling, pass),
            Op::PartialSums => Array::from_fn(dims, |index| {
                let rows = self.input(0).data.chunks(dims[dims.len() - 1]);
                self.math
                    .sum(rows.skip(index[0]).step_by(dims[0]).map(|row| row[index[dims.len() - 1]]))
            }),
            Op::Matmul => self.matmul(),
            &Op::Convolution(conv, direction) => self.convolution(&conv, direction),
            Op::Upsample => self.upsample(),
            Op::Window(window) => self.window(window),
            Op::PoolBackward(pooling) => self.pool_backward(pooling),
            Op::Pool(pooling) => return self.pool(pooling),
            Op::Moments => return norm::moments(self.math, self.input(0), dims).into(),
            Op::Norm(norm) => return self.norm(norm),
            Op::NormBackward(norm) => return self.norm_backward(norm),
            &(Op::Attention(settings, shape)
            | Op::AttentionBackward(settings, shape)
            | Op::Decode(settings, shape)) => {
                return self.attention(&settings, shape);
            }
            other => panic!("neither a graph nor a region has {other}"),
        }]
    }

    /// For each element of a tensor with `dims`, the sum of the terms that are for its index.
    fn add_up(&self, dims: &[usize], terms: impl IntoIterator<Item = (Dims, Number)>) -> Array {
        let mut sums = Array::from_fn(dims, |_| Number::default());
        let mut groups = vec![Vec::new(); sums.data.len()];
        terms.into_iter().for_each(|(index, term)| groups[sums.position(&index)].push(term));
        sums.data = groups.into_iter().map(|group| self.math.sum(group)).collect();
        sums
    }

    fn concatenated(&self, axis: usize, index: &[usize]) -> Number {
        let mut index = Dims::from_slice(index);
        let mut parts = (0..).map(|position| self.input(position));
        let part = parts.find(|part| {
            index[axis].checked_sub(part.dims[axis]).map(|rest| index[axis] = rest).is_none()
        });
        part.map_or_else(Number::default, |part| part.at(&index))
    }
}

/// The larger of two, or NaN.
fn larger(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

fn maximum(group: impl Iterator<Item = Number>) -> Number {
    let pair = |a: Number, b: Number| Number {
        value: larger(a.value, b.value),
        error: a.error.max(b.error),
    };
    group.reduce(pair).unwrap_or_default()
}

fn reduce(math: Math, reduction: Reduction, group: &[Number]) -> Number {
    let each = |function: fn(f64) -> f64| {
        group.iter().map(move |x| Number { value: function(x.value), ..*x })
    };
    match reduction {
        Reduction::Sum => math.sum(each(|x| x)),
        Reduction::Mean => math.scale(math.sum(each(|x| x)), 1.0 / group.len() as f64),
        Reduction::Norm1 => math.sum(each(f64::abs)),
        Reduction::Norm2 => {
            math.apply([math.dot(group.iter().map(|&x| (x, x)))], |[sum]| larger(sum, 0.0).sqrt())
        }
        Reduction::Max => maximum(each(|x| x)),
        Reduction::AbsMax => maximum(each(f64::abs)),
        Reduction::Min => Number::apply([maximum(each(|x| -x))], |[x]| -x),
        Reduction::Product | Reduction::ProductOfNonZeros => {
            let counts = |x: &Number| reduction == Reduction::Product || x.value != 0.0;
            let product = group
                .iter()
                .copied()
                .filter(counts)
                .fold(Number::exact(1.0), |a, b| math.mul(a, b));
            // Whether a partial product overflows depends on the order.
            let reach: f64 =
                group.iter().filter(|x| x.value != 0.0).map(|x| x.value.abs().log2().abs()).sum();
            product.unknown_if(reach > 100.0 || group.iter().any(|x| x.is_near_zero()))
        }
    }
}
