//! Recognises a format by its first bytes.

use anyhow::Result;

use super::{ReadUpTo, Source, frames};
use crate::error::reject;

/// The sizes of a transport stream's packets: plain, on Blu-ray, and with error correction.
const TRANSPORT_PACKETS: [usize; 3] = [188, 192, 204];
/// This many sync bytes, a packet apart, are taken for a transport stream.
const TRANSPORT_RUN: usize = 5;

/// The names are for errors.
#[derive(Clone, Copy)]
pub enum FileFormat {
    Wav,
    Flac,
    Ogg,
    Matroska,
    Mp4(&'static str),
    /// AIFF or CAF.
    Chunked(&'static str),
    /// One that only ffmpeg reads. Many hold MP3 or AAC frames, which must not be read as bare ones.
    Foreign {
        name: &'static str,
        seeks: bool,
    },
    /// Bare MP3, MP2 or AAC frames, which have no signature, or something else.
    Unknown,
}

impl FileFormat {
    /// Leaves `source` after any leading tags.
    pub fn of(source: &mut Source) -> Result<Self> {
        if source.peek(1)?.is_empty() {
            reject!(InvalidInput, "the file is empty");
        }
        while frames::skip_tag(source)? {}
        let mut head = source.peek(12)?;
        head.resize(12, 0);
        let streamed = |name| Self::Foreign { name, seeks: false };
        let indexed = |name| Self::Foreign { name, seeks: true };
        Ok(match (&head[..4], &head[4..8], &head[8..]) {
            (b"RIFF" | b"RIFX" | b"RF64" | b"BW64", _, b"WAVE") => Self::Wav,
            (b"fLaC", ..) => Self::Flac,
            (b"OggS", ..) => Self::Ogg,
            (b"\x1a\x45\xdf\xa3", ..) => Self::Matroska,
            (b"FORM", _, b"AIFF" | b"AIFC") => Self::Chunked("AIFF"),
            (b"caff", ..) => Self::Chunked("CAF"),
            (_, b"ftyp", [b'3', b'g', ..]) => Self::Mp4("3GP"),
            (_, b"ftyp" | b"moov" | b"mdat" | b"wide" | b"free", _) => {
                Self::Mp4("MP4 or QuickTime")
            }
            (b"RIFF", _, b"AVI ") => indexed("AVI"),
            (b"\x30\x26\xb2\x75", ..) => indexed("Windows Media"),
            (b"\xb7\xd8\x00\x20", ..) => indexed("Windows TV"),
            (b"\x06\x0e\x2b\x34", ..) => indexed("MXF"),
            (b".RMF", ..) => indexed("RealMedia"),
            (b"MAC ", ..) => indexed("Monkey's Audio"),
            (b"TTA1", ..) => indexed("True Audio"),
            // These end in a tag, which ffmpeg takes for damage unless it can look there first.
            (b"wvpk", ..) => indexed("WavPack"),
            (b"tBaK", ..) => indexed("TAK"),
            (b"MPCK" | b"MP+\x07", ..) => indexed("Musepack"),
            (b"nut/", ..) => streamed("NUT"),
            (b"#!AM", ..) => streamed("AMR"),
            (b"\0\0\x01\xba", ..) => streamed("MPEG video"),
            (b"FLV\x01", ..) => streamed("Flash video"),
            (b"riff", ..) => streamed("Wave64"),
            (b".snd", ..) => streamed("Sun AU"),
            (b".SoX", ..) => streamed("SoX audio"),
            ([0x0b, 0x77, ..], ..) => streamed("Dolby Digital audio"),
            (b"\x7f\xfe\x80\x01", ..) => streamed("DTS audio"),
            _ if is_transport_stream(source)? => streamed("MPEG-TS"),
            _ => Self::Unknown,
        })
    }

    /// Whether it can't be read from a pipe.
    pub fn seeks(self) -> bool {
        matches!(self, Self::Mp4(_) | Self::Chunked(_) | Self::Foreign { seeks: true, .. })
    }
}

/// A capture may start in the middle of a packet.
fn is_transport_stream(source: &mut Source) -> Result<bool> {
    let head = source.peek(TRANSPORT_RUN * TRANSPORT_PACKETS[2])?;
    let is_run = |start: usize, size: usize| {
        (0..TRANSPORT_RUN).all(|packet| head.get(start + packet * size) == Some(&0x47))
    };
    Ok(TRANSPORT_PACKETS.into_iter().any(|size| (0..size).any(|start| is_run(start, size))))
}
