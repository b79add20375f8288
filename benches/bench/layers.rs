//! The cases of `wide` for resizing, padding, indices and random numbers. `benches/layers.py` has the same.

use anyhow::Result;
use cudnnxx::ops::*;
use cudnnxx::params::*;
use cudnnxx::{Layout, Tensor, bf16, f16};

use crate::measure::{checked, pattern, report, time};
use crate::operations::Bench;

impl Bench {
    /// For a result that differs from PyTorch's by design.
    fn unchecked(&self, name: &str, call: impl FnMut() -> cudnnxx::Result<()>) -> Result<()> {
        report(
            &format!("wide/{name}{}", self.suffix),
            "cudnnxx",
            time(&self.dnn, call)?,
            ().into(),
        );
        Ok(())
    }

    /// `i * 7919 % extent` for each element `i`.
    fn indices(&self, dims: &[usize], extent: usize) -> Result<Tensor<i64>> {
        let layout = Layout::packed(dims)?;
        let numbers: Vec<_> = (0..layout.len()).map(|i| (i * 7919 % extent) as i64).collect();
        Ok(Tensor::from_host(&self.dnn, layout, &numbers)?)
    }

    pub fn image_layers(&self, n: usize, side: usize) -> Result<()> {
        let dims = &[n, 96, side, side][..];
        let half = &[n, 96, side / 2, side / 2][..];
        self.norm::<f16>("group-norm", Norm::group(12), dims)?;
        let [x, large, small, mut y, mut shrunk] =
            self.inputs::<f16, 5>([dims, dims, half, dims, half])?;
        for (name, interpolation) in [
            ("nearest", Interpolation::Nearest),
            ("bilinear", Interpolation::Linear),
            ("bicubic", Interpolation::Cubic),
        ] {
            let resize = Resize::by(interpolation, [2.0; 2]);
            self.case(name, &mut y, |dnn, y| dnn.resize(&resize, &small, y))?;
            self.case(&format!("{name}-backward"), &mut shrunk, |dnn, dx| {
                dnn.resize_backward(&resize, &large, dx)
            })?;
        }
        let [_, dy, mut pooled] = self.inputs::<f16, 3>([&[1], &[n, 96, 7, 7], &[n, 96, 7, 7]])?;
        let adaptive = Pooling::adaptive(PoolingMode::Average, [7, 7]);
        self.case("adaptive-pool", &mut pooled, |dnn, y| dnn.pool(&adaptive, &x, y))?;
        self.case("adaptive-pool-backward", &mut y, |dnn, dx| {
            dnn.pool_backward(&adaptive, &x, &pooled, &dy, dx)
        })?;

        let [_, dy, mut padded] = self.inputs::<f16, 3>([
            &[1],
            &[n, 96, side + 3, side + 3],
            &[n, 96, side + 3, side + 3],
        ])?;
        for (name, mode) in
            [("zero-pad", PaddingMode::Constant(0.0.into())), ("reflect-pad", PaddingMode::Reflect)]
        {
            let padding = Padding::new(mode, [[1, 2]; 2]);
            self.case(name, &mut padded, |dnn, y| dnn.pad(&padding, &x, y))?;
            self.case(&format!("{name}-backward"), &mut y, |dnn, dx| {
                dnn.pad_backward(&padding, &dy, dx)
            })?;
        }
        let [mut joined] = self.inputs::<f16, 1>([&[n, 192, side, side]])?;
        self.case("cat", &mut joined, |dnn, y| dnn.concat(&[&x, &large], 1, y))?;

        let [image, dy, mut sampled] = self.inputs::<f32, 3>([half; 3])?;
        let grid = pattern::<f32>(&self.dnn, Layout::packed([n, side / 2, side / 2, 2])?, 3)?;
        let mut dgrid = grid.uninit_like(&self.dnn)?;
        let sampling = GridSampling::new(Interpolation::Linear).outside(Outside::Reflection);
        self.case("sample-grid", &mut sampled, |dnn, y| {
            dnn.sample_grid(&sampling, &image, &grid, y)
        })?;
        self.case("sample-grid-backward", &mut sampled, |dnn, dx| {
            dnn.sample_grid_backward(
                &sampling,
                &image,
                &grid,
                &dy,
                GridGradients { dx: Some(dx), dgrid: Some(&mut dgrid) },
            )
        })
    }

    pub fn token_layers(&self, rows: usize) -> Result<()> {
        let dnn = &self.dnn;
        let dims = &[rows, 1536][..];
        let words = 2 * rows + 1001;
        let [x, other, table, mut y, mut dtable] =
            self.inputs::<f16, 5>([dims, dims, &[words, 1536], dims, &[words, 1536]])?;
        for (name, activation) in [
            ("hardswish", Activation::Hardswish),
            ("mish", Activation::Mish),
            ("selu", Activation::Selu),
        ] {
            self.case(name, &mut y, |dnn, y| dnn.activation(activation, &x, y))?;
            self.case(&format!("{name}-backward"), &mut y, |dnn, dx| {
                dnn.activation_backward(activation, &x, &other, dx)
            })?;
        }
        let mut mask = x.uninit_like::<u8>(dnn)?;
        let micros = time(dnn, || dnn.compare(Comparison::Greater, &x, &other, &mut mask))?;
        checked(dnn, &format!("wide/compare{}", self.suffix), "cudnnxx", micros, &mask)?;
        self.case("select", &mut y, |dnn, y| dnn.select(&mask, &x, &other, y))?;

        let tokens = self.indices(&[rows], words)?;
        self.case("embedding", &mut y, |dnn, y| dnn.gather(&table, 0, &tokens, y))?;
        self.case("embedding-backward", &mut dtable, |dnn, dx| {
            dnn.gather_backward(&other, 0, &tokens, dx)
        })?;
        self.case("write-rows", &mut dtable, |dnn, cache| dnn.write_rows(&x, 0, &tokens, cache))?;
        let mut largest = tokens.uninit_like::<i64>(dnn)?;
        let micros = time(dnn, || dnn.argmax(&x, 1, &mut largest))?;
        checked(dnn, &format!("wide/argmax{}", self.suffix), "cudnnxx", micros, &largest)?;

        let heads = &[1, 12, rows, 128][..];
        let [q, cos, sin, mut turned] =
            self.inputs::<bf16, 4>([heads, &[rows, 64], &[rows, 64], heads])?;
        self.case("rotary", &mut turned, |dnn, y| {
            dnn.rotate(Rotary::Halves, &q, Angles::new(&cos, &sin), y)
        })?;

        let samples = rows.div_ceil(8);
        let [logits, mut dlogits] = self.inputs::<bf16, 2>([&[samples, words]; 2])?;
        let labels = self.indices(&[samples], words)?;
        let [mut statistics, mut loss] = self.inputs::<f32, 2>([&[samples, 2], &[]])?;
        let one = Tensor::from_host(dnn, Layout::SCALAR, &[1f32])?;
        let settings = CrossEntropy::new();
        self.case("cross-entropy", &mut loss, |dnn, loss| {
            dnn.cross_entropy(
                &settings,
                &logits,
                Targets::new(&labels),
                Some(&mut statistics),
                loss,
            )
        })?;
        self.case("cross-entropy-backward", &mut dlogits, |dnn, dlogits| {
            dnn.cross_entropy_backward(
                &settings,
                &logits,
                Targets::new(&labels),
                &statistics,
                &one,
                dlogits,
            )
        })?;

        let [mut key, mut used] = [self.indices(&[2], 10)?, self.indices(&[2], 10)?];
        self.unchecked("dropout", || dnn.dropout(0.1, &x, &mut key, Some(&mut used), &mut y))?;
        self.unchecked("dropout-backward", || dnn.dropout_backward(0.1, &x, &used, &mut y))?;
        self.unchecked("uniform", || {
            dnn.random(&Distribution::uniform(0.0, 1.0), &mut key, &mut y)
        })?;
        self.unchecked("normal", || dnn.random(&Distribution::normal(0.0, 1.0), &mut key, &mut y))
    }
}
