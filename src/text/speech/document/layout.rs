//! Lists and tables that are typed or pasted without Markdown's syntax.

use super::unspoken;

/// Rewrites such lists and tables as Markdown. An emoji at the start of a line becomes
/// a list's dash, and a tab between two numbers becomes a bar.
pub(super) fn with_marks(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let (mut lines, mut starts_paragraph) = (text.split_inclusive('\n').peekable(), true);
    while let Some(mut line) = lines.next() {
        let start = line.trim_start_matches([' ', '\t', '\u{FEFF}']);
        // One emoji at the start of a paragraph makes no list.
        let next_has_emoji = |next: &&str| unspoken::starts_with_emoji(next.trim_start());
        let has_bullet = unspoken::starts_with_emoji(start)
            && (!starts_paragraph || lines.peek().is_some_and(next_has_emoji));
        starts_paragraph = start.trim_end().is_empty();
        // With no words, the line is an ornament such as `🌸 🌸 🌸`.
        if has_bullet && start.contains(char::is_alphanumeric) {
            out.push_str("- ");
            line = start;
        }
        let mut cells = line.split('\t').filter(|cell| !cell.is_empty()).peekable();
        if line.starts_with('\t') {
            out.push(' ');
        }
        while let Some(cell) = cells.next() {
            out.push_str(cell);
            if let Some(next) = cells.peek() {
                out.push_str(if are_numbers(cell, next) { " | " } else { " " });
            }
        }
    }
    out
}

/// Whether `line` is such as `|a|b|`.
pub(super) fn is_row(line: &str) -> bool {
    let inside = line.strip_prefix('|').and_then(|rest| rest.strip_suffix('|'));
    inside.is_some_and(|inside| inside.contains('|'))
}

/// Whether the bar at byte `at` divides two cells, unlike those of `a|b` and `|x|`.
pub(super) fn divides_cells(line: &str, at: usize, is_row: bool) -> bool {
    let (before, after) = (&line[..at], &line[at + 1..]);
    let neighbours = [before.chars().next_back(), after.chars().next()];
    is_row || are_numbers(before, after) || neighbours.iter().all(|c| matches!(c, None | Some(' ')))
}

/// Whether one number ends `before` and another starts `after`.
fn are_numbers(before: &str, after: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let after = after.strip_prefix(['$', '€', '£', '-']).unwrap_or(after);
    before.ends_with(is_digit) && after.starts_with(is_digit)
}
