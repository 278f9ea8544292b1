//! Watches a model's graphs for `voxlet doctor --check`: where their nodes run, and what they give.
//!
//! Two loads of a model are compared by making one request of each. The first records its graphs'
//! outputs. The second notes how far its own are from those, and then goes on with the recorded
//! ones. So both feed their graphs the same values, and one token that differs can't make the runs
//! diverge.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ndarray::ArrayD;

use crate::runtime::library::messages::NodeCounts;
use crate::runtime::session::call::{Outputs, Values};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Idle,
    Record,
    Compare,
}

/// Where one graph ran, and how its outputs compare.
#[derive(Clone, Default)]
pub struct GraphStats {
    pub nodes: NodeCounts,
    /// A recorded output held a NaN or an infinity.
    pub overflowed: bool,
    squared_error: f64,
    squared_norm: f64,
    /// Tokens or codes that were chosen from the same history, and those of them that were equal.
    choices: usize,
    equal_choices: usize,
}

impl GraphStats {
    /// The root mean square of the differences, as a share of that of the second load's values.
    pub fn error(&self) -> Option<f64> {
        (self.squared_norm != 0.0).then(|| (self.squared_error / self.squared_norm).sqrt())
    }

    pub fn agreement(&self) -> Option<f64> {
        (self.choices > 0).then(|| self.equal_choices as f64 / self.choices as f64)
    }

    fn compare_floats(&mut self, recorded: &[f64], own: &ArrayD<f32>) {
        for (recorded, &own) in recorded.iter().zip(own) {
            self.squared_error += (recorded - f64::from(own)).powi(2);
            self.squared_norm += f64::from(own).powi(2);
        }
    }

    /// Compares chosen tokens up to the first that differs, since the later ones depend on it.
    /// Returns whether all were equal.
    fn compare_choices(&mut self, recorded: &[f64], own: &ArrayD<i64>) -> bool {
        let equal = recorded.iter().zip(own).take_while(|(a, b)| **a == **b as f64).count();
        self.equal_choices += equal;
        self.choices += recorded.len().min(equal + 1);
        equal == own.len()
    }
}

#[derive(Default)]
pub struct Observer(Mutex<ObserverState>);

#[derive(Default)]
struct ObserverState {
    mode: Mode,
    stats: BTreeMap<String, GraphStats>,
    /// Each graph's outputs, end to end, since two plans may cut a prompt at different places.
    recordings: BTreeMap<(String, String), VecDeque<f64>>,
}

impl Observer {
    pub fn set_mode(&self, mode: Mode) {
        self.state().mode = mode;
    }

    pub fn stats(&self) -> BTreeMap<String, GraphStats> {
        self.state().stats.clone()
    }

    pub(in crate::runtime) fn note_nodes(&self, graph: &str, nodes: &NodeCounts) {
        self.state().stats.entry(graph.to_owned()).or_default().nodes.clone_from(nodes);
    }

    pub(in crate::runtime) fn is_watching(&self) -> bool {
        self.state().mode != Mode::Idle
    }

    pub(in crate::runtime) fn observe(&self, graph: &str, outputs: &mut Outputs) {
        let ObserverState { mode, stats, recordings } = &mut *self.state();
        let stats = stats.entry(graph.to_owned()).or_default();
        let key = |output: &str| (graph.to_owned(), output.to_owned());
        if *mode == Mode::Record {
            for (name, values) in &outputs.0 {
                let recording = recordings.entry(key(name)).or_default();
                match values {
                    Values::Floats(own) => {
                        stats.overflowed |= own.iter().any(|value| !value.is_finite());
                        recording.extend(own.iter().map(|&value| f64::from(value)));
                    }
                    Values::Integers(own) => recording.extend(own.iter().map(|&it| it as f64)),
                }
            }
        } else if *mode == Mode::Compare {
            let mut next = |name: &str, count: usize| {
                let recording = recordings.entry(key(name)).or_default();
                Vec::from_iter(recording.drain(..count.min(recording.len())))
            };
            // For a graph that samples tokens, only its logits are compared, and only if the tokens
            // were equal, because later logits depend on them.
            let (mut chooses, mut same_choices) = (false, true);
            for (name, values) in &mut outputs.0 {
                let Values::Integers(own) = values else { continue };
                let recorded = next(name, own.len());
                chooses = true;
                same_choices &= stats.compare_choices(&recorded, own);
                own.iter_mut().zip(recorded).for_each(|(own, value)| *own = value as i64);
            }
            for (name, values) in &mut outputs.0 {
                let Values::Floats(own) = values else { continue };
                let recorded = next(name, own.len());
                if !chooses || (same_choices && name.contains("logit")) {
                    stats.compare_floats(&recorded, own);
                }
                own.iter_mut().zip(recorded).for_each(|(own, value)| *own = value as f32);
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, ObserverState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::arr1;

    use super::*;

    fn observe(observer: &Observer, graph: &str, values: Values) -> Outputs {
        let mut outputs = Outputs(vec![("y".to_owned(), values)]);
        observer.observe(graph, &mut outputs);
        outputs
    }

    #[test]
    fn the_second_load_is_measured_and_then_follows_the_first() {
        let floats = |values: &[f32]| Values::Floats(arr1(values).into_dyn());
        let integers = |values: &[i64]| Values::Integers(arr1(values).into_dyn());
        let observer = Observer::default();
        observe(&observer, "encoder", floats(&[f32::NAN]));
        observer.set_mode(Mode::Record);
        observe(&observer, "encoder", floats(&[3.0]));
        observe(&observer, "encoder", floats(&[4.5]));
        observe(&observer, "frame", integers(&[1, 2, 3, 4, 5]));
        observe(&observer, "head", floats(&[f32::INFINITY]));

        observer.set_mode(Mode::Compare);
        let followed = observe(&observer, "encoder", floats(&[3.0, 4.0])).floats("y").unwrap();
        assert_eq!(arr1(&[3.0, 4.5]), followed as ndarray::Array1<f32>);
        observe(&observer, "frame", integers(&[1, 2, 3, 0, 0]));
        let stats = observer.stats();
        assert_eq!((stats["encoder"].error(), stats["frame"].agreement()), (Some(0.1), Some(0.75)));
        assert!(stats["head"].overflowed && !stats["encoder"].overflowed);
    }

    #[test]
    fn logits_count_only_where_the_choices_are_equal() {
        let observer = Observer::default();
        let draw = |logit: f32, token: i64| {
            let logits = ("logits".to_owned(), Values::Floats(arr1(&[logit]).into_dyn()));
            let tokens = ("tokens".to_owned(), Values::Integers(arr1(&[token]).into_dyn()));
            observer.observe("frame", &mut Outputs(vec![logits, tokens]));
        };
        observer.set_mode(Mode::Record);
        draw(100.0, 1);
        draw(2.0, 3);
        observer.set_mode(Mode::Compare);
        draw(1.0, 2);
        draw(4.0, 3);
        assert_eq!(observer.stats()["frame"].error(), Some(0.5));
    }
}
