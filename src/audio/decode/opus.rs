//! Opus packets, which are [decoded late](super::late).

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use ropus::OpusMSDecoder;
use ropus::opus::decoder::{MAX_FRAMES, opus_packet_get_nb_samples, opus_packet_parse_impl};
use symphonia::core::packet::Packet;

use super::late::{Decode, Track};
use super::{Block, integer, unsupported};
use crate::audio::check_channels;
use crate::error::reject;

/// Decoding at a lower rate is no faster, and decoding as mono would cancel channels that are in
/// opposite phase.
const RATE: u32 = 48_000;
/// A decoder that starts in the middle of a track first hears this many frames before that point:
/// 320 ms. RFC 7845 asks for 80 ms after a seek. The error halves with about each packet of 20 ms,
/// so four times that leaves only rounding.
const PRE_ROLL: usize = 15_360;

/// What the identification header says of every packet.
struct Layout {
    streams: u8,
    coupled: u8,
    /// An entry for each channel.
    mapping: Vec<u8>,
    gain: i16,
}

pub struct OpusTrack {
    layout: Arc<Layout>,
    /// Frames of the encoder's delay that are still to be dropped.
    delay: usize,
}

impl OpusTrack {
    /// `head` is the identification header of RFC 7845, section 5.1.
    pub fn new(head: &[u8]) -> Result<Self> {
        let Some((fixed, table)) = head.split_first_chunk::<19>() else {
            reject!(InvalidInput, "the file is damaged: its Opus header is too short");
        };
        let channels = usize::from(fixed[9]);
        check_channels(channels)?;
        let (streams, coupled, mapping) = match (fixed[18], table) {
            (0, _) if channels <= 2 => (1, fixed[9] - 1, &[0, 1][..channels]),
            (1 | 2 | 255, [streams, coupled, mapping @ ..]) if mapping.len() >= channels => {
                (*streams, *coupled, &mapping[..channels])
            }
            (family, _) => return unsupported(&format!("Opus with channel mapping {family}")),
        };
        // MP4 stores the same fields big-endian, as version 0.
        let field = |at: usize| integer(&fixed[at..at + 2], fixed[8] == 0);
        let layout = Layout { streams, coupled, mapping: mapping.into(), gain: field(16) as i16 };
        drop(layout.decoder()?);
        Ok(Self { layout: Arc::new(layout), delay: field(10) as usize })
    }

    /// The block that carries the packet.
    pub fn reserve(&mut self, packet: &Packet) -> Result<Block> {
        let (frames, channels) = (self.layout.frames_in(&packet.data)?, self.layout.mapping.len());
        let mut block =
            Block::late(self.layout.clone(), packet.data.clone(), frames, channels, RATE);
        block.trim(self.delay, frames.saturating_sub(packet.trim_end.get() as usize));
        self.delay = self.delay.saturating_sub(frames);
        Ok(block)
    }
}

impl Layout {
    /// A packet's length. Its first stream's framing must be valid, or the length would be noise.
    fn frames_in(&self, data: &[u8]) -> Result<usize> {
        let (bytes, is_delimited) = (i32::try_from(data.len())?, self.streams > 1);
        let sizes = &mut [0; MAX_FRAMES];
        let code = opus_packet_parse_impl(data, bytes, is_delimited, &mut 0, sizes, &mut 0, None);
        ensure!(code > 0, "Opus error {code}");
        Ok(opus_packet_get_nb_samples(data, RATE as i32).map_err(failure)? as usize)
    }
}

impl Track for Layout {
    fn decoder(&self) -> Result<Decode> {
        let (channels, streams, coupled) =
            (self.mapping.len(), self.streams.into(), self.coupled.into());
        let Ok(mut decoder) =
            OpusMSDecoder::new(RATE as i32, channels as i32, streams, coupled, &self.mapping)
        else {
            reject!(InvalidInput, "the file is damaged: its Opus channel mapping is invalid");
        };
        decoder.set_gain(self.gain.into());
        Ok(Box::new(move |data, frames| {
            let (mut pcm, bytes) = (vec![0; frames * channels], data.len() as i32);
            decoder.decode(Some(data), bytes, &mut pcm, frames as i32, false).map_err(failure)?;
            Ok(pcm.iter().map(|&sample| f32::from(sample) / 32768.0).collect())
        }))
    }

    fn pre_roll_share(&self, _: &[u8], frames: usize) -> f32 {
        frames as f32 / PRE_ROLL as f32
    }
}

fn failure(code: i32) -> anyhow::Error {
    anyhow!("Opus error {code}")
}
