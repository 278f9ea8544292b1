//! Keyword boosting: a prefix tree of the keywords' tokens, which raises the logits of the tokens
//! that begin or continue one. The scores past the first token are those of NeMo's boosting tree.

use std::collections::BTreeMap;

use anyhow::{Error, Result};
use tokenizers::Tokenizer;

use super::letters::RESTORABLE;

const ROOT: usize = 0;

#[derive(Default)]
pub struct KeywordTree {
    /// Each node's children, by their tokens. It is empty if there are no keywords.
    nodes: Vec<BTreeMap<u32, usize>>,
    /// What is added to the logit of a keyword's first token, its second, and so on.
    boosts: Vec<f32>,
    /// The keywords that have a character which the model lacks.
    pub ignored: Vec<String>,
}

impl KeywordTree {
    /// Each keyword counts as it is written and with a capital, as at the start of a sentence.
    pub fn new(keywords: &[String], tokenizer: &Tokenizer) -> Result<Self> {
        let (unknown, mut phrases) = (tokenizer.token_to_id("<unk>"), Vec::new());
        let mut ignored = Vec::new();
        // The model writes only straight apostrophes.
        let encode = |text: &str| match tokenizer.encode(text.replace('’', "'"), false) {
            Ok(encoding) => Ok(encoding.get_ids().to_vec()),
            Err(error) => Err(Error::from_boxed(error)),
        };
        for keyword in keywords {
            let known = encode(&keyword.replace(RESTORABLE, ""))?;
            if unknown.is_some_and(|id| known.contains(&id)) {
                ignored.push(keyword.clone());
                continue;
            }
            let mut rest = keyword.chars();
            let capital = String::from_iter(rest.next().into_iter().flat_map(char::to_uppercase));
            phrases.extend([encode(keyword)?, encode(&(capital + rest.as_str()))?]);
        }
        Ok(Self { ignored, ..Self::of_tokens(&phrases, keywords.len()) })
    }

    /// `keywords` is how many the `phrases` are spellings of.
    pub fn of_tokens(phrases: &[Vec<u32>], keywords: usize) -> Self {
        let mut nodes = vec![BTreeMap::new()];
        for phrase in phrases {
            phrase.iter().fold(ROOT, |node, &token| {
                let unused = nodes.len();
                let child = *nodes[node].entry(token).or_insert(unused);
                nodes.resize(unused.max(child + 1), BTreeMap::new());
                child
            });
        }
        // A long list begins with many of the common tokens, and a large boost for all of them
        // would change ordinary words. So the keywords share what a first token gets.
        let first = (5.5 - (keywords as f32).ln()).clamp(0.5, 3.5);
        let longest = phrases.iter().map(Vec::len).max().unwrap_or(0);
        let boost = |place: usize| first + (2..=place).map(|k| 2.0 + (k as f32).ln()).sum::<f32>();
        Self { nodes, boosts: (1..=longest).map(boost).collect(), ignored: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.boosts.is_empty()
    }

    /// Raises the `logits` of the token after those of `history`.
    ///
    /// A token gets all that its keyword has earned so far, since any other choice gives that up.
    pub fn boost(&self, history: &[u32], logits: &mut [f32]) {
        let mut raised = BTreeMap::new();
        // Longer matches come later, and so replace the boosts of shorter ones.
        for (matched, &boost) in self.boosts.iter().enumerate().take(history.len() + 1) {
            let mut suffix = history[history.len() - matched..].iter();
            let node = suffix.try_fold(ROOT, |node, token| self.nodes[node].get(token).copied());
            let children = node.into_iter().flat_map(|node| self.nodes[node].keys());
            raised.extend(children.map(|&token| (token as usize, boost)));
        }
        for (token, boost) in raised {
            logits.get_mut(token).into_iter().for_each(|logit| *logit += boost);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boosts(tree: &KeywordTree, history: &[u32]) -> [f32; 5] {
        let mut logits = [0.0; 5];
        tree.boost(history, &mut logits);
        logits.map(|boost| (boost * 10.0).round() / 10.0)
    }

    #[test]
    fn a_token_gains_more_the_further_into_a_keyword_it_is() {
        let tree = KeywordTree::of_tokens(&[vec![1, 1, 2], vec![1, 3], vec![3]], 3);
        assert_eq!(boosts(&tree, &[]), [0.0, 3.5, 0.0, 3.5, 0.0]);
        assert_eq!(boosts(&tree, &[4, 1]), [0.0, 6.2, 0.0, 6.2, 0.0]);
        // After a false start, the keyword may begin one token later.
        assert_eq!(boosts(&tree, &[1, 1, 1]), [0.0, 6.2, 9.3, 6.2, 0.0]);
        assert_eq!(boosts(&tree, &[1, 1, 2]), boosts(&tree, &[]));
        assert_eq!(boosts(&KeywordTree::default(), &[1]), [0.0; 5]);
    }

    #[test]
    fn a_long_list_gives_its_first_tokens_less() {
        let first = |keywords| boosts(&KeywordTree::of_tokens(&[vec![0]], keywords), &[])[0];
        assert_eq!([1, 40, 500].map(first), [3.5, 1.8, 0.5]);
    }
}
