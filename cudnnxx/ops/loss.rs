//! One-call cross-entropy.

use super::recipe::Recipe;
use crate::launch::arguments::Arguments;
use crate::params::CrossEntropy;
use crate::{AsTensor, AsTensorMut, Cudnn, Float, Index, Result};

/// The class that each sample should have, and how much each class counts.
#[derive(Clone, Copy)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Targets<'a, I: Index, W: Float = f32> {
    classes: &'a dyn AsTensor<I>,
    weights: Option<&'a dyn AsTensor<W>>,
}

impl<'a, I: Index> Targets<'a, I> {
    /// Class indices, with the dims of [`CrossEntropy::targets_layout`].
    pub fn new(classes: &'a dyn AsTensor<I>) -> Self {
        Self { classes, weights: None }
    }

    /// Weighs the classes by a vector with an element for each.
    pub fn weighted<W: Float>(self, weights: &'a dyn AsTensor<W>) -> Targets<'a, I, W> {
        Targets { classes: self.classes, weights: Some(weights) }
    }
}

impl<'a, I: Index, W: Float> Targets<'a, I, W> {
    #[inline]
    fn lend<'c>(self, call: &'c mut Arguments<'a>) -> Result<&'c mut Arguments<'a>> {
        call.input("targets", self.classes)?.optional_input("weights", self.weights)
    }
}

impl Cudnn {
    /// Computes the cross-entropy of `logits`, which are `[batch, classes, more...]`, and
    /// `targets`, which are `[batch, more...]`. The probabilities are never stored.
    ///
    /// The backward pass needs `statistics`, with the dims of [`CrossEntropy::statistics_layout`].
    /// `result` has the dims of [`CrossEntropy::output_layout`], but for any of size 1.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::Targets, params::CrossEntropy};
    /// # fn f(dnn: &Cudnn, logits: &Tensor<bf16>, labels: &Tensor<i64>) -> Result<()> {
    /// let mut loss = Tensor::<f32>::uninit(dnn, Layout::SCALAR)?;
    /// dnn.cross_entropy(&CrossEntropy::new(), logits, Targets::new(labels), None, &mut loss)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the logits; or if the label smoothing is not
    /// from 0 to 1.
    pub fn cross_entropy<T: Float, I: Index, W: Float>(
        &self,
        loss: &CrossEntropy,
        logits: &dyn AsTensor<T>,
        targets: Targets<'_, I, W>,
        statistics: Option<&mut dyn AsTensorMut<T::Compute>>,
        result: &mut dyn AsTensorMut<T::Compute>,
    ) -> Result<()> {
        let mut call = self.call("cross-entropy");
        call.input("logits", logits)?
            .optional_output("statistics", statistics)?
            .output("loss", result)?;
        self.run(targets.lend(&mut call)?, loss, forward)
    }

    /// Computes the gradient `dlogits` of [`cross_entropy`](Self::cross_entropy), from its
    /// statistics and the gradient `dloss` of its result.
    ///
    /// `dlogits` has the dims of `logits`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let logits = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1000])?)?;
    /// let labels = Tensor::<i64>::zeros(dnn, Layout::packed([8])?)?;
    /// let mut statistics = Tensor::<f32>::zeros(dnn, Layout::packed([8, 2])?)?;
    /// let mut loss = Tensor::<f32>::zeros(dnn, Layout::packed([1])?)?;
    /// let dloss = Tensor::<f32>::zeros(dnn, Layout::packed([1])?)?;
    /// let mut dlogits = Tensor::<f32>::zeros(dnn, Layout::packed([8, 1000])?)?;
    /// let mean = CrossEntropy::new();
    /// dnn.cross_entropy(&mean, &logits, Targets::new(&labels), Some(&mut statistics), &mut loss)?;
    /// dnn.cross_entropy_backward(&mean, &logits, Targets::new(&labels), &statistics, &dloss, &mut dlogits)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit the logits.
    pub fn cross_entropy_backward<T: Float, I: Index, W: Float>(
        &self,
        loss: &CrossEntropy,
        logits: &dyn AsTensor<T>,
        targets: Targets<'_, I, W>,
        statistics: &dyn AsTensor<T::Compute>,
        dloss: &dyn AsTensor<T::Compute>,
        dlogits: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("cross-entropy backward");
        call.input("logits", logits)?
            .input("statistics", statistics)?
            .input("dloss", dloss)?
            .output("dlogits", dlogits)?;
        self.run(targets.lend(&mut call)?, loss, backward)
    }
}

fn forward(r: &mut Recipe<'_>, loss: &CrossEntropy) -> Result<()> {
    let [logits, targets] = r.inputs(["logits", "targets"])?;
    let weights = r.optional_input("weights");
    let results = r.cross_entropy(loss, logits, targets, weights)?;
    r.give("statistics", results.statistics)?;
    r.give_shaped("loss", results.loss)
}

fn backward(r: &mut Recipe<'_>, loss: &CrossEntropy) -> Result<()> {
    let [logits, targets, statistics] = r.inputs(["logits", "targets", "statistics"])?;
    let weights = r.optional_input("weights");
    let [dloss] = r.given.operands(["dloss"])?;
    let dloss = dloss.shaped_as(loss.output_layout(r.layout(logits)?)?.dims())?;
    let dloss = r.read(dloss);
    let dlogits = r.cross_entropy_backward(loss, logits, targets, weights, statistics, dloss)?;
    r.give("dlogits", dlogits)
}
