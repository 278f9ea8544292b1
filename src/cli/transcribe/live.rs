//! `voxlet transcribe --live`.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::ProgressBar;
use serde::Serialize;

use super::destination::Destination;
use super::folder::Claim;
use super::interrupt::{Interrupt, is_stream};
use super::layout::TranscriptFormat;
use super::queue::{Action, Job};
use super::recordings::Recordings;
use super::writer::{SIGNAL_POLL, about};
use super::{Args, workload};
use crate::audio::{Audio, Reader};
use crate::cli::terminal::{self, shown};
use crate::config::Config;
use crate::engine::{AudioInput, Engine, LiveEvent, TurnText};
use crate::families::ASR_SAMPLE_RATE;
use crate::options::{LiveOptions, TranscribeOptions};
use crate::store::ResolvedModel;
use crate::text::{Word, to_the_millisecond};
use crate::warning::{Warning, Warnings};

/// A turn's final pass can start while the last pass for its partials is being stopped.
const PASSES_AT_ONCE: usize = 2;

pub fn run(args: &Args, model: &str, config: &Config, options: TranscribeOptions) -> Result<()> {
    let recordings = Recordings::find(&args.files, args.raw.is_some())?;
    if recordings.list.len() > 1 || recordings.from_folder {
        bail!("--live takes one input, such as - for standard input");
    }
    let [format @ (TranscriptFormat::Text | TranscriptFormat::Json)] = args.formats()[..] else {
        bail!("--live writes either text or json");
    };
    let beams = options.beams().get();
    let shows_partials = format == TranscriptFormat::Json || io::stderr().is_terminal();
    let config = &Config { diarizer: None, ..config.clone() };
    let mut options = LiveOptions::new().transcribe(options).partials(shows_partials);
    options.turn_silence = args.turn_silence.map(Duration::from_millis).or(options.turn_silence);
    options.check()?;
    let (mut queue, shared) = args.plan(recordings)?;
    let Some(Job { ref file, action }) = queue.next() else { return Ok(()) };
    let failed = |error| anyhow!(about(file, &error));
    let mut claim = match action {
        Action::Transcribe(claim) => claim,
        Action::Skip => return Ok(()),
        Action::Fail(error) => return Err(failed(error)),
    };
    let mut shared = Vec::from_iter(shared);
    let destination = &mut claim.as_mut().map_or(&mut shared, |it| &mut it.destinations)[0];
    // An unreadable file fails here, before anything is downloaded.
    if let Err(error) = args.expected_windows(file) {
        // A file of results is not begun for this alone.
        if destination.is_stdout() {
            write_notice(destination, Notice::error(file, &error))?;
        }
        return Err(failed(error));
    }

    let model = ResolvedModel::resolve(model, config.offline)?;
    let engine = Engine::load_workload(&model, config, workload(PASSES_AT_ONCE, beams))?;
    let (sender, events) = channel();
    let (failures, interrupt) = (sender.clone(), Interrupt::watch()?);
    let (input, _session) = engine.start_session(ASR_SAMPLE_RATE, &options, move |event| {
        drop(event.public().map(|event| sender.send(event)));
    })?;
    let audio = args.reading().audio(file, &interrupt);
    let damage = audio.warnings.clone();
    std::thread::spawn(move || feed(audio, input, &failures));

    let caption = terminal::progress_bar(None, "{msg:.dim}")?;
    let mut printer = Printer { destination, caption, printed: Warnings::default() };
    let (mut ended_by, mut failure) = (None, None);
    loop {
        if let Some(signal) = interrupt.take() {
            if ended_by.replace(signal).is_some() || !is_stream(file) {
                break;
            }
            interrupt.end_streams();
        }
        match events.recv_timeout(SIGNAL_POLL) {
            Ok(Ok(event)) => printer.print(&event)?,
            // Later turns may still be heard, so only the last failure ends the command.
            Ok(Err(error)) => {
                let error = anyhow::Error::from(error);
                write_notice(printer.destination, Notice::error(file, &error))?;
                failure.replace(error).iter().for_each(|it| tracing::error!("{it:#}"))
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    if let warnings @ [_, ..] = &damage.to_vec()[..] {
        warnings.iter().for_each(|warning| tracing::warn!("{}: {warning}", shown(file)));
        write_notice(printer.destination, Notice::Warning { warnings })?;
    }
    printer.caption.finish_and_clear();
    match (failure, ended_by) {
        (Some(error), _) => Err(failed(error)),
        (_, Some(signal)) => {
            drop((shared, claim));
            Ok(signal_hook::low_level::emulate_default_handler(signal)?)
        }
        (None, None) => {
            shared.into_iter().try_for_each(Destination::publish)?;
            claim.map_or(Ok(()), Claim::publish)
        }
    }
}

fn feed(audio: Audio, mut input: AudioInput, failures: &Sender<crate::Result<LiveEvent>>) {
    let push_all = || -> crate::Result<()> {
        let mut reader = Reader::open_live(audio, ASR_SAMPLE_RATE)?;
        while let Some(samples) = reader.read()? {
            input.push(&samples)?;
        }
        Ok(())
    };
    if let Err(error) = push_all() {
        let _ = failures.send(Err(error));
    }
}

struct Printer<'a> {
    destination: &'a mut Destination,
    /// The open turn's partial text, which a terminal shows in place.
    caption: ProgressBar,
    printed: Warnings,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    r#type: &'a str,
    text: &'a str,
    #[serde(serialize_with = "to_the_millisecond")]
    start: f64,
    #[serde(serialize_with = "to_the_millisecond")]
    end: f64,
    language: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    words: &'a [Word],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [Warning],
}

/// A JSON line that is about the input, and has no text.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Notice<'a> {
    Warning { warnings: &'a [Warning] },
    Error { file: String, error: String },
}

impl Notice<'_> {
    fn error(file: &Path, error: &anyhow::Error) -> Self {
        Self::Error { file: file.display().to_string(), error: format!("{error:#}") }
    }
}

fn write_notice(destination: &mut Destination, notice: Notice) -> Result<()> {
    match destination.format {
        TranscriptFormat::Json => destination.write(&(serde_json::to_string(&notice)? + "\n")),
        _ => Ok(()),
    }
}

impl Printer<'_> {
    fn print(&mut self, event: &LiveEvent) -> Result<()> {
        let (r#type, turn) = match event {
            LiveEvent::Partial(turn) => ("partial", turn),
            LiveEvent::Final(turn) => ("final", turn),
        };
        let &TurnText { ref text, start, end, ref language, ref words, ref warnings, .. } = turn;
        for warning in warnings.iter().filter(|&warning| self.printed.add(warning.clone())) {
            tracing::warn!("{warning}");
        }
        if self.destination.format == TranscriptFormat::Json {
            let line = JsonLine {
                r#type,
                text,
                start,
                end,
                language: language.as_deref(),
                words,
                warnings,
            };
            return self.destination.write(&(serde_json::to_string(&line)? + "\n"));
        }
        let line = text.replace(char::is_control, " ");
        if let LiveEvent::Partial(_) = event {
            self.caption.set_message(line);
            return Ok(());
        }
        self.caption.set_message("");
        if line.is_empty() { Ok(()) } else { self.destination.write(&(line + "\n")) }
    }
}
