//! `voxlet speak`.

mod captions;
mod input;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::mpsc::channel;

use anyhow::{Context, Result, bail};

use self::captions::CaptionFile;
use self::input::{Text, read_bounded};
use super::inputs::InputFiles;
use super::settings::{DecodingArgs, ModelArgs};
use super::{DEFAULT_SPEAKER, is_dash, terminal};
use crate::audio::{AudioFile, AudioFormat, Encoder};
use crate::engine::Engine;
use crate::error::ErrorKind;
use crate::options::SpeakOptions;
use crate::plan::Task;
use crate::store::{Reference, Voice, Voices};
use crate::text::{self, Encoding, Lexicon, WrongEncoding};

const STDIN_FAILED: &str = "can't read standard input";

#[derive(clap::Args)]
pub struct Args {
    /// What to say; - is standard input, which is spoken as it arrives
    #[arg(
        required_unless_present = "file",
        conflicts_with = "file",
        allow_negative_numbers = true
    )]
    text: Option<String>,
    /// Read the text from a file
    #[arg(short = 'i', long, visible_alias = "text-file")]
    file: Option<PathBuf>,
    /// The text's encoding if it has no byte order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "LABEL")]
    encoding: Option<Encoding>,
    /// The audio file to write; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// wav, flac, mp3, opus, pcm, ulaw or alaw [default: by the output's extension; wav for standard output]
    #[arg(short, long)]
    format: Option<AudioFormat>,
    /// [default: the model's own; 8000 for ulaw and alaw]
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<u32>,
    /// Also write when each word is said, to a .srt, .vtt or .json file
    #[arg(long, value_name = "FILE")]
    captions: Option<PathBuf>,
    /// A stored voice; a model's own, by name or number; or for Kokoro a mix, or a .bin file
    #[arg(long, value_name = "NAME", alias = "speaker", conflicts_with_all = ["reference", "prompt_tokens"])]
    voice: Option<String>,
    /// The text's language, such as es or en-gb [default: the voice's own]
    #[arg(short, long, value_name = "CODE")]
    language: Option<String>,
    /// A recording of the voice to clone; may be repeated for S2-Pro
    #[arg(long, value_name = "AUDIO", aliases = ["ref-audio", "ref_audio", "prompt-audio"])]
    reference: Vec<PathBuf>,
    /// What is said in each reference
    #[arg(long, value_name = "TEXT", alias = "prompt-text", conflicts_with = "voice")]
    reference_text: Vec<String>,
    /// A reference that is already encoded, as a .npy file of codes; may be repeated
    #[arg(long, value_name = "NPY")]
    prompt_tokens: Vec<PathBuf>,
    /// From 0.25 to 4; 2 is twice as fast
    #[arg(long, allow_negative_numbers = true)]
    speed: Option<f32>,
    /// From 0 to 10; multiplies the pauses between sentences, paragraphs and the like [default: 1]
    #[arg(long, value_name = "SCALE", allow_negative_numbers = true)]
    pause_scale: Option<f32>,
    /// Pronunciations, as YAML lines of `word: respelling` or `word: "[[phonemes]]"`
    #[arg(long, value_name = "FILE")]
    lexicon: Option<PathBuf>,
    /// Give the model the text as it is, with no clean-up, lexicon, splitting or pauses
    #[arg(long)]
    raw_text: bool,
    /// Bytes of text that S2-Pro speaks at a time
    #[arg(long, value_name = "N")]
    chunk_length: Option<usize>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    decoding: DecodingArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (model, config) = self.model.resolve(DEFAULT_SPEAKER)?;
        let texts = self.file.iter().chain(&self.lexicon);
        let inputs = InputFiles::new(texts.chain(&self.reference).chain(&self.prompt_tokens));
        inputs.check_output(&self.output)?;
        let (text, format) = (self.read_text()?, self.format()?);
        let captions = self.open_captions(&inputs)?;
        let mut options = SpeakOptions {
            captions: captions.is_some(),
            voice: self.referenced_voice()?,
            language: self.language.clone(),
            speed: self.speed,
            pause_scale: self.pause_scale,
            lexicon: self.lexicon()?,
            raw_text: self.raw_text,
            chunk_length: self.chunk_length,
            decoding: self.decoding.checked()?,
            ..SpeakOptions::new()
        };
        options.check()?;

        let engine = Engine::load_alone(Task::Speak, &model, &config)?;
        super::leave_open(&engine);
        if let Some(name) = &self.voice {
            options = engine.with_named_voice(options, name, &config)?;
        }
        let is_stored = |name| Voices::for_config(&config).is_ok_and(|all| all.get(name).is_ok());
        let (report, read_failure) = channel();
        let started = match text {
            Text::Whole(text) => engine.speak(&text, &options),
            Text::Growing(pipe) => engine.speak_live(&options).map(|(mut input, speech)| {
                // The input is dropped last, so a failure is known by the time that the speech ends.
                std::thread::spawn(move || {
                    pipe.pour(&mut input).context(STDIN_FAILED).map_err(|it| report.send(it))
                });
                speech
            }),
        };
        let mut speech = match (started, options.speaker.as_deref()) {
            (Err(error), Some(name)) if error.kind() == ErrorKind::NotFound && is_stored(name) => {
                bail!(
                    "{name:?} is a stored voice, and {model} can't clone; stored voices need \
                 -m gpa-v1.5 or -m s2-pro"
                )
            }
            (speech, _) => speech?,
        };
        let rate = speech.sample_rate();
        let failure = || read_failure.try_recv().ok();
        let blocks = speech.by_ref().map(|it| it.map_err(|own| failure().unwrap_or(own.into())));
        self.write(blocks.chain(std::iter::from_fn(|| failure().map(Err))), rate, format)?;
        speech.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        captions.map_or(Ok(()), |file| file.write(&speech.transcript()))
    }

    fn open_captions(&self, inputs: &InputFiles) -> Result<Option<CaptionFile>> {
        let Some(path) = &self.captions else { return Ok(None) };
        inputs.check_output(path)?;
        if std::path::absolute(path)? == std::path::absolute(&self.output)? {
            bail!("the audio and its captions can't share the file {}", path.display());
        }
        CaptionFile::open(path).map(Some)
    }

    fn read_text(&self) -> Result<Text> {
        let encoding = self.encoding.unwrap_or_default();
        let text = match (self.text.as_deref(), self.file.as_deref()) {
            (Some(text), _) if text != "-" => Text::Whole(text.to_owned()),
            (_, Some(file)) if !is_dash(file) => {
                let read = || read_bounded(File::open(file)?, encoding);
                Text::Whole(read().with_context(|| format!("can't read {}", file.display()))?)
            }
            _ if self.raw_text => {
                Text::Whole(read_bounded(io::stdin(), encoding).context(STDIN_FAILED)?)
            }
            _ => Text::from_stdin(encoding).context(STDIN_FAILED)?,
        };
        if let Text::Whole(text) = &text {
            text::check_size(text)?;
        }
        Ok(text)
    }

    fn lexicon(&self) -> Result<Lexicon> {
        let Some(file) = &self.lexicon else { return Ok(Lexicon::default()) };
        if self.raw_text {
            tracing::warn!("--lexicon is ignored, because --raw-text is given");
        }
        // One lexicon serves texts of any encoding, and would be misread in theirs.
        match Lexicon::from_file(file) {
            Err(error) if error.is::<WrongEncoding>() => {
                bail!("{error} (--encoding applies only to the text to speak)")
            }
            lexicon => Ok(lexicon?),
        }
    }

    fn format(&self) -> Result<AudioFormat> {
        if is_dash(&self.output) && io::stdout().is_terminal() {
            bail!("audio can't be written to a terminal: pipe it to a player, or give -o a file");
        }
        match (self.format, self.output.extension()) {
            (Some(format), _) => Ok(format),
            (None, None) => Ok(AudioFormat::Wav),
            (None, Some(extension)) => extension.to_string_lossy().parse().with_context(|| {
                format!("can't tell the format of {} without --format", self.output.display())
            }),
        }
    }

    /// The voice that `--reference` or else `--prompt-tokens` gives.
    fn referenced_voice(&self) -> Result<Option<Voice>> {
        if !self.reference.is_empty() && !self.prompt_tokens.is_empty() {
            tracing::warn!("--prompt-tokens is ignored, because a --reference recording is given");
        }
        let voices: crate::Result<Vec<_>> = match self.reference.as_slice() {
            [] => self.prompt_tokens.iter().map(Voice::from_npy).collect(),
            recordings => recordings.iter().map(Voice::from_file).collect(),
        };
        let mut references: Vec<Reference> =
            voices?.iter().flat_map(Voice::references).cloned().collect();
        let (count, texts) = (references.len(), self.reference_text.len());
        if texts > 0 && texts != count {
            bail!("give one --reference-text for each --reference, not {texts} for {count}");
        }
        for (reference, text) in references.iter_mut().zip(&self.reference_text) {
            reference.text = Some(text.clone());
        }
        Ok((count > 0).then(|| Voice::from_references(references)))
    }

    fn write(
        &self,
        speech: impl Iterator<Item = Result<Vec<f32>>>,
        rate: u32,
        format: AudioFormat,
    ) -> Result<()> {
        if is_dash(&self.output) {
            let mut encoder = Encoder::new(format, rate, self.sample_rate)?;
            let mut out = io::stdout().lock();
            let mut send = |bytes: Vec<u8>| out.write_all(&bytes).and_then(|()| out.flush());
            for block in speech {
                send(encoder.push(&block?)?)?;
            }
            return Ok(send(encoder.finish()?.tail)?);
        }
        let mut file = AudioFile::create(&self.output, format, rate, self.sample_rate)?;
        let bar = terminal::progress_bar(None, "{spinner} {pos} s of speech")?;
        let mut samples = 0;
        for block in speech {
            let block = block?;
            file.write(&block)?;
            samples += block.len() as u64;
            bar.set_position(samples / u64::from(rate));
        }
        file.finish()
    }
}
