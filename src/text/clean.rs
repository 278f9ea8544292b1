//! Removal of characters that have no sound.

use unicode_normalization::UnicodeNormalization;

/// Stands for any no-break or thin space between groups of digits, which makes them one number.
pub(super) const GROUP_SPACE: &str = "\u{202F}";

/// Ends a line that its writer ended, and that was not just wrapped.
pub(super) const LINE_END: char = '\u{2028}';

/// Drops control and invisible characters and terminal colours, and composes accents (NFC). The
/// only white space left is `' '`, `'\n'`, [`LINE_END`] and [`GROUP_SPACE`].
pub(super) fn clean(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\r' if chars.peek() == Some(&'\n') => {}
            '\n' | '\r' | '\x0B' | '\u{85}' => out.push('\n'),
            LINE_END => out.push(c),
            // A soft hyphen shows where a line breaks at it.
            '\u{AD}' if chars.clone().find(|&c| c != ' ') == Some('\n') => out.push('-'),
            '\x0C' | '\u{2029}' => out.push_str("\n\n"),
            '\x1B' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| matches!(c, '0'..='9' | ';')).is_some() {}
                chars.next_if(char::is_ascii_alphabetic);
            }
            // Joiners are part of Persian and Indic spelling, and hold emoji together.
            '\u{200C}' | '\u{200D}' if out.ends_with(|last| last >= '\u{600}') => out.push(c),
            '\u{A0}' | '\u{2009}' | '\u{202F}'
                if matches!(digits(out.chars().rev()), 1..=3) && digits(chars.clone()) == 3 =>
            {
                out.push_str(GROUP_SPACE)
            }
            _ if c.is_whitespace() => out.push(' '),
            _ if c.is_control() || is_invisible(c) => {}
            _ => out.push(c),
        }
    }
    out.nfc().collect()
}

/// How many digits `chars` start with, up to four.
fn digits(chars: impl Iterator<Item = char>) -> usize {
    chars.take(4).take_while(char::is_ascii_digit).count()
}

/// The words of `text` with one space between them.
pub(super) fn single_spaced(text: &str) -> String {
    let is_gap = |c: char| c.is_control() || c.is_whitespace() && !GROUP_SPACE.contains(c);
    let words = text.split(is_gap).map(str::trim);
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{AD}' // soft hyphen
        | '\u{61C}' | '\u{200B}'..='\u{200F}' | '\u{202A}'..='\u{202E}' // zero width, direction
        | '\u{2060}'..='\u{206F}' | '\u{FEFF}'
        | '\u{FDD0}'..='\u{FDEF}' | '\u{FFF9}'..='\u{FFFF}' // non-characters, placeholders
        | '\u{E0000}'..='\u{E007F}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accents_are_composed() {
        assert_eq!(clean("cafe\u{301} nai\u{200B}\u{308}ve"), "caf\u{E9} na\u{EF}ve");
    }

    #[test]
    fn only_what_has_a_sound_is_kept() {
        assert_eq!(clean("\u{FEFF}co\u{AD}op\u{200B}er\u{200D}ate\0\u{A0}now"), "cooperate now");
        assert_eq!(clean("\x1b[1;31mred\x1b[0m\r\nnext\tline"), "red\nnext line");
        assert_eq!(clean("می\u{200C}روم"), "می\u{200C}روم");
    }
}
