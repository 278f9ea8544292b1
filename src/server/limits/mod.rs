//! One limit for each scarce thing. Past it, a caller gets `ApiError::busy`, which is a 429.
//!
//! | Scarce | Decided in |
//! |---|---|
//! | A model's queue | `ServedModel::enqueue`, at once |
//! | A model's time, for speech and live turns | [`admission`], after a wait; for a new Realtime session, at once in its route |
//! | Memory for a model that loads on demand | `models::residency`, after a wait |
//! | Live connections | [`sessions`] |
//! | Memory for uploads | [`upload`] |
//! | Memory for audio that can't be streamed | `work::speech_reply` |

pub mod admission;
pub mod pressure;
pub mod sessions;
pub mod upload;
