//! What Symphonia overlooks in MP4, QuickTime and 3GP files.

mod clock;
mod index;

use std::io::{Seek, SeekFrom};
use std::sync::Arc;

use anyhow::Result;
use memchr::memmem;
use symphonia::core::codecs::audio::{AudioCodecParameters, CODEC_ID_NULL_AUDIO, well_known as id};
use symphonia::core::io::MediaSource;

use self::index::Mp4Track;
use super::container::{self, Container};
use super::{FormatDecoder, ReadUpTo, Source, TrackChoice, integer};
use crate::error::reject;

/// The most bytes of an index that are read; a day of film needs less.
const MAX_INDEX: u64 = 128 << 20;

pub fn open(
    name: &'static str,
    mut source: Source,
    choice: &mut TrackChoice,
) -> Result<Box<dyn FormatDecoder>> {
    let (tracks, truncated) = walk_boxes(&mut source)?;
    if tracks.is_empty() {
        reject!(InvalidInput, "the {name} file is incomplete or damaged: it has no index");
    }
    // A film starts with its earliest track.
    let played = tracks.iter().filter(|track| track.is_audio || track.is_video);
    let earliest = played.map(|track| track.clock.start()).fold(f64::INFINITY, f64::min);
    let origin = if tracks.iter().any(|track| track.is_video) { earliest } else { 0.0 };
    let audio = tracks.into_iter().filter(|track| track.is_audio);
    let Mp4Track { id, description, mut clock, .. } =
        choice.among(audio, |track| track.is_enabled)?;
    clock.origin = origin;

    source.rewind()?;
    let reader = container::probe(name, source)?;
    let mut container =
        Container::with_track(name, reader, id, |track| read_wave_box(&description, track))?;
    container.incomplete = Arc::new(truncated.into());
    container.declares_whole_length = !clock.is_fragmented;
    container.clock = Some(Box::new(move |time, length| clock.next_packet(time, length)));
    Ok(Box::new(container))
}

/// Returns the tracks, and whether the chain of top-level boxes breaks. Symphonia takes a break
/// for the end of a fragmented file.
fn walk_boxes(source: &mut Source) -> Result<(Vec<Mp4Track>, bool)> {
    let length = source.byte_len().unwrap_or(0);
    let (mut tracks, mut position) = (Vec::new(), 0);
    let truncated = loop {
        source.seek(SeekFrom::Start(position))?;
        let header = source.peek(16)?;
        let Some(name) = header.get(4..8) else { break !header.is_empty() };
        let (size, header_size) = match integer(&header[..4], true) {
            0 if name == b"moov" => (length - position, 8),
            1 => (integer(&header[8..], true), 16),
            size => (size, 8),
        };
        if size < header_size {
            // The last box may run to the end of the file; anything else is a hole.
            break name != b"mdat";
        } else if size > length - position {
            // Cameras append data of their own, which is no box at all.
            break matches!(name, b"mdat" | b"moof" | b"moov");
        } else if matches!(name, b"moov" | b"moof") {
            source.skip(header_size)?;
            let body = source.read_up_to((size - header_size).min(MAX_INDEX) as usize)?;
            match name {
                b"moov" => tracks = index::tracks(&body),
                _ => index::add_fragment(&mut tracks, &body),
            }
        }
        position += size;
    };
    Ok((tracks, truncated))
}

/// QuickTime nests PCM's byte order and ALAC's set-up in a `wave` box, which Symphonia skips.
fn read_wave_box(description: &[u8], track: &mut AudioCodecParameters) {
    let after =
        |start: &[u8]| Some(&description[memmem::find(description, start)? + start.len()..]);
    let little_endian = after(b"\0\0\0\x0aenda\0\x01").is_some();
    let alac_setup = after(b"\0\0\0\x24alac\0\0\0\0").and_then(|setup| setup.get(..24));
    track.codec = match track.codec {
        id::CODEC_ID_PCM_S24BE if little_endian => id::CODEC_ID_PCM_S24LE,
        id::CODEC_ID_PCM_S32BE if little_endian => id::CODEC_ID_PCM_S32LE,
        id::CODEC_ID_PCM_F32BE if little_endian => id::CODEC_ID_PCM_F32LE,
        id::CODEC_ID_PCM_F64BE if little_endian => id::CODEC_ID_PCM_F64LE,
        CODEC_ID_NULL_AUDIO if alac_setup.is_some() => {
            track.extra_data = alac_setup.map(Box::from);
            id::CODEC_ID_ALAC
        }
        codec => codec,
    };
}
