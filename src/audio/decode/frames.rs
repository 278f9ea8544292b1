//! MP3, MP2 and AAC (ADTS): frames that each carry a header, with no container around them.
//!
//! Such files get joined end to end, so tags, lengths and new rates can appear anywhere. They
//! are framed here because Symphonia stops at the first part's length and skips damage silently.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_MP2, CODEC_ID_MP3};
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters};
use symphonia::core::formats::FormatReader;
use symphonia::core::io::{MediaSource, ReadBytes};
use symphonia::default::formats::MpaReader;

use super::codec::PacketDecoder;
use super::late::{Decode, Track};
use super::{Block, FormatDecoder, Progress, ReadUpTo, Source, integer, source};
use crate::error::reject;

/// How far into a file the first frame is looked for.
const MAX_LEADING_JUNK: u64 = 64 * 1024;
/// Up to this many bytes after the last frame are taken for an unknown kind of tag.
const MAX_TRAILING_JUNK: u64 = 4096;
/// This many matching headers in a row are taken for audio, and not for a chance match in junk.
const CONVINCING_RUN: usize = 4;
const HEADER_SIZE: usize = 7;

pub struct Frames {
    source: Source,
    /// The frame at the front of `source`; `None` at the end.
    upcoming: Option<Header>,
    run: Option<Run>,
    part: Option<Part>,
    /// The size and length of the frames so far, which give the bit rate.
    bytes: usize,
    seconds: f64,
}

/// Frames that have one layout.
struct Run {
    layout: Arc<Layout>,
    /// MP3 is decoded late, once one frame has shown that it can be decoded at all.
    decoder: Option<PacketDecoder>,
}

impl Frames {
    pub fn open(mut source: Source) -> Result<Box<dyn FormatDecoder>> {
        let (upcoming @ Some(_), _) = find_frame(&mut source, None, MAX_LEADING_JUNK)? else {
            reject!(
                InvalidInput,
                "this is not audio in a known format; raw PCM needs its format given as `raw`, \
                 such as s16le:16000:1, or a WAV header if it is a voice"
            );
        };
        Ok(Box::new(Self { source, upcoming, run: None, part: None, bytes: 0, seconds: 0.0 }))
    }

    fn decode(&mut self, layout: Layout, frame: Vec<u8>) -> Result<Block> {
        let run = match &mut self.run {
            Some(run) if *run.layout == layout => run,
            stale => stale
                .insert(Run { layout: Arc::new(layout), decoder: Some(layout.packet_decoder()?) }),
        };
        if let Some(decoder) = &mut run.decoder {
            let block = decoder.decode_bytes(frame.clone(), layout.samples())?;
            if layout.codec != CODEC_ID_MP3 {
                return Ok(block);
            }
            run.decoder = None;
        }
        let channels = if layout.mono { 1 } else { 2 };
        Ok(Block::late(run.layout.clone(), frame.into(), layout.samples(), channels, layout.rate))
    }

    fn end_part(&mut self, progress: &mut Progress) {
        if self.part.take().is_some_and(|part| part.is_short()) {
            progress.cut_short();
        }
    }
}

impl FormatDecoder for Frames {
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>> {
        while let Some(Header { layout, size }) = self.upcoming {
            let frame = self.source.read_up_to(size)?;
            if frame.len() < size {
                progress.cut_short();
                break;
            }
            let junk;
            (self.upcoming, junk) = find_frame(&mut self.source, Some(layout), u64::MAX)?;
            if junk > if self.upcoming.is_some() { 0 } else { MAX_TRAILING_JUNK } {
                let at = progress.seconds;
                let fault = format!("the file is damaged: {junk} bytes at {at:.2} s are not audio");
                progress.fault.get_or_insert(fault);
            }
            if let Some(part) = Part::parse(layout, &frame) {
                self.end_part(progress);
                (self.part, self.run) = (Some(part), None);
                continue;
            }
            let mut block = progress.conceal(self.decode(layout, frame));
            (self.bytes, self.seconds) = (self.bytes + size, progress.seconds);
            if let Some(part) = &mut self.part {
                part.trim(&mut block);
            }
            return Ok(Some(block));
        }
        self.end_part(progress);
        Ok(None)
    }

    fn duration_hint(&self) -> Option<f64> {
        let declared = self
            .part
            .as_ref()
            .and_then(|part| Some(part.total? as f64 / f64::from(part.layout.rate)));
        declared.or_else(|| Some(self.seconds * self.source.byte_len()? as f64 / self.bytes as f64))
    }
}

/// What neighbouring frames have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Layout {
    codec: AudioCodecId,
    rate: u32,
    mono: bool,
}

impl Layout {
    /// The samples for each channel in a frame.
    fn samples(self) -> usize {
        match self.codec {
            CODEC_ID_AAC => 1024,
            CODEC_ID_MP3 if self.rate < 32_000 => 576,
            _ => 1152,
        }
    }

    fn packet_decoder(self) -> Result<PacketDecoder> {
        PacketDecoder::new(AudioCodecParameters::new().for_codec(self.codec))
    }
}

impl Track for Layout {
    fn decoder(&self) -> Result<Decode> {
        let mut decoder = self.packet_decoder()?;
        Ok(Box::new(move |frame, length| Ok(decoder.decode_bytes(frame.into(), length)?.samples)))
    }

    /// An MP3 decoder's filters remember two frames, and a frame's data may begin 511 bytes before
    /// it. Headers take up to 38 bytes of a frame. The rest counts up to 128, so that two frames
    /// leave 512 bytes of the pre-roll to those before them.
    fn pre_roll_share(&self, frame: &[u8], _: usize) -> f32 {
        frame.len().saturating_sub(38).clamp(1, 128) as f32 / 768.0
    }
}

#[derive(Clone, Copy)]
struct Header {
    layout: Layout,
    /// The size of the whole frame.
    size: usize,
}

impl Header {
    fn parse(bytes: &[u8]) -> Option<Self> {
        const LAYER_2: [usize; 14] =
            [32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384];
        const LAYER_3: [usize; 14] =
            [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
        const LOW_RATE: [usize; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];

        let &[0xff, 0xe0..=0xff, _, _, _, _, _] = bytes.first_chunk::<HEADER_SIZE>()? else {
            return None;
        };
        let header = integer(&bytes[..HEADER_SIZE], true);
        let field =
            |at: usize, bits: usize| (header >> (56 - at - bits)) as usize & ((1 << bits) - 1);
        let (version, layer) = (field(11, 2), field(13, 2));
        if layer == 0 {
            let adts = rusty_aac::parse_adts(bytes).ok()?;
            let layout =
                Layout { codec: CODEC_ID_AAC, rate: adts.sample_rate, mono: adts.channels == 1 };
            return (adts.frame_length > HEADER_SIZE)
                .then_some(Self { layout, size: adts.frame_length });
        }
        let (codec, kbps) = match (layer, version) {
            (3, _) | (_, 1) => return None,
            (1, 3) => (CODEC_ID_MP3, LAYER_3),
            (1, _) => (CODEC_ID_MP3, LOW_RATE),
            (_, 3) => (CODEC_ID_MP2, LAYER_2),
            _ => (CODEC_ID_MP2, LOW_RATE),
        };
        let kbps = kbps.get(field(16, 4).checked_sub(1)?)?;
        let rate = [44_100, 48_000, 32_000].get(field(20, 2))? / [4, 0, 2, 1][version];
        let layout = Layout { codec, rate, mono: field(24, 2) == 3 };
        Some(Self { layout, size: layout.samples() * kbps * 125 / rate as usize + field(22, 1) })
    }
}

/// Advances to the next frame, and returns it with the count of unexplained bytes before it.
fn find_frame(
    source: &mut Source,
    previous: Option<Layout>,
    max_junk: u64,
) -> Result<(Option<Header>, u64)> {
    let mut junk = 0;
    while junk <= max_junk {
        let bytes = source.peek(HEADER_SIZE)?;
        if let Some(header) = Header::parse(&bytes) {
            let expected = junk == 0 && previous == Some(header.layout);
            if expected || starts_run(source, header, junk == 0)? {
                return Ok((Some(header), junk));
            }
        }
        if bytes.is_empty() {
            break;
        } else if !skip_tag(source)? {
            source.read_byte()?;
            junk += 1;
        }
    }
    Ok((None, junk))
}

/// Whether frames like `first` follow it, for a convincing run or, if `may_end`, to the end.
fn starts_run(source: &mut Source, first: Header, may_end: bool) -> Result<bool> {
    let mut offset = first.size;
    for _ in 1..CONVINCING_RUN {
        let bytes = source.peek(offset + HEADER_SIZE)?;
        let Some(next) = bytes.get(offset..) else { return Ok(may_end && offset > first.size) };
        match Header::parse(next) {
            Some(header) if header.layout == first.layout => offset += header.size,
            _ => return Ok(may_end && (next.is_empty() || next.starts_with(b"TAG"))),
        }
    }
    Ok(true)
}

/// Skips an ID3 or APE tag, and returns whether there was one.
pub fn skip_tag(source: &mut Source) -> Result<bool> {
    let size = match source.peek(32)?.as_slice() {
        [b'I', b'D', b'3', 2..=4, _, flags, a, b, c, d, ..] if (a | b | c | d) < 0x80 => {
            let body = [a, b, c, d].iter().fold(0, |size, &&byte| size << 7 | u64::from(byte));
            body + if flags & 0x10 == 0 { 10 } else { 20 }
        }
        [b'T', b'A', b'G', ..] => 128,
        // An APE tag's header gives the size of the rest; the same fields come again as a footer.
        ape if ape.len() == 32 && ape.starts_with(b"APETAGEX") => {
            32 + if ape[23] & 0x20 == 0 { 0 } else { integer(&ape[12..16], false) }
        }
        _ => return Ok(false),
    };
    source.skip(size)?;
    Ok(true)
}

/// One of the joined MP3 files, as the Xing or Info frame that leads it describes it. Positions
/// count samples of one channel.
struct Part {
    layout: Layout,
    /// `None` when the encoder didn't know.
    total: Option<usize>,
    /// The samples between the encoder's delay and its padding.
    audible: Range<usize>,
    position: usize,
}

impl Part {
    fn parse(layout: Layout, frame: &[u8]) -> Option<Self> {
        // The tag follows the side information, which has one of three sizes.
        let is_tag = |at: usize| matches!(frame.get(at..at + 4), Some(b"Xing" | b"Info"));
        if layout.codec != CODEC_ID_MP3 || ![13, 21, 36].into_iter().any(is_tag) {
            return None;
        }
        let frame = source::pipe(Cursor::new(frame.to_vec()));
        let reader = MpaReader::try_new(frame, Default::default()).ok()?;
        let track = reader.tracks().first()?;
        let [delay, padding] =
            [track.delay, track.padding].map(|count| count.unwrap_or(0) as usize);
        let end = track.num_frames.filter(|&count| count > 0).map(|count| delay + count as usize);
        let (total, audible) = (end.map(|end| end + padding), delay..end.unwrap_or(usize::MAX));
        Some(Self { layout, total, audible, position: 0 })
    }

    /// Removes delay and padding. Frames beyond the total belong to an appended file.
    fn trim(&mut self, block: &mut Block) {
        let at = self.position;
        if self.total.is_none_or(|total| at < total) {
            block.trim(self.audible.start.saturating_sub(at), self.audible.end.saturating_sub(at));
        }
        self.position += self.layout.samples();
    }

    /// Some encoders count the leading frame, which holds no audio.
    fn is_short(&self) -> bool {
        self.total.is_some_and(|total| self.position + self.layout.samples() < total)
    }
}
