//! Sentences in capitals, whose short words a voice would spell out.

use super::grammar::{Role, role};
use super::{Cursor, Table};

/// Initials that have a vowel. Those with none can't be words.
static INITIALS: Table = Table::new(
    "AC AI API ATM CEO CFO CIA CPU CTO DIY DNA ETA EU EV FAQ FBI GPU HDMI IBM ID IOU IP IQ IRS LA LED \
     NBA NYC OK OS RNA SOS SUV UAE UFO UI UK UN URL USA USB UTC UV VIP",
);
/// A word of this many letters with a vowel is more often a word than initials.
const LONG_WORD: usize = 4;
/// Among words in lower case, it takes this many in capitals to be shouting.
const SHOUTED_WORDS: usize = 3;
/// How many words on each side are looked at.
const REACH: usize = 6;

/// A word of `IT WAS THE BEST DAY FOR US ALL`, in lower case. `The US team` has only initials.
pub(super) fn shouted_word(c: &mut Cursor) -> Option<String> {
    let start = *c;
    c.word();
    c.attempt(|c| c.one_of(&["'", "’"]).filter(|_| !c.word().is_empty()));
    let word = c.since(start);
    let is_dotted = start.before().ends_with('.') || c.rest().starts_with('.') && word.len() == 1;
    c.boundary().filter(|()| is_word(word) && !is_dotted && word != "I")?;

    let is_upper = |word: &&str| !word.contains(char::is_lowercase);
    let before: Vec<_> = words(start.behind().rsplit(' ')).collect();
    let after: Vec<_> = words(c.ahead().split(' ')).collect();
    let sides = [&before, &after].map(|side| side.iter().copied().take_while(is_upper));
    let run: Vec<_> = sides.into_iter().flatten().chain([word]).collect();
    let is_common = |word: &&str| role(word).is_some() && !matches!(*word, "US" | "IT" | "A" | "I");
    let is_long = |word: &&str| word.len() >= LONG_WORD && run.iter().all(|it| is_word(it));
    let is_shouted = match run.len() {
        1 => false,
        all if all > before.len() + after.len() => {
            run.iter().any(|it| is_common(it) || is_long(it))
        }
        some => some >= SHOUTED_WORDS && run.iter().any(is_common),
    };
    // No pronoun follows an article, and `us` starts no sentence.
    let follows_article = before.first().copied().and_then(role) == Some(Role::Article);
    let is_initials = match word {
        "US" => follows_article || before.is_empty(),
        "IT" | "WHO" => follows_article,
        "A" => c.next_word().is_empty(),
        _ => false,
    };
    let kept = usize::from(before.is_empty() || word.starts_with("I'") || word.starts_with("I’"));
    (is_shouted && !is_initials).then(|| word[..kept].to_owned() + &word[kept..].to_lowercase())
}

fn words<'a>(parts: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let bare = parts.take(REACH + 1).map(|part| part.trim_matches(|c: char| !c.is_alphabetic()));
    bare.filter(|word| !word.is_empty())
}

fn is_word(word: &str) -> bool {
    let stem = word.split(['\'', '’']).next().unwrap_or_default();
    !word.contains(char::is_lowercase)
        && stem.contains(['A', 'E', 'I', 'O', 'U', 'Y'])
        && !INITIALS.has(stem)
}
