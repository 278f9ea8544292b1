//! The names that a voice may have.

use anyhow::Result;
use unicode_normalization::UnicodeNormalization;

use super::SUFFIX;
use crate::error::reject;
use crate::store::bundles::catalog;

/// File systems allow 255 bytes in a file's name.
pub const MAX_NAME_BYTES: usize = 255 - SUFFIX.len();

pub const DEFAULT_VOICE: &str = "default";
const OPENAI_VOICES: [&str; 13] = [
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage",
    "shimmer", "verse",
];

/// Whether a server takes it to mean its default voice.
pub fn is_stock_voice(name: &str) -> bool {
    name == DEFAULT_VOICE || OPENAI_VOICES.contains(&name)
}

/// Whether callers already ask for some other voice by this name. A Piper model is a voice.
pub fn is_reserved_voice(name: &str) -> bool {
    let is_piper = |entry: &catalog::CatalogEntry| entry.family == "piper" && entry.name == name;
    is_stock_voice(name) || catalog::entries().iter().any(is_piper)
}

/// Like [`checked_name`], for a voice that is about to get the name.
pub fn new_name(name: &str) -> Result<String> {
    let name = checked_name(name)?;
    if is_reserved_voice(&name) {
        reject!(InvalidInput, "{name:?} is the name of a built-in voice; choose another name");
    }
    Ok(name)
}

/// The one spelling (trimmed, NFC) of a name that is safe as a file's name.
pub fn checked_name(name: &str) -> Result<String> {
    let name: String = name.trim().nfc().collect();
    if name.len() > MAX_NAME_BYTES {
        reject!(InvalidInput, "a voice's name can take {MAX_NAME_BYTES} bytes, not {}", name.len());
    }
    let fault = if name.is_empty() {
        "be empty"
    } else if name.contains(['/', '\\']) {
        "have a slash"
    } else if name.starts_with('.') {
        "start with a dot"
    } else if name.contains(char::is_control) {
        "have a control character"
    } else {
        return Ok(name);
    };
    reject!(InvalidInput, "{name:?} won't do: a voice's name can't {fault}")
}
