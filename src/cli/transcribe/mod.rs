//! `voxlet transcribe`.

mod batch;
pub mod cluster;
mod destination;
mod folder;
mod interrupt;
mod layout;
mod live;
mod models;
mod queue;
mod recordings;
mod report;
mod speakers;
mod target;
mod writer;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::batch::Batch;
use self::destination::Destination;
use self::interrupt::{Interrupt, is_stream};
use self::layout::TranscriptFormat;
use self::models::Models;
use self::queue::Queue;
use self::recordings::Recordings;
use self::report::Report;
use self::speakers::SpeakerArgs;
use super::DEFAULT_RECOGNISER;
use super::settings::{DecodingArgs, ModelArgs};
use crate::audio::{Audio, RawFormat, Reader};
use crate::engine::gpu_windows;
use crate::families::ASR_SAMPLE_RATE;
use crate::options::TranscribeOptions;
use crate::plan::{Footprint, Task, Workload};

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
    speakers: SpeakerArgs,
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
        let count = recordings.list.len();
        let is_batch = self.is_batch(&recordings);
        let (queue, shared) = self.plan(recordings)?;
        let files = queue.files();
        let mut report = Report::new(shared, is_batch, count, files.len());
        let windows = match files[..] {
            [] => return report.finish(),
            [file] => match self.expected_windows(file) {
                // A lone file that is unreadable fails here, before anything is downloaded.
                Err(error) if !is_batch => return report.refuse(file, error),
                windows => windows.unwrap_or(1),
            },
            // Any of them may be long, and opening each to see would delay the start.
            _ => usize::MAX,
        };
        let is_long = files.len() == 1 && windows > 1;
        let workload = workload(windows, options.beams().get());
        let models = Models::load(&model, &config, &self.formats(), &options, workload)?;
        if let Models::Recogniser(engine) = &models {
            super::leave_open(engine);
        }

        let interrupt = Interrupt::watch()?;
        let (reading, streams) = (self.reading(), interrupt.clone());
        let batch = Batch::start(&models, queue, move |it| reading.audio(it, &streams), &options);
        if let Some(signal) = report.follow(&batch, is_long, &interrupt)? {
            report.interrupted();
            return Ok(signal_hook::low_level::emulate_default_handler(signal)?);
        }
        batch.wait()?;
        report.finish()
    }

    /// Whether a failure is only counted, and doesn't end the command.
    fn is_batch(&self, recordings: &Recordings) -> bool {
        recordings.from_folder || recordings.list.len() > 1 || self.skip_existing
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

    fn plan(&self, recordings: Recordings) -> Result<(Queue, Option<Destination>)> {
        Queue::plan(recordings, self.output.as_deref(), self.formats(), self.skip_existing)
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
            speakers: self.speakers.options(self.formats().contains(&TranscriptFormat::Rttm))?,
            beam_size: self.beam_size,
            decoding: self.decoding.checked()?,
            ..TranscribeOptions::new().keywords(&self.keywords)
        })
    }

    fn reading(&self) -> Reading {
        Reading { raw: self.raw, track: self.track, channel: self.channel }
    }

    /// Roughly how many windows `file` has.
    fn expected_windows(&self, file: &Path) -> Result<usize> {
        if is_stream(file) {
            return Ok(usize::MAX);
        }
        let audio = self.reading().formatted(Audio::file(file));
        let reader = match self.split_channels {
            true => Reader::open_channels(audio, ASR_SAMPLE_RATE),
            false => Reader::open(audio, ASR_SAMPLE_RATE),
        }?;
        let windows = reader.duration_hint().map_or(f64::MAX, |it| (it / WINDOW_SECONDS).ceil());
        Ok((windows as usize).saturating_mul(reader.signals()))
    }
}

/// How each recording is read.
#[derive(Clone, Copy)]
struct Reading {
    raw: Option<RawFormat>,
    track: Option<NonZeroUsize>,
    channel: Option<NonZeroUsize>,
}

impl Reading {
    fn audio(self, file: &Path, interrupt: &Interrupt) -> Audio {
        let audio =
            if is_stream(file) { Audio::reader(interrupt.stream(file)) } else { Audio::file(file) };
        self.formatted(audio)
    }

    fn formatted(self, mut audio: Audio) -> Audio {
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
}

/// The slots to ask for. They are capped where a larger batch would take more memory and save
/// little time.
fn workload(windows: usize, beams: usize) -> impl FnOnce(&Footprint, bool) -> Workload {
    move |footprint, has_gpu| {
        let (most, most_with_beams) = if has_gpu { (gpu_windows(footprint), 4) } else { (4, 2) };
        // The weights are read once for a step, and a few windows' beams are rows enough to share that.
        let windows = windows.min(if beams > 1 { most_with_beams } else { most });
        Workload { tasks: vec![Task::Transcribe], wanted_slots: windows * beams }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_the_windows_up_to_a_cap_for_the_model_and_its_device() {
        let decoder = Footprint::of_any_decoder();
        let transducer = Footprint { cache: None, ..decoder.clone() };
        let slots = |windows, has_gpu| {
            [&decoder, &transducer].map(|model| workload(windows, 1)(model, has_gpu).wanted_slots)
        };
        assert_eq!([3, 40, usize::MAX].map(|it| slots(it, true)), [[3, 3], [16, 40], [16, 64]]);
        assert_eq!(slots(usize::MAX, false), [4, 4]);
        assert_eq!(workload(40, 5)(&decoder, true).wanted_slots, 20);
    }
}
