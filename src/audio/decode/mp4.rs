//! What Symphonia overlooks in MP4, QuickTime and 3GP files.

use std::io::{Seek, SeekFrom};
use std::sync::Arc;

use anyhow::Result;
use memchr::memmem;
use symphonia::core::codecs::audio::{AudioCodecParameters, CODEC_ID_NULL_AUDIO, well_known as id};
use symphonia::core::formats::TrackType;
use symphonia::core::io::MediaSource;

use super::container::{self, Container};
use super::{Ffmpeg, FormatDecoder, ReadUpTo, Source, integer, source};

/// How much of the index is searched; a day of audio needs less.
const MAX_INDEX: u64 = 32 << 20;

pub fn open(name: &'static str, source: Source) -> Result<Box<dyn FormatDecoder>> {
    let mut source = source::seekable(source)?;
    let (index, truncated) = walk_boxes(&mut source)?;
    source.rewind()?;
    let reader = container::probe(name, source)?;
    // Phones record AMR in 3GP, where Symphonia finds a track but no codec.
    if name == "3GP" && reader.first_track_known_codec(TrackType::Audio).is_none() {
        let mut source = reader.into_inner();
        source.rewind()?;
        return Ffmpeg::open("AMR in 3GP", "mov", source);
    }
    let mut container = Container::new(name, reader, |track| read_wave_box(&index, track))?;
    container.incomplete = Arc::new(truncated.into());
    Ok(Box::new(container))
}

/// Returns the `moov` box, and whether the chain of top-level boxes breaks. Symphonia takes a
/// break for the end of a fragmented file.
fn walk_boxes(source: &mut Source) -> Result<(Vec<u8>, bool)> {
    let length = source.byte_len().unwrap_or(0);
    let (mut index, mut position) = (Vec::new(), 0);
    let truncated = loop {
        source.seek(SeekFrom::Start(position))?;
        let header = source.peek(16)?;
        let Some(name) = header.get(4..8) else { break !header.is_empty() };
        let size = match integer(&header[..4], true) {
            1 => integer(&header[8..], true),
            size => size,
        };
        if size < 8 {
            // The last box may run to the end of the file; anything else is a hole.
            break name != b"mdat";
        } else if size > length - position {
            // Cameras append data of their own, which is no box at all.
            break matches!(name, b"mdat" | b"moof" | b"moov");
        } else if name == b"moov" {
            index = source.read_up_to(size.min(MAX_INDEX) as usize)?;
        }
        position += size;
    };
    Ok((index, truncated))
}

/// QuickTime nests PCM's byte order and ALAC's set-up in a `wave` box, which Symphonia skips.
fn read_wave_box(index: &[u8], track: &mut AudioCodecParameters) {
    let after = |start: &[u8]| Some(&index[memmem::find(index, start)? + start.len()..]);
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
