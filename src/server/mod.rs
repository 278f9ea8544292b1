//! The HTTP server.
//!
//! A request passes [`http`]'s checks on its way to a route in [`api`]. The route translates it
//! for [`work`], which leases one of the [`models`] within the [`limits`], and runs off the async
//! threads. WebSocket routes and Wyoming push their input through [`live`] instead.

mod api;
mod app;
mod error;
mod http;
mod limits;
mod live;
mod metrics;
mod models;
mod work;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use self::api::wyoming;
use self::app::App;
use self::http::connections::{self, MAX_CONNECTIONS};
use self::models::provision::Provisioner;
use self::models::reload;
use crate::config::Config;
use crate::error::reject;
use crate::runtime::keep_little_free_memory;

/// How long replies and cancelled jobs get to finish once the process has to end.
const LAST_WAIT: Duration = Duration::from_secs(5);
/// Each thread keeps a cache of freed memory until it ends, and live connections need hundreds.
const IDLE_THREAD: Duration = Duration::from_millis(20);

/// Serves until a signal has drained the server, or a model has failed for good.
///
/// `read_config` is called at the start, and again at each SIGHUP.
pub fn run(read_config: impl Fn() -> Result<Config> + Send + 'static) -> Result<()> {
    keep_little_free_memory();
    let config = read_config()?;
    let app = Arc::new(App::new(config.server.clone())?);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_name("server")
        // Each job blocks a thread until it ends, so there must be enough for every connection.
        .max_blocking_threads(2 * (MAX_CONNECTIONS + wyoming::MAX_CONNECTIONS))
        .thread_keep_alive(IDLE_THREAD)
        .build()?;
    let outcome = runtime.block_on(serve(&app, config, read_config));
    app.cut_off();
    runtime.shutdown_timeout(LAST_WAIT);
    outcome
}

async fn serve(
    app: &Arc<App>,
    config: Config,
    read_config: impl Fn() -> Result<Config> + Send + 'static,
) -> Result<()> {
    let App { settings, residency, .. } = &**app;
    // One that comes while the models load is kept until they have.
    let hangup = signal(SignalKind::hangup())?;
    // The port is taken first, so that probes find the process alive while its models load.
    let address = connections::serve_http(app, api::router(app))?;
    tracing::info!("Listening on http://{address}");
    if !address.ip().is_loopback() && settings.api_keys.is_empty() {
        tracing::warn!("Anyone who can reach {address} may use it; VOXLET_API_KEYS sets keys");
    }
    if let Some(address) = settings.wyoming {
        wyoming::listen(app, address)?;
    }
    tokio::spawn(Arc::clone(residency).run());
    let mut provisioner = Provisioner::new(app, config);
    let models = block_in_place(|| provisioner.prepare(settings))?;
    // Until here there was nothing to drain, so a signal simply ended the process.
    let mut signals = Signals::new()?;
    app.offer(Arc::new(models));
    let reloads = tokio::spawn(reload::on_each(hangup, read_config, Arc::clone(app), provisioner));
    tracing::info!("Ready at http://{address}");

    tokio::select! {
        () = signals.next() => {}
        () = residency.changes.until(|| residency.has_failed().then_some(())) => {
            app.stop();
            let _ = timeout(LAST_WAIT, app.drain.finish()).await;
            reject!(DeviceLost, "a model has failed for good, and the server must be restarted");
        }
    }
    app.stop();
    reloads.abort();
    tracing::info!("Finishing the requests in flight; a second signal stops at once");
    let drained = async {
        // Keep serving until the load balancer has seen the failing health check.
        sleep(settings.drain_delay).await;
        timeout(settings.drain_timeout, app.drain.finish()).await
    };
    tokio::select! {
        drained = drained => drained.ok().context("requests were cut off at drain_timeout"),
        () = signals.next() => Ok(()),
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn new() -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
