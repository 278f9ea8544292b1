//! Finds voices in the files and folders that GPA and Fish Speech keep them in.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::names::{DEFAULT_VOICE, new_name};
use super::voice::read;
use super::{Reference, Voice, format, npy};
use crate::error::reject;
use crate::store::disk;
use crate::text::Encoding;

const GPA_TOKENS: &str = "global_tokens.npy";
const AUDIO: [&str; 11] =
    ["wav", "mp3", "flac", "ogg", "opus", "m4a", "wma", "aac", "aif", "aiff", "aifc"];

/// A voice that has been located but not yet read.
struct FoundVoice {
    name: String,
    /// One for each reference, or else one voice file.
    files: Vec<PathBuf>,
}

/// Reads every voice at `path`, by the name to store it under.
pub fn find(
    path: &Path,
    name: Option<&str>,
    text: Option<&str>,
    encoding: Encoding,
) -> Result<BTreeMap<String, Voice>> {
    let shown = path.display();
    let Ok(path) = path.canonicalize().and_then(|real| {
        // A link to a file keeps its own name and neighbours.
        if real.is_dir() { Ok(real) } else { std::path::absolute(path) }
    }) else {
        reject!(InvalidInput, "there is no file or folder {shown}");
    };
    let found = locate(&path);
    if found.is_empty() {
        reject!(
            InvalidInput,
            "{shown} holds no voice to import: expected GPA's {GPA_TOKENS} or voices folder, Fish's \
             .npy codes, or audio with .lab transcripts. For a plain recording, use `voxlet voices add`"
        );
    }
    let (count, files) = (found.len(), found.iter().map(|voice| voice.files.len()).sum::<usize>());
    if name.is_some() && count > 1 {
        reject!(InvalidInput, "{shown} holds {count} voices, so one name won't do; import one");
    }
    if text.is_some() && files > 1 {
        reject!(InvalidInput, "{shown} holds {files} recordings, so one transcript won't do");
    }

    let mut voices = BTreeMap::new();
    for found in found {
        let first = found.files[0].display();
        let remedy = || format!("import {first} by itself, under another name");
        let name = match name {
            Some(name) => new_name(name)?,
            // GPA's folder always has one, which mustn't keep the others out.
            None if found.name == DEFAULT_VOICE && count > 1 => found.name.clone(),
            None => new_name(&found.name).with_context(remedy)?,
        };
        let mut voice = Voice::from_references(references(&found.files, encoding)?);
        if let Some(text) = text {
            voice = voice.with_transcript(text);
        }
        if voices.insert(name.clone(), voice).is_some() {
            reject!(InvalidInput, "two voices are named {name:?}; {}", remedy());
        }
    }
    Ok(voices)
}

fn locate(path: &Path) -> Vec<FoundVoice> {
    let parent = path.parent().unwrap_or(path);
    if !path.is_dir() {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        return match disk::file_name(path) {
            GPA_TOKENS | "meta.json" | "registry.json" => locate(parent),
            _ if is_kind(path, &["npy", "voice"]) || is_transcribed(path) => {
                vec![FoundVoice { name: stem.into_owned(), files: vec![path.to_owned()] }]
            }
            _ => Vec::new(),
        };
    }
    // Fish looks through a voice's subfolders, so only its location tells one voice's folder from a
    // folder of voices.
    let is_one_voice = path.join(GPA_TOKENS).is_file()
        || disk::file_name(parent) == "references"
        || disk::entries(path).any(|file| is_transcribed(&file));
    if is_one_voice {
        return voice_folder(path).into_iter().collect();
    }
    let known = ["items", "voices/items", "references"].map(|inner| path.join(inner));
    let voices = known.iter().find(|inner| inner.is_dir()).map_or(path, PathBuf::as_path);
    disk::entries(voices).filter(|dir| dir.is_dir()).filter_map(|dir| voice_folder(&dir)).collect()
}

fn voice_folder(dir: &Path) -> Option<FoundVoice> {
    let name = disk::file_name(dir).to_owned();
    if dir.join(GPA_TOKENS).is_file() {
        return Some(FoundVoice {
            name: gpa_name(dir).unwrap_or(name),
            files: vec![dir.join(GPA_TOKENS)],
        });
    }
    // `._x.wav` is what macOS leaves beside `x.wav` in an archive.
    let audio = disk::files(&dir.canonicalize().ok()?)
        .into_iter()
        .filter(|file| is_kind(file, &AUDIO) && !disk::file_name(file).starts_with('.'));
    let (files, skipped): (Vec<_>, Vec<_>) = audio.partition(|file| is_transcribed(file));
    if let Some(first) = skipped.first() {
        let (count, first) = (skipped.len(), first.display());
        tracing::warn!("skipped {count} recording(s) with no .lab transcript, such as {first}");
    }
    (!files.is_empty()).then_some(FoundVoice { name, files })
}

fn gpa_name(dir: &Path) -> Option<String> {
    let meta: serde_json::Value =
        serde_json::from_slice(&fs::read(dir.join("meta.json")).ok()?).ok()?;
    Some(meta["name"].as_str()?.to_owned())
}

fn references(files: &[PathBuf], encoding: Encoding) -> Result<Vec<Reference>> {
    if let [file] = files
        && is_kind(file, &["voice"])
    {
        return format::decode_voice(&read(file)?)
            .with_context(|| format!("can't use {}", file.display()));
    }
    let reference = |file: &PathBuf| {
        let text = transcript(&file.with_extension("lab"), encoding)?;
        if is_kind(file, &["npy"]) {
            Ok(Reference { text, ..npy::reference(file, &read(file)?)? })
        } else {
            Ok(Reference { audio: Some(read(file)?.into()), text, imported: None })
        }
    };
    files.iter().map(reference).collect()
}

fn transcript(lab: &Path, encoding: Encoding) -> Result<Option<String>> {
    if !lab.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(None);
    }
    let text =
        encoding.decode(&read(lab)?).with_context(|| format!("can't use {}", lab.display()))?;
    Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
}

fn is_transcribed(file: &Path) -> bool {
    is_kind(file, &AUDIO) && file.with_extension("lab").is_file()
}

fn is_kind(file: &Path, extensions: &[&str]) -> bool {
    file.extension()
        .is_some_and(|found| extensions.iter().any(|each| found.eq_ignore_ascii_case(each)))
}
