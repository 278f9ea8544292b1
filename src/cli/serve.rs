//! `voxlet serve`.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};

use super::settings::EngineArgs;
use super::{DEFAULT_RECOGNISER, DEFAULT_SPEAKER};
use crate::config::Config;
use crate::server;

#[derive(clap::Args)]
pub struct Args {
    /// A model to load, or NAME=MODEL to name it; may be repeated [default: whisper-base and piper-ljspeech]
    #[arg(short, long, aliases = ["model-path", "llama-checkpoint-path"])]
    model: Vec<String>,
    /// Like --model, but loaded only when a request needs it, and unloaded to make room
    #[arg(long, value_name = "MODEL")]
    on_demand: Vec<String>,
    /// Also unload such a model once it has been idle for this long, such as 10m
    #[arg(long, value_name = "TIME")]
    idle_unload: Option<String>,
    /// HOST:PORT, or a port on loopback; port 0 takes a free one [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Also serve Home Assistant's Wyoming protocol, which has no keys: HOST:PORT, or a port on loopback
    #[arg(long, value_name = "ADDR")]
    wyoming: Option<String>,
    /// Live turns that each model hears at once [default: as many as get their text on time]
    #[arg(long, value_name = "N")]
    max_sessions: Option<String>,
    /// Require this key; may be repeated. VOXLET_API_KEYS keeps keys out of the process list
    #[arg(long, value_name = "KEY")]
    api_key: Vec<String>,
    /// Let pages from this origin call the server; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    cors_origin: Vec<String>,
    /// With no key, also answer to this public name, or to *.DOMAIN; may be repeated
    #[arg(long, value_name = "NAME")]
    allowed_host: Vec<String>,
    /// Pronunciations for all speech, as YAML lines of `word: respelling`
    #[arg(long, value_name = "FILE")]
    lexicon: Option<String>,
    /// Speech streams that each model runs at once [default: as many as stay in real time]
    #[arg(long, value_name = "N")]
    max_streams: Option<String>,
    /// Requests that may wait for each model, beyond its slots [default: 64]
    #[arg(long, value_name = "N")]
    max_queue: Option<String>,
    /// How log lines are written
    #[arg(long, value_enum, default_value_t, env = "VOXLET_LOG_FORMAT")]
    log_format: LogFormat,
    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum LogFormat {
    // An empty variable counts as unset.
    #[default]
    #[value(alias = "")]
    Text,
    Json,
}

impl Args {
    pub fn logs_json(&self) -> bool {
        self.log_format == LogFormat::Json
    }

    pub fn run(self) -> Result<()> {
        let named_models = AtomicBool::new(false);
        server::run(move || {
            let mut config = self.config()?;
            if config.server.entries().next().is_some() {
                named_models.store(true, Ordering::Relaxed);
            } else {
                // SIGHUP may have found the file while it was being written.
                ensure!(!named_models.load(Ordering::Relaxed), "it no longer names any model");
                config.server.models =
                    [DEFAULT_RECOGNISER, DEFAULT_SPEAKER].map(String::from).into();
            }
            Ok(config)
        })
    }

    fn config(&self) -> Result<Config> {
        let mut config = self.engine.config()?;
        let settings = &mut config.server;
        let joined = |values: &[String]| (!values.is_empty()).then(|| values.join(","));
        let flags = [
            ("idle-unload", "idle_unload", &self.idle_unload),
            ("listen", "listen", &self.listen),
            ("wyoming", "wyoming", &self.wyoming),
            ("max-sessions", "max_sessions", &self.max_sessions),
            ("api-key", "api_keys", &joined(&self.api_key)),
            ("cors-origin", "cors_origins", &joined(&self.cors_origin)),
            ("allowed-host", "allowed_hosts", &joined(&self.allowed_host)),
            ("lexicon", "lexicon", &self.lexicon),
            ("max-streams", "max_streams", &self.max_streams),
            ("max-queue", "max_queue", &self.max_queue),
        ];
        for (flag, key, value) in flags {
            if let Some(value) = value {
                settings.set(key, value).with_context(|| format!("--{flag}"))?;
            }
        }
        if !self.on_demand.is_empty() {
            settings.on_demand.clone_from(&self.on_demand);
        }
        if !self.model.is_empty() {
            settings.models.clone_from(&self.model);
        } else if settings.models.is_empty() {
            settings.models.extend(config.model.take());
        }
        Ok(config)
    }
}
