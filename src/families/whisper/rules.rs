//! Which tokens may come next: text runs between pairs of timestamps that never go back.

use voxlet_numerics::sampler::{log_sum_exp, maximum};

use super::scores::{BANNED, Scores};
use super::vocabulary::WhisperConfig;

/// The first timestamp is at most one second in.
const LATEST_OPENING_FRAME: usize = 50;
/// Detected speech that runs on for this long holds a word: 0.3 s.
const WORD_FRAMES: usize = 15;

/// Bans every token that can't follow `drawn`.
pub fn apply(config: &WhisperConfig, drawn: &[u32], scores: &mut Scores) {
    let (controls, end) = (config.tokens, scores.text_logits());
    let first_timestamp = end + controls.first_timestamp() - controls.end as usize;
    let (others, timestamps) = scores.logits.split_at_mut(first_timestamp);
    others[end + 1..].fill(BANNED);

    let Some((&last, earlier)) = drawn.split_last() else {
        others.fill(BANNED);
        timestamps.iter_mut().skip(LATEST_OPENING_FRAME + 1).for_each(|logit| *logit = BANNED);
        return;
    };
    let after_text = earlier.last().is_some_and(|&token| controls.frame(token).is_none());
    let latest = drawn.iter().rev().find_map(|&token| controls.frame(token)).unwrap_or(0);
    let too_early = match controls.frame(last) {
        // A segment has closed: the next may open at the same time, or the window ends.
        Some(_) if after_text => {
            others[..end].fill(BANNED);
            latest
        }
        // A segment has opened: text follows.
        Some(_) => timestamps.len(),
        // Inside a segment: it must close later than it opened.
        None => latest + 1,
    };
    timestamps.iter_mut().take(too_early).for_each(|logit| *logit = BANNED);

    // Probability is spread over neighbouring timestamps, so their sum competes with the best other
    // token.
    if log_sum_exp(timestamps) > maximum(others) {
        others.fill(BANNED);
    }
}

/// Whether a segment has just opened, after another, with detected speech still to come.
///
/// An end token there is the model's way to say that the window cut the segment off. A window that
/// ends in a pause cuts nothing off, so text must follow. Decoding the rest as a new window would
/// cost another encoder pass, and lose the earlier text as context.
pub fn expects_text(config: &WhisperConfig, drawn: &[u32], speech_frames: usize) -> bool {
    let [.., closing, opening] = *drawn else { return false };
    let opened_at = config.tokens.frame(closing).and(config.tokens.frame(opening));
    opened_at.is_some_and(|frame| frame + WORD_FRAMES < speech_frames)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::families::whisper::vocabulary::SpecialTokens;

    /// Tokens 0-3 are text (1 suppressed), 4 ends, 5-6 are controls, and 7-10 are timestamps.
    fn config() -> WhisperConfig {
        let tokens = SpecialTokens {
            end: 4,
            start: 5,
            translate: 5,
            transcribe: 5,
            previous: 5,
            no_speech: 5,
            no_timestamps: 6,
        };
        let (languages, alignment_heads) = Default::default();
        WhisperConfig {
            mel_bands: 80,
            frames: 3,
            languages,
            language: None,
            task: None,
            tokens,
            suppress: vec![1],
            tail: 7,
            alignment_heads,
        }
    }

    fn allowed(drawn: &[u32], timestamp_logit: f32) -> Vec<usize> {
        let logits = [[0.0; 7].as_slice(), &[timestamp_logit; 4]].concat();
        let mut scores = Scores::of_every_token(&config(), logits);
        apply(&config(), drawn, &mut scores);
        (0..scores.logits.len()).filter(|&token| scores.logits[token].is_finite()).collect()
    }

    #[test]
    fn timestamps_come_in_rising_pairs() {
        assert_eq!(allowed(&[], -9.0), [7, 8, 9, 10]);
        assert_eq!(allowed(&[7], -9.0), [0, 2, 3, 4]);
        assert_eq!(allowed(&[8, 2], -9.0), [0, 2, 3, 4, 9, 10]);
        assert_eq!(allowed(&[7, 2, 9], -9.0), [4, 9, 10]);
        assert_eq!(allowed(&[7, 2, 9, 9], -9.0), [0, 2, 3, 4]);
    }

    #[test]
    fn only_a_later_segment_that_opens_in_speech_owes_text() {
        assert!(expects_text(&config(), &[7, 2, 9, 9], 100));
        assert!(!expects_text(&config(), &[7, 2, 9, 9], 10));
        for drawn in [&[7][..], &[7, 2, 9], &[7, 2, 9, 9, 2]] {
            assert!(!expects_text(&config(), drawn, 100), "{drawn:?}");
        }
    }

    #[test]
    fn timestamps_that_together_beat_the_best_text_token_win() {
        assert_eq!(allowed(&[7, 2], -0.5), [8, 9, 10]);
    }
}
