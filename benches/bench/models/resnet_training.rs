//! A training step of ResNet-50, with SGD and momentum.

use std::rc::Rc;

use anyhow::Result;
use cudnnxx::Activation::{self, Identity, Relu};
use cudnnxx::params::BinaryOp;
use cudnnxx::{Convolution, Destination, Epilogue, Norm, Pooling, Tensor};

use super::classifiers::{CLASSES, SIDE, bottlenecks, stem_pooling};
use super::net::{Conv, Net, Results};
use super::training::{Half, Linear, Normalized, Parameter, Trainer};

const BATCH: usize = 64;

type Shared = Rc<Tensor<Half>>;

/// A convolution and its batch norm, with what their backward pass needs.
struct Unit {
    conv: Convolution,
    x: Shared,
    weights: (Rc<Parameter>, Tensor<Half>),
    norm: Normalized,
}

impl Unit {
    fn forward(
        trainer: &Trainer<'_>,
        x: &Shared,
        layer: Conv,
        gain: f64,
        activation: Activation,
    ) -> Result<(Self, Shared)> {
        let net = trainer.net;
        let (conv, filter) = layer.on(x.layout());
        let weights = trainer.weights(&filter)?;
        let layout = conv.output_layout(x.layout(), weights.1.layout())?;
        let product = net.make(layout, |y| net.dnn.conv(&conv, &**x, &weights.1, y))?;
        let (norm, y) = Normalized::forward(trainer, Norm::batch(), product, gain, activation)?;
        Ok((Self { conv, x: x.clone(), weights, norm }, y.into()))
    }

    /// Updates the parameters. Gives the product's gradient, and the filter that it was made with.
    fn update(self, trainer: &Trainer<'_>, dy: &Tensor<Half>) -> Result<[Tensor<Half>; 2]> {
        let net = trainer.net;
        let (parameter, w) = self.weights;
        let dy = self.norm.backward(trainer, dy)?;
        let dw = net
            .make(*w.layout(), |dw| net.dnn.conv_backward_filter(&self.conv, &*self.x, &dy, dw))?;
        trainer.update_from(&parameter, &dw)?;
        Ok([dy, w])
    }

    /// Also gives the input's gradient, added to `sum` if there is one.
    fn backward(
        self,
        trainer: &Trainer<'_>,
        dy: &Tensor<Half>,
        sum: Option<Tensor<Half>>,
    ) -> Result<Tensor<Half>> {
        let net = trainer.net;
        let conv = self.conv;
        let layout = *self.x.layout();
        let [dy, w] = self.update(trainer, dy)?;
        let Some(mut sum) = sum else {
            return net.make(layout, |dx| net.dnn.conv_backward_data(&conv, &dy, &w, dx));
        };
        net.dnn.conv_backward_data(&conv, &dy, &w, &mut Destination::add_to(&mut sum))?;
        Ok(sum)
    }
}

/// Gives the logits and the gradient of the head's weights.
pub fn step(net: &Net<'_>) -> Result<Results> {
    let dnn = net.dnn;
    let trainer = &Trainer::sgd(net)?;
    let images = net.image(&[BATCH, 3, SIDE, SIDE])?;
    let (stem, large) = Unit::forward(trainer, &images, Conv::new(64, 7).stride(2), 1.0, Relu)?;
    let pooled = Rc::new(net.pool(&stem_pooling(), &*large)?);
    let mut x = pooled.clone();
    let mut blocks = Vec::new();
    for (width, stride, projects) in bottlenecks() {
        let (first, t) = Unit::forward(trainer, &x, Conv::new(width, 1), 1.0, Relu)?;
        let (middle, t) =
            Unit::forward(trainer, &t, Conv::new(width, 3).stride(stride), 1.0, Relu)?;
        let (last, t) = Unit::forward(trainer, &t, Conv::new(4 * width, 1), 0.2, Identity)?;
        let project =
            || Unit::forward(trainer, &x, Conv::new(4 * width, 1).stride(stride), 1.0, Identity);
        let (shortcut, projected) = projects.then(project).transpose()?.unzip();
        x = net
            .activation(Relu, &net.binary(BinaryOp::Add, &*t, &*projected.unwrap_or(x))?)?
            .into();
        blocks.push(([first, middle, last], shortcut, x.clone()));
    }
    let means = net.mean(&*x)?;
    let features = net.cast(&means.view().reshape(&x.dims()[..2])?)?;
    let (head, logits) = Linear::forward(trainer, features, CLASSES, true, Epilogue::new())?;

    let [dfeatures, dhead] = head.backward(trainer, &trainer.loss_gradient(&logits)?)?;
    let dmeans = dfeatures.reshape(means.dims())?;
    let whole = Pooling::average(&x.dims()[2..]);
    let mut dy = net.make(*x.layout(), |dx| dnn.pool_backward(&whole, &*x, &means, &dmeans, dx))?;
    for ([first, middle, last], shortcut, y) in blocks.into_iter().rev() {
        dy = net.make(*y.layout(), |dx| dnn.activation_backward(Relu, &*y, &dy, dx))?;
        let dt = middle.backward(trainer, &last.backward(trainer, &dy, None)?, None)?;
        if let Some(shortcut) = shortcut {
            dy = shortcut.backward(trainer, &dy, None)?;
        }
        dy = first.backward(trainer, &dt, Some(dy))?;
    }
    dy = net.make(*large.layout(), |dx| {
        dnn.pool_backward(&stem_pooling(), &*large, &*pooled, &dy, dx)
    })?;
    stem.update(trainer, &dy)?;
    Ok(Results::of(logits).and(dhead))
}
