//! SIGHUP, which rereads the config's keys and models.

use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::provision::Provisioner;
use crate::config::{Config, ServerSettings};
use crate::server::app::App;

/// Keys change at once. Models may need an export, so they follow in a task of their own, which
/// takes only the latest settings.
pub async fn on_each(
    mut hangup: Signal,
    read_config: impl Fn() -> Result<Config>,
    app: Arc<App>,
    provisioner: Provisioner,
) {
    let (latest, settings) = watch::channel(app.settings.clone());
    tokio::spawn(follow_models(settings, Arc::clone(&app), provisioner));
    while hangup.recv().await.is_some() {
        match read_config() {
            Ok(Config { server, .. }) => {
                change_keys(&app, &server);
                latest.send_replace(server);
            }
            Err(cause) => tracing::error!("The config was not reloaded: {cause:#}"),
        }
    }
}

/// A file that was read while it was being written must not open the server to everyone.
fn change_keys(app: &App, settings: &ServerSettings) {
    if settings.api_keys.is_empty() && !app.api_keys().is_empty() {
        tracing::warn!("The config has no `api_keys`, so the old ones hold until a restart");
    } else {
        app.set_api_keys(&settings.api_keys);
    }
}

async fn follow_models(
    mut latest: watch::Receiver<ServerSettings>,
    app: Arc<App>,
    mut provisioner: Provisioner,
) {
    while latest.changed().await.is_ok() {
        let (settings, app) = (latest.borrow_and_update().clone(), Arc::clone(&app));
        let change = move || {
            match change_models(&app, &mut provisioner, &settings) {
                Ok(()) => tracing::info!("Reloaded the config's keys, models and voices"),
                Err(cause) => tracing::error!("The models were not reloaded: {cause:#}"),
            }
            provisioner
        };
        let Ok(returned) = spawn_blocking(change).await else { return };
        provisioner = returned;
    }
}

fn change_models(
    app: &App,
    provisioner: &mut Provisioner,
    settings: &ServerSettings,
) -> Result<()> {
    let (models, outcome) = match (provisioner.prepare(settings), app.models()) {
        (Ok(new), _) => (Arc::new(new), Ok(())),
        // Offering the old ones again unloads any that were tried.
        (Err(cause), Ok(old)) => (old, Err(cause)),
        (Err(cause), Err(_)) => return Err(cause),
    };
    app.offer(Arc::clone(&models));
    outcome.and(provisioner.restore(&models))
}
