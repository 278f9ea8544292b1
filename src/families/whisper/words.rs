//! Word timestamps: the text is fed back without timestamps, and its attention is aligned.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use ndarray::{Array2, Array4, Axis, s};

use super::segments::Span;
use super::vocabulary::Vocabulary;
use super::{FRAME_SECONDS, Whisper, WhisperSequence, align};
use crate::error::reject;
use crate::runtime::Embeddings;
use crate::text::{Segment, Word};

/// Languages written without spaces, where each whole token counts as a word.
const UNSPACED: [&str; 6] = ["zh", "ja", "th", "lo", "my", "yue"];
/// A word's span takes in the pause before it. One longer than this is cut from the front.
const LONGEST_WORD_SECONDS: f64 = 1.4;

impl Whisper {
    /// Gives each segment its words; `segments` has one entry for each of `spans`.
    pub(super) fn time_words(
        &mut self,
        slot: usize,
        window: &WhisperSequence,
        spans: &[Span],
        segments: &mut [Segment],
    ) -> Result<()> {
        let text: Vec<u32> = spans.iter().flat_map(|span| span.tokens.iter().copied()).collect();
        let starts = align::start_frames(&self.attention_over(slot, window, &text)?);
        let seconds = |token: usize| starts.get(token).map_or(0.0, |&at| at as f64 * FRAME_SECONDS);
        let spaced = window.options.translate || !UNSPACED.contains(&window.language.as_str());

        let mut first = 0;
        for (span, segment) in spans.iter().zip(segments) {
            for (text, tokens) in split_words(&self.vocabulary, &span.tokens, spaced)? {
                let end = seconds(first + tokens.end);
                let start = seconds(first + tokens.start).max(end - LONGEST_WORD_SECONDS);
                segment.words.push(Word { start, end, text });
            }
            first += span.tokens.len();
            if let [opening, ..] = segment.words.as_mut_slice() {
                // The model's own timestamp marks the end of a pause better than attention does.
                if segment.start < opening.end {
                    opening.start = opening.start.max(segment.start);
                }
                segment.start = opening.start;
            }
            segment.end = segment.words.last().map_or(segment.end, |word| word.end);
        }
        Ok(())
    }

    /// Each alignment head's weights `[text + 1, frames]`. Row `i` is from the position that
    /// predicts token `i`, and the last is from the one that predicts the end.
    fn attention_over(
        &mut self,
        slot: usize,
        window: &WhisperSequence,
        text: &[u32],
    ) -> Result<Vec<Array2<f32>>> {
        let ids = [&window.task[..], &[self.vocabulary.tokens.no_timestamps], text].concat();
        if ids.len() > self.decoder.capacity() {
            reject!(
                InvalidInput,
                "word timestamps need {} positions: raise `max_seq_len`",
                ids.len()
            );
        }
        let heads = &self.vocabulary.alignment_heads;
        let layers: BTreeSet<usize> = heads.iter().map(|(layer, _)| *layer).collect();
        let names: Vec<String> = layers.iter().map(|layer| format!("alignment.{layer}")).collect();

        self.decoder.rewind(slot, 0);
        let embeddings = self.embed(slot, &ids)?;
        let fetch: Vec<&str> = names.iter().map(String::as_str).collect();
        let mut weights = vec![Array2::zeros((0, window.frames)); heads.len()];
        let prompt = [Embeddings::Host(&embeddings)];
        for mut outputs in self.decoder.prefill_fetching(slot, &prompt, &fetch)? {
            for (layer, name) in layers.iter().zip(&names) {
                let all: Array4<f32> = outputs.floats(name)?;
                for ((_, head), rows) in
                    heads.iter().zip(&mut weights).filter(|(h, _)| h.0 == *layer)
                {
                    rows.append(Axis(0), all.slice(s![0, *head, .., ..window.frames]))?;
                }
            }
        }
        Ok(weights.into_iter().map(|rows| rows.slice_move(s![window.task.len().., ..])).collect())
    }
}

/// Each word with its punctuation, and the tokens in which it is pronounced.
fn split_words(
    vocabulary: &Vocabulary,
    tokens: &[u32],
    spaced: bool,
) -> Result<Vec<(String, Range<usize>)>> {
    let mut words: Vec<(String, Range<usize>)> = Vec::new();
    let mut start = 0;
    for end in 1..=tokens.len() {
        let piece = vocabulary.text(&tokens[start..end])?;
        // A character's bytes may be spread over several tokens.
        if piece.ends_with(char::REPLACEMENT_CHARACTER) && end < tokens.len() {
            continue;
        }
        let spoken = piece.chars().any(char::is_alphanumeric);
        match words.last_mut() {
            Some((word, range)) if !piece.starts_with(' ') && (spaced || !spoken) => {
                word.push_str(&piece);
                range.end = if spoken { end } else { range.end };
            }
            _ => words.push((piece.trim_start().to_owned(), start..end)),
        }
        start = end;
    }
    words.iter_mut().for_each(|(word, _)| word.retain(|c| c != char::REPLACEMENT_CHARACTER));
    words.retain(|(word, _)| !word.trim().is_empty());
    Ok(words)
}
