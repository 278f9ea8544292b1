//! The files of a voice and of its cached codes, as `docs/voices.md` describes them.
//!
//! Both are `magic, version: u32, header length: u32, JSON header, payload, CRC-32: u32`, with
//! little-endian numbers. Every release must go on reading version 1 of a voice.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Codes, Reference};
use crate::error::{ErrorKind, reject};

const VOICE: &[u8; 8] = b"VOXVOICE";
const CODES: &[u8; 8] = b"VOXCODES";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct VoiceHeader {
    references: Vec<ReferenceEntry>,
}

#[derive(Serialize, Deserialize)]
struct ReferenceEntry {
    /// The length of its audio file; the payload holds them one after another.
    audio_bytes: Option<usize>,
    text: Option<String>,
    imported: Option<ImportedCodes>,
}

#[derive(Serialize, Deserialize)]
struct ImportedCodes {
    family: String,
    rows: usize,
    values: Vec<i32>,
}

pub fn encode_voice(references: &[Reference]) -> Result<Vec<u8>> {
    if !is_usable(references) {
        reject!(InvalidInput, "a voice needs a recording or codes");
    }
    let entry = |reference: &Reference| ReferenceEntry {
        audio_bytes: reference.audio.as_deref().map(<[u8]>::len),
        text: reference.text.clone(),
        imported: (reference.imported.clone())
            .map(|(family, Codes { rows, values })| ImportedCodes { family, rows, values }),
    };
    let audio: Vec<_> = references.iter().filter_map(|each| each.audio.as_deref()).collect();
    seal(VOICE, &VoiceHeader { references: references.iter().map(entry).collect() }, &audio)
}

pub fn decode_voice(bytes: &[u8]) -> Result<Vec<Reference>> {
    let (VoiceHeader { references }, mut payload) = unseal(VOICE, bytes)?;
    let reference = |ReferenceEntry { audio_bytes, text, imported }| {
        let audio = match audio_bytes {
            Some(length) => Some(payload.split_off(..length)?.into()),
            None => None,
        };
        let imported =
            imported.map(|ImportedCodes { family, rows, values }| (family, Codes { rows, values }));
        Some(Reference { audio, text, imported })
    };
    let references: Option<Vec<_>> = references.into_iter().map(reference).collect();
    references.filter(|references| is_usable(references)).ok_or_else(damaged)
}

pub fn encode_codes(codes: &Codes) -> Result<Vec<u8>> {
    seal(CODES, codes, &[])
}

pub fn decode_codes(bytes: &[u8]) -> Result<Codes> {
    Ok(unseal(CODES, bytes)?.0)
}

fn is_usable(references: &[Reference]) -> bool {
    let usable = |reference: &Reference| match &reference.imported {
        Some((_, Codes { rows, values })) => {
            !values.is_empty() && values.len().is_multiple_of(*rows)
        }
        None => reference.audio.as_ref().is_some_and(|audio| !audio.is_empty()),
    };
    !references.is_empty() && references.iter().all(usable)
}

fn seal(magic: &[u8; 8], header: &impl Serialize, payload: &[&[u8]]) -> Result<Vec<u8>> {
    let header = serde_json::to_vec(header)?;
    let length = u32::try_from(header.len())?;
    let mut bytes = [&magic[..], &VERSION.to_le_bytes(), &length.to_le_bytes(), &header].concat();
    payload.iter().for_each(|part| bytes.extend_from_slice(part));
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

fn unseal<'a, T: DeserializeOwned>(magic: &[u8; 8], bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    let (sealed, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
    let mut rest = sealed.strip_prefix(magic).ok_or_else(damaged)?;
    let version = take_u32(&mut rest)?;
    if version > VERSION {
        reject!(Unsupported, "it has format {version}, from a newer voxlet; upgrade to read it");
    }
    if crc32fast::hash(sealed) != u32::from_le_bytes(*checksum) {
        return Err(damaged());
    }
    let length = take_u32(&mut rest)? as usize;
    let (header, payload) = rest.split_at_checked(length).ok_or_else(damaged)?;
    Ok((serde_json::from_slice(header).map_err(|_| damaged())?, payload))
}

fn take_u32(bytes: &mut &[u8]) -> Result<u32> {
    let (number, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
    *bytes = rest;
    Ok(u32::from_le_bytes(*number))
}

fn damaged() -> anyhow::Error {
    ErrorKind::InvalidInput.error("the file is damaged; restore it, or add the voice again")
}
