//! The checkpoint's token ids, and text to and from tokens.

use std::collections::BTreeMap;
use std::ops::Deref;

use anyhow::{Error, Result, ensure};
use serde::Deserialize;
use tokenizers::Tokenizer;

use crate::load::Loader;
use crate::options::TranscribeOptions;
use crate::text::{find_language, primary_language};
use crate::warning::{WarningKind, Warnings};

/// Samples in one encoder frame, which is also the step between timestamps.
pub const FRAME_SAMPLES: usize = 320;
pub const FRAME_SECONDS: f64 = 0.02;
/// Earlier text may fill half of the model's 448 positions.
const MAX_PROMPT_TOKENS: usize = 223;
/// Large-v3-turbo's mel bands and decoder layers.
const TURBO_SHAPE: (usize, usize) = (128, 4);

pub struct Vocabulary {
    config: WhisperConfig,
    tokenizer: Tokenizer,
}

/// The manifest's `model` field.
#[derive(Deserialize)]
pub struct WhisperConfig {
    pub mel_bands: usize,
    /// Encoder frames in a window.
    pub frames: usize,
    /// Empty for an English-only model.
    pub languages: BTreeMap<String, u32>,
    /// The language and the task that the checkpoint's generation config sets, as it spells them.
    pub language: Option<String>,
    pub task: Option<String>,
    pub tokens: SpecialTokens,
    /// Tokens that are never generated, because they stand for nothing spoken.
    pub suppress: Vec<u32>,
    /// The head's `tail` output has the logits of this many tokens, from the end of the vocabulary.
    pub tail: usize,
    /// A layer and a head for each cross-attention head that follows the audio in time.
    pub alignment_heads: Vec<(usize, usize)>,
}

/// Text tokens lie below `end`, and timestamps above `no_timestamps`.
#[derive(Clone, Copy, Deserialize)]
pub struct SpecialTokens {
    pub end: u32,
    pub start: u32,
    pub translate: u32,
    pub transcribe: u32,
    pub previous: u32,
    pub no_speech: u32,
    pub no_timestamps: u32,
}

impl SpecialTokens {
    pub fn first_timestamp(&self) -> usize {
        self.no_timestamps as usize + 1
    }

    /// The encoder frame that a token stands for, if it is a timestamp.
    pub fn frame(&self, token: u32) -> Option<usize> {
        (token as usize).checked_sub(self.first_timestamp())
    }
}

impl Deref for Vocabulary {
    type Target = WhisperConfig;

    fn deref(&self) -> &WhisperConfig {
        &self.config
    }
}

impl Vocabulary {
    pub fn load(loader: &Loader) -> Result<Self> {
        let config: WhisperConfig = loader.bundle.model_config()?;
        let SpecialTokens { end, no_speech, no_timestamps, .. } = config.tokens;
        let rows = loader.bundle.table("tokens")?.rows;
        let in_order =
            config.languages.values().chain([&end, &no_speech]).all(|id| *id < no_timestamps);
        ensure!(
            in_order && config.tokens.first_timestamp() < rows,
            "the tokenizer's control tokens don't fit the model's vocabulary of {rows}"
        );
        let mut tokenizer = loader.tokenizer()?;
        tokenizer.set_encode_special_tokens(true);
        Ok(Self { config, tokenizer })
    }

    pub fn language_codes(&self) -> Vec<String> {
        if self.languages.is_empty() {
            return vec!["en".to_owned()];
        }
        self.languages.keys().cloned().collect()
    }

    /// The code of the language that the checkpoint is set to.
    pub fn default_language(&self) -> Option<String> {
        let named = self.config.language.as_deref()?;
        let code = find_language(&primary_language(named), &self.language_codes()).cloned();
        if code.is_none() {
            tracing::warn!("Ignoring the checkpoint's language {named:?}, which has no token");
        }
        code
    }

    /// Large-v3-turbo has the token that asks for a translation, but was trained without it, and
    /// answers in the spoken language. Only its shape tells it and its fine-tunes apart, and a
    /// fine-tune that learned to translate says so in its `task`.
    pub fn translates(&self, decoder_layers: usize) -> bool {
        let is_turbo = (self.mel_bands, decoder_layers) == TURBO_SHAPE;
        self.languages.len() > 1 && (!is_turbo || self.config.task.as_deref() == Some("translate"))
    }

    /// The tokens that ask for a transcript or a translation.
    pub fn task(&self, language: &str, translate: bool) -> Vec<u32> {
        let task = if translate { self.tokens.translate } else { self.tokens.transcribe };
        match self.languages.get(language) {
            Some(&language) => vec![self.tokens.start, language, task],
            None => vec![self.tokens.start],
        }
    }

    /// The tokens that present the prompt and then the keywords as what was said just before the
    /// window. If they are too many, the start of the prompt is dropped, and then the last keywords.
    pub fn earlier_text(
        &self,
        options: &TranscribeOptions,
        keywords: &[String],
        warnings: &Warnings,
    ) -> Result<Vec<u32>> {
        let encode = |text: &str| {
            let encoding = self.tokenizer.encode(format!(" {text}"), false);
            encoding.map(|it| self.only_text(it.get_ids())).map_err(Error::from_boxed)
        };
        let text = options.prompt.as_deref().map(str::trim).filter(|text| !text.is_empty());
        let mut ids = text.map_or(Ok(Vec::new()), encode)?;
        let mut list = Vec::new();
        for (index, keyword) in keywords.iter().enumerate() {
            let mark = if index + 1 < keywords.len() { ',' } else { '.' };
            let item = encode(&format!("{keyword}{mark}"))?;
            if list.len() + item.len() > MAX_PROMPT_TOKENS {
                let count = keywords.len() - index;
                let topic = format!(
                    "Ignoring {count} of the keywords: Whisper's prompt holds only the first {index}"
                );
                warnings.add_first(WarningKind::IgnoredInput, &topic, keyword);
                break;
            }
            list.extend(item);
        }
        ids.extend(list);
        if ids.is_empty() {
            return Ok(ids);
        }
        Ok([&[self.tokens.previous], &ids[ids.len().saturating_sub(MAX_PROMPT_TOKENS)..]].concat())
    }

    /// The text among `tokens`. A character whose bytes are incomplete becomes U+FFFD.
    pub fn text(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(&self.only_text(tokens), false).map_err(Error::from_boxed)
    }

    fn only_text(&self, tokens: &[u32]) -> Vec<u32> {
        tokens.iter().copied().filter(|token| *token < self.tokens.end).collect()
    }
}
