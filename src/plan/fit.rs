//! Settles quantization and slots against the memory budget.
//!
//! Precision is settled first, at the fewest slots allowed, so that wanting more slots never
//! changes a model's weights. The memory that is left goes first to a graph that would otherwise
//! run on the CPU, and then to more slots, round-robin among the models.
//!
//! Models that load on demand replace one another. Each must fit beside the resident ones, and is never
//! quantized for another's sake. Slots come only from memory that couldn't hold one more of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use super::attention::{AttentionChoice, Kernel};
use super::kernels::choose_kernels;
use super::memory::{self, MemoryLayout};
use super::placement::GraphRoutes;
use super::policy::{self, AS_SET, Reasoned};
use super::variant::{Form, Variant};
use super::{Footprint, Machine, MemoryPool, Plan, Task, Workload, speed};
use crate::config::{ByteSize, Config, Dtype, Kernels, Provider, Quantize};
use crate::error::reject;

const MAX_SLOTS: usize = 1024;
/// The last ONNX Runtime known to lack CUDA kernels for the opset of a decoder in standard ops.
const LAST_WITHOUT_OPSET_24: (u32, u32) = (1, 26);

/// Plans `models` together, without advice. Those after the first `resident` load on demand.
pub fn fit(
    config: &Config,
    machine: &Machine,
    models: &[(&Footprint, Workload)],
    resident: usize,
) -> Result<Vec<Plan>> {
    let route_all = |has_room| -> Result<Vec<_>> {
        models.iter().map(|(model, _)| GraphRoutes::new(config, machine, model, has_room)).collect()
    };
    let (routes, with_room) = (route_all(false)?, route_all(true)?);
    let mut group = PlanGroup { config, machine, drafts: Vec::new(), resident, at_once: 1 };
    for ((footprint, workload), routes) in models.iter().zip(&routes) {
        let (own, exemptions) = settings_for(footprint, config, models);
        let mut draft = DraftPlan::new(&own, machine, routes, workload)?;
        draft.reasons.extend(exemptions);
        draft.loads_libraries =
            group.drafts.iter().take(resident).all(|other| !other.shares_device(&draft));
        group.drafts.push(draft);
    }
    group.narrow_weights();
    group.hold_more_at_once();
    group.reroute_where_it_fits(&with_room);
    group.distribute_slots();
    Ok((0..models.len()).map(|index| group.finish(index)).collect())
}

/// The config as it applies to one of several models, and reasons for what was left out.
///
/// One config serves them all, so a setting that another model can honour exempts a model that
/// has no such choice. Otherwise Whisper's 448 positions would bound every model beside it.
fn settings_for(
    footprint: &Footprint,
    config: &Config,
    models: &[(&Footprint, Workload)],
) -> (Config, Vec<(&'static str, String)>) {
    let (mut own, mut reasons) = (config.clone(), Vec::new());
    if footprint.prebuilt && models.iter().any(|(other, _)| !other.prebuilt) {
        own.dtype = Dtype::Auto;
        if own.quantize != Quantize::None {
            own.quantize = Quantize::Auto;
        }
        if own.kernels == Kernels::Own {
            own.kernels = Kernels::Auto;
        }
    }
    if let (Some(asked), Some(cache)) = (config.max_seq_len, &footprint.cache) {
        let mut caches = models.iter().filter_map(|(other, _)| other.cache.as_ref());
        if asked > cache.max_len && caches.any(|other| asked <= other.max_len) {
            own.max_seq_len = Some(cache.max_len);
            reasons.push(("kv_capacity", format!("all that this model can take of {asked}")));
        }
    }
    (own, reasons)
}

/// One model, whose quantization and slots are still open.
struct DraftPlan<'a> {
    provider: Provider,
    routes: &'a GraphRoutes,
    attention: AttentionChoice<'a>,
    kernel: Kernel,
    kernels: Kernels,
    tasks: Vec<Task>,
    capacity: usize,
    loads_libraries: bool,
    quantize: Quantize,
    /// Quantizations left to try if this one doesn't fit, the next one last.
    narrower: Vec<Quantize>,
    slots: usize,
    wanted_slots: usize,
    reasons: BTreeMap<&'static str, String>,
}

impl<'a> DraftPlan<'a> {
    fn new(
        config: &Config,
        machine: &'a Machine,
        routes: &'a GraphRoutes,
        workload: &Workload,
    ) -> Result<Self> {
        let footprint = &routes.footprint;
        let tasks = policy::tasks(&workload.tasks, footprint)?;
        let (provider, why_provider) = routes.provider.clone();
        let gpu = machine.gpu.as_ref().ok().filter(|_| provider.is_gpu());
        let (dtype, why_dtype) = policy::dtype(config, gpu, footprint)?;
        let (capacity, why_capacity) = policy::capacity(config.max_seq_len, footprint)?;
        let attention = AttentionChoice { machine, gpu, dtype, footprint };
        let (kernel, mut why_kernel) = attention.choose(config)?;
        let (mut kernels, mut why_kernels) = choose_kernels(config, machine, footprint)?;
        let has_own_attention = kernels == Kernels::Own && provider.is_gpu();
        if has_own_attention && kernel == Kernel::Math {
            // Own graphs may hold fused attention nodes, for heads that voxlet's kernels don't take.
            if config.kernels == Kernels::Own {
                reject!(Unsupported, "`kernels: own` can't be honoured: {why_kernel}");
            }
            (kernels, why_kernels) = (Kernels::Stock, "no fused attention is right here".into());
        } else if has_own_attention {
            why_kernel = format!("only for heads that voxlet's own don't take; {why_kernel}");
        }
        let slots = config.slots.unwrap_or(1);
        if !(1..=MAX_SLOTS).contains(&slots) {
            reject!(InvalidInput, "slots must be from 1 to {MAX_SLOTS}, not {slots}");
        }
        let reasons = [
            ("provider", why_provider),
            ("dtype", why_dtype),
            ("kernels", why_kernels),
            ("attention", why_kernel),
            ("kv_capacity", why_capacity),
        ];
        let mut draft = Self {
            provider,
            routes,
            attention,
            kernel,
            kernels,
            tasks,
            capacity,
            loads_libraries: true,
            quantize: Quantize::None,
            narrower: Vec::new(),
            slots,
            wanted_slots: config.slots.unwrap_or(workload.wanted_slots.clamp(1, MAX_SLOTS)),
            reasons: reasons.into(),
        };
        draft.start_quantization(config.quantize)?;
        Ok(draft)
    }

    /// Gives the routes that it had.
    fn reroute(&mut self, routes: &'a GraphRoutes) -> &'a GraphRoutes {
        self.attention.footprint = &routes.footprint;
        std::mem::replace(&mut self.routes, routes)
    }

    fn shares_device(&self, other: &Self) -> bool {
        self.provider.is_gpu() == other.provider.is_gpu()
    }

    /// A note to append to the attention kernel's reason if the decoder is in standard ops, since
    /// that kernel applies only to the other graphs.
    fn standard_ops_note(&self) -> &'static str {
        let lacks_kernels = self.attention.machine.runtime_release <= LAST_WITHOUT_OPSET_24;
        match self.routes.standard_decoder(self.quantize) {
            None => "",
            Some(Provider::Cuda) if lacks_kernels => {
                "; graphs in standard ops spell attention out instead; this ONNX Runtime runs some \
                 of such a decoder's nodes on the CPU, without CUDA graphs"
            }
            Some(_) => "; graphs in standard ops spell attention out instead",
        }
    }

    fn layout(&self) -> MemoryLayout<'_> {
        MemoryLayout {
            footprint: self.attention.footprint,
            tasks: &self.tasks,
            on_gpu: self.attention.gpu.is_some(),
            loads_libraries: self.loads_libraries,
            dtype: self.attention.dtype,
            quantize: self.quantize,
            int16: self.kernels == Kernels::Own && !self.provider.is_gpu(),
            own_kernels: self.kernels == Kernels::Own
                && self.provider.is_gpu()
                && self.routes.standard_decoder(self.quantize).is_none(),
            attention: self.kernel.setting(),
            unfused_decoder: self.kernel == Kernel::Unfused
                || self.routes.standard_decoder(self.quantize).is_some(),
            capacity: self.capacity,
            slots: self.slots,
        }
    }

    /// Takes the setting, or for `auto` on a GPU the widest weights that project to real time. If
    /// none do, it narrows them for as long as that saves much time.
    fn start_quantization(&mut self, asked: Quantize) -> Result<()> {
        use Quantize::{Auto, Int4, Int8, None};
        let prebuilt = self.attention.footprint.prebuilt;
        let (quantize, reason) = match asked {
            Auto | Int8 if prebuilt && self.kernels == Kernels::Own => {
                (Int8, "only convolutions are quantized, and they keep 16 bits")
            }
            None if prebuilt => (None, AS_SET),
            Auto if prebuilt => (None, "only voxlet's own kernels quantize ready-made graphs"),
            _ if prebuilt => reject!(
                Unsupported,
                "this model's graphs come ready-made and have no {asked} form here; \
                 use `quantize: auto`"
            ),
            None | Int8 | Int4 => (asked, AS_SET),
            Auto if !self.provider.is_gpu() && self.routes.wants_dense_weights() => {
                (None, "standard ops have no quantized matmul")
            }
            Auto if !self.provider.is_gpu() => (Int8, "faster and smaller on the CPU"),
            Auto => {
                self.narrower = self.available([Int4, Int8, None]);
                self.quantize = self.narrower.pop().unwrap_or(None);
                if self.quantize != None {
                    self.note_quantization("the bundle has no wider weights".into());
                }
                while let (false, why) = self.reaches_real_time()
                    && self.has_faster_weights()
                {
                    self.narrow(why);
                }
                return Ok(());
            }
        };
        self.quantize = quantize;
        self.reasons.insert("quantize", reason.into());
        Ok(())
    }

    /// The quantizations among `all` that the model's bundle has, or that can be exported for it.
    /// If there are none, the plan is made as for a checkpoint, and loading says how to export what
    /// it needs.
    fn available(&self, all: [Quantize; 3]) -> Vec<Quantize> {
        let (dtype, form) = (self.attention.dtype, self.kernel.form(self.kernels));
        let is_offered = |&quantize: &Quantize| {
            let is_standard = self.routes.standard_decoder(quantize).is_some();
            let form = if is_standard { Form::Standard } else { form };
            self.attention.footprint.offers(Variant { on_gpu: true, dtype, quantize, form })
        };
        let offered = Vec::from_iter(all.into_iter().filter(is_offered));
        if offered.is_empty() { all.into() } else { offered }
    }

    /// Moves to the next quantization, and records `why` the current one won't do.
    fn narrow(&mut self, why: String) {
        if let Some(next) = self.narrower.pop() {
            self.quantize = next;
            self.note_quantization(why);
        }
    }

    fn note_quantization(&mut self, note: String) {
        let reason = self.reasons.entry("quantize");
        reason.and_modify(|reason| *reason = format!("{reason}; {note}")).or_insert(note);
    }

    fn attainable_share(&self, quantize: Quantize) -> f64 {
        self.attention.gpu.map_or(1.0, |gpu| speed::attainable_share(gpu, self.kernels, quantize))
    }

    /// Whether some quantization that is left would be enough faster to be worth its cost.
    fn has_faster_weights(&self) -> bool {
        let cost = |quantize| {
            MemoryLayout { quantize, ..self.layout() }.traffic().0 / self.attainable_share(quantize)
        };
        self.narrower
            .iter()
            .any(|&quantize| cost(quantize) <= speed::WORTHWHILE_TIME * cost(self.quantize))
    }

    /// Whether the GPU can read the weights fast enough for real time, and the calculation as text
    /// for the plan's reason.
    fn reaches_real_time(&self) -> Reasoned<bool> {
        let Some(peak) = self.attention.gpu.and_then(|gpu| gpu.bandwidth) else {
            return (true, "the GPU's bandwidth is unknown, so speed isn't projected".into());
        };
        let (bytes, steps) = self.layout().traffic();
        let share = self.attainable_share(self.quantize);
        let reaches_real_time = bytes * steps <= peak * share;
        let reason = format!(
            "{} is {} real time: {:.2} GB a step x {steps:.1} steps/s = {:.0} GB/s, against {:.0} \
             ({:.0}% of the GPU's {:.0})",
            self.weights_name(),
            if reaches_real_time { "projected to reach" } else { "too slow for" },
            bytes / 1e9,
            bytes * steps / 1e9,
            peak * share / 1e9,
            share * 100.0,
            peak / 1e9,
        );
        (reaches_real_time, reason)
    }

    fn weights_name(&self) -> String {
        match self.quantize {
            Quantize::None => self.attention.dtype.to_string(),
            quantize => quantize.to_string(),
        }
    }
}

/// Models that are planned together.
struct PlanGroup<'a> {
    config: &'a Config,
    machine: &'a Machine,
    drafts: Vec<DraftPlan<'a>>,
    /// The drafts from this index on load on demand.
    resident: usize,
    /// Any this many of those must fit in a pool together.
    at_once: usize,
}

impl<'a> PlanGroup<'a> {
    /// Until they fit, quantizes the model with the widest weights, and of those the largest.
    fn narrow_weights(&mut self) {
        while let Some(index) = (0..self.drafts.len())
            .filter(|&index| !self.drafts[index].narrower.is_empty() && !self.fits(index))
            .max_by_key(|&index| (self.drafts[index].narrower.len(), self.total(index)))
        {
            let needs = ByteSize(self.total(index));
            let draft = &mut self.drafts[index];
            draft.narrow(format!("{} doesn't fit: it needs {needs}", draft.weights_name()));
        }
        for draft in self.drafts.iter_mut().filter(|draft| draft.provider.is_gpu()) {
            if draft.attention.footprint.cache.is_some() {
                draft.note_quantization(draft.reaches_real_time().1);
            }
            draft.reasons.entry("quantize").or_insert_with(|| "the widest that fits".into());
        }
    }

    fn hold_more_at_once(&mut self) {
        while self.resident + self.at_once < self.drafts.len() {
            self.at_once += 1;
            if !(0..self.drafts.len()).all(|index| self.fits(index)) {
                self.at_once -= 1;
                return;
            }
        }
    }

    fn reroute_where_it_fits(&mut self, routes: &'a [GraphRoutes]) {
        for (index, routes) in routes.iter().enumerate() {
            let before = self.drafts[index].reroute(routes);
            if !self.fits(index) {
                self.drafts[index].reroute(before);
            }
        }
    }

    /// Gives each model one more slot in turn, while it wants one and the slot fits.
    fn distribute_slots(&mut self) {
        let mut wanting: Vec<usize> = (0..self.drafts.len()).collect();
        while !wanting.is_empty() {
            wanting.retain(|&index| self.add_slot(index));
        }
    }

    fn add_slot(&mut self, index: usize) -> bool {
        if self.drafts[index].slots == self.drafts[index].wanted_slots {
            return false;
        }
        self.drafts[index].slots += 1;
        let fits = self.fits(index);
        if !fits {
            self.drafts[index].slots -= 1;
        }
        fits
    }

    fn total(&self, index: usize) -> u64 {
        self.drafts[index].layout().total_bytes()
    }

    fn fits(&self, index: usize) -> bool {
        let budget = self.device_budget(index).0;
        budget.is_none_or(|budget| self.total(index) <= budget.saturating_sub(self.others(index)))
    }

    fn pool(&self, index: usize) -> MemoryPool {
        match self.drafts[index].attention.gpu {
            Some(gpu) if !gpu.integrated => MemoryPool::Gpu(self.config.device),
            _ => MemoryPool::Host,
        }
    }

    /// Bytes in the same pool of the models that were loaded before these were planned.
    fn loaded(&self, index: usize) -> u64 {
        self.machine.loaded_bytes.get(&self.pool(index)).copied().unwrap_or(0)
    }

    /// The most bytes that the other models take from the same pool.
    fn others(&self, index: usize) -> u64 {
        let totals = |range: Range<usize>| {
            let shares = |other: &usize| *other != index && self.pool(*other) == self.pool(index);
            Vec::from_iter(range.filter(shares).map(|other| self.total(other)))
        };
        let mut on_demand = totals(self.resident..self.drafts.len());
        on_demand.sort_unstable_by_key(|&bytes| Reverse(bytes));
        on_demand.truncate(self.at_once - usize::from(index >= self.resident));
        memory::sum(totals(0..self.resident).into_iter().chain(on_demand))
    }

    /// The tightest bound on the memory that a model is loaded into, and its source.
    fn device_budget(&self, index: usize) -> (Option<u64>, &'static str) {
        let gpu = self.drafts[index].attention.gpu;
        let host = self.machine.host_free_bytes.filter(|_| gpu.is_none_or(|gpu| gpu.integrated));
        let loaded = self.loaded(index);
        let limit = match loaded {
            0 => "the memory limit",
            _ => "what the loaded models leave of the memory limit",
        };
        let bounds = [
            (self.config.memory_limit.map(|limit| limit.saturating_sub(loaded)), limit),
            (gpu.map(|gpu| gpu.free_bytes), "free on the GPU"),
            (host, "free in the host's memory"),
        ];
        let known = bounds.into_iter().filter(|(bytes, _)| bytes.is_some());
        known.min_by_key(|(bytes, _)| *bytes).unwrap_or((None, "the free memory is unknown"))
    }

    fn finish(&self, index: usize) -> Plan {
        let draft = &self.drafts[index];
        let (layout, gpu) = (draft.layout(), draft.attention.gpu);
        let ((budget, source), others) = (self.device_budget(index), self.others(index));
        let why_budget = match others {
            0 => source.into(),
            _ => format!("{source}, less {} for the other models", ByteSize(others)),
        };
        let why_slots = match draft.wanted_slots {
            _ if self.config.slots.is_some() => AS_SET.into(),
            wanted if draft.slots < wanted => format!("of {wanted} wanted; no more fit"),
            _ => "as many as the work can use".into(),
        };
        let (cuda_graphs, why_graphs) = match (gpu, layout.footprint.takes_steps()) {
            (None, _) => (false, "not on CUDA"),
            (_, false) => (false, "there is no decoder step to replay"),
            _ if self.config.cuda_graphs && draft.provider == Provider::TensorRt => {
                (true, "only for the graphs that are on cuda")
            }
            _ if self.config.cuda_graphs => (true, "a step is replayed with one launch"),
            _ => (false, AS_SET),
        };
        let mut reasons = draft.reasons.clone();
        reasons.entry("attention").or_default().push_str(draft.standard_ops_note());
        reasons.extend([
            ("slots", why_slots),
            ("cuda_graphs", why_graphs.into()),
            ("budget_bytes", why_budget),
        ]);
        let mut plan = Plan {
            provider: draft.provider,
            gpu_name: gpu.map(|gpu| gpu.name.clone()),
            gpu_capability: gpu.map(|gpu| gpu.capability),
            dtype: layout.dtype,
            quantize: layout.quantize,
            kernels: draft.kernels,
            attention: layout.attention,
            kernel: draft.kernel,
            kv_capacity: layout.capacity,
            slots: layout.slots,
            tasks: draft.tasks.clone(),
            cuda_graphs,
            placements: BTreeMap::new(),
            weight_bytes: layout.weight_bytes(),
            kv_bytes: layout.kv_bytes(),
            context_bytes: layout.context_bytes(),
            working_bytes: layout.working_bytes(),
            total_bytes: layout.total_bytes(),
            budget_bytes: budget.map(|budget| budget.saturating_sub(others)),
            pool: self.pool(index),
            pool_bytes: budget.map(|budget| budget.saturating_add(self.loaded(index))),
            bytes_per_step: layout.traffic().0 as u64,
            fits: self.fits(index),
            reasons,
            suggestions: Vec::new(),
            overflow_remedy: String::new(),
        };
        draft.routes.place(&mut plan);
        plan
    }
}
