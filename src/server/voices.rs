//! Stored voices and those that come with a request, each encoded once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use super::request::RequestInfo;
use super::served::ServedModel;
use crate::config::{ByteSize, ServerSettings};
use crate::error::reject;
use crate::options::SpeakOptions;
use crate::store::{Reference, Voice, Voices};

/// It always means the default voice, so no stored voice may have it.
pub const DEFAULT_VOICE: &str = "default";
/// OpenAI's voice names. They mean the default voice, unless an alias or a voice has the name.
const STOCK_NAMES: [&str; 13] = [
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage",
    "shimmer", "verse",
];

pub const MAX_REFERENCES: usize = 16;
/// In all of a voice's transcripts: about ten minutes of speech.
pub const MAX_TRANSCRIPT_CHARS: usize = 10_000;
/// The limit on one voice's recordings and transcripts together.
const MAX_VOICE_BYTES: usize = 32 << 20;
const MAX_RECENT_VOICES: usize = 256;
const MAX_RECENT_BYTES: usize = 128 << 20;

/// All its methods may block.
pub struct VoiceRegistry {
    pub stored: Voices,
    max_stored: usize,
    /// An LRU cache, most recent first. A [`Voice`] keeps its codes, so requests with equal
    /// recordings share one and encode it once.
    recent: Mutex<VecDeque<Voice>>,
    /// Checking a recording decodes it whole, so voices are added one at a time.
    adding: Mutex<()>,
}

impl VoiceRegistry {
    pub fn open(settings: &ServerSettings) -> Result<Self> {
        Ok(Self {
            stored: settings
                .voices_dir
                .as_ref()
                .map_or_else(Voices::open, |dir| Ok(Voices::at(dir)))?,
            max_stored: settings.max_voices,
            recent: Mutex::default(),
            adding: Mutex::default(),
        })
    }

    /// Returns the name as it is stored.
    pub fn add(&self, name: &str, sample: Reference, overwrite: bool) -> Result<String> {
        check_name(name)?;
        let _turn = self.adding.lock().unwrap_or_else(PoisonError::into_inner);
        let (names, most) = (self.stored.list()?, self.max_stored);
        if names.len() >= most && !names.iter().any(|taken| taken == name) {
            reject!(InvalidInput, "the server holds its limit of {most} voices; remove one first");
        }
        let voice = bounded(vec![sample])?;
        voice.check_audio()?;
        RequestInfo::current().warnings.report(voice.warnings());
        Ok(self.stored.add(name, &voice, overwrite)?.name().unwrap_or(name).to_owned())
    }

    pub fn rename(&self, old: &str, new: &str) -> Result<()> {
        check_name(new)?;
        self.require_stored(old)?;
        Ok(self.stored.rename(old, new)?)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.require_stored(name)?;
        Ok(self.stored.remove(name)?)
    }

    /// The store's own refusal advises a command, which a client can't run.
    fn require_stored(&self, name: &str) -> Result<()> {
        if !self.stored.has(name) {
            reject!(NotFound, "there is no voice {name:?} stored; GET /v1/audio/voices lists them");
        }
        Ok(())
    }

    /// Sets the voice or the speaker that `name` means to `model`.
    pub fn choose(
        &self,
        model: &ServedModel,
        name: Option<&str>,
        options: &mut SpeakOptions,
    ) -> Result<()> {
        let asked = name.filter(|name| !is_default(name));
        for name in asked.into_iter().chain(model.default_voice.as_deref()) {
            // Read every time, since another replica may have replaced or removed it.
            match self.stored.has(name) {
                true if model.clones() => options.voice = Some(self.share(self.stored.get(name)?)),
                _ if model.has_voice(name) => options.speaker = model.speaker(name).map(Into::into),
                _ if is_stock(name) => continue,
                true => {
                    reject!(Unsupported, "{} can't clone the stored voice {name:?}", model.name)
                }
                false => reject!(
                    NotFound,
                    "there is no voice {name:?} for {}; GET /v1/audio/voices lists them",
                    model.name
                ),
            }
            break;
        }
        Ok(())
    }

    /// The voice in recordings that came with a request.
    pub fn inline(&self, references: Vec<Reference>) -> Result<Voice> {
        Ok(self.share(bounded(references)?))
    }

    fn share(&self, voice: Voice) -> Voice {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let place = recent.iter().position(|other| other.references() == voice.references());
        let voice = place.and_then(|place| recent.remove(place)).unwrap_or(voice);
        recent.push_front(voice.clone());
        let mut bytes = 0;
        let kept = recent.iter().take(MAX_RECENT_VOICES).take_while(|voice| {
            bytes += size(voice.references());
            bytes <= MAX_RECENT_BYTES
        });
        let kept = kept.count();
        recent.truncate(kept);
        voice
    }
}

pub fn is_stock(name: &str) -> bool {
    is_default(name) || STOCK_NAMES.contains(&name)
}

pub fn is_default(name: &str) -> bool {
    matches!(name.trim(), "" | DEFAULT_VOICE)
}

fn check_name(name: &str) -> Result<()> {
    if name.trim() == DEFAULT_VOICE {
        reject!(InvalidInput, "{DEFAULT_VOICE:?} means the default voice; choose another name");
    }
    Ok(())
}

/// A recording and what is said in it.
pub fn sample(audio: Arc<[u8]>, text: Option<String>) -> Reference {
    let text = text.filter(|text| !text.trim().is_empty());
    Reference { audio: Some(audio), text, imported: None }
}

fn bounded(references: Vec<Reference>) -> Result<Voice> {
    if references.len() > MAX_REFERENCES || size(&references) > MAX_VOICE_BYTES {
        let most = ByteSize(MAX_VOICE_BYTES as u64);
        reject!(InvalidInput, "a voice is at most {MAX_REFERENCES} recordings and {most} in all");
    }
    let transcripts = references.iter().filter_map(|reference| reference.text.as_deref());
    if transcripts.flat_map(str::chars).nth(MAX_TRANSCRIPT_CHARS).is_some() {
        reject!(
            InvalidInput,
            "a voice's text is over the limit of {MAX_TRANSCRIPT_CHARS} characters"
        );
    }
    Ok(Voice::from_references(references))
}

fn size(references: &[Reference]) -> usize {
    let of_one = |Reference { audio, text, .. }: &Reference| {
        audio.as_deref().map_or(0, <[u8]>::len) + text.as_deref().map_or(0, str::len)
    };
    references.iter().map(of_one).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Codes;

    #[test]
    fn a_repeated_recording_is_encoded_once_until_many_others_have_come() {
        let settings = ServerSettings { voices_dir: Some("unused".into()), ..Default::default() };
        let registry = VoiceRegistry::open(&settings).unwrap();
        let is_encoded_anew = |number: usize| {
            let voice = registry.inline(vec![sample(number.to_le_bytes().into(), None)]).unwrap();
            let mut encoded = false;
            let encode = |_: &Arc<[u8]>| {
                encoded = true;
                Ok(Codes { rows: 1, values: vec![1] })
            };
            voice.codes(0, "gpa", "model", encode).unwrap();
            encoded
        };
        assert_eq!([0, 1, 0, 1].map(is_encoded_anew), [true, true, false, false]);
        assert!((2..=MAX_RECENT_VOICES).all(is_encoded_anew));
        assert_eq!([1, 0].map(is_encoded_anew), [false, true]);
    }
}
