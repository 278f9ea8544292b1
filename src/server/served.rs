//! One loaded model, with the server's settings and admission control for it.

use super::admission::Admission;
use crate::config::ServerSettings;
use crate::engine::Engine;
use crate::options::TranscribeOptions;
use crate::plan::Task;
use crate::store::ResolvedModel;

pub struct ServedModel {
    pub name: String,
    pub family: String,
    pub engine: Engine,
    pub admission: Admission,
    /// Decoder steps in a second of speech.
    pub token_rate: Option<f64>,
    /// The voice for a request that names none, if not the model's own.
    pub default_voice: Option<String>,
    max_streams: Option<usize>,
}

impl ServedModel {
    pub fn new(
        name: String,
        model: &ResolvedModel,
        engine: Engine,
        settings: &ServerSettings,
    ) -> Self {
        let capacity = engine.plan().slots().saturating_add(settings.max_queue);
        Self {
            name,
            family: model.family().to_owned(),
            engine,
            admission: Admission::new(capacity, settings.queue_timeout),
            token_rate: model.footprint().speech_token_rate(),
            default_voice: None,
            max_streams: settings.max_streams,
        }
    }

    pub fn supports(&self, task: Task) -> bool {
        self.engine.plan().tasks.contains(&task)
    }

    /// Whether it has the language, the task and whatever else the options ask for.
    pub fn can_transcribe(&self, options: &TranscribeOptions) -> bool {
        self.engine.check_transcription(options).is_ok()
    }

    pub fn clones(&self) -> bool {
        self.engine.synthesizer().is_ok_and(|speaker| speaker.clones())
    }

    /// The speech streams that may run now.
    pub fn stream_limit(&self) -> usize {
        let limit = self.max_streams.or_else(|| self.engine.activity().stream_limit);
        let limit = limit.or_else(|| self.engine.synthesizer().ok()?.stream_limit());
        limit.unwrap_or(usize::MAX).min(self.engine.plan().slots())
    }
}
