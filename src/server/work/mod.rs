//! Speech and transcripts as blocking work, whichever API asked for them.

pub mod job;
pub mod speech_output;
mod speech_reply;
pub mod synthesis;
pub mod transcription;
pub mod voices;
