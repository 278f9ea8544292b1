//! Chooses a window's language.

use std::collections::BTreeMap;
use std::ops::Range;

use voxlet_numerics::sampler::{argmax, log_sum_exp};

use super::segments::TokenSpan;
use crate::audio::speech_in;
use crate::families::LanguageBasis;
use crate::families::coverage::{SLOW_PACE, is_thin, samples_in};
use crate::options::TranscribeOptions;
use crate::text::Segment;

/// The probability among all languages that it takes to leave the earlier one. A wrong change
/// garbles a whole window.
const CONFIDENT: f32 = 0.8;
/// This is enough if the caller has said that languages are mixed, or the earlier one is unlikely.
const LIKELY: f32 = 0.5;
const UNLIKELY: f32 = 0.05;
/// A segment may be in another language if the mean probability of its tokens, times that of the
/// window's language, is below this. Most mixed windows score under 0.5, and a strong accent
/// 0.5 to 0.6.
const PLAUSIBLE: f32 = 0.5;
/// A loose translation scores higher, but leaves words out.
const PLAUSIBLE_IF_THIN: f32 = 0.7;
/// The samples of speech that it takes to tell a language: 2 s.
const LEAST_SPEECH: usize = 32_000;

pub struct Language {
    pub code: String,
    pub basis: LanguageBasis,
    /// Among all languages. `None` if it was not detected.
    probability: Option<f32>,
}

impl Language {
    /// The samples of the segment that fits this language worst, if it fits badly. There is one
    /// segment for each of `spans`.
    pub fn least_likely(
        &self,
        spans: &[TokenSpan],
        segments: &[Segment],
        speech: &[Range<usize>],
    ) -> Option<Range<usize>> {
        let probability = self.probability?;
        let doubtful = spans.iter().zip(segments).filter_map(|(span, segment)| {
            let mean = span.probabilities.iter().sum::<f32>() / span.probabilities.len() as f32;
            let least =
                if is_thin(segment, speech, SLOW_PACE) { PLAUSIBLE_IF_THIN } else { PLAUSIBLE };
            let (score, samples) = (probability * mean, samples_in(segment.start, segment.end));
            (score < least && speech_in(speech, &samples) >= LEAST_SPEECH)
                .then_some((score, samples))
        });
        doubtful.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, samples)| samples)
    }
}

/// `tokens` has each language's token, and `logits` are those after the start token.
pub fn choose(
    tokens: &BTreeMap<String, u32>,
    logits: &[f32],
    options: &TranscribeOptions,
    earlier: Option<String>,
) -> Language {
    if options.language.is_some() || tokens.is_empty() {
        let code = options.language.as_deref().unwrap_or("en").to_owned();
        return Language { code, basis: LanguageBasis::Own, probability: None };
    }
    let scores: Vec<f32> = tokens.values().map(|&id| logits[id as usize]).collect();
    let likeliest = tokens.keys().nth(argmax(&scores)).cloned().unwrap_or_default();
    let probability = |code: &str| {
        tokens.get(code).map_or(0.0, |&id| (logits[id as usize] - log_sum_exp(&scores)).exp())
    };
    let needed = if options.mixed_languages { LIKELY } else { CONFIDENT };
    let (code, basis) = match earlier.filter(|_| probability(&likeliest) < needed) {
        None => (likeliest, LanguageBasis::Own),
        Some(earlier) if probability(&earlier) >= UNLIKELY => (earlier, LanguageBasis::Weighed),
        Some(_) if probability(&likeliest) >= LIKELY => (likeliest, LanguageBasis::Weighed),
        Some(earlier) => (earlier, LanguageBasis::Doubted),
    };
    Language { probability: Some(probability(&code)), code, basis }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_confident_change_is_followed() {
        use LanguageBasis::{Doubted, Own, Weighed};

        let codes = ["de", "en", "es", "fr"].map(String::from);
        let tokens = BTreeMap::from_iter(codes.into_iter().zip(0..));
        let plain = TranscribeOptions::new();
        let mixed = TranscribeOptions { mixed_languages: true, ..TranscribeOptions::new() };
        let given = TranscribeOptions::new().language("es");
        for (probabilities, options, earlier, expected) in [
            ([0.4, 0.3, 0.2, 0.1], &plain, None, ("de", Own)),
            ([0.9, 0.1, 0.0, 0.0], &plain, Some("en"), ("de", Own)),
            ([0.7, 0.3, 0.0, 0.0], &plain, Some("en"), ("en", Weighed)),
            ([0.7, 0.0, 0.3, 0.0], &plain, Some("en"), ("de", Weighed)),
            ([0.4, 0.0, 0.3, 0.3], &plain, Some("en"), ("en", Doubted)),
            ([0.7, 0.3, 0.0, 0.0], &mixed, Some("en"), ("de", Own)),
            ([0.9, 0.1, 0.0, 0.0], &given, Some("es"), ("es", Own)),
        ] {
            let logits = probabilities.map(f32::ln);
            let chosen = choose(&tokens, &logits, options, earlier.map(String::from));
            assert_eq!((chosen.code.as_str(), chosen.basis), expected, "{probabilities:?}");
        }
    }
}
