//! Lengthens the silence between two stretches of speech to a given length.

use std::ops::Range;

/// Samples below -40 dB of full scale are silence.
const AUDIBLE: f32 = 0.01;

/// Passes speech through, and adds what each pause lacks. It never removes or changes a sample.
#[derive(Default)]
pub struct SilencePadder {
    /// How many silent samples the output ends in.
    trailing: usize,
    /// The length in samples of the pause that is open, or 0.
    wanted: usize,
    /// The silent start of the speech after an open pause. The padding goes before it, so that a
    /// soft consonant stays with its word.
    held: Vec<f32>,
    /// The samples that have been added in all.
    pub added: usize,
}

impl SilencePadder {
    /// Asks for at least `samples` of silence between the last sound and the next. The previous
    /// pause must have been [flushed](Self::flush).
    pub fn pause(&mut self, samples: usize) {
        self.wanted = samples;
    }

    /// Takes more speech, and returns the output that is ready.
    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        self.held.extend(samples);
        let is_open =
            self.trailing + self.held.len() < self.wanted && !samples.iter().any(is_audible);
        if is_open { Vec::new() } else { self.flush() }
    }

    /// Closes the open pause, and returns the rest of the output.
    pub fn flush(&mut self) -> Vec<f32> {
        let leading = self.held.iter().position(is_audible).unwrap_or(self.held.len());
        let missing = std::mem::take(&mut self.wanted).saturating_sub(self.trailing + leading);
        self.added += missing;
        let mut output = vec![0.0; missing];
        output.append(&mut self.held);
        let since_sound = output.iter().rev().position(is_audible);
        self.trailing = since_sound.unwrap_or(self.trailing + output.len());
        output
    }
}

/// From the first sound to the last, if there is any.
pub fn audible_part(samples: &[f32]) -> Option<Range<usize>> {
    Some(samples.iter().position(is_audible)?..samples.iter().rposition(is_audible)? + 1)
}

fn is_audible(sample: &f32) -> bool {
    sample.abs() >= AUDIBLE
}

#[cfg(test)]
mod tests {
    use super::*;

    const HISS: f32 = 0.001;

    fn joined(first: &[f32], pause: usize, second: &[f32], block: usize) -> Vec<f32> {
        let (mut padder, mut output) = (SilencePadder::default(), Vec::new());
        for (pause, speech) in [(0, first), (pause, second)] {
            padder.pause(pause);
            speech.chunks(block).for_each(|block| output.extend(padder.push(block)));
            output.extend(padder.flush());
        }
        output
    }

    #[test]
    fn the_speechs_own_silence_counts_in_blocks_of_any_size() {
        let (first, second) = ([0.5, HISS, HISS], [HISS, -0.5, HISS]);
        for block in 1..=3 {
            for (pause, added) in [(0, 0), (2, 0), (3, 0), (4, 1), (9, 6)] {
                let expected = [&first[..], &vec![0.0; added], &second].concat();
                assert_eq!(joined(&first, pause, &second, block), expected);
            }
            assert_eq!(joined(&first, 4, &[], block), [0.5, HISS, HISS, 0.0, 0.0]);
        }
    }

    #[test]
    fn nothing_is_held_once_the_pause_is_long_enough() {
        let mut padder = SilencePadder::default();
        assert_eq!(padder.push(&[HISS]), [HISS]);
        padder.pause(3);
        assert_eq!(padder.push(&[HISS]), [] as [f32; 0]);
        assert_eq!(padder.push(&[HISS]), [HISS, HISS]);
    }
}
