//! The slow model's input: text and frames as columns, and columns as embeddings.

use anyhow::Result;
use serde::Deserialize;
use tokenizers::{
    Model, NormalizedString, Normalizer, OffsetReferential, OffsetType, PreTokenizedString,
    PreTokenizer, Tokenizer,
};

use crate::load::Loader;
use crate::runtime::Table;

#[derive(Clone, Copy, Deserialize)]
pub struct TokenIds {
    /// The token that ends speech.
    pub end: u32,
    /// The first code of a frame in which the model drew `end`.
    pub end_code: u32,
    pub first_semantic: u32,
    pub codebooks: usize,
    /// The codes that the model can draw for each codebook. The codec may know fewer.
    pub codes: u32,
}

/// One position of the slow model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub token: u32,
    /// One for each codebook, or none for text.
    pub codes: Vec<u32>,
}

impl TokenIds {
    /// A frame of speech, whose token repeats its first code.
    pub fn speech(&self, codes: Vec<u32>) -> Column {
        Column { token: self.first_semantic + codes.first().copied().unwrap_or(0), codes }
    }

    fn is_semantic(&self, token: u32) -> bool {
        (self.first_semantic..self.first_semantic + self.codes).contains(&token)
    }
}

pub struct Vocabulary {
    pub ids: TokenIds,
    tokenizer: Tokenizer,
    tokens: Table,
    codes: Table,
}

impl Vocabulary {
    pub fn load(loader: &Loader, ids: TokenIds) -> Result<Self> {
        let (tokens, codes) = (loader.table("tokens")?, loader.table("codes")?);
        Ok(Self { ids, tokenizer: loader.tokenizer()?, tokens, codes })
    }

    /// Text in which strings such as `<|im_end|>` are control tokens.
    pub fn markup(&self, text: &str) -> Result<Vec<Column>> {
        let encoding =
            self.tokenizer.encode_fast(text, false).map_err(anyhow::Error::from_boxed)?;
        Ok(columns(encoding.get_ids().iter().copied()))
    }

    /// Text in which nothing is a control token.
    pub fn plain(&self, text: &str) -> Result<Vec<Column>> {
        Ok(columns(self.plain_ids(text).map_err(anyhow::Error::from_boxed)?))
    }

    /// `[columns, width]`. A semantic token's embedding is summed with those of its codes, and the sum
    /// is divided by the square root of their number.
    pub fn embed(&self, columns: &[Column]) -> Result<Vec<f32>> {
        let TokenIds { codebooks, codes, .. } = self.ids;
        let (width, divisor) = (self.tokens.width(), ((codebooks + 1) as f32).sqrt());
        let mut embeddings = vec![0.0; columns.len() * width];
        for (column, sum) in columns.iter().zip(embeddings.chunks_exact_mut(width)) {
            self.tokens.add_row(column.token as usize, sum)?;
            if self.ids.is_semantic(column.token) {
                for book in 0..codebooks {
                    let code = column.codes.get(book).copied().unwrap_or(0);
                    self.codes.add_row(book * codes as usize + code as usize, sum)?;
                }
                sum.iter_mut().for_each(|value| *value /= divisor);
            }
        }
        Ok(embeddings)
    }

    /// Runs the tokenizer without its first stage, which matches added tokens. `encode_special_tokens`
    /// isn't enough: it still matches those that aren't marked special, such as `<think>`.
    fn plain_ids(&self, text: &str) -> tokenizers::Result<Vec<u32>> {
        let mut text = NormalizedString::from(text);
        if let Some(normalizer) = self.tokenizer.get_normalizer() {
            normalizer.normalize(&mut text)?;
        }
        let mut words = PreTokenizedString::from(text);
        if let Some(splitter) = self.tokenizer.get_pre_tokenizer() {
            splitter.pre_tokenize(&mut words)?;
        }
        let mut ids = Vec::new();
        for (word, ..) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            ids.extend(self.tokenizer.get_model().tokenize(word)?.iter().map(|token| token.id));
        }
        Ok(ids)
    }
}

fn columns(tokens: impl IntoIterator<Item = u32>) -> Vec<Column> {
    tokens.into_iter().map(|token| Column { token, codes: Vec::new() }).collect()
}
