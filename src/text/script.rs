//! How writing systems differ in spacing, width and punctuation.

/// What goes between two stretches of text: a space, or nothing where either is empty or the
/// script is written without spaces.
pub(crate) fn joiner(previous: &str, next: &str) -> &'static str {
    match (previous.chars().next_back(), next.chars().next()) {
        (Some(last), Some(first)) if is_unspaced(last) && is_unspaced(first) => "",
        (Some(last), Some(first)) if is_wide_mark(last) || is_wide_mark(first) => "",
        (Some(_), Some(_)) => " ",
        _ => "",
    }
}

/// A place between two characters, from the worst at which to break text to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gap {
    /// Inside a word, or beside a mark that belongs to it.
    Inside,
    /// Between characters of a script that doesn't show where its words end.
    Unspaced,
    Space,
    /// After a comma, a full stop, a dash or the like.
    Punctuation,
}

impl Gap {
    /// The gap at byte `at` of `text`. A space is reported at its start.
    pub(super) fn at(text: &str, at: usize) -> Self {
        let (before, after) = text.split_at(at);
        let (Some(last), Some(next)) = (before.chars().next_back(), after.chars().next()) else {
            return Self::Punctuation;
        };
        let mark = before.chars().rev().take(4).find(|&c| !is_closer(c)).unwrap_or(last);
        if next == ' ' {
            if is_pause(mark) { Self::Punctuation } else { Self::Space }
        } else if last == ' ' || is_opener(last) || is_closer(next) || is_pause(next) {
            Self::Inside
        } else if mark == '—' || (is_pause(mark) && is_wide(mark)) {
            Self::Punctuation
        } else if is_unspaced(last) || is_unspaced(next) {
            Self::Unspaced
        } else {
            Self::Inside
        }
    }
}

/// The length of `text` when a Chinese, Japanese or Korean character counts as `wide`.
pub(super) fn width(text: &str, wide: usize) -> usize {
    text.chars().map(|c| if is_wide(c) { wide } else { 1 }).sum()
}

/// The length of `text` in Latin letters that take as long to say. A Chinese, Japanese or Korean
/// character is a syllable, and a digit a word.
pub(crate) fn spoken_length(text: &str) -> usize {
    width(text, 3) + 4 * text.chars().filter(char::is_ascii_digit).count()
}

/// A mark that can end a sentence.
pub(super) fn is_stop(c: char) -> bool {
    matches!(
        c,
        '.' | '!' | '?' | '…' | '。' | '｡' | '！' | '？' | '؟' | '۔' | '।' | '॥' | '።' | '։'
    )
}

/// A mark that can end a sentence or a clause.
pub(super) fn is_pause(c: char) -> bool {
    is_stop(c) || matches!(c, ',' | ';' | ':' | '—' | '–' | '、' | '，' | '；' | '：' | '،' | '؛')
}

/// A quotation mark or bracket that belongs to the text after it.
pub(super) fn is_opener(c: char) -> bool {
    matches!(c, '“' | '‘' | '„' | '«' | '(' | '[' | '¿' | '¡' | '「' | '『' | '（' | '《' | '【')
}

/// A quotation mark or bracket that can belong to the text before it.
pub(super) fn is_closer(c: char) -> bool {
    matches!(c, '"' | '\'' | '”' | '’' | '»' | ')' | ']' | '」' | '』' | '）' | '》' | '】')
}

/// Chinese, Japanese or Korean.
pub(super) fn is_wide(c: char) -> bool {
    is_unspaced(c) || matches!(c, '\u{3130}'..='\u{318F}' | '\u{AC00}'..='\u{D7AF}')
}

/// Chinese or Japanese, which put no spaces between words.
pub(super) fn is_unspaced(c: char) -> bool {
    is_wide_mark(c)
        || !is_unit(c)
            && matches!(c,
            '\u{2E80}'..='\u{312F}' // radicals, kana, bopomofo
            | '\u{31F0}'..='\u{9FFF}' // Han
            | '\u{F900}'..='\u{FAFF}'
            | '\u{FF00}'..='\u{FF9F}' // full-width forms, half-width kana
            | '\u{20000}'..='\u{3FFFF}')
}

/// A unit's symbol in one square, such as `㎡`. It is among the Chinese characters, and in no language.
pub(super) fn is_unit(c: char) -> bool {
    matches!(c, '㍱'..='㍺' | '㎀'..='㏟')
}

/// Full-width punctuation, whose glyph includes the space beside it.
fn is_wide_mark(c: char) -> bool {
    matches!(c, '、' | '。' | '〈'..='】' | '！' | '（' | '）' | '，' | '：' | '；' | '？')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_spaced_scripts_are_joined_with_a_space() {
        for (previous, next, expected) in [
            ("Hello.", "World", " "),
            ("你好", "世界", ""),
            ("です。", "OK", ""),
            ("使用", "GPU", " "),
            ("안녕", "하세요", " "),
            ("", "Hello", ""),
        ] {
            assert_eq!(joiner(previous, next), expected, "{previous} + {next}");
        }
    }
}
