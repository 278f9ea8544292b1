//! From phonemes, or letters, to the ids that a voice was trained on.

use std::collections::HashMap;

use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use crate::families::WordStarts;

/// A voice's alphabet. Its ids already include the pads that go between symbols.
#[derive(Deserialize)]
pub struct Symbols {
    start: Vec<i64>,
    end: Vec<i64>,
    /// Single code points, and for some voices clusters of vowels.
    symbols: HashMap<String, Vec<i64>>,
}

pub struct Symbol<'a> {
    /// Its first code point.
    pub sign: char,
    ids: &'a [i64],
}

impl Symbols {
    /// Those of an utterance's symbols that the voice has; `None` if it has none of the letters.
    pub fn spell(&self, utterance: &str) -> Option<Vec<Symbol<'_>>> {
        let longest = self.symbols.keys().map(String::len).max()?;
        let decomposed: String = utterance.nfd().collect();
        let (mut symbols, mut rest) = (Vec::new(), decomposed.as_str());
        while let Some(sign) = rest.chars().next() {
            let mut heads = (1..=longest).rev().filter_map(|length| rest.get(..length));
            let (length, found) = match heads.find_map(|head| self.symbols.get_key_value(head)) {
                Some((symbol, found)) => (symbol.len(), Some(found)),
                None => (sign.len_utf8(), self.symbols.get(&sign.to_lowercase().to_string())),
            };
            match found {
                Some(ids) => symbols.push(Symbol { sign, ids }),
                None => tracing::debug!("the voice has no symbol {sign:?}"),
            }
            rest = &rest[length..];
        }
        symbols.iter().any(|symbol| symbol.sign.is_alphanumeric()).then_some(symbols)
    }

    /// The ids for one run of the graph, each with its symbol's item of `words`.
    pub fn ids(
        &self,
        symbols: &[Symbol],
        mut words: impl Iterator<Item = Option<usize>>,
    ) -> (Vec<i64>, WordStarts) {
        let inner = symbols.iter().map(move |symbol| (symbol.ids, words.next().flatten()));
        let all = [(&self.start[..], None)].into_iter().chain(inner).chain([(&self.end[..], None)]);
        all.flat_map(|(ids, word)| ids.iter().map(move |&id| (id, word))).unzip()
    }

    #[cfg(test)]
    pub fn ids_of(&self, utterance: &str) -> Option<Vec<i64>> {
        Some(self.ids(&self.spell(utterance)?, std::iter::empty()).0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_decomposed_clustered_and_folded() {
        let symbols: Symbols = serde_json::from_str(
            r#"{"start": [1], "end": [2],
                "symbols": {"a": [3], "ɪ": [4], "aɪ": [5], "c": [6], "\u0327": [7], ".": [8]}}"#,
        )
        .unwrap();
        assert_eq!(symbols.ids_of("ɪaaɪç.").unwrap(), [1, 4, 3, 5, 6, 7, 8, 2]);
        assert_eq!(symbols.ids_of("A語").unwrap(), [1, 3, 2]);
        assert_eq!(symbols.ids_of("語."), None);
    }
}
