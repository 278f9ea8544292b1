//! Marks that stand for words.

use super::Cursor;

/// The dash of `10-20` or `9 AM – 5 PM`, straight after a reading.
pub(super) fn range_dash(c: &mut Cursor) -> Option<()> {
    let dash = c.one_of(&["-", "–", " – ", " - "])?;
    let is_subtraction = dash == " - " && is_equation(*c);
    (starts_amount(c.rest()) && !is_subtraction).then_some(())
}

/// A sign between two values: `2 * 3`, `a < b`, `1+1=2`.
pub(super) fn operator(c: &mut Cursor) -> Option<String> {
    let start = *c;
    let sign =
        c.one_of(&["<=", ">=", "!=", "==", "<", ">", "=", "+", "*", "x", "×", "/", "^", "-", "−"])?;
    let spaced = start.before().ends_with(' ');
    if spaced != c.rest().starts_with(' ') {
        return None;
    }
    let left = start.before().trim_end().chars().rev();
    let right = c.rest().trim_start().chars();
    let between_values = is_value(left) && is_value(right);
    let words = match sign {
        "=" | "==" if spaced || between_values => "equals",
        "+" if spaced || between_values => "plus",
        _ if !between_values => return None,
        "<=" => "is at most",
        ">=" => "is at least",
        "!=" => "is not equal to",
        "<" => "is less than",
        ">" => "is greater than",
        "*" | "×" => "times",
        "^" => "to the power of",
        "x" if spaced
            && c.before_number()
            && start.previous_word().starts_with(|c: char| c.is_ascii_digit()) =>
        {
            if is_equation(*c) { "times" } else { "by" }
        }
        "/" if spaced => "divided by",
        "-" | "−" if spaced && (sign == "−" || is_equation(*c)) => "minus",
        _ => return None,
    };
    Some(words.into())
}

/// A sign before a number: `-5`, `#1`, `~20`, `<10`.
pub(super) fn prefix(c: &mut Cursor) -> Option<String> {
    if !c.after_space() && !c.before().ends_with(['(', '[', '"', '“', '=']) {
        return None;
    }
    let words = match c.one_of(&["-", "−", "–", "+", "#", "~", "<", ">"])? {
        "+" => "plus",
        "#" => "number",
        "~" => "about",
        "<" => "less than",
        ">" => "more than",
        _ => "minus",
    };
    starts_amount(c.rest()).then(|| words.into())
}

/// A sign that reads the same wherever it is.
pub(super) fn standalone(c: &mut Cursor) -> Option<String> {
    #[rustfmt::skip]
    const SIGNS: [(&str, &str); 12] = [
        ("&&", "and"), ("&", "and"), ("%", "percent"), ("±", "plus or minus"), ("÷", "divided by"),
        ("≈", "about"), ("≤", "at most"), ("≥", "at least"), ("≠", "is not equal to"),
        ("§", "section"), ("©", "copyright"), ("№", "number"),
    ];
    let after_digit = c.before().ends_with(|c: char| c.is_ascii_digit());
    if after_digit && c.whole("+").is_some() {
        return Some("plus".into());
    }
    if c.after_space() && c.rest().starts_with("@ ") {
        return c.eat("@").map(|()| "at".into());
    }
    SIGNS.iter().find(|(sign, _)| c.skip(sign)).map(|&(_, words)| words.into())
}

fn starts_amount(text: &str) -> bool {
    let digits = text.strip_prefix(['$', '£', '€', '¥', '₹']).unwrap_or(text);
    digits.starts_with(|c: char| c.is_ascii_digit())
}

/// Whether the characters, going away from an operator, are a number or a one-letter variable.
fn is_value(mut chars: impl Iterator<Item = char>) -> bool {
    match chars.next() {
        Some('0'..='9' | '$' | '%') => true,
        Some(letter) if letter.is_alphabetic() => !chars.next().is_some_and(char::is_alphabetic),
        _ => false,
    }
}

fn is_equation(c: Cursor) -> bool {
    c.rest().chars().take(24).any(|c| c == '=')
}
