//! The part of the family that runs on callers' threads: it encodes reference recordings, and gives
//! each request a renderer.

use anyhow::Result;

use super::chunks;
use super::config::{CodecConfig, FAMILY, FishConfig};
use super::encoder::CodecEncoder;
use super::frame::FrameSampler;
use super::renderer::Vocoder;
use super::resample::resample;
use super::vocabulary::TokenIds;
use crate::audio::{Audio, Channels, Clip};
use crate::error::reject;
use crate::families::{EncodedReference, Synthesizer, Voicing};
use crate::load::Loader;
use crate::options::{Cancel, SpeakOptions};
use crate::runtime::{ThreadBound, side_by_side};
use crate::store::{Codes, Voice};
use crate::text::Style;
use crate::warning::Warnings;

/// KV positions to allow for each character of a chunk, so that a small cache still holds the
/// chunk, its speech, and an earlier one that carries the voice.
const POSITIONS_PER_CHAR: usize = 6;

pub struct FishSynthesizer {
    config: CodecConfig,
    ids: TokenIds,
    /// Identifies this checkpoint in a voice's cache of codes.
    identity: String,
    /// KV positions in one slot.
    capacity: usize,
    /// On a thread of its own, so that a new voice doesn't hold up the audio of others.
    encoder: ThreadBound<CodecEncoder>,
    vocoder: Vocoder,
}

impl FishSynthesizer {
    pub fn load(
        loader: &Loader,
        FishConfig { vocabulary: ids, codec: config }: FishConfig,
    ) -> Result<Self> {
        let own = (loader.clone(), config.clone());
        let (encoder, vocoder) = side_by_side(
            || ThreadBound::spawn("fish-encoder", move || CodecEncoder::load(own.0, own.1)),
            || Vocoder::load(loader, &config),
        )?;
        Ok(Self {
            encoder,
            vocoder,
            identity: loader.bundle.identity(),
            capacity: loader.plan.kv_capacity,
            config,
            ids,
        })
    }

    fn references(&self, voice: &Voice, cancel: &Cancel) -> Result<Vec<EncodedReference>> {
        let references = voice.references();
        if references.iter().any(|reference| reference.text.is_none()) {
            reject!(
                InvalidInput,
                "S2 needs to know what each reference recording says: give each one its \
                 transcript (the reference text)"
            );
        }
        let (mut encoded, mut unmeasured) = (Vec::new(), references.len() > 1);
        for (index, reference) in references.iter().enumerate() {
            let codes = voice.codes(index, FAMILY, &self.identity, |file| {
                // Measuring decodes every recording, so a voice whose codes are cached is spared it.
                if std::mem::take(&mut unmeasured) {
                    self.check_total_length(voice, cancel)?;
                }
                self.encode(voice.audio_of(file), cancel.clone())
            })?;
            self.check(&codes)?;
            encoded.push(EncodedReference { codes, text: reference.text.clone() });
        }
        Ok(encoded)
    }

    /// Each frame of a reference takes one KV position.
    fn max_seconds(&self) -> f64 {
        (self.capacity as f64 / self.config.frames_per_second()).floor()
    }

    /// Refuses recordings that can't fit a slot together, before any is encoded.
    fn check_total_length(&self, voice: &Voice, cancel: &Cancel) -> Result<()> {
        let (mut seconds, most) = (0.0, self.max_seconds());
        for file in voice.references().iter().filter_map(|reference| reference.audio.clone()) {
            let clip = self.decode(voice.audio_of(&file), cancel)?;
            seconds += clip.samples.len() as f64 / f64::from(clip.rate);
            if seconds > most {
                reject!(
                    InvalidInput,
                    "the references are longer than {most} s in all: shorten them"
                );
            }
        }
        Ok(())
    }

    fn decode(&self, audio: Audio, cancel: &Cancel) -> Result<Clip> {
        let most = self.max_seconds();
        Clip::decode_within(audio, Channels::Average, most, Clip::HIGHEST_RATE, || cancel.check())
    }

    fn encode(&self, audio: Audio, cancel: Cancel) -> Result<Codes> {
        let clip = self.decode(audio, &cancel)?;
        let samples = resample(clip.samples, clip.rate, self.config.sample_rate);
        self.encoder.with(move |encoder| encoder.encode(samples, &cancel))
    }

    /// Imported codes may have been made for another model.
    fn check(&self, Codes { rows, values }: &Codes) -> Result<()> {
        let TokenIds { codebooks, codes, .. } = self.ids;
        let whole = *rows == codebooks && values.len().is_multiple_of(codebooks);
        if !whole || !values.iter().all(|code| (0..codes as i32).contains(code)) {
            reject!(
                InvalidInput,
                "the voice's codes don't suit this model, which takes {codebooks} rows of codes \
                 below {codes}"
            );
        }
        Ok(())
    }
}

impl Synthesizer for FishSynthesizer {
    fn sample_rate(&self) -> u32 {
        self.config.sample_rate
    }

    /// The first two tiers on its model card. It speaks some seventy more, less well.
    fn languages(&self) -> Vec<String> {
        ["en", "zh", "ja", "ko", "es", "pt", "ar", "ru", "fr", "de"].map(String::from).into()
    }

    fn style(&self, options: &SpeakOptions) -> Style {
        let fitting = chunks::DEFAULT_LENGTH.min(self.capacity / POSITIONS_PER_CHAR);
        let max_chars = options.chunk_length.unwrap_or(fitting);
        Style { max_chars, pack: true, tags: true, phonemes: false, english: true }
    }

    fn begin(&self, options: &SpeakOptions, _: &Warnings) -> Result<Voicing> {
        // Refuses bad settings before the request is queued.
        FrameSampler::new(&options.decoding)?;
        let references = options
            .voice
            .as_ref()
            .map(|voice| self.references(voice, &options.cancel))
            .transpose()?;
        Ok(Voicing::Codes(references.unwrap_or_default(), Box::new(self.vocoder.renderer())))
    }
}
