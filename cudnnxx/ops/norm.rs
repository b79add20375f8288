//! One-call normalization.

use super::recipe::Recipe;
use crate::descriptor::{Affine, NormGradients, Saved, Statistics};
use crate::error::ensure;
use crate::graph::{Running, Value};
use crate::launch::arguments::Arguments;
use crate::{Activation, AsTensor, AsTensorMut, Cudnn, Float, Layout, Norm, Result};

const OPERATION: &str = "norm";
const BACKWARD: &str = "norm backward";

/// What surrounds a norm: `y = activation(norm(x + residual))`.
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct NormFusion<'a, T: Float> {
    residual: Option<&'a dyn AsTensor<T>>,
    sum: Option<&'a mut dyn AsTensorMut<T>>,
    dsum: Option<&'a dyn AsTensor<T>>,
    activation: Activation,
}

impl<'a, T: Float> NormFusion<'a, T> {
    /// The norm alone.
    pub fn new() -> Self {
        Self { residual: None, sum: None, dsum: None, activation: Activation::Identity }
    }

    /// First adds a tensor that NumPy would broadcast to `x`.
    pub fn residual(self, residual: &'a dyn AsTensor<T>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Also writes `x + residual`, and normalizes it as it was rounded. Give the backward pass that as its `x`, and no residual.
    pub fn keep_sum(self, sum: &'a mut dyn AsTensorMut<T>) -> Self {
        Self { sum: Some(sum), ..self }
    }

    /// For the backward pass: the gradient that the kept sum has from its other readers. It is added to `dx`.
    pub fn sum_gradient(self, dsum: &'a dyn AsTensor<T>) -> Self {
        Self { dsum: Some(dsum), ..self }
    }

    /// Applies an activation last.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Lends the tensors, and gives the rest.
    #[inline]
    fn lend(self, call: &mut Arguments<'a>) -> Result<Activation> {
        call.optional_input("residual", self.residual)?
            .optional_output("sum", self.sum)?
            .optional_input("dsum", self.dsum)?;
        Ok(self.activation)
    }
}

impl<T: Float> Default for NormFusion<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Where the gradients of [`Cudnn::norm_fused`] go. Those that are `None` are not computed.
pub struct FusedNormGradients<'a, T: Float, P: Float> {
    /// The gradient of `x`, which is also that of a residual with its dims.
    pub dx: &'a mut dyn AsTensorMut<T>,
    /// The gradient of the scale.
    pub dscale: Option<&'a mut dyn AsTensorMut<P>>,
    /// The gradient of the bias.
    pub dbias: Option<&'a mut dyn AsTensorMut<P>>,
}

impl Cudnn {
    /// Normalizes `x` by its own statistics into `y`, which has the same dims.
    ///
    /// The scale and the bias have the elements of [`Norm::parameter_layout`], in any float type.
    /// Saved statistics have those of [`Norm::statistics_layout`].
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 64])?)?;
    /// let scale = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let bias = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 64])?)?;
    /// dnn.norm(&Norm::layer(1), &x, Affine::new(&scale, &bias), Statistics::none(), &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit `x`; or if the norm does not suit those of `x`.
    pub fn norm<'a, T: Float, P: Float>(
        &'a self,
        norm: &Norm,
        x: &'a dyn AsTensor<T>,
        affine: Affine<'a, P>,
        statistics: Statistics<'a, T::Compute>,
        y: &'a mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.norm_fused(norm, x, affine, NormFusion::new(), statistics, y)
    }

    /// Computes [`norm`](Self::norm) with a residual before it or an activation after it, which
    /// cost no pass of their own.
    ///
    /// The residual is broadcast to `x`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*};
    /// # fn f(dnn: &Cudnn, x: &Tensor<f16>, scale: &Tensor<f16>, bias: &Tensor<f16>, y: &mut Tensor<f16>) -> Result<()> {
    /// let silu = NormFusion::new().activation(Activation::SILU);
    /// dnn.norm_fused(&Norm::group(32), x, Affine::new(scale, bias), silu, Statistics::none(), y)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit `x`; or if the norm does not suit those of `x`.
    pub fn norm_fused<'a, T: Float, P: Float>(
        &'a self,
        norm: &Norm,
        x: &'a dyn AsTensor<T>,
        affine: Affine<'a, P>,
        fusion: NormFusion<'a, T>,
        statistics: Statistics<'a, T::Compute>,
        y: &'a mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        ensure!(
            fusion.dsum.is_none(),
            OPERATION,
            "only the backward pass takes the sum's gradient"
        );
        let mut call = self.call(OPERATION);
        affine.lend(call.input("x", x)?.output("y", y)?)?;
        statistics.lend(&mut call)?;
        let activation = fusion.lend(&mut call)?;
        self.run(&call, &(*norm, activation), forward)
    }

    /// Normalizes each channel of `x` by a given `(mean, variance)`, such as the running ones, into
    /// `y`.
    ///
    /// `x` and `y` are `[batch, channels, spatial...]`, and the rest are `[channels]`.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 10, 10])?)?;
    /// let scale = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let bias = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let mean = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let variance = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let mut y = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64, 10, 10])?)?;
    /// dnn.batch_norm_inference(&Norm::batch(), &x, Affine::new(&scale, &bias), (&mean, &variance), &mut y)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit `x`; or if the norm does not suit those of `x`.
    pub fn batch_norm_inference<T: Float, P: Float, S: Float>(
        &self,
        norm: &Norm,
        x: &dyn AsTensor<T>,
        affine: Affine<'_, P>,
        (mean, variance): (&dyn AsTensor<S>, &dyn AsTensor<S>),
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call(OPERATION);
        affine.lend(call.input("x", x)?.output("y", y)?)?;
        self.run(
            call.input("running mean", mean)?.input("running variance", variance)?,
            norm,
            inference,
        )
    }

    /// Computes the gradients of [`norm`](Self::norm), from the statistics that it saved and the
    /// gradient `dy` of its result.
    ///
    /// Each gradient has the dims of its input.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64])?)?;
    /// let scale = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let inv_std = Tensor::<f32>::zeros(dnn, Layout::packed([8])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64])?)?;
    /// let mut dscale = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let gradients = NormGradients { dx: &mut dx, dscale: &mut dscale, dbias: None };
    /// dnn.norm_backward(&Norm::rms(1), &x, &scale, Saved::rms(&inv_std), &dy, gradients)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit `x`; or if the norm does not suit those of `x`.
    pub fn norm_backward<'a, T: Float, P: Float>(
        &'a self,
        norm: &Norm,
        x: &'a dyn AsTensor<T>,
        scale: &'a dyn AsTensor<P>,
        saved: Saved<'a, T::Compute>,
        dy: &'a dyn AsTensor<T>,
        gradients: NormGradients<'a, T, P>,
    ) -> Result<()> {
        let NormGradients { dx, dscale, dbias } = gradients;
        let gradients = FusedNormGradients { dx, dscale: Some(dscale), dbias };
        self.norm_fused_backward(
            norm,
            x,
            (Affine::scale(scale), NormFusion::new()),
            saved,
            dy,
            gradients,
        )
    }

    /// Computes the gradients of [`norm_fused`](Self::norm_fused), from the statistics that it
    /// saved and the gradient `dy` of its result.
    ///
    /// Each gradient has the dims of its input. The activation's input is computed again.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let x = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64])?)?;
    /// let scale = Tensor::<f32>::zeros(dnn, Layout::packed([64])?)?;
    /// let inv_std = Tensor::<f32>::zeros(dnn, Layout::packed([8])?)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([8, 64])?)?;
    /// let forward = (Affine::scale(&scale), NormFusion::new().activation(Activation::SILU));
    /// let gradients = FusedNormGradients { dx: &mut dx, dscale: None, dbias: None };
    /// dnn.norm_fused_backward(&Norm::rms(1), &x, forward, Saved::rms(&inv_std), &dy, gradients)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the dims of a tensor do not fit `x`; or if the norm does not suit those of `x`.
    pub fn norm_fused_backward<'a, T: Float, P: Float>(
        &'a self,
        norm: &Norm,
        x: &'a dyn AsTensor<T>,
        (affine, fusion): (Affine<'a, P>, NormFusion<'a, T>),
        saved: Saved<'a, T::Compute>,
        dy: &'a dyn AsTensor<T>,
        gradients: FusedNormGradients<'a, T, P>,
    ) -> Result<()> {
        ensure!(fusion.sum.is_none(), BACKWARD, "only the forward pass writes the sum");
        let mut call = self.call(BACKWARD);
        affine.lend(call.input("x", x)?.input("dy", dy)?)?;
        saved.lend(&mut call)?;
        call.output("dx", gradients.dx)?
            .optional_output("dscale", gradients.dscale)?
            .optional_output("dbias", gradients.dbias)?;
        let activation = fusion.lend(&mut call)?;
        self.run(&call, &(*norm, activation), backward)
    }
}

/// What every direction reads.
struct Given {
    /// With the residual added.
    x: Value,
    scale: Option<Value>,
    bias: Option<Value>,
    statistics: Layout,
}

impl Given {
    fn read(r: &mut Recipe<'_>, norm: &Norm) -> Result<Self> {
        let [slot] = r.given.operands(["x"])?;
        let parameters = norm.parameter_layout(slot.layout())?;
        let mut x = r.read(slot);
        if let Some(residual) = r.given.optional("residual") {
            let residual = r.read(residual.stretched_to(slot.dims())?);
            x = r.add(x, residual)?;
        }
        if let Some(sum) = r.given.optional("sum") {
            sum.expect_dims(slot.dims())?;
            x = r.write_and_read(x, sum)?;
        }
        Ok(Self {
            x,
            scale: r.shaped_input("scale", &parameters)?,
            bias: r.shaped_input("bias", &parameters)?,
            statistics: norm.statistics_layout(slot.layout())?,
        })
    }

    fn running(&self, r: &mut Recipe<'_>) -> Result<Option<Running>> {
        let mean = r.shaped_input("running mean", &self.statistics)?;
        let variance = r.shaped_input("running variance", &self.statistics)?;
        Ok(mean.zip(variance).map(|(mean, variance)| Running { mean, variance }))
    }
}

fn inference(r: &mut Recipe<'_>, norm: &Norm) -> Result<()> {
    let given = Given::read(r, norm)?;
    let Some(running) = given.running(r)? else { return Ok(()) };
    let y = r.norm_by(norm, given.x, given.scale, given.bias, running)?;
    r.give("y", y)
}

fn forward(r: &mut Recipe<'_>, &(norm, activation): &(Norm, Activation)) -> Result<()> {
    let given @ Given { x, scale, bias, .. } = Given::read(r, &norm)?;
    ensure!(
        r.given.optional("mean").is_none() || norm.has_mean(),
        OPERATION,
        "RMS norm has no mean to save"
    );
    let normalized = match given.running(r)? {
        None => r.norm(&norm, x, scale, bias)?,
        Some(running) => {
            let data_type = r.data_type(running.mean)?;
            let momentum = r.push_scalar("momentum", data_type);
            let (normalized, next) = r.norm_and_update(&norm, x, scale, bias, running, momentum)?;
            r.overwrite(running.mean, next.mean)?;
            r.overwrite(running.variance, next.variance)?;
            normalized
        }
    };
    normalized.mean.map_or(Ok(()), |mean| r.give_shaped("mean", mean))?;
    r.give_shaped("inv_std", normalized.inv_std)?;
    let y = r.activation(activation, normalized.y)?;
    r.give("y", y)
}

fn backward(r: &mut Recipe<'_>, &(norm, activation): &(Norm, Activation)) -> Result<()> {
    let Given { x, scale, bias, statistics } = Given::read(r, &norm)?;
    let mean = r.shaped_input("mean", &statistics)?;
    let Some(inv_std) = r.shaped_input("inv_std", &statistics)? else { return Ok(()) };
    let [mut dy] = r.inputs(["dy"])?;
    if activation != Activation::Identity {
        let normalized = r.norm_again(&norm, x, scale, bias, (mean, inv_std))?;
        dy = r.activation_backward(activation, normalized, dy)?;
    }
    let gradients = r.norm_backward(&norm, x, scale, (mean, inv_std), dy)?;
    let mut dx = gradients.dx;
    if let Some(dsum) = r.given.optional("dsum") {
        dsum.expect_dims(r.layout(x)?.dims())?;
        let dsum = r.read(dsum);
        dx = r.add(dx, dsum)?;
    }
    r.give("dx", dx)?;
    r.give_shaped("dscale", gradients.dscale)?;
    r.give_shaped("dbias", gradients.dbias)
}
