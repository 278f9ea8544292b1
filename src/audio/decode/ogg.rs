//! Noticing damage in Ogg files, whose bad pages Symphonia and ffmpeg skip silently.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use ogg::reading::PageParser;
use symphonia::core::io::MediaSource;

use super::container::Container;
use super::{FormatDecoder, ReadUpTo, Source, TrackChoice, source, unsupported};

const HEADER_SIZE: usize = 27;

pub fn open(mut source: Source, choice: &mut TrackChoice) -> Result<Box<dyn FormatDecoder>> {
    if source.is_seekable() {
        source.rewind()?;
    }
    // Symphonia passes over Speex, and would call the file incomplete. The first page has one
    // lacing value, and then the codec's name.
    if source.peek(HEADER_SIZE + 6)?.ends_with(b"Speex") {
        return unsupported("Speex");
    }
    let (checked, incomplete) = check_pages(source);
    let mut container = Container::open("Ogg", checked, choice)?;
    container.incomplete = incomplete;
    Ok(Box::new(container))
}

/// The same bytes, and whether some are missing or damaged, which is final once all are read.
pub fn check_pages(source: Source) -> (Source, Arc<AtomicBool>) {
    let incomplete = Arc::<AtomicBool>::default();
    let (page, broken) = (Some(Vec::new()), incomplete.clone());
    (source::new(PageChecker { source, position: 0, seen: 0, page, broken }), incomplete)
}

/// A source that checks the pages that are read through it, in the file's order.
struct PageChecker {
    source: Source,
    position: u64,
    /// How many bytes from the start have been seen; reads elsewhere are not checked.
    seen: u64,
    /// The start of the next page; `None` once the pages have stopped.
    page: Option<Vec<u8>>,
    /// True unless every page so far is whole and the last one ends a stream.
    broken: Arc<AtomicBool>,
}

impl PageChecker {
    fn check(&mut self, bytes: &[u8]) {
        let Some(buffer) = &mut self.page else { return };
        buffer.extend_from_slice(bytes);
        while buffer.len() >= 4 {
            // What follows the end of a stream and is no page is taken for a tag.
            if !buffer.starts_with(b"OggS") {
                self.page = None;
                return;
            }
            self.broken.store(true, Ordering::Relaxed);
            let Some((header, lacing, body)) = split_page(buffer) else { return };
            let checked = PageParser::new(*header).and_then(|(mut parser, _)| {
                parser.parse_segments(lacing.to_vec());
                parser.parse_packet_data(body.to_vec())
            });
            if checked.is_err() {
                self.page = None;
                return;
            }
            let ends_stream = header[5] & 4 != 0;
            self.broken.store(!ends_stream, Ordering::Relaxed);
            buffer.drain(..HEADER_SIZE + lacing.len() + body.len());
        }
    }
}

/// The header, lacing values and body of the page that starts `bytes`, if it is all there.
fn split_page(bytes: &[u8]) -> Option<(&[u8; HEADER_SIZE], &[u8], &[u8])> {
    let (header, rest) = bytes.split_first_chunk::<HEADER_SIZE>()?;
    let (lacing, rest) = rest.split_at_checked(header[26].into())?;
    Some((header, lacing, rest.get(..lacing.iter().copied().map(usize::from).sum())?))
}

impl Read for PageChecker {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(into)?;
        let end = self.position + count as u64;
        if (self.position..end).contains(&self.seen) {
            self.check(&into[(self.seen - self.position) as usize..count]);
            self.seen = end;
        }
        self.position = end;
        Ok(count)
    }
}

impl Seek for PageChecker {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.source.seek(to)?;
        Ok(self.position)
    }
}

impl MediaSource for PageChecker {
    fn is_seekable(&self) -> bool {
        self.source.is_seekable()
    }

    fn byte_len(&self) -> Option<u64> {
        self.source.byte_len()
    }
}
