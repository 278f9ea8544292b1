//! Recordings as mono samples: streamed at a chosen rate, or whole at their own.

use anyhow::Result;

use super::decode::{AudioDecoder, Block, Losses};
use super::downmix::Downmix;
use super::mixer::{Mix, Mixer};
use super::{Audio, Converter, energy};
use crate::error::reject;

/// The most frames of a gap's silence that are made at once.
const SILENT_FRAMES: usize = 8192;

/// Decodes a recording piece by piece, as mono at one rate, with silence where a player has it.
pub struct Reader {
    playback: Playback,
    mixer: Mixer,
    has_ended: bool,
}

impl Reader {
    /// Opens `audio` and decodes its first block, so that most bad files fail here.
    pub fn open(audio: Audio, rate: u32) -> Result<Self> {
        let channel = audio.channel;
        let decoder = AudioDecoder::open(audio)?;
        let count = decoder.peek().map(|block| block.channels);
        let mix = match (channel, count) {
            (None, _) => Mix::Average(Downmix::default()),
            (Some(0), _) => reject!(InvalidInput, "there is no channel 0: channels count from 1"),
            (Some(number @ 2..), Some(1)) => {
                reject!(InvalidInput, "there is no channel {number}: the audio is mono")
            }
            (Some(number), Some(count)) if number > count => {
                reject!(
                    InvalidInput,
                    "there is no channel {number}: the audio has {count} channels"
                )
            }
            (Some(number), _) => Mix::Channel(number - 1),
        };
        Ok(Self::new(decoder, Mixer::new([mix], rate)?))
    }

    /// Like [`Self::open`], with a signal for each channel.
    pub fn open_channels(audio: Audio, rate: u32) -> Result<Self> {
        if audio.channel.is_some() {
            reject!(InvalidInput, "pick one channel or split them all, but not both");
        }
        let decoder = AudioDecoder::open(audio)?;
        let count = match decoder.peek().map(|block| block.channels) {
            None => reject!(InvalidInput, "the recording holds no audio"),
            Some(1) => reject!(
                InvalidInput,
                "speakers come from channels, and this recording is mono: it needs a channel for \
                 each speaker, or else to be diarized"
            ),
            Some(count) => count,
        };
        Ok(Self::new(decoder, Mixer::new((0..count).map(Mix::Channel), rate)?))
    }

    /// Like [`Self::open`], for audio that is still being spoken. It holds back some 50 ms of PCM,
    /// and not half a second.
    pub fn open_live(audio: Audio, rate: u32) -> Result<Self> {
        let mut reader = Self::open(audio, rate)?;
        reader.playback.decoder.set_live();
        reader.mixer.shorten_delay(rate);
        Ok(reader)
    }

    fn new(decoder: AudioDecoder, mixer: Mixer) -> Self {
        let playback = Playback { decoder, silent_frames: 0 };
        Self { playback, mixer, has_ended: false }
    }

    /// The first signal's next samples, which are finite and never empty, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Vec<f32>>> {
        while !self.has_ended {
            let block = self.playback.next_by(AudioDecoder::next)?;
            self.has_ended = block.is_none();
            let samples = self.mixer.push(block.as_ref())?.swap_remove(0);
            if !samples.is_empty() {
                return Ok(Some(samples));
            }
        }
        Ok(None)
    }

    pub fn signals(&self) -> usize {
        self.mixer.signals()
    }

    /// The length in seconds that the file claims or suggests. It may be wrong.
    pub fn duration_hint(&self) -> Option<f64> {
        self.playback.duration_hint()
    }

    /// The parts of a reader that hasn't been read from, for running them side by side.
    pub fn into_stages(self) -> (Playback, Mixer) {
        (self.playback, self.mixer)
    }
}

/// A recording's blocks, with silent ones where a player has silence.
pub struct Playback {
    decoder: AudioDecoder,
    /// The frames made so far of the silence before the next block.
    silent_frames: usize,
}

impl Playback {
    /// See [`AudioDecoder::next_unfilled`].
    pub fn next_unfilled(&mut self) -> Result<Option<Block>> {
        self.next_by(AudioDecoder::next_unfilled)
    }

    pub fn conclude(&mut self, losses: Losses) -> Result<()> {
        self.decoder.conclude(losses)
    }

    fn next_by(
        &mut self,
        read: fn(&mut AudioDecoder) -> Result<Option<Block>>,
    ) -> Result<Option<Block>> {
        let Some(&Block { rate, .. }) = self.decoder.peek() else { return Ok(None) };
        let gap = (self.decoder.silence_ahead() * f64::from(rate)).round() as usize;
        if self.silent_frames < gap {
            let frames = SILENT_FRAMES.min(gap - self.silent_frames);
            self.silent_frames += frames;
            return Ok(Some(Block::new(vec![0.0; frames], 1, rate)));
        }
        self.silent_frames = 0;
        read(&mut self.decoder)
    }

    pub fn duration_hint(&self) -> Option<f64> {
        self.decoder.duration_hint()
    }
}

/// How a [`Clip`] becomes mono.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    /// The average, with channels in opposite phase inverted first.
    Average,
    /// The first channel, or the average when the sound is in the others.
    First,
}

/// A short mono recording.
#[derive(Clone, Debug)]
pub struct Clip {
    pub samples: Vec<f32>,
    pub rate: u32,
}

impl Clip {
    /// A first channel with less than this share of the mix's energy counts as silent.
    const SILENT_SHARE: f32 = 0.01;
    /// No model takes more, and a compressed file can hold far more samples than its size suggests.
    pub const HIGHEST_RATE: u32 = 48_000;

    /// Decodes all of `audio`, which must hold some samples and at most `max_seconds` of them. Only
    /// the sound matters, so its start offset and gaps are left out.
    pub fn decode(audio: Audio, channels: Channels, max_seconds: f64) -> Result<Self> {
        Self::decode_within(audio, channels, max_seconds, u32::MAX, || Ok(()))
    }

    /// For a caller's recording: it is held at `highest_rate` at most, and `may_go_on` can stop the
    /// work between blocks.
    pub fn decode_within(
        audio: Audio,
        channels: Channels,
        max_seconds: f64,
        highest_rate: u32,
        may_go_on: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        let mut decoder = AudioDecoder::open(audio)?;
        let Some(&Block { rate, .. }) = decoder.peek() else {
            reject!(InvalidInput, "the recording holds no audio");
        };
        let (rate, mut downmix) = (rate.min(highest_rate), Downmix::default());
        let (mut first, mut first_converter) = (Vec::new(), Converter::new(rate));
        let (mut mix, mut mix_converter) = (Vec::new(), Converter::new(rate));
        let check_length = |samples: &[f32]| -> Result<()> {
            if samples.len() as f64 > max_seconds * f64::from(rate) {
                reject!(InvalidInput, "the recording is longer than {max_seconds} s: shorten it");
            }
            Ok(())
        };
        while let Some(block) = decoder.next()? {
            may_go_on()?;
            if channels == Channels::First {
                first.extend(first_converter.push(&block.channel(0), block.rate)?);
            }
            mix.extend(mix_converter.push(&downmix.mix(&block), block.rate)?);
            check_length(&mix)?;
        }
        first.extend(first_converter.flush()?);
        mix.extend(mix_converter.flush()?);
        check_length(&mix)?;
        let use_first = energy(&first) > Self::SILENT_SHARE * energy(&mix);
        Ok(Self { samples: if use_first { first } else { mix }, rate })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audio::testing::{noise, read_all};

    fn stereo(frames: &[[f32; 2]]) -> Audio {
        let bytes: Vec<u8> = frames.as_flattened().iter().flat_map(|x| x.to_le_bytes()).collect();
        Audio::bytes(bytes).raw("f32le:8000:2".parse().unwrap())
    }

    #[test]
    fn sixteen_bit_samples_are_exact() {
        let bytes = [i16::MIN, -1, 12_345, i16::MAX].map(i16::to_le_bytes).concat();
        let samples = read_all(Audio::bytes(bytes).raw("s16le:16000".parse().unwrap())).unwrap();
        assert_eq!(samples, [-1.0, -1.0 / 32768.0, 12_345.0 / 32768.0, 32_767.0 / 32768.0]);
    }

    #[test]
    fn only_finite_samples_come_out() {
        let input = vec![0.5, f32::NAN, f32::NEG_INFINITY, f32::MAX];
        assert_eq!(read_all(Audio::samples(input, 16_000)).unwrap(), [0.5, 0.0, 0.0, 32_768.0]);
    }

    #[test]
    fn an_endless_stream_is_read_in_small_blocks() {
        let endless = Audio::reader(std::io::repeat(1)).raw("s16le:48000:2".parse().unwrap());
        let mut reader = Reader::open(endless, 16_000).unwrap();
        assert_eq!(reader.duration_hint(), None);
        for _ in 0..10 {
            assert!((1..16_000).contains(&reader.read().unwrap().unwrap().len()));
        }
    }

    #[test]
    fn a_channel_is_picked_by_its_number() {
        let read = |number| {
            let audio = stereo(&[[0.5, 0.25], [0.0, -1.0]]).channel(number);
            Reader::open(audio, 8000)?.read()
        };
        assert_eq!(read(1).unwrap().unwrap(), [0.5, 0.0]);
        assert_eq!(read(2).unwrap().unwrap(), [0.25, -1.0]);
        assert!(read(3).unwrap_err().to_string().contains("has 2 channels"));
        assert!(read(0).unwrap_err().to_string().contains("count from 1"));
    }

    #[test]
    fn a_clip_takes_the_channels_asked_for_unless_they_are_silent() {
        let decode =
            |frames, channels| Clip::decode(stereo(frames), channels, 1.0).unwrap().samples;
        assert_eq!(decode(&[[0.5, 0.25]], Channels::First), [0.5]);
        assert_eq!(decode(&[[0.5, 0.25]], Channels::Average), [0.375]);
        assert_eq!(decode(&[[0.0, 0.5]], Channels::First), [0.25]);
        assert_eq!(decode(&[[0.5, -0.5]], Channels::Average), [0.5]);
    }

    #[test]
    fn a_clip_keeps_its_rate_and_is_bounded() {
        let decode = |n| Clip::decode(Audio::samples(noise(1, n), 22_050), Channels::First, 1.0);
        let clip = decode(22_050).unwrap();
        assert_eq!((clip.samples, clip.rate), (noise(1, 22_050), 22_050));
        assert!(decode(22_051).unwrap_err().to_string().contains("longer than 1 s"));
        assert!(decode(0).unwrap_err().to_string().contains("no audio"));
    }

    #[test]
    fn a_clip_is_held_at_a_lower_rate_and_can_be_cancelled() {
        let audio = || Audio::samples(noise(1, 384_000), 384_000);
        let clip = Clip::decode_within(audio(), Channels::First, 1.0, 48_000, || Ok(())).unwrap();
        assert_eq!((clip.samples.len(), clip.rate), (48_000, 48_000));

        let cancel = || anyhow::bail!("cancelled");
        let stopped = Clip::decode_within(audio(), Channels::First, 1.0, 16_000, cancel);
        assert!(stopped.unwrap_err().to_string().contains("cancelled"));
    }
}
