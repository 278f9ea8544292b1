//! Speech detection with Silero VAD, a small recurrent network that tells speech from music.

mod graph;
mod spectra;

use std::sync::Arc;

use anyhow::{Context, Result};

use self::spectra::{FRAMES, Spectra, WIDTH};
use crate::audio::{AutoGain, DETECTOR_FRAME, DETECTOR_STEP, Earshot, SpeechDetector};
use crate::load::Loader;
use crate::runtime::SharedGraph;

/// The network's input for one step.
const ROW: usize = FRAMES * WIDTH;
/// The shape of each half of the LSTM's state.
const STATE: [usize; 3] = [1, 1, 128];

/// Speech starts above the first probability and ends below the second. Silero's own code ends it
/// at 0.35, which breaks up distant speech.
const STARTS: f32 = 0.5;
const ENDS: f32 = 0.25;
/// A click or a note can pass for speech, but for fewer steps than this.
const SHORTEST_SPEECH: usize = 3;
/// Music can hover just above `STARTS`, so the scores must pass that by this much in all.
const EVIDENCE: f32 = 0.3;
/// About 0.2 s.
const LAG: usize = 7 * DETECTOR_STEP;
/// The gain rises by up to 5 dB a second. A faster one fills the gaps between words with their echo.
const PEAK_DECAY: f32 = 0.99;

/// After some noise, the network can take a distant voice for more of it, and stay deaf to it. So
/// each second without speech is scored again from a blank state. Music gets brief high scores that
/// way, so they count only if their mean is above `SECOND_OPINION`.
const SECOND: usize = 32;
const SECOND_OPINION: f32 = 0.4;

/// Noise dulls it to a short word too, which then scores just above `ENDS`. Once that has lasted for
/// `SHORTEST_SPEECH`, the last `RECENT` steps are scored from a blank state, and count as speech if
/// they give this many times the usual evidence.
const RECENT: usize = 11;
const RETRIED_EVIDENCE: f32 = 1.7;

/// After this many steps of digital silence, about 10 s, the network's state has settled, and more
/// of it is not scored. A gap in a track's timestamps can be hours of it.
const SETTLED: usize = 10 * SECOND;

/// A recogniser's speech detector. Clones share its graph.
#[derive(Clone, Default)]
pub struct Detector(Option<Arc<SharedGraph>>);

impl Detector {
    /// Silero VAD, or earshot for a bundle that has to do without it.
    pub fn open(loader: &Loader) -> Result<Self> {
        let Some(path) = &loader.detector else { return Ok(Self(None)) };
        let open = || loader.ready_graph(graph::as_matmuls(&std::fs::read(path)?)?);
        let graph = open().with_context(|| format!("can't load {}", path.display()))?;
        Ok(Self(Some(Arc::new(graph))))
    }

    /// For one recording.
    pub fn start(&self) -> Box<dyn SpeechDetector> {
        match &self.0 {
            Some(graph) => Box::new(Silero::new(Arc::clone(graph))),
            None => Box::new(Earshot::default()),
        }
    }
}

struct Silero {
    graph: Arc<SharedGraph>,
    gain: AutoGain,
    spectra: Spectra,
    state: LstmState,
    /// The rows of the latest steps, while they hold no speech and make less than a second.
    unvoiced: Vec<f32>,
    /// The rows of the latest block, after those of the `RECENT` steps before it.
    recent: Vec<f32>,
    /// The steps since a score was last below `ENDS`.
    hinted: usize,
    /// The steps that the current speech has lasted, and the sum of their scores above `STARTS`.
    run: usize,
    evidence: f32,
    /// The steps since the last sample that was not zero.
    zero_steps: usize,
    /// It stands for `STARTS`, and the other thresholds follow it.
    starts: f32,
}

struct LstmState {
    hidden: Vec<f32>,
    cell: Vec<f32>,
}

impl LstmState {
    fn blank() -> Self {
        Self { hidden: vec![0.0; STATE[2]], cell: vec![0.0; STATE[2]] }
    }
}

impl Silero {
    fn new(graph: Arc<SharedGraph>) -> Self {
        let (gain, state) = (AutoGain::new(PEAK_DECAY), LstmState::blank());
        let (spectra, unvoiced) = (Spectra::new(), Vec::new());
        let (recent, hinted, run, evidence, zero_steps) = Default::default();
        Self {
            graph,
            gain,
            spectra,
            state,
            unvoiced,
            recent,
            hinted,
            run,
            evidence,
            zero_steps,
            starts: STARTS,
        }
    }

    /// The network's input, `[steps, ROW]`.
    fn rows(&mut self, samples: &[f32]) -> Result<Vec<f32>> {
        let mut rows = Vec::with_capacity(samples.len() / DETECTOR_STEP * ROW);
        for step in samples.as_chunks().0 {
            self.spectra.push(step, self.gain.next(step), &mut rows)?;
        }
        Ok(rows)
    }

    /// The probability of speech in each row, and the state after the last.
    fn infer(&self, rows: &[f32], state: &LstmState) -> Result<(Vec<f32>, LstmState)> {
        let inputs = [
            ("spectra", &[rows.len() / WIDTH, WIDTH][..], rows),
            ("h", &STATE, &state.hidden),
            ("c", &STATE, &state.cell),
        ];
        let [probabilities, hidden, cell] =
            self.graph.run(&inputs, ["speech_probs", "hn", "cn"])?;
        Ok((probabilities, LstmState { hidden, cell }))
    }

    /// Passes over steps of digital silence, and leaves all but the network as scoring them would.
    fn skip(&mut self, steps: usize) -> Vec<f32> {
        self.gain.fade(steps * DETECTOR_STEP);
        let rows = self.unvoiced.len() / ROW + steps;
        self.unvoiced.resize(if rows < SECOND { rows * ROW } else { 0 }, 0.0);
        vec![0.0; steps]
    }

    /// The probability of speech in each step of the next block.
    fn score(&mut self, block: &[f32]) -> Result<Vec<f32>> {
        let steps = block.len() / DETECTOR_STEP;
        let is_zero = block.iter().all(|sample| *sample == 0.0);
        self.zero_steps = if is_zero { self.zero_steps + steps } else { 0 };
        if self.zero_steps > SETTLED {
            return Ok(self.skip(steps));
        }
        let rows = self.rows(block)?;
        self.recent.drain(..self.recent.len().saturating_sub(RECENT * ROW));
        self.recent.extend(&rows);
        let mut probabilities;
        (probabilities, self.state) = self.infer(&rows, &self.state)?;
        if self.run > 0 || probabilities.iter().any(|probability| *probability >= self.starts) {
            self.unvoiced.clear();
            return Ok(probabilities);
        }
        self.unvoiced.extend(rows);
        if self.unvoiced.len() >= SECOND * ROW {
            let (mut again, state) = self.infer(&self.unvoiced, &LstmState::blank())?;
            self.unvoiced.clear();
            if again.iter().sum::<f32>() > SECOND_OPINION * again.len() as f32 {
                probabilities = again.split_off(again.len() - probabilities.len());
                self.state = state;
            }
        }
        Ok(probabilities)
    }

    /// How far a score passes the threshold, on the scale that `EVIDENCE` has.
    fn evidence_in(&self, probability: f32) -> f32 {
        (probability - self.starts).max(0.0) * (1.0 - STARTS)
            / (1.0 - self.starts).max(f32::EPSILON)
    }

    fn is_speech(&self) -> bool {
        self.run >= SHORTEST_SPEECH && self.evidence >= EVIDENCE
    }

    /// Scores again the steps up to the one that has `later` steps of its block after it.
    fn retry(&mut self, later: usize) -> Result<()> {
        let end = self.recent.len() - later * ROW;
        let rows = &self.recent[end.saturating_sub(RECENT * ROW)..end];
        let (scores, _) = self.infer(rows, &LstmState::blank())?;
        let evidence =
            scores.iter().rev().take(SHORTEST_SPEECH).map(|it| self.evidence_in(*it)).sum();
        if evidence >= RETRIED_EVIDENCE * EVIDENCE {
            (self.run, self.evidence) = (self.hinted, evidence);
        }
        Ok(())
    }
}

impl SpeechDetector for Silero {
    fn detect(&mut self, samples: &[f32]) -> Result<Vec<bool>> {
        let (mut verdicts, ends) = (Vec::new(), self.starts * ENDS / STARTS);
        let scores = self.score(samples)?;
        for (&probability, later) in scores.iter().zip((0..scores.len()).rev()) {
            self.hinted = if probability > ends { self.hinted + 1 } else { 0 };
            let threshold = if self.run == 0 { self.starts } else { ends };
            (self.run, self.evidence) = if probability >= threshold {
                (self.run + 1, self.evidence + self.evidence_in(probability))
            } else {
                (0, 0.0)
            };
            if !self.is_speech() && (SHORTEST_SPEECH..RECENT).contains(&self.hinted) {
                self.retry(later)?;
            }
            verdicts.extend([self.is_speech(); DETECTOR_STEP / DETECTOR_FRAME]);
        }
        Ok(verdicts)
    }

    fn lag(&self) -> usize {
        LAG
    }

    fn set_threshold(&mut self, threshold: f32) {
        self.starts = threshold;
    }
}

#[cfg(test)]
mod tests {
    use ndarray::arr1;

    use super::*;
    use crate::audio::{Channels, Clip};
    use crate::testing::{self, Tolerance, assert_close};

    #[test]
    fn the_rebuilt_network_scores_as_the_published_one() {
        let loader = testing::loader(testing::random("whisper"), &testing::cpu_config());
        let mut silero = Silero::new(Detector::open(&loader).unwrap().0.unwrap());
        let published = std::fs::read(loader.detector.as_ref().unwrap()).unwrap();
        let published = loader.ready_graph(published).unwrap();

        // The gain is high enough to clip.
        let (clip, gain) = (Clip::decode(testing::sample().0, Channels::First, 30.0).unwrap(), 8.0);
        let samples = [vec![0.0; 64 + 8 * DETECTOR_STEP], clip.samples].concat();
        let (mut rows, mut input) = (Vec::new(), Vec::new());
        for step in samples.windows(64 + DETECTOR_STEP).step_by(DETECTOR_STEP) {
            silero.spectra.push(step.last_chunk().unwrap(), gain, &mut rows).unwrap();
            input.extend(step.iter().map(|x| (x * gain).clamp(-1.0, 1.0)));
        }
        let blank = LstmState::blank();
        let (scores, state) = silero.infer(&rows, &blank).unwrap();
        let inputs = [
            ("input", &[scores.len(), 64 + DETECTOR_STEP][..], &input[..]),
            ("h", &STATE, &blank.hidden),
            ("c", &STATE, &blank.cell),
        ];
        let expected = published.run(&inputs, ["speech_probs", "hn", "cn"]).unwrap();
        assert!(scores.iter().any(|it| *it < 0.1) && scores.iter().any(|it| *it > 0.9));
        let results = [("scores", scores), ("hidden", state.hidden), ("cell", state.cell)];
        for ((name, actual), expected) in results.iter().zip(&expected) {
            assert_close(name, actual, &arr1(expected), Tolerance::Relative(1e-4));
        }
    }
}
