//! Opus in Ogg (RFC 7845).

use anyhow::Result;
use ogg::PacketWriteEndInfo::{EndPage, EndStream, NormalPacket};
use ogg::{PacketWriteEndInfo, PacketWriter};
use ropus::{Application, Bitrate, Channels};

use super::{Ending, FormatEncoder, quantize};

const BITS_PER_SECOND: u32 = 48_000;
const PACKETS_PER_SECOND: usize = 50;
const MAX_PACKET_SIZE: usize = 1275;
/// Ogg positions count samples at this rate, whatever the encoder's is.
const CLOCK: usize = 48_000;
/// Fixed, so that the same audio gives the same bytes.
const SERIAL: u32 = u32::from_le_bytes(*b"voxl");

pub struct OpusWriter {
    encoder: ropus::Encoder,
    pages: PacketWriter<'static, Vec<u8>>,
    rate: usize,
    pending: Vec<i16>,
    packets: usize,
}

impl OpusWriter {
    pub fn new(rate: u32) -> Result<Self> {
        let encoder = ropus::Encoder::builder(rate, Channels::Mono, Application::Audio)
            .bitrate(Bitrate::Bits(BITS_PER_SECOND))
            .build()?;
        let pre_skip = (encoder.lookahead() * CLOCK as u32 / rate) as u16;
        // The header says version 1 and one channel. It ends with zero gain and channel mapping 0.
        let head =
            [&b"OpusHead\x01\x01"[..], &pre_skip.to_le_bytes(), &rate.to_le_bytes(), &[0; 3]];
        let mut pages = PacketWriter::new(Vec::new());
        pages.write_packet(head.concat(), SERIAL, EndPage, 0)?;
        pages.write_packet(&b"OpusTags\x06\0\0\0voxlet\0\0\0\0"[..], SERIAL, EndPage, 0)?;
        Ok(Self { encoder, pages, rate: rate as usize, pending: Vec::new(), packets: 0 })
    }

    fn packet_samples(&self) -> usize {
        self.rate / PACKETS_PER_SECOND
    }

    /// Encodes the whole packets in `pending`. Samples from `audible` on are marked as padding.
    fn encode(&mut self, audible: usize, end: PacketWriteEndInfo) -> Result<Vec<u8>> {
        let size = self.packet_samples();
        let count = self.pending.len() / size;
        let start = self.packets * size;
        for (index, samples) in self.pending.chunks_exact(size).enumerate() {
            let mut packet = vec![0; MAX_PACKET_SIZE];
            let length = self.encoder.encode(samples, &mut packet)?;
            packet.truncate(length);
            self.packets += 1;
            let position = (start + audible.min((index + 1) * size)) * (CLOCK / self.rate);
            let full_page = self.packets.is_multiple_of(PACKETS_PER_SECOND);
            let boundary = if full_page { EndPage } else { NormalPacket };
            let boundary = if index + 1 == count { end } else { boundary };
            self.pages.write_packet(packet, SERIAL, boundary, position as u64)?;
        }
        self.pending.drain(..count * size);
        Ok(std::mem::take(self.pages.inner_mut()))
    }
}

impl FormatEncoder for OpusWriter {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        self.pending.extend(samples.iter().copied().map(quantize));
        self.encode(self.pending.len(), EndPage)
    }

    fn finish(mut self: Box<Self>) -> Result<Ending> {
        let audible = self.pending.len() + self.encoder.lookahead() as usize;
        self.pending.resize(audible.next_multiple_of(self.packet_samples()), 0);
        Ok(Ending { tail: self.encode(audible, EndStream)?, header: None })
    }
}
