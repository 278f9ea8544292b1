//! Passes a client's frames on to the WebSocket library in small fragments.
//!
//! The library's buffer grows to the largest frame and never shrinks, while a message that it joins
//! from fragments is freed after use. It also can't tell how much of a message has come, and that
//! must count against the memory for uploads.

use std::io::Cursor;
use std::sync::Arc;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, copy, sink};
use tokio::sync::mpsc::Sender;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::server::app::App;
use crate::server::error::ApiError;
use crate::server::limits::upload::Intake;

/// A multiple of 4, so that each fragment can keep its frame's mask.
pub const FRAGMENT_BYTES: usize = 16 << 10;
/// This much of a message needs no share of the memory for uploads, so audio that is sent as it is
/// spoken never waits for them. It is more than the pipe and the library read ahead, so a refusal
/// can't overtake an earlier message.
const OWN_BYTES: usize = 8 * FRAGMENT_BYTES;

/// Runs until the client has left. A message that comes too slowly, or finds no memory, is reported
/// to `refusals`, and nothing more is passed on.
pub async fn relay(
    app: Arc<App>,
    client: impl AsyncRead + Unpin,
    mut library: DuplexStream,
    max_bytes: usize,
    refusals: Sender<ApiError>,
) {
    let mut client = BufReader::new(client);
    if let Err(cause) = pass_on(&app, &mut client, &mut library, max_bytes).await {
        let Ok(refusal) = cause.downcast() else { return };
        let _ = refusals.send(refusal).await;
    }
    // Closing with input unread would reset the connection, and lose the last messages.
    let _ = copy(&mut client, &mut sink()).await;
}

/// It ends well at a header that the library will refuse.
async fn pass_on(
    app: &App,
    client: &mut (impl AsyncRead + Unpin),
    library: &mut DuplexStream,
    max_bytes: usize,
) -> Result<()> {
    // The bytes so far of the message that is arriving, and its share of memory.
    let (mut size, mut intake) = (0, None);
    loop {
        let mut head = Vec::new();
        let (mut header, mut left) = loop {
            head.extend(read(client, 1, &mut intake).await?);
            match FrameHeader::parse(&mut Cursor::new(&head)) {
                Ok(None) => {}
                Ok(Some((header, bytes))) if bytes <= max_bytes as u64 => {
                    break (header, bytes as usize);
                }
                _ => return Ok(library.write_all(&head).await?),
            }
        };
        let (is_final, is_data) = (header.is_final, matches!(header.opcode, OpCode::Data(_)));
        loop {
            let count = left.min(FRAGMENT_BYTES);
            (left, size) = (left - count, size + if is_data { count } else { 0 });
            if size > OWN_BYTES {
                intake.get_or_insert_with(|| Intake::new(app));
            }
            header.is_final = is_final && left == 0;
            let mut fragment = Vec::new();
            header.format(count as u64, &mut fragment)?;
            fragment.extend(read(client, count, &mut intake).await?);
            library.write_all(&fragment).await?;
            header.opcode = OpCode::Data(Data::Continue);
            if left == 0 {
                break;
            }
        }
        if is_final && is_data {
            (size, intake) = (0, None);
        }
    }
}

async fn read(
    client: &mut (impl AsyncRead + Unpin),
    count: usize,
    intake: &mut Option<Intake<'_>>,
) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    let read = client.read_exact(&mut bytes);
    match intake {
        Some(intake) => {
            intake.in_time(read).await??;
            intake.reserve(count).await?;
        }
        None => _ = read.await?,
    }
    Ok(bytes)
}
