//! What needs no GPU: configs, checkpoints and plans. `tests/pytorch/llama.py` checks the numbers.

use cudnnxx::plan::Executor;
use googletest::prelude::{contains_substring, expect_eq, expect_that, gtest, near};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::*;

fn config(changes: serde_json::Value) -> Result<Config> {
    let mut json = json!({
        "model_type": "llama", "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4,
        "num_key_value_heads": 2, "num_hidden_layers": 1, "vocab_size": 50, "tie_word_embeddings": true,
    });
    changes.as_object().into_iter().flatten().for_each(|(name, value)| json[name] = value.clone());
    Config::parse(&format!("\u{feff}{json:#}\r\n"))
}

/// Reads a checkpoint of zeros for the unchanged config.
fn weights(config: &Config) -> Result<Weights<Matrix<bf16>>> {
    let zeros = [0; 96 * 64 * 2];
    let tensors: [(&str, &[usize]); 11] = [
        ("embed_tokens", &[50, 64]),
        ("norm", &[64]),
        ("layers.0.input_layernorm", &[64]),
        ("layers.0.post_attention_layernorm", &[64]),
        ("layers.0.self_attn.q_proj", &[64, 64]),
        ("layers.0.self_attn.k_proj", &[32, 64]),
        ("layers.0.self_attn.v_proj", &[32, 64]),
        ("layers.0.self_attn.o_proj", &[64, 64]),
        ("layers.0.mlp.gate_proj", &[96, 64]),
        ("layers.0.mlp.up_proj", &[96, 64]),
        ("layers.0.mlp.down_proj", &[64, 96]),
    ];
    let folder = tempfile::tempdir()?;
    for (number, shard) in tensors.chunks(6).enumerate() {
        let view = |&(name, dims): &(&str, &[usize])| {
            let bytes = &zeros[..2 * dims.iter().product::<usize>()];
            (
                format!("model.{name}.weight"),
                TensorView::new(Dtype::F16, dims.into(), bytes).unwrap(),
            )
        };
        fs::write(
            folder.path().join(format!("{number}.safetensors")),
            safetensors::serialize(shard.iter().map(view), None)?,
        )?;
    }
    read_weights(folder.path(), config)
}

#[gtest]
fn what_is_missing_or_unsupported_is_named() {
    for (changes, name) in [
        (json!({"model_type": "gpt2"}), "`model_type` is \"gpt2\""),
        (json!({"attention_bias": true}), "`attention_bias`"),
        (json!({"rope_scaling": {"type": "yarn"}}), "\"yarn\""),
        (json!({"rope_parameters": {"rope_type": "llama3"}}), "`factor`"),
        (json!({"hidden_size": null}), "`hidden_size`"),
        (json!({"num_key_value_heads": 3}), "`num_key_value_heads`"),
        (json!({"tie_word_embeddings": false}), "`lm_head.weight` is missing"),
        (json!({"num_hidden_layers": 2}), "`model.layers.1.input_layernorm.weight` is missing"),
        (json!({"vocab_size": 51}), "`model.embed_tokens.weight` has dims [50, 64]"),
    ] {
        let error = config(changes).and_then(|config| weights(&config)).err();
        expect_that!(format!("{:#}", error.unwrap()), contains_substring(name));
    }
}

#[gtest]
fn llama_3_slows_only_the_slow_pairs() {
    let rope = json!({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64});
    let plain = config(json!({})).unwrap().frequencies;
    let scaled = config(json!({"rope_scaling": rope})).unwrap().frequencies;
    expect_eq!(scaled[0], plain[0]);
    expect_that!(scaled[7], near(plain[7] / 8.0, 1e-12));
}

#[gtest]
fn a_prompt_runs_on_cudnn_and_no_step_copies_the_cache() {
    let config = config(json!({})).unwrap();
    let dims = weights(&config).unwrap().map(|matrix| Ok(matrix.dims)).unwrap();
    let profile = DeviceProfile::h100().unwrap();
    for (sizes, flash_steps) in sizes(64, 2000).into_iter().zip([1, 0]) {
        let schedule = profile
            .schedule(&Network::<bf16>::new(&config, &dims, sizes).unwrap().graph, &Options::new())
            .unwrap();
        expect_eq!(
            schedule.steps().iter().filter(|step| step.executor() == Executor::Cudnn).count(),
            flash_steps,
            "{schedule}"
        );
        expect_eq!(
            schedule.workspace_size() / (2 * sizes.cache(&config).iter().product::<usize>()),
            0,
            "{schedule}"
        );
    }
}
