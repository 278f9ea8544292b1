//! Changes the pace of speech and keeps its pitch, by waveform-similarity overlap-add (WSOLA).
//!
//! The output is made of short hops. Each is cut from about the position in the input that the speed
//! calls for, shifted to where it best resembles what followed the hop before, and faded in over
//! that. Whole pitch periods are thus dropped or repeated.

use std::f32::consts::FRAC_PI_2;

use ndarray::aview1;

const HOP_MS: usize = 15;
/// How far a hop may shift either way: half a period of the deepest voice.
const REACH_MS: usize = 10;
/// Shifts are first tried at this rate, and then one by one around the best.
const COARSE_RATE: usize = 8_000;

/// Stretches a mono stream: `n` samples become `n / speed`, rounded.
///
/// Positions count samples from the start of the stream.
pub struct Stretcher {
    speed: f64,
    /// The cross-fade: the weight of the new cut in each sample of a hop.
    fade: Vec<f32>,
    reach: usize,
    coarse_step: usize,
    /// The input from position `dropped` on.
    input: Vec<f32>,
    dropped: usize,
    /// The position in the input that follows the last hop.
    continuation: usize,
    /// Samples of output so far.
    made: usize,
}

impl Stretcher {
    /// `speed` must be positive; 2 halves the length.
    pub fn new(rate: u32, speed: f32) -> Self {
        let samples = |ms: usize| (rate as usize * ms).div_ceil(1000).max(1);
        let hop = samples(HOP_MS);
        Self {
            speed: speed.into(),
            fade: (0..hop).map(|i| (FRAC_PI_2 * i as f32 / hop as f32).sin().powi(2)).collect(),
            reach: samples(REACH_MS),
            coarse_step: (rate as usize / COARSE_RATE).max(1),
            input: Vec::new(),
            dropped: 0,
            continuation: 0,
            made: 0,
        }
    }

    /// Takes more input and returns the output that is ready.
    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        self.input.extend_from_slice(samples);
        let mut output = Vec::new();
        while self.next_hop_needs() <= self.received() {
            self.add_hop(&mut output);
        }
        let oldest =
            self.continuation.min(self.input_position(self.made).saturating_sub(self.reach));
        self.input.drain(..oldest - self.dropped);
        self.dropped = oldest;
        output
    }

    /// Returns the rest of the output.
    pub fn finish(mut self) -> Vec<f32> {
        let total = (self.received() as f64 / self.speed).round() as usize;
        let owed = total.saturating_sub(self.made);
        let mut output = Vec::new();
        while output.len() < owed {
            self.input.resize(self.next_hop_needs().max(self.received()) - self.dropped, 0.0);
            self.add_hop(&mut output);
        }
        output.truncate(owed);
        output
    }

    fn received(&self) -> usize {
        self.dropped + self.input.len()
    }

    /// The position in the input that corresponds to a position in the output.
    fn input_position(&self, output: usize) -> usize {
        (output as f64 * self.speed).ceil() as usize
    }

    /// How much input must have arrived before the next hop is made: all that the hop may read, and
    /// all that it stands for at this speed.
    fn next_hop_needs(&self) -> usize {
        let hop = self.fade.len();
        let latest_cut = self.continuation.max(self.input_position(self.made) + self.reach);
        (latest_cut + hop).max(self.input_position(self.made + hop))
    }

    fn cut(&self, position: usize) -> &[f32] {
        &self.input[position - self.dropped..][..self.fade.len()]
    }

    fn add_hop(&mut self, output: &mut Vec<f32>) {
        let position = self.best_position();
        let pairs = self.cut(self.continuation).iter().zip(self.cut(position));
        output.extend(pairs.zip(&self.fade).map(|((old, new), share)| old + (new - old) * share));
        self.continuation = position + self.fade.len();
        self.made += self.fade.len();
    }

    fn best_position(&self) -> usize {
        let ideal = self.input_position(self.made);
        let (first, last) = (ideal.saturating_sub(self.reach), ideal + self.reach);
        if (first..=last).contains(&self.continuation) {
            return self.continuation;
        }
        let step = self.coarse_step;
        let near = self.best_match((first..=last).step_by(step));
        self.best_match(near.saturating_sub(step).max(first)..=last.min(near + step))
    }

    fn best_match(&self, positions: impl Iterator<Item = usize>) -> usize {
        let continuation = aview1(self.cut(self.continuation));
        let scored = positions.map(|position| {
            let cut = aview1(self.cut(position));
            (cut.dot(&continuation) / (cut.dot(&cut) + f32::MIN_POSITIVE).sqrt(), position)
        });
        scored
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(self.continuation, |(_, position)| position)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::audio::energy;
    use crate::audio::testing::{correlation, noise, read_all, tone};
    use crate::{Audio, TranscribeOptions, testing};

    const RATES: [u32; 3] = [16_000, 22_050, 44_100];

    fn stretch(input: &[f32], rate: u32, speed: f32) -> Vec<f32> {
        let mut stretcher = Stretcher::new(rate, speed);
        [stretcher.push(input), stretcher.finish()].concat()
    }

    /// A rate and a speed for each case, beginning with the extremes.
    fn cases(rng: &mut ChaCha8Rng, count: usize) -> Vec<(u32, f32)> {
        let drawn = std::iter::repeat_with(|| 4f32.powf(rng.random_range(-1.0..1.0)));
        RATES.into_iter().cycle().zip([0.25, 4.0].into_iter().chain(drawn)).take(count).collect()
    }

    #[test]
    fn the_length_is_exact_and_blocks_make_no_difference() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for (rate, speed) in cases(&mut rng, 40) {
            let longest = 1 << rng.random_range(0..14);
            let input = noise(rng.random(), rng.random_range(0..longest));
            let whole = stretch(&input, rate, speed);
            assert_eq!(whole.len(), (input.len() as f64 / f64::from(speed)).round() as usize);

            let mut stretcher = Stretcher::new(rate, speed);
            let (mut rest, mut output) = (&input[..], Vec::new());
            while !rest.is_empty() {
                let (block, after) = rest.split_at(rng.random_range(0..400).min(rest.len()));
                output.extend(stretcher.push(block));
                assert!(stretcher.input.len() < rate as usize / 10, "it holds under 100 ms");
                rest = after;
            }
            output.extend(stretcher.finish());
            assert_eq!(output, whole, "{speed}x at {rate} Hz");
        }
    }

    #[test]
    fn a_tone_keeps_its_pitch_and_loudness() {
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        for (rate, speed) in cases(&mut rng, 15) {
            let (hz, length) = (rng.random_range(60.0..500.0), rate as usize / 4);
            let input = tone(hz, rate, (length as f32 * speed) as usize + rate as usize / 20);
            let (output, expected) = (stretch(&input, rate, speed), tone(hz, rate, length));
            // A pitch that was off by a single hertz would score 0.64.
            let likeness = correlation(&expected, &output[..length], 0);
            assert!(likeness > 0.95, "{hz} Hz at {speed}x and {rate} Hz: {likeness}");
            assert!((energy(&output[..length]) / energy(&expected) - 1.0).abs() < 0.02);
        }
    }

    #[test]
    fn a_sound_moves_to_its_scaled_time() {
        let mut rng = ChaCha8Rng::seed_from_u64(3);
        for (rate, speed) in cases(&mut rng, 6) {
            let silence = vec![0.0; rate as usize / 4];
            let input = [&silence[..], &tone(200.0, rate, silence.len()), &silence].concat();
            let output = stretch(&input, rate, speed);
            let loud = |sample: &f32| sample.abs() > 0.1;
            let edges = [output.iter().position(loud), output.iter().rposition(loud)];
            for (edge, expected) in edges.into_iter().zip([0.25, 0.5]) {
                let late = edge.unwrap() as f32 / rate as f32 - expected / speed;
                assert!(late.abs() < 0.03 / speed.min(1.0), "{speed}x: {late} s");
            }
        }
    }

    #[test]
    fn stretched_speech_is_still_understood() {
        let (audio, said) = testing::sample();
        let speech = read_all(audio).unwrap();
        let both = [0.6, 1.6].map(|speed| stretch(&speech, 16_000, speed)).concat();
        let whisper = testing::engine("whisper-base", &testing::quick_config());
        let options = TranscribeOptions::new().language("en");
        let transcript = whisper.transcribe(Audio::samples(both, 16_000), &options).unwrap().text;
        assert!(
            testing::word_error_rate(&[said, said].join(" "), &transcript) < 0.1,
            "{transcript}"
        );
    }

    #[test]
    fn a_speed_of_one_changes_nothing() {
        let input = noise(4, 5000);
        assert_eq!(stretch(&input, 16_000, 1.0), input);
    }
}
