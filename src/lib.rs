//! Speech recognition, synthesis and voice cloning on small GPUs and CPUs.
//!
//! An [`Engine`] is one loaded model. It sets up whatever is missing the first time, and runs on
//! the provider that its [`Config`] names.
//!
//! ```no_run
//! use voxlet::{Audio, Config, Engine, SpeakOptions, TranscribeOptions};
//!
//! let config = Config::default();
//! let piper = Engine::load("piper-ljspeech", &config)?;
//! piper.speak("Hello there.", &SpeakOptions::new())?.save("hello.wav")?;
//!
//! let whisper = Engine::load("whisper-base", &config)?;
//! let transcript = whisper.transcribe(Audio::file("hello.wav"), &TranscribeOptions::new())?;
//! println!("{}", transcript.text);
//! # Ok::<(), voxlet::Error>(())
//! ```
//!
//! The default features, `cli` and `server`, build the `voxlet` command. A program that only uses
//! this API can turn them off.

// Parts of the lower layers serve only the command or the server. The full build finds dead code.
#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]

mod audio;
mod cancel;
#[cfg(feature = "cli")]
mod cli;
mod config;
#[cfg(feature = "cli")]
mod doctor;
mod engine;
mod error;
mod families;
mod helpers;
#[cfg(test)]
mod layering;
mod load;
#[cfg(feature = "cli")]
mod measure;
mod options;
mod plan;
mod runtime;
mod sample;
#[cfg(feature = "server")]
mod server;
mod store;
#[cfg(test)]
mod testing;
mod text;
mod warning;

pub use audio::{Audio, AudioFormat, RawFormat, mix_to_mono};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as run_command_line;
pub use config::{Attention, Config, Dtype, Kernels, Provider, Quantize};
pub use engine::{
    AudioInput, Batch, Engine, LiveEvent, LiveTranscription, LoadOptions, Speech, TextInput,
    Transcription, TurnText,
};
pub use error::{Error, ErrorKind, Result};
pub use options::{Cancel, Decoding, KnownSpeaker, LiveOptions, SpeakOptions, TranscribeOptions};
pub use plan::{Plan, Task};
pub use store::{Voice, Voices};
pub use text::{Lexicon, Segment, SpeakerTurn, SubtitleFormat, Transcript, Word};
pub use warning::{Warning, WarningKind};

/// What the Python package needs in order to be the command too. It may change in any release.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod command {
    pub use crate::cli::{Coordinator, Worker, report, run};
    pub use crate::store::use_python;
}
