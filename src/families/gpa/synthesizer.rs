//! The part of speech synthesis that runs on callers' threads: it encodes the voice, and gives each
//! request a renderer.

use std::sync::Arc;

use anyhow::Result;

use super::config::{GpaConfig, MAX_SPEECH_TOKENS};
use super::detokenizer::{self, SharedDetokenizer};
use super::renderer::GpaRenderer;
use super::voice::{self, VoiceEncoder};
use crate::families::{EncodedReference, Synthesizer, Voicing};
use crate::load::Loader;
use crate::options::SpeakOptions;
use crate::runtime::{ThreadBound, side_by_side};
use crate::sample;
use crate::store::{Reference, Voice};
use crate::text::{Alphabet, Style};
use crate::warning::{WarningKind, Warnings};

/// Speech tokens to allow for a character: a slow reader's 8 characters a second.
const TOKENS_PER_CHAR: usize = 6;
/// Shorter pieces would cut words apart.
const MIN_PIECE_CHARS: usize = 24;

pub struct GpaSynthesizer {
    encoder: ThreadBound<VoiceEncoder>,
    detokenizer: Arc<SharedDetokenizer>,
    voices: voice::VoiceConfig,
    codec: detokenizer::DetokenizerConfig,
    look_ahead: Option<usize>,
    default_voice: Voice,
    /// Identifies this checkpoint in a voice's cache of codes.
    identity: String,
    piece_chars: usize,
    /// The model knows English and Chinese.
    alphabet: Alphabet,
}

impl GpaSynthesizer {
    /// `room` is the KV positions that a piece's text and speech can take.
    pub fn load(loader: &Loader, room: usize) -> Result<Self> {
        let GpaConfig { speaker: voices, detokenizer: codec, .. } = loader.bundle.model_config()?;
        let (own, config) = (loader.clone(), voices.clone());
        let (encoder, detokenizer) = side_by_side(
            || ThreadBound::spawn("voices", move || VoiceEncoder::load(&own, config)),
            || SharedDetokenizer::load(loader, codec),
        )?;
        // The model has no default voice. A recording, unlike fixed tokens, suits any checkpoint.
        let recording = Reference { audio: Some(sample::RECORDING.into()), ..Reference::default() };
        // A character also takes up to one position as text.
        let piece_chars = (MAX_SPEECH_TOKENS / TOKENS_PER_CHAR).min(room / (TOKENS_PER_CHAR + 1));
        Ok(Self {
            encoder,
            detokenizer: Arc::new(detokenizer),
            voices,
            codec,
            look_ahead: loader.look_ahead(),
            default_voice: Voice::from_references(vec![recording]),
            identity: loader.bundle.identity(),
            piece_chars: piece_chars.max(MIN_PIECE_CHARS),
            alphabet: Alphabet::new("Han")?,
        })
    }
}

impl Synthesizer for GpaSynthesizer {
    fn sample_rate(&self) -> u32 {
        self.codec.sample_rate
    }

    fn languages(&self) -> Vec<String> {
        ["en", "zh"].map(String::from).into()
    }

    fn style(&self, _: &SpeakOptions) -> Style {
        Style {
            max_chars: self.piece_chars,
            pack: true,
            tags: false,
            phonemes: false,
            english: true,
        }
    }

    fn check_text(&self, text: &str, warnings: &Warnings) {
        if let Some(word) = self.alphabet.first_foreign(text) {
            warnings.misread_script(word);
        }
    }

    fn begin(&self, options: &SpeakOptions, warnings: &Warnings) -> Result<Voicing> {
        let voice = options.voice.as_ref().unwrap_or(&self.default_voice);
        // A stored voice may have several recordings for other models, so it gets no warning.
        if let (count @ 2.., None) = (voice.references().len(), voice.name()) {
            let message = format!("GPA takes one reference, so only the first of {count} is used");
            warnings.add(WarningKind::IgnoredInput.warning(message));
        }
        let codes = voice.codes(0, "gpa", &self.identity, |recording| {
            let audio = voice.audio_of(recording);
            let cancel = options.cancel.clone();
            self.encoder.with(move |encoder| encoder.encode(audio, &cancel))
        })?;
        let digits = self.voices.digits(&codes.values)?;
        let renderer =
            GpaRenderer::new(Arc::clone(&self.detokenizer), self.codec, self.look_ahead, digits);
        Ok(Voicing::Codes(vec![EncodedReference { codes, text: None }], Box::new(renderer)))
    }
}
