//! Tells words that are spelt alike apart, by their neighbours: `close the door`, `a close call`.

use std::ops::Range;

use super::Table;
use super::grammar::{Role, is_plural, role};

/// What a word is in its sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WordClass {
    Noun,
    Adjective,
    Verb,
    /// The past tense or participle of a verb that has no ending for it, as `read` has none.
    Past,
}

/// How many words on each side are looked at.
const REACH: usize = 12;

/// When these are no verbs, they are adjectives.
static ADJECTIVES: Table = Table::new(
    "absent aged alternate animate appropriate approximate articulate blessed close crooked \
     deliberate desolate diffuse dogged elaborate frequent intimate jagged learned legitimate live \
     moderate perfect ragged separate",
);
/// These are adjectives after `is` or `very`, and nouns elsewhere.
static STATES: Table = Table::new("content present upset");
/// These are verbs more often than not, so they need no object with an article to be one.
static MOSTLY_VERBS: Table = Table::new(
    "close use reuse live convert produce refuse reject insert increase decrease construct excuse",
);
/// These start a command more often than a heading: `record video`, but `project update`.
static COMMANDS: Table = Table::new(
    "close use reuse convert produce refuse reject insert increase decrease construct excuse record \
     update upgrade transfer extract import export conduct permit estimate separate duplicate \
     invite upload discard combine implement transform refresh restart reboot rewind replay",
);
/// After these, a word that could start a command is an adjective or a noun: `close to home`.
static NO_OBJECTS: Table = Table::new(
    "of to by enough high highs low lows call calls friend friends case cases available complete \
     required failed",
);
static PARTICLES: Table = Table::new("up down off out back around round open apart away");
/// After these, `to` is a preposition.
static BEFORE_PREPOSITION: Table = Table::new(
    "listen listens listened listening next due close back according access similar thanks prior \
     welcome subject switch switched exposed exposure resistant open",
);
/// Verbs that an adjective follows, as it follows `is`.
static LINKING: Table = Table::new(
    "seem seems seemed look looks looked feel feels felt stay stays stayed remain remains remained \
     become becomes became get gets got go goes went come comes came keep kept",
);
static PAST_CUES: Table = Table::new(
    "yesterday ago last earlier already once just recently was were had did said sat took went came \
     saw got found thought told knew made stood wrote",
);
static PRESENT_CUES: Table = Table::new(
    "every always usually often sometimes rarely seldom daily nowadays if when whenever while as \
     before until lot",
);

/// The class of the word at these bytes of an English sentence, or `None` if its neighbours don't
/// show it. It is meant for words that have more than one, and takes no other for what it is.
pub(crate) fn word_class(sentence: &str, word: Range<usize>) -> Option<WordClass> {
    let (before, after) = (sentence.get(..word.start)?, sentence.get(word.end..)?);
    // In `read-only` and `close-up`, the neighbours are the whole compound's.
    if before.ends_with('-') || after.starts_with('-') {
        return None;
    }
    let context = Context {
        word: sentence[word].to_lowercase(),
        before: clause(before.rsplit(' '), |word| word.ends_with(ends_clause)),
        after: clause(after.split(' '), |word| word.starts_with(ends_clause)),
    };
    context.class(sentence)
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

struct Context {
    word: String,
    /// The nearest first.
    before: Vec<String>,
    after: Vec<String>,
}

impl Context {
    fn class(&self, sentence: &str) -> Option<WordClass> {
        let word = self.word.as_str();
        if word.ends_with("read") {
            return Some(self.tense(sentence));
        }
        let is_inflected = (word.ends_with("ed") || word.ends_with("ing")) && !ADJECTIVES.has(word);
        let is_wound_up = word == "wound" && PARTICLES.has(self.next());
        let follows_article = self.previous_role() == Some(Role::Article);
        let is_verb = is_inflected || is_wound_up && !follows_article || self.is_verb()?;
        let is_state = matches!(self.previous_role(), Some(Role::Be | Role::Degree))
            || LINKING.has(self.previous());
        Some(match is_verb {
            true if word == "wound" && !self.is_infinitive() => WordClass::Past,
            true => WordClass::Verb,
            false
                if ADJECTIVES.has(word)
                    && self.next() != "of"
                    && !(follows_article && self.next().is_empty()) =>
            {
                WordClass::Adjective
            }
            false if STATES.has(word) && is_state => WordClass::Adjective,
            false => WordClass::Noun,
        })
    }

    fn is_verb(&self) -> Option<bool> {
        let (previous, earlier) = (self.previous(), self.leading().nth(1).unwrap_or_default());
        let has_s = is_plural(&self.word);
        let stem = if has_s { &self.word[..self.word.len() - 1] } else { &self.word };
        let has_object = self.has_object();
        let is_subject = matches!(role(self.next()), Some(Role::Be | Role::Have | Role::Modal));
        Some(match self.previous_role() {
            Some(Role::Article | Role::Be | Role::Have | Role::Degree) => false,
            Some(Role::Modal) => true,
            // `Is it live?` and `keep it close`, but `let it close` and `I think they live here`.
            Some(Role::Subject | Role::Object) => match role(earlier) {
                Some(Role::Be) => has_object,
                None if matches!(previous, "it" | "them") && !earlier.is_empty() => {
                    has_s || has_object
                }
                _ => true,
            },
            Some(Role::Preposition) if previous == "to" => {
                has_object || !BEFORE_PREPOSITION.has(earlier) && self.next() != "of"
            }
            Some(Role::Preposition) => false,
            // `That` may start a clause about the noun before it, whose verb agrees with that noun.
            Some(Role::Determiner) if matches!(previous, "that" | "which" | "this") => {
                has_object || !is_subject && (has_s || is_plural(earlier))
            }
            Some(Role::Determiner) => has_object || role(earlier) == Some(Role::Subject),
            _ if has_object => true,
            _ if is_subject || self.next() == "of" || LINKING.has(previous) => false,
            _ if self.follows_auxiliary(Role::Modal) => true,
            _ if previous.is_empty() => !has_s && self.is_command(),
            Some(_) => (MOSTLY_VERBS.has(stem) && !has_s || self.is_command()).then_some(true)?,
            // A verb agrees with its subject: `the doors close`, `Ann lives`, but `energy use`.
            None if has_s => {
                MOSTLY_VERBS.has(stem) && is_singular(previous) && !self.next().is_empty()
            }
            None if is_plural(previous) => {
                let is_before_noun = !self.next().is_empty() && role(self.next()).is_none();
                MOSTLY_VERBS.has(stem)
                    && !(ADJECTIVES.has(stem) && is_before_noun && role(earlier).is_none())
            }
            None => false,
        })
    }

    fn tense(&self, sentence: &str) -> WordClass {
        let words = || sentence.split(|c: char| !c.is_alphabetic()).map(str::to_lowercase);
        let is_told = || {
            words().any(|it| {
                PAST_CUES.has(&it) || it.len() > 4 && it.ends_with("ed") && !it.ends_with("eed")
            })
        };
        let is_habit = || words().any(|word| PRESENT_CUES.has(&word));
        let previous = self.previous();
        let is_past = match self.previous_role() {
            Some(Role::Article | Role::Determiner) if !self.has_object() => return WordClass::Noun,
            Some(Role::Be | Role::Have) => true,
            _ if self.is_infinitive() => false,
            _ if self.follows_auxiliary(Role::Have) || self.follows_auxiliary(Role::Be) => true,
            _ if previous.is_empty() => self.next() == "by",
            // The present would be `she reads`.
            Some(Role::Subject)
                if matches!(previous, "he" | "she" | "it" | "someone" | "everyone" | "nobody") =>
            {
                true
            }
            Some(Role::Subject) if matches!(previous, "i" | "we") => {
                is_told() || !is_habit() && !self.next().is_empty()
            }
            None if self.leading().take(3).any(|it| matches!(it, "a" | "an"))
                && !self.has_object() =>
            {
                return WordClass::Noun;
            }
            None if is_singular(previous) => true,
            Some(Role::Conjunction)
                if self.leading().any(|it| it == "to" || role(it) == Some(Role::Modal)) =>
            {
                false
            }
            _ => is_told(),
        };
        if is_past { WordClass::Past } else { WordClass::Verb }
    }

    /// The words before this one, the nearest first, without adverbs.
    fn leading(&self) -> impl Iterator<Item = &str> {
        static NOUNS: Table =
            Table::new("family daily weekly monthly early friendly supply reply italy july emily");
        let is_adverb = |word: &str| {
            role(word) == Some(Role::Adverb) || word.ends_with("ly") && !NOUNS.has(word)
        };
        self.before.iter().map(String::as_str).filter(move |word| !is_adverb(word))
    }

    fn previous(&self) -> &str {
        self.leading().next().unwrap_or_default()
    }

    fn previous_role(&self) -> Option<Role> {
        role(self.previous())
    }

    fn next(&self) -> &str {
        self.after.first().map_or("", String::as_str)
    }

    /// Whether a noun phrase comes next, other than one of time, as in `live every night`.
    fn has_object(&self) -> bool {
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

    fn is_infinitive(&self) -> bool {
        self.previous() == "to"
            || self.previous_role() == Some(Role::Modal)
            || self.follows_auxiliary(Role::Modal)
    }

    /// Whether only a subject stands between this word and an auxiliary: `did the door close`.
    fn follows_auxiliary(&self, auxiliary: Role) -> bool {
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

    /// Whether the word starts a command, whose clause has no other verb: `close window`.
    fn is_command(&self) -> bool {
        let mut own = self.after.iter().take_while(|it| {
            !matches!(role(it), Some(Role::Conjunction | Role::Subject)) && *it != "that"
        });
        let has_verb = own.any(|word| {
            matches!(role(word), Some(Role::Be | Role::Have | Role::Modal)) && word != "please"
        });
        let takes_next = COMMANDS.has(&self.word) && !NO_OBJECTS.has(self.next());
        !has_verb && (takes_next || PARTICLES.has(self.next()))
    }
}

/// Whether `word` could be a noun in the singular, and is no adjective such as `medical`.
fn is_singular(word: &str) -> bool {
    static ADJECTIVES: Table = Table::new(
        "new good great main own daily human different common possible multiple various past real \
         two three four five six seven eight nine ten hundred thousand million save saved saving",
    );
    !is_plural(word)
        && !ADJECTIVES.has(word)
        && !["ical", "ial", "nal", "ful"].iter().any(|it| word.ends_with(it))
}
