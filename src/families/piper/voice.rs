//! Runs a voice's graph.

use anyhow::{Result, bail};
use ndarray::Ix1;

use super::config::PiperConfig;
use crate::families::{OnePassModel, Speaker, Spoken, Utterance};
use crate::load::Loader;
use crate::runtime::{Call, Graph};

/// The graph reads its noise as a ring buffer. The length is prime, so that no stride repeats early.
const NOISE_VALUES: usize = 32_771;

pub struct PiperModel {
    graph: Graph,
    scales: [f32; 3],
    takes_speaker: bool,
}

impl PiperModel {
    pub fn load(loader: &Loader, config: &PiperConfig) -> Result<Self> {
        let (scales, takes_speaker) = (config.scales, config.speaker_count > 1);
        Ok(Self { graph: loader.graph("voice")?, scales, takes_speaker })
    }

    fn say(&mut self, utterance: &Utterance) -> Result<Spoken> {
        let Utterance { ids, speaker, speed, temperature, .. } = utterance;
        let Speaker::Id(speaker) = speaker else { bail!("a Piper voice takes a speaker's id") };
        let noise = Vec::from_iter(utterance.noise().take(NOISE_VALUES));
        let [noise_scale, length_scale, length_noise] = self.scales;
        let scales = [noise_scale * temperature, length_scale, length_noise * temperature];
        let (length, speed, speaker) = ([ids.len() as i64], [*speed], [*speaker]);
        let mut call = Call::new()
            .input("input", &[1, ids.len()], ids)
            .input("input_lengths", &[1], &length)
            .input("scales", &[3], &scales)
            .input("speed", &[1], &speed)
            .input("noise", &[noise.len()], &noise)
            .fetch("samples");
        if self.takes_speaker {
            call = call.input("sid", &[1], &speaker);
        }
        // A bundle from before 0.2.0 has no durations.
        let is_timed = self.graph.has_output("durations");
        let mut outputs = self.graph.run(&if is_timed { call.fetch("durations") } else { call })?;
        let mut values = |name| outputs.floats::<Ix1>(name).map(|values| values.to_vec());
        let durations = if is_timed { values("durations")? } else { Vec::new() };
        Ok(Spoken { samples: values("samples")?, durations })
    }
}

impl OnePassModel for PiperModel {
    fn run(&mut self, batch: &[Utterance]) -> Result<Vec<Spoken>> {
        batch.iter().map(|utterance| self.say(utterance)).collect()
    }
}
