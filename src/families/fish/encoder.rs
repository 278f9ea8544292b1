//! The codec's encoder, which turns a reference recording into codes.
//!
//! Its convolutions do most of the arithmetic and run on the plan's device. Its transformers hold
//! most of the weights. On a GPU they are loaded and warmed up with the model, and on the CPU they
//! are loaded for the first voice that needs them.

use anyhow::Result;
use ndarray::{Array2, Array3, Axis};
use voxlet_numerics::sampler::ensure_finite;

use super::config::CodecConfig;
use super::stream::StreamingGraph;
use crate::load::Loader;
use crate::options::Cancel;
use crate::runtime::{Call, Outputs};
use crate::store::Codes;

pub struct CodecEncoder {
    loader: Loader,
    config: CodecConfig,
    features: StreamingGraph,
    quantizer: Option<StreamingGraph>,
}

impl CodecEncoder {
    pub fn load(loader: Loader, config: CodecConfig) -> Result<Self> {
        let features =
            StreamingGraph::new(loader.graph(&config.features.graph)?, config.features.clone())?;
        let is_on_gpu = loader.plan.placement(&config.quantizer.graph)?.provider.is_gpu();
        // A whole piece, which sizes the arena, and then a shorter one, as a recording ends with.
        let samples = config.quantizer.hop * config.frame_samples * 4 / 3;
        let mut encoder = Self { loader, config, features, quantizer: None };
        if is_on_gpu {
            encoder.encode(vec![0.0; samples], &Cancel::default())?;
        }
        Ok(encoder)
    }

    /// Takes mono samples at the codec's rate.
    pub fn encode(&mut self, samples: Vec<f32>, cancel: &Cancel) -> Result<Codes> {
        let rows = self.config.codebook_sizes.len();
        let mut codes = Array2::zeros((0, rows));
        for mut outputs in self.run(samples, "codes", cancel)? {
            let piece: Array3<i64> = outputs.integers("codes")?;
            codes.append(Axis(0), piece.index_axis(Axis(0), 0))?;
        }
        Ok(Codes { rows, values: codes.t().iter().map(|&code| code as i32).collect() })
    }

    /// Gives the named output for each piece of the recording in turn.
    pub fn run(
        &mut self,
        mut samples: Vec<f32>,
        output: &str,
        cancel: &Cancel,
    ) -> Result<Vec<Outputs>> {
        let config = &self.config.quantizer;
        let quantizer = match &mut self.quantizer {
            Some(loaded) => loaded,
            empty => empty
                .insert(StreamingGraph::new(self.loader.graph(&config.graph)?, config.clone())?),
        };
        let frame = self.config.frame_samples;
        samples.resize(samples.len().next_multiple_of(frame), 0.0);

        let (mut early, mut late) = (self.features.start()?, quantizer.start()?);
        let mut outputs = Vec::new();
        for piece in samples.chunks(quantizer.hop() * frame) {
            let (mut features, mut width) = (Vec::new(), 1);
            for part in piece.chunks(self.features.hop() * frame) {
                cancel.check()?;
                let call = Call::new().input("audio", &[1, part.len(), 1], part).fetch("features");
                let mut found = self.features.run(&mut early, part.len() / frame, call)?;
                let rows: Array3<f32> = found.floats("features")?;
                width = rows.len_of(Axis(2));
                features.extend(rows.into_raw_vec_and_offset().0);
            }
            ensure_finite(&features)?;
            let call =
                Call::new().input("features", &[1, features.len() / width, width], &features);
            outputs.push(quantizer.run(&mut late, piece.len() / frame, call.fetch(output))?);
        }
        Ok(outputs)
    }
}
