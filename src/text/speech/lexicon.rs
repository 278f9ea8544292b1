//! A user's own pronunciations.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

use super::document::without_emoji;
use super::piece::Edit;
use super::style::Style;
use super::tags;
use crate::error::{ErrorKind, reject};
use crate::text::Encoding;
use crate::text::clean::{clean, single_spaced};
use crate::warning::Warnings;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_LINE_CHARS: usize = 300;
const LINE_FORM: &str = "write `word: respelling` or `word: \"[[phonemes]]\"`";

/// How words are to be said: YAML lines of `word: respelling` or `word: "[[phonemes]]"`.
///
/// An entry matches whole words in any case, and the longest one wins. Clones share the entries.
///
/// ```
/// let lexicon: voxlet::Lexicon = "Siobhan: shiv-awn\nnginx: engine x".parse()?;
/// let options = voxlet::SpeakOptions::new().lexicon(lexicon);
/// # Ok::<(), voxlet::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Lexicon {
    /// Readings by their [`folded`] words. The first words of a longer entry map to `None`, so that
    /// a search knows when to go on.
    entries: Arc<HashMap<String, Option<String>>>,
}

impl Lexicon {
    /// Reads a file of up to 4 MiB, in UTF-8 or in UTF-16 with a byte order mark.
    ///
    /// # Errors
    ///
    /// A bad line is an error that gives its number.
    pub fn from_file(path: impl AsRef<Path>) -> crate::Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let file = path.display();
        match File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                reject!(NotFound, "the lexicon {file} does not exist")
            }
            Err(error) => reject!(InvalidInput, "can't read the lexicon {file}: {error}"),
            Ok(size) if size as u64 > MAX_FILE_BYTES => {
                reject!(InvalidInput, "the lexicon {file} is over {} MiB", MAX_FILE_BYTES >> 20)
            }
            Ok(_) => {}
        }
        let lexicon = Encoding::default().decode(&bytes).and_then(|text| Self::parse(&text));
        let lexicon = lexicon.with_context(|| format!("the lexicon {file}"))?;
        if lexicon.is_empty() {
            tracing::warn!("the lexicon {file} has no entries");
        }
        Ok(lexicon)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut entries = HashMap::new();
        for (number, line) in (1..).zip(text.lines()) {
            let line = single_spaced(&clean(line));
            if matches!(line.as_str(), "" | "---" | "...") || line.starts_with('#') {
                continue;
            }
            let added = entry(&line).and_then(|(word, reading)| add(&mut entries, &word, reading));
            added.with_context(|| format!("line {number}"))?;
        }
        Ok(Self { entries: Arc::new(entries) })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Respells the words of a single-spaced sentence that have an entry. Tags stay as they are.
    pub(super) fn edits(&self, sentence: &str, style: &Style, warnings: &Warnings) -> Vec<Edit> {
        let (mut edits, mut at) = (Vec::new(), 0);
        while let Some(first) = words(&sentence[at..]).next().filter(|_| !self.is_empty()) {
            let rest = &sentence[at..];
            at += match (tags::leading(rest, style.tags), self.longest_entry(rest)) {
                (Some(tag), _) => tag.len(),
                (_, Some((length, reading))) if reading.contains("[[") && !style.phonemes => {
                    warnings.no_phonemes(&rest[..length]);
                    length
                }
                (_, Some((length, reading))) => {
                    edits.push((at..at + length, reading.to_owned()));
                    length
                }
                (_, None) => first.len(),
            };
        }
        edits
    }

    /// The bytes at the start of `text` that an entry covers, and their reading.
    fn longest_entry(&self, text: &str) -> Option<(usize, &str)> {
        let (mut key, mut length, mut longest) = (String::new(), 0, None);
        for word in words(text) {
            key += &folded(word);
            length += word.len();
            let Some(entry) = self.entries.get(&key) else { break };
            longest = entry.as_deref().map(|reading| (length, reading)).or(longest);
        }
        longest
    }
}

impl FromStr for Lexicon {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        Ok(Self::parse(text).context("the lexicon")?)
    }
}

/// The word and the reading on one line. Lines are parsed one by one, so that an error is reported
/// on its own line, and never where the parser later gives up.
fn entry(line: &str) -> Result<(String, String)> {
    if line.chars().nth(MAX_LINE_CHARS).is_some() {
        reject!(InvalidInput, "it is over {MAX_LINE_CHARS} characters");
    }
    let bad = || ErrorKind::InvalidInput.error(format!("{LINE_FORM}, not {line:?}"));
    let map: BTreeMap<String, String> = serde_yaml::from_str(line).map_err(|_| bad())?;
    let [(word, reading)] = <[_; 1]>::try_from(Vec::from_iter(map)).map_err(|_| bad())?;
    // Escapes such as `\n` have become characters since the line was cleaned.
    let [word, reading] = [word, reading].map(|text| single_spaced(&clean(&text)));
    let reading = single_spaced(&without_emoji(&reading));
    if word.is_empty() || !reading.contains(char::is_alphanumeric) {
        return Err(bad());
    }
    if without_emoji(&word) != word {
        reject!(InvalidInput, "emoji are never spoken, so {word:?} can't have an entry");
    }
    if tags::split_phonemes(&reading).any(|(text, _)| text.contains("[[") || text.contains("]]")) {
        reject!(InvalidInput, "{reading:?} is not IPA between [[ and ]]");
    }
    Ok((word, reading))
}

fn add(entries: &mut HashMap<String, Option<String>>, word: &str, reading: String) -> Result<()> {
    let mut key = String::new();
    for part in words(word) {
        key += &folded(part);
        entries.entry(key.clone()).or_default();
    }
    match entries.insert(key, Some(reading.clone())).flatten() {
        Some(earlier) if earlier != reading => {
            reject!(InvalidInput, "an earlier line reads {word:?} as {earlier:?}")
        }
        _ => Ok(()),
    }
}

/// The words, spaces and marks of `text`. `don't` is one word, but `Ann's` and `d'Arc` are two.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let apart = |word: &str| {
        let possessive = ["'s", "’s", "'S", "’S"].iter().find_map(|end| word.strip_suffix(end));
        let elided = ["l'", "l’", "d'", "d’"].into_iter().find(|start| word.starts_with(start));
        possessive.or(elided).map_or(0, str::len)
    };
    let halves =
        text.split_word_bounds().flat_map(move |it| <[_; 2]>::from(it.split_at(apart(it))));
    halves.filter(|word| !word.is_empty())
}

/// The same for a word in any case, and in full-width letters or ligatures.
fn folded(word: &str) -> String {
    word.nfkc().collect::<String>().to_lowercase().replace('’', "'")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::speech::piece::edited;

    const STYLE: Style =
        Style { max_chars: 200, pack: false, tags: true, phonemes: true, english: true };
    const ENTRIES: &str = "\u{FEFF}---\r\n# Names\r\nSiobhan: \"[[ʃɪvˈɔːn]]\"\r\n\r\n\
        New York: the city # a comment\nnew: knew\nC++: see plus plus\nO'Neil: oh kneel\n\
        don: dawn\nno: 007\n1984:\tthe book\nИрина: Irina\n重庆: chong2 qing4\nNEW: knew 👍\nArc: ark";

    #[test]
    fn whole_words_match_in_any_case_and_the_longest_entry_wins() {
        let lexicon: Lexicon = ENTRIES.parse().unwrap();
        for (text, expected) in [
            ("SIOBHAN, Siobhan’s and Siobhans", "[[ʃɪvˈɔːn]], [[ʃɪvˈɔːn]]’s and Siobhans"),
            ("New York is new, New Yorker", "the city is knew, knew Yorker"),
            ("(ｃ++) O’Neil d'Arc", "(see plus plus) oh kneel d'ark"),
            ("Don, don't renew new.org", "dawn, don't renew new.org"),
            ("no 1984 1984.5", "007 the book 1984.5"),
            ("ИРИНА 在重庆市", "Irina 在chong2 qing4市"),
            ("[new voice] [[new]] <|new|>", "[new voice] [[new]] <|new|>"),
        ] {
            assert_eq!(
                edited(text, |text| lexicon.edits(text, &STYLE, &Warnings::default())),
                expected
            );
        }
    }

    #[test]
    fn a_model_without_phonemes_reads_the_written_word_and_warns() {
        let (lexicon, warnings) = (ENTRIES.parse::<Lexicon>().unwrap(), Warnings::default());
        let style = Style { phonemes: false, ..STYLE };
        assert_eq!(
            edited("new Siobhan", |text| lexicon.edits(text, &style, &warnings)),
            "knew Siobhan"
        );
        assert!(warnings.mention("takes no phonemes"));
    }

    #[test]
    fn a_bad_line_is_an_error_with_its_number() {
        for (line, cause) in [
            ("just words", LINE_FORM),
            ("word:", LINE_FORM),
            ("word: ~", LINE_FORM),
            ("word: \"open", LINE_FORM),
            ("word: [[wɜːd]]", LINE_FORM),
            ("- word: item", LINE_FORM),
            ("{a: b, c: d}", LINE_FORM),
            ("word: \"[[wɜːd]\"", "not IPA"),
            ("👍: thumbs up", "emoji"),
            ("GOOD: other", "an earlier line"),
            (&"[".repeat(1000), "over 300"),
        ] {
            let error = format!("good: fine\n\n{line}\nlast: one").parse::<Lexicon>().unwrap_err();
            let message = error.to_string();
            assert!(message.contains("line 3: ") && message.contains(cause), "{line}: {message}");
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
    }
}
