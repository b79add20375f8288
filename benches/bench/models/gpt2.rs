//! A training step of one block of GPT-2 small and its head, with AdamW.

use anyhow::Result;
use cudnnxx::Activation::{GeluTanh, Identity};
use cudnnxx::ops::{AttentionGradients, AttentionInputs};
use cudnnxx::params::{BinaryOp, Diagonal};
use cudnnxx::{Attention, Epilogue, Layout, Norm, Tensor};

use super::net::{Net, Results};
use super::training::{Half, Linear, Normalized, Trainer};
use super::transformers::{HEAD, heads, qkv};

const BATCH: usize = 8;
const TOKENS: usize = 1024;
const WIDTH: usize = 768;
const WORDS: usize = 50_257;
const CAUSAL: Attention = Attention::new().causal(Diagonal::TopLeft);

/// Gives the gradients of the input and of the first layer's weights.
pub fn step(net: &Net<'_>) -> Result<Results> {
    let dnn = net.dnn;
    let trainer = &Trainer::adamw(net)?;
    let normalize = |x| Normalized::forward(trainer, Norm::layer(1), x, 1.0, Identity);
    let linear =
        |x, outputs, after: Epilogue<'_, Half>| Linear::forward(trainer, x, outputs, true, after);

    let (first_norm, t) =
        normalize(net.cast::<Half, Half>(&*net.image(&[BATCH * TOKENS, WIDTH])?)?)?;
    let (projection, projected) = linear(t, 3 * WIDTH, Epilogue::new())?;
    let [q, k, v] = qkv(&projected, BATCH)?;
    let inputs = AttentionInputs::new(&q, &k, &v);
    let mut statistics = Tensor::uninit(dnn, Layout::packed([BATCH, WIDTH / HEAD, TOKENS, 1])?)?;
    let attended =
        net.make(*q.layout(), |o| dnn.attention(&CAUSAL, &inputs, o, Some(&mut statistics)))?;
    let attended = attended.transpose(1, 2)?.reshape([BATCH * TOKENS, WIDTH])?;
    let (mixing, x) = linear(attended, WIDTH, Epilogue::new().residual(&first_norm.x))?;
    let (second_norm, t) = normalize(x)?;
    let (up, hidden) = linear(t, 4 * WIDTH, Epilogue::new())?;
    let (down, x) = linear(
        net.activation(GeluTanh, &hidden)?,
        WIDTH,
        Epilogue::new().residual(&second_norm.x),
    )?;
    let (last_norm, t) = normalize(x)?;
    let (head, logits) = Linear::forward(trainer, t, WORDS, false, Epilogue::new())?;

    let dlogits = trainer.loss_gradient(&logits)?;
    drop(logits);
    let [dt, _] = head.backward(trainer, &dlogits)?;
    drop((head, dlogits));
    let mut dx = last_norm.backward(trainer, &dt)?;
    let [dt, _] = down.backward(trainer, &dx)?;
    let dhidden =
        net.make(*hidden.layout(), |dx| dnn.activation_backward(GeluTanh, &hidden, &dt, dx))?;
    let [dt, _] = up.backward(trainer, &dhidden)?;
    dx = net.binary(BinaryOp::Add, &dx, &second_norm.backward(trainer, &dt)?)?;
    let [dattended, _] = mixing.backward(trainer, &dx)?;
    let mut dprojected = projected.uninit_like(dnn)?;
    {
        let layout = *heads(&projected, BATCH)?.layout();
        let mut whole = Tensor::new(dprojected.memory_mut(), layout)?;
        let [dq, dk, dv] = &mut whole.chunks_mut(dnn, 1)?;
        let forward = (&heads(&mixing.x, BATCH)? as _, &statistics as _);
        let gradients = AttentionGradients { dq, dk, dv, dbias: None };
        dnn.attention_backward(&CAUSAL, &inputs, forward, &heads(&dattended, BATCH)?, gradients)?;
    }
    let [dt, dw] = projection.backward(trainer, &dprojected)?;
    dx = net.binary(BinaryOp::Add, &dx, &first_norm.backward(trainer, &dt)?)?;
    Ok(Results::of(dx).and(dw))
}
