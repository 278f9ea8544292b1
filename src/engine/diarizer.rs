//! Loads the speaker models.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

use crate::config::Config;
use crate::helpers::Diarizer;
use crate::load::{self, Host};
use crate::store::ResolvedModel;

/// Later plans on `host` get the memory that this leaves.
pub fn load_diarizer(model: &ResolvedModel, config: &Config, host: &mut Host) -> Result<Diarizer> {
    let mut open = || {
        let plan = load::plan_helper(model, config, &mut host.machine)?;
        Diarizer::open(&host.loader(model, plan, &load::helper_config(config))?)
    };
    open().context("can't load the speaker models")
}

/// An engine's speaker models. Unless it was given some, the first request for speakers loads them.
pub struct LazyDiarizer {
    recogniser: ResolvedModel,
    config: Config,
    loaded: Mutex<Option<Diarizer>>,
}

impl LazyDiarizer {
    pub fn new(recogniser: &ResolvedModel, config: &Config) -> Self {
        Self { recogniser: recogniser.clone(), config: config.clone(), loaded: Mutex::default() }
    }

    pub fn set(&self, diarizer: &Diarizer) {
        *self.loaded.lock().unwrap_or_else(PoisonError::into_inner) = Some(diarizer.clone());
    }

    pub fn get(&self) -> Result<Diarizer> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(diarizer) = &*loaded {
            return Ok(diarizer.clone());
        }
        let model = load::find_diarizer(&self.config, std::slice::from_ref(&self.recogniser))?;
        let footprints = [self.recogniser.footprint(), model.footprint()];
        let mut host = Host::for_running(&self.config, &footprints)?;
        Ok(loaded.insert(load_diarizer(&model, &self.config, &mut host)?).clone())
    }
}
