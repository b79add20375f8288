//! One random operation of each kind.

use super::{Case, TYPES};
use crate::DataType::{self, *};
use crate::graph::{Running, Value};
use crate::layout::{Dims, stretches};
use crate::params::{
    BinaryOp, Comparison, ConvolutionMode, Direction, PoolingMode, Real, Reduction, Softmax,
    UnaryOp,
};
use crate::{Activation, Convolution, Layout, Norm, Pooling, Result, TensorSpec};

pub const UNARY: [UnaryOp; 16] = {
    use UnaryOp::*;
    [
        Identity, Abs, Neg, Reciprocal, Sqrt, Rsqrt, Exp, Log, Sin, Cos, Tan, Erf, Ceil, Floor,
        Round, Sign,
    ]
};

/// The commonest come first.
pub const BINARY: [BinaryOp; 11] = {
    use BinaryOp::*;
    [Add, Mul, Sub, Div, Min, Max, Pow, Mod, AddSquare, Atan2, Prelu]
};

/// Each activation, with `k` as its number.
pub fn activations(k: f64) -> [Activation; 16] {
    use Activation::*;
    let k = Real::new(k);
    [
        Identity,
        Relu,
        ClippedRelu(k),
        LeakyRelu(k),
        Sigmoid,
        Tanh,
        Elu(k),
        Swish(k),
        Gelu,
        GeluTanh,
        Softplus(k),
        Clamp(Real::new(-1.0), k),
        Hardsigmoid,
        Hardswish,
        Mish,
        Selu,
    ]
}

impl Case {
    /// Adds an operation, and gives its results.
    pub(super) fn operation(&mut self) -> Result<Vec<Value>> {
        let rank = self.pick(&[0, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5, 6]);
        let fresh = self.dims(rank);
        Ok(vec![match self.rng.usize(..38) {
            0..=10 => {
                let x = self.tensor(|_| true, &fresh)?;
                self.pointwise(x)?
            }
            11..=13 => self.reduction(&fresh)?,
            14..=15 => self.rearrangement(&fresh)?,
            16..=18 => self.matmul()?,
            19..=21 => self.convolution()?,
            22..=23 => self.pooling()?,
            24..=26 => return self.norm(),
            27 => return self.attention(),
            28 => self.view(&fresh)?,
            29 => self.padding(&fresh)?,
            30..=31 => self.indexed(&fresh)?,
            32 => self.rotation()?,
            33 => return self.cross_entropy(),
            34..=35 => self.resizing()?,
            36 => return self.grid_sampling(),
            _ => self.random_numbers(&fresh)?,
        }])
    }

    /// A tensor that is broadcast to `x` or that `x` is broadcast to, or a number.
    fn partner(&mut self, x: Value) -> Result<Value> {
        let full = self.dims_of(x);
        let may_grow = full.iter().product::<usize>() < 200;
        let broadcasts = self.one_in(2);
        let other = |&dim: &usize| match dim {
            1 if may_grow && self.one_in(3) => 3,
            _ if broadcasts && self.one_in(2) => 1,
            _ => dim,
        };
        let dims: Dims = full.iter().map(other).collect();
        let data_type = self.pick(&[F32, F32, F16, I32]);
        match self.rng.usize(..10) {
            0 => Ok(self.graph.push_scalar("scalar", data_type)),
            1 => Ok(self.graph.push_constant(data_type, 1.5)),
            2..=5 => self.tensor(|known| stretches(known, &full), &dims),
            _ => self.tensor(|_| false, &dims),
        }
    }

    fn pointwise(&mut self, x: Value) -> Result<Value> {
        use Comparison::*;
        let k = self.pick(&[0.25, 1.0, 1.5]);
        let activation = if self.one_in(8) { Activation::Relu } else { self.pick(&activations(k)) };
        let unary = self.pick(&UNARY);
        let choices = if self.one_in(2) { 3 } else { BINARY.len() };
        let binary = self.pick(&BINARY[..choices]);
        let comparison =
            self.pick(&[Equal, NotEqual, Greater, GreaterOrEqual, Less, LessOrEqual, And, Or]);
        let dims = self.dims_of(x);
        match self.rng.usize(..20) {
            0..=1 => self.graph.unary(unary, x),
            2..=4 => self.graph.activation(activation, x),
            5 => self
                .tensor_of(&dims)
                .and_then(|dy| self.graph.activation_backward(activation, x, dy)),
            6 => self.partner(x).and_then(|other| self.graph.compare(comparison, x, other)),
            7 => {
                let other = self.partner(x)?;
                let test = self.graph.compare(comparison, other, x)?;
                let test = if self.one_in(3) { self.graph.not(test)? } else { test };
                self.graph.select(test, x, other)
            }
            8 if !dims.is_empty() => self.graph.positions(x, self.rng.usize(..dims.len())),
            9..=10 => {
                let data_type = self.pick(&TYPES);
                self.cast(x, data_type)
            }
            11 => {
                let one = TensorSpec::new::<i64>(Layout::packed([1])?);
                let seed = self.graph.input_spec("seed", one)?;
                let offset = self.graph.input_spec("offset", one)?;
                let mask = self.graph.bernoulli(0.7, dims, seed, offset)?;
                self.graph.mul(x, mask)
            }
            12..=13 => self.partner(x).and_then(|other| self.graph.binary(binary, other, x)),
            _ => self.partner(x).and_then(|other| self.graph.binary(binary, x, other)),
        }
    }

    fn reduction(&mut self, fresh: &[usize]) -> Result<Value> {
        use Reduction::*;
        let x = self.tensor(|_| true, fresh)?;
        let dims = self.dims_of(x);
        let axes: Dims = (0..dims.len()).filter(|_| self.one_in(2)).collect();
        if let Some(&axis) = axes.first().filter(|&&axis| dims[axis] > 0 && self.one_in(4)) {
            return match self.rng.usize(..3) {
                0 => self.graph.argmax(x, axis),
                1 => self.graph.argmin(x, axis),
                _ => self.graph.softmax(&Softmax::over(axis), x),
            };
        }
        let reduction = self.pick(&[
            Sum,
            Sum,
            Product,
            Min,
            Max,
            AbsMax,
            Mean,
            Mean,
            Norm1,
            Norm2,
            ProductOfNonZeros,
        ]);
        self.graph.reduce(
            if dims.contains(&0) && reduction.neutral().is_none() { Sum } else { reduction },
            x,
            axes,
        )
    }

    fn rearrangement(&mut self, fresh: &[usize]) -> Result<Value> {
        let x = self.tensor(|_| true, fresh)?;
        let mut dims = self.dims_of(x);
        if dims.is_empty() || dims.iter().product::<usize>() > 20_000 || self.one_in(2) {
            self.rng.shuffle(&mut dims);
            match dims.pop() {
                Some(last) if !dims.is_empty() && self.one_in(2) => dims[0] *= last,
                Some(last) if dims.len() < 5 && last % 2 == 0 => dims.extend([last / 2, 2]),
                last => dims.push(last.unwrap_or(1)),
            }
            return self.graph.reshape(x, dims);
        }
        let axis = self.rng.usize(..dims.len());
        let mut parts = vec![x];
        for _ in 0..self.rng.usize(..3) {
            dims[axis] = if self.one_in(2) { self.size().min(8) } else { self.dims_of(x)[axis] };
            let part = self.tensor_of(&dims)?;
            parts.push(self.cast(part, self.graph.data_type(x)?)?);
        }
        self.rng.shuffle(&mut parts);
        self.graph.concat(&parts, axis)
    }

    fn factors(&mut self, a: Value, other: &[usize]) -> Result<[Value; 2]> {
        let data_type = match self.graph.data_type(a)? {
            own if self.one_in(2) => own,
            _ => self.data_type(),
        };
        let second = if data_type.is_fp8() { self.pick(&[F8E4M3, F8E5M2]) } else { data_type };
        let b = if self.one_in(4) { self.tensor_of(other)? } else { self.input(second, other)? };
        Ok([self.cast(a, data_type)?, self.cast(b, second)?])
    }

    /// Often what a model would put after a product whose features are along `axis`.
    fn epilogue(&mut self, mut y: Value, data_type: DataType, axis: usize) -> Result<Value> {
        let dims = self.dims_of(y);
        let mut addends = [dims.clone(), Dims::from_elem(1, dims.len())];
        addends[1][axis] = dims[axis];
        self.rng.shuffle(&mut addends);
        for addend in addends {
            if self.one_in(2) {
                let addend = self.input(data_type, &addend)?;
                y = self.graph.add(y, addend)?;
            }
        }
        if self.one_in(3) { self.graph.relu(y) } else { Ok(y) }
    }

    fn matmul(&mut self) -> Result<Value> {
        let rank = self.pick(&[2, 2, 3, 3, 4, 5]);
        let fresh = self.dims(rank);
        let a = self.tensor(|dims| dims.len() >= 2, &fresh)?;
        let mut dims = self.dims_of(a);
        let length: usize = dims.iter().product();
        let last = dims.len() - 1;
        dims[last - 1] = dims[last];
        dims[last] = self.size().min(if length > 6000 { 3 } else { 64 });
        for dim in &mut dims[..last - 1] {
            *dim = if *dim == 1 && length < 500 {
                self.pick(&[1, 2])
            } else {
                self.pick(&[*dim, *dim, 1])
            };
        }
        let [a, b] = self.factors(a, &dims)?;
        let y = self.graph.matmul(a, b)?;
        self.epilogue(y, self.graph.data_type(a)?, last)
    }

    /// A tensor with a batch, channels and spatial dims that are not empty.
    pub(super) fn image(&mut self) -> Result<Value> {
        let mut fresh =
            Dims::from_slice(&[self.pick(&[1, 1, 2, 3]), self.pick(&[1, 3, 4, 8, 16, 16, 32])]);
        let rank = self.pick(&[1, 2, 2, 2, 3]);
        let is_pixel = self.one_in(10);
        fresh.extend(
            (0..rank).map(|_| if is_pixel { 1 } else { self.rng.usize(1..[40, 10, 5][rank - 1]) }),
        );
        self.tensor(
            |dims| {
                (3..=5).contains(&dims.len())
                    && !dims[1..].contains(&0)
                    && dims.iter().product::<usize>() < 8000
            },
            &fresh,
        )
    }

    fn convolution(&mut self) -> Result<Value> {
        let x = self.image()?;
        let dims = self.dims_of(x);
        let is_plain = self.one_in(2);
        let mut each = |choices: &[usize]| {
            dims[2..]
                .iter()
                .map(|_| if is_plain { choices[0] } else { self.pick(choices) })
                .collect::<Dims>()
        };
        let [before, uneven, stride, dilation] =
            [each(&[0, 0, 1, 2]), each(&[0, 1]), each(&[1, 1, 2, 3]), each(&[1, 1, 1, 2])];
        let after = if self.one_in(5) { uneven } else { before.clone() };
        let groups =
            self.pick(&[1, 1, 1, 1, dims[1], if dims[1].is_multiple_of(2) { 2 } else { 1 }]);
        let mode = self.pick(&[
            ConvolutionMode::CrossCorrelation,
            ConvolutionMode::CrossCorrelation,
            ConvolutionMode::Convolution,
        ]);
        let conv = Convolution::new()
            .asymmetric_padding(&before, &after)
            .stride(stride)
            .dilation(&dilation)
            .groups(groups)
            .mode(mode);
        let filters = if groups > 2 { self.pick(&[1, 1, 2]) } else { self.pick(&[1, 3, 4, 8, 16]) };
        let mut w = Dims::from_slice(&[groups * filters, dims[1] / groups]);
        for axis in 0..before.len() {
            w.push(
                self.rng
                    .usize(1..=3)
                    .min((dims[2 + axis] + before[axis] + after[axis] - 1) / dilation[axis] + 1),
            );
        }
        let y = conv.output_layout(&Layout::packed(&dims)?, &Layout::packed(&w)?)?;
        let direction = self.pick(&[
            Direction::Forward,
            Direction::Forward,
            Direction::BackwardData,
            Direction::BackwardFilter,
        ]);
        let first =
            if direction == Direction::BackwardData { self.tensor_of(y.dims())? } else { x };
        let [a, b] = self
            .factors(first, if direction == Direction::BackwardFilter { y.dims() } else { &w })?;
        let result = match direction {
            Direction::Forward => self.graph.conv(&conv, a, b),
            Direction::BackwardData => self.graph.conv_backward_data(&conv, a, b, dims),
            Direction::BackwardFilter => return self.graph.conv_backward_filter(&conv, a, b, w),
        }?;
        self.epilogue(result, self.graph.data_type(a)?, 1)
    }

    fn pooling(&mut self) -> Result<Value> {
        use PoolingMode::*;
        let x = self.image()?;
        let dims = self.dims_of(x);
        let is_global = self.one_in(6) && dims[2..].iter().product::<usize>() < 128;
        let size: Dims = dims[2..]
            .iter()
            .map(|&dim| if is_global { dim } else { self.pick(&[1, 2, 2, 3, 3, 5]).min(dim) })
            .collect();
        let mut padding = || {
            size.iter()
                .map(|&size| if self.one_in(2) { self.rng.usize(..size.min(3)) } else { 0 })
                .collect::<Dims>()
        };
        let [before, after] = [padding(), padding()];
        let stride: Dims = size.iter().map(|_| self.rng.usize(1..4)).collect();
        let dilation: Dims = size
            .iter()
            .zip(&dims[2..])
            .map(|(size, &dim)| if 2 * size <= dim + 1 { self.pick(&[1, 1, 2]) } else { 1 })
            .collect();
        let mode = self.pick(&[Max, MaxDeterministic, Average, AverageExcludingPadding]);
        let plain = Pooling::new(mode, &size).stride(&stride).padding(&before);
        let pooling = match self.rng.usize(..4) {
            0 => Pooling::adaptive(
                mode,
                stride.iter().map(|_| self.pick(&[1, 1, 2, 3, 7])).collect::<Dims>(),
            ),
            1 => {
                plain.asymmetric_padding(before, after).dilation(dilation).ceil_mode(self.one_in(2))
            }
            _ => plain,
        };
        let pooled = pooling.output_layout(&Layout::packed(&dims)?)?;
        match self.rng.usize(..7) {
            0 if dims.len() == 4 => self.graph.upsample(x),
            4 if !pooling.averages() => {
                let (y, positions) = self.graph.max_pool_with_positions(&pooling, x)?;
                self.output(positions, I32)?;
                if self.one_in(2) {
                    Ok(y)
                } else {
                    self.graph.max_pool_backward_at(&pooling, positions, y, dims)
                }
            }
            1 | 3 if pooling.is_adaptive => self.graph.pool(&pooling, x),
            1 if !pooling.averages() => {
                self.graph.max_pool_with_indices(&pooling, x).map(|(y, _)| y)
            }
            2 => self
                .tensor_of(pooled.dims())
                .and_then(|dy| self.graph.pool_backward(&pooling, x, dy)),
            3 => {
                let dy = self.tensor_of(pooled.dims())?;
                if pooling.averages() {
                    return self.graph.average_pool_backward(&pooling, dy, dims);
                }
                let (dx, indices) = self.graph.max_pool_backward(&pooling, dy, dims)?;
                let places = (0..pooled.len())
                    .map(|_| self.rng.usize(..size.iter().product::<usize>()) as f64);
                self.fixed.insert(indices.0.index, places.collect());
                Ok(dx)
            }
            _ => self.graph.pool(&pooling, x),
        }
    }

    fn norm(&mut self) -> Result<Vec<Value>> {
        let rank = self.rng.usize(1..6);
        let fresh = self.dims(rank);
        let x = self.tensor(|dims| !dims.is_empty(), &fresh)?;
        let layout = *self.graph.layout(x)?;
        let over = self.rng.usize(1..=layout.rank());
        let channels = layout.dims().get(1).copied().unwrap_or(1);
        let groups = self.pick(&[1, 2, 4, channels.max(1)]);
        let grouped = Norm::group(if channels.is_multiple_of(groups) { groups } else { 1 });
        let norms = [Norm::layer(over), Norm::rms(over), Norm::batch(), grouped, Norm::instance()];
        let norm = self.pick(&norms[..[2, 4, 5][layout.rank().min(3) - 1]]);
        let parameters = norm.parameter_layout(&layout)?;
        let statistics = norm.statistics_layout(&layout)?;
        let scale = self.tensor_of(parameters.dims())?;
        let bias = self.tensor(|_| false, parameters.dims())?;
        if norm == Norm::batch() && layout.len() > statistics.len() && self.one_in(2) {
            let mean = self.tensor(|_| false, statistics.dims())?;
            let signed = self.tensor(|_| false, statistics.dims())?;
            let running = Running { mean, variance: self.graph.unary(UnaryOp::Abs, signed)? };
            if self.one_in(2) {
                return Ok(vec![self.graph.batch_norm_inference(
                    &norm,
                    x,
                    (scale, bias),
                    running,
                )?]);
            }
            let momentum = self.graph.push_scalar("momentum", self.graph.data_type(x)?.computed());
            let (normalized, next) =
                self.graph.batch_norm_training(&norm, x, (scale, bias), running, momentum)?;
            return Ok(vec![next.mean, next.variance, normalized.inv_std, normalized.y]);
        }
        let bias = (!self.one_in(3)).then_some(bias);
        let scale = (!self.one_in(4)).then_some(scale);
        let normalized = self.graph.norm(&norm, x, scale, bias)?;
        if !self.one_in(3) {
            return Ok(normalized
                .mean
                .into_iter()
                .chain([normalized.inv_std, normalized.y])
                .collect());
        }
        let saved_as = self.pick(&[F32, F32, F16]);
        let mean = normalized.mean.map(|mean| self.cast(mean, saved_as)).transpose()?;
        let mut dy = self.tensor_of(layout.dims())?;
        if self.one_in(3) {
            let again = self.graph.norm_again(&norm, x, scale, bias, (mean, normalized.inv_std))?;
            dy = self.graph.activation_backward(Activation::SILU, again, dy)?;
        }
        let gradients =
            self.graph.norm_backward(&norm, x, scale, (mean, normalized.inv_std), dy)?;
        Ok(vec![gradients.dbias, gradients.dscale, gradients.dx])
    }
}
