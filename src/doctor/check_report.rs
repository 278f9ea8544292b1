//! What `voxlet doctor --check` found, and its verdict.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::reference::Fp32Reference;
use crate::config::{ByteSize, Config, Dtype, Kernels, Provider, Quantize};
use crate::plan::{Placement, Plan, Task};
use crate::runtime::GraphStats;

/// The least share of tokens and codes that must equal those of fp32. Rounding can flip a near tie,
/// but a broken graph gets half of them wrong.
const LEAST_AGREEMENT: f64 = 0.6;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    /// Nothing failed, but not everything could be checked.
    Incomplete,
    #[default]
    Fail,
}

#[derive(Default, Serialize)]
pub struct CheckReport {
    pub model: String,
    pub verdict: Verdict,
    pub plan: Option<Plan>,
    /// What the graphs were compared with.
    pub reference: Option<Fp32Reference>,
    graphs: Vec<GraphReport>,
    pub speeds: Vec<Speed>,
    /// The speeds with ONNX Runtime's kernels, for comparison when `speeds` are with voxlet's own.
    pub stock_speeds: Vec<Speed>,
    /// Peak GPU memory, not counting an idle CUDA context. On the CPU, the process's peak resident
    /// set.
    pub peak_bytes: Option<u64>,
    /// What makes the verdict a failure.
    pub problems: Vec<String>,
    /// What makes it incomplete.
    pub gaps: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Speed {
    pub task: Task,
    pub real_time_factor: f64,
    pub first_output_ms: f64,
    pub step_ms: Option<f64>,
}

#[derive(Serialize)]
struct GraphReport {
    name: String,
    planned: Provider,
    /// How many nodes ran on each provider, by ONNX Runtime's name for it.
    nodes: BTreeMap<String, usize>,
    error: Option<f64>,
    agreement: Option<f64>,
}

impl CheckReport {
    pub fn new(model: &str) -> Self {
        Self { model: model.to_owned(), ..Self::default() }
    }

    /// Records a problem if the plan doesn't use the config's first provider, or one that the
    /// config sets for a graph.
    pub fn check_providers(&mut self, plan: &Plan, config: &Config, fell_back: bool) {
        let first = config.provider.first().copied().unwrap_or_default();
        let mut used = plan.placements.values().map(|placement| placement.provider);
        if fell_back {
            self.problems.push(format!(
                "It runs on {}: {}",
                plan.provider,
                plan.reason("provider")
            ));
        } else if first.is_compiler() && used.all(|provider| provider != first) {
            self.problems.push(format!("No graph is planned for {first}; `voxlet plan` says why."));
        }
        for (name, &set) in config.placement.iter().filter(|(_, set)| **set != Provider::Auto) {
            if plan.placements.get(name).is_some_and(|placement| placement.provider != set) {
                self.problems.push(format!("Graph {name} is placed on {set}, which can't run."));
            }
        }
    }

    /// Sets the verdict from where the graphs were `placed` and how they `compared` with fp32.
    pub fn conclude(
        &mut self,
        placed: &BTreeMap<String, GraphStats>,
        compared: &BTreeMap<String, GraphStats>,
    ) {
        if let Some(plan) = self.plan.clone() {
            for (name, placement) in &plan.placements {
                let Some(stats) = placed.get(name) else { continue };
                if stats.overflowed {
                    self.problems.push(format!("Graph {name} gave NaN or infinite values."));
                }
                let comparison = compared.get(name).cloned().unwrap_or_default();
                let graph = GraphReport {
                    name: name.clone(),
                    planned: placement
                        .fell_back
                        .as_ref()
                        .map_or(placement.provider, |(from, _)| *from),
                    nodes: stats.nodes.clone(),
                    error: comparison.error(),
                    agreement: comparison.agreement(),
                };
                match &placement.fell_back {
                    Some((_, message)) => self.problems.push(message.clone()),
                    None => self.check_placement(&graph),
                }
                self.check_accuracy(&graph, tolerance(&plan, placement));
                self.graphs.push(graph);
            }
            if self.peak_bytes.is_some_and(|peak| peak > plan.total_bytes) {
                self.notes.push("The peak memory is above the plan's.".into());
            }
        }
        if self.speeds.iter().any(|speed| speed.real_time_factor > 1.0) {
            self.notes.push("It is slower than real time.".into());
        }
        self.verdict = match (self.problems.is_empty(), self.gaps.is_empty()) {
            (false, _) => Verdict::Fail,
            (true, false) => Verdict::Incomplete,
            (true, true) => Verdict::Pass,
        };
    }

    fn check_placement(&mut self, graph: &GraphReport) {
        let (name, planned) = (&graph.name, graph.planned);
        let is_planned = |provider: &&String| provider_named(provider) == planned;
        match graph.nodes.keys().filter(is_planned).count() {
            0 if graph.nodes.is_empty() && !self.problems.is_empty() => {}
            0 if graph.nodes.is_empty() => {
                self.gaps.push(format!("ONNX Runtime didn't say where graph {name} runs."));
            }
            0 => self.problems.push(format!("No node of graph {name} ran on {planned}.")),
            1 if graph.nodes.len() > 1 => {
                self.notes.push(format!("Only a part of graph {name} ran on {planned}."));
            }
            _ => {}
        }
    }

    fn check_accuracy(&mut self, graph: &GraphReport, tolerance: f64) {
        let name = &graph.name;
        if let Some(error) = graph.error.filter(|error| error.is_nan() || *error > tolerance) {
            self.problems.push(format!(
                "Graph {name} is {error:.3} from fp32, and this precision allows {tolerance}."
            ));
        }
        if graph.agreement.is_some_and(|share| share < LEAST_AGREEMENT) {
            self.problems.push(format!("Graph {name} chooses other tokens than in fp32."));
        }
    }

    fn write_graphs(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n| Graph | Planned | Nodes ran on | Against fp32 |\n|---|---|---|---|")?;
        for GraphReport { name, planned, nodes, error, agreement } in &self.graphs {
            let count = |(provider, count): (&String, _)| {
                format!("{}: {count}", provider.replace("ExecutionProvider", ""))
            };
            let nodes = nodes.iter().map(count).collect::<Vec<_>>().join(", ");
            let distance = match (error, agreement) {
                (Some(error), Some(share)) => {
                    format!("error {error:.1e}, {:.0}% of choices equal", 100.0 * share)
                }
                (Some(error), None) => format!("error {error:.1e}"),
                (None, Some(share)) => format!("{:.0}% of choices equal", 100.0 * share),
                (None, None) => "not compared alone".into(),
            };
            writeln!(f, "| {name} | {planned} | {nodes} | {distance} |")?;
        }
        Ok(())
    }

    fn write_speeds(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n| Task | Kernels | Real-time factor | First output | Step |")?;
        writeln!(f, "|---|---|---|---|---|")?;
        let planned = self.plan.as_ref().map_or(Kernels::Stock, Plan::kernels);
        for (kernels, speeds) in [(planned, &self.speeds), (Kernels::Stock, &self.stock_speeds)] {
            for Speed { task, real_time_factor: factor, first_output_ms: first, step_ms } in speeds
            {
                let step = step_ms.map_or("none".into(), |ms| format!("{ms:.2} ms"));
                writeln!(f, "| {task} | {kernels} | {factor:.3} | {first:.0} ms | {step} |")?;
            }
        }
        Ok(())
    }
}

/// The relative error that rounding activations explains. Zeros give 1, and halved outputs 0.5.
fn tolerance(plan: &Plan, placement: &Placement) -> f64 {
    let of_dtype: f64 = match plan.dtype {
        Dtype::Bf16 => 0.25,
        Dtype::Fp16 => 0.05,
        _ if placement.in_int16 => 0.05,
        // TensorRT may multiply in TF32.
        _ => 0.01,
    };
    // The CPU's quantized kernels round their inputs to 8 bits, and a GPU's don't.
    if plan.quantize != Quantize::None && !placement.provider.is_gpu() && !placement.in_int16 {
        of_dtype.max(0.15)
    } else {
        of_dtype
    }
}

fn provider_named(name: &str) -> Provider {
    match name {
        "CPUExecutionProvider" => Provider::Cpu,
        "CUDAExecutionProvider" => Provider::Cuda,
        "TensorrtExecutionProvider" => Provider::TensorRt,
        _ => Provider::Plugin,
    }
}

/// As Markdown.
impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "- Model: {}", self.model)?;
        if let Some(plan) = &self.plan {
            let Plan { provider, dtype, quantize, attention, slots, kv_capacity, .. } = plan;
            writeln!(f, "- Provider: {provider} ({})", plan.reason("provider"))?;
            writeln!(
                f,
                "- Plan: {dtype}, quantize {quantize}, attention {attention}, {slots} x \
                 {kv_capacity} positions"
            )?;
            writeln!(f, "- Kernels: {} ({})", plan.kernels, plan.reason("kernels"))?;
            writeln!(f, "- Attention: {}", plan.reason("attention"))?;
            let peak = self.peak_bytes.map_or("unknown".into(), |peak| ByteSize(peak).to_string());
            writeln!(f, "- Peak memory: {peak} (planned: {})", ByteSize(plan.total_bytes))?;
        }
        if let Some(reference) = self.reference {
            writeln!(f, "- Compared with: {reference}")?;
        }
        if !self.graphs.is_empty() {
            self.write_graphs(f)?;
        }
        if !self.speeds.is_empty() {
            self.write_speeds(f)?;
        }
        let verdict = match self.verdict {
            Verdict::Pass => "PASS",
            Verdict::Incomplete => "INCOMPLETE",
            Verdict::Fail => "FAIL",
        };
        write!(f, "\n**Verdict: {verdict}**")?;
        let mut remarks = self.problems.iter().chain(&self.gaps).chain(&self.notes);
        remarks.try_for_each(|remark| write!(f, "\n- {remark}"))
    }
}
