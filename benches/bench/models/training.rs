//! What the two training steps share: `f32` parameters, their optimizers, and layers with a backward pass.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use cudnnxx::ops::{
    Affine, FusedNormGradients, LinearGradients, NormFusion, Saved, Statistics, Targets,
};
use cudnnxx::params::BinaryOp::{Add, Div, Mul};
use cudnnxx::params::{BinaryOp, CrossEntropy, UnaryOp};
use cudnnxx::{Activation, Destination, Epilogue, Float, Layout, Norm, Tensor, bf16};

use super::net::{In, Net, bound, last};

/// The type of activations and their gradients.
pub type Half = bf16;

pub struct Parameter {
    pub value: RefCell<Tensor<f32>>,
    /// The optimizer's averages.
    moments: RefCell<Vec<Tensor<f32>>>,
}

pub struct Trainer<'a> {
    pub net: &'a Net<'a>,
    /// Each of [`NUMBERS`], on the device.
    numbers: Rc<Vec<Tensor<f32>>>,
    /// For AdamW, what each average is multiplied by to correct its bias.
    corrections: Option<[Tensor<f32>; 2]>,
}

const RATE: f32 = 1e-3;
const NUMBERS: [f32; 8] = [1.0, -RATE, 0.9, 0.1, 0.999, 0.001, 1e-8, 1.0 - RATE * 0.01];

impl<'a> Trainer<'a> {
    /// SGD with momentum.
    pub fn sgd(net: &'a Net<'a>) -> Result<Self> {
        let upload = |number| Ok(Tensor::from_host(net.dnn, Layout::packed([1])?, &[number])?);
        let numbers = net.keep(|_| NUMBERS.into_iter().map(upload).collect::<Result<Vec<_>>>())?;
        Ok(Self { net, numbers, corrections: None })
    }

    /// AdamW. Each correction comes from the same average of ones.
    pub fn adamw(net: &'a Net<'a>) -> Result<Self> {
        let this = Self::sgd(net)?;
        let zero = || net.filled::<f32>(Layout::packed([1])?, 0, 0.0, 0.0);
        let averages = net.keep(|_| Ok(RefCell::new([zero()?, zero()?])))?;
        let [first, second] = &mut *averages.borrow_mut();
        let one = this.number(1.0);
        this.average(first, one, [0.9, 0.1])?;
        this.average(second, one, [0.999, 0.001])?;
        let corrections = Some([net.binary(Div, one, first)?, net.binary(Div, one, second)?]);
        Ok(Self { corrections, ..this })
    }

    fn number(&self, number: f32) -> &Tensor<f32> {
        &self.numbers[NUMBERS.iter().position(|&known| known == number).expect("it is in NUMBERS")]
    }

    fn with(&self, op: BinaryOp, x: In<'_, f32>, number: f32) -> Result<Tensor<f32>> {
        self.net.binary(op, x, self.number(number))
    }

    fn average(
        &self,
        average: &mut Tensor<f32>,
        x: In<'_, f32>,
        [old, new]: [f32; 2],
    ) -> Result<()> {
        let kept = self.with(Mul, average, old)?;
        Ok(self.net.dnn.binary(Add, &kept, &self.with(Mul, x, new)?, average)?)
    }

    pub fn parameter(&self, dims: &[usize], centre: f64, range: f64) -> Result<Rc<Parameter>> {
        let layout = Layout::channels_last(dims)?;
        self.net.keep(|seed| {
            let zeros = |_| self.net.filled(layout, seed, 0.0, 0.0);
            let moments = (0..1 + usize::from(self.corrections.is_some())).map(zeros);
            Ok(Parameter {
                value: self.net.filled(layout, seed, centre, range)?.into(),
                moments: moments.collect::<Result<Vec<_>>>()?.into(),
            })
        })
    }

    /// A matrix or a filter, and its copy for this step.
    pub fn weights(&self, dims: &[usize]) -> Result<(Rc<Parameter>, Tensor<Half>)> {
        let parameter = self.parameter(dims, 0.0, bound(dims[1..].iter().product()))?;
        let copy = self.net.cast(&*parameter.value.borrow())?;
        Ok((parameter, copy))
    }

    /// Moves `parameter` against its gradient.
    pub fn update(&self, parameter: &Parameter, gradient: &Tensor<f32>) -> Result<()> {
        let net = self.net;
        let value = &mut *parameter.value.borrow_mut();
        let moments = &mut *parameter.moments.borrow_mut();
        let Some([first, second]) = &self.corrections else {
            let kept = self.with(Mul, &moments[0], 0.9)?;
            net.dnn.binary(Add, &kept, gradient, &mut moments[0])?;
            return Ok(net.dnn.binary(
                Mul,
                &moments[0],
                self.number(-RATE),
                &mut Destination::add_to(value),
            )?);
        };
        self.average(&mut moments[0], gradient, [0.9, 0.1])?;
        self.average(&mut moments[1], &net.binary(Mul, gradient, gradient)?, [0.999, 0.001])?;
        let mut step = net.binary(Mul, &moments[1], second)?;
        step = net.make(*step.layout(), |y| net.dnn.unary(UnaryOp::Sqrt, &step, y))?;
        step = self.with(Add, &step, 1e-8)?;
        step = net.binary(Div, &net.binary(Mul, &moments[0], first)?, &step)?;
        step = self.with(Mul, &step, -RATE)?;
        Ok(net.dnn.binary(Add, &self.with(Mul, value, 1.0 - RATE * 0.01)?, &step, value)?)
    }

    /// [`update`](Self::update) from a gradient of another type.
    pub fn update_from<T: Float>(&self, parameter: &Parameter, gradient: &Tensor<T>) -> Result<()> {
        self.update(parameter, &self.net.cast(gradient)?)
    }

    /// The gradient of the mean cross-entropy.
    pub fn loss_gradient(&self, logits: &Tensor<Half>) -> Result<Tensor<Half>> {
        let net = self.net;
        let classes = net.classes(logits.dims()[0], logits.dims()[1])?;
        let loss = CrossEntropy::new();
        let mut statistics = Tensor::uninit(net.dnn, loss.statistics_layout(logits.layout())?)?;
        let reported =
            net.keep(|_| net.filled::<f32>(Layout::packed([1])?, 0, 0.0, 0.0).map(RefCell::new))?;
        let targets = Targets::new(&*classes);
        net.dnn.cross_entropy(
            &loss,
            logits,
            targets,
            Some(&mut statistics),
            &mut *reported.borrow_mut(),
        )?;
        net.make(*logits.layout(), |dlogits| {
            net.dnn.cross_entropy_backward(
                &loss,
                logits,
                targets,
                &statistics,
                self.number(1.0),
                dlogits,
            )
        })
    }
}

/// A linear layer, with what its backward pass needs.
pub struct Linear {
    pub x: Tensor<Half>,
    weights: (Rc<Parameter>, Tensor<Half>),
    bias: Option<Rc<Parameter>>,
}

impl Linear {
    pub fn forward(
        trainer: &Trainer<'_>,
        x: Tensor<Half>,
        outputs: usize,
        has_bias: bool,
        after: Epilogue<'_, Half>,
    ) -> Result<(Self, Tensor<Half>)> {
        let net = trainer.net;
        let weights = trainer.weights(&[outputs, last(&x)])?;
        let bias = has_bias.then(|| trainer.parameter(&[outputs], 0.0, 0.1)).transpose()?;
        let copy = bias.as_ref().map(|bias| net.cast(&*bias.value.borrow())).transpose()?;
        let y =
            net.product(&x, &weights.1, copy.as_ref().map_or(after, |bias| after.bias(bias)))?;
        Ok((Self { x, weights, bias }, y))
    }

    /// Updates the parameters. Gives the gradients of the input and of the weights.
    pub fn backward(&self, trainer: &Trainer<'_>, dy: &Tensor<Half>) -> Result<[Tensor<Half>; 2]> {
        let dnn = trainer.net.dnn;
        let (parameter, w) = &self.weights;
        let mut dx = self.x.uninit_like(dnn)?;
        let mut dw = w.uninit_like(dnn)?;
        let mut dbias = Tensor::<Half>::uninit(dnn, Layout::packed([last(dy)])?)?;
        let gradients = LinearGradients {
            dx: Some(&mut dx),
            dw: Some(&mut dw),
            dbias: self.bias.as_ref().map(|_| &mut dbias as _),
        };
        dnn.linear_backward(&self.x, w, dy, gradients)?;
        trainer.update_from(parameter, &dw)?;
        self.bias.iter().try_for_each(|bias| trainer.update_from(bias, &dbias))?;
        Ok([dx, dw])
    }
}

/// A norm with a scale and a bias, with what its backward pass needs.
pub struct Normalized {
    norm: Norm,
    activation: Activation,
    pub x: Tensor<Half>,
    parameters: [Rc<Parameter>; 2],
    statistics: [Tensor<f32>; 2],
}

impl Normalized {
    /// The scale starts near `gain`. A batch norm keeps running statistics.
    pub fn forward(
        trainer: &Trainer<'_>,
        norm: Norm,
        x: Tensor<Half>,
        gain: f64,
        activation: Activation,
    ) -> Result<(Self, Tensor<Half>)> {
        let net = trainer.net;
        let dims = [norm.parameter_layout(x.layout())?.len()];
        let parameters =
            [trainer.parameter(&dims, gain, 0.1)?, trainer.parameter(&dims, 0.0, 0.1)?];
        let layout = norm.statistics_layout(x.layout())?;
        let mut saved = [Tensor::uninit(net.dnn, layout)?, Tensor::uninit(net.dnn, layout)?];
        let start = |seed| {
            Ok(RefCell::new([
                net.filled(layout, seed, 0.0, 0.0)?,
                net.filled(layout, seed, 1.0, 0.0)?,
            ]))
        };
        let running = (norm == Norm::batch()).then(|| net.keep(start)).transpose()?;
        let mut running = running.as_ref().map(|running| running.borrow_mut());
        let y = net.make(*x.layout(), |y| {
            let [mean, inv_std] = &mut saved;
            let mut statistics = Statistics::save(mean, inv_std);
            if let Some([mean, variance]) = running.as_deref_mut() {
                statistics = statistics.running(mean, variance, 0.1);
            }
            let [scale, bias] = parameters.each_ref().map(|parameter| parameter.value.borrow());
            let fusion = NormFusion::new().activation(activation);
            net.dnn.norm_fused(&norm, &x, Affine::new(&*scale, &*bias), fusion, statistics, y)
        })?;
        Ok((Self { norm, activation, x, parameters, statistics: saved }, y))
    }

    /// Updates the parameters, and gives the input's gradient.
    pub fn backward(self, trainer: &Trainer<'_>, dy: &Tensor<Half>) -> Result<Tensor<Half>> {
        let net = trainer.net;
        let like = || self.parameters[0].value.borrow().uninit_like(net.dnn);
        let mut gradients = [like()?, like()?];
        let dx = net.make(*self.x.layout(), |dx| {
            let [dscale, dbias] = &mut gradients;
            let [scale, bias] =
                self.parameters.each_ref().map(|parameter| parameter.value.borrow());
            let layer =
                (Affine::new(&*scale, &*bias), NormFusion::new().activation(self.activation));
            let saved = Saved::new(&self.statistics[0], &self.statistics[1]);
            let gradients = FusedNormGradients { dx, dscale: Some(dscale), dbias: Some(dbias) };
            net.dnn.norm_fused_backward(&self.norm, &self.x, layer, saved, dy, gradients)
        })?;
        for (parameter, gradient) in self.parameters.iter().zip(&gradients) {
            trainer.update(parameter, gradient)?;
        }
        Ok(dx)
    }
}
