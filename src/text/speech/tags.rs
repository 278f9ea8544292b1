//! The tags that steer a model: `[whisper]`, `[[phonemes]]`, `<|speaker:1|>` and other `<|tokens|>`.

/// Characters between a tag's brackets. Longer text in brackets is prose.
const MAX_TAG_CHARS: usize = 64;
/// Characters between the brackets of `[[phonemes]]`. They fit in one of Piper's pieces.
pub(super) const MAX_PHONEME_CHARS: usize = 250;

/// The `<|token|>` or `[[phonemes]]` that `text` starts with, or with `styles` also its `[style]`.
pub(crate) fn leading(text: &str, styles: bool) -> Option<&str> {
    if let Some(phonemes) = leading_phonemes(text) {
        Some(phonemes)
    } else if let Some(inside) = text.strip_prefix("<|") {
        let name = up_to(inside, MAX_TAG_CHARS, |c| c == '|' || !c.is_ascii_graphic())?;
        inside[name.len()..].starts_with("|>").then(|| &text[..name.len() + 4])
    } else {
        let inside = text.strip_prefix('[').filter(|_| styles)?;
        let name = up_to(inside, MAX_TAG_CHARS, |c| matches!(c, '[' | ']'))?;
        let is_tag = inside[name.len()..].starts_with(']') && name.contains(char::is_alphabetic);
        is_tag.then(|| &text[..name.len() + 2])
    }
}

/// The `[[phonemes]]` that `text` starts with, brackets included.
pub(crate) fn leading_phonemes(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("[[")?;
    let ipa = up_to(inside, MAX_PHONEME_CHARS, |c| matches!(c, '[' | ']'))?;
    (inside[ipa.len()..].starts_with("]]") && is_ipa(ipa)).then(|| &text[..ipa.len() + 4])
}

/// IPA has letters, and no capitals. So `[[1]]` and a wiki's `[[Main Page]]` are text.
pub(super) fn is_ipa(text: &str) -> bool {
    text.contains(char::is_alphabetic)
        && !text.contains(|c: char| c.is_ascii_uppercase() || matches!(c, '[' | ']'))
}

/// The stretches of `text` between its `[[phonemes]]`, each with the IPA after it. The last has none.
pub(crate) fn split_phonemes(text: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let mut starts = text.match_indices('[').map(|(at, _)| at);
        let Some((at, tag)) = starts.find_map(|at| Some((at, leading_phonemes(&text[at..])?)))
        else {
            return Some((text, None));
        };
        rest = Some(&text[at + tag.len()..]);
        Some((&text[..at], Some(&tag[2..tag.len() - 2])))
    })
}

fn up_to(text: &str, most: usize, ends: impl Fn(char) -> bool) -> Option<&str> {
    let (end, _) = text.char_indices().take(most + 1).find(|&(_, c)| ends(c))?;
    Some(&text[..end])
}

/// Cuts `text` at its speaker tags. The first turn is what comes before any tag.
pub(super) fn turns(text: &str) -> Vec<(Option<&str>, &str)> {
    const OPENING: &str = "<|speaker:";
    let mut turns = Vec::new();
    let (mut speaker, mut start) = (None, 0);
    for (at, _) in text.match_indices(OPENING) {
        let Some(tag) = leading(&text[at..], false) else { continue };
        let number = &tag[OPENING.len()..tag.len() - 2];
        if !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()) {
            turns.push((speaker, text[start..at].trim()));
            (speaker, start) = (Some(tag), at + tag.len());
        }
    }
    turns.push((speaker, text[start..].trim()));
    turns
}
