//! The whole model as one graph, which takes some tokens of each of some sequences.

use anyhow::Result;
use cudnnxx::graph::{AttentionValues, Input, LengthsInput, Output, PagesInput, Value};
use cudnnxx::params::{Diagonal, LengthsSpec, PagesSpec, Rotary};
use cudnnxx::{Activation, Attention, Element, Float, Graph, Layout, Norm, TensorSpec};

use crate::config::Config;
use crate::weights::Weights;

/// The tokens in a page of the cache.
pub const PAGE: usize = 16;

#[derive(Clone, Copy)]
pub struct Sizes {
    /// The most new tokens of a sequence.
    pub tokens: usize,
    pub pages: PagesSpec,
}

impl Sizes {
    /// Those of the queries and of the keys.
    pub fn lengths(&self) -> [LengthsSpec; 2] {
        [self.tokens, self.longest()].map(|limit| LengthsSpec::padded(self.pages.batch, limit))
    }

    pub fn longest(&self) -> usize {
        self.pages.per_sequence * PAGE
    }

    /// The dims of a layer's keys, or of its values.
    pub fn cache(&self, config: &Config) -> [usize; 3] {
        [self.pages.pages * PAGE, config.cache_heads, config.head_size]
    }
}

pub struct Network<T> {
    pub graph: Graph,
    pub weights: Weights<Input<T>>,
    /// The cosines and the sines of rotary embedding.
    pub angles: [Input<f32>; 2],
    /// Each new token, then each one's position, then each one's row in the cache, and then the last of each sequence.
    pub indices: Input<i32>,
    pub lengths: [LengthsInput; 2],
    pub pages: PagesInput,
    /// The keys and the values of each layer in turn.
    pub caches: Vec<Output<T>>,
    pub logits: Output<f32>,
    pub next: Output<i32>,
}

fn input<T: Element>(g: &mut Graph, name: &str, dims: impl AsRef<[usize]>) -> Result<Input<T>> {
    Ok(g.input_spec(name, TensorSpec::new::<T>(Layout::packed(dims)?))?)
}

/// A linear layer on the RMS norm of `x`.
fn project<T: Float>(
    g: &mut Graph,
    config: &Config,
    x: Value,
    scale: Input<T>,
    weight: Input<T>,
) -> Result<Value> {
    let normal = g.norm(&Norm::rms(1).epsilon(config.epsilon), x, scale, None)?.y;
    let normal = g.cast::<T>(normal)?;
    Ok(g.linear(normal, weight)?)
}

impl<T: Float> Network<T> {
    /// `dims` has those of each weight.
    pub fn new(config: &Config, dims: &Weights<[usize; 2]>, sizes: Sizes) -> Result<Self> {
        let &Config { heads, cache_heads, head_size, hidden, .. } = config;
        let batch = sizes.pages.batch;
        let rows = batch * sizes.tokens;
        let mut graph = Graph::new();
        let g = &mut graph;
        let weights = dims.map(|dims| input::<T>(g, "weight", dims))?;
        let table = [sizes.longest(), head_size / 2];
        let [cos, sin] = [input(g, "cos", table)?, input(g, "sin", table)?];
        let indices = input(g, "indices", [3 * rows + batch])?;
        let [queries, keys] = sizes.lengths();
        let lengths = [g.lengths("queries", queries)?, g.lengths("keys", keys)?];
        let pages = g.pages("pages", sizes.pages)?;

        let tokens = g.narrow(indices, 0, 0..rows)?;
        let positions = g.narrow(indices, 0, rows..2 * rows)?;
        let positions = g.reshape(positions, [batch, sizes.tokens])?;
        let slots = g.narrow(indices, 0, 2 * rows..3 * rows)?;
        let mut caches = Vec::new();
        let mut x = g.gather(weights.outer[0], 0, tokens)?;
        for &[first_scale, qkv, o, second_scale, gate_and_up, down] in &weights.layers {
            let projected = project(g, config, x, first_scale, qkv)?;
            let projected = g.cast::<T>(projected)?;
            let projected =
                g.reshape(projected, [batch, sizes.tokens, heads + 2 * cache_heads, head_size])?;
            let projected = g.transpose(projected, 1, 2)?;
            let turning = g.narrow(projected, 1, 0..heads + cache_heads)?;
            let turned = g.rotate(Rotary::Halves, turning, (cos, sin), Some(positions))?;
            let turned = g.cast::<T>(turned)?;
            let mut append = |source: Value, first_head: usize| -> Result<Value> {
                let new = g.narrow(source, 1, first_head..first_head + cache_heads)?;
                let new = g.transpose(new, 1, 2)?;
                let new = g.reshape(new, [rows, cache_heads, head_size])?;
                let cache = input::<T>(g, "cache", sizes.cache(config))?;
                let cache = g.write_rows(cache, 0, slots, new)?;
                caches.push(cache);
                let paged = g.reshape(cache, [sizes.pages.pages, PAGE, cache_heads, head_size])?;
                Ok(g.transpose(paged, 1, 2)?)
            };
            let k = append(turned, heads)?;
            let v = append(projected, heads + cache_heads)?;
            let q = g.narrow(turned, 1, 0..heads)?;
            let values = AttentionValues {
                lengths: Some(lengths),
                pages: Some(pages),
                ..AttentionValues::new(q, k, v)
            };
            let attended = g.attention(&Attention::new().causal(Diagonal::BottomRight), &values)?.o;
            let attended = g.transpose(attended, 1, 2)?;
            let attended = g.reshape(attended, [rows, heads * head_size])?;
            let mixed = g.linear(attended, o)?;
            x = g.add(mixed, x)?;

            let wide = project(g, config, x, second_scale, gate_and_up)?;
            let gate = g.narrow(wide, 1, 0..hidden)?;
            let gate = g.activation(Activation::SILU, gate)?;
            let up = g.narrow(wide, 1, hidden..2 * hidden)?;
            let gated = g.mul(gate, up)?;
            let gated = g.cast::<T>(gated)?;
            let narrow = g.linear(gated, down)?;
            x = g.add(narrow, x)?;
        }
        let last = g.narrow(indices, 0, 3 * rows..3 * rows + batch)?;
        let x = g.gather(x, 0, last)?;
        let logits = project(
            g,
            config,
            x,
            weights.outer[1],
            *weights.outer.get(2).unwrap_or(&weights.outer[0]),
        )?;
        let logits = g.output("logits", logits)?;
        let next = g.argmax(logits, 1)?;
        let next = g.output("next", next)?;
        Ok(Self {
            graph,
            weights,
            angles: [cos, sin],
            indices,
            lengths,
            pages,
            caches,
            logits,
            next,
        })
    }
}
