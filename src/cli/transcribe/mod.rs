//! `voxlet transcribe`.

mod batch;
mod destination;
mod interrupt;
mod layout;
mod live;
mod recordings;
mod tally;
mod target;
mod turn;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::batch::Batch;
use self::destination::Destination;
use self::interrupt::{Interrupt, is_stream};
use self::layout::{TranscriptFormat, TranscriptLayout};
use self::recordings::Recordings;
use self::tally::Tally;
use self::target::OutputTarget;
use self::turn::{FileTurn, Outcome, Rendering};
use super::DEFAULT_RECOGNISER;
use super::settings::{DecodingArgs, ModelArgs};
use crate::audio::{Audio, RawFormat, Reader};
use crate::engine::Engine;
use crate::families::ASR_SAMPLE_RATE;
use crate::load::Host;
use crate::options::TranscribeOptions;
use crate::plan::{Task, Workload};
use crate::store::ResolvedModel;

/// A recording no longer than this is one window for every family.
const WINDOW_SECONDS: f64 = 30.0;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings in any ordinary format, or folders of them; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// A file for all results, or a folder for one file each [default: standard output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Several, such as srt,json, go into a folder [default: by the output's extension, or else text]
    #[arg(short, long, ignore_case = true, value_delimiter = ',')]
    format: Vec<TranscriptFormat>,
    /// Leave out recordings whose results are already there, to resume a batch
    #[arg(long)]
    skip_existing: bool,
    /// The spoken language, as a code such as es, or multi to decide at every pause [default: detected]
    #[arg(short, long, value_name = "CODE")]
    language: Option<String>,
    /// Write English whatever is spoken
    #[arg(long)]
    translate: bool,
    /// Text whose names and spellings the transcript should follow
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// A name or term that is likely to be said, spelled as it should be written; may be repeated
    #[arg(long = "keyword", value_name = "PHRASE")]
    keywords: Vec<String>,
    /// Give each word its own times, in JSON; subtitles use them anyway
    #[arg(long)]
    word_timestamps: bool,
    /// Turn voice activity detection off: the model gets all the audio, silence included
    #[arg(long)]
    no_vad: bool,
    /// Search with this many beams, which is slower and often more accurate [default: 1, greedy]
    #[arg(long, value_name = "N")]
    beam_size: Option<usize>,
    /// Read headerless PCM: ENCODING:RATE[:CHANNELS], such as s16le:16000
    #[arg(long, value_name = "FORMAT")]
    raw: Option<RawFormat>,
    /// The audio track to read, counting from 1 [default: the file's default track]
    #[arg(long, value_name = "N")]
    track: Option<NonZeroUsize>,
    /// The one channel to hear, counting from 1 [default: the average of all]
    #[arg(long, value_name = "N")]
    channel: Option<NonZeroUsize>,
    /// Hear each channel alone, as speakers A, B, ..., and merge them by time
    #[arg(long, conflicts_with = "channel")]
    split_channels: bool,
    /// Write each turn's text as soon as its speaker pauses, and partial text before that
    #[arg(long, conflicts_with_all = ["split_channels", "skip_existing"])]
    live: bool,
    /// With --live, the silence that ends a turn, from 100 to 10000 [default: 500]
    #[arg(long, value_name = "MS", requires = "live")]
    turn_silence: Option<u64>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    decoding: DecodingArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (model, config) = self.model.resolve(DEFAULT_RECOGNISER)?;
        let options = self.options()?;
        options.check()?;
        if self.live {
            return live::run(&self, &model, &config, options);
        }
        let recordings = Recordings::find(&self.files, self.raw.is_some())?;
        let mut destinations = self.destinations(&recordings)?;
        let is_wanted =
            |(index, _): &(usize, &Path)| destinations.iter().any(|to| to.wants(*index));
        let paths = recordings.list.iter().map(|recording| recording.path.as_path());
        let files: Vec<_> = paths.enumerate().filter(is_wanted).collect();
        let is_batch = recordings.from_folder || recordings.list.len() > 1 || self.skip_existing;
        let skipped = recordings.list.len() - files.len();
        let mut tally = Tally { done: 0, skipped, failed: recordings.unreadable };
        let windows = match files[..] {
            [] => return tally.report(),
            // A lone file that is unreadable fails here, before anything is downloaded.
            [(_, file)] if !is_batch => self.expected_windows(file)?,
            [(_, file)] => self.expected_windows(file).unwrap_or(1),
            _ => files.len(),
        };
        let model = ResolvedModel::resolve(&model, config.offline)?;
        let engine = Engine::load_workload(&model, &config, |host| {
            workload(host, windows, options.beams().get())
        })?;
        engine.check_transcription(&options)?;

        let interrupt = Interrupt::watch()?;
        let audio = files.iter().map(|(_, file)| self.audio(file, &interrupt)).collect();
        let (batch, results) = Batch::start(&engine, audio, &options);
        for (turn, (&(index, file), events)) in files.iter().zip(results).enumerate() {
            let wanted = destinations.iter_mut().filter(|destination| destination.wants(index));
            let renderings = wanted.map(|destination| {
                let above_progress_bar = destination.is_terminal() && windows > files.len();
                let layout = TranscriptLayout::new(destination.format, above_progress_bar);
                Rendering { layout, destination }
            });
            let label = format!("{} of {}", turn + 1, files.len());
            let turn = FileTurn { index, file, label, is_batch, renderings: renderings.collect() };
            match turn.follow(&events, &interrupt)? {
                Outcome::Done => tally.done += 1,
                Outcome::Failed(error) if !is_batch => {
                    destinations.iter_mut().for_each(Destination::abandon);
                    return Err(error.context(file.display().to_string()));
                }
                Outcome::Failed(error) => {
                    tracing::error!("{}: {error:#}", file.display());
                    tally.failed += 1;
                }
                Outcome::Interrupted(signal) => {
                    destinations.iter_mut().for_each(Destination::abandon);
                    if is_batch {
                        tracing::warn!("Interrupted with {tally}");
                    }
                    return Ok(signal_hook::low_level::emulate_default_handler(signal)?);
                }
            }
        }
        batch.wait();
        destinations.iter_mut().try_for_each(Destination::finish)?;
        if is_batch { tally.report() } else { Ok(()) }
    }

    /// The formats to write, each once.
    fn formats(&self) -> Vec<TranscriptFormat> {
        let mut formats = self.format.clone();
        formats.sort();
        formats.dedup();
        if formats.is_empty() {
            formats.push(self.output.as_deref().and_then(TranscriptFormat::of).unwrap_or_default());
        }
        formats
    }

    fn destinations(&self, recordings: &Recordings) -> Result<Vec<Destination>> {
        let (formats, count) = (self.formats(), recordings.list.len());
        let targets = OutputTarget::of_formats(self.output.as_deref(), recordings, &formats)?;
        let each = |(target, format)| Destination::new(target, format, self.skip_existing, count);
        targets.into_iter().zip(formats).map(each).collect()
    }

    fn options(&self) -> Result<TranscribeOptions> {
        Ok(TranscribeOptions {
            language: self.language.clone(),
            translate: self.translate,
            prompt: self.prompt.clone(),
            word_timestamps: self.word_timestamps,
            for_subtitles: (self.formats().iter())
                .any(|format| matches!(format, TranscriptFormat::Srt | TranscriptFormat::Vtt)),
            no_vad: self.no_vad,
            split_channels: self.split_channels,
            beam_size: self.beam_size,
            decoding: self.decoding.checked()?,
            ..TranscribeOptions::new().keywords(&self.keywords)
        })
    }

    fn audio(&self, file: &Path, interrupt: &Interrupt) -> Audio {
        let audio =
            if is_stream(file) { Audio::reader(interrupt.stream(file)) } else { Audio::file(file) };
        self.formatted(audio)
    }

    fn formatted(&self, mut audio: Audio) -> Audio {
        if let Some(format) = self.raw {
            audio = audio.raw(format);
        }
        if let Some(number) = self.track {
            audio = audio.track(number.get());
        }
        if let Some(number) = self.channel {
            audio = audio.channel(number.get());
        }
        audio
    }

    /// Roughly how many windows `file` has.
    fn expected_windows(&self, file: &Path) -> Result<usize> {
        if is_stream(file) {
            return Ok(usize::MAX);
        }
        let audio = self.formatted(Audio::file(file));
        let reader = match self.split_channels {
            true => Reader::open_channels(audio, ASR_SAMPLE_RATE),
            false => Reader::open(audio, ASR_SAMPLE_RATE),
        };
        let reader = reader.with_context(|| file.display().to_string())?;
        let windows = reader.duration_hint().map_or(f64::MAX, |it| (it / WINDOW_SECONDS).ceil());
        Ok((windows as usize).saturating_mul(reader.signals()))
    }
}

/// The slots to ask for. They are capped where a larger batch would take more memory and save
/// little time.
fn workload(host: &Host, windows: usize, beams: usize) -> Workload {
    let most = if host.cuda.is_some() { 8 } else { 4 };
    // The weights are read once for a step, and two windows' beams are rows enough to share that.
    let windows = windows.min(if beams > 1 { most / 2 } else { most });
    Workload { tasks: vec![Task::Transcribe], wanted_slots: windows * beams }
}
