//! Layers that allocate their results, and take their weights in the order that they ask for them.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use cudnnxx::ops::{Affine, NormFusion, Statistics};
use cudnnxx::params::{BinaryOp, Interpolation, Resize, linear_output_layout};
use cudnnxx::{
    Activation, AsTensor, Convolution, Cudnn, Element, Epilogue, Float, Layout, Norm, Pooling,
    Tensor,
};

use crate::measure::{checksum, period};

pub type Model = fn(&Net<'_>) -> Result<Results>;

type Checksum = dyn Fn(&Cudnn) -> Result<[f32; 2]>;

/// The tensors of a model that are held against PyTorch's.
#[derive(Default)]
pub struct Results(Vec<Box<Checksum>>);

impl Results {
    pub fn of<T: Element>(tensor: Tensor<T>) -> Self {
        Self::default().and(tensor)
    }

    pub fn and<T: Element>(mut self, tensor: Tensor<T>) -> Self {
        self.0.push(Box::new(move |dnn| checksum(dnn, &tensor)));
        self
    }

    pub fn checksum(&self, dnn: &Cudnn) -> Result<Vec<f32>> {
        Ok(self.0.iter().map(|checksum| checksum(dnn)).collect::<Result<Vec<_>>>()?.concat())
    }
}

/// A model's weights, inputs and other state, which its first run makes.
#[derive(Default)]
pub struct State {
    kept: RefCell<Vec<Rc<dyn Any>>>,
    making: Cell<Duration>,
}

impl State {
    pub fn run(&self, dnn: &Cudnn, model: Model) -> Result<Results> {
        model(&Net { dnn, state: self, next: Cell::new(0) })
    }

    /// The time spent making it.
    pub fn making(&self) -> Duration {
        self.making.get()
    }
}

pub struct Net<'a> {
    pub dnn: &'a Cudnn,
    state: &'a State,
    next: Cell<usize>,
}

/// The bound of uniform weights that keep the variance of a sum of so many terms.
pub fn bound(terms: usize) -> f64 {
    (3.0 / terms as f64).sqrt()
}

/// What a layer is given: any tensor or view.
pub type In<'a, T> = &'a dyn AsTensor<T>;

impl Net<'_> {
    /// The next piece of state. `make` gets its number, as a seed.
    pub fn keep<S: 'static>(&self, make: impl FnOnce(usize) -> Result<S>) -> Result<Rc<S>> {
        let position = self.next.replace(self.next.get() + 1);
        let mut kept = self.state.kept.borrow_mut();
        if position == kept.len() {
            let start = Instant::now();
            kept.push(Rc::new(make(position + 1)?));
            self.state.making.set(self.state.making() + start.elapsed());
        }
        kept[position].clone().downcast().map_err(|_| anyhow!("the model has changed"))
    }

    /// A pattern, in the order of memory, that is within `range` of `centre`.
    pub fn filled<T: Float>(
        &self,
        layout: Layout,
        seed: usize,
        centre: f64,
        range: f64,
    ) -> Result<Tensor<T>> {
        let period: Vec<_> = period(seed).map(|x| T::from_f64(centre + range * x)).collect();
        let host = period.repeat(layout.len().div_ceil(period.len()));
        Ok(Tensor::from_host(self.dnn, layout, &host[..layout.len()])?)
    }

    pub fn constant<T: Float>(
        &self,
        layout: Layout,
        centre: f64,
        range: f64,
    ) -> Result<Rc<Tensor<T>>> {
        self.keep(|seed| self.filled(layout, seed, centre, range))
    }

    pub fn vector<T: Float>(&self, len: usize, centre: f64) -> Result<Rc<Tensor<T>>> {
        self.constant(Layout::packed([len])?, centre, 0.1)
    }

    /// A matrix of `[outputs, inputs]`, or a filter.
    pub fn weights<T: Float>(&self, dims: &[usize]) -> Result<Rc<Tensor<T>>> {
        self.constant(Layout::channels_last(dims)?, 0.0, bound(dims[1..].iter().product()))
    }

    pub fn image<T: Float>(&self, dims: &[usize]) -> Result<Rc<Tensor<T>>> {
        self.constant(Layout::channels_last(dims)?, 0.0, 1.0)
    }

    /// Class indices, spread over all the classes.
    pub fn classes(&self, count: usize, classes: usize) -> Result<Rc<Tensor<i32>>> {
        self.keep(|_| {
            let host: Vec<_> = (0..count).map(|at| (at * 7919 % classes) as i32).collect();
            Ok(Tensor::from_host(self.dnn, Layout::packed([count])?, &host)?)
        })
    }

    /// A new tensor, which `write` fills.
    pub fn make<T: Element>(
        &self,
        layout: Layout,
        write: impl FnOnce(&mut Tensor<T>) -> cudnnxx::Result<()>,
    ) -> Result<Tensor<T>> {
        let mut y = Tensor::uninit(self.dnn, layout.like(layout.dims())?)?;
        write(&mut y)?;
        Ok(y)
    }

    pub fn activation<T: Float>(&self, activation: Activation, x: In<'_, T>) -> Result<Tensor<T>> {
        self.make(*x.layout(), |y| self.dnn.activation(activation, x, y))
    }

    /// `b` is broadcast to `a`.
    pub fn binary<T: Float>(&self, op: BinaryOp, a: In<'_, T>, b: In<'_, T>) -> Result<Tensor<T>> {
        self.make(*a.layout(), |y| self.dnn.binary(op, a, b, y))
    }

    pub fn cast<T: Element, U: Element>(&self, x: In<'_, T>) -> Result<Tensor<U>> {
        self.make(*x.layout(), |y| self.dnn.copy(x, y))
    }

    /// With a bias, and then `after`.
    pub fn conv<T: Float>(
        &self,
        x: In<'_, T>,
        layer: Conv,
        after: Epilogue<'_, T>,
    ) -> Result<Tensor<T>> {
        let (conv, filter) = layer.on(x.layout());
        let w = self.weights::<T>(&filter)?;
        let bias = self.vector::<T>(layer.channels, 0.0)?;
        let layout = conv.output_layout(x.layout(), w.layout())?;
        self.make(layout, |y| self.dnn.conv_fused(&conv, x, &*w, &after.bias(&*bias), y))
    }

    /// With a bias, and then `after`.
    pub fn linear<T: Float>(
        &self,
        x: In<'_, T>,
        outputs: usize,
        after: Epilogue<'_, T>,
    ) -> Result<Tensor<T>> {
        let w = self.weights::<T>(&[outputs, last(x)])?;
        let bias = self.vector::<T>(outputs, 0.0)?;
        self.product(x, &*w, after.bias(&*bias))
    }

    pub fn product<T: Float>(
        &self,
        x: In<'_, T>,
        w: In<'_, T>,
        after: Epilogue<'_, T>,
    ) -> Result<Tensor<T>> {
        self.make(linear_output_layout(x.layout(), w.layout())?, |y| {
            self.dnn.linear(x, w, &after, y)
        })
    }

    /// With a scale and a bias, and then `activation`.
    pub fn norm<T: Float>(
        &self,
        norm: Norm,
        x: In<'_, T>,
        activation: Activation,
    ) -> Result<Tensor<T>> {
        let len = norm.parameter_layout(x.layout())?.len();
        let scale = self.vector::<T>(len, 1.0)?;
        let bias = self.vector::<T>(len, 0.0)?;
        let affine = Affine::new(&*scale, &*bias);
        self.make(*x.layout(), |y| {
            let fusion = NormFusion::new().activation(activation);
            self.dnn.norm_fused(&norm.epsilon(1e-5), x, affine, fusion, Statistics::none(), y)
        })
    }

    pub fn layer_norm<T: Float>(&self, x: In<'_, T>) -> Result<Tensor<T>> {
        self.norm(Norm::layer(1), x, Activation::Identity)
    }

    pub fn pool<T: Float>(&self, pooling: &Pooling, x: In<'_, T>) -> Result<Tensor<T>> {
        self.make(pooling.output_layout(x.layout())?, |y| self.dnn.pool(pooling, x, y))
    }

    /// The mean of each channel, as an image of one pixel.
    pub fn mean<T: Float>(&self, x: In<'_, T>) -> Result<Tensor<T>> {
        self.pool(&Pooling::average(&x.layout().dims()[2..]), x)
    }

    /// Twice the size, by the nearest pixel.
    pub fn upsample<T: Float>(&self, x: In<'_, T>) -> Result<Tensor<T>> {
        let resize = Resize::by(Interpolation::Nearest, vec![2.0; x.layout().rank() - 2]);
        self.make(resize.output_layout(x.layout())?, |y| self.dnn.resize(&resize, x, y))
    }
}

pub fn last<T: Element>(x: In<'_, T>) -> usize {
    x.layout().dims()[x.layout().rank() - 1]
}

/// An epilogue of an activation alone.
pub fn then<'a, T: Element>(activation: Activation) -> Epilogue<'a, T> {
    Epilogue::new().activation(activation)
}

/// A convolution to so many channels. A window of an odd size is padded by half of it.
#[derive(Clone, Copy)]
pub struct Conv {
    pub channels: usize,
    size: usize,
    stride: usize,
    groups: usize,
}

impl Conv {
    pub fn new(channels: usize, size: usize) -> Self {
        Self { channels, size, stride: 1, groups: 1 }
    }

    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    pub fn depthwise(self) -> Self {
        Self { groups: self.channels, ..self }
    }

    /// Its parameters and the dims of its filter.
    pub fn on(self, x: &Layout) -> (Convolution, Vec<usize>) {
        let each = |number| vec![number; x.rank() - 2];
        let padding = self.size % 2 * (self.size / 2);
        let conv =
            Convolution::new().stride(each(self.stride)).padding(each(padding)).groups(self.groups);
        (conv, [vec![self.channels, x.dims()[1] / self.groups], each(self.size)].concat())
    }
}
