//! Blocking work on a thread of its own, whose results an async task reads.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use axum::http::StatusCode;
use futures_util::{Stream, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};
use tracing::Span;

use crate::options::Cancel;
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::http::request::RequestInfo;

/// Runs short blocking work, such as reading a file, off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (span, request) = (Span::current(), RequestInfo::current());
    let done = spawn_blocking(move || span.in_scope(|| request.sync_scope(work)));
    done.await.context("the request's thread has stopped")?
}

/// Has a blocking thread wait for a lease, for as long as its client stays.
pub fn wait_for<T>(
    lease: impl Future<Output = Result<T>>,
    client_left: impl Future,
) -> anyhow::Result<T> {
    Handle::current().block_on(async {
        tokio::select! {
            biased;
            _ = client_left => bail!("the client has left"),
            lease = lease => Ok(lease?),
        }
    })
}

/// What a job gives: any number of parts, and then its end.
pub enum Update<Part, End> {
    Part(Part),
    End(End),
}

/// The async side of a job. Dropping it, as the connection does when its client leaves, cancels
/// the work.
pub struct BlockingJob<Part, End> {
    updates: UnboundedReceiver<anyhow::Result<Update<Part, End>>>,
    cancel: Cancel,
    deadline: Option<Instant>,
}

/// The blocking side's end of the channel. The channel is unbounded, so each job must limit how
/// much it sends.
pub struct PartSender<Part, End>(UnboundedSender<anyhow::Result<Update<Part, End>>>);

impl<Part, End> PartSender<Part, End> {
    pub fn send(&self, part: Part) -> anyhow::Result<()> {
        self.0.send(Ok(Update::Part(part))).ok().context("the client has left")
    }

    /// Waits until the client has left.
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

impl<Part: Send + 'static, End: Send + 'static> BlockingJob<Part, End> {
    /// Runs `work` in the request's tracing span. `cancel` must be the flag in the options that
    /// `work` gives the engine. What `work` owns, such as a lease, is dropped before the reply, so
    /// that the client's next request isn't refused because of this one.
    pub fn spawn(
        app: &Arc<App>,
        cancel: Cancel,
        work: impl FnOnce(&App, &RequestInfo, &PartSender<Part, End>) -> anyhow::Result<End>
        + Send
        + 'static,
    ) -> Self {
        let (sender, updates) = unbounded_channel();
        let deadline = Some(Instant::now() + app.settings.request_timeout);
        let (app, request, span) = (Arc::clone(app), RequestInfo::current(), Span::current());
        spawn_blocking(move || {
            let _entered = span.enter();
            let parts = PartSender(sender);
            request.record().started = Some(std::time::Instant::now());
            app.metrics.record_queue_wait(&request.record());
            let outcome = work(&app, &request, &parts);
            request.record().finished = Some(std::time::Instant::now());
            let _ = parts.0.send(outcome.map(Update::End));
        });
        Self { updates, cancel, deadline }
    }

    /// For work that lasts as long as its client likes.
    pub fn without_deadline(mut self) -> Self {
        self.deadline = None;
        self
    }

    pub async fn next(&mut self) -> Result<Update<Part, End>> {
        let received = match self.deadline {
            Some(deadline) => timeout_at(deadline, self.updates.recv()).await,
            None => Ok(self.updates.recv().await),
        };
        match received {
            Ok(Some(update)) => Ok(update?),
            Ok(None) => Err(anyhow!("the request's thread has stopped").into()),
            Err(_) => Err(ApiError::new(
                StatusCode::GATEWAY_TIMEOUT,
                "the request took longer than the server's request_timeout",
            )),
        }
    }

    /// Waits for the first event, so that a bad request gets its own status and not a broken 200.
    pub async fn stream(mut self) -> Result<impl Stream<Item = Result<Update<Part, End>>>> {
        let first = self.next().await?;
        let rest = matches!(first, Update::Part(_)).then(|| self.rest());
        Ok(stream::iter([Ok(first)]).chain(stream::iter(rest).flatten()))
    }

    /// The updates that are still to come, up to the end or a failure.
    pub fn rest(self) -> impl Stream<Item = Result<Update<Part, End>>> {
        stream::unfold(Some((self, RequestInfo::current())), |state| async move {
            let (mut job, request) = state?;
            let update = job.next().await;
            if let Err(failure) = &update {
                request.record().failure = Some(failure.clone());
            }
            let goes_on = matches!(update, Ok(Update::Part(_)));
            Some((update, goes_on.then_some((job, request))))
        })
    }
}

impl<Part, End> Drop for BlockingJob<Part, End> {
    fn drop(&mut self) {
        self.cancel.set();
    }
}
