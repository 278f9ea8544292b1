//! Works out the shapes that a graph in standard ops must accept under a plan.

use anyhow::{Result, bail};

use crate::plan::{DECODER, Plan};
use crate::runtime::Profile;
use crate::store::{Dimension, StandardGraph};

/// The bound on the decoder's batch size times its length. An engine reserves memory for both
/// maxima at once, although no run has both. So with more slots, a prefill chunk is shorter.
const DECODER_ROWS: usize = 256;
const SHORTEST_PIECE: usize = 8;

pub fn shape_profile(name: &str, graph: &StandardGraph, plan: &Plan) -> Result<Profile> {
    let Plan { slots, kv_capacity: capacity, .. } = *plan;
    // Under CUDA graphs a batch is padded, though never past the decoder's cache.
    let padded = slots.next_power_of_two().min(slots.next_multiple_of(8));
    let batch = if name == DECODER { slots } else { padded };
    let sizes = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => Ok([*size; 3]),
        Dimension::Range(sizes) => Ok(*sizes),
        Dimension::Planned(name) => Ok(match name.as_str() {
            "batch" => [1, slots.div_ceil(2), batch],
            "length" => [1, 1, (DECODER_ROWS / slots).max(SHORTEST_PIECE).min(capacity)],
            // TensorRT updates a cache in place only if this is fixed.
            "capacity" => [capacity; 3],
            _ => bail!("the manifest has an unknown dimension, {name}"),
        }),
    };
    let input = |(name, dimensions): (&String, &Vec<Dimension>)| {
        Ok((name.clone(), dimensions.iter().map(sizes).collect::<Result<_>>()?))
    };
    graph.profile.iter().map(input).collect::<Result<_>>().map(Profile::new)
}
