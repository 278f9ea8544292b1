//! Looks words up in a bundle's lexicon, whose format the exporter's `lexicons.py` describes.

use std::cmp::Ordering;

use memchr::{memchr, memrchr};

/// The file's sorted lines are searched where they lie, so opening it takes no parsing.
pub struct Lexicon {
    lines: Vec<u8>,
    pub british: bool,
}

/// What follows a word on its line.
#[derive(Clone, Copy)]
pub struct Entry<'a>(&'a str);

impl Lexicon {
    pub fn new(lines: Vec<u8>, british: bool) -> Self {
        Self { lines, british }
    }

    /// The entry of a word as it is written.
    pub fn exact(&self, word: &str) -> Option<Entry<'_>> {
        let mut lines = &self.lines[..];
        while !lines.is_empty() {
            let start = memrchr(b'\n', &lines[..lines.len() / 2]).map_or(0, |at| at + 1);
            let end = start + memchr(b'\n', &lines[start..])?;
            let (listed, entry) = str::from_utf8(&lines[start..end]).ok()?.split_once('\t')?;
            lines = match word.cmp(listed) {
                Ordering::Less => &lines[..start],
                Ordering::Equal => return Some(Entry(entry)),
                Ordering::Greater => &lines[end + 1..],
            };
        }
        None
    }

    /// Also finds "Hello" under "hello", and "london" under "London".
    pub fn find(&self, word: &str) -> Option<Entry<'_>> {
        self.exact(word).or_else(|| {
            let (first, rest) = word.split_at_checked(1)?;
            let (lower, upper) = (first.to_lowercase(), first.to_uppercase());
            let other = if first == lower { upper } else { lower };
            self.exact(&(other + rest)).filter(|_| !rest.contains(char::is_uppercase))
        })
    }
}

impl<'a> Entry<'a> {
    /// The phonemes under the first of `tags` that it has, or else its usual ones. They are empty
    /// if the word is spelled out.
    pub fn phonemes(self, tags: &[&str]) -> &'a str {
        let under =
            |tag: &&str| self.0.split('\t').find_map(|it| it.strip_prefix(*tag)?.strip_prefix('='));
        tags.iter().find_map(under).unwrap_or_else(|| self.0.split('\t').next().unwrap_or_default())
    }

    pub fn varies(self) -> bool {
        self.0.contains('\t')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_found_and_nothing_between_them() {
        let words = ["'em", "Bo", "a", "a-b", "ab", "extraordinarily", "z"];
        for count in 0..=words.len() {
            let lines = words[..count].iter().map(|word| format!("{word}\tˈ{word}\tNOUN=\n"));
            let lexicon = Lexicon::new(String::from_iter(lines).into(), false);
            for (at, word) in words.iter().enumerate() {
                let found = lexicon.exact(word).map(|entry| entry.phonemes(&["VERB"]).to_owned());
                assert_eq!(found, (at < count).then(|| format!("ˈ{word}")));
                assert!(lexicon.find(&format!("{word}a")).is_none());
            }
            assert_eq!(
                lexicon.find("bo").map(|it| it.phonemes(&["NOUN"])),
                (count > 1).then_some("")
            );
            assert!(["", "é", "AB"].iter().all(|word| lexicon.find(word).is_none()));
        }
    }
}
