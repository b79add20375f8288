//! One-call softmax.

use super::fusion::Fusion;
use super::pointwise::compiled;
use super::reduce::LONGEST_ROW;
use crate::descriptor::route::{Factors, Route, Slot, try_map};
use crate::descriptor::softmax_backward;
use crate::params::{Reduction, Softmax, UnaryOp};
use crate::{AsTensor, AsTensorMut, Blend, Cudnn, DataType, Float, Layout, Result};

/// On rows of up to this many elements, the precompiled kernel beats three passes.
const SHORT_ROW: usize = 16_384;

impl Cudnn {
    /// The softmax, or log-softmax, of `x`.
    pub fn softmax<T: Float>(
        &self,
        softmax: &Softmax,
        x: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(self.call("softmax").input("x", x)?.output("y", y)?, softmax, forward)
    }

    /// The gradient `dx`, from the forward result `y` and its gradient `dy`.
    pub fn softmax_backward<T: Float>(
        &self,
        softmax: &Softmax,
        y: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        softmax_backward(self, softmax, Blend::REPLACE, y, dy, dx)
    }
}

fn forward(route: &mut Route, dnn: &Cudnn, softmax: &Softmax) -> Result<()> {
    let [x, y] = route.operands(["x", "y"])?;
    let innermost = softmax.axis.filter(|&axis| x.layout().strides().get(axis) == Some(&1));
    let columns = innermost.map_or(0, |axis| x.dims()[axis]);
    let compiles = dnn.is_worth_compiling(x)
        && (SHORT_ROW + 1..=LONGEST_ROW).contains(&columns)
        && x.layout().is_dense()
        && x.layout().is_equivalent(y.layout());
    let in_passes = |route: &mut Route| {
        let rows = Layout::packed([x.len() / columns, columns])?;
        in_three_passes(route, dnn, softmax.log, try_map([x, y], |slot| slot.view(rows))?)
    };
    route.prefer(compiles, &in_passes, &|route| route.softmax(softmax, x, y, Factors::REPLACE))
}

/// Each row's maximum, then its sum of powers, then the result.
fn in_three_passes(route: &mut Route, dnn: &Cudnn, log: bool, [x, y]: [Slot; 2]) -> Result<()> {
    let each_row = Layout::packed([x.dims()[0], 1])?;
    let maxima = route.scratch(DataType::F32, each_row)?;
    let sums = route.scratch(DataType::F32, each_row)?;
    let shifted = |fusion: &mut Fusion| {
        let (x, maxima) = (fusion.read(x), fusion.read(maxima));
        fusion.sub(x, maxima)
    };
    route.fuse(dnn, &|fusion| {
        let x = fusion.read(x);
        let largest = fusion.reduce(Reduction::Max, x, [1])?;
        fusion.write(largest, maxima)
    })?;
    route.fuse(dnn, &|fusion| {
        let shifted = shifted(fusion)?;
        let powers = fusion.unary(UnaryOp::Exp, shifted)?;
        let total = fusion.reduce(Reduction::Sum, powers, [1])?;
        fusion.write(total, sums)
    })?;
    let mut totals = sums;
    if log {
        totals = route.scratch_like(sums)?;
        compiled(route, dnn, [totals, sums], &|fusion, sums| fusion.unary(UnaryOp::Log, sums[0]))?;
    }
    route.fuse(dnn, &|fusion| {
        let (shifted, totals) = (shifted(fusion)?, fusion.read(totals));
        let result = if log {
            fusion.sub(shifted, totals)?
        } else {
            let powers = fusion.unary(UnaryOp::Exp, shifted)?;
            fusion.div(powers, totals)?
        };
        fusion.write(result, y)
    })
}
