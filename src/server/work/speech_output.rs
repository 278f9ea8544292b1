//! Encodes a request's speech, and sends it with backpressure.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::job::PartSender;
use crate::audio::Encoder;
use crate::engine::Speech;
use crate::error::reject;
use crate::server::app::App;
use crate::server::http::request::RequestInfo;
use crate::text::Segment;
use crate::warning::WarningKind;

/// The seconds of audio for a text that has nothing to say.
const SHORT_SILENCE: f64 = 0.25;

pub type SpeechSender = PartSender<SpeechPart, SpeechSummary>;

pub struct SpeechPart {
    /// Encoded. It is empty only beside captions.
    pub audio: Bytes,
    /// The sentences that end in this audio, if the request has captions.
    pub captions: Vec<Segment>,
}

pub struct SpeechSummary {
    /// The file's header with its true length, to write over the one that was sent first.
    pub header: Option<Vec<u8>>,
    pub seconds: f64,
    /// The part of `seconds` that the model didn't make, at its natural speed.
    pub added_silence: f64,
    pub cut_short: bool,
    pub captions: Vec<Segment>,
}

pub struct SpeechOutput<'a> {
    encoder: Encoder,
    /// The model's sample rate.
    rate: u32,
    gain: f32,
    seconds: f64,
    max_seconds: f64,
    captions_sent: usize,
    request: &'a RequestInfo,
    sender: AudioSender<'a>,
}

impl<'a> SpeechOutput<'a> {
    pub fn new(
        app: &'a App,
        encoder: Encoder,
        rate: u32,
        gain: f32,
        request: &'a RequestInfo,
        parts: &'a SpeechSender,
    ) -> Self {
        let sender = AudioSender {
            parts,
            shared: &app.unread_budget,
            own: Arc::new(Semaphore::new(1)),
            unread: watch::Sender::default(),
        };
        let max_seconds = app.settings.max_audio.as_secs_f64();
        Self { encoder, rate, gain, seconds: 0.0, max_seconds, captions_sent: 0, request, sender }
    }

    /// The audio that has been written.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Passes on the speech's warnings. Those known before the first block reach the headers.
    pub fn report(&self, speech: &Speech) {
        self.request.warnings.report(speech.warnings());
    }

    /// `captions` are all those of the speech so far.
    pub fn write(&mut self, mut block: Vec<f32>, captions: &[Segment]) -> Result<()> {
        block.iter_mut().for_each(|sample| *sample *= self.gain);
        let seconds = block.len() as f64 / f64::from(self.rate);
        self.seconds += seconds;
        if self.seconds > self.max_seconds {
            reject!(InvalidInput, "the speech is longer than the limit of {} s", self.max_seconds);
        }
        *self.request.record().audio.get_or_insert_default() += seconds;
        let unsent = &captions[std::mem::replace(&mut self.captions_sent, captions.len())..];
        self.sender.send(self.encoder.push(&block)?, unsent)
    }

    /// The answer to a text that has no words.
    pub fn write_silence(&mut self) -> Result<()> {
        let message = "The text has no words or numbers, so the audio is a short silence";
        self.request.warnings.report([WarningKind::UnreadText.warning(message)]);
        self.write(vec![0.0; (SHORT_SILENCE * f64::from(self.rate)) as usize], &[])
    }

    /// Waits until every block has been written to the socket, or the client has left.
    pub async fn all_read(&self) {
        self.sender.unread.closed().await;
    }

    /// With no `speech`, all that was written is added silence.
    pub fn finish(self, speech: Option<&Speech>) -> Result<SpeechSummary> {
        speech.inspect(|speech| self.report(speech));
        let (ending, seconds) = (self.encoder.finish()?, self.seconds);
        let captions = speech.map_or(Vec::new(), |speech| speech.captions().to_vec());
        self.sender.send(ending.tail, &captions[self.captions_sent..])?;
        let (added_silence, cut_short) =
            speech.map_or((seconds, false), |speech| (speech.added_silence(), speech.cut_short()));
        Ok(SpeechSummary { header: ending.header, seconds, added_silence, cut_short, captions })
    }
}

/// A job runs ahead of its client while the server's shared budget
/// for unread audio lasts. After that, its own single permit keeps it one block ahead.
struct AudioSender<'a> {
    parts: &'a SpeechSender,
    shared: &'a Arc<Semaphore>,
    own: Arc<Semaphore>,
    /// Each unread block holds a receiver.
    unread: watch::Sender<()>,
}

impl AudioSender<'_> {
    fn send(&self, bytes: Vec<u8>, captions: &[Segment]) -> Result<()> {
        if bytes.is_empty() && captions.is_empty() {
            return Ok(());
        }
        let reserved = Arc::clone(self.shared)
            .try_acquire_many_owned(bytes.len().try_into()?)
            .or_else(|_| Handle::current().block_on(Arc::clone(&self.own).acquire_owned()))
            .context("the server is stopping")?;
        let unread = UnreadAudio { bytes, reserved, _counted: Some(self.unread.subscribe()) };
        self.parts.send(SpeechPart { audio: Bytes::from_owner(unread), captions: captions.into() })
    }
}

/// A block of audio that returns its share of the budget once it has been written to the socket, or
/// the client has left.
pub struct UnreadAudio {
    pub bytes: Vec<u8>,
    pub reserved: OwnedSemaphorePermit,
    _counted: Option<watch::Receiver<()>>,
}

impl UnreadAudio {
    pub fn empty(reserved: OwnedSemaphorePermit) -> Self {
        Self { bytes: Vec::new(), reserved, _counted: None }
    }
}

impl AsRef<[u8]> for UnreadAudio {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
