//! What voxlet adds to the model's own rules, on a random model.

use super::*;
use crate::ErrorKind;
use crate::store::{Reference, Voice};

fn load(config: &Config) -> (Fish, Loader) {
    let loader = testing::loader(testing::random(FAMILY), config);
    (Fish::load(&loader).unwrap(), loader)
}

fn exactly(frames: usize, seed: u64) -> SpeakOptions {
    let decoding = Decoding { ignore_end: true, ..Decoding::new() };
    SpeakOptions::new().decoding(decoding.max_new_tokens(frames).seed(seed))
}

fn codes(rows: usize, frames: usize) -> Codes {
    Codes { rows, values: (0..(rows * frames) as i32).map(|at| at * 37 % 1024).collect() }
}

fn imported(codes: Codes, text: Option<&str>) -> Voice {
    let (imported, text) = (Some((FAMILY.to_owned(), codes)), text.map(Into::into));
    Voice::from_references(vec![Reference { imported, text, audio: None }])
}

fn contains(prompt: &[Column], part: &[Column]) -> bool {
    prompt.windows(part.len()).any(|window| window == part)
}

#[test]
fn requests_in_a_batch_speak_as_they_do_alone() {
    let (mut model, loader) = load(&Config { slots: Some(3), ..testing::config() });
    let jobs = || {
        let voice = EncodedReference { codes: codes(10, 150), text: Some("Said.".into()) };
        let mut cool = exactly(9, 3);
        cool.decoding = cool.decoding.temperature(0.5).top_k(5).top_p(0.5);
        vec![
            job(&["One.", "And one more."], Vec::new(), exactly(5, 1)),
            job(&["Two."], vec![voice], exactly(12, 2)),
            job(&["Three."], Vec::new(), cool),
        ]
    };
    let together = speak(&mut model, jobs());
    let counts: Vec<_> = together.iter().flatten().map(|chunk| chunk.frames.len()).collect();
    assert_eq!(counts, [5, 5, 12, 9]);
    // At lower precision, kernels round differently for each batch size.
    if is_exact(&loader) {
        let alone = jobs().into_iter().flat_map(|job| speak(&mut model, vec![job]));
        assert_eq!(together, alone.collect::<Vec<_>>());
    }
}

#[test]
fn a_slot_keeps_its_voice_and_gives_it_to_no_other() {
    let (mut model, _) = load(&testing::config());
    let mut say = |frames: usize| {
        let voice = EncodedReference { codes: codes(10, frames), text: Some("Said.".into()) };
        let spoken =
            speak(&mut model, vec![job(&["Two."], vec![voice], exactly(6, 2))]).remove(0).remove(0);
        let kept = model.decoder.length(0);
        assert!((frames..spoken.prompt.len()).contains(&kept) && model.cached_positions() == 0);
        spoken.frames
    };
    let (first, again, other, after_other) = (say(90), say(90), say(80), say(90));
    assert!(first == again && first == after_other && first != other);
}

#[test]
fn a_voice_is_copied_from_any_slot_that_holds_it() {
    let (mut model, loader) = load(&Config { slots: Some(3), ..testing::config() });
    let in_voice = |frames| {
        let voice = EncodedReference { codes: codes(10, frames), text: Some("Said.".into()) };
        job(&["Two."], vec![voice], exactly(6, 2))
    };
    // The third finds its voice in the first one's slot, which is still busy.
    let spoken = speak(&mut model, vec![in_voice(90), in_voice(80), in_voice(90)]);
    assert!(!is_exact(&loader) || spoken[0] == spoken[2]);

    let voice = model.voices[0].clone();
    assert!(model.recall_voice(1, &voice).unwrap() && model.decoder.length(1) == voice.len());
    assert!(!model.recall_voice(2, &voice[1..]).unwrap() && model.decoder.length(2) == 0);
}

#[test]
fn a_seed_repeats_the_audio_of_a_cloned_voice() {
    let engine = testing::engine(testing::random(FAMILY), &testing::config());
    let mut file = tempfile::Builder::new().suffix(".flac").tempfile().unwrap();
    std::io::Write::write_all(&mut file, crate::sample::RECORDING).unwrap();
    let voice = Voice::from_file(file.path()).unwrap().with_transcript(testing::sample().1);
    let audio = |seed| -> Vec<f32> {
        let speech = engine.speak("Hello there.", &exactly(7, seed).voice(voice.clone()));
        speech.unwrap().flat_map(Result::unwrap).collect()
    };
    let first = audio(1);
    assert_eq!(first.len(), 7 * 2048);
    assert!(first == audio(1) && first != audio(2));
}

#[test]
fn a_model_that_never_stops_is_cut_short_by_the_text_or_the_cache() {
    let endless = || SpeakOptions::new().decoding(Decoding { ignore_end: true, ..Decoding::new() });
    let (mut model, _) = load(&Config { max_seq_len: Some(256), ..testing::config() });
    let short = speak(&mut model, vec![job(&["Hi."], Vec::new(), endless())]).remove(0).remove(0);
    assert!(short.cut_short);
    assert_eq!(short.frames.len(), (chunks::max_seconds("Hi.") * model.frames_per_second) as usize);

    let text = "word ".repeat(30);
    let long = speak(&mut model, vec![job(&[&text], Vec::new(), endless())]).remove(0).remove(0);
    assert!(long.cut_short);
    assert_eq!(long.prompt.len() + long.frames.len(), 256);
}

#[test]
fn a_long_text_keeps_its_voices_in_a_small_cache() {
    let (mut model, loader) = load(&Config { max_seq_len: Some(512), ..testing::config() });
    let texts =
        ["A.", "B.", "<|speaker:1|>C.", "D.", "E.", "F.", "G.", "H.", "I.", "J.", "K.", "L."];
    let voice = EncodedReference { codes: codes(10, 100), text: Some("Said.".into()) };
    let mut options = exactly(8, 0);
    options.decoding.top_k = Some(1);
    let spoken = speak(&mut model, vec![job(&texts, vec![voice], options)]).remove(0);

    let ids = model.vocabulary.ids;
    let speech = |chunk: &Spoken| -> Vec<_> {
        chunk.frames.iter().map(|it| ids.speech(it.clone())).collect()
    };
    let text = |index: usize| model.vocabulary.plain(texts[index]).unwrap();
    let last = spoken.last().unwrap();
    assert!(spoken.iter().all(|chunk| chunk.frames.len() == 8));
    assert!(last.prompt.starts_with(&spoken[0].prompt[..200]));
    assert!(contains(&last.prompt, &text(2)) && contains(&last.prompt, &speech(&spoken[2])));
    assert!(contains(&last.prompt, &text(10)) && !contains(&last.prompt, &text(0)));

    // The cache that was rewound and patched must act as one filled from the start.
    model.decoder.release(0).unwrap();
    model.decoder.prefill(0, &model.vocabulary.embed(&last.prompt).unwrap()).unwrap();
    let mut batch = model.frames.batch();
    let mut sampler = FrameSampler::new(&exactly(8, 0).decoding.top_k(1)).unwrap();
    batch.push(&[], &mut sampler);
    let fresh = model.frames.draw(model.decoder.states(&[0]), batch).unwrap().remove(0).unwrap();
    assert!(!is_exact(&loader) || fresh == last.frames[0]);
}

#[test]
fn only_raw_text_holds_control_tokens_or_loses_its_opening() {
    let (mut model, _) = load(&testing::config());
    let (opening, end) = (model.vocabulary.plain("Opening").unwrap(), model.vocabulary.ids.end);
    for raw in [false, true] {
        let texts = ["Opening <|speaker:0|>a<|im_end|>b"];
        let spoken = speak(&mut model, vec![job(&texts, Vec::new(), exactly(1, 0).raw_text(raw))]);
        let prompt = &spoken[0][0].prompt;
        assert_eq!(contains(prompt, &opening), !raw);
        assert_eq!(prompt.iter().filter(|it| it.token == end).count(), 2 + usize::from(raw));
    }
}

#[test]
fn what_cannot_be_spoken_is_refused_with_its_cause() {
    let config = Config { max_seq_len: Some(256), ..testing::config() };
    let engine = testing::engine(testing::random(FAMILY), &config);
    let with_voice = |codes, text| SpeakOptions::new().voice(imported(codes, text));
    let beyond = Codes { rows: 10, values: vec![4096; 10] };
    for (options, cause) in [
        (with_voice(codes(10, 5), None), "its transcript"),
        (with_voice(codes(8, 5), Some("Said.")), "10 rows"),
        (with_voice(beyond, Some("Said.")), "below 4096"),
        (with_voice(codes(10, 250), Some("Said.")), "`max_seq_len`"),
        (SpeakOptions::new().decoding(Decoding::new().top_k(0)), "top-k from 1 to 256"),
        (SpeakOptions::new().decoding(Decoding::new().temperature(2.5)), "up to 2"),
    ] {
        let first_block =
            engine.speak("Hi.", &options).and_then(|mut speech| speech.next().unwrap());
        let error = first_block.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(engine.speak("Hi.", &exactly(2, 0)).unwrap().count(), 1);
}

#[test]
fn a_later_job_of_a_text_hears_the_voice_of_its_first() {
    let (mut model, _) = load(&testing::config());
    let whole = speak(&mut model, vec![job(&["One.", "Two."], Vec::new(), exactly(5, 1))]);
    let carryover = crate::families::Carryover::default();
    let [_, second] = ["One.", "Two."].map(|text| {
        let Job::Speak(job) = job(&[text], Vec::new(), exactly(5, 1)) else { unreachable!() };
        speak(&mut model, vec![Job::Speak(SpeakJob { carryover: carryover.clone(), ..job })])
    });
    assert_eq!(second[0][0].prompt, whole[0][1].prompt);
}
