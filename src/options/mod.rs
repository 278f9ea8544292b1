//! What a single request can ask for. Anything left unset takes the model family's default.

mod speakers;

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use voxlet_numerics::sampler::Sampling;

pub use self::speakers::KnownSpeaker;
pub(crate) use self::speakers::{MAX_SPEAKERS, SpeakerOptions};
pub use crate::cancel::Cancel;
use crate::error::reject;
use crate::store::Voice;
use crate::text::Lexicon;

const MAX_BEAMS: usize = 32;
pub(crate) const MAX_KEYWORDS: usize = 500;
const MAX_KEYWORD_CHARS: usize = 100;

/// How tokens are chosen.
///
/// ```
/// let repeatable = voxlet::Decoding::new().temperature(0.7).seed(42);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Decoding {
    pub(crate) temperature: Option<f32>,
    pub(crate) top_k: Option<usize>,
    pub(crate) top_p: Option<f32>,
    pub(crate) repetition_penalty: Option<f32>,
    pub(crate) max_new_tokens: Option<usize>,
    pub(crate) seed: Option<u64>,
    /// Ban the end token, so that a benchmark decodes exactly `max_new_tokens`.
    pub(crate) ignore_end: bool,
}

impl Decoding {
    /// The family's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// 0 is greedy; higher is more varied.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Draws among this many of the likeliest tokens; 0 for all.
    pub fn top_k(self, count: usize) -> Self {
        Self { top_k: Some(count), ..self }
    }

    /// Draws among the likeliest tokens that make up this share of the probability.
    pub fn top_p(self, share: f32) -> Self {
        Self { top_p: Some(share), ..self }
    }

    /// Above 1, discourages tokens that have already occurred.
    pub fn repetition_penalty(self, penalty: f32) -> Self {
        Self { repetition_penalty: Some(penalty), ..self }
    }

    /// The most tokens for each window of audio or piece of text.
    pub fn max_new_tokens(self, count: usize) -> Self {
        Self { max_new_tokens: Some(count), ..self }
    }

    /// Makes the draws repeatable.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// These settings over a family's defaults.
    pub(crate) fn sampling(&self, defaults: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.unwrap_or(defaults.temperature),
            top_k: self.top_k.unwrap_or(defaults.top_k),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            repetition_penalty: self.repetition_penalty.unwrap_or(defaults.repetition_penalty),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(value) = self.temperature.filter(|value| !(0.0..=100.0).contains(value)) {
            reject!(InvalidInput, "the temperature must be from 0 (greedy) to 100, not {value}");
        }
        if let Some(value) = self.top_p.filter(|value| !(*value > 0.0 && *value <= 1.0)) {
            reject!(InvalidInput, "top-p must be above 0 and at most 1, not {value}");
        }
        if let Some(value) = self.repetition_penalty.filter(|value| !(0.01..=100.0).contains(value))
        {
            reject!(InvalidInput, "the repetition penalty must be from 0.01 to 100, not {value}");
        }
        if self.max_new_tokens == Some(0) {
            reject!(InvalidInput, "max-new-tokens must be at least 1");
        }
        Ok(())
    }
}

/// Options for [`Engine::transcribe`](crate::Engine::transcribe).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TranscribeOptions {
    pub(crate) language: Option<String>,
    /// The language was given as `multi`, so it is detected again at every pause.
    pub(crate) mixed_languages: bool,
    pub(crate) translate: bool,
    pub(crate) prompt: Option<String>,
    /// Each is single-spaced, and none is empty.
    pub(crate) keywords: Vec<String>,
    pub(crate) word_timestamps: bool,
    /// Words are timed if the model can do that.
    pub(crate) for_subtitles: bool,
    pub(crate) no_vad: bool,
    pub(crate) split_channels: bool,
    /// `None` unless speakers are to be told apart by their voices.
    pub(crate) speakers: Option<SpeakerOptions>,
    pub(crate) beam_size: Option<usize>,
    pub(crate) decoding: Decoding,
    /// A longer recording is an error.
    pub(crate) max_seconds: Option<f64>,
    pub(crate) cancel: Cancel,
}

impl TranscribeOptions {
    /// Detects the language, skips what isn't speech, and gives times for segments.
    pub fn new() -> Self {
        Self::default()
    }

    /// The spoken language, as a code such as `es` or `spa`. With `multi` it is detected again at
    /// every pause. With `auto` it is detected even if the checkpoint is set to a language.
    pub fn language(self, code: impl Into<String>) -> Self {
        Self { language: Some(code.into()), ..self }
    }

    /// Writes English whatever is spoken.
    pub fn translate(self, translate: bool) -> Self {
        Self { translate, ..self }
    }

    /// Text whose names and spellings the transcript should follow.
    pub fn prompt(self, text: impl Into<String>) -> Self {
        Self { prompt: Some(text.into()), ..self }
    }

    /// Names and terms that are likely to be said, spelled as they should be written. There may be
    /// up to 500, of up to 100 characters each.
    pub fn keywords(self, phrases: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let spaced = |phrase: &str| Vec::from_iter(phrase.split_whitespace()).join(" ");
        let phrases = phrases.into_iter().map(|phrase| spaced(phrase.as_ref()));
        let keywords = phrases.filter(|phrase| !phrase.is_empty()).collect();
        Self { keywords, ..self }
    }

    /// Gives each word its own times.
    pub fn word_timestamps(self, word_timestamps: bool) -> Self {
        Self { word_timestamps, ..self }
    }

    /// With `false`, voice activity detection is off, and the model gets all the audio, silence
    /// included.
    pub fn detect_speech(self, detect: bool) -> Self {
        Self { no_vad: !detect, ..self }
    }

    /// Hears each channel alone, and gives its segments a [`speaker`](crate::Segment::speaker).
    /// A mono recording is then an error.
    pub fn split_channels(self, split_channels: bool) -> Self {
        Self { split_channels, ..self }
    }

    /// Tells speakers apart by their voices: each segment and word gets a
    /// [`speaker`](crate::Segment::speaker), and a segment ends where the speaker changes.
    ///
    /// Unless [`Config::diarizer`](crate::Config::diarizer) is set, an engine loads the speaker
    /// models at its first such request. No segment comes before the whole recording has been read.
    pub fn diarize(self, diarize: bool) -> Self {
        Self { speakers: diarize.then(|| self.speakers.unwrap_or_default()), ..self }
    }

    /// Diarizes, and finds this many speakers, from 1 to 100. By default they are counted.
    pub fn speakers(mut self, count: usize) -> Self {
        self.speakers.get_or_insert_default().count = Some(count);
        self
    }

    /// Diarizes, and gives this person's name to the voice that matches their sample, if one does.
    /// There may be up to 32 samples, and several for one name.
    pub fn known_speaker(mut self, speaker: KnownSpeaker) -> Self {
        self.speakers.get_or_insert_default().known.push(speaker);
        self
    }

    /// Searches with this many beams; 1 is greedy. Each beam takes a slot, so the engine must have
    /// been loaded with at least as many `slots`. A temperature above 0 samples instead.
    pub fn beam_size(self, beams: usize) -> Self {
        Self { beam_size: Some(beams), ..self }
    }

    /// Lets another thread stop the request.
    pub fn cancel(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(beams) = self.beam_size.filter(|beams| !(1..=MAX_BEAMS).contains(beams)) {
            reject!(InvalidInput, "the beam size must be from 1 to {MAX_BEAMS}, not {beams}");
        }
        let count = self.keywords.len();
        if count > MAX_KEYWORDS {
            reject!(InvalidInput, "there are {count} keywords, and the limit is {MAX_KEYWORDS}");
        }
        let longest = self.keywords.iter().map(|keyword| keyword.chars().count()).max();
        if let Some(length) = longest.filter(|length| *length > MAX_KEYWORD_CHARS) {
            reject!(
                InvalidInput,
                "a keyword has {length} characters, and the limit is {MAX_KEYWORD_CHARS}"
            );
        }
        if self.split_channels && self.speakers.is_some() {
            reject!(InvalidInput, "tell speakers apart by channel or by voice, but not by both");
        }
        self.speakers.iter().try_for_each(SpeakerOptions::check)?;
        self.decoding.check()
    }

    pub(crate) fn check_length(&self, seconds: f64) -> Result<()> {
        if let Some(most) = self.max_seconds.filter(|most| seconds > *most) {
            reject!(InvalidInput, "the recording is longer than the limit of {most} s");
        }
        Ok(())
    }

    /// The beams that each window is decoded with.
    pub(crate) fn beams(&self) -> NonZeroUsize {
        let samples = self.decoding.temperature.is_some_and(|temperature| temperature > 0.0);
        self.beam_size.filter(|_| !samples).and_then(NonZeroUsize::new).unwrap_or(NonZeroUsize::MIN)
    }

    /// How tokens are chosen.
    pub fn decoding(self, decoding: Decoding) -> Self {
        Self { decoding, ..self }
    }
}

/// Options for [`Engine::transcribe_live`](crate::Engine::transcribe_live).
#[derive(Clone, Debug)]
#[must_use]
pub struct LiveOptions {
    pub(crate) transcribe: TranscribeOptions,
    pub(crate) turn_silence: Option<Duration>,
    pub(crate) partials: bool,
    /// The probability of speech above which a turn begins.
    pub(crate) speech_threshold: f32,
}

impl Default for LiveOptions {
    fn default() -> Self {
        let turn_silence = Some(Duration::from_millis(500));
        Self {
            transcribe: TranscribeOptions::new(),
            turn_silence,
            partials: true,
            speech_threshold: 0.5,
        }
    }
}

impl LiveOptions {
    /// The lengths that the silence which ends a turn may have.
    pub(crate) const SILENCE_MS: RangeInclusive<u64> = 100..=10_000;

    /// Gives partials, and ends a turn after 500 ms of silence.
    pub fn new() -> Self {
        Self::default()
    }

    /// How each turn is transcribed.
    pub fn transcribe(self, transcribe: TranscribeOptions) -> Self {
        Self { transcribe, ..self }
    }

    /// The silence that ends a turn, from 100 ms to 10 s. With `None`, only a
    /// [commit](crate::AudioInput::commit) does.
    pub fn turn_silence(self, turn_silence: Option<Duration>) -> Self {
        Self { turn_silence, ..self }
    }

    /// With `false` there are only finals, which takes much less work.
    pub fn partials(self, partials: bool) -> Self {
        Self { partials, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (least, most) = Self::SILENCE_MS.into_inner();
        let milliseconds = self.turn_silence.map(|silence| silence.as_millis());
        if let Some(asked) = milliseconds.filter(|ms| *ms < least.into() || *ms > most.into()) {
            reject!(
                InvalidInput,
                "the silence that ends a turn must be from {least} to {most} ms, not {asked}"
            );
        }
        if self.transcribe.split_channels {
            reject!(InvalidInput, "live audio is mono, so its channels can't be split");
        }
        if self.transcribe.speakers.is_some() {
            reject!(InvalidInput, "speakers are told apart at a recording's end, so not live");
        }
        self.transcribe.check()
    }
}

/// Options for [`Engine::speak`](crate::Engine::speak).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SpeakOptions {
    pub(crate) voice: Option<Voice>,
    pub(crate) speaker: Option<String>,
    pub(crate) speaker_file: Option<PathBuf>,
    pub(crate) language: Option<String>,
    pub(crate) captions: bool,
    pub(crate) speed: Option<f32>,
    pub(crate) pause_scale: Option<f32>,
    pub(crate) lexicon: Lexicon,
    pub(crate) raw_text: bool,
    /// UTF-8 bytes in one piece of text, for the families that have such a setting.
    pub(crate) chunk_length: Option<usize>,
    pub(crate) decoding: Decoding,
    pub(crate) cancel: Cancel,
}

impl SpeakOptions {
    /// The model's default voice at its own pace.
    pub fn new() -> Self {
        Self::default()
    }

    /// A voice to clone.
    pub fn voice(self, voice: Voice) -> Self {
        Self { voice: Some(voice), ..self }
    }

    /// One of the model's own speakers, by name or number. Kokoro also takes a mix of them, such as
    /// `af_bella(2)+af_sky`.
    pub fn speaker(self, speaker: impl Into<String>) -> Self {
        Self { speaker: Some(speaker.into()), ..self }
    }

    /// A Kokoro voice's `.bin` file, in place of a speaker.
    pub fn speaker_file(self, path: impl Into<PathBuf>) -> Self {
        Self { speaker_file: Some(path.into()), ..self }
    }

    /// The text's language, such as `es` or `en-gb`, if it is not the voice's own.
    pub fn language(self, language: impl Into<String>) -> Self {
        Self { language: Some(language.into()), ..self }
    }

    /// Times the text as it is spoken, for [`Speech::captions`](crate::Speech::captions).
    pub fn captions(self, captions: bool) -> Self {
        Self { captions, ..self }
    }

    /// From 0.25 to 4; 2 is twice as fast.
    pub fn speed(self, speed: f32) -> Self {
        Self { speed: Some(speed), ..self }
    }

    /// From 0 to 10; multiplies the pauses between sentences, paragraphs and the like. With 0,
    /// there are only the model's own, and SSML's breaks.
    pub fn pause_scale(self, scale: f32) -> Self {
        Self { pause_scale: Some(scale), ..self }
    }

    /// How particular words are to be said.
    pub fn lexicon(self, lexicon: Lexicon) -> Self {
        Self { lexicon, ..self }
    }

    /// Gives the model the text as it is, with no clean-up, lexicon, splitting or pauses.
    pub fn raw_text(self, raw_text: bool) -> Self {
        Self { raw_text, ..self }
    }

    /// How tokens are chosen.
    pub fn decoding(self, decoding: Decoding) -> Self {
        Self { decoding, ..self }
    }

    /// Lets another thread stop the request.
    pub fn cancel(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(speed) = self.speed.filter(|speed| !(0.25..=4.0).contains(speed)) {
            reject!(InvalidInput, "the speed must be from 0.25 to 4, not {speed}");
        }
        if let Some(scale) = self.pause_scale.filter(|scale| !(0.0..=10.0).contains(scale)) {
            reject!(InvalidInput, "the pause scale must be from 0 to 10, not {scale}");
        }
        self.decoding.check()
    }
}
