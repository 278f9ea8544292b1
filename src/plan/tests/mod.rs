//! Models at their real sizes, and helpers to plan them.

mod budget;
mod choices;
mod kernels;
mod placement;

use super::*;
use crate::ErrorKind;

const MIB: u64 = 1 << 20;

fn graph(task: Task, [matrix, sensitive, dense, working]: [u64; 4], reads: f64) -> GraphCost {
    GraphCost {
        name: "graph".into(),
        large_arrays: 0,
        largest_matrix_values: 50_000_000.min((matrix + sensitive) * 100_000),
        row_per_slot: false,
        tasks: vec![task],
        precision: Precision::Planned,
        matrix_values: matrix * 1_000_000,
        sensitive_values: sensitive * 1_000_000,
        dense_values: dense * 1_000_000,
        working_values: working * 1_000_000,
        reads_per_step: reads,
        score_values: 0,
        on_host: false,
        gpu_if_room: false,
        feeds_decoder: false,
        many_rows: false,
        window_values: 0,
        max_batch: 1,
        slot_values: 0,
        int16_values: 0,
    }
}

fn s2_pro() -> Footprint {
    Footprint {
        trained_dtype: Dtype::Bf16,
        prebuilt: false,
        cache: Some(CacheShape {
            layers: 36,
            heads: 32,
            kv_heads: 8,
            head_dim: 128,
            needed_len: 8192,
            min_len: 256,
            max_len: 32_768,
            context_values: 0,
        }),
        graphs: vec![
            graph(Task::Speak, [3633, 10, 0, 20], 1.0),
            graph(Task::Speak, [0, 414, 0, 1], 9.0),
            graph(Task::Speak, [0, 0, 390, 50], 0.0),
        ],
        steps_per_second: [(Task::Speak, 21.5)].into(),
        only_variants: None,
    }
}

fn whisper() -> Footprint {
    Footprint {
        trained_dtype: Dtype::Fp16,
        prebuilt: false,
        cache: Some(CacheShape {
            layers: 12,
            heads: 12,
            kv_heads: 12,
            head_dim: 64,
            needed_len: 448,
            min_len: 16,
            max_len: 448,
            context_values: 12 * 2 * 1500 * 768,
        }),
        graphs: vec![
            graph(Task::Transcribe, [99, 0, 3, 40], 0.0),
            graph(Task::Transcribe, [99, 40, 1, 5], 1.0),
        ],
        steps_per_second: [(Task::Transcribe, 5.0)].into(),
        only_variants: None,
    }
}

fn piper() -> Footprint {
    Footprint {
        trained_dtype: Dtype::Fp32,
        prebuilt: true,
        cache: None,
        graphs: vec![graph(Task::Speak, [0, 0, 16, 30], 0.0)],
        steps_per_second: [(Task::Speak, 0.0)].into(),
        only_variants: None,
    }
}

/// A machine with the named GPU, or with none for `cpu`.
fn machine(gpu: &str) -> Machine {
    Machine {
        gpu: if gpu == "cpu" { Err("no driver".into()) } else { Ok(Gpu::assumed(gpu).unwrap()) },
        runtime_has_flash: true,
        runtime_release: (1, 31),
        kernel_faults: Vec::new(),
        own_kernels: Ok(()),
        instruction_set: Ok("avx2"),
        host_free_bytes: Some(32 << 30),
        loaded_bytes: Default::default(),
        tensorrt: Ok((10, 16)),
        plugin: Ok(()),
    }
}

/// A config from flags: `--dtype fp16 --slots 2`.
fn config(flags: &str) -> Config {
    let mut config = Config::default();
    for pair in flags.split_whitespace().collect::<Vec<_>>().chunks(2) {
        config.set(&pair[0][2..], pair[1]).unwrap();
    }
    config
}

fn spelled(parts: &[BundlePart]) -> Vec<String> {
    parts.iter().map(BundlePart::to_string).collect()
}

fn wanting(wanted_slots: usize) -> Workload {
    Workload { tasks: Vec::new(), wanted_slots }
}

fn planned(gpu: &str, footprint: &Footprint, flags: &str) -> Plan {
    plan(&config(flags), &machine(gpu), footprint, &wanting(1)).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, expected: &str) {
    let error = crate::Error::from(result.unwrap_err());
    assert!(error.to_string().contains(expected), "{expected}: {error}");
    assert_eq!(error.kind(), kind, "{error}");
}
