//! The checkpoint's token ids, and the prompts that are made of them.

use std::ops::Range;

use anyhow::{Context, Error, Result};
use serde::Deserialize;
use tokenizers::Tokenizer;

use super::spelling;
use crate::plan::Task;

const AROUND_AUDIO: [&str; 2] =
    ["<|user|><|begin_of_audio|>", "<|end_of_audio|>Please transcribe this audio.<|assistant|>"];
/// Before the voice, between it and the text, and after the text. A tokenizer may hold each marker
/// as one token or spell it out.
const AROUND_SPEECH: [&str; 3] = [
    "<|user|>Given the reference audio, synthesize speech for the following text in the same \
     voice.<|start_global_token|>",
    "<|end_global_token|><|start_content|>",
    "<|end_content|><|assistant|>",
];

#[derive(Deserialize)]
pub struct TokenConfig {
    text: HeadVocabulary,
    speech: HeadVocabulary,
    /// The id of each of the codec's global tokens.
    global: IdRanges,
}

/// The tokens that an output head can emit, one for each of its rows.
#[derive(Deserialize)]
pub struct HeadVocabulary {
    pub ids: IdRanges,
    /// The ids that end an answer.
    pub stops: Vec<u32>,
}

/// A list of ids, kept as the few ranges that it is made of.
#[derive(Deserialize)]
pub struct IdRanges(Vec<Range<u32>>);

impl IdRanges {
    pub fn get(&self, index: usize) -> Option<u32> {
        let (start, run) = self.runs().find(|(start, run)| index < start + run.len())?;
        Some(run.start + (index - start) as u32)
    }

    pub fn index_of(&self, id: u32) -> Option<usize> {
        let (start, run) = self.runs().find(|(_, run)| run.contains(&id))?;
        Some(start + (id - run.start) as usize)
    }

    /// Each range, with the index of its first id in the whole list.
    fn runs(&self) -> impl Iterator<Item = (usize, &Range<u32>)> {
        self.0.iter().scan(0, |end, run| Some((std::mem::replace(end, *end + run.len()), run)))
    }
}

pub struct Vocabulary {
    config: TokenConfig,
    tokenizer: Tokenizer,
    /// The tokens before and after the audio's embeddings.
    pub around_audio: [Vec<u32>; 2],
    around_speech: [Vec<u32>; 3],
    voice_length: usize,
}

impl Vocabulary {
    pub fn new(config: TokenConfig, mut tokenizer: Tokenizer, voice_length: usize) -> Result<Self> {
        let [before, after] = AROUND_AUDIO.map(|text| encode(&tokenizer, text));
        let [opening, between, closing] = AROUND_SPEECH.map(|text| encode(&tokenizer, text));
        // All further text comes from users, and must never be read as control tokens.
        tokenizer.set_encode_special_tokens(true);
        let (around_audio, around_speech) = ([before?, after?], [opening?, between?, closing?]);
        Ok(Self { config, tokenizer, around_audio, around_speech, voice_length })
    }

    pub fn rows(&self, task: Task) -> &HeadVocabulary {
        if task == Task::Speak { &self.config.speech } else { &self.config.text }
    }

    /// How many tokens a transcription prompt has apart from its audio.
    pub fn transcription_overhead(&self) -> usize {
        self.around_audio.iter().map(Vec::len).sum()
    }

    /// How many tokens a speech prompt has apart from its text.
    pub fn speech_overhead(&self) -> usize {
        self.voice_length + self.around_speech.iter().map(Vec::len).sum::<usize>()
    }

    /// The prompt to speak `text` in the voice that these global tokens describe.
    pub fn speech_prompt(&self, voice: &[i32], text: &str) -> Result<Vec<u32>> {
        let id = |&code: &i32| self.config.global.get(usize::try_from(code).ok()?);
        let voice: Option<Vec<u32>> = voice.iter().map(id).collect();
        let voice = voice.context("the voice has a token that the model lacks")?;
        let [opening, between, closing] = &self.around_speech;
        Ok([opening.as_slice(), &voice, between, &self.content(text)?, closing].concat())
    }

    /// The tokens of a text that is to be spoken.
    pub fn content(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for unit in spelling::units(text) {
            ids.extend(encode(&self.tokenizer, &unit)?);
        }
        Ok(ids)
    }

    /// A transcript. A character whose bytes are incomplete becomes U+FFFD.
    pub fn text(&self, tokens: &[u32]) -> Result<String> {
        Ok(self.tokenizer.decode(tokens, true).map_err(Error::from_boxed)?.trim().to_owned())
    }
}

fn encode(tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
    Ok(tokenizer.encode_fast(text, false).map_err(Error::from_boxed)?.get_ids().to_vec())
}
