//! The words of a clause on each side of one of them.

use std::ops::Range;

use super::Table;
use super::grammar::{Role, role};

/// How many words on each side are looked at.
const REACH: usize = 12;

/// All in lower case.
pub(super) struct Neighbours {
    pub word: String,
    /// The nearest first.
    before: Vec<String>,
    pub after: Vec<String>,
}

impl Neighbours {
    /// `None` inside a compound such as `read-only`, whose neighbours tell nothing of its parts.
    pub fn of(sentence: &str, word: Range<usize>) -> Option<Self> {
        let (before, after) = (sentence.get(..word.start)?, sentence.get(word.end..)?);
        (!before.ends_with('-') && !after.starts_with('-')).then(|| Self {
            word: sentence[word].to_lowercase(),
            before: clause(before.rsplit(' '), |word| word.ends_with(ends_clause)),
            after: clause(after.split(' '), |word| word.starts_with(ends_clause)),
        })
    }

    /// The words before this one, the nearest first, without adverbs.
    pub fn leading(&self) -> impl Iterator<Item = &str> {
        static NOUNS: Table =
            Table::new("family daily weekly monthly early friendly supply reply italy july emily");
        let is_adverb = |word: &str| {
            role(word) == Some(Role::Adverb) || word.ends_with("ly") && !NOUNS.has(word)
        };
        self.before.iter().map(String::as_str).filter(move |word| !is_adverb(word))
    }

    pub fn previous(&self) -> &str {
        self.leading().next().unwrap_or_default()
    }

    pub fn previous_role(&self) -> Option<Role> {
        role(self.previous())
    }

    pub fn next(&self) -> &str {
        self.after.first().map_or("", String::as_str)
    }

    /// Whether a noun phrase comes next, other than one of time, as in `live every night`.
    pub fn has_object(&self) -> bool {
        static TIMES: Table =
            Table::new("day night week month year time morning afternoon evening weekend");
        let is_time = self.after.get(1).is_some_and(|word| TIMES.has(word));
        match role(self.next()) {
            Some(Role::Article | Role::Object) => true,
            Some(Role::Determiner) => {
                !is_time && !matches!(self.next(), "that" | "which" | "what" | "such")
            }
            _ => self.next() == "it",
        }
    }

    pub fn is_infinitive(&self) -> bool {
        self.previous() == "to"
            || self.previous_role() == Some(Role::Modal)
            || self.follows_auxiliary(Role::Modal)
    }

    /// Whether only a subject stands between this word and an auxiliary: `did the door close`.
    pub fn follows_auxiliary(&self, auxiliary: Role) -> bool {
        static CAUSING: Table = Table::new("help helps helped make makes made lets");
        let words: Vec<_> = self.leading().take(4).collect();
        let roles: Vec<_> = words.iter().map(|word| role(word)).collect();
        let at = match roles[..] {
            [Some(Role::Subject | Role::Object), ..] => 1,
            [None, Some(Role::Article | Role::Determiner), ..] => 2,
            [None, None, Some(Role::Article), ..] => 3,
            [None, ..] => 1,
            _ => return false,
        };
        // In `I will play record`, the auxiliary has its verb already.
        let is_question = words
            .get(at + 1)
            .is_none_or(|it| matches!(role(it), Some(Role::Conjunction | Role::Determiner)));
        let is_pronoun = roles[0].is_some();
        words.get(at).is_some_and(|word| {
            role(word) == Some(auxiliary)
                && (is_pronoun || *word == "let" || is_question && *word != "please")
                || auxiliary == Role::Modal && is_pronoun && CAUSING.has(word)
        })
    }
}

fn ends_clause(c: char) -> bool {
    matches!(c, ',' | ';' | ':' | '.' | '!' | '?' | '…' | '—' | '(' | ')')
}

/// The words that lead away from one, in lower case, up to the end of its clause.
fn clause<'a>(words: impl Iterator<Item = &'a str>, is_beyond: fn(&str) -> bool) -> Vec<String> {
    let mut has_ended = false;
    let inside = words.map(|word| word.trim_matches(['"', '“', '”'])).take_while(|word| {
        !std::mem::replace(&mut has_ended, word.contains(ends_clause)) && !is_beyond(word)
    });
    let bare = inside.take(REACH).map(|word| word.trim_matches(ends_clause).to_lowercase());
    bare.filter(|word| word.contains(char::is_alphanumeric)).collect()
}
