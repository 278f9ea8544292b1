//! Every public item with its signature and traits. The compiler does the checking.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io::Cursor;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use voxlet::{
    Attention, Audio, Config, Decoding, Dtype, Engine, Error, ErrorKind, Plan, Provider, Quantize,
    RawFormat, Result, Segment, SpeakOptions, Speech, Task, TranscribeOptions, Transcript,
    Transcription, Voice, Voices, Word,
};

/// Compiles only if each of the types has all of the bounds.
macro_rules! implement {
    ($($name:ty),+ => $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$name>();)+
        };
    };
}

/// The automatic traits of a value that holds no thread, channel or trait object.
trait Plain: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static {}
impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static> Plain for T {}

implement!(Provider, Dtype, Quantize, Attention => Plain + Copy + Debug + Default + Eq + Hash);
implement!(Provider, Dtype, Quantize, Attention, Task => Display + FromStr<Err = Error>);
implement!(Provider, Dtype, Quantize, Attention, Task => Serialize + DeserializeOwned);
implement!(Task => Plain + Copy + Debug + Ord);
implement!(ErrorKind => Plain + Copy + Debug + Eq);
implement!(RawFormat => Plain + Copy + Debug + Eq + FromStr<Err = Error>);
implement!(Config, Decoding, SpeakOptions, TranscribeOptions => Plain + Clone + Debug + Default);
implement!(Voice, Voices => Plain + Clone + Debug);
implement!(Word, Segment, Transcript => Plain + Clone + Debug + PartialEq + Serialize);
implement!(Plan => Plain + Clone + Debug + Display + Serialize);
implement!(Error => Plain + std::error::Error + From<anyhow::Error>);
implement!(Engine => Send + Sync + Unpin + Clone + Debug + 'static);
implement!(Audio => Send + Unpin + Debug + 'static);
implement!(Speech => Send + Unpin + Iterator<Item = Result<Vec<f32>>> + 'static);
implement!(Transcription => Send + Unpin + Iterator<Item = Result<Segment>> + 'static);

const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |result| result;
const _: fn(Result<u8, ()>) -> std::result::Result<u8, ()> = |result| result;
const _: fn(&Error) -> ErrorKind = Error::kind;
const _: fn() -> ExitCode = voxlet::run_command_line;

const _: [ErrorKind; 8] = {
    use ErrorKind::*;
    [InvalidInput, NotFound, AlreadyExists, Unsupported, OutOfMemory, Busy, DeviceLost, Other]
};

const _: fn(&str, &Config) -> Result<Engine> = Engine::load;
const _: fn(Task, &str, &Config) -> Result<Engine> = Engine::load_for;
const _: fn(&Engine) -> &Plan = Engine::plan;
const _: fn(&Engine, Audio, &TranscribeOptions) -> Result<Transcript> = Engine::transcribe;
const _: fn(&Engine, Audio, &TranscribeOptions) -> Result<Transcription> =
    Engine::transcribe_stream;
const _: fn(&Engine, &str, &SpeakOptions) -> Result<Speech> = Engine::speak;

const _: fn(&Plan) -> Provider = Plan::provider;
const _: fn(&Plan) -> Dtype = Plan::dtype;
const _: fn(&Plan) -> Quantize = Plan::quantize;
const _: fn(&Plan) -> Attention = Plan::attention;
const _: [fn(&Plan) -> usize; 2] = [Plan::kv_capacity, Plan::slots];
const _: fn(&Plan) -> u64 = Plan::total_bytes;
const _: fn(&Plan) -> bool = Plan::fits;

const _: fn(&Speech) -> u32 = Speech::sample_rate;
const _: fn(&Speech) -> bool = Speech::cut_short;
const _: fn(&Transcription) -> Option<&str> = Transcription::language;
const _: fn(&Transcription) -> bool = Transcription::cut_short;
const _: fn(&Transcription) -> f64 = Transcription::duration;

const _: fn(Vec<f32>, u32) -> Audio = Audio::samples;
const _: fn(Audio, RawFormat) -> Audio = Audio::raw;

const _: fn() -> Decoding = Decoding::new;
const _: [fn(Decoding, f32) -> Decoding; 3] =
    [Decoding::temperature, Decoding::top_p, Decoding::repetition_penalty];
const _: [fn(Decoding, usize) -> Decoding; 2] = [Decoding::top_k, Decoding::max_new_tokens];
const _: fn(Decoding, u64) -> Decoding = Decoding::seed;

const _: fn() -> TranscribeOptions = TranscribeOptions::new;
const _: [fn(TranscribeOptions, bool) -> TranscribeOptions; 3] = [
    TranscribeOptions::translate,
    TranscribeOptions::word_timestamps,
    TranscribeOptions::detect_speech,
];
const _: fn(TranscribeOptions, Decoding) -> TranscribeOptions = TranscribeOptions::decoding;

const _: fn() -> SpeakOptions = SpeakOptions::new;
const _: fn(SpeakOptions, Voice) -> SpeakOptions = SpeakOptions::voice;
const _: fn(SpeakOptions, f32) -> SpeakOptions = SpeakOptions::speed;
const _: fn(SpeakOptions, bool) -> SpeakOptions = SpeakOptions::raw_text;
const _: fn(SpeakOptions, Decoding) -> SpeakOptions = SpeakOptions::decoding;

const _: fn(&Voice) -> Option<&str> = Voice::name;
const _: fn() -> Result<Voices> = Voices::open;
const _: fn(&Voices) -> Result<Vec<String>> = Voices::list;
const _: fn(&Voices, &str) -> Result<Voice> = Voices::get;
const _: fn(&Voices, &str, &Voice, bool) -> Result<Voice> = Voices::add;
const _: fn(&Voices, &str) -> Result<()> = Voices::remove;
const _: fn(&Voices, &str, &str) -> Result<()> = Voices::rename;

/// The functions with generic arguments, each given no more than its bound.
fn generic_functions(
    path: impl AsRef<Path> + Copy,
    owned_path: impl Into<PathBuf> + Copy,
    text: impl Into<String> + Copy,
    bytes: impl Into<Arc<[u8]>>,
    reader: impl std::io::Read + Send + 'static,
    (speech, voice): (&mut Speech, Voice),
) {
    let _: [Audio; 3] = [Audio::file(owned_path), Audio::bytes(bytes), Audio::reader(reader)];
    let _: Result<Config> = Config::from_file(path);
    let _: Result<()> = speech.save(path);
    let _: TranscribeOptions = TranscribeOptions::new().language(text).prompt(text);
    let _: SpeakOptions = SpeakOptions::new().speaker(text);
    let _: [Result<Voice>; 2] = [Voice::from_file(path), Voice::from_npy(path)];
    let _: Voice = voice.with_transcript(text);
    let voices: Voices = Voices::at(owned_path);
    let _: Result<Vec<String>> = voices.import(path, Some("name"), Some("text"), true);
}
const _: fn(&mut Speech, Voice) =
    |speech, voice| generic_functions("", "", "", [], Cursor::new([]), (speech, voice));

const _: fn(Word) = |word| {
    let _: (f64, f64, String) = (word.start, word.end, word.text);
};
const _: fn(Segment) = |Segment { start, end, text, words, .. }| {
    let _: (f64, f64, String, Vec<Word>) = (start, end, text, words);
};
const _: fn(Transcript) = |Transcript { text, language, duration, segments, cut_short, .. }| {
    let _: (String, Option<String>) = (text, language);
    let _: (f64, Vec<Segment>, bool) = (duration, segments, cut_short);
};
const _: fn(Config) = |config| {
    let _: [Option<String>; 2] = [config.model, config.assume_gpu];
    let _: Vec<Provider> = config.provider;
    let _: (u32, Option<u64>) = (config.device, config.memory_limit);
    let _: (Dtype, Quantize, Attention) = (config.dtype, config.quantize, config.attention);
    let _: [Option<usize>; 4] =
        [config.max_seq_len, config.slots, config.threads, config.look_ahead];
    let _: [bool; 2] = [config.cuda_graphs, config.offline];
};
