//! Packets to samples.

use anyhow::Result;
use rusty_aac::AacDecoder;
use symphonia::core::codecs::audio::{
    AudioCodecParameters, AudioDecoder, AudioDecoderOptions, well_known as id,
};
use symphonia::core::packet::Packet;
use symphonia::core::units::{Duration, Timestamp};

use super::opus::OpusTrack;
use super::{Block, unsupported};
use crate::audio::{check_channels, check_rate};
use crate::error::reject;

/// No real packet holds more frames, and a decoder allocates for what its header claims.
const MAX_PACKET_FRAMES: u64 = 1 << 17;

pub enum PacketDecoder {
    Symphonia(Box<dyn AudioDecoder>),
    /// Symphonia's own AAC decoder stops at two channels and lacks HE-AAC.
    Aac(Box<AacDecoder>),
    Opus(OpusTrack),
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
            id::CODEC_ID_OPUS => Ok(Self::Opus(OpusTrack::new(setup.unwrap_or_default())?)),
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
                Ok(Block::new(samples, buffer.num_planes(), buffer.spec().rate()))
            }
            Self::Aac(decoder) => {
                let audio = decoder.decode(&packet.data, None)?;
                Ok(Block::new(audio.samples, audio.channels.into(), audio.sample_rate))
            }
            Self::Opus(track) => track.reserve(packet),
        }
    }

    /// Decodes a packet that comes from no container and holds `frames` frames.
    pub fn decode_bytes(&mut self, bytes: Vec<u8>, frames: usize) -> Result<Block> {
        self.decode(&Packet::new(0, Timestamp::ZERO, Duration::new(frames as u64), bytes))
    }
}
