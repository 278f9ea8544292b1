//! Tells a recording's speakers apart beside its recognition, from the same reading of it.

use std::collections::VecDeque;
use std::io::{BufWriter, Seek, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use tracing::Span;

use crate::audio::{Audio, Reader};
use crate::families::ASR_SAMPLE_RATE;
use crate::helpers::{Diarization, Diarizer, Speakers};
use crate::options::{Cancel, TranscribeOptions};
use crate::text::{Segment, SpeakerTurn, Transcript};

/// The diarizer's thread gets the audio a second at a time, and may be this many seconds behind. That
/// is more than a GPU's batch, so recognition goes on while one runs.
const BLOCK_SAMPLES: usize = ASR_SAMPLE_RATE as usize;
const BLOCKS_BEHIND: usize = 256;
const STOPPED: &str = "the thread that tells speakers apart has stopped";

/// Gives segments their speakers. Who is who is settled only at the recording's end, so until then
/// it holds the segments back.
pub struct Labeller {
    /// `None` once the turns are known.
    listening: Option<Listening>,
    turns: Vec<SpeakerTurn>,
    speakers: Speakers,
    held: VecDeque<Segment>,
    /// Whether the caller asked for the words' times.
    keeps_words: bool,
}

impl Labeller {
    /// For a recording that is still to be pushed.
    pub fn beside(diarization: Diarization, keeps_words: bool) -> Result<Self> {
        let listening = Some(Listening::start(diarization)?);
        Ok(Self { listening, keeps_words, ..Self::after(Vec::new()) })
    }

    /// For one whose turns are known.
    pub fn after(turns: Vec<SpeakerTurn>) -> Self {
        let (speakers, held) = (Speakers::new(&turns), VecDeque::new());
        Self { listening: None, turns, speakers, held, keeps_words: false }
    }

    pub fn is_listening(&self) -> bool {
        self.listening.is_some()
    }

    pub fn turns(&self) -> &[SpeakerTurn] {
        &self.turns
    }

    /// Waits if the diarizer is far behind.
    pub fn push_audio(&mut self, samples: &[f32]) -> Result<()> {
        match self.listening.as_mut().map(|it| it.push(samples)) {
            // The thread has failed, and ending it gives the cause.
            Some(false) => self.end_audio(),
            _ => Ok(()),
        }
    }

    /// Lets the diarizer finish while the last windows are being recognised.
    pub fn close_audio(&mut self) {
        self.listening.iter_mut().for_each(Listening::close);
    }

    /// Waits for the turns of the audio so far, and labels what is held.
    pub fn end_audio(&mut self) -> Result<()> {
        let Some(listening) = self.listening.take() else { return Ok(()) };
        self.turns = listening.finish()?;
        self.speakers = Speakers::new(&self.turns);
        std::mem::take(&mut self.held).into_iter().for_each(|segment| self.push_segment(segment));
        Ok(())
    }

    pub fn push_segment(&mut self, segment: Segment) {
        match self.listening {
            Some(_) => self.held.push_back(segment),
            None => self.held.extend(self.speakers.label(segment)),
        }
    }

    /// The next segment, once the turns are known. If the diarizer failed, it has no speaker.
    pub fn take_segment(&mut self) -> Option<Segment> {
        let mut segment = self.held.pop_front_if(|_| self.listening.is_none())?;
        segment.words.retain(|_| self.keeps_words);
        Some(segment)
    }
}

/// A diarization on a thread of its own. Dropping it stops the thread, and waits for that.
struct Listening {
    block: Vec<f32>,
    /// `None` once the audio has ended.
    sender: Option<SyncSender<Vec<f32>>>,
    /// `None` once it has been joined.
    thread: Option<JoinHandle<Result<Vec<SpeakerTurn>>>>,
    stop: Cancel,
}

impl Listening {
    fn start(mut diarization: Diarization) -> Result<Self> {
        let (sender, blocks) = sync_channel::<Vec<f32>>(BLOCKS_BEHIND);
        let (stop, span) = (Cancel::default(), Span::current());
        let stopped = stop.clone();
        let thread = std::thread::Builder::new().name("speakers".to_owned()).spawn(move || {
            let _entered = span.enter();
            blocks
                .iter()
                .try_for_each(|it| stopped.check().and_then(|()| diarization.push(&it)))?;
            stopped.check().and_then(|()| diarization.finish())
        })?;
        Ok(Self { block: Vec::new(), sender: Some(sender), thread: Some(thread), stop })
    }

    /// Says whether the thread still runs.
    fn push(&mut self, samples: &[f32]) -> bool {
        self.block.extend(samples);
        self.block.len() < BLOCK_SAMPLES || self.send()
    }

    fn send(&mut self) -> bool {
        let block = std::mem::take(&mut self.block);
        self.sender.as_ref().is_some_and(|sender| sender.send(block).is_ok())
    }

    fn close(&mut self) {
        self.send();
        self.sender = None;
    }

    fn finish(mut self) -> Result<Vec<SpeakerTurn>> {
        self.close();
        self.join()
    }

    fn join(&mut self) -> Result<Vec<SpeakerTurn>> {
        self.sender = None;
        self.thread.take().context(STOPPED)?.join().ok().context(STOPPED)?
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.stop.set();
        let _ = self.join();
    }
}

/// A transcript with speaker turns and no text, which takes no recogniser. `progress` is given the
/// seconds that have been read and those that the file claims, and can stop the work.
pub fn diarize(
    diarizer: &Diarizer,
    audio: Audio,
    options: &TranscribeOptions,
    mut progress: impl FnMut(f64, Option<f64>) -> Result<()>,
) -> Result<Transcript> {
    let (warnings, mut duration) = (audio.warnings.clone(), 0.0);
    let reader = Reader::open(audio, ASR_SAMPLE_RATE)?;
    let length = reader.duration_hint();
    let diarization = diarizer.start(&options.speakers.clone().unwrap_or_default())?;
    let speaker_turns = turns_of(reader, diarization, options, |_, seconds| {
        duration = seconds;
        progress(seconds, length)
    })?;
    let (text, language, segments, cut_short) = Default::default();
    let warnings = warnings.to_vec();
    Ok(Transcript { text, language, duration, segments, speaker_turns, cut_short, warnings })
}

/// Reads a recording for its turns alone. `each_block` is shown the samples, and the seconds so far.
fn turns_of(
    mut reader: Reader,
    diarization: Diarization,
    options: &TranscribeOptions,
    mut each_block: impl FnMut(&[f32], f64) -> Result<()>,
) -> Result<Vec<SpeakerTurn>> {
    let (mut labeller, mut seconds) = (Labeller::beside(diarization, false)?, 0.0);
    while let Some(samples) = reader.read()? {
        seconds += samples.len() as f64 / f64::from(ASR_SAMPLE_RATE);
        options.cancel.check()?;
        options.check_length(reader.duration_hint().unwrap_or(0.0).max(seconds))?;
        each_block(&samples, seconds)?;
        labeller.push_audio(&samples)?;
    }
    labeller.end_audio().map(|()| labeller.turns)
}

/// For a recogniser that doesn't time its words, whose windows must end where the turns do. The
/// samples wait for it in a temporary file, at 230 MB an hour, so a pipe too is read only once.
pub fn turns_first(
    reader: Reader,
    diarization: Diarization,
    options: &TranscribeOptions,
) -> Result<(Vec<SpeakerTurn>, Audio)> {
    const FAILED: &str = "can't keep the audio in a temporary file (TMPDIR sets its folder)";
    let mut kept = BufWriter::new(tempfile::tempfile().context(FAILED)?);
    let turns = turns_of(reader, diarization, options, |samples, _| {
        samples.iter().try_for_each(|it| kept.write_all(&it.to_le_bytes())).context(FAILED)
    })?;
    kept.rewind().context(FAILED)?;
    let format = format!("f32le:{ASR_SAMPLE_RATE}").parse()?;
    Ok((turns, Audio::reader(kept.into_parts().0).raw(format)))
}
