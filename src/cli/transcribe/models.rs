//! Loads what the formats and the options need.

use std::path::Path;

use anyhow::Result;

use super::layout::TranscriptFormat;
use crate::config::Config;
use crate::engine::{self, Engine};
use crate::helpers::Diarizer;
use crate::load::{self, Host};
use crate::options::TranscribeOptions;
use crate::plan::{Footprint, Workload};
use crate::store::ResolvedModel;

/// What the recordings go through. Clones share the models.
#[derive(Clone)]
pub enum Models {
    Recogniser(Engine),
    /// For RTTM alone, which has no text.
    Diarizer(Diarizer),
}

impl Models {
    pub fn load(
        model: &str,
        config: &Config,
        formats: &[TranscriptFormat],
        options: &TranscribeOptions,
        workload: impl FnOnce(&Footprint, bool) -> Workload,
    ) -> Result<Self> {
        if formats == [TranscriptFormat::Rttm] {
            // The recogniser isn't loaded, but its bundle may hold the speaker models.
            let bundle = Path::new(model).is_dir().then(|| ResolvedModel::look_up(model, true));
            let diarizer = load::find_diarizer(config, bundle.transpose()?.as_slice())?;
            let mut host = Host::for_running(config, &[diarizer.footprint()])?;
            return engine::load_diarizer(&diarizer, config, &mut host).map(Self::Diarizer);
        }
        let source = config.diarizer.as_deref().unwrap_or(Config::PUBLISHED_DIARIZER);
        let diarizer = options.speakers.is_some().then(|| source.to_owned());
        let model = ResolvedModel::resolve(model, config.offline)?;
        let engine =
            Engine::load_workload(&model, &Config { diarizer, ..config.clone() }, workload)?;
        engine.check_transcription(options)?;
        Ok(Self::Recogniser(engine))
    }
}
