//! Cuts an English sentence into words, marks and `[[phonemes]]`.

use std::ops::Range;

use crate::text;

pub struct Token<'a> {
    pub kind: Kind<'a>,
    pub bytes: Range<usize>,
    pub follows_space: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind<'a> {
    /// All between spaces and marks, such as `well-known`, `U.S`, `1,000` or `&`.
    Word,
    /// The IPA in double brackets. The token's bytes include any `'s` after them.
    Given(&'a str),
    /// Punctuation, as the model's symbol for it.
    Mark(char),
}

/// The full stop of an initial, or of a word that `is_abbreviation`, is kept only as the last one.
pub fn split(sentence: &str, is_abbreviation: impl Fn(&str) -> bool) -> Vec<Token<'_>> {
    let (mut tokens, mut start) = (Vec::<Token>::new(), 0);
    let mut push = |kind, bytes: Range<usize>| {
        let text = &sentence[bytes.clone()];
        let kind = if text == "-" { Kind::Mark('—') } else { kind };
        let follows_space = sentence[..bytes.start].ends_with(char::is_whitespace);
        let last = tokens.last_mut().filter(|last| last.bytes.end == bytes.start);
        match (last, kind) {
            (Some(Token { kind: Kind::Given(_), bytes: owner, .. }), _)
                if matches!(text, "'s" | "’s" | "'S") =>
            {
                owner.end = bytes.end;
            }
            (Some(Token { kind: Kind::Word, bytes: word, .. }), Kind::Mark('.'))
                if is_inner_stop(
                    &sentence[word.clone()],
                    &sentence[bytes.end..],
                    &is_abbreviation,
                ) => {}
            (Some(Token { kind: Kind::Mark('—'), bytes: dash, .. }), Kind::Mark('—')) => {
                dash.end = bytes.end
            }
            // Quotation marks and emphasis that stand alone have no sound.
            _ if text.chars().all(|c| "'‘’*_".contains(c)) => {}
            _ => tokens.push(Token { kind, bytes, follows_space }),
        }
    };
    for (words, given) in text::split_phonemes(sentence) {
        let mut word = start;
        for (at, c) in words.char_indices().map(|(at, c)| (start + at, c)) {
            let end = at + c.len_utf8();
            let mark = mark(sentence[..at].chars().next_back(), c, sentence[end..].chars().next());
            if mark.is_some() || c.is_whitespace() {
                (word < at).then(|| push(Kind::Word, word..at));
                mark.inspect(|&mark| push(Kind::Mark(mark), at..end));
                word = end;
            }
        }
        start += words.len();
        (word < start).then(|| push(Kind::Word, word..start));
        if let Some(ipa) = given {
            let end = start + ipa.len() + "[[]]".len();
            push(Kind::Given(ipa), start..end);
            start = end;
        }
    }
    tokens
}

fn is_inner_stop(word: &str, rest: &str, is_abbreviation: impl Fn(&str) -> bool) -> bool {
    let is_initial = word.rsplit('.').next().is_some_and(|last| last.len() == 1);
    let goes_on = !rest.starts_with('.') && rest.contains(char::is_alphanumeric);
    goes_on && (is_initial || is_abbreviation(word))
}

/// The symbol for `c` if it is punctuation here, which it isn't in `9:30` or `example.com`.
fn mark(before: Option<char>, c: char, after: Option<char>) -> Option<char> {
    let is_digit = |c: Option<char>| c.is_some_and(|c| c.is_ascii_digit());
    Some(match c {
        ',' | ':' if is_digit(before) && is_digit(after) => return None,
        '-' if before == Some('-') || after == Some('-') => '—',
        '.' if before != Some('.') && after.is_some_and(char::is_alphanumeric) => return None,
        ',' | ':' | '.' | ';' | '!' | '?' | '…' | '—' | '“' | '”' | '(' | ')' => c,
        '"' if before.is_none_or(|it| it.is_whitespace() || "([—".contains(it)) => '“',
        '–' | '―' => '—',
        '«' | '„' => '“',
        '"' | '»' => '”',
        '[' | '{' => '(',
        ']' | '}' => ')',
        _ => return None,
    })
}
