//! Chooses a window's language.

use std::collections::BTreeMap;

use crate::families::LanguageBasis;
use crate::options::TranscribeOptions;
use crate::sampler::{argmax, log_sum_exp};

/// The probability among all languages that it takes to leave the earlier one. A wrong change
/// garbles a whole window.
const CONFIDENT: f32 = 0.8;
/// This is enough if the caller has said that languages are mixed, or the earlier one is unlikely.
const LIKELY: f32 = 0.5;
const UNLIKELY: f32 = 0.05;

pub struct Language {
    pub code: String,
    pub basis: LanguageBasis,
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
        return Language { code, basis: LanguageBasis::Own };
    }
    let scores: Vec<f32> = tokens.values().map(|&id| logits[id as usize]).collect();
    let best = argmax(&scores);
    let likeliest = tokens.keys().nth(best).cloned().unwrap_or_default();
    let probability = |logit: f32| (logit - log_sum_exp(&scores)).exp();
    let needed = if options.mixed_languages { LIKELY } else { CONFIDENT };
    let Some(earlier) = earlier.filter(|_| probability(scores[best]) < needed) else {
        return Language { code: likeliest, basis: LanguageBasis::Own };
    };
    let holds =
        tokens.get(&earlier).is_some_and(|&id| probability(logits[id as usize]) >= UNLIKELY);
    if holds {
        Language { code: earlier, basis: LanguageBasis::Weighed }
    } else if probability(scores[best]) >= LIKELY {
        Language { code: likeliest, basis: LanguageBasis::Weighed }
    } else {
        Language { code: earlier, basis: LanguageBasis::Doubted }
    }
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
