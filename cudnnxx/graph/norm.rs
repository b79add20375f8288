//! Normalization in a graph.

use super::{Graph, Op, Value};
use crate::error::ensure;
use crate::layout::expect_dims;
use crate::params::NormKind;
use crate::{Layout, Norm, Result, TensorSpec};

const OPERATION: &str = "norm";

/// The results of a norm. Make the statistics outputs if there will be a backward pass.
#[derive(Clone, Copy, Debug)]
pub struct Normalized {
    /// The normalized tensor.
    pub y: Value,
    /// The mean. RMS norm has none.
    pub mean: Option<Value>,
    /// `1 / sqrt(variance + epsilon)`.
    pub inv_std: Value,
}

/// A running mean and variance, of `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Running {
    /// The mean.
    pub mean: Value,
    /// The unbiased variance.
    pub variance: Value,
}

/// The results of a norm's backward pass. Those of the parameters need not be made outputs.
#[derive(Clone, Copy, Debug)]
pub struct NormGradients {
    /// The gradient of the input.
    pub dx: Value,
    /// The gradient of the scale.
    pub dscale: Value,
    /// The gradient of the bias.
    pub dbias: Value,
}

type Inputs = Vec<(&'static str, Value)>;

impl Graph {
    /// Normalizes `x` by its own statistics. `scale` and `bias` have the dims of
    /// [`Norm::parameter_layout`], and either may be `None`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 20, 64])?))?;
    /// let scale = g.input_spec::<f32>("scale", TensorSpec::new::<f32>(Layout::packed([1, 1, 64])?))?;
    /// let result = g.norm(&Norm::rms(1), x, scale, None)?.y;
    /// assert_eq!(g.layout(result)?.dims(), [8, 20, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the norm does not suit the dims of `x`, or the other dims do not fit them.
    pub fn norm(
        &mut self,
        norm: &Norm,
        x: impl Into<Value>,
        scale: impl Into<Option<Value>>,
        bias: Option<Value>,
    ) -> Result<Normalized> {
        let (inputs, [y, statistic]) = self.norm_inputs(norm, x.into(), scale.into(), bias)?;
        if !norm.has_mean() {
            let [y, inv_std] =
                self.push_node(Op::Norm(*norm), &inputs, [("y", y), ("inv_std", statistic)])?;
            return Ok(Normalized { y, mean: None, inv_std });
        }
        let [y, mean, inv_std] = self.push_node(
            Op::Norm(*norm),
            &inputs,
            [("y", y), ("mean", statistic), ("inv_std", statistic)],
        )?;
        Ok(Normalized { y, mean: Some(mean), inv_std })
    }

    /// Adds a batch norm that also gives `running`, moved towards the batch's statistics by the
    /// fraction `momentum`, which is a scalar or a constant.
    ///
    /// All but `x` have the dims of [`Norm::parameter_layout`].
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64, 10])?))?;
    /// let scale = g.input_spec::<f32>("scale", TensorSpec::new::<f32>(Layout::packed([1, 64, 1])?))?;
    /// let bias = g.input_spec::<f32>("bias", TensorSpec::new::<f32>(Layout::packed([1, 64, 1])?))?;
    /// let mean = g.input_spec::<f32>("mean", TensorSpec::new::<f32>(Layout::packed([1, 64, 1])?))?;
    /// let variance = g.input_spec::<f32>("variance", TensorSpec::new::<f32>(Layout::packed([1, 64, 1])?))?;
    /// let running = Running { mean: mean.into(), variance: variance.into() };
    /// let momentum = g.constant(0.1f32);
    /// let result = g.batch_norm_training(&Norm::batch(), x, (scale, bias), running, momentum)?.0.y;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 10]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the norm does not suit the dims of `x`, or the other dims do not fit them.
    pub fn batch_norm_training(
        &mut self,
        norm: &Norm,
        x: impl Into<Value>,
        (scale, bias): (impl Into<Value>, impl Into<Value>),
        running: Running,
        momentum: impl Into<Value>,
    ) -> Result<(Normalized, Running)> {
        self.norm_and_update(
            norm,
            x.into(),
            Some(scale.into()),
            Some(bias.into()),
            running,
            momentum.into(),
        )
    }

    /// [`batch_norm_training`](Self::batch_norm_training), perhaps with no scale or bias.
    pub(crate) fn norm_and_update(
        &mut self,
        norm: &Norm,
        x: Value,
        scale: Option<Value>,
        bias: Option<Value>,
        running: Running,
        momentum: Value,
    ) -> Result<(Normalized, Running)> {
        ensure!(norm.kind == NormKind::Batch, OPERATION, "only batch norm has running statistics");
        let (mut inputs, [y, statistic]) = self.norm_inputs(norm, x, scale, bias)?;
        ensure!(
            y.layout.is_empty() || y.layout.len() != statistic.layout.len(),
            OPERATION,
            "a running variance needs more than one value"
        );
        let previous =
            [("running mean", Some(running.mean)), ("running variance", Some(running.variance))];
        self.collect(&mut inputs, &statistic.layout, &previous)?;
        let info = self.info(OPERATION, momentum)?;
        let fits = info.is_by_value() && info.spec.data_type == statistic.data_type;
        ensure!(
            fits,
            OPERATION,
            "the momentum must be a scalar or a constant of {}",
            statistic.data_type
        );
        inputs.push(("momentum", momentum));
        let outputs = ["y", "mean", "inv_std", "next mean", "next variance"]
            .map(|role| (role, if role == "y" { y } else { statistic }));
        let [y, mean, inv_std, next_mean, variance] =
            self.push_node(Op::Norm(*norm), &inputs, outputs)?;
        Ok((Normalized { y, mean: Some(mean), inv_std }, Running { mean: next_mean, variance }))
    }

    /// Adds a batch norm by a given mean and variance, such as the running ones:
    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias`.
    ///
    /// All but `x` have the dims of [`Norm::parameter_layout`].
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64, 10])?))?;
    /// let scale = g.input_spec::<f32>("scale", TensorSpec::new::<f32>(Layout::packed([1, 64, 1])?))?;
    /// let bias = g.input_spec::<f32>("bias", TensorSpec::new::<f32>(Layout::packed([1, 64, 1])?))?;
    /// let mean = g.input_spec::<f32>("mean", TensorSpec::new::<f32>(Layout::packed([1, 64, 1])?))?;
    /// let variance = g.input_spec::<f32>("variance", TensorSpec::new::<f32>(Layout::packed([1, 64, 1])?))?;
    /// let running = Running { mean: mean.into(), variance: variance.into() };
    /// let result = g.batch_norm_inference(&Norm::batch(), x, (scale, bias), running)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64, 10]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the norm does not suit the dims of `x`, or the other dims do not fit them.
    pub fn batch_norm_inference(
        &mut self,
        norm: &Norm,
        x: impl Into<Value>,
        (scale, bias): (impl Into<Value>, impl Into<Value>),
        running: Running,
    ) -> Result<Value> {
        self.norm_by(norm, x.into(), Some(scale.into()), Some(bias.into()), running)
    }

    /// [`batch_norm_inference`](Self::batch_norm_inference), perhaps with no scale or bias.
    pub(crate) fn norm_by(
        &mut self,
        norm: &Norm,
        x: Value,
        scale: Option<Value>,
        bias: Option<Value>,
        running: Running,
    ) -> Result<Value> {
        ensure!(norm.kind == NormKind::Batch, OPERATION, "only batch norm has running statistics");
        let (mut inputs, [y, statistic]) = self.norm_inputs(norm, x, scale, bias)?;
        let given =
            [("given mean", Some(running.mean)), ("given variance", Some(running.variance))];
        self.collect(&mut inputs, &statistic.layout, &given)?;
        self.push_node(Op::Norm(*norm), &inputs, [("y", y)]).map(|[y]| y)
    }

    /// Adds the gradients of [`norm`](Self::norm), from the statistics that it gave and the
    /// gradient `dy` of its result. Each has the dims of its input.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64])?))?;
    /// let scale = g.input_spec::<f32>("scale", TensorSpec::new::<f32>(Layout::packed([1, 64])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 64])?))?;
    /// let forward = g.norm(&Norm::layer(1), x, scale, None)?;
    /// let result = g.norm_backward(&Norm::layer(1), x, scale, (forward.mean, forward.inv_std), dy)?.dscale;
    /// assert_eq!(g.layout(result)?.dims(), [1, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the norm does not suit the dims of `x`, or the other dims do not fit them.
    pub fn norm_backward(
        &mut self,
        norm: &Norm,
        x: impl Into<Value>,
        scale: impl Into<Option<Value>>,
        (mean, inv_std): (Option<Value>, impl Into<Value>),
        dy: impl Into<Value>,
    ) -> Result<NormGradients> {
        ensure!(
            mean.is_some() == norm.has_mean(),
            OPERATION,
            "every norm but RMS norm needs its mean"
        );
        let scale = scale.into();
        let (mut inputs, [dx, statistic]) = self.norm_inputs(norm, x.into(), scale, None)?;
        self.collect(
            &mut inputs,
            &statistic.layout,
            &[("mean", mean), ("inv_std", Some(inv_std.into()))],
        )?;
        self.collect(&mut inputs, &dx.layout, &[("dy", Some(dy.into()))])?;
        let parameter = TensorSpec::of(
            scale.map_or(Ok(dx.data_type), |scale| self.data_type(scale))?,
            norm.parameter_layout(&dx.layout)?,
        );
        let outputs = [("dx", dx), ("dscale", parameter), ("dbias", parameter)];
        let [dx, dscale, dbias] = self.push_node(Op::NormBackward(*norm), &inputs, outputs)?;
        Ok(NormGradients { dx, dscale, dbias })
    }

    /// Computes the result of [`norm`](Self::norm) again, from the statistics that it gave. With
    /// it, the backward pass of an activation after a norm needs no stored input.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 64])?))?;
    /// let scale = g.input_spec::<f32>("scale", TensorSpec::new::<f32>(Layout::packed([1, 64])?))?;
    /// let inv_std = g.input_spec::<f32>("inv_std", TensorSpec::new::<f32>(Layout::packed([8, 1])?))?;
    /// let result = g.norm_again(&Norm::rms(1), x, scale, None, (None, inv_std))?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the norm does not suit the dims of `x`, or the other dims do not fit them.
    pub fn norm_again(
        &mut self,
        norm: &Norm,
        x: impl Into<Value>,
        scale: impl Into<Option<Value>>,
        bias: Option<Value>,
        (mean, inv_std): (Option<Value>, impl Into<Value>),
    ) -> Result<Value> {
        ensure!(
            mean.is_some() == norm.has_mean(),
            OPERATION,
            "every norm but RMS norm needs its mean"
        );
        let (mut inputs, [y, statistic]) = self.norm_inputs(norm, x.into(), scale.into(), bias)?;
        self.collect(
            &mut inputs,
            &statistic.layout,
            &[("given mean", mean), ("given inv_std", Some(inv_std.into()))],
        )?;
        self.push_node(Op::Norm(*norm), &inputs, [("y", y)]).map(|[y]| y)
    }

    /// The checked inputs, and the specs of a result like `x` and of a statistic.
    fn norm_inputs(
        &self,
        norm: &Norm,
        x: Value,
        scale: Option<Value>,
        bias: Option<Value>,
    ) -> Result<(Inputs, [TensorSpec; 2])> {
        let spec = self.tensor(OPERATION, x)?.spec;
        let mut inputs = vec![("x", x)];
        self.collect(
            &mut inputs,
            &norm.parameter_layout(&spec.layout)?,
            &[("scale", scale), ("bias", bias)],
        )?;
        let layouts = [spec.layout.like(spec.dims())?, norm.statistics_layout(&spec.layout)?];
        Ok((inputs, layouts.map(|layout| TensorSpec::of(spec.data_type.computed(), layout))))
    }

    /// Adds those of `values` that are given, which must have the dims of `like`.
    fn collect(
        &self,
        inputs: &mut Inputs,
        like: &Layout,
        values: &[(&'static str, Option<Value>)],
    ) -> Result<()> {
        for (role, value) in values.iter().filter_map(|&(role, value)| Some((role, value?))) {
            let info = self.tensor(OPERATION, value)?;
            expect_dims(OPERATION, &info.name, &info.spec.layout, like.dims())?;
            inputs.push((role, value));
        }
        Ok(())
    }
}
