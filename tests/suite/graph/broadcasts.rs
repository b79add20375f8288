//! Broadcasts of every kind after each kind of work, through the public interface.

use cudnnxx::graph::Value;
use cudnnxx::params::{BinaryOp, Reduction, UnaryOp};
use cudnnxx::*;
use fastrand::Rng;
use googletest::prelude::*;

use super::pattern::{Build, Pattern, each, named};
use crate::reference::{convolution, dense, norm};
use crate::support::*;

type Result<T> = cudnnxx::Result<T>;

/// What the pointwise operations follow.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    Matrix,
    Rows,
    Images,
    Matmul,
    Convolution,
    LayerNorm,
}

impl Start {
    fn dims(self) -> &'static [usize] {
        match self {
            Self::Matrix => &[24, 16],
            Self::Rows | Self::Matmul => &[3, 24, 16],
            Self::LayerNorm => &[3, 8, 256],
            Self::Images | Self::Convolution => &[3, 16, 4, 8],
        }
    }

    /// With a dim of 1 for each bit of `ones`.
    fn narrowed(self, ones: usize) -> Vec<usize> {
        let dim = |(axis, &dim)| if ones >> axis & 1usize == 1 { 1 } else { dim };
        self.dims().iter().enumerate().map(dim).collect()
    }

    fn value(self, p: &mut Pattern) -> Result<(Value, Array)> {
        let (x, xs) = input(p, self.dims())?;
        Ok(match self {
            Self::Matmul => {
                let (b, rights) = input(p, &[3, 16, 16])?;
                (p.g.matmul(x, b)?, dense::matmul(&xs, &rights))
            }
            Self::Convolution => {
                let case = convolution::Case::new(self.dims(), &[16, 16, 1, 1], 0, 1, 1);
                let (w, ws) = input(p, &case.w)?;
                (p.g.conv(&case.parameters(), x, w)?, case.forward(&xs, &ws))
            }
            Self::LayerNorm => {
                let case = norm::Case::new(norm::Kind::Layer(1), self.dims());
                let (scale, scales) = input(p, &[1, 1, 256])?;
                let y = p.g.norm(&case.parameters(), x, scale, None)?.y;
                (y, case.forward(&xs, &scales, &scales.map(|_| 0.0)).y)
            }
            _ => (x, xs),
        })
    }
}

fn input(p: &mut Pattern, dims: &[usize]) -> Result<(Value, Array)> {
    if dims.len() < 4 { p.rows::<f16>(dims) } else { p.nhwc::<f16>(dims) }
}

fn binary(
    p: &mut Pattern,
    op: BinaryOp,
    a: &(Value, Array),
    b: &(Value, Array),
) -> Result<(Value, Array)> {
    let value = p.g.binary(op, a.0, b.0)?;
    let lefts = a.1.stretched(p.g.layout(value)?.dims());
    Ok((value, lefts.zip(&b.1, |a, b| dense::binary(op, a, b))))
}

/// Less an operand that is broadcast in each possible way.
fn each_broadcast(start: Start) -> impl Iterator<Item = (String, Build)> {
    (1..1 << start.dims().len()).map(move |ones| {
        named((start, start.narrowed(ones)), move |p| {
            let (x, other) = (start.value(p)?, input(p, &start.narrowed(ones))?);
            let (y, expected) = binary(p, BinaryOp::Sub, &x, &other)?;
            p.result::<f16>(y, expected)
        })
    })
}

/// With side branches, values that are used twice, and perhaps a last sum.
fn random_graph(start: Start, seed: u64) -> (String, Build) {
    named((start, seed), move |p| {
        let (mut random, rank) = (Rng::with_seed(seed), start.dims().len());
        let channels = 1 << if rank == 4 { 1 } else { rank - 1 };
        let all = (1 << rank) - 1;
        let ones = |random: &mut Rng| [0, channels, all - channels, all][random.usize(..4)];
        let op =
            |random: &mut Rng| [BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul][random.usize(..3)];
        let (mut main, mut earlier) = (start.value(p)?, Vec::new());
        for _ in 0..random.usize(1..=3) {
            earlier.push(main.clone());
            let mut side = match random.u8(..4) {
                0 => earlier[random.usize(..earlier.len())].clone(),
                _ => input(p, &start.narrowed(ones(&mut random)))?,
            };
            side = match random.u8(..4) {
                0 => (p.g.unary(UnaryOp::Abs, side.0)?, side.1.map(f64::abs)),
                1 => {
                    let other = input(p, &start.narrowed(ones(&mut random)))?;
                    binary(p, op(&mut random), &side, &other)?
                }
                _ => side,
            };
            earlier.push(side.clone());
            let [a, b] = if random.u8(..4) == 0 { [&side, &main] } else { [&main, &side] };
            main = binary(p, op(&mut random), a, b)?;
        }
        if random.u8(..4) > 0 {
            return p.result::<f16>(main.0, main.1);
        }
        let summed = [channels, all - channels][random.usize(..2)];
        let axes: Vec<_> = (0..rank).filter(|axis| summed >> axis & 1 == 1).collect();
        let total = p.g.reduce(Reduction::Sum, main.0, axes)?;
        p.result::<f32>(total, dense::sum(&main.1, &start.narrowed(summed)))
    })
}

fn expect_right(start: Start) {
    let dnn = gpu();
    let graphs = each_broadcast(start).chain((0..24).map(|seed| random_graph(start, seed)));
    each(graphs.collect(), |pattern, name| pattern.run(&dnn, &format!("{name}\n{}", pattern.g)));
}

macro_rules! tests {
    ($($test:ident: $start:ident,)*) => {$(
        #[gtest]
        #[ignore = "needs a GPU"]
        fn $test() {
            expect_right(Start::$start);
        }
    )*};
}

tests! {
    over_a_matrix: Matrix,
    over_rows: Rows,
    over_images: Images,
    after_a_matmul: Matmul,
    after_a_convolution: Convolution,
    after_a_layer_norm: LayerNorm,
}

fn less_a_function_of_each_row(p: &mut Pattern) -> Result<()> {
    let (x, (row, rows)) = (input(p, &[57, 2008])?, input(p, &[57, 1])?);
    let side = (p.g.unary(UnaryOp::Exp, row)?, rows.map(f64::exp));
    let (y, expected) = binary(p, BinaryOp::Sub, &x, &side)?;
    p.result::<f16>(y, expected)
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_function_of_each_row_is_right() -> Result<()> {
    let mut pattern = Pattern::default();
    less_a_function_of_each_row(&mut pattern)?;
    pattern.run(&gpu(), "rows")
}
