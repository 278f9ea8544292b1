//! Finds settings that would work, by planning again with them.

use serde::{Serialize, Serializer};

use super::memory::{self, MIB};
use super::{Footprint, Machine, Plan, Workload, fit};
use crate::config::{Attention, Config, Dtype, Kernels, Provider, Quantize};

/// No KV capacity below this is suggested, even if the model allows one.
const SHORTEST_SUGGESTED: usize = 128;

/// Config keys, each with its new value.
type Changes = Vec<(&'static str, String)>;

/// Changes to the settings that make the plan fit.
#[derive(Clone, Debug, Serialize)]
pub struct Suggestion {
    #[serde(rename = "flags", serialize_with = "as_flags")]
    pub(super) changes: Changes,
    /// What all the models would take then.
    pub(super) total_bytes: u64,
}

impl Suggestion {
    /// The changes as the command's flags: `--dtype fp16 --slots 2`.
    pub(super) fn flags(&self) -> String {
        flags(&self.changes)
    }

    /// The changes as config keys: `` `dtype: fp16` and `slots: 2` ``.
    pub(super) fn settings(&self) -> String {
        let settings = self.changes.iter().map(|(key, value)| format!("`{key}: {value}`"));
        settings.collect::<Vec<_>>().join(" and ")
    }
}

fn flags(changes: &Changes) -> String {
    let flag = |(key, value): &(&str, String)| format!("--{} {value}", key.replace('_', "-"));
    changes.iter().map(flag).collect::<Vec<_>>().join(" ")
}

fn as_flags<S: Serializer>(changes: &Changes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&flags(changes))
}

fn change(key: &'static str, value: impl ToString) -> Changes {
    vec![(key, value.to_string())]
}

pub struct Adviser<'a> {
    pub config: &'a Config,
    pub machine: &'a Machine,
    pub models: &'a [(&'a Footprint, Workload)],
    pub resident: usize,
}

impl Adviser<'_> {
    /// Ways to make `plans` fit; none if they do already.
    pub fn suggestions(&self, plans: &[Plan]) -> Vec<Suggestion> {
        let over: Vec<&Plan> = plans.iter().filter(|plan| !plan.fits).collect();
        let Some(longest) = over.iter().map(|plan| plan.kv_capacity).max() else {
            return Vec::new();
        };
        let mut found: Vec<Suggestion> = Vec::new();
        for precision in self.precisions(&over) {
            let alone = self.attempt(precision.clone());
            if alone.is_some() {
                found.extend(alone);
                break;
            }
            let with = |cache: Changes| self.attempt([precision.clone(), cache].concat());
            found.extend(self.smaller_caches(longest).find_map(with));
        }
        if self.config.memory_limit.is_some() {
            let loaded = self.machine.loaded_bytes.get(&over[0].pool).copied();
            let planned = over.iter().map(|plan| plan.total_bytes);
            let needed = memory::sum(planned.chain(loaded)).div_ceil(MIB);
            found.extend(self.attempt(change("memory_limit", format!("{needed}MiB"))));
        }
        if over.iter().any(|plan| plan.provider.is_gpu()) {
            found.extend(self.attempt(self.on_cpu()));
        }
        found
    }

    /// What to try when `plan` gives NaN or infinite logits.
    pub fn overflow_remedy(&self, plan: &Plan) -> String {
        let on_gpu = plan.provider.is_gpu();
        let mut in_fp32 = change("dtype", Dtype::Fp32);
        in_fp32.extend(self.any_kernels());
        if on_gpu && matches!(self.config.attention, Attention::Flash | Attention::Efficient) {
            in_fp32.extend(change("attention", Attention::Math));
        }
        // Planning refuses bf16 where the device lacks it.
        let in_bf16 = [change("dtype", Dtype::Bf16), self.any_kernels()].concat();
        let remedies = [
            (plan.dtype == Dtype::Fp16, in_bf16, "has the range of fp32"),
            (plan.dtype != Dtype::Fp32, in_fp32, "fits in memory"),
            (on_gpu, self.on_cpu(), "computes in fp32"),
            (plan.quantize != Quantize::None, change("quantize", "none"), "keeps exact weights"),
        ];
        let remedy =
            remedies.into_iter().filter(|(applies, ..)| *applies).find_map(|(_, changes, why)| {
                Some(format!("try {}, which {why}", self.attempt(changes)?.settings()))
            });
        remedy.unwrap_or_else(|| match plan.dtype {
            Dtype::Fp32 => "the weights may be damaged; export the model again".into(),
            _ => "try `dtype: fp32` on a machine with more memory".into(),
        })
    }

    /// The suggestion to make `changes`, if every model fits with them.
    fn attempt(&self, changes: Changes) -> Option<Suggestion> {
        let mut config = self.config.clone();
        for (key, value) in &changes {
            config.set(key, value).ok()?;
        }
        let plans = fit::fit(&config, self.machine, self.models, self.resident).ok()?;
        let total_bytes = memory::sum(plans.iter().map(|plan| plan.total_bytes));
        plans.iter().all(|plan| plan.fits).then_some(Suggestion { changes, total_bytes })
    }

    /// The present precision, then ever narrower ones.
    fn precisions(&self, over: &[&Plan]) -> Vec<Changes> {
        let mut precisions = vec![Changes::new()];
        let mut dtype = Changes::new();
        if self.config.dtype == Dtype::Fp32 && over.iter().any(|p| p.provider.is_gpu()) {
            dtype = change("dtype", Dtype::Fp16);
            precisions.push(dtype.clone());
        }
        let has = |quantize| over.iter().any(|plan| plan.quantize == quantize);
        if has(Quantize::None) {
            precisions.push([dtype.clone(), change("quantize", Quantize::Int8)].concat());
        }
        if has(Quantize::None) || has(Quantize::Int8) {
            precisions.push([dtype, change("quantize", Quantize::Int4)].concat());
        }
        precisions
    }

    /// Ever smaller KV pools: fewer slots, then one slot of fewer positions than `capacity`.
    fn smaller_caches(&self, capacity: usize) -> impl Iterator<Item = Changes> {
        let slots = self.config.slots.unwrap_or(1);
        let one_slot = if slots > 1 { change("slots", 1) } else { Changes::new() };
        let powers = (0..usize::BITS).rev().map(|bit| 1_usize << bit);
        let shorter = powers
            .filter(move |length| (SHORTEST_SUGGESTED..capacity).contains(length))
            .map(move |length| [one_slot.clone(), change("max_seq_len", length)].concat());
        (1..slots).rev().map(|slots| change("slots", slots)).chain(shorter)
    }

    /// Undoes `kernels: own`, which rules out the CPU and every precision but fp16.
    fn any_kernels(&self) -> Changes {
        let is_own = self.config.kernels == Kernels::Own;
        if is_own { change("kernels", Kernels::Auto) } else { Changes::new() }
    }

    /// Moves to the CPU, and undoes the settings that only suit a GPU.
    fn on_cpu(&self) -> Changes {
        let mut changes = [change("provider", Provider::Cpu), self.any_kernels()].concat();
        if matches!(self.config.dtype, Dtype::Fp16 | Dtype::Bf16) {
            changes.extend(change("dtype", Dtype::Fp32));
        }
        if !self.config.placement.is_empty() {
            changes.extend(change("placement", "auto"));
        }
        if self.config.attention == Attention::Flash {
            changes.extend(change("attention", Attention::Auto));
        }
        changes
    }
}
