//! What the live protocols share: recognition and speech that are pushed their input, the reasons
//! for which a connection ends, and the WebSocket that two of them run on.

mod ending;
mod fragments;
mod recognition;
mod socket;
mod speech;

pub use self::ending::{Ending, Expect, PROBE_INTERVAL, ending};
pub use self::recognition::{Command, Deltas, Progress, Recognition};
pub use self::socket::{ClientLeft, Socket, SocketUpgrade, Stop};
pub use self::speech::LiveSpeech;
