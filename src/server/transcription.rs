//! A request for a transcript, whichever API it came through.

use std::sync::Arc;
use std::time::Instant;

use super::app::App;
use super::error::Result;
use super::job::{BlockingJob, Update};
use super::served::ServedModel;
use crate::audio::Audio;
use crate::options::TranscribeOptions;
use crate::plan::Task;
use crate::text::{Segment, Transcript};

/// Each segment as it is known, and then the whole transcript.
pub type TranscriptJob = BlockingJob<Segment, Transcript>;

/// `open` runs on the job's thread, so it may block, as decoding audio does.
pub fn start(
    app: &Arc<App>,
    model: &Arc<ServedModel>,
    mut options: TranscribeOptions,
    open: impl FnOnce() -> anyhow::Result<Audio> + Send + 'static,
) -> Result<TranscriptJob> {
    options.max_seconds = Some(app.settings.max_audio.as_secs_f64());
    model.engine.check_transcription(&options)?;
    let (permit, model) = (model.admission.admit_recording()?, Arc::clone(model));
    Ok(BlockingJob::spawn(app, permit, options.cancel.clone(), move |app, request, parts| {
        let began = Instant::now();
        let mut transcription = model.engine.transcribe_stream(open()?, &options)?;
        let mut segments = Vec::new();
        for segment in &mut transcription {
            let segment = segment?;
            parts.send(segment.clone())?;
            segments.push(segment);
        }
        let transcript = transcription.transcript_of(segments);
        app.metrics.record_audio(&model, Task::Transcribe, transcript.duration, began.elapsed());
        if transcript.cut_short {
            tracing::warn!(request_id = request.id, "The text was cut short by a token limit");
        }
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
