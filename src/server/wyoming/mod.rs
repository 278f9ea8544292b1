//! Wyoming, the protocol of Home Assistant's voice services (<https://github.com/OHF-Voice/wyoming>).
//!
//! A connection carries one request after another. Each gets a line in the log, as over HTTP.

mod client;
mod event;
mod info;
mod speak;
mod transcribe;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::time::Instant;

use self::client::Client;
use self::event::Event;
use super::app::App;
use super::connections::{self, Connection};
use super::crowding::CROWDED_GRACE;
use super::trace::record_other;

pub const MAX_CONNECTIONS: usize = 256;

pub fn listen(app: &Arc<App>, address: SocketAddr) -> Result<()> {
    let own = Arc::clone(app);
    let serve = move |connection| serve(Arc::clone(&own), connection);
    let address = connections::listen(app, address, MAX_CONNECTIONS, serve)
        .with_context(|| format!("can't listen for Wyoming on {address}"))?;
    tracing::info!("Listening for Wyoming on tcp://{address}");
    if !address.ip().is_loopback() {
        tracing::warn!("Anyone who can reach {address} may use it, since Wyoming has no keys");
    }
    Ok(())
}

async fn serve(app: Arc<App>, connection: Connection) -> Result<()> {
    let mut client = Client::new(&app, connection);
    while client.is_readable() {
        let received = tokio::select! {
            received = client.receive() => received?,
            () = app.drain.begun() => break,
            () = app.crowding.after(Instant::now() + CROWDED_GRACE) => break,
        };
        let client = &mut client;
        match received {
            Ok(Event::Describe) => {
                record_other(&app, "wyoming:describe", info::answer(&app, client)).await?;
            }
            Ok(Event::Ping { text }) => client.pong(text).await?,
            Ok(first @ (Event::Transcribe(_) | Event::AudioStart | Event::AudioChunk(..))) => {
                let work = transcribe::answer(&app, client, first);
                record_other(&app, "wyoming:transcribe", work).await?;
            }
            Ok(Event::Synthesize(request)) => {
                record_other(&app, "wyoming:speak", speak::whole(&app, client, request)).await?;
            }
            Ok(Event::SynthesizeStart(request)) => {
                record_other(&app, "wyoming:speak", speak::streamed(&app, client, request)).await?;
            }
            // The protocol drops the events that a service has no use for.
            Ok(_) => {}
            Err(refusal) => client.send_error(&refusal).await?,
        }
    }
    Ok(())
}
