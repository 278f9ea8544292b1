//! Calls each voice by a known speaker's name, or else by a letter.

use std::collections::BTreeMap;
use std::ops::Range;

use ndarray::Array1;

use super::RATE;
use crate::text::{SpeakerTurn, speaker_letters};

/// A voice is a known speaker's if their cosine is above this. Two people who were each in two
/// meetings matched themselves at 0.53 and 0.68, and 34 pairs of others reached 0.47.
const SAME_PERSON: f32 = 0.5;

/// Each name's samples' voices, as unit vectors.
pub type Known = BTreeMap<String, Vec<Array1<f32>>>;

/// `spans` hold indices in `centres`, and are in order of start.
pub fn turns(
    spans: Vec<(Range<u64>, usize)>,
    centres: &[Array1<f32>],
    known: &Known,
) -> Vec<SpeakerTurn> {
    let mut matches = Vec::new();
    for (name, samples) in known {
        for (voice, centre) in centres.iter().enumerate() {
            matches.extend(samples.iter().map(|sample| (sample.dot(centre), voice, name)));
        }
    }
    matches.retain(|(cosine, ..)| *cosine > SAME_PERSON);
    matches.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut names = BTreeMap::new();
    for (_, voice, name) in matches {
        if !names.values().any(|taken| taken == name) {
            names.entry(voice).or_insert_with(|| name.clone());
        }
    }

    let mut letters = (0..).map(speaker_letters).filter(|letter| !known.contains_key(letter));
    let turn = |(span, voice): (Range<u64>, usize)| SpeakerTurn {
        start: span.start as f64 / f64::from(RATE),
        end: span.end as f64 / f64::from(RATE),
        speaker: names.entry(voice).or_insert_with(|| letters.next().unwrap_or_default()).clone(),
    };
    spans.into_iter().map(turn).collect()
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn a_name_goes_to_its_nearest_voice_alone_and_letters_go_by_first_speech() {
        let centres = [array![0.8, 0.6, 0.0], array![1.0, 0.0, 0.0], array![0.0, 1.0, 0.0]];
        let known = [("Ann", array![1.0, 0.0, 0.0]), ("B", array![0.0, 0.4, 0.9])];
        let known = known.map(|(name, sample)| (name.to_owned(), vec![sample])).into();
        let turns = turns([2, 1, 0, 2].map(|voice| (0..1, voice)).into(), &centres, &known);
        assert_eq!(Vec::from_iter(turns.iter().map(|it| &it.speaker)), ["A", "Ann", "C", "A"]);
    }
}
