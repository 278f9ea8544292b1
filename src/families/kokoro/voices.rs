//! A request's voice: one of the bundle's, a mix of them, or a file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::language::Language;
use crate::error::reject;
use crate::options::SpeakOptions;
use crate::store::{self, Bundle};

const DEFAULT: &str = "af_heart";
/// A voice has a row for each count of phonemes.
const ROWS: usize = 510;
/// The vocoder's style, and then that of the durations and the pitch.
pub const WIDTH: usize = 256;
/// The hub's oldest voice has two rows to spare.
const SPARE_ROWS: usize = 2;
/// Far above the values of any published voice.
const LARGEST_VALUE: f32 = 100.0;
/// Room for every voice with a weight.
const LONGEST_MIX: usize = 1024;
const NO_VOICES: &str = "this copy of Kokoro has no voices, because its `voices/` folder is absent \
    or couldn't be downloaded. Give a voice's file with `--voice FILE.bin`, or give `-m` a folder \
    that has the hub's config.json, tokenizer.json, onnx/model.onnx and voices/NAME.bin. The \
    makers' npm package kokoro-js has every voice. To try the download again, first run \
    `voxlet models remove kokoro-82m`";

/// The voices of a bundle.
pub struct Voices {
    bundle: Bundle,
    names: Vec<String>,
}

/// The files of a request's voice, each with its weight.
pub struct Choice {
    parts: Vec<(PathBuf, f32)>,
    pub language: Language,
}

pub struct Voice(Vec<f32>);

impl Voices {
    pub fn of(bundle: &Bundle) -> Result<Self> {
        #[derive(Deserialize)]
        struct Listed {
            voices: Vec<String>,
        }
        Ok(Self { names: bundle.model_config::<Listed>()?.voices, bundle: bundle.clone() })
    }

    /// The names that aren't refused for their language. The default comes first.
    pub fn speakable(&self) -> impl Iterator<Item = &str> {
        let names = self.names.iter().map(String::as_str);
        let others = names.clone().filter(|&it| it != DEFAULT && Language::of_voice(it).is_ok());
        names.filter(|&name| name == DEFAULT).chain(others)
    }

    /// A mix has the language of its first voice.
    pub fn choose(&self, options: &SpeakOptions) -> Result<Choice> {
        let mut choice = match &options.speaker_file {
            Some(path) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                Choice { language: Language::of_voice(&name)?, parts: vec![(path.clone(), 1.0)] }
            }
            None => {
                let default = || self.speakable().next().unwrap_or(DEFAULT);
                let mix = parse_mix(options.speaker.as_deref().unwrap_or_else(default))?;
                let files = mix.iter().map(|&(name, weight)| Ok((self.file(name)?, weight)));
                let parts = files.collect::<Result<_>>()?;
                Choice { parts, language: Language::of_voice(mix[0].0)? }
            }
        };
        if let Some(tag) = &options.language {
            choice.language = choice.language.changed_to(tag)?;
        }
        Ok(choice)
    }

    fn file(&self, name: &str) -> Result<PathBuf> {
        Language::of_voice(name)?;
        if self.names.iter().any(|own| own == name) {
            return self.bundle.file(&format!("{name}.bin"));
        }
        if self.names.is_empty() {
            reject!(NotFound, "{NO_VOICES}");
        }
        let likely = store::nearest(name, self.speakable());
        let hint = likely.first().map(|name| format!(" Did you mean {name}?")).unwrap_or_default();
        let all = Vec::from_iter(self.speakable()).join(", ");
        reject!(NotFound, "Kokoro has no voice {name:?}.{hint} It has {all}")
    }
}

/// The names in `a(2)+b-c(0.5)`, each once, with their shares. The weights' sizes add up to 1.
fn parse_mix(mix: &str) -> Result<Vec<(&str, f32)>> {
    if mix.len() > LONGEST_MIX {
        reject!(InvalidInput, "a voice or a mix takes at most {LONGEST_MIX} bytes");
    }
    let (mut parts, mut total, mut sign) = (Vec::<(&str, f32)>::new(), 0.0, 1.0);
    // A last sign leaves an empty term after it.
    for term in mix.split_inclusive(['+', '-']).chain(mix.ends_with(['+', '-']).then_some("")) {
        let Some((name, weight)) = parse_term(term.trim_end_matches(['+', '-']).trim()) else {
            reject!(
                InvalidInput,
                "{mix:?} is neither a voice nor a mix like af_bella(2)+af_sky(1)"
            );
        };
        match parts.iter_mut().find(|(other, _)| *other == name) {
            Some((_, sum)) => *sum += sign * weight,
            None => parts.push((name, sign * weight)),
        }
        (total, sign) = (total + weight, if term.ends_with('-') { -1.0 } else { 1.0 });
    }
    if !total.is_normal() || parts.iter().all(|&(_, weight)| weight <= 0.0) {
        reject!(InvalidInput, "no voice of the mix {mix:?} has a finite weight above 0");
    }
    Ok(parts.into_iter().map(|(name, weight)| (name, weight / total)).collect())
}

fn parse_term(term: &str) -> Option<(&str, f32)> {
    let (name, weight) = match term.split_once('(') {
        Some((name, rest)) => (name.trim_end(), rest.strip_suffix(')')?.trim().parse().ok()?),
        None => (term, 1.0),
    };
    (!name.is_empty()).then_some((name, weight))
}

impl Choice {
    pub fn read(&self) -> Result<Voice> {
        let mut sum = vec![0.0; ROWS * WIDTH];
        for (path, weight) in &self.parts {
            sum.iter_mut().zip(read_file(path)?).for_each(|(sum, value)| *sum += weight * value);
        }
        Ok(Voice(sum))
    }
}

fn read_file(path: &Path) -> Result<Vec<f32>> {
    let (mut bytes, most) = (Vec::new(), 4 * (ROWS + SPARE_ROWS) * WIDTH);
    let read = File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
    if let Err(cause) = read {
        reject!(NotFound, "can't read the voice {}: {cause}", path.display());
    }
    let values = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)));
    let has_rows = [4 * ROWS * WIDTH, most].contains(&bytes.len());
    if !has_rows || !values.iter().all(|value| value.abs() < LARGEST_VALUE) {
        reject!(
            InvalidInput,
            "{} is not a Kokoro voice, which is {ROWS} rows of {WIDTH} small floats and nothing \
             else, like the hub's voices/NAME.bin",
            path.display()
        );
    }
    Ok(values)
}

impl Voice {
    /// The style for an utterance of so many phonemes. The makers' Python counts from row 0.
    pub fn style(&self, phonemes: usize) -> Vec<f32> {
        self.0[(phonemes.clamp(1, ROWS) - 1) * WIDTH..][..WIDTH].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mix_is_a_weighted_mean() {
        assert_eq!(parse_mix("a").unwrap(), [("a", 1.0)]);
        assert_eq!(parse_mix("a(3) + b (1)").unwrap(), [("a", 0.75), ("b", 0.25)]);
        assert_eq!(parse_mix("a(2)-b(.5)+a(1.5)").unwrap(), [("a", 0.875), ("b", -0.125)]);
        assert!(parse_mix(&["a"; 1000].join("+")).is_err());
        for wrong in ["", "+a", "a+", "a++b", "a(", "a(x)", "a(0)", "a-a", "a(inf)", "a(nan)+b"] {
            assert!(parse_mix(wrong).is_err(), "{wrong}");
        }
    }
}
