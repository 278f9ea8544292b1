//! The flags that several commands share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::DEFAULT_RECOGNISER;
use crate::config::Config;
use crate::options::Decoding;
use crate::runtime::Cuda;
use crate::store::ResolvedModel;

/// One model and how it runs.
#[derive(clap::Args)]
pub struct ModelArgs {
    /// A catalog name (see `voxlet models list`), a Hugging Face id, or a checkpoint or bundle folder
    #[arg(short, long, aliases = ["model-path", "model_path", "checkpoint-path"])]
    pub model: Option<String>,
    #[command(flatten)]
    pub engine: EngineArgs,
}

impl ModelArgs {
    pub fn config(&self) -> Result<Config> {
        let config = self.engine.config()?;
        Ok(Config { model: self.model.clone().or(config.model), ..config })
    }

    /// The model's name, or `default` if none is set, and the config.
    pub fn resolve(&self, default: &str) -> Result<(String, Config)> {
        let config = self.config()?;
        Ok((config.model.clone().unwrap_or_else(|| default.to_owned()), config))
    }
}

/// The model that is set, or else the server's, or else the default recogniser; and how many of
/// them come before those that load on demand.
pub fn named_models(
    config: &Config,
    find: fn(&str, bool) -> Result<ResolvedModel>,
) -> Result<(Vec<ResolvedModel>, usize)> {
    let (names, resident) = match &config.model {
        Some(model) => (vec![model.as_str()], 1),
        None if config.server.entries().next().is_none() => (vec![DEFAULT_RECOGNISER], 1),
        None => {
            let sources = config.server.entries().map(|(_, source)| source);
            (sources.collect(), config.server.models.len())
        }
    };
    let models = names.into_iter().map(|name| find(name, config.offline));
    Ok((models.collect::<Result<_>>()?, resident))
}

/// Reads `file`, or else the one that `VOXLET_CONFIG` names, and applies the `VOXLET_*` variables
/// over it.
pub fn read_config(file: Option<&Path>) -> Result<Config> {
    Ok(file.map_or_else(Config::from_env, |file| Config::from_file(file)?.with_env())?)
}

/// Values stay text here, so that the config parses flags, variables and files alike.
#[derive(clap::Args)]
#[command(next_help_heading = "Engine options")]
pub struct EngineArgs {
    /// A YAML file of settings; flags beat VOXLET_* variables, which beat the file [default: VOXLET_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The speaker models: hub, or a folder with their files or bundle. serve and export need it set
    #[arg(long, value_name = "SOURCE")]
    diarizer: Option<String>,
    /// auto, cpu, cuda, tensorrt or plugin; a list such as tensorrt,cuda allows a fallback
    #[arg(long)]
    provider: Option<String>,
    /// Other providers for single graphs, such as encoder=tensorrt,decoder=cuda
    #[arg(long, value_name = "GRAPH=PROVIDER")]
    placement: Option<String>,
    /// The library of an ONNX Runtime plugin, which is the provider `plugin`
    #[arg(long, value_name = "FILE")]
    plugin: Option<String>,
    /// Run the graphs that TensorRT would get, whatever the provider
    #[arg(long)]
    standard_ops: bool,
    /// The GPU's number, or a provider with or without one: 1, cpu, cuda, cuda:1
    #[arg(long)]
    device: Option<String>,
    /// auto, fp32, fp16 or bf16
    #[arg(long)]
    dtype: Option<String>,
    /// The same as --dtype fp16
    #[arg(long, conflicts_with = "dtype")]
    half: bool,
    /// auto, none, int8 or int4
    #[arg(long)]
    quantize: Option<String>,
    /// auto, own (voxlet's kernels) or stock (ONNX Runtime's)
    #[arg(long)]
    kernels: Option<String>,
    /// auto, flash, efficient or math
    #[arg(long, aliases = ["attn-impl", "attn_impl"])]
    attention: Option<String>,
    /// KV positions in each slot [default: what the model needs, at most 4096]
    #[arg(long, value_name = "N")]
    max_seq_len: Option<String>,
    /// The most memory to take, such as 6GiB [default: what is free]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<String>,
    /// Plan for and behave as another GPU: a name such as t4, or 7.5:16GiB
    #[arg(long, value_name = "GPU")]
    assume_gpu: Option<String>,
    /// Run on only this many of the GPU's multiprocessors; 8 of an H100's resemble a T4
    #[arg(long, value_name = "N")]
    pub sms: Option<u32>,
    /// Requests that decode at once [default: what the work can use]
    #[arg(long, value_name = "N")]
    slots: Option<String>,
    /// CPU threads [default: the available cores]
    #[arg(long, value_name = "N")]
    threads: Option<String>,
    /// Tokens that GPA's codec reads ahead [default: enough to be exact]
    #[arg(long, value_name = "N")]
    look_ahead: Option<String>,
    /// Never download anything
    #[arg(long)]
    offline: bool,
}

impl EngineArgs {
    /// This also applies `--sms`, which holds for the whole process and so is no key of the config.
    pub fn config(&self) -> Result<Config> {
        let mut config = read_config(self.config.as_deref())?;
        let (device_provider, gpu) = self.device.as_deref().map(split_device).unwrap_or_default();
        let flags = [
            ("device", "provider", device_provider),
            ("device", "device", gpu),
            ("diarizer", "diarizer", self.diarizer.as_deref()),
            ("provider", "provider", self.provider.as_deref()),
            ("placement", "placement", self.placement.as_deref()),
            ("plugin", "plugin", self.plugin.as_deref()),
            ("standard-ops", "standard_ops", self.standard_ops.then_some("true")),
            ("dtype", "dtype", self.dtype.as_deref().or(self.half.then_some("fp16"))),
            ("quantize", "quantize", self.quantize.as_deref()),
            ("kernels", "kernels", self.kernels.as_deref()),
            ("attention", "attention", self.attention.as_deref()),
            ("max-seq-len", "max_seq_len", self.max_seq_len.as_deref()),
            ("memory-limit", "memory_limit", self.memory_limit.as_deref()),
            ("assume-gpu", "assume_gpu", self.assume_gpu.as_deref()),
            ("slots", "slots", self.slots.as_deref()),
            ("threads", "threads", self.threads.as_deref()),
            ("look-ahead", "look_ahead", self.look_ahead.as_deref()),
            ("offline", "offline", self.offline.then_some("true")),
        ];
        for (flag, key, value) in flags {
            if let Some(value) = value {
                config.set(key, value).with_context(|| format!("--{flag}"))?;
            }
        }
        if let Some(count) = self.sms {
            Cuda::open(config.device).and_then(|cuda| cuda.confine_to(count)).context("--sms")?;
        }
        Ok(config)
    }
}

/// The provider and the GPU in PyTorch's spelling of a device.
fn split_device(device: &str) -> (Option<&str>, Option<&str>) {
    match device.split_once(':') {
        Some((provider, gpu)) => (Some(provider), Some(gpu)),
        None if device.starts_with(|first: char| first.is_ascii_digit()) => (None, Some(device)),
        None => (Some(device), None),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Decoding options [defaults: the model's own]")]
pub struct DecodingArgs {
    /// 0 is greedy; higher is more varied
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draw among this many of the likeliest tokens; 0 for all
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Draw among the likeliest tokens that make up this share of the probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Above 1, discourages tokens that have already occurred
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    repetition_penalty: Option<f32>,
    /// The most tokens for each window of audio or piece of text
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
    /// Make the draws repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl DecodingArgs {
    pub fn checked(&self) -> Result<Decoding> {
        let Self { temperature, top_k, top_p, repetition_penalty, max_new_tokens, seed } = *self;
        let ignore_end = false;
        let decoding = Decoding {
            temperature,
            top_k,
            top_p,
            repetition_penalty,
            max_new_tokens,
            seed,
            ignore_end,
        };
        decoding.check()?;
        Ok(decoding)
    }
}
