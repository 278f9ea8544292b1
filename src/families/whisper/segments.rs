//! Cuts a window's tokens at their timestamps, and finds where the next window should begin.

use std::ops::Range;

use anyhow::Result;

use super::attempt::{Decoded, FinishReason};
use super::vocabulary::{FRAME_SECONDS, Vocabulary};
use crate::options::TranscribeOptions;
use crate::text::Segment;

/// A model that ends this long before the end of detected speech has skipped some: 3 s.
const SKIPPED_FRAMES: usize = 150;

/// Text tokens, and the encoder frames that they were spoken in.
#[derive(Debug, PartialEq)]
pub struct TokenSpan {
    pub tokens: Vec<u32>,
    /// One for each of `tokens`.
    pub probabilities: Vec<f32>,
    pub frames: Range<usize>,
}

impl TokenSpan {
    fn new(drawn: Vec<(u32, f32)>, frames: Range<usize>) -> Self {
        let (tokens, probabilities) = drawn.into_iter().unzip();
        Self { tokens, probabilities, frames }
    }
}

pub struct Segmentation {
    decoded: Decoded,
    pub spans: Vec<TokenSpan>,
    /// Where the next window should begin, if the model left some of this one out.
    pub resume_frame: Option<usize>,
    pub cut_short: bool,
}

/// `frames` is the length of the window's audio, in encoder frames.
pub fn cut(
    vocabulary: &Vocabulary,
    decoded: Decoded,
    frames: usize,
    options: &TranscribeOptions,
) -> Segmentation {
    let (mut spans, mut open, mut start) = (Vec::new(), Vec::new(), 0);
    let (ending, mut just_closed) = (decoded.ending, false);
    // A loop that only the limit ended is left out, as if the limit had come where it began.
    let stuck_at = decoded.loop_start.filter(|_| ending == FinishReason::TrainedLimit);
    let tokens = &decoded.tokens[..stuck_at.unwrap_or(decoded.tokens.len())];
    for (&token, log_probability) in tokens.iter().zip(&decoded.log_probabilities) {
        let frame = vocabulary.tokens.frame(token).map(|frame| frame.min(frames));
        just_closed = frame.is_some() && !open.is_empty();
        match frame {
            None => open.push((token, log_probability.exp())),
            Some(frame) => {
                if just_closed {
                    spans.push(TokenSpan::new(std::mem::take(&mut open), start..frame));
                }
                start = frame;
            }
        }
    }

    // A segment left open means that the model ran out of window or tokens: what follows the last
    // closed one is decoded again. Only when that would make no progress is the open text kept.
    let closed_at = spans.last().map(|span| span.frames.end).filter(|end| *end > 0);
    let resume_frame = closed_at.filter(|&end| match ending {
        FinishReason::EndToken if just_closed => !options.no_vad && end + SKIPPED_FRAMES < frames,
        FinishReason::EndToken | FinishReason::TrainedLimit => end < frames,
        FinishReason::MaxTokens => false,
    });
    if resume_frame.is_none() && !open.is_empty() {
        spans.push(TokenSpan::new(open, start..frames));
    }
    Segmentation {
        decoded,
        spans,
        resume_frame,
        cut_short: ending != FinishReason::EndToken && resume_frame.is_none(),
    }
}

impl Segmentation {
    /// One segment for each span.
    pub fn to_segments(&self, vocabulary: &Vocabulary) -> Result<Vec<Segment>> {
        let segment = |span: &TokenSpan| {
            let text = vocabulary.text(&span.tokens)?.replace(char::REPLACEMENT_CHARACTER, "");
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            let seconds = |frame: usize| frame as f64 * FRAME_SECONDS;
            Ok(Segment {
                tokens: span.tokens.clone(),
                temperature: self.decoded.temperature,
                avg_logprob: self.decoded.mean_log_probability(),
                compression_ratio: self.decoded.compression_ratio,
                no_speech_prob: self.decoded.no_speech_probability,
                ..Segment::new(seconds(span.frames.start), seconds(span.frames.end), text)
            })
        };
        self.spans.iter().map(segment).collect()
    }
}
