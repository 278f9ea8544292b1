//! Keywords as people write them, in settings, flags and forms.

use anyhow::Result;
use unicode_normalization::UnicodeNormalization;

use crate::error::reject;

/// Jaro-Winkler similarity below which a guess would confuse more than help.
const LEAST_SIMILARITY: f64 = 0.6;

/// Folds the differences that don't matter in a key or keyword: case, width, `-` for `_`.
pub fn keyword(text: &str) -> String {
    text.trim().nfkc().collect::<String>().to_lowercase().replace('-', "_")
}

/// The message for a `what` that is not among `valid`, with the nearest that is.
pub fn unknown(what: &str, written: &str, valid: &[&str]) -> String {
    let folded = keyword(written);
    let nearest = valid
        .iter()
        .map(|name| (strsim::jaro_winkler(&folded, &keyword(name)), name))
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let guess = nearest.map(|(_, name)| format!("; did you mean `{name}`?")).unwrap_or_default();
    format!("unknown {what} `{}`{guess} (valid: {})", written.trim(), valid.join(", "))
}

/// A boolean, in the spellings of YAML and of shells.
pub fn switch(value: &str) -> Result<bool> {
    match keyword(value).as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => reject!(InvalidInput, "`{value}` is neither true nor false"),
    }
}
