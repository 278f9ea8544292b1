use std::io::Read;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::audio::{Channels, Clip, resample};
use crate::testing::{self, word_error_rate};
use crate::{
    Audio, Config, Decoding, Engine, ErrorKind, LiveEvent, LiveOptions, TranscribeOptions, TurnText,
};

const SECOND: usize = 16_000;

static WHISPER: LazyLock<Engine> = LazyLock::new(|| {
    let name = std::env::var("VOXLET_TEST_WHISPER").unwrap_or("whisper-tiny".into());
    testing::engine(name, &Config { slots: Some(4), ..testing::quick_config() })
});

/// 4.5 s at 16 kHz.
fn sentence() -> Vec<f32> {
    let Clip { samples, rate } = Clip::decode(testing::sample().0, Channels::First, 30.0).unwrap();
    resample(&samples, rate, SECOND as u32).unwrap()
}

fn silence(seconds: usize) -> Vec<f32> {
    vec![0.0; seconds * SECOND]
}

fn finals_only() -> LiveOptions {
    LiveOptions::new().partials(false).transcribe(TranscribeOptions::new().language("en"))
}

fn finals(events: impl Iterator<Item = crate::Result<LiveEvent>>) -> Vec<TurnText> {
    let last = |event| if let LiveEvent::Final(turn) = event { Some(turn) } else { None };
    events.map(Result::unwrap).filter_map(last).collect()
}

fn is_the_sentence(text: &str) -> bool {
    word_error_rate(testing::sample().1, text) == 0.0
}

#[test]
fn a_pause_gives_the_turn_its_final_while_the_input_is_open() {
    let (mut audio, mut events) = WHISPER.transcribe_live(24_000, &finals_only()).unwrap();
    let turn = resample(&[sentence(), silence(1)].concat(), 16_000, 24_000).unwrap();
    for (block, begins) in [(480, 0.0), (usize::MAX, 5.5)] {
        turn.chunks(block).for_each(|block| audio.push(block).unwrap());
        let TurnText { text, start, end, .. } = finals(events.by_ref().take(1)).remove(0);
        assert!(is_the_sentence(&text), "{text}");
        assert!((start - begins).abs() < 0.6 && (end - begins - 4.4).abs() < 0.6, "{start} {end}");
    }
    audio.finish();
    assert!(events.next().is_none());
}

#[test]
fn partials_only_grow_and_the_final_has_every_word() {
    // Partials are shed for other sessions' turns, so this test has a model to itself.
    let engine = testing::engine(WHISPER.name(), &testing::quick_config());
    let options = finals_only().partials(true).turn_silence(None);
    let (mut audio, mut events) = engine.transcribe_live(16_000, &options).unwrap();
    let (speech, mut partials) = (sentence().repeat(2), Vec::<String>::new());
    for block in speech.chunks(SECOND / 2) {
        audio.push(block).unwrap();
        // The speaker waits for each pass, so that a slow machine makes as many as a fast one.
        let mut idle_checks = 0;
        while idle_checks < 10 {
            std::thread::sleep(Duration::from_millis(20));
            idle_checks = if engine.0.worker.is_full() { 0 } else { idle_checks + 1 };
        }
        while let Some(event) = events.try_next() {
            let LiveEvent::Partial(turn) = event.unwrap() else { panic!("a final came early") };
            partials.push(turn.text);
        }
    }
    audio.finish();
    assert!(partials.last().is_some_and(|last| last.contains("brown fox")), "{partials:?}");
    assert!(partials.windows(2).all(|pair| pair[1].starts_with(&pair[0])), "{partials:?}");
    let whole = engine.transcribe(Audio::samples(speech, 16_000), &options.transcribe).unwrap();
    assert_eq!(word_error_rate(&whole.text, &finals(events)[0].text), 0.0);
}

#[test]
fn each_commit_gets_one_final_and_cleared_audio_gets_none() {
    let options = finals_only().turn_silence(None);
    let (mut audio, events) = WHISPER.transcribe_live(16_000, &options).unwrap();
    audio.push(&[silence(1), vec![f32::NAN; 100]].concat()).unwrap();
    audio.commit().unwrap();
    audio.push(&sentence()).unwrap();
    audio.clear().unwrap();
    audio.push(&[sentence(), silence(3)].concat()).unwrap();
    audio.commit().unwrap();
    audio.finish();
    let turns = finals(events);
    assert!(turns.len() == 2 && turns[0].text.is_empty(), "{turns:?}");
    assert!(is_the_sentence(&turns[1].text), "{turns:?}");
}

#[test]
fn every_family_gives_finals_to_a_speaker_who_never_pauses() {
    for family in ["whisper", "parakeet", "gpa"] {
        let engine = testing::engine(testing::random(family), &testing::config());
        let decoding = Decoding::new().temperature(0.0).max_new_tokens(4);
        let options = LiveOptions::new().transcribe(TranscribeOptions::new().decoding(decoding));
        let options = options.turn_silence(Some(Duration::from_secs(2)));
        let (mut audio, mut events) = engine.transcribe_live(16_000, &options).unwrap();
        audio.push(&sentence().repeat(7)).unwrap();
        let first = events.find(|event| !matches!(event, Ok(LiveEvent::Partial(_))));
        assert!(finals(first.into_iter())[0].end <= 30.5, "{family}");
        audio.finish();
        assert!(!finals(events).is_empty(), "{family}");
    }
}

#[test]
fn bad_options_are_refused_and_dropping_the_events_ends_the_session() {
    let brief = LiveOptions::new().turn_silence(Some(Duration::from_millis(5)));
    for (rate, options, cause) in [(16, finals_only(), "16 Hz"), (16_000, brief, "from 100 to")] {
        let error = WHISPER.transcribe_live(rate, &options).err().unwrap();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause));
    }
    let (mut audio, events) = WHISPER.transcribe_live(16_000, &finals_only()).unwrap();
    audio.push(&sentence()).unwrap();
    drop(events);
    assert!(audio.commit().unwrap_err().to_string().contains("has ended"));
}

/// Ends when its sender is dropped.
struct Stalled(std::sync::Mutex<Receiver<()>>);

impl Read for Stalled {
    fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
        // The time limit only makes a broken engine fail the test instead of hanging it.
        match self.0.lock().unwrap().recv_timeout(Duration::from_secs(120)) {
            Err(std::sync::mpsc::RecvTimeoutError::Timeout) => {
                Err(std::io::ErrorKind::TimedOut.into())
            }
            _ => Ok(0),
        }
    }
}

#[test]
fn a_finished_window_does_not_wait_for_a_stalled_pipe() {
    // Half a minute of silence ends a window.
    let samples = [sentence(), silence(33)].concat();
    let (open, closed) = channel();
    let pipe = std::io::Cursor::new(bytemuck::cast_slice::<_, u8>(&samples).to_vec());
    let audio = Audio::reader(pipe.chain(Stalled(closed.into())));
    let audio = audio.raw("f32le:16000".parse().unwrap());
    let mut segments = WHISPER.transcribe_stream(audio, &finals_only().transcribe).unwrap();
    assert!(segments.next().unwrap().unwrap().text.starts_with("The quick brown fox"));
    drop(open);
    assert!(segments.all(|segment| segment.is_ok()));
}
