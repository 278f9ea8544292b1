//! Tells words that are spelt alike apart, by their neighbours: `close the door`, `a close call`.

use std::ops::Range;

use super::Table;
use super::grammar::{Role, is_plural, role};
use super::neighbours::Neighbours;

/// What a word is in its sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WordClass {
    Noun,
    Adjective,
    Verb,
    /// The past tense or participle of a verb that has no ending for it, as `read` has none.
    Past,
}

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
static PARTICLES: Table = Table::new("up down off out back around round open apart away through");
/// After these, `to` is a preposition.
static BEFORE_PREPOSITION: Table = Table::new(
    "listen listens listened listening next due close back according access similar thanks prior \
     welcome subject switch switched exposed exposure resistant open",
);
/// Verbs that an adjective follows, as it follows `is`.
static LINKING: Table = Table::new(
    "seem seems seemed look looks looked feel feels felt stay stays stayed remain remains remained \
     become becomes became get gets got go goes went come comes came keep kept \
     play plays played perform performs performed airs aired",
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
/// show it. It is meant only for words whose sound depends on their class.
pub(crate) fn word_class(sentence: &str, word: Range<usize>) -> Option<WordClass> {
    Neighbours::of(sentence, word)?.class(sentence)
}

impl Neighbours {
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
        // `The close of day` and `drew to a close` have the noun.
        let is_head = self.next() == "of" || follows_article && self.next().is_empty();
        Some(match is_verb {
            true if word == "wound" && !self.is_infinitive() => WordClass::Past,
            true => WordClass::Verb,
            false if ADJECTIVES.has(word) && !is_head => WordClass::Adjective,
            false if STATES.has(word) && is_state => WordClass::Adjective,
            false => WordClass::Noun,
        })
    }

    /// The word before decides if it is of a closed class. Otherwise the one after does, or else the
    /// word's own habits.
    fn is_verb(&self) -> Option<bool> {
        let (previous, earlier) = (self.previous(), self.leading().nth(1).unwrap_or_default());
        let has_s = is_plural(&self.word);
        let stem = if has_s { &self.word[..self.word.len() - 1] } else { &self.word };
        let has_object = self.has_object();
        let is_subject = matches!(role(self.next()), Some(Role::Be | Role::Have | Role::Modal));
        Some(match self.previous_role() {
            Some(Role::Article | Role::Be | Role::Have | Role::Degree) => false,
            // No verb has an `s` after these: `send me updates`.
            Some(Role::Modal | Role::Preposition | Role::Object) if has_s => false,
            Some(Role::Subject) if has_s => !matches!(previous, "i" | "you" | "we" | "they"),
            Some(Role::Modal) => true,
            // `Is it live?` and `keep it close`, but `let it close` and `I think they live here`.
            Some(Role::Subject | Role::Object) => match role(earlier) {
                Some(Role::Be) => has_object,
                None if matches!(previous, "it" | "them") && !earlier.is_empty() => has_object,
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
            // `Give the new project a name.`
            None if role(earlier) == Some(Role::Article) && !has_s && !is_plural(previous) => {
                self.follows_auxiliary(Role::Modal)
            }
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
                (MOSTLY_VERBS.has(stem) || PARTICLES.has(self.next()))
                    && !(ADJECTIVES.has(stem) && is_before_noun && role(earlier).is_none())
            }
            None => false,
        })
    }

    /// The class of `read`. Where grammar allows either tense, the rest of the sentence decides.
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
            _ if previous == "as" => true,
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
