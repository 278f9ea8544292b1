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
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, Sleep, sleep};

use super::app::App;
use super::upload::CROWDED_GRACE;

/// Further connections wait in the kernel's backlog.
pub const MAX_CONNECTIONS: usize = 1024;
/// By default the kernel buffers megabytes, and wakes a writer so seldom that a client who
/// listens in real time would look like one who has stopped.
const SEND_BUFFER_BYTES: u32 = 128 << 10;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The pause after a failed `accept`, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Connections {
    address: SocketAddr,
    /// The accept loop and each connection hold a receiver.
    closing: watch::Sender<()>,
}

impl Connections {
    pub fn open(app: &Arc<App>, router: Router) -> Result<Self> {
        let settings = &app.settings;
        let listener = bind(settings.listen).with_context(|| {
            format!("can't listen on {}; `server.listen` sets another address", settings.listen)
        })?;
        let (address, (closing, closed)) = (listener.local_addr()?, watch::channel(()));
        tokio::spawn(accept(listener, router, Arc::clone(app), closed));
        Ok(Self { address, closing })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Takes no more requests, and waits for those in flight.
    pub async fn close(self) {
        self.closing.send_replace(());
        self.closing.closed().await;
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
    socket.bind(address)?;
    socket.listen(MAX_CONNECTIONS as u32)
}

async fn accept(
    listener: TcpListener,
    router: Router,
    app: Arc<App>,
    mut closing: watch::Receiver<()>,
) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let next = async { (app.crowding.acquire(&permits, 1).await, listener.accept().await) };
        let (permit, accepted) = tokio::select! {
            next = next => next,
            _ = closing.changed() => return,
        };
        match accepted {
            Ok((stream, _)) => {
                let connection =
                    serve_connection(stream, router.clone(), Arc::clone(&app), closing.clone());
                tokio::spawn(async move {
                    if let Err(error) = connection.await {
                        tracing::debug!("A connection ended: {error:#}");
                    }
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::warn!("Can't accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    app: Arc<App>,
    mut closing: watch::Receiver<()>,
) -> Result<()> {
    let client_timeout = app.settings.client_timeout;
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(WriteTimeout { stream, client_timeout, deadline: None });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(client_timeout)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(stream, TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        _ = closing.changed() => {}
        () = app.crowding.after(Instant::now() + CROWDED_GRACE) => {}
    }
    // This closes an idle connection now, and a busy one after its reply.
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}

/// A stream whose writes fail once the client has read nothing for a while.
struct WriteTimeout {
    stream: TcpStream,
    client_timeout: Duration,
    /// Set while a write is blocked.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for WriteTimeout {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for WriteTimeout {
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
