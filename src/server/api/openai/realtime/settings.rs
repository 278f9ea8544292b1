//! A session's settings, and their two spellings.

use std::time::Duration;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::audio::RawFormat;
use crate::options::{LiveOptions, TranscribeOptions};
use crate::server::error::{ApiError, Result};
use crate::server::models::served::ServedModel;

const PCM_RATE: u32 = 24_000;
const G711_RATE: u32 = 8_000;
/// OpenAI's models that have no turn detection. Clients that choose one commit by themselves.
const WITHOUT_DETECTION: [&str; 2] = ["gpt-live-transcribe", "gpt-realtime-whisper"];

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Current,
    Beta,
}

#[derive(Clone, Default)]
pub struct Settings {
    format: Format,
    /// As the client named it.
    pub model: Option<String>,
    language: Option<String>,
    languages: Option<Vec<String>>,
    prompt: Option<String>,
    keywords: Option<Vec<String>>,
    pub turn_detection: Option<TurnDetection>,
}

#[derive(Clone, Copy)]
pub struct TurnDetection {
    pub prefix_padding_ms: u64,
    silence_duration_ms: u64,
    threshold: f64,
}

impl Default for TurnDetection {
    fn default() -> Self {
        Self { prefix_padding_ms: 300, silence_duration_ms: 500, threshold: 0.5 }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Format {
    r#type: Option<Encoding>,
    rate: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
enum Encoding {
    #[serde(rename = "audio/pcm")]
    Pcm,
    #[serde(rename = "audio/pcmu")]
    MuLaw,
    #[serde(rename = "audio/pcma")]
    ALaw,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum BetaFormat {
    Pcm16,
    G711Ulaw,
    G711Alaw,
}

/// A field that is kept if it is absent, and cleared if it is null.
type Change<T> = Option<Option<T>>;

fn change<'de, D: Deserializer<'de>, T: Deserialize<'de>>(d: D) -> Result<Change<T>, D::Error> {
    Option::deserialize(d).map(Some)
}

/// The `session` of an update, in either dialect.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Patch {
    r#type: Option<String>,
    audio: Option<AudioPatch>,
    input_audio_format: Option<BetaFormat>,
    #[serde(deserialize_with = "change")]
    input_audio_transcription: Change<HintsPatch>,
    #[serde(deserialize_with = "change")]
    turn_detection: Change<DetectionPatch>,
}

#[derive(Deserialize)]
struct AudioPatch {
    input: Option<InputPatch>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InputPatch {
    format: Option<Format>,
    #[serde(deserialize_with = "change")]
    transcription: Change<HintsPatch>,
    #[serde(deserialize_with = "change")]
    turn_detection: Change<DetectionPatch>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HintsPatch {
    model: Option<String>,
    #[serde(deserialize_with = "change")]
    language: Change<String>,
    #[serde(deserialize_with = "change")]
    languages: Change<Vec<String>>,
    #[serde(deserialize_with = "change")]
    prompt: Change<String>,
    #[serde(deserialize_with = "change")]
    keywords: Change<Vec<String>>,
}

#[derive(Deserialize)]
struct DetectionPatch {
    r#type: Option<DetectionKind>,
    prefix_padding_ms: Option<u64>,
    silence_duration_ms: Option<u64>,
    threshold: Option<f64>,
    eagerness: Option<Eagerness>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DetectionKind {
    ServerVad,
    SemanticVad,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Eagerness {
    Low,
    Medium,
    Auto,
    High,
}

impl Settings {
    pub fn new(model: Option<String>, language: Option<String>) -> Self {
        let turn_detection = (!lacks_detection(model.as_deref())).then(TurnDetection::default);
        Self { model, language, turn_detection, ..Self::default() }
    }

    pub fn patched(mut self, patch: Patch) -> Result<Self> {
        if let Some(kind) = patch.r#type.filter(|kind| kind != "transcription") {
            let cause = format!("only a session of type \"transcription\" is served, not {kind:?}");
            return Err(ApiError::invalid(cause).param("session.type"));
        }
        let input = patch.audio.and_then(|audio| audio.input).unwrap_or_default();
        let beta_format = patch.input_audio_format.map(|format| {
            let encoding = match format {
                BetaFormat::Pcm16 => Encoding::Pcm,
                BetaFormat::G711Ulaw => Encoding::MuLaw,
                BetaFormat::G711Alaw => Encoding::ALaw,
            };
            Format { r#type: Some(encoding), rate: None }
        });
        self.format = input.format.or(beta_format).unwrap_or(self.format);
        self.raw_format()?;
        match input.transcription.or(patch.input_audio_transcription) {
            Some(Some(hints)) => self.take_hints(hints)?,
            Some(None) => {
                (self.language, self.languages, self.prompt, self.keywords) = Default::default();
            }
            None => {}
        }
        if let Some(detection) = input.turn_detection.or(patch.turn_detection) {
            let old = self.turn_detection.unwrap_or_default();
            self.turn_detection = detection.map(|patch| old.patched(patch)).transpose()?;
        }
        Ok(self)
    }

    fn take_hints(&mut self, hints: HintsPatch) -> Result<()> {
        if lacks_detection(hints.model.as_deref()) {
            self.turn_detection = None;
        }
        if hints.language.is_some() || hints.languages.is_some() {
            (self.language, self.languages) = (hints.language.flatten(), hints.languages.flatten());
        }
        if self.language.is_some() && self.languages.is_some() {
            return Err(ApiError::invalid("give `language` or `languages`, but not both"));
        }
        self.model = hints.model.or(self.model.take());
        self.prompt = hints.prompt.unwrap_or(self.prompt.take());
        self.keywords = hints.keywords.unwrap_or(self.keywords.take());
        Ok(())
    }

    pub fn raw_format(&self) -> Result<RawFormat> {
        let spelled = match self.format.r#type {
            Some(Encoding::Pcm) | None => format!("s16le:{}", self.format.rate.unwrap_or(PCM_RATE)),
            Some(Encoding::MuLaw) => format!("mulaw:{G711_RATE}"),
            Some(Encoding::ALaw) => format!("alaw:{G711_RATE}"),
        };
        Ok(spelled.parse()?)
    }

    pub fn languages(&self) -> &[String] {
        self.languages.as_deref().unwrap_or_default()
    }

    /// What a model must be able to do.
    pub fn needs(&self) -> TranscribeOptions {
        let only = self.languages.as_ref().filter(|all| all.len() == 1).map(|all| &all[0]);
        let language = self.language.as_ref().or(only).cloned();
        TranscribeOptions { language, ..TranscribeOptions::new() }
    }

    pub fn options(&self, model: &ServedModel) -> Result<LiveOptions> {
        let prompt = self.prompt.clone().filter(|prompt| !prompt.is_empty());
        let transcribe = model.with_hints(self.needs(), prompt, self.keywords.iter().flatten())?;
        let silence = self.turn_detection.map(|it| Duration::from_millis(it.silence_duration_ms));
        let speech_threshold = self.turn_detection.unwrap_or_default().threshold as f32;
        Ok(LiveOptions {
            speech_threshold,
            ..LiveOptions::new().transcribe(transcribe).turn_silence(silence)
        })
    }

    /// The `session` of an event. `served` names the model if the client didn't.
    pub fn describe(&self, dialect: Dialect, id: &str, served: &str) -> Value {
        // The beta SDK's type allows only OpenAI's names, of which this one means the default.
        let unnamed = if dialect == Dialect::Beta { "whisper-1" } else { served };
        let mut hints = json!({
            "model": self.model.as_deref().unwrap_or(unnamed),
            "language": self.language,
            "prompt": self.prompt,
        });
        for (name, list) in [("languages", &self.languages), ("keywords", &self.keywords)] {
            list.iter().for_each(|list| hints[name] = json!(list));
        }
        let turn_detection = self.turn_detection.map(|detection| {
            json!({
                "type": "server_vad",
                "threshold": detection.threshold,
                "prefix_padding_ms": detection.prefix_padding_ms,
                "silence_duration_ms": detection.silence_duration_ms,
            })
        });
        let (format, beta_format) = match self.format.r#type {
            Some(Encoding::Pcm) | None => (
                json!({ "type": "audio/pcm", "rate": self.format.rate.unwrap_or(PCM_RATE) }),
                "pcm16",
            ),
            Some(Encoding::MuLaw) => (json!({ "type": "audio/pcmu" }), "g711_ulaw"),
            Some(Encoding::ALaw) => (json!({ "type": "audio/pcma" }), "g711_alaw"),
        };
        let mut session = match dialect {
            Dialect::Current => json!({
                "type": "transcription",
                "audio": { "input": {
                    "format": format,
                    "transcription": hints,
                    "turn_detection": turn_detection,
                    "noise_reduction": null,
                } },
            }),
            Dialect::Beta => json!({
                "input_audio_format": beta_format,
                "input_audio_transcription": hints,
                "turn_detection": turn_detection,
                // The SDK's type requires one, though voxlet issues none.
                "client_secret": { "value": "", "expires_at": 0 },
            }),
        };
        (session["id"], session["object"]) = (id.into(), "realtime.transcription_session".into());
        session
    }
}

impl TurnDetection {
    /// Nothing here judges meaning, so `semantic_vad` is a longer silence.
    fn patched(self, patch: DetectionPatch) -> Result<Self> {
        let threshold = patch.threshold.unwrap_or(self.threshold);
        if !(0.0..=1.0).contains(&threshold) {
            let cause = format!("the threshold must be from 0 to 1, not {threshold}");
            return Err(ApiError::invalid(cause).param("threshold"));
        }
        let is_semantic = patch.r#type == Some(DetectionKind::SemanticVad);
        let semantic = is_semantic.then_some(match patch.eagerness {
            Some(Eagerness::High) => 500,
            Some(Eagerness::Medium | Eagerness::Auto) | None => 1000,
            Some(Eagerness::Low) => 2000,
        });
        let silence = patch.silence_duration_ms.or(semantic).unwrap_or(self.silence_duration_ms);
        let (least, most) = LiveOptions::SILENCE_MS.into_inner();
        Ok(Self {
            threshold,
            prefix_padding_ms: patch.prefix_padding_ms.unwrap_or(self.prefix_padding_ms),
            silence_duration_ms: silence.clamp(least, most),
        })
    }
}

fn lacks_detection(model: Option<&str>) -> bool {
    model.is_some_and(|model| WITHOUT_DETECTION.iter().any(|name| model.starts_with(name)))
}
