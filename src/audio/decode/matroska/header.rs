//! What comes before a Matroska file's clusters: its clock and its tracks.

use std::io::{Cursor, Seek, SeekFrom};

use anyhow::Result;
use symphonia::core::codecs::CodecParameters;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::{MediaSource, ReadBytes};
use symphonia::default::formats::MkvReader;

use super::super::codec::PacketDecoder;
use super::super::{ReadUpTo, Source, TrackChoice, integer, source, unsupported};
use super::ebml::{self, CLUSTER, EBML, Element, INFO, SEGMENT, TRACKS};
use crate::error::reject;

const DOC_TYPE: u32 = 0x4282;
const TIMESTAMP_SCALE: u32 = 0x2a_d7b1;
const DURATION: u32 = 0x4489;
const MUXING_APP: u32 = 0x4d80;
const WRITING_APP: u32 = 0x5741;
const TRACK_ENTRY: u32 = 0xae;
const TRACK_NUMBER: u32 = 0xd7;
const TRACK_TYPE: u32 = 0x83;
const FLAG_DEFAULT: u32 = 0x88;
const CODEC_ID: u32 = 0x86;
const CODEC_DELAY: u32 = 0x56aa;
const CONTENT_ENCODINGS: u32 = 0x6d80;

/// Values of `TRACK_TYPE`.
const VIDEO: u64 = 1;
const AUDIO: u64 = 2;

/// The most bytes of `INFO` or `TRACKS` that are read.
const MAX_DESCRIPTION: u64 = 4 << 20;
/// The most tracks that are read. Each block's number is looked up among them.
const MAX_TRACKS: usize = 1024;

pub struct SegmentHeader {
    /// The byte after the segment's last, unless the file was recorded live.
    pub end: Option<u64>,
    /// The seconds in one tick of the timestamps.
    pub tick: f64,
    pub seconds: Option<f64>,
    pub track_numbers: Vec<u64>,
    pub has_video: bool,
    /// The number of the audio track that is read.
    pub track: u64,
    /// Seconds by which that track's timestamps are later than its sound.
    pub codec_delay: f64,
    pub decoder: PacketDecoder,
}

impl SegmentHeader {
    /// Reads up to the first cluster.
    pub fn read(source: &mut Source, choice: &mut TrackChoice) -> Result<Self> {
        let (mut end, mut info, mut tracks, mut first_cluster) = (None, None, None, None);
        while let Some(element) = Element::parse(&source.peek(ebml::MAX_HEADER)?) {
            let is_described = info.is_some() && tracks.is_some();
            if element.id == CLUSTER {
                first_cluster.get_or_insert(source.pos());
            }
            // A tool that edits the tracks in place may move them behind the clusters.
            if first_cluster.is_some() && (is_described || !source.is_seekable()) {
                break;
            }
            source.skip(element.header_size as u64)?;
            match (element.id, element.size) {
                (SEGMENT, size) => end = size.map(|size| source.pos() + size),
                (INFO, Some(size @ ..=MAX_DESCRIPTION)) => {
                    info = Some(source.read_up_to(size as usize)?);
                }
                (TRACKS, Some(size @ ..=MAX_DESCRIPTION)) => {
                    tracks = Some(source.read_up_to(size as usize)?)
                        .filter(|body| body.len() as u64 == size);
                }
                (_, Some(size)) => drop(source.skip(size)?),
                (_, None) => break,
            }
        }
        let (Some(info), Some(tracks)) = (info, tracks) else {
            reject!(InvalidInput, "the WebM or Matroska file is incomplete or damaged (no header)");
        };
        if let Some(position) = first_cluster.filter(|&position| position != source.pos()) {
            source.seek(SeekFrom::Start(position))?;
        }
        Self::parse(end, &info, &tracks, choice)
    }

    fn parse(
        end: Option<u64>,
        info: &[u8],
        tracks: &[u8],
        choice: &mut TrackChoice,
    ) -> Result<Self> {
        let entries = ebml::children(tracks).filter(|(id, _)| *id == TRACK_ENTRY);
        let entries: Vec<_> = entries.map(|(_, entry)| entry).take(MAX_TRACKS).collect();
        let of_type =
            |kind| entries.iter().filter(move |entry| number(entry, TRACK_TYPE) == Some(kind));
        // A track is a default one unless it says otherwise, which Symphonia overlooks.
        let entry = choice.among(of_type(AUDIO), |entry| number(entry, FLAG_DEFAULT) != Some(0))?;
        let tick = number(info, TIMESTAMP_SCALE).unwrap_or(1_000_000) as f64 / 1e9;
        let ticks = ebml::child(info, DURATION).map(|bytes| match bytes.len() {
            4 => f32::from_bits(integer(bytes, true) as u32).into(),
            _ => f64::from_bits(integer(bytes, true)),
        });
        Ok(Self {
            end,
            tick,
            seconds: ticks.map(|ticks| ticks * tick).filter(|&seconds| seconds > 0.0),
            track_numbers: entries.iter().filter_map(|entry| number(entry, TRACK_NUMBER)).collect(),
            has_video: of_type(VIDEO).next().is_some(),
            track: number(entry, TRACK_NUMBER).unwrap_or(0),
            codec_delay: number(entry, CODEC_DELAY).unwrap_or(0) as f64 / 1e9,
            decoder: decoder(entry)?,
        })
    }
}

fn number(body: &[u8], id: u32) -> Option<u64> {
    ebml::child(body, id).map(|bytes| integer(bytes, true))
}

/// Symphonia knows how each codec is set up, so it is shown a file with this track alone.
fn decoder(entry: &[u8]) -> Result<PacketDecoder> {
    if ebml::child(entry, CONTENT_ENCODINGS).is_some() {
        return unsupported("a compressed or encrypted Matroska track");
    }
    let info = [MUXING_APP, WRITING_APP].map(|id| ebml::encode(id, b"voxlet")).concat();
    let segment = [
        ebml::encode(INFO, &info),
        ebml::encode(TRACKS, &ebml::encode(TRACK_ENTRY, entry)),
        ebml::encode(CLUSTER, &[]),
    ];
    let file = [
        ebml::encode(EBML, &ebml::encode(DOC_TYPE, b"matroska")),
        ebml::encode(SEGMENT, &segment.concat()),
    ];
    let reader = MkvReader::try_new(source::pipe(Cursor::new(file.concat())), Default::default());
    match reader.map(|reader| reader.tracks().first()?.codec_params.clone()) {
        Ok(Some(CodecParameters::Audio(parameters))) => PacketDecoder::new(&parameters),
        Ok(_) => {
            let codec = ebml::child(entry, CODEC_ID).unwrap_or_default();
            unsupported(&format!("the codec {}", codec[..codec.len().min(32)].escape_ascii()))
        }
        Err(error) => reject!(InvalidInput, "the WebM or Matroska file is damaged ({error})"),
    }
}
