//! Whether a model can do what a transcription asks, and how it spells the language.

use anyhow::Result;

use crate::error::reject;
use crate::families::Transcriber;
use crate::options::{LiveOptions, TranscribeOptions};
use crate::text::{find_language, primary_language};

/// Refuses options that the model doesn't support, and fills in those that depend on it.
pub fn normalize_options(
    options: &mut TranscribeOptions,
    transcriber: &Transcriber,
    model: &str,
) -> Result<()> {
    options.check()?;
    if options.translate && !transcriber.translates {
        reject!(
            Unsupported,
            "{model} can't translate; a multilingual Whisper model other than large-v3-turbo can"
        );
    }
    let (whisper, both) = ("a Whisper model", "Parakeet or a Whisper model");
    let features = [
        (options.prompt.is_some() && !transcriber.takes_prompt, "take a prompt", whisper),
        (!options.keywords.is_empty() && !transcriber.takes_keywords, "take keywords", both),
        (options.word_timestamps && !transcriber.times_words, "give word timestamps", both),
        (options.beams().get() > 1 && !transcriber.searches_beams, "search with beams", whisper),
    ];
    if let Some((_, feature, able)) = features.iter().find(|(missing, ..)| *missing) {
        reject!(Unsupported, "{model} can't {feature}; {able} can");
    }
    options.word_timestamps |= options.for_subtitles && transcriber.times_words;

    options.language = match options.language.as_deref().map(primary_language).as_deref() {
        None | Some("") => transcriber.default_language.clone(),
        Some("auto") => None,
        Some("multi") if options.no_vad => reject!(
            InvalidInput,
            "the language multi is decided at pauses, so it needs speech detection"
        ),
        Some("multi") => {
            options.mixed_languages = transcriber.languages.len() > 1;
            None
        }
        Some(asked) => Some(language_code(asked, &transcriber.languages, model)?),
    };
    Ok(())
}

pub fn normalize_live_options(
    options: &mut LiveOptions,
    transcriber: &Transcriber,
    model: &str,
) -> Result<()> {
    options.check()?;
    normalize_options(&mut options.transcribe, transcriber, model)
}

/// The one of a model's `codes` that was `asked` for.
fn language_code(asked: &str, codes: &[String], model: &str) -> Result<String> {
    if codes.is_empty() {
        // A model that takes no language accepts any well-formed code, and repeats it.
        if !matches!(asked.len(), 2 | 3) || !asked.bytes().all(|c| c.is_ascii_lowercase()) {
            reject!(
                InvalidInput,
                "{asked:?} is not a language's code; give 2 or 3 letters, such as en"
            );
        }
        return Ok(asked.to_owned());
    }
    let Some(code) = find_language(asked, codes) else {
        let codes = codes.join(", ");
        reject!(InvalidInput, "{model} has no language {asked:?}; its codes are {codes}");
    };
    Ok(code.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain() -> Transcriber {
        Transcriber::plain(|_| Default::default(), 16_000)
    }

    #[test]
    fn the_checkpoints_language_holds_unless_the_request_has_one() {
        let transcriber = Transcriber {
            languages: ["de", "en", "no"].map(String::from).into(),
            detects_language: true,
            default_language: Some("de".into()),
            ..plain()
        };
        let normalized = |mut options: TranscribeOptions| {
            normalize_options(&mut options, &transcriber, "model")
                .map(|()| (options.language, options.mixed_languages))
        };
        let given = |language| TranscribeOptions::new().language(language);
        assert_eq!(normalized(TranscribeOptions::new()).unwrap(), (Some("de".into()), false));
        assert_eq!(normalized(given("nb-NO")).unwrap(), (Some("no".into()), false));
        assert_eq!(normalized(given("auto")).unwrap(), (None, false));
        assert_eq!(normalized(given("Multi")).unwrap(), (None, true));
        assert!(normalized(given("fra")).is_err());
        assert!(normalized(given("multi").detect_speech(false)).is_err());
    }

    #[test]
    fn subtitles_get_word_times_from_a_model_that_has_them() {
        for times_words in [false, true] {
            let transcriber = Transcriber { times_words, ..plain() };
            let mut options = TranscribeOptions { for_subtitles: true, ..TranscribeOptions::new() };
            normalize_options(&mut options, &transcriber, "model").unwrap();
            assert_eq!(options.word_timestamps, times_words);
        }
    }
}
