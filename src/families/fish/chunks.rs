//! Speaker tags, the model's own rule for cutting a text into chunks, and how long one may last.

use std::sync::LazyLock;

use regex::Regex;

/// UTF-8 bytes in a chunk, unless the request says otherwise.
pub const DEFAULT_LENGTH: usize = 300;
const MAX_TURNS: usize = 5;

/// Ordinary speech takes 0.07 s for a byte of text, in Latin and in Chinese script alike.
const MAX_SECONDS_PER_BYTE: f64 = 0.2;
/// Room for pauses, and for a tag such as `[laughs]`.
const SPARE_SECONDS: f64 = 5.0;
/// A digit is read as a whole word, so it counts as this many bytes.
const BYTES_PER_DIGIT: usize = 4;

static TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<\|speaker:([0-9]+)\|>").expect("the pattern is valid"));

pub fn has_tag(text: &str) -> bool {
    TAG.is_match(text)
}

/// The numbers of those who speak in `text`. Text with no tag is speaker 0's.
pub fn speakers(text: &str) -> Vec<String> {
    let tagged: Vec<_> = TAG.captures_iter(text).map(|tag| tag[1].to_owned()).collect();
    if tagged.is_empty() { vec!["0".to_owned()] } else { tagged }
}

/// Groups whole turns into chunks, for raw text.
///
/// Text with no speaker tag is one chunk. Otherwise what comes before the first tag is lost.
pub fn split(text: &str, max_bytes: usize) -> Vec<String> {
    let starts: Vec<usize> = TAG.find_iter(text).map(|tag| tag.start()).collect();
    if starts.is_empty() {
        return vec![text.to_owned()];
    }
    let ends = starts.iter().skip(1).copied().chain([text.len()]);
    let mut chunks: Vec<Vec<&str>> = Vec::new();
    for turn in starts.iter().zip(ends).map(|(&start, end)| text[start..end].trim()) {
        let bytes = |turns: &[&str]| turns.iter().map(|turn| turn.len()).sum::<usize>();
        match chunks.last_mut() {
            Some(turns) if turns.len() < MAX_TURNS && bytes(turns) + turn.len() <= max_bytes => {
                turns.push(turn);
            }
            _ => chunks.push(vec![turn]),
        }
    }
    chunks.iter().map(|turns| turns.join("\n")).collect()
}

/// An upper bound on the seconds that `text` takes to say. A model that goes on longer is cut short.
pub fn max_seconds(text: &str) -> f64 {
    let spoken = TAG.replace_all(text, "");
    let weight = |byte: u8| if byte.is_ascii_digit() { BYTES_PER_DIGIT } else { 1 };
    SPARE_SECONDS + MAX_SECONDS_PER_BYTE * spoken.bytes().map(weight).sum::<usize>() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_follows_what_is_spoken() {
        let five_words = max_seconds("Nobody expected anything particularly unusual.");
        assert!((8.0..15.0).contains(&five_words), "{five_words}");
        assert_eq!(max_seconds("<|speaker:12|>Yes."), max_seconds("Yes."));
        assert!(max_seconds("7777777") > max_seconds("seventy"));
    }
}
