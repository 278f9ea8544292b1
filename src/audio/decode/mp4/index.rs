//! The tracks of an MP4 file, from its `moov` and `moof` boxes (ISO/IEC 14496-12).

use super::super::integer;
use super::clock::{Edit, TrackClock};

/// The most tracks that are read. Each fragment's id is looked up among them.
const MAX_TRACKS: usize = 1024;

pub struct Mp4Track {
    pub id: u32,
    pub is_audio: bool,
    pub is_video: bool,
    /// Of the tracks that are alternatives, a player takes the enabled one.
    pub is_enabled: bool,
    /// The `stsd` box, which describes the codec.
    pub description: Vec<u8>,
    pub clock: TrackClock,
    ticks_per_second: f64,
    /// The count of packets in the boxes so far.
    packets: u64,
}

/// The tracks in the body of a `moov` box.
pub fn tracks(moov: &[u8]) -> Vec<Mp4Track> {
    let movie_scale = find(moov, &[b"mvhd"]).and_then(after_dates).unwrap_or(0);
    let parse = |trak| Mp4Track::parse(trak, movie_scale.max(1) as f64);
    named(moov, b"trak").filter_map(parse).take(MAX_TRACKS).collect()
}

/// Notes when each track's part of a fragment starts, given the body of its `moof` box.
pub fn add_fragment(tracks: &mut [Mp4Track], moof: &[u8]) {
    for traf in named(moof, b"traf") {
        let id = find(traf, &[b"tfhd"]).and_then(|tfhd| field(tfhd, 4, 4));
        let Some(track) = tracks.iter_mut().find(|track| Some(track.id.into()) == id) else {
            continue;
        };
        if let Some(ticks) = find(traf, &[b"tfdt"]).and_then(|tfdt| field(tfdt, 4, width(tfdt))) {
            track.clock.add_fragment(track.packets, ticks as f64 / track.ticks_per_second);
        }
        track.packets += named(traf, b"trun").filter_map(|trun| field(trun, 4, 4)).sum::<u64>();
    }
}

impl Mp4Track {
    fn parse(trak: &[u8], movie_scale: f64) -> Option<Self> {
        let header = find(trak, &[b"tkhd"])?;
        let handler = find(trak, &[b"mdia", b"hdlr"])?.get(8..12)?;
        let ticks_per_second = after_dates(find(trak, &[b"mdia", b"mdhd"])?)?.max(1) as f64;
        let table = find(trak, &[b"mdia", b"minf", b"stbl"])?;
        let list = find(trak, &[b"edts", b"elst"]).unwrap_or_default();
        Some(Self {
            id: after_dates(header)? as u32,
            is_audio: handler == b"soun",
            is_video: handler == b"vide",
            is_enabled: field(header, 0, 4)? & 1 == 1,
            description: find(table, &[b"stsd"])?.to_vec(),
            clock: TrackClock::new(edits(list, movie_scale, ticks_per_second)),
            ticks_per_second,
            packets: find(table, &[b"stsz"]).and_then(|sizes| field(sizes, 8, 4)).unwrap_or(0),
        })
    }
}

/// An entry has a length on the movie's scale, a start on the track's, and a rate. A start of -1
/// means that nothing is played.
fn edits(list: &[u8], movie_scale: f64, track_scale: f64) -> Vec<Edit> {
    let (width, mut start, mut edits) = (width(list), 0.0, Vec::new());
    for entry in list.get(8..).unwrap_or_default().chunks_exact(2 * width + 4) {
        let length = integer(&entry[..width], true) as f64 / movie_scale;
        if entry[width] < 0x80 {
            let media_start = integer(&entry[width..2 * width], true) as f64 / track_scale;
            edits.push(Edit { start, media_start, length });
        }
        start += length;
    }
    edits
}

/// The bytes in each of a box's times, which its version sets.
fn width(body: &[u8]) -> usize {
    if body.first() == Some(&1) { 8 } else { 4 }
}

/// The field that follows a header's two dates: a time scale, or a track's id.
fn after_dates(header: &[u8]) -> Option<u64> {
    field(header, 4 + 2 * width(header), 4)
}

fn field(body: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(integer(body.get(at..at + width)?, true))
}

/// The body of the first box at `path`.
fn find<'a>(body: &'a [u8], path: &[&'static [u8; 4]]) -> Option<&'a [u8]> {
    path.iter().try_fold(body, |body, name| named(body, name).next())
}

/// The bodies of the boxes in `body` that have this name, up to the first that is broken.
fn named<'a>(mut body: &'a [u8], name: &'static [u8; 4]) -> impl Iterator<Item = &'a [u8]> {
    let boxes = std::iter::from_fn(move || {
        let (size, header_size) = match field(body, 0, 4)? {
            1 => (field(body, 8, 8)?, 16),
            size => (size, 8),
        };
        let whole = body.split_off(..usize::try_from(size).ok()?)?;
        Some((whole.get(4..8)?, whole.get(header_size..)?))
    });
    boxes.filter(move |(found, _)| found == name).map(|(_, body)| body)
}
