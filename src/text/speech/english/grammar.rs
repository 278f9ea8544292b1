//! The small, closed classes of English words, which show what the words beside them are.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::text) enum Role {
    /// Always starts a noun phrase.
    Article,
    /// Starts a noun phrase, or stands for one.
    Determiner,
    Subject,
    Object,
    Be,
    Have,
    /// Comes before a verb's bare form.
    Modal,
    Preposition,
    Conjunction,
    /// Comes before an adjective.
    Degree,
    /// Can stand between a verb and the word that announces it.
    Adverb,
}

#[rustfmt::skip]
const WORDS: [(Role, &str); 11] = [
    (Role::Article, "a an the my your his its our their whose another"),
    (Role::Determiner, "this that these those her which what each every all both any some no many \
                        much few several such other"),
    (Role::Subject, "i you he she it we they who someone anyone everyone nobody"),
    (Role::Object, "me him us them myself yourself himself herself itself ourselves themselves \
                    something anything everything nothing"),
    (Role::Be, "am is are was were be been being"),
    (Role::Have, "have has had having"),
    (Role::Modal, "can cannot could will would shall should may might must do does did let please"),
    (Role::Preposition, "to of in on at for with by from into onto about over under between \
                         through without within during against per upon among across toward"),
    (Role::Conjunction, "and or but if when while because although unless until since as than \
                         where why how after before once whether however yes"),
    (Role::Degree, "very too so quite more most less pretty rather"),
    (Role::Adverb, "not never always also just then now still often already ever even only first \
                    soon sometimes again here there"),
];

/// The class of `word`, in any case, unless it is a noun, a verb or the like. A contraction has the
/// class of its verb.
pub(in crate::text) fn role(word: &str) -> Option<Role> {
    static ROLES: LazyLock<HashMap<&str, Role>> = LazyLock::new(|| {
        let entries =
            |(role, words): (Role, &'static str)| words.split(' ').map(move |it| (it, role));
        WORDS.into_iter().flat_map(entries).collect()
    });
    let word = word.to_lowercase();
    match word.split_once(['\'', '’']) {
        None => ROLES.get(word.as_str()).copied(),
        Some((_, "ll" | "d") | ("let", "s")) => Some(Role::Modal),
        Some((_, "ve")) => Some(Role::Have),
        Some((verb, "t")) => verb.strip_suffix('n').and_then(role).or(Some(Role::Modal)),
        // After a noun, `'s` is a possessive.
        Some((owner, ending)) => match (role(owner), ending) {
            (None, "s" | "") => Some(Role::Article),
            (owner, _) => owner.map(|_| Role::Be),
        },
    }
}

/// Whether `text` starts with a word that opens sentences and is no part of a name.
pub(in crate::text) fn opens_sentence(text: &str) -> bool {
    static NAMES: Table = Table::new("will may can per");
    let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphabetic()).unwrap_or(text.len()));
    word.starts_with(char::is_uppercase)
        && role(word).is_some()
        && !NAMES.has_in_any_case(word)
        && !rest.starts_with('.')
}

/// Whether `word` looks like a plural noun, such as one that a number counts.
pub(super) fn is_plural(word: &str) -> bool {
    static IRREGULAR: Table = Table::new("people men women children feet");
    static VERBS: Table = Table::new("expires works opens unlocks means appears shows says");
    let has_ending = word.len() > 3 && word.ends_with('s') && !word.ends_with("ss");
    IRREGULAR.has(word)
        || has_ending
            && word.starts_with(char::is_lowercase)
            && role(word).is_none()
            && !VERBS.has(word)
}
