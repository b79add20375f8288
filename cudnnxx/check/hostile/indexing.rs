//! Random operations that move elements, take indices or draw numbers.

use super::Case;
use crate::DataType::{self, *};
use crate::graph::{Pass, Value};
use crate::layout::Dims;
use crate::params::{
    CrossEntropy, Distribution, GridSampling, Interpolation, LossReduction, Outside, Padding,
    PaddingMode, Resize, Rotary, UnaryOp, gather_output_layout,
};
use crate::{Layout, Result, TensorSpec};

const INTERPOLATIONS: [Interpolation; 5] = [
    Interpolation::Nearest,
    Interpolation::NearestExact,
    Interpolation::Linear,
    Interpolation::Linear,
    Interpolation::Cubic,
];

impl Case {
    /// An input whose elements are what `number` gives.
    fn input_of(
        &mut self,
        data_type: DataType,
        dims: &[usize],
        number: impl Fn(&mut Self) -> f64,
    ) -> Result<Value> {
        let spec = self.spec(data_type, dims, false)?;
        let value = self.graph.push_input("given", spec);
        let numbers = (0..spec.layout.len()).map(|_| number(self)).collect();
        self.fixed.insert(value.index, numbers);
        Ok(value)
    }

    /// Indices into a dim of `extent`. With `strays`, some are negative or far outside it.
    fn indices(&mut self, dims: &[usize], extent: usize, strays: bool) -> Result<Value> {
        let data_type = self.pick(&[I32, I64, I64, U32]);
        let last = extent as f64;
        self.input_of(data_type, dims, |case| match strays && case.one_in(5) {
            true => case.pick(&[-1.0, -100.0, -last, -last - 1.0, last, 2e9, 5e9, -5e9]),
            false => case.rng.usize(..extent.max(1)) as f64,
        })
    }

    fn pass(&mut self) -> Pass {
        self.pick(&[Pass::Forward, Pass::Forward, Pass::Backward])
    }

    fn small_tensor(&mut self, fresh: &[usize]) -> Result<Value> {
        self.tensor(|dims| dims.iter().product::<usize>() < 8000, fresh)
    }

    pub(super) fn view(&mut self, fresh: &[usize]) -> Result<Value> {
        let x = self.small_tensor(fresh)?;
        let mut dims = self.dims_of(x);
        let axis = self.rng.usize(..dims.len().max(1));
        match self.rng.usize(..4) {
            0 => {
                let mut axes: Dims = (0..dims.len()).collect();
                self.rng.shuffle(&mut axes);
                self.graph.permute(x, axes)
            }
            1 | 2 if !dims.is_empty() => {
                let start = self.rng.usize(..=dims[axis] / 2);
                let end = self.rng.usize(dims[axis].div_ceil(2).max(start)..=dims[axis]);
                self.graph.narrow(x, axis, start..end)
            }
            _ => {
                dims.iter_mut().filter(|dim| **dim == 1).take(2).for_each(|dim| *dim = 3);
                dims.insert_many(0, (dims.len() < 6).then_some(2));
                self.graph.broadcast_to(x, dims)
            }
        }
    }

    pub(super) fn padding(&mut self, fresh: &[usize]) -> Result<Value> {
        use PaddingMode::*;
        let x = self.small_tensor(fresh)?;
        let dims = self.dims_of(x);
        let constant = Constant(self.pick(&[0.0, 1.5, f64::NEG_INFINITY]).into());
        let mode =
            if dims.contains(&0) { constant } else { self.pick(&[constant, Reflect, Edge, Wrap]) };
        let sides: Vec<_> = (0..self.rng.usize(..=dims.len().min(3)))
            .map(|_| [0; 2].map(|_| self.pick(&[0, 1, 1, 2, 5])))
            .collect();
        let padding = Padding::new(mode, sides);
        let y = padding.output_layout(&Layout::packed(dims)?)?;
        match self.pass() {
            _ if y.len() > 200_000 => self.graph.unary(UnaryOp::Neg, x),
            Pass::Forward => self.graph.pad(&padding, x),
            Pass::Backward => {
                self.tensor_of(y.dims()).and_then(|dy| self.graph.pad_backward(&padding, dy))
            }
        }
    }

    pub(super) fn indexed(&mut self, fresh: &[usize]) -> Result<Value> {
        let x = self.tensor(
            |dims| (1..6).contains(&dims.len()),
            if (1..6).contains(&fresh.len()) { fresh } else { &[9, 24] },
        )?;
        let mut dims = self.dims_of(x);
        let axis = self.rng.usize(..dims.len());
        let is_large = dims.iter().product::<usize>() / dims[axis].max(1) > 2000;
        let own =
            self.pick(&[&[][..], &[1], &[0], &[5], &[33], &[2, 3]][..if is_large { 3 } else { 6 }]);
        let indices = self.indices(own, dims[axis], true)?;
        match self.rng.usize(..8) {
            0..=2 => self.graph.gather(x, axis, indices),
            3..=4 => {
                let y = gather_output_layout(&Layout::packed(&dims)?, axis, &Layout::packed(own)?)?;
                let dy = self.tensor_of(y.dims())?;
                self.graph.gather_backward(dy, axis, indices, dims)
            }
            5 => self.graph.count_outside(indices, 0..dims[axis] as i64),
            _ => {
                let mut positions = Dims::from_slice(&[dims[axis]]);
                positions.insert_many(0, (axis > 0 && self.one_in(2)).then_some(dims[0]));
                dims[axis] = 4 * dims[axis].min(2000) + 1;
                let positions = self.indices(&positions, dims[axis], true)?;
                let data_type = self.data_type();
                let spec = self.spec(data_type, &dims, false)?;
                let cache = self.graph.push_input("cache", spec);
                let written = self.graph.push_rows(cache, axis, positions, x)?;
                // The old contents stay readable.
                let seen = self.pick(&[written, written, cache]);
                self.graph.unary(UnaryOp::Neg, seen)
            }
        }
    }

    pub(super) fn rotation(&mut self) -> Result<Value> {
        let fresh = [
            self.pick(&[1, 2]),
            self.pick(&[1, 3]),
            self.size().min(9),
            self.pick(&[2, 7, 16, 64]),
        ];
        let x = self.tensor(|dims| dims.len() == 4 && dims[3] > 1, &fresh)?;
        let dims = self.dims_of(x);
        let rows = dims[2] + self.pick(&[1, 5]);
        let mut table =
            Dims::from_slice(&[rows, self.pick(&[dims[3] / 2, dims[3] / 2, dims[3].div_ceil(4)])]);
        let sequences = self.pick(&[1, dims[0]]);
        let positions =
            self.one_in(2).then(|| self.indices(&[sequences, dims[2]], rows, true)).transpose()?;
        table.insert_many(0, (positions.is_none() && self.one_in(3)).then_some(sequences));
        let [cos, sin] = [self.tensor(|_| false, &table)?, self.tensor(|_| false, &table)?];
        let rotary = self.pick(&[Rotary::Halves, Rotary::Interleaved]);
        let pass = self.pass();
        self.graph.push_rotation(rotary, pass, [x, cos, sin], positions)
    }

    pub(super) fn cross_entropy(&mut self) -> Result<Vec<Value>> {
        let has_classes = |dims: &[usize]| {
            dims.get(CrossEntropy::class_axis(dims.len())).is_some_and(|&classes| classes > 0)
        };
        let rank = self.pick(&[1, 2, 2, 2, 4]);
        let fresh = self.dims(rank);
        let logits =
            self.tensor(has_classes, if has_classes(&fresh) { &fresh } else { &[3, 5] })?;
        let layout = *self.graph.layout(logits)?;
        let classes = layout.dims()[CrossEntropy::class_axis(layout.rank())];
        let reduction = self.pick(&[LossReduction::None, LossReduction::Sum, LossReduction::Mean]);
        let loss = CrossEntropy::new()
            .reduction(reduction)
            .ignore_index(self.pick(&[-100, 0, 1]))
            .label_smoothing(self.pick(&[0.0, 0.0, 0.1, 1.0]));
        let strays = self.one_in(6);
        let targets = self.indices(loss.targets_layout(&layout)?.dims(), classes, strays)?;
        let weights = self
            .one_in(2)
            .then(|| self.input_of(self.usual, &[classes], |case| case.rng.f64() + 0.1))
            .transpose()?;
        let results = self.graph.cross_entropy(&loss, logits, targets, weights)?;
        if self.one_in(2) {
            return Ok(vec![results.statistics, results.loss]);
        }
        let dloss = self.tensor_of(&self.dims_of(results.loss))?;
        Ok(vec![
            results.loss,
            self.graph.cross_entropy_backward(
                &loss,
                logits,
                targets,
                weights,
                results.statistics,
                dloss,
            )?,
        ])
    }

    pub(super) fn resizing(&mut self) -> Result<Value> {
        let x = self.image()?;
        let layout = *self.graph.layout(x)?;
        let interpolation = self.pick(&INTERPOLATIONS);
        let spatial = &layout.dims()[2..];
        let scales: Vec<_> = spatial
            .iter()
            .map(|_| {
                self.pick(
                    &[0.3, 0.5, 0.6, 1.0, 1.7, 2.0, 2.0][..if layout.len() > 2000 { 4 } else { 7 }],
                )
            })
            .collect();
        let sizes: Dims = spatial
            .iter()
            .zip(&scales)
            .map(|(&dim, scale)| (dim as f64 * scale) as usize + self.rng.usize(..2))
            .collect();
        let resize = if self.one_in(2) {
            Resize::by(interpolation, scales)
        } else {
            Resize::to(interpolation, sizes)
        };
        let resize = resize.align_corners(self.one_in(3));
        match self.pass() {
            Pass::Forward => self.graph.resize(&resize, x),
            Pass::Backward => {
                let dy = self.tensor_of(resize.output_layout(&layout)?.dims())?;
                self.graph.resize_backward(&resize, dy, layout.dims())
            }
        }
    }

    pub(super) fn grid_sampling(&mut self) -> Result<Vec<Value>> {
        let x = self.image()?;
        let layout = *self.graph.layout(x)?;
        let rank = layout.rank() - 2;
        let most = if layout.dims()[0] * layout.dims()[1] > 100 { 1 } else { [20, 5, 2][rank - 1] };
        let points = (0..rank).map(|_| self.size().min(most));
        let dims: Dims = [layout.dims()[0]].into_iter().chain(points).chain([rank]).collect();
        let grid = self.tensor(|_| false, &dims)?;
        let outside = self.pick(&[Outside::Zeros, Outside::Border, Outside::Reflection]);
        let sampling = GridSampling::new(self.pick(&INTERPOLATIONS))
            .outside(outside)
            .align_corners(self.one_in(2));
        let y = self.graph.sample_grid(&sampling, x, grid)?;
        if self.pass() == Pass::Forward {
            return Ok(vec![y]);
        }
        let dy = self.tensor_of(&self.dims_of(y))?;
        let gradients = self.graph.sample_grid_backward(&sampling, x, grid, dy)?;
        Ok(vec![gradients.dgrid, gradients.dx])
    }

    pub(super) fn random_numbers(&mut self, fresh: &[usize]) -> Result<Value> {
        let key = self.graph.push_input("key", TensorSpec::of(I64, Layout::packed([2])?));
        let distribution = self.pick(&[
            Distribution::uniform(-1.0, 3.0),
            Distribution::normal(0.5, 2.0),
            Distribution::bernoulli(0.25),
        ]);
        let probability = self.pick(&[0.0, 0.1, 0.5, 1.0]);
        let numbers = match self.one_in(2) {
            true => self.graph.push_draw(&distribution, self.usual, Layout::packed(fresh)?, key),
            false => {
                self.tensor(|_| true, fresh).and_then(|x| self.graph.dropout(probability, x, key))
            }
        };
        let next = self.graph.next_key(key)?;
        self.graph.push_update(key, next).and(numbers)
    }
}
