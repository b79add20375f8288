//! A pre-norm transformer block: RMS norm, grouped-query causal attention, and a gated MLP.

use std::collections::BTreeMap;

use cudnnxx::cuda::Memory;
use cudnnxx::ops::{
    Affine, AttentionGradients, AttentionInputs, LinearGradients, NormGradients, Saved, Statistics,
};
use cudnnxx::params::{BinaryOp, Diagonal};
use cudnnxx::{
    Activation, Attention, Blend, Cudnn, Epilogue, Layout, Norm, Result, descriptor, f16,
};

use crate::support::{empty, like, random};

pub type Tensor = cudnnxx::Tensor<f16>;
pub type Named = BTreeMap<&'static str, Tensor>;

pub const WIDTH: usize = 256;
pub const HEAD: usize = 64;
pub const KV_HEADS: usize = 2;
const INNER: usize = 512;
const NORM: Norm = Norm::rms(1);
const CAUSAL: Attention = Attention::new().causal(Diagonal::TopLeft);

pub struct Block<'d> {
    dnn: &'d Cudnn,
    pub weights: Named,
}

/// What the forward pass keeps for the backward pass.
pub struct Activations {
    pub y: Tensor,
    normal: [(Tensor, cudnnxx::Tensor<f32>); 2],
    qkv: [Tensor; 3],
    attended: Tensor,
    h: Tensor,
    mlp: [Tensor; 4],
}

/// `[batch, tokens, heads * size]` as attention's `[batch, heads, tokens, size]`.
pub fn heads<M: Memory<f16>>(x: cudnnxx::Tensor<f16, M>) -> Result<cudnnxx::Tensor<f16, M>> {
    let dims = [x.dims()[0], x.dims()[1], x.dims()[2] / HEAD, HEAD];
    x.reshape(dims)?.transpose(1, 2)
}

impl<'d> Block<'d> {
    pub fn new(dnn: &'d Cudnn, rng: &mut fastrand::Rng) -> Result<Self> {
        let (square, narrow, wide) =
            (&[WIDTH, WIDTH][..], &[KV_HEADS * HEAD, WIDTH][..], &[INNER, WIDTH][..]);
        let matrices = [
            ("wq", square),
            ("wk", narrow),
            ("wv", narrow),
            ("wo", square),
            ("gate", wide),
            ("up", wide),
            ("down", &[WIDTH, INNER]),
        ];
        let all = matrices
            .map(|(name, dims)| (name, dims, 0.1))
            .into_iter()
            .chain(["norm1", "norm2"].map(|name| (name, &[WIDTH][..], 1.5)));
        let weights = all
            .map(|(name, dims, range)| Ok((name, random(dnn, rng, Layout::packed(dims)?, range)?)))
            .collect::<Result<_>>()?;
        Ok(Self { dnn, weights })
    }

    fn linear(&self, name: &str, x: &Tensor, epilogue: Epilogue<'_, f16>) -> Result<Tensor> {
        let mut y = empty(self.dnn, &[x.dims()[0], x.dims()[1], self.weights[name].dims()[0]])?;
        self.dnn.linear(x, &self.weights[name], &epilogue, &mut y).map(|()| y)
    }

    fn norm(&self, name: &str, x: &Tensor) -> Result<(Tensor, cudnnxx::Tensor<f32>)> {
        let (mut y, mut inv_std) = (like(self.dnn, x)?, empty(self.dnn, &x.dims()[..2])?);
        self.dnn.norm(
            &NORM,
            x,
            Affine::scale(&self.weights[name]),
            Statistics::save_rms(&mut inv_std),
            &mut y,
        )?;
        Ok((y, inv_std))
    }

    fn product(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let mut y = like(self.dnn, a)?;
        self.dnn.binary(BinaryOp::Mul, a, b, &mut y).map(|()| y)
    }

    /// The block, with `attend` for its attention from `[q, k, v]` into a tensor like `q`.
    pub fn forward_with(
        &self,
        x: &Tensor,
        attend: impl FnOnce(&[Tensor; 3], &mut Tensor) -> Result<()>,
    ) -> Result<Activations> {
        let (plain, first) = (Epilogue::new(), self.norm("norm1", x)?);
        let qkv = [
            self.linear("wq", &first.0, plain)?,
            self.linear("wk", &first.0, plain)?,
            self.linear("wv", &first.0, plain)?,
        ];
        let mut attended = like(self.dnn, x)?;
        attend(&qkv, &mut attended)?;
        let h = self.linear("wo", &attended, plain.residual(x))?;

        let second = self.norm("norm2", &h)?;
        let (gate, up) =
            (self.linear("gate", &second.0, plain)?, self.linear("up", &second.0, plain)?);
        let mut opened = like(self.dnn, &gate)?;
        self.dnn.activation(Activation::SILU, &gate, &mut opened)?;
        let gated = self.product(&opened, &up)?;
        let y = self.linear("down", &gated, plain.residual(&h))?;
        Ok(Activations {
            y,
            normal: [first, second],
            qkv,
            attended,
            h,
            mlp: [gate, up, opened, gated],
        })
    }

    /// The block on whole sequences. Also gives attention's statistics.
    pub fn forward(&self, x: &Tensor) -> Result<(Activations, cudnnxx::Tensor<f32>)> {
        let mut statistics = empty(self.dnn, &[x.dims()[0], WIDTH / HEAD, x.dims()[1]])?;
        let activations = self.forward_with(x, |[q, k, v], o| {
            let (q, k, v) = (heads(q.view())?, heads(k.view())?, heads(v.view())?);
            self.dnn.attention(
                &CAUSAL,
                &AttentionInputs::new(&q, &k, &v),
                &mut heads(o.view_mut())?,
                Some(&mut statistics),
            )
        })?;
        Ok((activations, statistics))
    }

    /// The gradient of `x` and of each weight, by their names.
    pub fn backward(
        &self,
        x: &Tensor,
        (kept, statistics): &(Activations, cudnnxx::Tensor<f32>),
        dy: &Tensor,
    ) -> Result<Named> {
        let (dnn, mut gradients) = (self.dnn, Named::new());
        let Activations {
            normal: [first, second],
            qkv: [q, k, v],
            attended,
            h,
            mlp: [gate, up, opened, gated],
            ..
        } = kept;
        let dgated = self.linear_backward(&mut gradients, gated, &[("down", dy)])?;
        let (dup, mut dgate) = (self.product(&dgated, opened)?, like(dnn, gate)?);
        dnn.activation_backward(Activation::SILU, gate, &self.product(&dgated, up)?, &mut dgate)?;
        let dsecond =
            self.linear_backward(&mut gradients, &second.0, &[("gate", &dgate), ("up", &dup)])?;
        let dh = self.norm_backward(&mut gradients, "norm2", (h, &second.1), &dsecond, dy)?;

        let dattended = self.linear_backward(&mut gradients, attended, &[("wo", &dh)])?;
        let (mut dq, mut dk, mut dv) = (like(dnn, q)?, like(dnn, k)?, like(dnn, v)?);
        dnn.attention_backward(
            &CAUSAL,
            &AttentionInputs::new(&heads(q.view())?, &heads(k.view())?, &heads(v.view())?),
            (&heads(attended.view())?, statistics),
            &heads(dattended.view())?,
            AttentionGradients {
                dq: &mut heads(dq.view_mut())?,
                dk: &mut heads(dk.view_mut())?,
                dv: &mut heads(dv.view_mut())?,
                dbias: None,
            },
        )?;
        let dfirst = self.linear_backward(
            &mut gradients,
            &first.0,
            &[("wq", &dq), ("wk", &dk), ("wv", &dv)],
        )?;
        let dx = self.norm_backward(&mut gradients, "norm1", (x, &first.1), &dfirst, &dh)?;
        gradients.insert("x", dx);
        Ok(gradients)
    }

    /// The gradient of an `x` that feeds each of `layers`.
    fn linear_backward(
        &self,
        gradients: &mut Named,
        x: &Tensor,
        layers: &[(&'static str, &Tensor)],
    ) -> Result<Tensor> {
        let (mut total, mut dx) = (Tensor::zeros(self.dnn, *x.layout())?, like(self.dnn, x)?);
        for &(name, dy) in layers {
            let mut dw = like(self.dnn, &self.weights[name])?;
            self.dnn.linear_backward(
                x,
                &self.weights[name],
                dy,
                LinearGradients { dx: Some(&mut dx), dw: Some(&mut dw), dbias: None },
            )?;
            descriptor::transform_tensor(self.dnn, Blend::ACCUMULATE, &dx, &mut total)?;
            gradients.insert(name, dw);
        }
        Ok(total)
    }

    /// The gradient of an `x` that feeds a norm and a residual connection.
    fn norm_backward(
        &self,
        gradients: &mut Named,
        name: &'static str,
        (x, inv_std): (&Tensor, &cudnnxx::Tensor<f32>),
        dy: &Tensor,
        dresidual: &Tensor,
    ) -> Result<Tensor> {
        let (mut dx, mut dscale) = (like(self.dnn, x)?, like(self.dnn, &self.weights[name])?);
        self.dnn.norm_backward(
            &NORM,
            x,
            &self.weights[name],
            Saved::rms(inv_std),
            dy,
            NormGradients { dx: &mut dx, dscale: &mut dscale, dbias: None },
        )?;
        gradients.insert(name, dscale);
        descriptor::transform_tensor(self.dnn, Blend::ACCUMULATE, dresidual, &mut dx).map(|()| dx)
    }
}
