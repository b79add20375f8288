//! Runs a transformer block forward and backward, then decodes the same tokens one at a time from
//! a paged cache, and checks that both give the same output.
#![forbid(unsafe_code)]

mod block;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};

use block::{Block, HEAD, KV_HEADS, Tensor, WIDTH, heads};
use clap::Parser;
use cudnnxx::indices::{Lengths, PageTable};
use cudnnxx::ops::AttentionInputs;
use cudnnxx::params::{LengthsSpec, PagesSpec};
use cudnnxx::{Attention, Cudnn, Layout};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use support::{check, empty, like, random, values};

const BATCH: usize = 2;
const TOKENS: usize = 96;
const PAGE: usize = 16;

#[derive(Parser)]
struct Arguments {
    /// Writes the input, the weights, the output and every gradient to this safetensors file
    #[arg(long)]
    save: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let (dnn, rng, layout) = (
        &Cudnn::new(0)?,
        &mut fastrand::Rng::with_seed(1),
        Layout::packed([BATCH, TOKENS, WIDTH])?,
    );
    let (block, x, dy) =
        (Block::new(dnn, rng)?, random(dnn, rng, layout, 1.0)?, random(dnn, rng, layout, 1.0)?);
    let forward = block.forward(&x)?;
    let gradients = block.backward(&x, &forward, &dy)?;
    if let Some(path) = arguments.save {
        let given = block.weights.iter().map(|(name, tensor)| (*name, tensor)).chain([
            ("x", &x),
            ("dy", &dy),
            ("y", &forward.0.y),
        ]);
        let gradients = gradients.iter().map(|(name, tensor)| (format!("d{name}"), tensor));
        save(&path, given.map(|(name, tensor)| (name.into(), tensor)).chain(gradients))?;
    }
    check(
        "decoding against the whole sequence",
        &values(dnn, &decode(dnn, &block, &x)?)?,
        &values(dnn, &forward.0.y)?,
        5e-3,
    )
}

/// One plan serves every step, and no step waits for the GPU.
fn decode(dnn: &Cudnn, block: &Block<'_>, x: &Tensor) -> cudnnxx::Result<Tensor> {
    let spec =
        PagesSpec { batch: BATCH, per_sequence: TOKENS / PAGE, pages: BATCH * TOKENS / PAGE };
    // The sequences take turns at the free pages.
    let pages: Vec<Vec<_>> =
        (0..BATCH).map(|sequence| (sequence..spec.pages).step_by(BATCH).collect()).collect();
    let (table, cache) =
        (PageTable::new(dnn, spec, &pages)?, Layout::packed([spec.pages, KV_HEADS, PAGE, HEAD])?);
    let (one, mut lengths) = (
        Lengths::new(dnn, LengthsSpec::padded(BATCH, 1), &[1; BATCH])?,
        Lengths::new(dnn, LengthsSpec::padded(BATCH, TOKENS), &[0; BATCH])?,
    );
    let (mut keys, mut values, mut token, mut y) = (
        Tensor::zeros(dnn, cache)?,
        Tensor::zeros(dnn, cache)?,
        empty(dnn, &[BATCH, 1, WIDTH])?,
        like(dnn, x)?,
    );
    for step in 0..TOKENS {
        lengths.advance(1)?;
        dnn.copy(&x.view().narrow(1, step..step + 1)?, &mut token)?;
        let activations = block.forward_with(&token, |[q, k, v], o| {
            for (new, cache) in [(k, &mut keys), (v, &mut values)] {
                let (page, row) = (pages[0][step / PAGE], step % PAGE);
                dnn.copy(
                    &heads(new.view())?,
                    &mut cache.view_mut().narrow(0, page..page + BATCH)?.narrow(2, row..row + 1)?,
                )?;
            }
            let q = heads(q.view())?;
            let inputs =
                AttentionInputs::new(&q, &keys, &values).lengths(&one, &lengths).pages(&table);
            dnn.attention(&Attention::new(), &inputs, &mut heads(o.view_mut())?, None)
        })?;
        dnn.copy(&activations.y, &mut y.view_mut().narrow(1, step..step + 1)?)?;
    }
    Ok(y)
}

fn save<'t>(
    path: &Path,
    tensors: impl Iterator<Item = (String, &'t Tensor)>,
) -> anyhow::Result<()> {
    let host = tensors
        .map(|(name, tensor)| Ok((name, tensor.dims().to_vec(), tensor.to_host()?)))
        .collect::<cudnnxx::Result<Vec<_>>>()?;
    let views = host.iter().map(|(name, dims, data)| {
        Ok((name, TensorView::new(Dtype::F16, dims.clone(), bytemuck::cast_slice(data))?))
    });
    Ok(safetensors::serialize_to_file(views.collect::<anyhow::Result<Vec<_>>>()?, None, path)?)
}
