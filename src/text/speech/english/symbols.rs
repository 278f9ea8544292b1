//! Marks that stand for words.

use super::{Cursor, Table, currencies, names};

static OPERATORS: Table = Table::new(
    "= ==: equals, +: plus, <=: is at most, >=: is at least, !=: is not equal to, \
     <: is less than, >: is greater than, * × x: times, ^: to the power of, /: divided by, \
     - −: minus",
);
static PREFIXES: Table =
    Table::new("- − –: minus, +: plus, #: number, ~: about, <: less than, >: more than");
static SIGNS: Table = Table::new(
    "& &&: and, %: percent, ±: plus or minus, ×: times, ÷: divided by, ≈: about, ≤: at most, ≥: at least, \
     ≠: is not equal to, §: section, ©: copyright, №: number",
);

/// The dash of `10-20`, `9 AM – 5 PM` or `Mon-Fri`, straight after what was `written` and is `spoken`.
pub(super) fn range_dash(c: &mut Cursor, written: &str, spoken: &str) -> Option<()> {
    let dash = c.one_of(&["-", "–", " – ", " - "])?;
    let is_subtraction = dash == " - " && is_equation(*c);
    let is_between_amounts = written.contains(char::is_numeric) && starts_amount(c.rest());
    (is_between_amounts && !is_subtraction || names::continues_range(spoken, *c)).then_some(())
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
    let is_between_numbers =
        c.before_number() && start.previous_word().starts_with(char::is_numeric);
    let fits = match sign {
        "=" | "==" | "+" => spaced || between_values,
        "x" => spaced && is_between_numbers,
        "/" | "−" => spaced && between_values,
        "-" => spaced && between_values && is_equation(*c),
        _ => between_values,
    };
    let is_size = sign == "x" && !is_equation(*c);
    OPERATORS.get(sign).filter(|_| fits).map(|words| if is_size { "by" } else { words }.into())
}

/// A sign before a number: `-5`, `#1`, `~20`, `<10`.
pub(super) fn prefix(c: &mut Cursor) -> Option<String> {
    if !c.after_space() && !c.before().ends_with(['(', '[', '"', '“', '=']) {
        return None;
    }
    let words = PREFIXES.get(c.take_char(|_| true)?)?;
    starts_amount(c.rest()).then(|| words.into())
}

/// A sign that reads the same wherever it is.
pub(super) fn standalone(c: &mut Cursor) -> Option<String> {
    let after_digit = c.before().ends_with(|c: char| c.is_ascii_digit());
    if after_digit && c.whole("+").is_some() {
        return Some("plus".into());
    }
    if c.after_space() && c.rest().starts_with("@ ") {
        return c.eat("@").map(|()| "at".into());
    }
    SIGNS.get(c.one_of(&["&&"]).or_else(|| c.take_char(|_| true))?).map(String::from)
}

fn starts_amount(text: &str) -> bool {
    let mut c = Cursor::new(text);
    if currencies::currency(&mut c).is_some() {
        c.skip(" ");
    }
    c.rest().starts_with(|c: char| c.is_ascii_digit())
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
