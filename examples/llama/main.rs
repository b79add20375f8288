//! Continues texts with a pretrained Llama model, over a paged cache. Each step is one replay.
#![forbid(unsafe_code)]

mod batching;
mod config;
#[path = "../support/weights.rs"]
mod files;
mod network;
mod step;
#[cfg(test)]
mod tests;
mod weights;

use std::fs;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Error, Result, ensure};
use clap::{Parser, ValueEnum};
use config::Config;
use cudnnxx::params::PagesSpec;
use cudnnxx::plan::DeviceProfile;
use cudnnxx::{Cudnn, Float, Options, bf16, f16};
use network::{Network, PAGE, Sizes};
use serde_json::json;
use step::{Model, Step};
use tokenizers::Tokenizer;
use weights::{Matrix, Weights};

/// A prompt is read so many tokens at a time.
const CHUNK: usize = 256;

/// Continues each prompt with the likeliest tokens.
#[derive(Parser)]
struct Arguments {
    /// A folder with `config.json`, `tokenizer.json` and safetensors files, such as those of
    /// huggingface.co/HuggingFaceTB/SmolLM2-135M
    model: PathBuf,
    /// The texts to continue
    #[arg(required = true)]
    prompts: Vec<String>,
    /// The most tokens to add to each
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// The most prompts that run at once
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
    /// The type of the weights and of the cache
    #[arg(long = "type", default_value = "bf16")]
    data_type: Type,
    /// Prints how a decoding step would run on an H100, and needs no GPU
    #[arg(long)]
    plan: bool,
    /// Writes each prompt's new tokens, with their logits, to this JSON file
    #[arg(long)]
    save: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Type {
    Bf16,
    F16,
    F32,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.data_type {
        Type::Bf16 => run::<bf16>(&arguments),
        Type::F16 => run::<f16>(&arguments),
        Type::F32 => run::<f32>(&arguments),
    }
}

fn reading<T>(path: &Path, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    read(path).with_context(|| format!("reading {}", path.display()))
}

fn read_weights<T: Float>(folder: &Path, config: &Config) -> Result<Weights<Matrix<T>>> {
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "safetensors"));
    ensure!(!paths.is_empty(), "it has no safetensors file");
    let contents = paths
        .iter()
        .map(|path| reading(path, |path| Ok(fs::read(path)?)))
        .collect::<Result<Vec<_>>>()?;
    let checkpoint =
        paths.iter().zip(&contents).map(|(path, bytes)| reading(path, |_| files::parse(bytes)));
    Weights::read(config, &checkpoint.collect::<Result<Vec<_>>>()?)
}

/// The tokens of each prompt, which leave room for `limit` more.
fn encode(
    tokenizer: &Tokenizer,
    config: &Config,
    prompts: &[String],
    limit: usize,
) -> Result<Vec<Vec<u32>>> {
    let encode = |(number, text): (usize, &String)| {
        let tokens =
            tokenizer.encode(text.as_str(), true).map_err(Error::from_boxed)?.get_ids().to_vec();
        ensure!(!tokens.is_empty(), "prompt {number} is empty");
        ensure!(
            tokens.iter().all(|&token| (token as usize) < config.words),
            "prompt {number} has a token that the model lacks"
        );
        ensure!(
            tokens.len() + limit <= config.longest,
            "prompt {number} has {} tokens, and with {limit} more it passes the model's limit of {}",
            tokens.len(),
            config.longest
        );
        Ok(tokens)
    };
    (1..).zip(prompts).map(encode).collect()
}

/// Those of reading a prompt and of decoding, for `batch` sequences of at most `longest` tokens.
fn sizes(batch: usize, longest: usize) -> [Sizes; 2] {
    let per_sequence = longest.div_ceil(PAGE);
    let pages = PagesSpec { batch, per_sequence, pages: batch * per_sequence };
    [
        Sizes { tokens: CHUNK.min(per_sequence * PAGE), pages: PagesSpec { batch: 1, ..pages } },
        Sizes { tokens: 1, pages },
    ]
}

fn run<T: Float>(arguments: &Arguments) -> Result<()> {
    let folder = &arguments.model;
    let limit = arguments.tokens as usize;
    let config =
        reading(&folder.join("config.json"), |path| Config::parse(&fs::read_to_string(path)?))?;
    let mut tokenizer = reading(&folder.join("tokenizer.json"), |path| {
        Tokenizer::from_file(path).map_err(Error::from_boxed)
    })?;
    tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
    let prompts = encode(&tokenizer, &config, &arguments.prompts, limit)?;
    let weights = reading(folder, |folder| read_weights::<T>(folder, &config))?;

    let longest = prompts.iter().map(Vec::len).max().unwrap_or(0) + limit;
    let sizes = sizes(prompts.len().min(arguments.batch.into()), longest);
    let dims = weights.map(|matrix| Ok(matrix.dims))?;
    let networks =
        [Network::<T>::new(&config, &dims, sizes[0])?, Network::new(&config, &dims, sizes[1])?];
    if arguments.plan {
        let profile = DeviceProfile::h100()?;
        let prefill = profile.schedule(&networks[0].graph, &Options::new())?;
        let decode = profile.schedule(&networks[1].graph, &Options::new())?;
        return Ok(writeln!(
            stdout(),
            "{decode}\nReading a prompt takes {} steps.",
            prefill.steps().len()
        )?);
    }

    let dnn = &Cudnn::new(0)?;
    let mut model = Model::upload(dnn, &config, &weights, sizes[1])?;
    let mut prefill = Step::record(dnn, &mut model, &networks[0], sizes[0])?;
    let mut decode = Step::record(dnn, &mut model, &networks[1], sizes[1])?;

    // The earliest prompt that has not ended is printed as it grows. The others wait their turn.
    let mut texts: Vec<_> =
        arguments.prompts.iter().map(|prompt| (prompt.clone(), false)).collect();
    let mut streams: Vec<_> = prompts.iter().map(|_| tokenizer.decode_stream(true)).collect();
    for (stream, tokens) in streams.iter_mut().zip(&prompts) {
        tokens
            .iter()
            .try_for_each(|&token| stream.step(token).map(drop))
            .map_err(Error::from_boxed)?;
    }
    let mut printing = 0;
    let mut saved = vec![Vec::new(); prompts.len()];
    let mut count = 0;
    let start = Instant::now();
    batching::generate([&mut prefill, &mut decode], &prompts, limit, &config.ends, |event| {
        count += 1;
        let (text, has_ended) = &mut texts[event.prompt];
        text.extend(streams[event.prompt].step(event.token).map_err(Error::from_boxed)?);
        *has_ended = event.is_last;
        while let Some((text, has_ended)) = texts.get_mut(printing) {
            write!(stdout(), "{}{}", std::mem::take(text), if *has_ended { "\n\n" } else { "" })?;
            if !*has_ended {
                break;
            }
            printing += 1;
        }
        if arguments.save.is_some() {
            let (step, row) = event.source;
            let logits = &step.logits.to_host()?[row * config.words..][..config.words];
            saved[event.prompt].push(json!({"token": event.token, "logits": logits}));
        }
        Ok(stdout().flush()?)
    })?;
    eprintln!("{count} tokens in {:.3} s", start.elapsed().as_secs_f64());
    if let Some(path) = &arguments.save {
        fs::write(path, json!(saved).to_string())
            .with_context(|| format!("writing {}", path.display()))?;
    }
    Ok(())
}
