//! Stored voices and those that come with a request, each encoded once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use crate::config::{ByteSize, ServerSettings};
use crate::error::reject;
use crate::options::SpeakOptions;
use crate::server::http::request::RequestInfo;
use crate::server::models::Models;
use crate::server::models::served::ServedModel;
use crate::store::voice_names::{DEFAULT_VOICE, is_reserved_voice, is_stock_voice, new_name};
use crate::store::{Reference, Voice, Voices};

/// `stored/NAME` always means a stored voice. No name has a slash, so it can't be another's.
const STORED: &str = "stored/";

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
    pub fn add(
        &self,
        models: Option<&Models>,
        name: &str,
        sample: Reference,
        overwrite: bool,
    ) -> Result<String> {
        let name = free_name(models, name)?;
        let _turn = self.adding.lock().unwrap_or_else(PoisonError::into_inner);
        let (names, most) = (self.stored.list()?, self.max_stored);
        if names.len() >= most && !names.contains(&name) {
            reject!(InvalidInput, "the server holds its limit of {most} voices; remove one first");
        }
        let voice = bounded(vec![sample])?;
        voice.check()?;
        RequestInfo::current().warnings.report(voice.warnings());
        self.stored.add(&name, &voice, overwrite)?;
        Ok(name)
    }

    pub fn rename(&self, models: Option<&Models>, old: &str, new: &str) -> Result<()> {
        let new = free_name(models, new)?;
        Ok(self.stored.rename(self.require_stored(old)?, &new)?)
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        Ok(self.stored.remove(self.require_stored(id)?)?)
    }

    pub fn has(&self, id: &str) -> bool {
        self.stored.has(name_in(id))
    }

    /// What a request calls each stored voice: its name, or `stored/NAME` if that means another.
    pub fn ids(&self, models: Option<&Models>) -> Result<Vec<String>> {
        let id = |name: String| match is_reserved(models, &name) {
            true => format!("{STORED}{name}"),
            false => name,
        };
        Ok(self.stored.list()?.into_iter().map(id).collect())
    }

    /// The store's own refusal advises a command, which a client can't run.
    fn require_stored<'a>(&self, id: &'a str) -> Result<&'a str> {
        if !self.has(id) {
            reject!(NotFound, "there is no voice {id:?} stored; GET /v1/audio/voices lists them");
        }
        Ok(name_in(id))
    }

    /// Sets the voice or the speaker that `name` means to `model`.
    pub fn choose(
        &self,
        model: &ServedModel,
        name: Option<&str>,
        options: &mut SpeakOptions,
    ) -> Result<()> {
        let asked = name.filter(|name| *name != DEFAULT_VOICE);
        for name in asked.into_iter().chain(model.default_voice.as_deref()) {
            // Read every time, since another replica may have replaced or removed it.
            match self.has(name) {
                _ if model.has_voice(name) => options.speaker = model.speaker(name),
                _ if is_stock(name) => continue,
                true if model.clones() => {
                    options.voice = Some(self.share(self.stored.get(name_in(name))?));
                }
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

/// Whether it means the default voice.
pub fn is_stock(name: &str) -> bool {
    name.trim().is_empty() || is_stock_voice(name.trim())
}

/// Whether a request means something other than a stored voice by `name`. While the models load, only
/// the names that every server has are known.
fn is_reserved(models: Option<&Models>, name: &str) -> bool {
    is_reserved_voice(name)
        || models.is_some_and(|models| {
            models.voice_aliases.get(name).is_some_and(|voice| voice != name)
                || models.iter().any(|model| model.has_voice(name))
        })
}

/// The name of the stored voice that `id` stands for.
pub fn name_in(id: &str) -> &str {
    id.strip_prefix(STORED).unwrap_or(id)
}

fn free_name(models: Option<&Models>, name: &str) -> Result<String> {
    let name = new_name(name)?;
    if is_reserved(models, &name) {
        reject!(InvalidInput, "{name:?} already means another voice here; choose another name");
    }
    Ok(name)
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
