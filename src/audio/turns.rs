//! Cutting a live 16 kHz stream into a speaker's turns.

use std::time::Duration;

use anyhow::Result;

use super::detect::{DETECTOR_STEP, FRAME};
use super::speech_window::SpeechWindow;
use super::windows::{WindowCutter, frames};

/// The most silence that is kept before a turn. After a long pause it is less, as in a file.
const LEAD: usize = frames(800);
/// The silence that is kept after it. A turn's audio is complete once its pause is this long, so the
/// model can start on it while the rest of the pause goes by.
const TAIL: usize = frames(100);
/// A shorter window is the last breath of a word that a commit cut through: 0.25 s.
const SHORTEST_WINDOW: usize = 4000;

/// Times are samples from the start of the stream.
#[derive(Debug, PartialEq)]
pub enum TurnCut {
    Began(u64),
    /// A window of a turn that goes on.
    Part(SpeechWindow),
    /// The turn's last windows, and the time at which it was found to be over.
    Ended(Vec<SpeechWindow>, u64),
}

/// The cuts depend only on the samples, and not on how they arrive. It holds at most one window.
pub struct TurnCutter {
    windows: WindowCutter,
    /// Less than one step of the detector.
    unheard: Vec<f32>,
    /// The frames of silence that end a turn, or `None` if only a commit does.
    silence: Option<usize>,
    in_turn: bool,
}

impl TurnCutter {
    pub fn new(windows: WindowCutter, silence: Option<Duration>) -> Self {
        let mut cutter = Self { windows, unheard: Vec::new(), silence: None, in_turn: false };
        cutter.set_silence(silence);
        cutter
    }

    pub fn set_silence(&mut self, silence: Option<Duration>) {
        self.silence = silence.map(|length| frames(length.as_millis() as usize).max(TAIL));
    }

    pub fn set_threshold(&mut self, threshold: f32) {
        self.windows.set_threshold(threshold);
    }

    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<TurnCut>> {
        let mut unheard = std::mem::take(&mut self.unheard);
        unheard.extend(samples);
        let (steps, rest) = unheard.as_chunks::<DETECTOR_STEP>();
        self.unheard = rest.to_vec();
        let mut cuts = Vec::new();
        for step in steps {
            self.hear(step, &mut cuts)?;
        }
        Ok(cuts)
    }

    /// Ends the turn now. If none is open, the result is empty, unless it must be answered.
    pub fn commit(&mut self, must_answer: bool) -> Result<Vec<TurnCut>> {
        let (rest, mut cuts) = (std::mem::take(&mut self.unheard), Vec::new());
        self.hear(&rest, &mut cuts)?;
        if self.in_turn || must_answer {
            cuts.push(self.end());
        }
        // The last frame may be short, and no other can follow such a one.
        self.windows.keep_last(0);
        Ok(cuts)
    }

    /// The samples that have been heard.
    pub fn position(&self) -> u64 {
        self.windows.offset()
    }

    /// Whether some speech has not been given out in a window.
    pub fn holds_speech(&self) -> bool {
        self.windows.first_speech().is_some()
    }

    /// Where the turn's speech stopped, if [`Self::peek`] will stay the same unless it resumes.
    pub fn paused_at(&self) -> Option<u64> {
        let pause = self.windows.pause();
        (pause >= TAIL && self.holds_speech()).then(|| self.position() - (pause * FRAME) as u64)
    }

    /// The windows that ending the turn now would give.
    pub fn peek(&self) -> Vec<SpeechWindow> {
        speech_of(&mut self.windows.copy_held())
    }

    fn hear(&mut self, step: &[f32], cuts: &mut Vec<TurnCut>) -> Result<()> {
        for window in self.windows.hear(step)? {
            // Someone who never pauses gets a turn for each full window.
            if self.silence.is_some() && self.holds_speech() {
                let end = window.offset_of(window.samples.len());
                cuts.push(TurnCut::Ended(vec![window], end));
                self.in_turn = false;
            } else {
                cuts.push(TurnCut::Part(window));
            }
        }
        if !self.in_turn {
            let Some(onset) = self.windows.first_speech() else {
                self.windows.keep_last(LEAD);
                return Ok(());
            };
            cuts.push(TurnCut::Began(onset));
            self.in_turn = true;
        }
        if self.silence.is_some_and(|silence| self.windows.pause() >= silence) {
            cuts.push(self.end());
        }
        Ok(())
    }

    fn end(&mut self) -> TurnCut {
        self.in_turn = false;
        TurnCut::Ended(speech_of(&mut self.windows), self.position())
    }
}

/// Takes the speech that is held, and leaves the silence after its tail.
fn speech_of(held: &mut WindowCutter) -> Vec<SpeechWindow> {
    let mut windows = held.take_all_but(held.held_pause().saturating_sub(TAIL));
    windows.retain(|window| window.samples.len() >= SHORTEST_WINDOW);
    windows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audio::{Pause, SpeechDetector};

    /// Takes every frame that doesn't start with a zero for speech.
    struct NonZero;

    impl SpeechDetector for NonZero {
        fn detect(&mut self, samples: &[f32]) -> Result<Vec<bool>> {
            Ok(samples.chunks(FRAME).map(|frame| frame[0] != 0.0).collect())
        }

        fn lag(&self) -> usize {
            0
        }
    }

    /// Silence and speech in turn, each for so many frames.
    fn signal(lengths: &[usize]) -> Vec<f32> {
        let run = |(index, length): (usize, &usize)| vec![(index % 2) as f32; length * FRAME];
        lengths.iter().enumerate().flat_map(run).collect()
    }

    /// Its windows hold 500 frames, and a silence of 512 ms is 32.
    fn cutter(silence: Option<u64>) -> TurnCutter {
        let windows = WindowCutter::new(500 * FRAME, Box::new(NonZero), Pause::Break);
        TurnCutter::new(windows, silence.map(Duration::from_millis))
    }

    /// In frames.
    fn outline(cuts: &[TurnCut]) -> String {
        let frame = |sample| sample / FRAME as u64;
        let span = |it: &SpeechWindow| frame(it.start)..frame(it.offset_of(it.samples.len()));
        let words = cuts.iter().map(|cut| match cut {
            TurnCut::Began(at) => format!("began {}", frame(*at)),
            TurnCut::Part(window) => format!("part {:?}", span(window)),
            TurnCut::Ended(windows, at) => {
                format!("{:?} ended {}", Vec::from_iter(windows.iter().map(span)), frame(*at))
            }
        });
        Vec::from_iter(words).join(", ")
    }

    #[test]
    fn a_long_enough_pause_ends_a_turn_however_the_samples_arrive() {
        let samples = signal(&[200, 40, 30, 40, 40, 20, 32]);
        for size in [1, 700, usize::MAX] {
            let mut turns = cutter(Some(512));
            let cuts = Vec::from_iter(samples.chunks(size).flat_map(|it| turns.push(it).unwrap()));
            let expected = "began 200, [182..316] ended 342, began 350, [316..376] ended 402";
            assert_eq!(outline(&cuts), expected);
            assert_eq!(turns.commit(false).unwrap(), []);
        }
    }

    #[test]
    fn a_turn_is_known_as_soon_as_its_pause_begins() {
        for silence in [Some(5000), None] {
            let mut turns = cutter(silence);
            turns.push(&signal(&[10, 40, TAIL - 2])).unwrap();
            assert_eq!(turns.paused_at(), None);
            turns.push(&signal(&[2])).unwrap();
            let early = turns.peek();
            turns.push(&vec![0.0; 200 * FRAME + 7]).unwrap();
            assert_eq!(turns.paused_at(), Some(50 * FRAME as u64));
            assert_eq!(turns.commit(false).unwrap(), [TurnCut::Ended(early, 256 * 256 + 7)]);
        }
    }

    #[test]
    fn endless_speech_comes_out_whole_a_window_at_a_time() {
        let cuts = |silence| {
            let mut turns = cutter(silence);
            let mut cuts = turns.push(&signal(&[0, 1100])).unwrap();
            cuts.extend(turns.commit(true).unwrap());
            outline(&cuts)
        };
        assert_eq!(cuts(None), "began 0, part 0..500, part 500..1000, [1000..1100] ended 1100");
        assert_eq!(
            cuts(Some(512)),
            "began 0, [0..500] ended 500, began 500, [500..1000] ended 1000, began 1000, \
             [1000..1100] ended 1100"
        );
    }

    #[test]
    fn a_commit_of_silence_is_answered_with_no_window() {
        let mut turns = cutter(None);
        assert_eq!(turns.push(&signal(&[100])).unwrap(), []);
        assert_eq!(outline(&turns.commit(true).unwrap()), "[] ended 100");
    }
}
