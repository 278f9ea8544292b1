//! A request for a transcript, whichever API it came through.

use std::sync::Arc;
use std::time::Instant;

use super::job::{BlockingJob, Update};
use crate::audio::Audio;
use crate::options::TranscribeOptions;
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::models::served::ServedModel;
use crate::text::{Segment, Transcript};

/// Each segment as it is known, and then the whole transcript.
pub type TranscriptJob = BlockingJob<Heard, Transcript>;

pub struct Heard {
    pub segment: Segment,
    /// The recording's length in seconds, if its header gives one.
    pub duration: Option<f64>,
}

/// `open` runs on the job's thread, so it may block, as decoding audio does.
pub async fn start(
    app: &Arc<App>,
    model: &Arc<ServedModel>,
    mut options: TranscribeOptions,
    open: impl FnOnce() -> anyhow::Result<Audio> + Send + 'static,
) -> Result<TranscriptJob> {
    options.max_seconds = Some(app.settings.max_audio.as_secs_f64());
    model.check_transcription(&options)?;
    let (lease, model) = (model.admit_recording(model.enqueue()?).await?, Arc::clone(model));
    Ok(BlockingJob::spawn(app, options.cancel.clone(), move |app, request, parts| {
        let began = Instant::now();
        let mut transcription = lease.engine().transcribe_stream(open()?, &options)?;
        let mut segments = Vec::new();
        while let Some(segment) = transcription.next() {
            let segment = segment?;
            request.record().audio = Some(segment.end);
            request.warnings.report(transcription.warnings());
            parts.send(Heard {
                segment: segment.clone(),
                duration: transcription.duration_hint(),
            })?;
            segments.push(segment);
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
