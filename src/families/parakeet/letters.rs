//! The letters of the model's three scripts: those that a language rules out, and those that the
//! vocabulary lacks.

use std::char::REPLACEMENT_CHARACTER as MISSING;

use tokenizers::Tokenizer;
use voxlet_numerics::sampler::{argmax, log_sum_exp};

/// The vocabulary lacks these, and [`restore`] can put them back.
pub const RESTORABLE: [char; 3] = ['ς', 'ё', 'Ё'];
/// The model underrates `<unk>` at the end of a Greek word. In synthetic speech it gave a `ς` that it
/// left out 0.04 to 0.2, and one that was not said at most 0.02.
const FAINT_SIGMA: f32 = 0.03;
/// That holds after a token with this probability. Where it is unsure, every token gets a share.
const SURE: f32 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    Latin,
    Cyrillic,
    Greek,
}

impl Script {
    /// For one of the model's 25 languages.
    pub fn of_language(code: &str) -> Self {
        match code {
            "bg" | "ru" | "uk" => Self::Cyrillic,
            "el" => Self::Greek,
            _ => Self::Latin,
        }
    }

    fn of_letter(letter: char) -> Option<Self> {
        letter.is_alphabetic().then_some(match letter {
            '\u{370}'..='\u{3FF}' => Self::Greek,
            '\u{400}'..='\u{52F}' => Self::Cyrillic,
            _ => Self::Latin,
        })
    }
}

/// Which letters each token has.
#[derive(Default)]
pub struct Letters {
    /// For each token, the script of its letters, if it has any.
    scripts: Vec<Option<Script>>,
    unknown: Option<usize>,
}

impl Letters {
    pub fn new(tokenizer: &Tokenizer) -> Self {
        let unknown = tokenizer.token_to_id("<unk>");
        let script = |id| {
            let piece = tokenizer.id_to_token(id).filter(|piece| !is_control(piece))?;
            piece.chars().find_map(Script::of_letter)
        };
        let scripts = (0..tokenizer.get_vocab_size(true) as u32).map(script).collect();
        Self { scripts, unknown: unknown.map(|id| id as usize) }
    }

    /// Rules out the tokens of other scripts. If the best is one, a word is being said, so it rules
    /// out digits and punctuation too: they would win over the letters that the model didn't expect.
    pub fn restrict(&self, script: Script, logits: &mut [f32]) {
        let wants_letters = self.script(argmax(logits)).is_some();
        for (logit, own) in logits.iter_mut().zip(&self.scripts) {
            if own.map_or(wants_letters, |own| own != script) {
                *logit = f32::NEG_INFINITY;
            }
        }
    }

    /// The token that stands for `ς`, if a step's `logits` hint at it after the token `last`.
    pub fn faint_sigma(&self, last: u32, probability: f32, logits: &[f32]) -> Option<usize> {
        let may_end_word = self.script(last as usize) == Some(Script::Greek)
            && probability >= SURE
            && self.script(argmax(logits)).is_none();
        let is_heard = |id: &usize| {
            logits.get(*id).is_some_and(|logit| (logit - log_sum_exp(logits)).exp() >= FAINT_SIGMA)
        };
        self.unknown.filter(|_| may_end_word).filter(is_heard)
    }

    fn script(&self, token: usize) -> Option<Script> {
        *self.scripts.get(token)?
    }
}

/// Whether a token is one such as `<unk>` or `<|en|>`, whose name is not text.
pub fn is_control(piece: &str) -> bool {
    piece.starts_with('<') && piece.ends_with('>')
}

/// Replaces each U+FFFD whose neighbours decide its letter: `ς` ends a Greek word, and `ё` is the
/// only letter that Russian lacks. `language` is the one that was given.
pub fn restore(words: &mut [&mut String], language: Option<&str>) {
    let is_ukrainian = words.iter().any(|word| word.contains(['є', 'і', 'ї', 'ґ', 'Є', 'І', 'Ї']));
    let is_russian = language.map_or(!is_ukrainian, |code| code == "ru");
    let mut opens_sentence = true;
    for word in words {
        let mut chars = Vec::from_iter(word.chars());
        for at in 0..chars.len() {
            if chars[at] != MISSING {
                continue;
            }
            let (before, after) = (chars[..at].last().copied(), chars.get(at + 1).copied());
            let scripts = [before, after].map(|it| it.and_then(Script::of_letter));
            if scripts == [Some(Script::Greek), None] && before != Some('ς') {
                chars[at] = 'ς';
            } else if is_russian && scripts.contains(&Some(Script::Cyrillic)) {
                // With no `Ё`, the model may put a word's capital on its second letter.
                let capital = after.filter(|it| before.is_none() && it.is_uppercase());
                if let Some(small) = capital.and_then(|it| it.to_lowercase().next()) {
                    chars[at + 1] = small;
                }
                let is_capital = capital.is_some() || at == 0 && opens_sentence;
                chars[at] = if is_capital { 'Ё' } else { 'ё' };
            }
        }
        **word = String::from_iter(chars);
        opens_sentence = word.ends_with(['.', '!', '?']);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn letters() -> Letters {
        Letters { scripts: vec![Some(Script::Latin), None, Some(Script::Greek)], unknown: Some(1) }
    }

    #[test]
    fn a_faint_sigma_counts_only_where_a_sure_greek_word_could_end() {
        // The last logit is the blank's.
        let sigma =
            |last, sure, shares: [f32; 4]| letters().faint_sigma(last, sure, &shares.map(f32::ln));
        assert_eq!(sigma(2, 1.0, [0.0, 0.05, 0.0, 0.95]), Some(1));
        assert_eq!(sigma(2, 1.0, [0.0, 0.01, 0.0, 0.99]), None);
        assert_eq!(sigma(2, 1.0, [0.0, 0.05, 0.95, 0.0]), None);
        assert_eq!(sigma(2, 0.5, [0.0, 0.05, 0.0, 0.95]), None);
        assert_eq!(sigma(0, 1.0, [0.0, 0.05, 0.0, 0.95]), None);
    }

    #[test]
    fn a_word_in_another_script_gives_way_to_letters_and_not_to_punctuation() {
        let best = |mut logits: [f32; 3]| {
            letters().restrict(Script::Greek, &mut logits);
            argmax(&logits)
        };
        assert_eq!([[3.0, 2.0, 1.0], [2.0, 3.0, 1.0]].map(best), [2, 1]);
    }

    #[test]
    fn a_missing_letter_is_restored_only_where_its_neighbours_decide_it() {
        for (language, written, expected) in [
            (None, "Ο πατέρα_ μα_, καλό_. Ω_", "Ο πατέρας μας, καλός. Ως"),
            (None, "_σω_ πρωτε_νη σα__", "_σως πρωτε_νη σας_"),
            (Some("ru"), "_Жик жив_т. _лка и е_ _ж", "Ёжик живёт. Ёлка и её ёж"),
            (None, "ещ_ _ Zo_", "ещё _ Zo_"),
            (None, "і м_ясо", "і м_ясо"),
            (Some("bg"), "к_ща", "к_ща"),
        ] {
            let mut words =
                Vec::from_iter(written.split(' ').map(|it| it.replace('_', "\u{FFFD}")));
            restore(&mut Vec::from_iter(&mut words), language);
            assert_eq!(words.join(" ").replace(MISSING, "_"), expected);
        }
    }
}
