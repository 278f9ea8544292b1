//! A window that is being decoded: one walk through it, and with keywords a second.

use std::rc::Rc;

use anyhow::Result;

use super::keywords::KeywordTree;
use super::search::{Search, Steering, TimedToken};
use super::segments::segments;
use super::words::{SpokenWord, first_guess, words};
use crate::families::respelling::{DecodedWord, respellings};
use crate::families::{ASR_SAMPLE_RATE, TranscribeJob, WindowTranscript};
use crate::options::TranscribeOptions;

/// A word may go on for this many samples after its detection ends: 0.3 s.
const AFTER_SPEECH: usize = 4800;

pub struct ParakeetSequence {
    pub search: Search,
    /// The walk with keywords until it begins, and then the plain one.
    other: Option<Search>,
    is_hinted: bool,
    seconds: f64,
    /// The second by which speech is over, or is cut off.
    speech_end: f64,
    options: TranscribeOptions,
}

impl ParakeetSequence {
    pub fn new(
        job: &TranscribeJob,
        frames: usize,
        steering: Steering,
        keywords: Rc<KeywordTree>,
    ) -> Self {
        let search = |steering| Search::new(frames, &job.options.decoding, steering);
        let seconds = |samples: usize| samples as f64 / f64::from(ASR_SAMPLE_RATE);
        Self {
            search: search(steering),
            other: (!keywords.is_empty()).then(|| search(Steering::Towards(keywords))),
            is_hinted: false,
            seconds: seconds(job.sample_count),
            speech_end: seconds(
                job.speech
                    .last()
                    .map_or(usize::MAX, |it| it.end + AFTER_SPEECH)
                    .min(job.sample_count),
            ),
            options: job.options.clone(),
        }
    }

    /// Begins the walk with keywords, and says whether it was still to be made.
    pub fn begin_hinted(&mut self) -> bool {
        let Some(hinted) = self.other.as_mut().filter(|_| !self.is_hinted) else { return false };
        std::mem::swap(&mut self.search, hinted);
        self.is_hinted = true;
        true
    }

    /// The text, once every walk has ended. `spell` gives a token's piece of it.
    pub fn transcript(&self, spell: impl Fn(u32) -> Option<String>) -> Result<WindowTranscript> {
        let language = self.options.language.as_deref();
        let words_of = |tokens: &[TimedToken]| words(tokens, &spell, self.seconds, language);
        let plain = self.other.as_ref().unwrap_or(&self.search);
        let mut tokens = plain.tokens.clone();
        if let Some(guess) = first_guess(&words_of(&tokens), &tokens, self.speech_end) {
            tokens.truncate(guess);
        }
        if self.is_hinted {
            let hinted = &self.search.tokens;
            let [plain_words, hinted_words] = [&tokens, hinted].map(|it| decoded(words_of(it)));
            let found = respellings(&plain_words, &hinted_words, &self.options.keywords);
            for found in found.into_iter().rev() {
                let new = in_place_of(&tokens[found.plain.clone()], &hinted[found.hinted]);
                tokens.splice(found.plain, new);
            }
        }
        let words = words_of(&tokens);
        let mut segments = segments(&words, &tokens)?;
        segments.iter_mut().for_each(|segment| segment.temperature = plain.temperature());
        let cut_short = plain.is_cut_short();
        Ok(WindowTranscript { segments, cut_short, ..WindowTranscript::default() })
    }
}

fn decoded(words: Vec<SpokenWord>) -> Vec<DecodedWord> {
    let decoded = |SpokenWord { word, tokens, .. }| DecodedWord {
        text: word.text,
        tokens,
        probability: word.probability,
    };
    words.into_iter().map(decoded).collect()
}

/// The `new` tokens with the time and the mean score of the `old` ones, so that no keyword sways
/// whether the window is heard again.
fn in_place_of(old: &[TimedToken], new: &[TimedToken]) -> Vec<TimedToken> {
    let (start, last) = (old[0].frame, old[old.len() - 1]);
    let frame = |at: usize| start + (last.frame + last.duration - start) * at / new.len();
    let log_probability = old.iter().map(|it| it.log_probability).sum::<f32>() / old.len() as f32;
    let moved = |(at, token): (usize, &TimedToken)| TimedToken {
        id: token.id,
        frame: frame(at),
        duration: frame(at + 1) - frame(at),
        log_probability,
    };
    new.iter().enumerate().map(moved).collect()
}
