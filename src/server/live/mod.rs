//! What the live protocols share: recognition and speech that are pushed their input, and the
//! WebSocket that two of them run on.

mod recognition;
mod socket;
mod speech;

pub use self::recognition::{Command, Deltas, Progress, Recognition};
pub use self::socket::{ClientLeft, Ending, Socket, SocketUpgrade};
pub use self::speech::LiveSpeech;
