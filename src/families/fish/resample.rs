//! The resampler that the codec's training audio went through: a short sinc under a Hann window.
//!
//! [`voxlet_numerics::Resampler`] is a better filter, but gives other codes.

use std::f64::consts::PI;

/// Zero crossings on each side of the filter.
const CROSSINGS: f64 = 6.0;
/// The cut-off, as a share of the lower rate's bandwidth.
const ROLL_OFF: f64 = 0.99;

/// `n` samples become `⌈n·to/from⌉`.
pub fn resample(samples: Vec<f32>, from: u32, to: u32) -> Vec<f32> {
    if from == to {
        return samples;
    }
    let cut_off = ROLL_OFF * f64::from(from.min(to)) / f64::from(from);
    let reach = (CROSSINGS / cut_off).ceil() as usize;
    let (from, to) = (from as usize, to as usize);
    // A polyphase filter bank, with a filter for each of `to` phases. Common rates use few phases, so
    // each filter is made when it is first needed.
    let mut filters: Vec<Option<Vec<f32>>> = vec![None; to];
    // The quotient and remainder of `index * from / to`, without a division for each sample.
    let (mut next, (whole, part)) = ((0, 0), (from / to, from % to));
    let output = |_| {
        let (before, phase): (usize, usize) = next;
        let carry = usize::from(phase + part >= to);
        next = (before + whole + carry, phase + part - carry * to);
        let filter = filters[phase].get_or_insert_with(|| {
            let centre = reach as f64 + phase as f64 / to as f64;
            let taps = (0..=2 * reach).map(|tap| kernel((tap as f64 - centre) * cut_off));
            taps.map(|weight| (weight * cut_off) as f32).collect()
        });
        let taps = &filter[reach.saturating_sub(before)..];
        taps.iter().zip(&samples[before.saturating_sub(reach)..]).map(|(w, x)| w * x).sum()
    };
    (0..(samples.len() * to).div_ceil(from)).map(output).collect()
}

/// The filter at a distance counted in zero crossings.
fn kernel(distance: f64) -> f64 {
    if distance.abs() >= CROSSINGS {
        return 0.0;
    }
    let angle = PI * distance;
    let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
    sinc * (angle / (2.0 * CROSSINGS)).cos().powi(2)
}
