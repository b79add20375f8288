//! A Llama model's `config.json`, as `transformers` 4 or 5 writes it.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub struct Config {
    pub layers: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub cache_heads: usize,
    pub head_size: usize,
    pub words: usize,
    pub longest: usize,
    pub epsilon: f64,
    /// Whether the embeddings are also the last layer's weights.
    pub is_tied: bool,
    /// The tokens that end a text.
    pub ends: Vec<u32>,
    /// The angle that each pair of a head turns by, from one position to the next.
    pub frequencies: Vec<f64>,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(
            json["model_type"] == "llama",
            "`model_type` is {}, not \"llama\"",
            json["model_type"]
        );
        for (name, supported) in [
            ("hidden_act", Value::from("silu")),
            ("attention_bias", false.into()),
            ("mlp_bias", false.into()),
            ("quantization_config", Value::Null),
        ] {
            ensure!(
                json[name].is_null() || json[name] == supported,
                "`{name}` is {}, but only {supported} is supported",
                json[name]
            );
        }
        let size = |name: &str, default: Option<usize>| {
            let size = if json[name].is_null() {
                default
            } else {
                json[name].as_u64().map(|size| size as usize)
            };
            size.filter(|size| (1..1 << 28).contains(size))
                .with_context(|| format!("`{name}` must be a positive integer below 2^28"))
        };
        let width = size("hidden_size", None)?;
        let heads = size("num_attention_heads", None)?;
        let cache_heads = size("num_key_value_heads", Some(heads))?;
        let head_size = size("head_dim", Some(width / heads))?;
        ensure!(
            heads % cache_heads == 0,
            "`num_key_value_heads` must divide `num_attention_heads`"
        );
        ensure!(head_size % 2 == 0, "`head_dim` must be even");
        let ends = json["eos_token_id"]
            .as_array()
            .map_or(std::slice::from_ref(&json["eos_token_id"]), Vec::as_slice);
        Ok(Self {
            layers: size("num_hidden_layers", None)?,
            width,
            hidden: size("intermediate_size", None)?,
            heads,
            cache_heads,
            head_size,
            words: size("vocab_size", None)?,
            longest: size("max_position_embeddings", Some(2048))?,
            epsilon: json["rms_norm_eps"].as_f64().unwrap_or(1e-6),
            is_tied: json["tie_word_embeddings"] == true,
            ends: ends.iter().filter_map(|end| end.as_u64()?.try_into().ok()).collect(),
            frequencies: frequencies(&json, head_size)?,
        })
    }
}

fn frequencies(json: &Value, head_size: usize) -> Result<Vec<f64>> {
    let name = if json["rope_scaling"].is_null() { "rope_parameters" } else { "rope_scaling" };
    let rope = &json[name];
    let base = rope["rope_theta"].as_f64().or(json["rope_theta"].as_f64()).unwrap_or(10_000.0);
    let plain = (0..head_size / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_size as f64));
    match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
        "default" => Ok(plain.collect()),
        "llama3" => {
            let number = |field: &str| {
                rope[field].as_f64().with_context(|| format!("`{name}` has no `{field}`"))
            };
            let factor = number("factor")?;
            let [low, high] = [number("low_freq_factor")?, number("high_freq_factor")?];
            let trained = number("original_max_position_embeddings")?;
            // Pairs that made few turns over the trained length are slowed.
            let scaled = |frequency: f64| {
                let kept = ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            };
            Ok(plain.map(scaled).collect())
        }
        other => bail!(
            "`{name}` has the type \"{other}\", but only \"default\" and \"llama3\" are supported"
        ),
    }
}
