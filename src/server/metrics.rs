//! Prometheus metrics: totals that requests add to, and readings taken at each scrape.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::http::request::Record;
use super::models::served::ServedModel;
use crate::engine::{Activity, Engine};
use crate::plan::Task;

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

/// Histogram buckets, for both seconds and real-time factors.
const BUCKETS: [f64; 13] =
    [0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 0.75, 1.0, 2.0, 5.0, 10.0, 30.0];

pub struct Metrics {
    requests: Family<Labels, Counter>,
    audio_seconds: Family<Labels, Counter<f64, AtomicU64>>,
    first_audio: Histograms,
    final_wait: Histograms,
    queue_wait: Histograms,
    real_time_factor: Histograms,
}

impl Metrics {
    pub fn new() -> Self {
        let histograms = || Histograms::new_with_constructor(|| Histogram::new(BUCKETS));
        Self {
            requests: Family::default(),
            audio_seconds: Family::default(),
            first_audio: histograms(),
            final_wait: histograms(),
            queue_wait: histograms(),
            real_time_factor: histograms(),
        }
    }

    pub fn count_request(&self, route: &str, status: u16) {
        let labels = vec![("route", route.to_owned()), ("status", status.to_string())];
        self.requests.get_or_create(&labels).inc();
    }

    pub fn record_first_audio(&self, model: &ServedModel, wait: Duration) {
        self.first_audio.get_or_create(&labels_of(model)).observe(wait.as_secs_f64());
    }

    pub fn record_queue_wait(&self, request: &Record) {
        if let Record { model: Some(name), queued: Some(queued), started: Some(started), .. } =
            request
        {
            let wait = started.duration_since(*queued);
            self.queue_wait.get_or_create(&model_label(name)).observe(wait.as_secs_f64());
        }
    }

    pub fn record_final(&self, model: &ServedModel, wait: Duration) {
        self.final_wait.get_or_create(&labels_of(model)).observe(wait.as_secs_f64());
    }

    pub fn speech(&self, model: &ServedModel) -> AudioMeter<'_> {
        AudioMeter { metrics: self, labels: task_labels(model, Task::Speak) }
    }

    pub fn recognition(&self, model: &ServedModel) -> AudioMeter<'_> {
        AudioMeter { metrics: self, labels: task_labels(model, Task::Transcribe) }
    }

    /// In the OpenMetrics text format.
    pub fn render(&self, models: Vec<Arc<ServedModel>>) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("voxlet");
        registry.register("requests", "Requests that have ended", self.requests.clone());
        registry.register(
            "audio_seconds",
            "Audio transcribed or spoken",
            self.audio_seconds.clone(),
        );
        let help = "From a request's arrival to its first audio";
        registry.register("first_audio_seconds", help, self.first_audio.clone());
        let help = "From the end of a live turn to its final text";
        registry.register("final_seconds", help, self.final_wait.clone());
        let help = "A request's wait for its model to load and to have room";
        registry.register("queue_wait_seconds", help, self.queue_wait.clone());
        let help = "Seconds that a request took for each second of its audio";
        registry.register("real_time_factor", help, self.real_time_factor.clone());
        registry.register_collector(Box::new(ModelCollector::read(models)));
        let mut page = String::new();
        text::encode(&mut page, &registry)?;
        Ok(page)
    }
}

/// The audio of one model and task.
pub struct AudioMeter<'a> {
    metrics: &'a Metrics,
    labels: Labels,
}

impl AudioMeter<'_> {
    /// For live audio, whose pace is the client's.
    pub fn count(&self, seconds: f64) {
        self.metrics.audio_seconds.get_or_create(&self.labels).inc_by(seconds);
    }

    pub fn record(&self, seconds: f64, took: Duration) {
        self.count(seconds);
        if seconds > 0.0 {
            let factor = took.as_secs_f64() / seconds;
            self.metrics.real_time_factor.get_or_create(&self.labels).observe(factor);
        }
    }
}

fn labels_of(model: &ServedModel) -> Labels {
    model_label(&model.name)
}

fn task_labels(model: &ServedModel, task: Task) -> Labels {
    [labels_of(model), vec![("task", task.to_string())]].concat()
}

fn model_label(name: &str) -> Labels {
    // The OpenMetrics encoder doesn't escape label values.
    vec![("model", name.replace(['"', '\\', '\n'], "_"))]
}

/// All zeros for a model that isn't loaded.
#[derive(Default)]
struct Reading {
    is_loaded: bool,
    activity: Activity,
    slots: usize,
    planned_bytes: u64,
}

impl Reading {
    fn of(model: &ServedModel) -> Self {
        let read = |engine: &Engine| Self {
            is_loaded: true,
            activity: engine.activity(),
            slots: model.plan.slots,
            planned_bytes: model.plan.total_bytes,
        };
        model.inspect(read).unwrap_or_default()
    }
}

/// A metric's name, its help text, and the function that reads its value.
type ModelMetric = (&'static str, &'static str, fn(&ServedModel, &Reading) -> f64);

const GAUGES: [ModelMetric; 12] = [
    ("loaded", "Whether the model is in memory", |_, now| f64::from(now.is_loaded)),
    ("requests_in_hand", "Requests running or waiting", |model, _| model.requests.in_use() as f64),
    ("queue", "Streams, turns and windows that are waiting", |model, now| {
        (model.streams.waiting() + model.turns.waiting() + now.activity.waiting) as f64
    }),
    ("slots", "Slots in the plan", |_, now| now.slots as f64),
    ("slots_busy", "Slots in use", |_, now| now.activity.busy_slots as f64),
    ("streams", "Speech streams running", |model, _| model.streams.in_use() as f64),
    ("stream_limit", "Speech streams that may run", |model, _| {
        if model.plan.speaks() { model.streams.limit() as f64 } else { 0.0 }
    }),
    ("sessions", "Live sessions with a turn in hand", |model, _| model.turns.in_use() as f64),
    ("session_limit", "Live sessions that may have one", |model, _| {
        if model.plan.transcribes() { model.turns.limit() as f64 } else { 0.0 }
    }),
    ("kv_positions", "KV positions in all slots", |model, now| {
        (now.slots * model.plan.kv_capacity) as f64
    }),
    ("kv_positions_used", "KV positions in use", |_, now| now.activity.cached_positions as f64),
    ("planned_bytes", "Memory in the plan, while it is loaded", |_, now| now.planned_bytes as f64),
];

const COUNTERS: [ModelMetric; 4] = [
    ("steps", "Decoder steps", |_, now| now.activity.steps as f64),
    ("tokens", "Tokens decoded, one for each slot in each step", |_, now| {
        now.activity.tokens as f64
    }),
    ("step_seconds", "Time in decoder steps", |_, now| now.activity.step_time.as_secs_f64()),
    ("prompt_seconds", "Time in encoders, prefills and word alignment", |_, now| {
        now.activity.prefill_time.as_secs_f64()
    }),
];

struct ModelCollector(Vec<(Reading, Arc<ServedModel>)>);

impl ModelCollector {
    fn read(models: Vec<Arc<ServedModel>>) -> Self {
        Self(models.into_iter().map(|model| (Reading::of(&model), model)).collect())
    }

    fn write<M: EncodeMetric>(
        &self,
        encoder: &mut DescriptorEncoder,
        metrics: &[ModelMetric],
        kind: MetricType,
        metric: fn(f64) -> M,
    ) -> fmt::Result {
        for (name, help, read) in metrics {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (reading, model) in &self.0 {
                let value = read(model, reading);
                metric(value).encode(family.encode_family(&labels_of(model))?)?;
            }
        }
        Ok(())
    }
}

impl Collector for ModelCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.write(&mut encoder, &GAUGES, MetricType::Gauge, ConstGauge::new)?;
        self.write(&mut encoder, &COUNTERS, MetricType::Counter, ConstCounter::new)
    }
}

impl fmt::Debug for ModelCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(_, model)| &model.name)).finish()
    }
}
