//! Chooses the instruction set of voxlet's own convolution for the CPU, and tests it.

use std::sync::LazyLock;
use std::time::Instant;

use voxlet_convolution::{InstructionSet, known_answer};

/// Names a slower instruction set than the processor's best, or `none`.
const VARIABLE: &str = "VOXLET_CPU_INSTRUCTIONS";

/// One that has passed its known-answer test, or why there is none.
pub fn instruction_set() -> Result<InstructionSet, String> {
    static CHOSEN: LazyLock<Result<InstructionSet, String>> = LazyLock::new(|| {
        let asked = std::env::var(VARIABLE).ok().filter(|name| !name.is_empty());
        choose(&InstructionSet::available(), asked.as_deref(), known_answer::error)
    });
    CHOSEN.clone()
}

fn choose(
    available: &[InstructionSet],
    asked: Option<&str>,
    error_of: impl Fn(InstructionSet) -> f32,
) -> Result<InstructionSet, String> {
    let mut why = match asked {
        None => "voxlet's own need a processor with AVX2".into(),
        Some(asked) => {
            let names = Vec::from_iter(available.iter().map(|set| set.name()).chain(["none"]));
            format!("{VARIABLE} is {asked}, and the choices here are {}", names.join(", "))
        }
    };
    for &set in available.iter().filter(|set| asked.is_none_or(|name| name == set.name())) {
        let began = Instant::now();
        let (error, limit) = (error_of(set), known_answer::TOLERANCE);
        tracing::debug!(
            "Tested voxlet's own convolution with {set} in {} ms: relative error {error:.5}, \
             limit {limit}",
            began.elapsed().as_millis()
        );
        if error <= limit {
            return Ok(set);
        }
        why = format!("voxlet's own gave wrong results in a test (relative error {error:.2})");
        tracing::warn!("Not using {set}: {why}");
    }
    Err(why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_set_that_passes_is_taken_unless_another_is_named() {
        let available = InstructionSet::available();
        for (index, &set) in available.iter().enumerate() {
            let passes_from_here = |it| if available[..index].contains(&it) { 0.5 } else { 0.0 };
            assert_eq!(choose(&available, None, passes_from_here), Ok(set));
            assert_eq!(choose(&available, Some(set.name()), known_answer::error), Ok(set));
            assert!(choose(&[set], None, |_| f32::NAN).unwrap_err().contains("wrong results"));
        }
        assert!(choose(&[], None, |_| 0.0).unwrap_err().contains("AVX2"));
        assert!(choose(&available, Some("sse"), |_| 0.0).unwrap_err().contains("is sse"));
    }
}
