//! The shapes that a standard graph accepts, which TensorRT must know before it builds an engine.

use anyhow::{Result, ensure};

use super::call::Call;

/// The least, the usual and the largest size.
type SizeRange = [usize; 3];

/// Each input whose shape varies, with the sizes of its dimensions.
#[derive(Clone, Debug)]
pub struct Profile(Vec<(String, Vec<SizeRange>)>);

impl Profile {
    pub fn new(inputs: Vec<(String, Vec<SizeRange>)>) -> Self {
        Self(inputs)
    }

    pub fn largest(&self, input: &str, axis: usize) -> Option<usize> {
        Some(self.of(input)?.get(axis)?[2])
    }

    /// The options that tell ONNX Runtime's TensorRT provider, in its `name:1x2,name:3` form.
    pub fn options(&self) -> Vec<(String, String)> {
        let option = |(which, bound): (usize, &str)| {
            let inputs = self.0.iter().map(|(name, dimensions)| {
                let sizes: Vec<_> = dimensions.iter().map(|it| it[which].to_string()).collect();
                format!("{name}:{}", sizes.join("x"))
            });
            (format!("trt_profile_{bound}_shapes"), inputs.collect::<Vec<_>>().join(","))
        };
        let bounds = ["min", "opt", "max"].into_iter().enumerate();
        bounds.filter(|_| !self.0.is_empty()).map(option).collect()
    }

    /// Refuses the shapes that an engine would. Every provider does, so that tests without TensorRT
    /// show a profile that is too narrow.
    pub fn admit(&self, call: &Call) -> Result<()> {
        let from_host = call.inputs.iter().map(|input| (input.name, &input.shape));
        let on_device = call.reads.iter().map(|(name, view)| (*name, &view.shape));
        for (name, shape) in from_host.chain(on_device) {
            let allowed = self.of(name).unwrap_or_default();
            let inside = shape.iter().zip(allowed).all(|(size, it)| (it[0]..=it[2]).contains(size));
            ensure!(inside, "input {name} is {shape:?}, which is outside its profile {allowed:?}");
        }
        Ok(())
    }

    fn of(&self, input: &str) -> Option<&[SizeRange]> {
        self.0.iter().find(|(name, _)| name == input).map(|(_, sizes)| sizes.as_slice())
    }
}
