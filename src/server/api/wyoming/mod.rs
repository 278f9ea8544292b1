//! Wyoming, the protocol of Home Assistant's voice services (<https://github.com/OHF-Voice/wyoming>).
//!
//! A connection carries one request after another, until one fails. Each gets a line in the log, as
//! over HTTP.

mod client;
mod event;
mod info;
mod speak;
mod transcribe;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};

use self::client::{Client, Received};
use self::event::Event;
use crate::server::app::App;
use crate::server::http::connections;
use crate::server::http::connections::Connection;
use crate::server::http::trace::record_other;
use crate::server::limits::sessions::{MAX_SESSIONS, SessionLimit};
use crate::server::live::Expect;

/// Those without a permit are waiting for one.
pub const MAX_CONNECTIONS: usize = 2 * MAX_SESSIONS;

pub fn listen(app: &Arc<App>, address: SocketAddr) -> Result<()> {
    let (own, sessions) = (Arc::clone(app), Arc::new(SessionLimit::new(MAX_SESSIONS)));
    let serve = move |connection| serve(Arc::clone(&own), Arc::clone(&sessions), connection);
    let address = connections::listen(app, address, MAX_CONNECTIONS, serve)
        .with_context(|| format!("can't listen for Wyoming on {address}"))?;
    tracing::info!("Listening for Wyoming on tcp://{address}");
    if !address.ip().is_loopback() {
        tracing::warn!("Anyone who can reach {address} may use it, since Wyoming has no keys");
    }
    Ok(())
}

async fn serve(app: Arc<App>, sessions: Arc<SessionLimit>, connection: Connection) -> Result<()> {
    let mut client = Client::new(Arc::clone(&app), connection, sessions.take().await).await?;
    while client.is_open() {
        let client = &mut client;
        match client.receive(Expect::Start).await? {
            Received::Event(Event::Describe) => {
                record_other(&app, "wyoming:describe", info::answer(&app, client)).await?;
            }
            Received::Event(
                first @ (Event::Transcribe(_) | Event::AudioStart | Event::AudioChunk(..)),
            ) => {
                let work = transcribe::answer(&app, client, first);
                record_other(&app, "wyoming:transcribe", work).await?;
            }
            Received::Event(Event::Synthesize(request)) => {
                record_other(&app, "wyoming:speak", speak::whole(&app, client, request)).await?;
            }
            Received::Event(Event::SynthesizeStart(request)) => {
                record_other(&app, "wyoming:speak", speak::streamed(&app, client, request)).await?;
            }
            other => client.answer_aside(other).await?,
        }
    }
    client.close().await
}
