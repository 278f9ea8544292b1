//! `voxlet bench --live`: the time from the end of a turn's speech to its final text.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::report::Percentiles;
use super::{Args, run_requests};
use crate::audio::{Audio, Channels, Clip, resample};
use crate::engine::{Engine, SessionEvent};
use crate::families::ASR_SAMPLE_RATE;
use crate::measure::Work;
use crate::options::{LiveOptions, TranscribeOptions};
use crate::plan::Plan;
use crate::runtime::side_by_side;

const SECOND: usize = ASR_SAMPLE_RATE as usize;
/// A microphone's block: 20 ms.
const BLOCK: usize = SECOND / 50;
const TURN_SILENCE: Duration = Duration::from_millis(500);
/// The silence after each recording.
const GAP: usize = 2 * SECOND;
const MAX_SECONDS: f64 = 3600.0;
/// A final is due after the turn's silence, or this many times its time as a file if that is longer.
const FILE_FACTOR: f64 = 1.5;

#[derive(Serialize)]
pub struct LiveReport {
    model: String,
    sms: Option<u32>,
    streams: usize,
    turns: usize,
    partials: usize,
    turn_seconds: Percentiles,
    /// From the last sample that the detector took for speech, so it includes the turn's silence.
    final_ms: Percentiles,
    /// Each turn's audio as a file, with the model otherwise idle.
    file_ms: Percentiles,
    /// How long after it was due each final came.
    late_ms: Percentiles,
    /// The speed of `--beside`'s recording, in times real time.
    beside_speed: Option<f64>,
    plan: Plan,
}

struct Turn {
    samples: Vec<f32>,
    final_seconds: f64,
    partials: usize,
}

pub fn measure(args: &Args, engine: &Engine, work: &Work) -> Result<LiveReport> {
    let Work::Transcribe(files, options) = work else { bail!("--live measures only recognition") };
    let decode = |file: &Arc<[u8]>| {
        let clip = Clip::decode(Audio::bytes(Arc::clone(file)), Channels::Average, MAX_SECONDS)?;
        Ok([resample(&clip.samples, clip.rate, ASR_SAMPLE_RATE)?, vec![0.0; GAP]].concat())
    };
    let once = files.iter().map(decode).collect::<Result<Vec<_>>>()?;
    let (streams, count) = (usize::from(args.streams), usize::from(args.runs) * once.len());
    let caller = |index: usize| {
        // Callers start at even steps through one recording, and each at another of them.
        let mut samples = vec![0.0; once[0].len() * index / streams];
        samples.extend(once.iter().cycle().skip(index).take(count).flatten());
        call(engine, &samples, options)
    };
    let have_ended = AtomicBool::new(false);
    let callers = || {
        let turns = run_requests(streams, streams, caller);
        have_ended.store(true, Ordering::Relaxed);
        turns
    };
    let repeat = |file| transcribe_until(&have_ended, engine, file, options);
    let (turns, beside_speed) =
        side_by_side(callers, || args.beside.as_deref().map(repeat).transpose())?;
    let turns = Vec::from_iter(turns.into_iter().flatten());
    ensure!(!turns.is_empty(), "no speech was found in the recordings");

    let as_file = |turn: &Turn| {
        let began = Instant::now();
        engine.transcribe(Audio::samples(turn.samples.clone(), ASR_SAMPLE_RATE), options)?;
        Ok(began.elapsed().as_secs_f64())
    };
    let file_seconds = turns.iter().map(as_file).collect::<Result<Vec<_>>>()?;
    let late = |(turn, file): (&Turn, &f64)| {
        turn.final_seconds - TURN_SILENCE.as_secs_f64().max(FILE_FACTOR * file)
    };
    Ok(LiveReport {
        model: engine.name().to_owned(),
        sms: args.model.engine.sms,
        streams,
        turns: turns.len(),
        partials: turns.iter().map(|turn| turn.partials).sum(),
        turn_seconds: Percentiles::of(
            turns.iter().map(|it| it.samples.len() as f64 / SECOND as f64),
        ),
        final_ms: Percentiles::of(turns.iter().map(|turn| 1e3 * turn.final_seconds)),
        file_ms: Percentiles::of(file_seconds.iter().map(|seconds| 1e3 * seconds)),
        late_ms: Percentiles::of(turns.iter().zip(&file_seconds).map(late).map(|it| 1e3 * it)),
        beside_speed,
        plan: engine.plan().clone(),
    })
}

/// Transcribes a file until the first end after `stop` is set, and gives its times real time.
fn transcribe_until(
    stop: &AtomicBool,
    engine: &Engine,
    file: &Path,
    options: &TranscribeOptions,
) -> Result<f64> {
    let (began, mut seconds) = (Instant::now(), 0.0);
    while !stop.load(Ordering::Relaxed) {
        seconds += engine.transcribe(Audio::file(file), options)?.duration;
    }
    Ok(seconds / began.elapsed().as_secs_f64())
}

/// Pushes each block at the moment that a microphone would have it.
fn call(engine: &Engine, samples: &[f32], options: &TranscribeOptions) -> Result<Vec<Turn>> {
    let options = LiveOptions::new().transcribe(options.clone()).turn_silence(Some(TURN_SILENCE));
    let ((sender, events), began) = (channel(), Instant::now());
    let report = move |event| drop(sender.send((began.elapsed().as_secs_f64(), event)));
    let (mut input, _session) = engine.start_session(ASR_SAMPLE_RATE, &options, report)?;
    for (block, count) in samples.chunks(BLOCK).zip(1..) {
        let due = Duration::from_secs_f64(f64::from(count) * BLOCK as f64 / SECOND as f64);
        std::thread::sleep(due.saturating_sub(began.elapsed()));
        input.push(block)?;
    }
    input.finish();

    let (mut turns, mut spans, mut partials) = (Vec::new(), VecDeque::<Range<f64>>::new(), 0);
    let mut start = 0.0;
    for (now, event) in events {
        match event {
            SessionEvent::Began { at, .. } => start = at,
            SessionEvent::Ended { at, .. } => {
                spans.push_back(start..at - TURN_SILENCE.as_secs_f64())
            }
            SessionEvent::Partial { .. } => partials += 1,
            SessionEvent::Final { text, .. } => {
                text?;
                let Range { start, end } = spans.pop_front().unwrap_or_default();
                let [first, last] = [start, end].map(|time| (time * SECOND as f64) as usize);
                let samples = samples.get(first..last).unwrap_or_default().to_vec();
                let partials = std::mem::take(&mut partials);
                turns.push(Turn { samples, final_seconds: now - end, partials });
            }
            SessionEvent::Cleared => {}
            SessionEvent::Failed(error) => return Err(error.into()),
        }
    }
    Ok(turns)
}

impl fmt::Display for LiveReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, streams, turns, partials, .. } = self;
        let Plan { provider, dtype, quantize, .. } = &self.plan;
        writeln!(f, "{model} on {provider}: {dtype}, quantize {quantize}")?;
        writeln!(f, "{turns} turns and {partials} partials, from {streams} callers at a time\n")?;
        if let Some(speed) = self.beside_speed {
            writeln!(f, "the file beside   {speed:.0}x real time")?;
        }
        writeln!(f, "turn              {:.1} s", self.turn_seconds)?;
        writeln!(f, "final text        {} ms after the speech", self.final_ms)?;
        writeln!(f, "as a file         {} ms", self.file_ms)?;
        write!(
            f,
            "late by           {} ms, past {TURN_SILENCE:?} or {FILE_FACTOR}x the file",
            self.late_ms
        )
    }
}
