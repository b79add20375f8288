//! Causal grouped-query attention on BSHD tensors, forward and backward, checked against the CPU.
#![forbid(unsafe_code)]

#[allow(dead_code)]
#[path = "../tests/suite/reference/attention.rs"]
mod reference;
#[allow(dead_code)]
#[path = "../tests/suite/support"]
mod support {
    pub mod array;
}
#[path = "support/mod.rs"]
mod shared;

use cudnnxx::ops::{AttentionGradients, AttentionInputs};
use cudnnxx::params::Diagonal;
use cudnnxx::{Cudnn, Layout, bf16};
use shared::{check, empty, like, random, values};
use support::array::Array;

fn main() -> anyhow::Result<()> {
    let (dnn, rng) = (&Cudnn::new(0)?, &mut fastrand::Rng::with_seed(1));
    let case = reference::Case {
        causal: Some(Diagonal::TopLeft),
        ..reference::Case::new(2, [8, 2], [200, 200], 64)
    };
    // Dims are always [batch, heads, tokens, size]. The strides put the tokens before the heads.
    let mut bshd = |[b, h, s, d]: [usize; 4]| {
        random::<bf16>(dnn, rng, Layout::packed([b, s, h, d])?.transpose(1, 2)?, 1.0)
    };
    let [q, k, v, d_o] = case.dims().map(&mut bshd);
    let (q, k, v, d_o) = (q?, k?, v?, d_o?);

    let (attention, inputs) = (case.parameters(), AttentionInputs::new(&q, &k, &v));
    let (mut o, mut statistics) = (like(dnn, &q)?, empty(dnn, &case.statistics())?);
    dnn.attention(&attention, &inputs, &mut o, Some(&mut statistics))?;
    let (mut dq, mut dk, mut dv) = (like(dnn, &q)?, like(dnn, &k)?, like(dnn, &v)?);
    dnn.attention_backward(
        &attention,
        &inputs,
        (&o, &statistics),
        &d_o,
        AttentionGradients { dq: &mut dq, dk: &mut dk, dv: &mut dv, dbias: None },
    )?;

    let host = |tensor: &cudnnxx::Tensor<bf16>| {
        values(dnn, tensor).map(|data| Array { dims: tensor.dims().to_vec(), data })
    };
    let expected = case.compute(
        &reference::Inputs { qkv: [host(&q)?, host(&k)?, host(&v)?], bias: None, kept: None },
        &host(&d_o)?,
    );
    let [dqs, dks, dvs] = expected.gradients;
    for (name, actual, expected) in
        [("o", o, expected.o), ("dq", dq, dqs), ("dk", dk, dks), ("dv", dv, dvs)]
    {
        check(name, &values(dnn, &actual)?, &expected.data, 1e-2)?;
    }
    Ok(())
}
