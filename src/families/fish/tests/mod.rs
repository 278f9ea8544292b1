//! Tests on the conformance kit, whose values come from the model's own code, and on a random model.

mod behaviour;
mod conformance;
mod sampling;

use std::path::PathBuf;

use ndarray::{Array2, Ix2};
use serde::Deserialize;
use serde_json::Value;

use super::config::FAMILY;
use super::frame::FrameSampler;
use super::vocabulary::TokenIds;
use super::*;
use crate::config::{Config, Dtype, Quantize};
use crate::families::{EncodedReference, JobOutput, SpeakJob};
use crate::options::{Decoding, SpeakOptions};
use crate::store::Codes;
use crate::testing::{self, Tensors};
use crate::text::Piece;

struct Kit {
    dir: PathBuf,
    json: Value,
    tensors: Tensors,
}

impl Kit {
    fn open() -> Self {
        let dir = testing::shared("conformance/fish-s2");
        let json = serde_json::from_slice(&std::fs::read(dir.join("expected.json")).unwrap());
        let tensors = Tensors::open(dir.join("expected.safetensors"));
        Self { dir, json: json.unwrap(), tensors }
    }

    fn loader(&self, config: &Config) -> Loader {
        testing::loader(self.dir.join("checkpoint"), config)
    }

    /// A tensor `[rows, positions]`, as its positions.
    fn positions(&self, name: &str) -> Vec<Vec<u32>> {
        let matrix: Array2<i64> = self.tensors.integers(name).into_dimensionality::<Ix2>().unwrap();
        matrix.columns().into_iter().map(|at| at.iter().map(|&n| n as u32).collect()).collect()
    }

    fn columns(&self, name: &str, ids: TokenIds) -> Vec<Column> {
        let column = |values: Vec<u32>| {
            let codes = if values[0] < ids.first_semantic { &[] } else { &values[1..] };
            Column { token: values[0], codes: codes.to_vec() }
        };
        self.positions(name).into_iter().map(column).collect()
    }

    fn codes(&self, name: &str) -> Codes {
        let codes = self.tensors.integers(name);
        Codes { rows: codes.shape()[0], values: codes.iter().map(|&code| code as i32).collect() }
    }
}

/// Whether the plan computes as the kit did, so that greedy decoding can't diverge from it.
fn is_exact(loader: &Loader) -> bool {
    (loader.plan.dtype, loader.plan.quantize) == (Dtype::Fp32, Quantize::None)
}

fn job(texts: &[&str], references: Vec<EncodedReference>, options: SpeakOptions) -> Job {
    let piece = |text: &&str| Piece::new((*text).to_owned());
    let pieces = texts.iter().map(piece).collect();
    Job::Speak(SpeakJob { pieces, references, options, carryover: Default::default() })
}

/// What the model did with one chunk.
#[derive(Debug, Default, PartialEq)]
struct Spoken {
    prompt: Vec<Column>,
    frames: Vec<Vec<u32>>,
    cut_short: bool,
}

/// Runs each job in a slot of its own, with each starting a step after the one before.
fn speak(model: &mut Fish, jobs: Vec<Job>) -> Vec<Vec<Spoken>> {
    let mut spoken: Vec<Vec<Spoken>> = jobs.iter().map(|_| Vec::new()).collect();
    let (mut waiting, mut live) = (jobs.into_iter().enumerate(), Vec::new());
    loop {
        if let Some((slot, job)) = waiting.next() {
            model.start(&[slot], job).unwrap();
            let prompt = model.sequences[slot].as_ref().unwrap().cached.clone();
            spoken[slot].push(Spoken { prompt, ..Spoken::default() });
            live.push(slot);
        }
        if live.is_empty() {
            return spoken;
        }
        for (slot, report) in live.clone().into_iter().zip(model.step(&live).unwrap()) {
            let StepResult { outputs, next } = report.unwrap();
            let chunk = spoken[slot].last_mut().unwrap();
            for output in outputs {
                match output {
                    JobOutput::Codes(codes) => {
                        chunk.frames.push(bytemuck::cast_slice(&codes).to_vec())
                    }
                    JobOutput::PieceEnd { cut_short } => chunk.cut_short = cut_short,
                    _ => panic!("speech gave no codes"),
                }
            }
            if next == Next::Done {
                live.retain(|&other| other != slot);
                model.release(slot).unwrap();
            } else if next == Next::Prefill {
                while model.prefill(slot).unwrap().next == Next::Prefill {}
                let prompt = model.sequences[slot].as_ref().unwrap().cached.clone();
                spoken[slot].push(Spoken { prompt, ..Spoken::default() });
            }
        }
    }
}
