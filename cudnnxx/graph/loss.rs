//! Cross-entropy in a graph.

use super::{Graph, Op, Pass, Value};
use crate::params::CrossEntropy;
use crate::{Result, TensorSpec};

const OPERATION: &str = "cross-entropy";

/// The results of cross-entropy.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    /// The loss, with [`CrossEntropy::output_layout`].
    pub loss: Value,
    /// What the backward pass needs, with [`CrossEntropy::statistics_layout`].
    pub statistics: Value,
}

impl Graph {
    /// Adds the cross-entropy of `logits`, which are `[batch, classes, more...]`, and the class
    /// indices `targets`, which are `[batch, more...]`. `weights` is `[classes]`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let logits = g.input_spec::<f32>("logits", TensorSpec::new::<f32>(Layout::packed([8, 1000])?))?;
    /// let labels = g.input_spec::<i64>("labels", TensorSpec::new::<i64>(Layout::packed([8])?))?;
    /// let each = CrossEntropy::new().reduction(LossReduction::None);
    /// let result = g.cross_entropy(&each, logits, labels, None)?.loss;
    /// assert_eq!(g.layout(result)?.dims(), [8]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the targets are not integers, or the dims do not fit.
    pub fn cross_entropy(
        &mut self,
        loss: &CrossEntropy,
        logits: impl Into<Value>,
        targets: impl Into<Value>,
        weights: Option<Value>,
    ) -> Result<Loss> {
        let [logits, targets] = [logits.into(), targets.into()];
        let spec = self.logits_spec(loss, logits, targets, weights)?;
        let inputs: Vec<_> = [("logits", logits), ("targets", targets)]
            .into_iter()
            .chain(weights.map(|weights| ("weights", weights)))
            .collect();
        let outputs = [
            ("loss", loss.output_layout(&spec.layout)?),
            ("statistics", loss.statistics_layout(&spec.layout)?),
        ];
        let outputs =
            outputs.map(|(role, layout)| (role, TensorSpec::of(spec.data_type.computed(), layout)));
        let [loss, statistics] =
            self.push_node(Op::CrossEntropy(*loss, Pass::Forward), &inputs, outputs)?;
        Ok(Loss { loss, statistics })
    }

    /// Adds the gradient of the logits of [`cross_entropy`](Self::cross_entropy), from its
    /// statistics and the gradient `dloss` of its loss.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let logits = g.input_spec::<f32>("logits", TensorSpec::new::<f32>(Layout::packed([8, 1000])?))?;
    /// let labels = g.input_spec::<i64>("labels", TensorSpec::new::<i64>(Layout::packed([8])?))?;
    /// let dloss = g.input_spec::<f32>("dloss", TensorSpec::new::<f32>(Layout::packed([8])?))?;
    /// let each = CrossEntropy::new().reduction(LossReduction::None);
    /// let forward = g.cross_entropy(&each, logits, labels, None)?;
    /// let result = g.cross_entropy_backward(&each, logits, labels, None, forward.statistics, dloss)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 1000]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the targets are not integers, or the dims do not fit.
    pub fn cross_entropy_backward(
        &mut self,
        loss: &CrossEntropy,
        logits: impl Into<Value>,
        targets: impl Into<Value>,
        weights: Option<Value>,
        statistics: impl Into<Value>,
        dloss: impl Into<Value>,
    ) -> Result<Value> {
        let [logits, targets, statistics, dloss] =
            [logits.into(), targets.into(), statistics.into(), dloss.into()];
        let spec = self.logits_spec(loss, logits, targets, weights)?;
        self.expect_dims(OPERATION, statistics, loss.statistics_layout(&spec.layout)?.dims())?;
        self.expect_dims(OPERATION, dloss, loss.output_layout(&spec.layout)?.dims())?;
        let inputs = [
            ("logits", logits),
            ("targets", targets),
            ("statistics", statistics),
            ("dloss", dloss),
        ];
        let inputs: Vec<_> =
            inputs.into_iter().chain(weights.map(|weights| ("weights", weights))).collect();
        self.push_op(
            Op::CrossEntropy(*loss, Pass::Backward),
            &inputs,
            spec.data_type.computed(),
            spec.layout.like(spec.dims())?,
        )
    }

    /// The spec of the logits, once the other two are known to fit them.
    fn logits_spec(
        &self,
        loss: &CrossEntropy,
        logits: Value,
        targets: Value,
        weights: Option<Value>,
    ) -> Result<TensorSpec> {
        let spec = self.tensor(OPERATION, logits)?.spec;
        self.expect_dims(OPERATION, targets, loss.targets_layout(&spec.layout)?.dims())?;
        self.expect_indices(OPERATION, targets)?;
        let classes = spec.dims()[CrossEntropy::class_axis(spec.layout.rank())];
        weights.map(|weights| self.expect_dims(OPERATION, weights, &[classes])).transpose()?;
        Ok(spec)
    }
}
