//! Packets to samples.

use anyhow::{Result, anyhow};
use ropus::OpusMSDecoder;
use rusty_aac::AacDecoder;
use symphonia::core::codecs::audio::well_known as id;
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::packet::Packet;
use symphonia::core::units::{Duration, Timestamp};

use super::{Block, integer, unsupported};
use crate::audio::{check_channels, check_rate};
use crate::error::reject;

/// No real packet holds more frames, and a decoder allocates for what its header claims.
const MAX_PACKET_FRAMES: u64 = 1 << 17;

pub enum PacketDecoder {
    Symphonia(Box<dyn AudioDecoder>),
    /// Symphonia's own AAC decoder stops at two channels and lacks HE-AAC.
    Aac(Box<AacDecoder>),
    Opus(Box<Opus>),
}

impl PacketDecoder {
    pub fn new(parameters: &AudioCodecParameters) -> Result<Self> {
        parameters.sample_rate.filter(|&rate| rate > 0).map_or(Ok(()), check_rate)?;
        parameters.channels.as_ref().map_or(Ok(()), |channels| check_channels(channels.count()))?;
        if parameters.max_frames_per_packet.is_some_and(|frames| frames > MAX_PACKET_FRAMES) {
            reject!(InvalidInput, "the file is damaged: it claims packets of an impossible size");
        }
        let setup = parameters.extra_data.as_deref();
        match parameters.codec {
            id::CODEC_ID_OPUS => Ok(Self::Opus(Box::new(Opus::new(setup.unwrap_or_default())?))),
            id::CODEC_ID_AAC => {
                match setup.map_or(Ok(AacDecoder::new()), AacDecoder::with_config_bytes) {
                    Ok(decoder) => Ok(Self::Aac(Box::new(decoder))),
                    Err(error) => unsupported(&format!("this form of AAC ({error})")),
                }
            }
            id::CODEC_ID_AC3 | id::CODEC_ID_EAC3 => unsupported("Dolby Digital audio"),
            id::CODEC_ID_DCA => unsupported("DTS audio"),
            _ => {
                let options = AudioDecoderOptions::default();
                match symphonia::default::get_codecs().make_audio_decoder(parameters, &options) {
                    Ok(decoder) => Ok(Self::Symphonia(decoder)),
                    Err(_) => unsupported("the file's audio codec"),
                }
            }
        }
    }

    pub fn decode(&mut self, packet: &Packet) -> Result<Block> {
        match self {
            Self::Symphonia(decoder) => {
                let buffer = decoder.decode(packet)?;
                let mut samples = Vec::new();
                buffer.copy_to_vec_interleaved(&mut samples);
                Ok(Block { samples, channels: buffer.num_planes(), rate: buffer.spec().rate() })
            }
            Self::Aac(decoder) => {
                let audio = decoder.decode(&packet.data, None)?;
                let (channels, rate) = (audio.channels.into(), audio.sample_rate);
                Ok(Block { samples: audio.samples, channels, rate })
            }
            Self::Opus(decoder) => decoder.decode(packet),
        }
    }

    /// Decodes a packet that comes from no container and holds `frames` frames.
    pub fn decode_bytes(&mut self, bytes: Vec<u8>, frames: usize) -> Result<Block> {
        self.decode(&Packet::new(0, Timestamp::ZERO, Duration::new(frames as u64), bytes))
    }
}

pub struct Opus {
    decoder: OpusMSDecoder,
    channels: usize,
    /// Frames of the encoder's delay that are still to be dropped.
    delay: usize,
    pcm: Vec<i16>,
}

impl Opus {
    const RATE: u32 = 48_000;
    /// A packet lasts at most 120 ms.
    const MAX_FRAMES: usize = 5760;

    /// `head` is the identification header of RFC 7845, section 5.1.
    fn new(head: &[u8]) -> Result<Self> {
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
        let (rate, streams, coupled) = (Self::RATE as i32, streams.into(), coupled.into());
        let Ok(mut decoder) = OpusMSDecoder::new(rate, channels as i32, streams, coupled, mapping)
        else {
            reject!(InvalidInput, "the file is damaged: its Opus channel mapping is invalid");
        };
        // MP4 stores the same fields big-endian, as version 0.
        let field = |at: usize| integer(&fixed[at..at + 2], fixed[8] == 0);
        decoder.set_gain((field(16) as i16).into());
        let delay = field(10) as usize;
        Ok(Self { decoder, channels, delay, pcm: vec![0; Self::MAX_FRAMES * channels] })
    }

    fn decode(&mut self, packet: &Packet) -> Result<Block> {
        let length = i32::try_from(packet.data.len())?;
        anyhow::ensure!(length > 0, "an Opus packet is empty");
        let frames = self
            .decoder
            .decode(Some(&packet.data), length, &mut self.pcm, Self::MAX_FRAMES as i32, false)
            .map_err(|code| anyhow!("Opus error {code}"))? as usize;
        let pcm = &self.pcm[..frames * self.channels];
        let samples = pcm.iter().map(|&sample| f32::from(sample) / 32768.0).collect();
        let mut block = Block { samples, channels: self.channels, rate: Self::RATE };
        block.trim(self.delay, frames.saturating_sub(packet.trim_end.get() as usize));
        self.delay = self.delay.saturating_sub(frames);
        Ok(block)
    }
}
