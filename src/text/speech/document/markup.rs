//! The markup inside one block of text: SSML, common HTML tags and `[[phonemes]]`.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use regex::{Captures, Regex};

use crate::error::reject;
use crate::text::listed;
use crate::text::speech::pause::Pause;
use crate::text::speech::style::Style;
use crate::text::speech::tags::{self, MAX_PHONEME_CHARS};
use crate::warning::Warnings;

/// Stands for a `<` that may start a tag. The `<` of code and of `&lt;` starts none.
pub(super) const TAG_START: char = '\u{FDD0}';
/// Comes before a written word, between that and what is spoken in its place, and after that.
pub(super) const ALIAS_MARK: &str = "\u{FDD5}";
/// The limit on a break, and on breaks with no words between them.
pub const MAX_BREAK: Duration = Duration::from_secs(10);
const MAX_ATTRIBUTES: usize = 16;

const INLINE_HTML: &str = "a b i u s em strong span code kbd sub sup small mark del ins font";
const SPACING_HTML: &str = "br img center thead tbody html body";
const SSML: &str = "speak break sub phoneme ?xml !doctype";
/// Their text is spoken, and what they ask for is not done.
const IGNORED_SSML: &str = "audio emphasis lang prosody say-as voice";
/// Namespace prefixes that mark a tag as SSML, even outside `<speak>`.
const SSML_PREFIXES: &str = "ssml amazon google mstts";

/// A tag's slash, name and attributes, or else the inside of double brackets.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = format!(r#"="[^"{TAG_START}]*"|='[^'{TAG_START}]*'"#);
    let attributes = format!(r#"(?:[ /](?:{quoted}|[^>{TAG_START}])*)?"#);
    let tag = format!(r"{TAG_START}(/?)([?!]?[A-Za-z][A-Za-z0-9:-]{{0,31}})({attributes})>");
    Regex::new(&format!(r"{tag}|\[\[([^\[\]{TAG_START}]+)\]\]")).expect("the pattern is valid")
});
/// A name and its value. Word processors curl the quotation marks, and people leave them out.
/// `&quot;` is already decoded, so a quotation mark ends a value only before the next name or the
/// tag's end.
static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#"(?:["“”](.*?)["“”]|['‘’](.*?)['‘’]) *(?:[A-Za-z:-]+ *=|/?$)"#;
    Regex::new(&format!("([A-Za-z:-]+) *= *(?:{quoted}|([^ ]+?)(?: |/?$))"))
        .expect("the pattern is valid")
});

/// Reads a text's blocks in order.
pub struct MarkupReader {
    /// The model takes `[[phonemes]]`.
    phonemes: bool,
    /// Tags such as `<p>` and `<td>` make pauses, and not only spaces.
    pub pauses: bool,
    /// Inside `<speak>`, everything in angle brackets is a tag.
    in_ssml: bool,
    pub warnings: Warnings,
}

/// What a tag stands for.
enum Meaning {
    Text(String),
    Pause(Pause),
    /// Text that replaces everything up to the closing tag.
    Replacement(String),
    /// Everything up to the closing tag is passed over.
    Unspoken,
}

impl MarkupReader {
    pub fn new(style: &Style, pauses: bool) -> Self {
        Self { phonemes: style.phonemes, pauses, in_ssml: false, warnings: Warnings::default() }
    }

    /// The stretches of `block`, each with the pause before it. There is at least one, and any may
    /// be blank.
    pub fn read(&mut self, block: &str) -> Result<Vec<(Pause, String)>> {
        let (mut stretches, mut open) = (Vec::new(), (Pause::None, String::new()));
        let mut rest = block;
        // Most texts never need the pattern compiled.
        let has_markup = block.contains(TAG_START) || block.contains("[[");
        while has_markup && let Some(found) = MARKUP.captures(rest) {
            open.1 += &rest[..found.get_match().start()];
            rest = &rest[found.get_match().end()..];
            let meaning = match found.get(4) {
                Some(inside) => self.brackets(inside.as_str())?,
                None => self.tag(&found)?,
            };
            match meaning {
                None => open.1 += &found[0],
                Some(Meaning::Text(text)) => open.1 += &text,
                Some(Meaning::Pause(pause)) if self.pauses || matches!(pause, Pause::Break(_)) => {
                    stretches.push(std::mem::replace(&mut open, (pause, String::new())));
                }
                Some(Meaning::Pause(_)) => open.1.push(' '),
                Some(Meaning::Replacement(text)) => {
                    let (inside, after) = inside_and_after(&found, rest)?;
                    let written = MARKUP.replace_all(inside, "");
                    open.1.extend([ALIAS_MARK, &written, ALIAS_MARK, &text, ALIAS_MARK]);
                    rest = after;
                }
                Some(Meaning::Unspoken) => {
                    open.1.push(' ');
                    rest = inside_and_after(&found, rest)?.1;
                }
            }
        }
        open.1 += rest;
        stretches.push(open);
        Ok(stretches)
    }

    /// `None` if the brackets are to stay as they are.
    fn brackets(&mut self, inside: &str) -> Result<Option<Meaning>> {
        if !tags::is_ipa(inside) {
            return Ok(None);
        }
        if self.phonemes {
            return Ok(Some(Meaning::Text(bracketed(inside)?)));
        }
        self.warnings.no_phonemes(inside);
        // There is no written word, unless this is one, as in a wiki's `[[link]]`.
        Ok(Some(Meaning::Text(if inside.is_ascii() { inside } else { "" }.to_owned())))
    }

    /// `None` for text that only looks like a tag, such as `<Enter your name>`.
    fn tag(&mut self, found: &Captures) -> Result<Option<Meaning>> {
        let (opens, full_name) = (found[1].is_empty(), found[2].to_ascii_lowercase());
        let (prefix, name) = full_name.split_once(':').unwrap_or(("", &full_name));
        let is_ssml = self.in_ssml || !prefix.is_empty() && listed(SSML_PREFIXES, prefix);
        let attributes = found[3].trim();
        let is_tag = is_ssml
            || matches!(attributes, "" | "/")
            || ["=\"", "='"].iter().any(|start| attributes.contains(start))
            || listed(SSML, name) && (attributes.contains('=') || name.starts_with('!'));
        let text = |text: &str| Meaning::Text(text.to_owned());
        Ok(Some(match name {
            _ if !is_tag => return Ok(None),
            "speak" => {
                self.in_ssml = opens;
                text(" ")
            }
            "break" if opens => Meaning::Pause(Pause::Break(break_length(attributes)?)),
            "sub" if let Some(alias) = attribute(attributes, "alias") => {
                Meaning::Replacement(alias.to_owned())
            }
            "phoneme" if opens => self.phoneme(attributes)?,
            "s" if is_ssml => Meaning::Pause(Pause::Sentence),
            // These describe the document or a recording, and SSML doesn't speak them.
            "metadata" | "desc" if is_ssml && opens => Meaning::Unspoken,
            "td" | "th" => Meaning::Pause(Pause::Cell),
            "li" | "tr" | "div" | "summary" => Meaning::Pause(Pause::Item),
            "p" | "ul" | "ol" | "table" | "blockquote" | "pre" | "details" => {
                Meaning::Pause(Pause::Paragraph)
            }
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "hr" => {
                Meaning::Pause(if opens { Pause::Section } else { Pause::Heading })
            }
            name if listed(INLINE_HTML, name) || listed(SSML, name) => text(""),
            name if listed(SPACING_HTML, name) => text(" "),
            name if is_ssml || listed(IGNORED_SSML, name) => {
                self.warnings.ignored_tag(&full_name);
                text("")
            }
            _ => return Ok(None),
        }))
    }

    fn phoneme(&mut self, attributes: &str) -> Result<Meaning> {
        let Some(written) = attribute(attributes, "ph") else {
            reject!(InvalidInput, "<phoneme> needs the phonemes, as in <phoneme ph=\"təmˈɑːtəʊ\">");
        };
        let alphabet = attribute(attributes, "alphabet").unwrap_or("ipa");
        if !self.phonemes {
            self.warnings.no_phonemes(written);
        } else if !alphabet.eq_ignore_ascii_case("ipa") {
            self.warnings.other_alphabet(alphabet);
        } else {
            // Dictionaries divide syllables with dots, and keyboards lack three of IPA's signs.
            let ipa = written.replace(['.', '/'], "").replace('g', "ɡ");
            let ipa = ipa.replace('\'', "ˈ").replace(':', "ː");
            if !tags::is_ipa(&ipa) {
                reject!(InvalidInput, "the ph of a <phoneme> must be IPA, not \"{written:.40}\"");
            }
            return Ok(Meaning::Replacement(bracketed(&ipa)?));
        }
        Ok(Meaning::Text(String::new()))
    }
}

fn attribute<'a>(attributes: &'a str, name: &str) -> Option<&'a str> {
    let mut start = 0;
    // A tag's first few attributes are searched, since each search may read to the tag's end.
    for _ in 0..MAX_ATTRIBUTES {
        let found = ATTRIBUTE.captures_at(attributes, start)?;
        let value = found.iter().skip(2).flatten().next()?;
        if found[1].eq_ignore_ascii_case(name) {
            return Some(value.as_str().trim());
        }
        start = value.end();
    }
    None
}

fn bracketed(ipa: &str) -> Result<String> {
    if ipa.chars().nth(MAX_PHONEME_CHARS).is_some() {
        reject!(
            InvalidInput,
            "the phonemes that start \"{ipa:.20}\" are over {MAX_PHONEME_CHARS} characters; give \
             them in parts"
        );
    }
    Ok(format!("[[{ipa}]]"))
}

/// Cuts the `text` that follows an opening tag at its closing one.
fn inside_and_after<'a>(opening: &Captures, text: &'a str) -> Result<(&'a str, &'a str)> {
    if opening[3].ends_with('/') {
        return Ok(("", text));
    }
    let name = &opening[2];
    let closes = |tag: &Captures| {
        tag.get(2).is_some_and(|it| it.as_str().eq_ignore_ascii_case(name) && &tag[1] == "/")
    };
    match MARKUP.captures_iter(text).find(closes) {
        Some(tag) => Ok((&text[..tag.get_match().start()], &text[tag.get_match().end()..])),
        None => reject!(InvalidInput, "a <{name}> has no </{name}> in its paragraph"),
    }
}

fn break_length(attributes: &str) -> Result<Duration> {
    let Some(time) = attribute(attributes, "time") else {
        let strength = attribute(attributes, "strength").map(str::to_ascii_lowercase);
        return Ok(Duration::from_millis(match strength.as_deref() {
            Some("none") => 0,
            Some("x-weak") => 100,
            Some("weak") => 200,
            Some("medium") | None => 400,
            Some("strong") => 700,
            Some("x-strong") => 1200,
            Some(other) => reject!(
                InvalidInput,
                "a break's strength is none, x-weak, weak, medium, strong or x-strong, not \
                 \"{other:.20}\""
            ),
        }));
    };
    let seconds = [("ms", 1e3), ("s", 1.0)].into_iter().find_map(|(unit, per_second)| {
        let number = time.to_ascii_lowercase().strip_suffix(unit)?.trim().parse::<f64>();
        Some(number.ok()? / per_second)
    });
    match seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        Some(length) if length <= MAX_BREAK => Ok(length),
        _ => reject!(
            InvalidInput,
            "a break's time must be such as 500ms or 1.5s, and at most {MAX_BREAK:?}, not \
             \"{time:.20}\""
        ),
    }
}
