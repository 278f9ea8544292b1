//! `voxlet transcribe`.

mod batch;
mod destination;
mod interrupt;
mod layout;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use self::batch::{Batch, BatchEvent};
use self::destination::Destination;
use self::interrupt::Interrupt;
use self::layout::{TranscriptFormat, TranscriptLayout};
use super::settings::{DecodingArgs, ModelArgs};
use super::{DEFAULT_RECOGNISER, is_dash, terminal};
use crate::audio::{Audio, RawFormat, Reader};
use crate::engine::Engine;
use crate::families::ASR_SAMPLE_RATE;
use crate::load::Host;
use crate::options::TranscribeOptions;
use crate::plan::{Task, Workload};
use crate::store::ResolvedModel;

/// A recording no longer than this is one window for every family.
const WINDOW_SECONDS: f64 = 30.0;
const SIGNAL_POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// Recordings in any ordinary format; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// A file for all results, or a folder for one file each [default: standard output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// [default: by the output's extension, or else text]
    #[arg(short, long, ignore_case = true)]
    format: Option<TranscriptFormat>,
    /// The spoken language, as a code such as es [default: detected]
    #[arg(short, long, value_name = "CODE")]
    language: Option<String>,
    /// Write English whatever is spoken
    #[arg(long)]
    translate: bool,
    /// Text whose names and spellings the transcript should follow
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Give each word its own times, in JSON and for subtitles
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
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    decoding: DecodingArgs,
}

/// How one file's turn ended.
enum Outcome {
    Done,
    Failed(anyhow::Error),
    /// Holds the signal's number.
    Interrupted(i32),
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (model, config) = self.model.resolve(DEFAULT_RECOGNISER)?;
        let options = self.options()?;
        options.check()?;
        let format = self
            .format
            .or_else(|| TranscriptFormat::of(self.output.as_deref()?))
            .unwrap_or_default();
        let mut destination = Destination::new(self.output.as_deref(), &self.files, format)?;
        let windows = self.expected_windows()?;
        let model = ResolvedModel::resolve(&model, config.offline)?;
        let engine = Engine::load_workload(&model, &config, |host| {
            workload(host, windows, options.beams().get())
        })?;
        engine.check_transcription(&options)?;

        let interrupt = Interrupt::watch()?;
        let recordings = self.files.iter().map(|file| self.audio(file, &interrupt)).collect();
        let (batch, results) = Batch::start(&engine, recordings, &options);
        let mut failures = 0;
        for (index, (file, events)) in self.files.iter().zip(results).enumerate() {
            let layout = TranscriptLayout::new(
                format,
                destination.is_terminal() && windows > self.files.len(),
            );
            match self.follow(index, &events, layout, &mut destination, &interrupt)? {
                Outcome::Done => {}
                Outcome::Failed(error) if self.files.len() == 1 => {
                    destination.abandon();
                    return Err(error.context(file.display().to_string()));
                }
                Outcome::Failed(error) => {
                    tracing::error!("{}: {error:#}", file.display());
                    failures += 1;
                }
                Outcome::Interrupted(signal) => {
                    destination.abandon();
                    return Ok(signal_hook::low_level::emulate_default_handler(signal)?);
                }
            }
        }
        batch.wait();
        destination.finish()?;
        if failures > 0 {
            bail!("{failures} of {} files failed", self.files.len());
        }
        Ok(())
    }

    fn options(&self) -> Result<TranscribeOptions> {
        Ok(TranscribeOptions {
            language: self.language.clone(),
            translate: self.translate,
            prompt: self.prompt.clone(),
            word_timestamps: self.word_timestamps,
            no_vad: self.no_vad,
            beam_size: self.beam_size,
            decoding: self.decoding.checked()?,
            ..TranscribeOptions::new()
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

    /// Roughly how many windows there are. A lone file that is unreadable fails here, before
    /// anything is downloaded.
    fn expected_windows(&self) -> Result<usize> {
        if self.files.iter().filter(|file| is_dash(file)).count() > 1 {
            bail!("standard input (-) can be read only once");
        }
        let [file] = self.files.as_slice() else { return Ok(self.files.len()) };
        if is_stream(file) {
            return Ok(usize::MAX);
        }
        let reader = Reader::open(self.formatted(Audio::file(file)), ASR_SAMPLE_RATE);
        let seconds = reader.with_context(|| file.display().to_string())?.duration_hint();
        Ok(seconds.map_or(usize::MAX, |seconds| (seconds / WINDOW_SECONDS) as usize + 1))
    }

    /// Writes one file's text as it arrives.
    fn follow(
        &self,
        index: usize,
        events: &Receiver<BatchEvent>,
        mut layout: TranscriptLayout,
        destination: &mut Destination,
        interrupt: &Interrupt,
    ) -> Result<Outcome> {
        let (file, count) = (&self.files[index], self.files.len());
        let bar = terminal::progress_bar(None, "{prefix} {wide_bar} {pos}/{len} s, {eta} left")?;
        if destination.is_terminal() && layout.writes_partial_lines() {
            // The bar would be drawn over the text.
            bar.finish_and_clear();
        }
        bar.set_prefix(format!("{} of {count}", index + 1));
        let (mut so_far, mut ended_by) = (None, None);
        let outcome = loop {
            if let Some(signal) = interrupt.take() {
                if !is_stream(file) || ended_by.replace(signal).is_some() {
                    break Outcome::Interrupted(signal);
                }
                interrupt.end_streams();
                tracing::info!("Finishing the audio that has arrived; Ctrl-C again stops at once");
            }
            match events.recv_timeout(SIGNAL_POLL) {
                Ok(BatchEvent::Segment(segment, status)) => {
                    bar.set_length(status.length.unwrap_or(status.metadata.duration) as u64);
                    bar.set_position(segment.end as u64);
                    destination.write(index, &layout.push(segment))?;
                    so_far = Some(status.metadata);
                }
                Ok(BatchEvent::End(metadata)) => {
                    so_far = Some(metadata);
                    break Outcome::Done;
                }
                Ok(BatchEvent::Failure(error)) => break Outcome::Failed(error.into()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("a transcribing thread has stopped"),
            }
        };
        bar.finish_and_clear();
        if let (Some(_), Outcome::Failed(error)) = (ended_by, &outcome) {
            tracing::error!("{}: {error:#}", file.display());
        }
        let outcome = ended_by.map_or(outcome, Outcome::Interrupted);
        let whole = matches!(outcome, Outcome::Done);
        match so_far {
            Some(mut metadata) => {
                let reached_limit = metadata.cut_short;
                metadata.cut_short |= !whole;
                destination.write(index, &layout.finish(file, metadata)?)?;
                if reached_limit {
                    let remedy = "raise --max-new-tokens or --max-seq-len";
                    tracing::warn!("{}: the text was cut short; {remedy}", file.display());
                }
                destination.end_file(whole)?;
            }
            // A failed file gets an empty line, so that line N of the output is still file N.
            None if count > 1 && matches!(outcome, Outcome::Failed(_)) => {
                destination.skip_file()?
            }
            None => {}
        }
        Ok(outcome)
    }
}

fn is_stream(file: &Path) -> bool {
    is_dash(file) || file.exists() && !file.is_file() && !file.is_dir()
}

/// The slots to ask for. They are capped where a larger batch would take more memory and save
/// little time.
fn workload(host: &Host, windows: usize, beams: usize) -> Workload {
    let most = if host.cuda.is_some() { 8 } else { 4 };
    // The weights are read once for a step, and two windows' beams are rows enough to share that.
    let windows = windows.min(if beams > 1 { most / 2 } else { most });
    Workload { tasks: vec![Task::Transcribe], wanted_slots: windows * beams }
}
