//! Graphs that cuDNN's own fusion engines refuse, get wrong or crash on.

use googletest::prelude::gtest;

use super::{Outcome, expect_right, gpu, simulate};
use crate::DataType::{self, *};
use crate::backend::parallel;
use crate::check::hostile::Case;
use crate::graph::{AttentionValues, Value};
use crate::params::Reduction::{Max, Mean, Sum};
use crate::params::UnaryOp::{Abs, Cos, Exp, Log, Neg, Rsqrt, Sin};
use crate::params::{Comparison, Reduction};
use crate::plan::DeviceProfile;
use crate::{Activation, Attention, Convolution, Graph, Layout, Norm, Pooling, Result, TensorSpec};

impl Graph {
    fn rows(&mut self, data_type: DataType, dims: &[usize]) -> Value {
        self.push_input("x", TensorSpec::of(data_type, Layout::packed(dims).unwrap()))
    }

    fn image(&mut self, data_type: DataType, dims: &[usize]) -> Value {
        self.push_input("x", TensorSpec::of(data_type, Layout::channels_last(dims).unwrap()))
    }

    fn give(&mut self, data_type: DataType, value: Value) -> Result<Value> {
        let layout = *self.layout(value)?;
        self.push_output("y", value, TensorSpec::of(data_type, layout.like(layout.dims())?))
    }

    fn give_with_gaps(&mut self, data_type: DataType, value: Value) -> Result<Value> {
        let layout = with_gaps(self.layout(value)?)?;
        self.push_output("y", value, TensorSpec::of(data_type, layout))
    }

    /// A product of two new `f16` matrices.
    fn product(&mut self, dims: &[usize]) -> Result<Value> {
        let [a, b] = [0; 2].map(|_| self.rows(F16, dims));
        self.matmul(a, b)
    }

    fn layer_norm(&mut self, x: Value, bias: DataType) -> Result<crate::graph::Normalized> {
        let [scale, bias] = [F32, bias].map(|data_type| self.rows(data_type, &[1, 128]));
        self.norm(&Norm::layer(1), x, scale, Some(bias))
    }

    fn reduced_square(&mut self, reduction: Reduction, x: Value) -> Result<Value> {
        let squares = self.mul(x, x)?;
        self.reduce(reduction, squares, [1])
    }

    fn attention_inputs(&mut self, bias: Option<DataType>) -> AttentionValues {
        let [q, k, v] = [0; 3].map(|_| self.rows(F16, &[1, 2, 32, 32]));
        AttentionValues {
            bias: bias.map(|bias| self.rows(bias, &[1, 2, 32, 32])),
            ..AttentionValues::new(q, k, v)
        }
    }
}

fn with_gaps(layout: &Layout) -> Result<Layout> {
    Layout::strided(
        layout.dims(),
        layout
            .strides()
            .iter()
            .map(|stride| if *stride == 1 { 1 } else { 2 * stride })
            .collect::<Vec<_>>(),
    )
}

/// Each line gives a name, then steps that may fail, and ends in an output.
macro_rules! graphs {
    ($g:ident; $($name:literal: $($value:pat = $step:expr),+ => $last:expr;)*) => {
        &[$(($name, |$g| {
            $(let $value = Step::get($step)?;)+
            $last
        })),*]
    };
}

/// A step of [`graphs`], whether or not it can fail.
trait Step {
    type Output;
    fn get(self) -> Result<Self::Output>;
}

impl<T> Step for Result<T> {
    type Output = T;
    fn get(self) -> Self {
        self
    }
}

impl Step for Value {
    type Output = Self;
    fn get(self) -> Result<Self> {
        Ok(self)
    }
}

type Build = fn(&mut Graph) -> Result<Value>;

const GRAPHS: &[(&str, Build)] = graphs! { g;
    "an FP8 gradient of attention": v = Ok(g.attention_inputs(None)), o = g.attention(&Attention::new(), &v),
        d = g.attention_backward(&Attention::new(), &v, o, v.q) => g.give(F8E4M3, d.dq);
    "a u8 bias": v = Ok(g.attention_inputs(Some(U8))), o = g.attention(&Attention::new(), &v) => g.give(F16, o.o);
    "an FP8 bias": v = Ok(g.attention_inputs(Some(F8E4M3))), o = g.attention(&Attention::new(), &v) => g.give(F16, o.o);
    "mixed parameters": x = g.rows(F16, &[8, 128]), n = g.layer_norm(x, F16) => g.give(F16, n.y);
    "f16 statistics, and a residual": x = g.rows(Bf16, &[8, 128]), scale = g.rows(Bf16, &[1, 128]), mean = g.rows(F16, &[8, 1]),
        d = g.norm_backward(&Norm::layer(1), x, scale, (Some(mean), mean), x), _ = g.give(F32, d.dbias), y = g.add(d.dx, x) => g.give(Bf16, y);
    "bf16 pooling": x = g.image(Bf16, &[2, 16, 8, 8]), y = g.pool(&Pooling::average([2, 2]), x) => g.give(Bf16, y);
    "narrow products": x = g.rows(F32, &[64, 64]), y = g.matmul(x, x), _ = g.give(I8, y) => g.give(F16, y);
    "gaps": x = g.rows(F32, &[64, 32]), y = g.unary(Abs, x), _ = g.give_with_gaps(F32, y), s = g.reduce(Sum, x, [1]) => g.give_with_gaps(F32, s);
    "gaps after a convolution": x = g.image(F16, &[2, 16, 8, 8]), w = g.image(F16, &[16, 16, 3, 3]),
        t = g.conv(&Convolution::new(), x, w), y = g.unary(Abs, t) => g.give_with_gaps(F16, y);
    "a sum of what is broadcast": a = g.rows(F32, &[64, 32]), b = g.rows(F32, &[1, 32]), y = g.add(a, b), _ = g.give(F32, y),
        s = g.reduce(Sum, b, [1]) => g.give(F32, s);
    "a sum over two dims apart": x = g.image(F32, &[2, 24, 3, 3, 3]), s = g.reduce(Sum, x, [1, 4]) => g.give(F32, s);
    "a residual around a norm": x = g.rows(F32, &[8, 128]), n = g.layer_norm(x, F32), y = g.add(x, n.y) => g.give(F32, y);
    "an activation before pooling": x = g.image(F16, &[2, 16, 8, 8]), t = g.relu(x), y = g.pool(&Pooling::max([2, 2]), t) => g.give(F16, y);
    "a norm, then a gradient": x = g.rows(F32, &[8, 128]), n = g.layer_norm(x, F32), y = g.activation_backward(Activation::Relu, x, n.y) => g.give(F32, y);
    "gaps after a selection": t = g.product(&[32, 32]), c = g.rows(U8, &[32, 32]), y = g.select(c, t, c) => g.give_with_gaps(F16, y);
    "positions in a batch": t = g.product(&[3, 16, 16]), row = g.positions(t, 1), column = g.positions(t, 2),
        past = g.compare(Comparison::GreaterOrEqual, row, column), y = g.mul(t, past) => g.give(F32, y);
    "two products of one input": x = g.rows(F16, &[32, 32]), w = g.rows(F16, &[32, 32]), a = g.matmul(x, w), b = g.matmul(x, x), _ = g.give(F16, a) => g.give(F16, b);
    "an unrelated output": t = g.product(&[32, 32]), x = g.rows(F16, &[5]), y = g.unary(Neg, x), _ = g.give(F16, t) => g.give(F16, y);
    "a factor for each row": t = g.product(&[32, 32]), r = g.rows(F16, &[32, 1]), r = g.relu(r), y = g.mul(t, r) => g.give(F16, y);
    "a broadcast with gaps": x = g.rows(F32, &[4, 8, 16]), gaps = with_gaps(&Layout::packed([4, 1, 16])?),
        b = g.push_input("b", TensorSpec::of(F32, gaps)), y = g.add(x, b) => g.give(F32, y);
    "a norm written out, before a product": x = g.rows(F16, &[32, 32]), r = g.reduced_square(Mean, x), r = g.unary(Rsqrt, r),
        t = g.mul(x, r), _ = g.give(F16, t), t = g.cast::<crate::f16>(t), y = g.matmul(t, x) => g.give(F16, y);
    "a product read twice": t = g.product(&[32, 32]), a = g.relu(t), y = g.mul(a, t) => g.give(F16, y);
    "two products with a broadcast batch": t = g.product(&[1, 16, 16]), t = g.cast::<crate::f16>(t), w = g.rows(F16, &[3, 16, 16]), y = g.matmul(t, w) => g.give(F16, y);
    "a long vector": x = g.rows(F32, &[524_288]), one = g.constant(1f32), y = g.add(x, one) => g.give(F32, y);
    "a misaligned norm": x = g.push_input("x", TensorSpec::of(F16, Layout::packed([8, 128])?).offset(1)), n = g.layer_norm(x, F32) => g.give(F16, n.y);
    "an output declared late": x = g.rows(Bf16, &[8, 128]), sum = g.add(x, x), n = g.layer_norm(sum, F32), _ = g.give(Bf16, n.y) => g.give(Bf16, sum);
    "rotary embedding": a = g.rows(F16, &[2, 4, 9, 16]), b = g.rows(F16, &[2, 4, 9, 16]), angle = g.rows(F32, &[1, 1, 9, 16]),
        cos = g.unary(Cos, angle), sin = g.unary(Sin, angle), ac = g.mul(a, cos), bs = g.mul(b, sin), bc = g.mul(b, cos), a_sin = g.mul(a, sin),
        first = g.sub(ac, bs), second = g.add(bc, a_sin), y = g.concat(&[first, second], 3) => g.give(F16, y);
    "a gate from a mean": x = g.image(F16, &[2, 24, 7, 7]), gate = g.reduce(Mean, x, [2, 3]), y = g.mul(x, gate) => g.give(F16, y);
    "adaptive layer norm": x = g.rows(Bf16, &[2, 9, 64]), one = g.rows(Bf16, &[1, 1, 64]), n = g.norm(&Norm::layer(1), x, one, None),
        scale = g.rows(Bf16, &[2, 1, 64]), t = g.mul(n.y, scale), y = g.add(t, scale) => g.give(Bf16, y);
    "outer products": a = g.rows(F32, &[33, 1]), b = g.rows(F32, &[1, 17]), t = g.mul(a, b), _ = g.give(F32, t), y = g.matmul(a, b) => g.give(F32, y);
    "a product of rank 4": y = g.product(&[2, 3, 16, 16]) => g.give(F16, y);
    "cross-entropy": x = g.rows(F32, &[8, 1000]), label = g.rows(I32, &[8, 1]), largest = g.reduce(Max, x, [1]), shifted = g.sub(x, largest),
        powers = g.unary(Exp, shifted), sum = g.reduce(Sum, powers, [1]), log = g.unary(Log, sum), class = g.positions(x, 1),
        is_label = g.compare(Comparison::Equal, class, label), terms = g.mul(shifted, is_label), picked = g.reduce(Sum, terms, [1]),
        loss = g.sub(log, picked) => g.give(F32, loss);
    "a comparison as the output": a = g.rows(F32, &[9, 7]), b = g.rows(F32, &[9, 7]), y = g.compare(Comparison::Greater, a, b) => g.give(U8, y);
    "f64": x = g.rows(F64, &[16, 16]), t = g.matmul(x, x), t = g.unary(Sin, t), y = g.reduced_square(Sum, t) => g.give(F64, y);
    "an f32 filter gradient from bf16": x = g.image(Bf16, &[2, 16, 8, 8]), dy = g.image(Bf16, &[2, 16, 6, 6]),
        dw = g.conv_backward_filter(&Convolution::new(), x, dy, [16, 16, 3, 3]) => g.give(F32, dw);
};

fn for_each_graph(test: impl Fn(&mut Case) -> Outcome + Sync) {
    let run = |(name, build): &(&str, Build)| {
        let mut case = Case::empty(1);
        case.has_special_values = false;
        build(&mut case.graph).unwrap();
        // None of these is so ill-conditioned that it could go unchecked.
        let outcome = test(&mut case).and_then(|[checked, all]| {
            if checked * 10 > all * 9 { Ok([checked, all]) } else { Err("unchecked".into()) }
        });
        outcome.map_err(|error| format!("{name}: {error}"))
    };
    expect_right(parallel::map(GRAPHS, run, drop));
}

#[gtest]
fn known_faults_have_right_schedules() {
    let profile = DeviceProfile::h100().unwrap();
    for_each_graph(|case| simulate(&profile, case));
}

#[gtest]
#[ignore = "needs a GPU"]
fn known_faults_are_right() {
    for_each_graph(|case| gpu::run(case).map_err(|error| error.to_string())?.0);
}
