//! A request for a transcript, whichever API it came through.

use std::sync::Arc;
use std::time::Instant;

use super::job::{BlockingJob, Update};
use crate::audio::Audio;
use crate::engine::TranscriptUpdate;
use crate::options::TranscribeOptions;
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::models::served::ServedModel;
use crate::text::Transcript;

/// Each segment as it is known, and then the whole transcript.
pub type TranscriptJob = BlockingJob<Heard, Transcript>;

pub struct Heard {
    pub update: TranscriptUpdate,
    /// The recording's length in seconds, if its header gives one.
    pub duration: Option<f64>,
}

/// `open` runs on the job's thread, so it may block, as decoding audio does. It may set the
/// options that depend on the recording.
pub async fn start(
    app: &Arc<App>,
    model: &Arc<ServedModel>,
    mut options: TranscribeOptions,
    open: impl FnOnce(&mut TranscribeOptions) -> anyhow::Result<Audio> + Send + 'static,
) -> Result<TranscriptJob> {
    options.max_seconds = Some(app.settings.max_audio.as_secs_f64());
    model.check_transcription(&options)?;
    let (lease, model) = (model.admit_recording(model.enqueue()?).await?, Arc::clone(model));
    Ok(BlockingJob::spawn(app, options.cancel.clone(), move |app, request, parts| {
        let began = Instant::now();
        let audio = open(&mut options)?;
        if let Some(diarizer) = app.diarizer.get() {
            lease.engine().share_diarizer(diarizer);
        }
        let mut transcription = lease.engine().transcribe_stream(audio, &options)?;
        let mut segments = Vec::new();
        while let Some(update) = transcription.next_update() {
            let update = update?;
            if let TranscriptUpdate::Segment(segment) = &update {
                request.record().audio = Some(segment.end);
                segments.push(segment.clone());
            }
            request.warnings.report(transcription.warnings());
            parts.send(Heard { update, duration: transcription.duration_hint() })?;
        }
        let transcript = transcription.transcript_of(segments);
        request.record().audio = Some(transcript.duration);
        app.metrics.recognition(&model).record(transcript.duration, began.elapsed());
        request.warnings.report(transcription.warnings());
        Ok(transcript)
    }))
}

impl TranscriptJob {
    pub async fn into_transcript(mut self) -> Result<Transcript> {
        loop {
            if let Update::End(transcript) = self.next().await? {
                return Ok(transcript);
            }
        }
    }
}
