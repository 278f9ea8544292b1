//! The model's symbols, and where a row of them is best cut.

use std::collections::HashMap;

use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

/// The id at each end of an utterance.
pub const PAD: i64 = 0;

/// Letters of IPA that the model lacks, each with the nearest that it has.
#[rustfmt::skip]
const STAND_INS: &[(char, &str)] = &[
    ('g', "ɡ"), ('ɝ', "ɜɹ"), ('ɫ', "l"), ('ɬ', "l"), ('ɭ', "l"), ('ɦ', "h"), ('ħ', "h"), ('ʍ', "w"),
    ('ɱ', "m"), ('ʀ', "ʁ"), ('ʐ', "ʒ"), ('ʑ', "ʒ"), ('ɘ', "ə"), ('ɵ', "ə"), ('ʉ', "u"), ('ʏ', "y"),
    ('ʷ', "w"), ('ʱ', "ʰ"), ('ˑ', "ː"), ('\'', "ˈ"),
];

#[derive(Deserialize)]
pub struct Symbols {
    symbols: HashMap<char, i64>,
    /// In one utterance, with its pads.
    pub max_tokens: usize,
}

impl Symbols {
    /// The ids that stand for a symbol; none if the model has nothing like it.
    pub fn ids(&self, symbol: char) -> Vec<i64> {
        let stand_in = STAND_INS.iter().find(|(lacking, _)| *lacking == symbol);
        let known = |symbol| self.symbols.get(&symbol).copied();
        match (known(symbol), stand_in) {
            (Some(id), _) => vec![id],
            (None, Some((_, nearest))) => nearest.chars().filter_map(known).collect(),
            (None, None) => symbol.nfd().filter_map(known).collect(),
        }
    }

    /// Where to cut two or more ids in two: near their middle, and if it can be, after a clause or
    /// else after a word.
    pub fn halfway(&self, ids: &[i64]) -> usize {
        let is = |symbols: &str, at: usize| {
            symbols.chars().any(|it| self.symbols.get(&it) == ids.get(at))
        };
        let cost = |&at: &usize| {
            let after_word = is(" ", at - 1);
            let after_clause = after_word && at > 1 && is(",;:.!?—…", at - 2);
            (!after_clause, !after_word, at.abs_diff(ids.len() / 2))
        };
        let quarter = ids.len().div_ceil(4);
        (quarter..=ids.len() - quarter).min_by_key(cost).unwrap_or(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbols() -> Symbols {
        Symbols { symbols: "aɡu\u{303}, ".chars().zip(1..).collect(), max_tokens: 512 }
    }

    #[test]
    fn a_symbol_that_is_lacking_has_a_stand_in_or_parts() {
        let ids = ['a', 'g', 'ũ', 'ʘ'].map(|symbol| symbols().ids(symbol));
        assert_eq!(ids, [vec![1], vec![2], vec![3, 4], vec![]]);
    }

    #[test]
    fn a_cut_prefers_a_clause_and_then_a_word() {
        for (text, first) in [
            ("aa, aa aa aa", "aa, "),
            ("a, aaaaaa aa aaaa", "a, aaaaaa "),
            ("aaaa", "aa"),
            ("a ", "a"),
        ] {
            let ids = Vec::from_iter(text.chars().flat_map(|symbol| symbols().ids(symbol)));
            assert_eq!(&text[..symbols().halfway(&ids)], first);
        }
    }
}
