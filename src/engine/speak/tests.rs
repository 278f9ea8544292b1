use super::*;
use crate::families::Renderer;
use crate::{AudioFormat, Config, Decoding, Engine, testing};

const TEXT: &str = "Dr. Lee paid $1,234.56. Good!\n\nBye.<break time='1s'/>";

fn gpa() -> (Engine, SpeakOptions) {
    let decoding = Decoding { ignore_end: true, ..Decoding::new() }.max_new_tokens(5).seed(1);
    let config = Config { slots: Some(1), ..testing::config() };
    (testing::engine(testing::random("gpa"), &config), SpeakOptions::new().decoding(decoding))
}

/// The audio that needs no more text.
fn so_far(speech: &mut Speech) -> Vec<f32> {
    let mut samples = Vec::new();
    loop {
        match speech.advance().unwrap() {
            SpeechProgress::Audio(block) => samples.extend(block),
            SpeechProgress::NeedsText if speech.has_words() => _ = speech.wait_for_text(),
            _ => return samples,
        }
    }
}

#[test]
fn a_text_that_is_pushed_a_character_at_a_time_sounds_as_the_whole_does() {
    let (engine, options) = gpa();
    let options = options.speed(1.5);
    let whole = so_far(&mut engine.speak(TEXT, &options).unwrap());
    let (mut text, mut speech) = engine.speak_live(&options).unwrap();
    let mut samples = Vec::new();
    for (at, c) in TEXT.char_indices() {
        text.push(&c.to_string()).unwrap();
        samples.extend(so_far(&mut speech));
        assert_eq!(samples.is_empty(), at < TEXT.find(" Good").unwrap());
    }
    text.finish();
    samples.extend(speech.flat_map(Result::unwrap));
    assert_eq!(samples.len(), whole.len());
    assert!(samples.iter().zip(&whole).all(|(a, b)| (a - b).abs() < 1e-3));
}

#[test]
fn a_speech_that_gives_its_model_back_after_each_piece_sounds_as_the_whole_does() {
    let (engine, options) = gpa();
    let whole = so_far(&mut engine.speak(TEXT, &options).unwrap());
    let mut speech = engine.speak_by_piece(TextSource::Whole(TEXT), &options).unwrap();
    let (mut samples, mut rests) = (Vec::new(), 0);
    loop {
        match speech.advance().unwrap() {
            SpeechProgress::Audio(block) => samples.extend(block),
            SpeechProgress::NeedsText => {
                speech.give_back();
                assert_eq!(Arc::strong_count(&engine.0), 1);
                assert!(speech.wait_for_text());
                speech.resume(&engine).unwrap();
                rests += 1;
            }
            SpeechProgress::Ended => break,
        }
    }
    assert_eq!((rests, samples.len()), (2, whole.len()));
    assert!(samples.iter().zip(&whole).all(|(a, b)| (a - b).abs() < 1e-3));
}

#[test]
fn a_sentence_that_looks_whole_is_spoken_once_its_text_has_stopped() {
    let (engine, options) = gpa();
    let (mut text, mut speech) = engine.speak_live(&options).unwrap();
    text.push("Let me look that up.").unwrap();
    assert!(!speech.has_words() && speech.next().unwrap().is_ok());
}

#[test]
fn a_renderer_whose_thread_has_died_fails_the_model() {
    struct Doomed(crate::runtime::ThreadBound<()>);
    impl Renderer for Doomed {
        fn push(&mut self, _: &[i32]) -> Result<Vec<f32>> {
            self.0.with(|()| panic!("on purpose"))
        }

        fn end_piece(&mut self) -> Result<Vec<f32>> {
            self.push(&[])
        }
    }
    let (engine, options) = gpa();
    let (mut text, mut speech) = engine.speak_live(&options).unwrap();
    let thread = crate::runtime::ThreadBound::spawn("codec", || Ok(())).unwrap();
    let begun = engine.synthesizer().unwrap().begin(&options, &speech.warnings).unwrap();
    let Voicing::Codes(references, _) = begun else { panic!("GPA has codes") };
    let doomed = Codes::new(references, Box::new(Doomed(thread)), &options, &speech.carryover);
    speech.held.as_mut().unwrap().source = Box::new(doomed);
    text.push("Hi. ").unwrap();
    assert!(!engine.0.vitals.has_failed());
    assert!(speech.next().unwrap().is_err() && engine.0.vitals.has_failed());
}

#[test]
fn a_flush_speaks_half_a_sentence_and_frees_the_only_slot() {
    let (engine, options) = gpa();
    let (mut text, mut speech) = engine.speak_live(&options).unwrap();
    text.push("Half a").unwrap();
    assert!(so_far(&mut speech).is_empty());
    text.flush().unwrap();
    assert!(!so_far(&mut speech).is_empty());
    assert_eq!(engine.activity().busy_slots, 0);
    assert!(!so_far(&mut engine.speak("Another.", &options).unwrap()).is_empty());
}

#[test]
fn bad_text_is_an_error_after_the_sentences_before_it() {
    let (engine, options) = gpa();
    let outcome = |pushed: &str| {
        let (mut text, speech) = engine.speak_live(&options).unwrap();
        text.push(pushed).unwrap();
        text.finish();
        let mut blocks = Vec::from_iter(speech);
        (blocks.pop().unwrap().unwrap_err().to_string(), !blocks.is_empty())
    };
    assert!(
        matches!(outcome("Hi. <break time='x'/> So. "), (cause, true) if cause.contains("break"))
    );
    assert!(matches!(outcome("... "), (cause, false) if cause.contains("nothing to speak")));
}

#[test]
fn only_text_that_waits_counts_towards_the_limit() {
    let (engine, options) = gpa();
    let (mut text, mut speech) = engine.speak_live(&options).unwrap();
    text.most_waiting = 10;
    text.push("Olé. And").unwrap();
    assert!(text.push(" so on").unwrap_err().to_string().contains("more than 10 characters"));
    so_far(&mut speech);
    text.push(" so on").unwrap();
    assert!(text.push("!").is_err());
}

#[test]
fn a_writer_gets_the_samples_of_a_whole_file_at_the_chosen_rate() {
    let (engine, options) = gpa();
    let speech = || engine.speak("Hello.", &options).unwrap();
    let seconds =
        speech().flat_map(Result::unwrap).count() as f64 / f64::from(speech().sample_rate());
    let (whole, mut written) = (speech().encode(AudioFormat::Wav, Some(8000)).unwrap(), Vec::new());
    speech().write_to(&mut written, AudioFormat::Pcm, Some(8000)).unwrap();
    assert_eq!(written.len(), 2 * (8000.0 * seconds).round() as usize);
    assert_eq!(hound::WavReader::new(&whole[..]).unwrap().len() as usize, written.len() / 2);
    assert!(whole.ends_with(&written));
}

#[test]
fn a_speech_that_waits_for_text_can_be_cancelled() {
    let (engine, options) = gpa();
    let (_text, mut speech) = engine.speak_live(&options).unwrap();
    options.cancel.set();
    assert!(speech.next().unwrap().unwrap_err().to_string().contains("cancelled"));
}

#[test]
fn a_write_is_tried_again_only_if_it_lost_nothing() {
    let (engine, options) = gpa();
    let mut speech = engine.speak(TEXT, &options).unwrap();
    assert!(speech.encode(AudioFormat::Opus, Some(44_100)).is_err());
    let full = speech.write_to(&mut [0; 64][..], AudioFormat::Wav, None).unwrap_err();
    assert!(full.to_string().contains("writing the speech"), "{full}");
    let again = speech.encode(AudioFormat::Wav, None).unwrap_err();
    assert!(again.to_string().contains("earlier failure"), "{again}");
}
