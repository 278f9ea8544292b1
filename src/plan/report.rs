//! A plan in words: the table, and the refusal of one that doesn't fit.

use std::fmt;

use anyhow::Result;

use super::{Placement, Plan, Suggestion};
use crate::config::ByteSize;
use crate::error::reject;

const NOTHING_FITS: &str = "No setting makes it fit; free some memory or choose a smaller model.";

impl Plan {
    /// Refuses a plan that doesn't fit, with its figures and the settings that would.
    pub(crate) fn require_fit(&self) -> Result<()> {
        let (false, Some(budget)) = (self.fits, self.budget_bytes) else { return Ok(()) };
        reject!(
            OutOfMemory,
            "the model needs {} (weights {}, KV cache {}, working memory {}), but the budget is \
             {} ({}).\n{}",
            ByteSize(self.total_bytes),
            ByteSize(self.weight_bytes),
            ByteSize(self.kv_bytes.saturating_add(self.context_bytes)),
            ByteSize(self.working_bytes),
            ByteSize(budget),
            self.reason("budget_bytes"),
            self.ways_to_fit(Suggestion::settings)
        )
    }

    /// A row with the value and the reason of each choice whose field is `wanted`.
    pub(crate) fn describe_choices(&self, wanted: impl Fn(&str) -> bool) -> String {
        let choices: [(&str, &dyn fmt::Display); 8] = [
            ("provider", &self.provider),
            ("dtype", &self.dtype),
            ("quantize", &self.quantize),
            ("kernels", &self.kernels),
            ("attention", &self.attention),
            ("kv_capacity", &self.kv_capacity),
            ("slots", &self.slots),
            ("cuda_graphs", &if self.cuda_graphs { "on" } else { "off" }),
        ];
        let row = |(field, value): (&str, &dyn fmt::Display)| {
            // Each clause of a reason gets its own line.
            let reason = self.reason(field).replace("; ", &format!(";\n{:27}", ""));
            format!("{field:<14} {value:<11} {reason}\n")
        };
        choices.into_iter().filter(|(field, _)| wanted(field)).map(row).collect()
    }

    pub(crate) fn reason(&self, field: &str) -> &str {
        self.reasons.get(field).map_or("", String::as_str)
    }

    fn ways_to_fit(&self, spell: fn(&Suggestion) -> String) -> String {
        if self.suggestions.is_empty() {
            return NOTHING_FITS.into();
        }
        let ways = self.suggestions.iter();
        let lines = ways.map(|way| format!("\n  {}  ({})", spell(way), ByteSize(way.total_bytes)));
        format!("Any of these would fit:{}", lines.collect::<String>())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.describe_choices(|_| true))?;
        let is_unusual =
            |it: &Placement| it.provider != self.provider || it.is_standard() || it.has_cpu_nodes;
        if self.placements.values().any(is_unusual) {
            for (graph, placement) in &self.placements {
                writeln!(f, "{graph:<16} {:<9} {}", placement.provider, placement.reason)?;
            }
            writeln!(f)?;
        }
        let parts = [
            ("weights", self.weight_bytes),
            ("KV cache", self.kv_bytes),
            ("slot context", self.context_bytes),
            ("working memory", self.working_bytes),
            ("total", self.total_bytes),
        ];
        for (part, bytes) in parts.into_iter().filter(|(_, bytes)| *bytes > 0) {
            writeln!(f, "{part:<14} {:>10}", ByteSize(bytes))?;
        }
        let budget = self.budget_bytes.map_or("none".into(), |bytes| ByteSize(bytes).to_string());
        writeln!(f, "{:<14} {budget:>10}  {}\n", "budget", self.reason("budget_bytes"))?;
        if self.fits {
            write!(f, "It fits.")
        } else {
            write!(f, "It doesn't fit. {}", self.ways_to_fit(Suggestion::flags))
        }
    }
}
