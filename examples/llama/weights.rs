//! A Llama model's weights, under the names that `transformers` gives them.

use anyhow::{Result, ensure};
use cudnnxx::Element;
use safetensors::SafeTensors;

use crate::config::Config;
use crate::files;

/// Each weight is a `W`: its numbers on the host, a tensor, or an input of a graph.
pub struct Weights<W> {
    /// The embeddings, the last norm's scale, and the last layer's weights unless they are tied.
    pub outer: Vec<W>,
    /// For each layer: the first scale, `q`, `k` and `v` as one, `o`, the second scale, the gate and `up` as one, and `down`.
    pub layers: Vec<[W; 6]>,
}

/// A matrix on the host. A scale has one row.
pub struct Matrix<T> {
    pub dims: [usize; 2],
    pub elements: Vec<T>,
}

impl<T: Element> Weights<Matrix<T>> {
    pub fn read(config: &Config, checkpoint: &[SafeTensors<'_>]) -> Result<Self> {
        let &Config { width, hidden, words, .. } = config;
        let queries = config.heads * config.head_size;
        let keys = config.cache_heads * config.head_size;
        // Stacks the rows of tensors with these names and dims.
        let stack = |prefix: &str, parts: &[(&str, &[usize])]| {
            let mut elements = Vec::new();
            for &(name, wanted) in parts {
                let name = format!("{prefix}{name}.weight");
                let (dims, part) = files::read::<T>(checkpoint, &name)?;
                ensure!(
                    dims == wanted,
                    "the tensor `{name}` has dims {dims:?}, but the config needs {wanted:?}"
                );
                elements.extend(part);
            }
            let columns = parts[0].1[parts[0].1.len() - 1];
            Ok(Matrix { dims: [elements.len() / columns, columns], elements })
        };
        let layer = |number| {
            let prefix = &format!("model.layers.{number}.");
            Ok([
                stack(prefix, &[("input_layernorm", &[width])])?,
                stack(
                    prefix,
                    &[
                        ("self_attn.q_proj", &[queries, width]),
                        ("self_attn.k_proj", &[keys, width]),
                        ("self_attn.v_proj", &[keys, width]),
                    ],
                )?,
                stack(prefix, &[("self_attn.o_proj", &[width, queries])])?,
                stack(prefix, &[("post_attention_layernorm", &[width])])?,
                stack(
                    prefix,
                    &[("mlp.gate_proj", &[hidden, width]), ("mlp.up_proj", &[hidden, width])],
                )?,
                stack(prefix, &[("mlp.down_proj", &[width, hidden])])?,
            ])
        };
        let mut outer = vec![
            stack("model.", &[("embed_tokens", &[words, width])])?,
            stack("model.", &[("norm", &[width])])?,
        ];
        if !config.is_tied {
            outer.push(stack("", &[("lm_head", &[words, width])])?);
        }
        Ok(Self { outer, layers: (0..config.layers).map(layer).collect::<Result<_>>()? })
    }
}

impl<W> Weights<W> {
    pub fn iter(&self) -> impl Iterator<Item = &W> {
        self.outer.iter().chain(self.layers.iter().flatten())
    }

    pub fn map<V>(&self, mut convert: impl FnMut(&W) -> Result<V>) -> Result<Weights<V>> {
        let outer = self.outer.iter().map(&mut convert).collect::<Result<_>>()?;
        let layer = |[a, b, c, d, e, f]: &[W; 6]| {
            Ok([convert(a)?, convert(b)?, convert(c)?, convert(d)?, convert(e)?, convert(f)?])
        };
        Ok(Weights { outer, layers: self.layers.iter().map(layer).collect::<Result<_>>()? })
    }
}
