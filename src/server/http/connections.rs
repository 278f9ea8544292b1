//! Accepts connections, and closes those whose clients have gone quiet.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};

use super::drain::InFlight;
use crate::server::app::App;
use crate::server::limits::pressure::PRESSED_GRACE;

/// Further connections wait in the kernel's backlog.
pub const MAX_CONNECTIONS: usize = 1280;
/// Slow and idle clients are dropped once less than this part of the connections is free, so that
/// a new caller seldom waits for it.
const SPARE_PART: usize = 5;
/// By default the kernel buffers megabytes, and wakes a writer so seldom that a client who
/// listens in real time would look like one who has stopped.
const SEND_BUFFER_BYTES: u32 = 128 << 10;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The pause after a failed `accept`, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Starts to serve HTTP, and gives the address that it took.
pub fn serve_http(app: &Arc<App>, router: Router) -> Result<SocketAddr> {
    let (address, own) = (app.settings.listen, Arc::clone(app));
    let serve = move |connection| http(connection, router.clone(), Arc::clone(&own));
    listen(app, address, MAX_CONNECTIONS, serve)
        .with_context(|| format!("can't listen on {address}; `server.listen` sets another address"))
}

/// Gives each of at most `most` connections to `serve`, until the server drains.
pub fn listen<F: Future<Output = Result<()>> + Send + 'static>(
    app: &Arc<App>,
    address: SocketAddr,
    most: usize,
    serve: impl Fn(Connection) -> F + Send + 'static,
) -> io::Result<SocketAddr> {
    let (listener, app) = (bind(address)?, Arc::clone(app));
    let (address, permits) = (listener.local_addr()?, Arc::new(Semaphore::new(most)));
    tokio::spawn(async move {
        loop {
            let accepted = tokio::select! {
                accepted = accept(&listener, &permits, most / SPARE_PART, &app) => accepted,
                () = app.drain.begun() => return,
            };
            match accepted.map(&serve) {
                Ok(served) => drop(tokio::spawn(async move {
                    if let Err(error) = served.await {
                        tracing::debug!("A connection ended: {error:#}");
                    }
                })),
                Err(error) => {
                    tracing::warn!("Can't accept a connection: {error}");
                    let _asking = app.pressure.ask();
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    });
    Ok(address)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
    socket.bind(address)?;
    socket.listen(MAX_CONNECTIONS as u32)
}

async fn accept(
    listener: &TcpListener,
    permits: &Arc<Semaphore>,
    spare: usize,
    app: &App,
) -> io::Result<Connection> {
    let permit = app.pressure.acquire(permits, 1).await;
    let (stream, _) = tokio::select! {
        accepted = listener.accept() => accepted?,
        () = async { drop(app.pressure.acquire(permits, spare as u32).await) } => listener.accept().await?,
    };
    // It fails only if the client has left, which the first read will find.
    let _ = stream.set_nodelay(true);
    let (client_timeout, _counted) = (app.settings.client_timeout, (permit, app.drain.in_flight()));
    Ok(Connection { stream, client_timeout, deadline: None, _counted })
}

async fn http(stream: Connection, router: Router, app: Arc<App>) -> Result<()> {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(app.settings.client_timeout)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades();
    let mut connection = pin!(connection);
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        () = app.drain.begun() => {}
        () = app.pressure.after(Instant::now() + PRESSED_GRACE) => {}
    }
    // This closes an idle connection now, and a busy one after its reply.
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}

/// A stream whose writes fail once the client has read nothing for a while.
pub struct Connection {
    stream: TcpStream,
    client_timeout: Duration,
    /// Set while a write is blocked.
    deadline: Option<Pin<Box<Sleep>>>,
    /// It is here so that it lasts when the connection becomes a WebSocket.
    _counted: (OwnedSemaphorePermit, InFlight),
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        if written.is_ready() {
            self.deadline = None;
            return written;
        }
        let client_timeout = self.client_timeout;
        ready!(
            self.deadline.get_or_insert_with(|| Box::pin(sleep(client_timeout))).as_mut().poll(cx)
        );
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
