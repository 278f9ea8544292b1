//! WAV, with its RIFX and RF64 forms.
//!
//! Recorders that write to a pipe or stop abruptly leave wrong sizes in the header, so a size is
//! believed only as far as the bytes bear it out. Symphonia and `hound` both trust the sizes, and
//! read neither RIFX nor RF64.

use anyhow::Result;
use symphonia::core::codecs::audio::well_known::{CODEC_ID_ADPCM_IMA_WAV, CODEC_ID_ADPCM_MS};
use symphonia::core::io::MediaSource;

use super::codec::PacketDecoder;
use super::{Block, FormatDecoder, Progress, ReadUpTo, Source, integer, pcm, unsupported};
use crate::audio::raw::Encoding;
use crate::audio::{check_channels, check_rate};
use crate::error::reject;

const PCM: u16 = 0x01;
const MS_ADPCM: u16 = 0x02;
const FLOAT: u16 = 0x03;
const A_LAW: u16 = 0x06;
const MU_LAW: u16 = 0x07;
const IMA_ADPCM: u16 = 0x11;
const GSM: u16 = 0x31;
pub const MP2: u16 = 0x50;
pub const MP3: u16 = 0x55;
const EXTENSIBLE: u16 = 0xfffe;

/// All that is read of a `fmt ` or `ds64` chunk.
const MAX_CHUNK: u64 = 64;

pub struct WavHeader {
    pub tag: u16,
    channels: usize,
    rate: u32,
    /// The bytes in a frame of PCM or a block of ADPCM.
    block_size: usize,
    bits: usize,
    big_endian: bool,
    /// `None` when the writer didn't know it.
    pub data_size: Option<u64>,
}

impl WavHeader {
    /// Reads up to the first byte of audio.
    pub fn read(source: &mut Source) -> Result<Self> {
        let big_endian = source.read_up_to(12)?.starts_with(b"RIFX");
        let (mut format, mut large_size) = (Vec::new(), None);
        let data_size = loop {
            let Ok(chunk) = <[u8; 8]>::try_from(source.read_up_to(8)?) else {
                reject!(InvalidInput, "the WAV file is incomplete: it ends before its audio");
            };
            let size = integer(&chunk[4..], big_endian);
            let body = source.peek(size.min(MAX_CHUNK) as usize)?;
            match &chunk[..4] {
                // SoX and arecord write about 2 GiB for an unknown size, and ffmpeg 4 GiB.
                b"data" if matches!(size, 0x7fff_0000..=0x8000_0000 | 0xffff_0000..) => {
                    break large_size;
                }
                b"data" => break Some(size),
                b"fmt " => format = body,
                b"ds64" => large_size = body.get(8..16).map(|size| integer(size, false)),
                _ => {}
            }
            source.skip(size)?;
            // A chunk of odd size is padded with a zero, which some writers forget.
            if size % 2 == 1 && source.peek(1)? == [0] {
                source.skip(1)?;
            }
        };
        if format.len() < 16 {
            reject!(InvalidInput, "the WAV file is damaged: no format comes before its audio");
        }
        let field = |at: usize, width: usize| integer(&format[at..at + width], big_endian);
        let tag = match field(0, 2) as u16 {
            // The real tag is the first field of a GUID.
            EXTENSIBLE if format.len() >= 28 => field(24, if field(24, 2) == 0 { 4 } else { 2 }),
            tag => tag.into(),
        };
        let (channels, rate) = (field(2, 2) as usize, field(4, 4) as u32);
        let (block_size, bits) = (field(12, 2) as usize, field(14, 2) as usize);
        check_channels(channels)?;
        check_rate(rate)?;
        let tag = tag as u16;
        Ok(Self { tag, channels, rate, block_size, bits, big_endian, data_size })
    }

    /// For each channel, an ADPCM block has a preamble with its first samples, then two to a byte.
    fn frames_in(&self, bytes: usize) -> usize {
        let (preamble, first_samples) = match self.tag {
            MS_ADPCM => (7, 2),
            IMA_ADPCM => (4, 1),
            _ => return bytes / self.block_size,
        };
        (2 * bytes / self.channels + first_samples).saturating_sub(2 * preamble)
    }

    fn decoder(&self) -> Result<PacketDecoder> {
        let Self { tag, channels, block_size, bits, big_endian, .. } = *self;
        let (width, order) = (block_size / channels, if big_endian { "be" } else { "le" });
        let pcm = |name: &str| {
            let consistent = width * channels == block_size && bits <= 8 * width;
            Encoding::from_name(name).filter(|_| consistent).map(|encoding| encoding.codec)
        };
        let codec = match (tag, width) {
            (PCM, 1) => pcm("u8"),
            (PCM, 2..=8) => pcm(&format!("s{}{order}", 8 * width.min(4))),
            (FLOAT, _) => pcm(&format!("f{}{order}", 8 * width)),
            (A_LAW, 1) => pcm("alaw"),
            (MU_LAW, 1) => pcm("mulaw"),
            (MS_ADPCM, 8..) => Some(CODEC_ID_ADPCM_MS),
            (IMA_ADPCM, 5..) => Some(CODEC_ID_ADPCM_IMA_WAV),
            (PCM | A_LAW | MU_LAW | MS_ADPCM | IMA_ADPCM, _) => None,
            (GSM, _) => return unsupported("GSM 06.10"),
            _ => return unsupported(&format!("WAV with codec {tag:#06x}")),
        };
        let Some(codec) = codec else {
            reject!(
                InvalidInput,
                "the WAV file is damaged: {channels} channels of {bits} bits don't make blocks of \
                 {block_size} bytes"
            );
        };
        let mut parameters = pcm::parameters(codec, self.rate, channels);
        let frames = self.frames_in(block_size) as u64;
        parameters.with_frames_per_block(frames).with_max_frames_per_packet(frames);
        // ALSA records 24 bits in the low bytes of 32. Other writers leave the low bits unused.
        if (tag, width, bits, big_endian) == (PCM, 4, 24, false) {
            parameters.with_bits_per_coded_sample(24);
        }
        PacketDecoder::new(&parameters)
    }

    /// Makes `bytes` a packet that Symphonia takes: whole blocks, and integers of at most 32 bits.
    fn packet(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.resize(bytes.len().next_multiple_of(self.block_size), 0);
        match self.block_size / self.channels {
            width @ 5.. if self.tag == PCM => {
                let high = if self.big_endian { 0..4 } else { width - 4..width };
                bytes.chunks(width).flat_map(|sample| &sample[high.clone()]).copied().collect()
            }
            _ => bytes,
        }
    }
}

pub struct Wav {
    source: Source,
    header: WavHeader,
    decoder: PacketDecoder,
    /// The bytes of audio still to come; `None` reads to the end.
    left: Option<u64>,
}

impl Wav {
    /// `source` is at the first byte of audio.
    pub fn open(header: WavHeader, source: Source) -> Result<Box<dyn FormatDecoder>> {
        Ok(Box::new(Self { decoder: header.decoder()?, left: header.data_size, source, header }))
    }

    /// Looks past the declared end of the audio, and returns whether there is more.
    fn continues(&mut self, progress: &mut Progress) -> Result<bool> {
        let declared = self.header.data_size.unwrap_or(0);
        let padding = usize::from(declared % 2 == 1 && self.source.peek(1)? == [0]);
        let ahead = self.source.peek(padding + 12)?;
        let Some(next) = ahead.get(padding..padding + 12) else {
            return Ok(false);
        };
        let is_name = next[..4].iter().all(|c| c.is_ascii_alphanumeric() || b" _".contains(c));
        let is_chunk = is_name && integer(&next[4..8], self.header.big_endian) < 1 << 26;
        if next.starts_with(b"RIFF") && next.ends_with(b"WAVE") {
            self.source.skip(padding as u64)?;
            self.header = WavHeader::read(&mut self.source)?;
            self.decoder = self.header.decoder()?;
            self.left = self.header.data_size;
        } else if is_chunk || next.starts_with(b"ID3") || next.starts_with(b"TAG") {
            return Ok(false);
        } else {
            self.left = None;
            if declared > 0 {
                progress.fault =
                    Some("the file is longer than its header says; all was read".into());
            }
        }
        Ok(true)
    }
}

impl FormatDecoder for Wav {
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>> {
        while self.left == Some(0) {
            if !self.continues(progress)? {
                return Ok(None);
            }
        }
        let header = &self.header;
        let blocks =
            if matches!(header.tag, MS_ADPCM | IMA_ADPCM) { 1 } else { progress.block_frames() };
        let wanted = self.left.unwrap_or(u64::MAX).min((blocks * header.block_size) as u64);
        let bytes = self.source.read_up_to(wanted as usize)?;
        if bytes.is_empty() {
            if self.left.is_some() {
                progress.cut_short();
            }
            return Ok(None);
        }
        self.left = self.left.map(|left| left - bytes.len() as u64);
        let frames = header.frames_in(bytes.len());
        let whole_frames = frames.max(header.frames_in(header.block_size));
        let mut decoded = self.decoder.decode_bytes(header.packet(bytes), whole_frames);
        // The last block may have been short.
        decoded.iter_mut().for_each(|block| block.trim(0, frames));
        Ok(Some(progress.conceal(decoded)))
    }

    fn duration_hint(&self) -> Option<f64> {
        let WavHeader { data_size, block_size, rate, .. } = self.header;
        let declared = data_size.filter(|&size| size > 0);
        let blocks = declared.into_iter().chain(self.source.byte_len()).min()? / block_size as u64;
        Some(blocks as f64 * self.header.frames_in(block_size) as f64 / f64::from(rate))
    }
}
