//! The small models that work beside a recogniser: Silero VAD, and the two that tell speakers apart.
//!
//! Each is fetched and bundled as a `store::Helper`, opened by `load`, and run as a
//! `runtime::SharedGraph`, which any request's thread may call. None has a scheduler.

mod silero;
mod speakers;

pub use silero::Detector;
pub use speakers::{Diarization, Diarizer, Speakers, handovers};
