//! Why the server stops reading from a client that is still there.

use std::time::Duration;

use axum::http::StatusCode;
use tokio::time::sleep_until;

use crate::server::app::App;
use crate::server::error::ApiError;
use crate::server::limits::sessions::SessionPermit;

/// While the server reads nothing from a client, it writes something harmless this often. Only a
/// failed write shows that a client whose input is still queued has left.
pub const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// During a drain, speech or a text that has stopped for this long is taken to be complete.
const DRAIN_MIDWAY: Duration = Duration::from_secs(2);
/// Otherwise there is only time to read what the client has already sent.
const DRAIN_BETWEEN: Duration = Duration::from_millis(250);

pub enum Ending {
    Drain,
    Fault(ApiError),
}

/// What the server is ready to read.
#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    /// The start of a request, a turn or a text.
    Start,
    /// The rest of one.
    More,
    Nothing,
}

/// Waits until the connection's input has to end. It loses nothing if it is cancelled.
pub async fn ending(app: &App, permit: &SessionPermit, expect: Expect) -> Ending {
    let (idle_timeout, drain_timeout) = (app.settings.idle_timeout, app.settings.drain_timeout);
    let drained = async {
        let began = app.drain.since().await;
        let quiet = if expect == Expect::Start { DRAIN_BETWEEN } else { DRAIN_MIDWAY };
        tokio::select! {
            () = permit.idle_for(quiet) => {}
            // The other half is for the work on what has arrived.
            () = sleep_until(began + drain_timeout / 2) => {}
        }
    };
    tokio::select! {
        () = drained => Ending::Drain,
        () = permit.dismissed() => {
            Ending::Fault(ApiError::busy("the connection was idle, and a new caller needed its place"))
        }
        () = permit.idle_for(idle_timeout) => {
            let cause = format!("the connection was idle for {idle_timeout:?}");
            Ending::Fault(ApiError::new(StatusCode::REQUEST_TIMEOUT, cause))
        }
    }
}
