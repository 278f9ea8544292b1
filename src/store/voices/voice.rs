//! A voice: what a model needs in order to sound like someone.

use std::collections::HashMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{format, npy};
use crate::audio::{
    Audio, AudioFormat, Channels, Clip, Earshot, Encoder, SpeechDetector, check_rate, finite,
    resample,
};
use crate::error::reject;
use crate::store::disk;
use crate::warning::{Warning, Warnings};

/// Far above any reference clip, and low enough that a wrong file can't exhaust memory.
const MAX_FILE_MIB: u64 = 256;

const DETECTOR_RATE: u32 = 16_000;
const MAX_SECONDS: f64 = 300.0;
/// From the lowest sample to the highest. Within it (-70 dB) there is only dither, or an offset.
const SILENT_RANGE: f32 = 6e-4;
/// A microphone in a quiet room stays within this range (-26 dB).
const QUIET_RANGE: f32 = 0.1;

/// Whether it holds nothing, or only the faint noise of a room.
fn is_silent(clip: &Clip) -> Result<bool> {
    let range = |(low, high): (f32, f32), sample: &f32| (sample.min(low), sample.max(high));
    let (low, high) = clip.samples.iter().fold((f32::INFINITY, f32::NEG_INFINITY), range);
    if !(SILENT_RANGE..QUIET_RANGE).contains(&(high - low)) {
        return Ok(high - low < SILENT_RANGE);
    }
    let samples = resample(&clip.samples, clip.rate, DETECTOR_RATE)?;
    Ok(!Earshot::default().detect(&samples)?.contains(&true))
}

/// A model's tokens for one recording.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Codes {
    pub rows: usize,
    /// Row-major `[rows, n]`.
    pub values: Vec<i32>,
}

/// One sample of a voice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reference {
    /// The bytes of the audio file, not decoded.
    pub audio: Option<Arc<[u8]>>,
    /// What the audio says.
    pub text: Option<String>,
    /// Codes that came ready-made, with the family that they are for.
    pub imported: Option<(String, Codes)>,
}

/// A voice to speak in, made from a recording or read from [`Voices`](super::Voices).
///
/// Clones are cheap, and share the work of encoding the recording for a model.
#[derive(Clone)]
pub struct Voice {
    references: Arc<[Reference]>,
    stored: Option<Arc<StoredAt>>,
    /// The codes computed so far, keyed by reference and model.
    encoded: Arc<Mutex<HashMap<(usize, String), Codes>>>,
    /// What was wrong with the recordings that have been decoded.
    warnings: Warnings,
}

/// Where a stored voice lives.
pub(super) struct StoredAt {
    pub name: String,
    pub file: PathBuf,
    pub cache: PathBuf,
}

impl Voice {
    /// The voice in an audio file. The audio is decoded when a model first needs it.
    pub fn from_file(path: impl AsRef<Path>) -> crate::Result<Self> {
        Self::from_bytes(read(path.as_ref())?)
    }

    /// Like [`Self::from_file`], given the file's contents.
    pub fn from_bytes(bytes: impl Into<Arc<[u8]>>) -> crate::Result<Self> {
        let audio = bytes.into();
        if !(1..=MAX_FILE_MIB << 20).contains(&(audio.len() as u64)) {
            let size = audio.len();
            reject!(InvalidInput, "the recording has {size} bytes; a voice needs a short clip");
        }
        Ok(Self::from_references(vec![Reference { audio: Some(audio), ..Reference::default() }]))
    }

    /// The voice in mono samples between -1 and 1, at `rate` Hz. It keeps 16 bits of each.
    pub fn from_samples(samples: &[f32], rate: u32) -> crate::Result<Self> {
        check_rate(rate)?;
        let mut encoder = Encoder::new(AudioFormat::Wav, rate, None)?;
        let bytes = encoder.push(&Vec::from_iter(samples.iter().copied().map(finite)))?;
        Self::from_bytes(encoder.finish()?.complete(bytes))
    }

    /// One voice from several samples of the same speaker, each with its own transcript.
    pub fn combine<'a>(voices: impl IntoIterator<Item = &'a Self>) -> crate::Result<Self> {
        let references = Vec::from_iter(voices.into_iter().flat_map(Self::references).cloned());
        if references.is_empty() {
            reject!(InvalidInput, "a voice needs at least one recording");
        }
        Ok(Self::from_references(references))
    }

    /// The voice in a NumPy file: GPA's 32 global tokens, or Fish's 10 rows of codes.
    pub fn from_npy(path: impl AsRef<Path>) -> crate::Result<Self> {
        Ok(Self::from_references(vec![npy::reference(path.as_ref(), &read(path.as_ref())?)?]))
    }

    /// Says what is spoken in the voice's first recording, which some models need to know.
    #[must_use]
    pub fn with_transcript(self, text: impl Into<String>) -> Self {
        let mut references = self.references.to_vec();
        if let Some(first) = references.first_mut() {
            first.text = Some(text.into()).filter(|text| !text.trim().is_empty());
        }
        Self { references: references.into(), ..self }
    }

    /// The name that it is stored under, if it is stored.
    pub fn name(&self) -> Option<&str> {
        self.stored.as_deref().map(|stored| stored.name.as_str())
    }

    pub(crate) fn from_references(references: Vec<Reference>) -> Self {
        let (encoded, warnings) = Default::default();
        Self { references: references.into(), stored: None, encoded, warnings }
    }

    pub(crate) fn references(&self) -> &[Reference] {
        &self.references
    }

    /// One of its recordings, whose damage will be among [`Self::warnings`].
    pub(crate) fn audio_of(&self, recording: &Arc<[u8]>) -> Audio {
        Audio::bytes(Arc::clone(recording)).reporting_to(&self.warnings)
    }

    pub(crate) fn warnings(&self) -> Vec<Warning> {
        let of_reference = |it: Warning| it.kind.warning(format!("the voice's recording: {it}"));
        self.warnings.to_vec().into_iter().map(of_reference).collect()
    }

    /// Fails if a recording can't be decoded, is silent, or is far too long to be a sample of a voice.
    pub fn check(&self) -> crate::Result<()> {
        let mut recordings = self.references.iter().filter_map(|reference| reference.audio.clone());
        recordings.try_for_each(|bytes| {
            let (audio, rate) = (self.audio_of(&bytes), Clip::HIGHEST_RATE);
            let clip = Clip::decode_within(audio, Channels::Average, MAX_SECONDS, rate, || Ok(()))?;
            if is_silent(&clip)? {
                reject!(InvalidInput, "the recording is silent; a voice needs a sample of speech");
            }
            Ok(())
        })
    }

    pub(super) fn stored_as(&self, stored: StoredAt) -> Self {
        Self { stored: Some(stored.into()), encoded: Arc::default(), ..self.clone() }
    }

    /// One reference's codes for a model: imported, cached, or else made by `encode` and cached.
    pub(crate) fn codes(
        &self,
        index: usize,
        family: &str,
        model_identity: &str,
        encode: impl FnOnce(&Arc<[u8]>) -> Result<Codes>,
    ) -> Result<Codes> {
        let voice = || self.name().map_or("the voice".to_owned(), |n| format!("the voice {n:?}"));
        let audio = match self.references.get(index) {
            Some(Reference { imported: Some((made_for, codes)), .. }) if made_for == family => {
                return Ok(codes.clone());
            }
            Some(Reference { audio: Some(audio), .. }) => audio,
            Some(Reference { imported: Some((made_for, _)), .. }) => reject!(
                InvalidInput,
                "{} has only codes for {made_for} models, and this is a {family} model; add the \
                 voice again from a recording, which serves every model",
                voice()
            ),
            _ => reject!(InvalidInput, "{} has no recording", voice()),
        };

        // Held while encoding, so that callers who share this voice wait instead of repeating it.
        let mut encoded = self.encoded.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (index, format!("{family} {model_identity}"));
        if let Some(codes) = encoded.get(&key) {
            return Ok(codes.clone());
        }
        let codes = match &self.stored {
            Some(stored) => stored.cached_codes(audio, &key.1, encode)?,
            None => encode(audio)?,
        };
        encoded.insert(key, codes.clone());
        Ok(codes)
    }
}

impl StoredAt {
    fn cached_codes(
        &self,
        audio: &Arc<[u8]>,
        model: &str,
        encode: impl FnOnce(&Arc<[u8]>) -> Result<Codes>,
    ) -> Result<Codes> {
        let path = self.cache.join(disk::fingerprint([audio, model.as_bytes()]));
        if let Some(codes) =
            fs::read(&path).ok().and_then(|bytes| format::decode_codes(&bytes).ok())
        {
            return Ok(codes);
        }
        let codes = encode(audio)?;
        // A torn write fails its checksum, so this needs no lock.
        let save = || -> Result<()> {
            fs::create_dir_all(&self.cache)?;
            Ok(fs::write(&path, format::encode_codes(&codes)?)?)
        };
        if self.file.exists()
            && let Err(error) = save()
        {
            tracing::debug!("the codes of the voice {:?} were not cached: {error:#}", self.name);
        }
        Ok(codes)
    }
}

impl fmt::Debug for Voice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut voice = f.debug_struct("Voice");
        voice.field("name", &self.name()).field("references", &self.references.len()).finish()
    }
}

/// Reads a file that the user named as part of a voice.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let (shown, limit) = (path.display(), MAX_FILE_MIB << 20);
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        Ok(0) => reject!(InvalidInput, "{shown} is empty"),
        Ok(read) if read as u64 > limit => {
            reject!(InvalidInput, "{shown} is over {MAX_FILE_MIB} MiB; a voice needs a short clip")
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            reject!(InvalidInput, "there is no file {shown}")
        }
        other => other.map(|_| bytes).with_context(|| format!("can't read {shown}")),
    }
}
