use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

#[test]
fn the_json_has_the_contract_s_names_and_exact_cache_size() {
    let json = serde_json::to_value(planned("t4", &s2_pro(), "--max-seq-len 32768")).unwrap();
    let expected = serde_json::json!({
        "provider": "cuda", "dtype": "fp16", "quantize": "int8", "attention": "efficient",
        "kv_capacity": 32_768, "kv_bytes": 4_608 * MIB, "budget_bytes": 15_060 * MIB, "fits": true,
        "weight_bytes": 4_900_390_625_u64,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&json[key], value, "{key}");
    }
    let parts = ["weight_bytes", "kv_bytes", "context_bytes", "working_bytes"];
    assert_eq!(json["total_bytes"], parts.map(|p| json[p].as_u64().unwrap()).iter().sum::<u64>());
    assert_eq!(json["reasons"]["kv_capacity"], "as set");
}

#[test]
fn only_the_graphs_of_the_tasks_are_counted() {
    let mut both = whisper();
    both.graphs.push(GraphCost { precision: Precision::Full, ..piper().graphs.remove(0) });
    both.steps_per_second.insert(Task::Speak, 50.0);
    let weights = |tasks: &[Task]| {
        let workload = Workload { tasks: tasks.to_vec(), wanted_slots: 1 };
        plan(&config(""), &machine("t4"), &both, &workload).unwrap().weight_bytes
    };
    assert_eq!(weights(&[Task::Speak]), 64_000_000);
    assert_eq!(weights(&[Task::Transcribe]), 484_000_000);
    assert_eq!(weights(&[]), 548_000_000);
}

#[test]
fn what_does_not_fit_is_refused_with_figures_and_remedies() {
    let plan = planned("t4", &s2_pro(), "--memory-limit 7GiB --quantize none");
    assert_eq!((plan.fits, plan.kv_capacity), (false, 4096));
    for expected in ["weights 8,482 MiB, KV cache 576 MiB", "7,168 MiB", "\n  `quantize: int8`  ("]
    {
        assert_refused(plan.require_fit(), ErrorKind::OutOfMemory, expected);
    }
    let table = plan.to_string();
    assert!(table.contains("\nKV cache          576 MiB\n"), "{table}");
    assert!(table.contains("It doesn't fit. Any of these would fit:"), "{table}");

    let small = Machine { host_free_bytes: Some(1 << 30), ..machine("cpu") };
    let hopeless = super::plan(&config(""), &small, &s2_pro(), &wanting(1)).unwrap();
    assert_refused(hopeless.require_fit(), ErrorKind::OutOfMemory, "No setting makes it fit");
}

#[test]
fn auto_quantizes_to_fit_but_never_shortens_the_cache() {
    for (limit, quantize, fits) in
        [("12GiB", "none", true), ("8GiB", "int8", true), ("2GiB", "int4", false)]
    {
        let plan = planned("h100", &s2_pro(), &format!("--memory-limit {limit}"));
        assert_eq!((plan.quantize.to_string().as_str(), plan.fits), (quantize, fits));
        assert_eq!(plan.kv_capacity, 4096);
    }
}

#[test]
fn wanted_slots_shrink_and_explicit_slots_do_not() {
    let wished = plan(&config(""), &machine("t4"), &s2_pro(), &wanting(usize::MAX)).unwrap();
    assert!(wished.fits && wished.slots >= 8, "{wished}");
    assert_eq!(wished.quantize, Quantize::Int8);
    let more = planned("t4", &s2_pro(), &format!("--quantize int8 --slots {}", wished.slots + 1));
    assert_eq!((more.slots, more.fits), (wished.slots + 1, false));
    assert_eq!(more.suggestions[0].flags(), format!("--slots {}", wished.slots));
}

#[test]
fn an_integrated_gpu_is_bounded_by_the_host_s_memory() {
    let budget = |gpu, host_free_bytes| {
        let machine = Machine { host_free_bytes, ..machine(gpu) };
        plan(&config(""), &machine, &whisper(), &wanting(1)).unwrap().budget_bytes
    };
    assert_eq!(budget("orin", Some(2 << 30)), Some(2 << 30));
    assert_eq!(budget("t4", Some(2 << 30)), Some(15_060 * MIB));
    assert_eq!(budget("cpu", None), None);
}

#[test]
fn models_share_one_budget_fairly() {
    let (s2, whisper, piper) = (s2_pro(), whisper(), piper());
    let models = [(&s2, wanting(32)), (&s2, wanting(32)), (&whisper, wanting(2))];
    let plans = plan_together(&config(""), &machine("l4"), &models).unwrap();
    let spare = 22_734 * MIB - plans.iter().map(Plan::total_bytes).sum::<u64>();
    assert!(spare < 576 * MIB, "another slot would fit in {spare} bytes");
    assert!(plans.iter().all(Plan::fits));
    assert!(plans[0].slots > 2 && plans[0].slots.abs_diff(plans[1].slots) <= 1);
    assert_eq!(plans[2].slots, 2);

    // Each fits a V100 unquantized, but the two together don't.
    let plans = plan_together(&config(""), &machine("v100"), &models[..2]).unwrap();
    assert!(plans.iter().all(Plan::fits));
    assert!(plans.iter().any(|plan| plan.quantize == Quantize::Int8));

    let mixed = [(&s2, wanting(1)), (&whisper, wanting(1)), (&piper, wanting(1))];
    let settings = config("--quantize int4 --max-seq-len 2048");
    let plans = plan_together(&settings, &machine("t4"), &mixed).unwrap();
    let chosen: Vec<_> = plans.iter().map(|plan| (plan.quantize, plan.kv_capacity)).collect();
    assert_eq!(chosen, [(Quantize::Int4, 2048), (Quantize::Int4, 448), (Quantize::None, 0)]);
    assert_eq!(plans[0].budget_bytes, Some(15_060 * MIB - plans[1].total_bytes));
}

#[test]
fn models_on_demand_take_turns_and_keep_their_weights() {
    let (s2, whisper) = (s2_pro(), whisper());
    let models =
        [(&whisper, wanting(2)), (&s2, wanting(32)), (&s2, wanting(32)), (&s2, wanting(32))];
    for (gpu, quantize, at_once) in [("v100", Quantize::None, 1), ("t4", Quantize::Int8, 2)] {
        let plans = plan_with_on_demand(&config(""), &machine(gpu), &models, 1).unwrap();
        assert!(plans.iter().all(Plan::fits));
        assert!(plans[1..].iter().all(|plan| plan.quantize == quantize && plan.slots > 1), "{gpu}");
        let budget = plans[0].pool_bytes.unwrap() - plans[0].total_bytes;
        let mut totals = Vec::from_iter(plans[1..].iter().map(Plan::total_bytes));
        totals.sort_unstable();
        assert!(totals.iter().rev().take(at_once).sum::<u64>() <= budget, "{gpu}");
        assert!(totals.iter().take(at_once + 1).sum::<u64>() > budget, "{gpu}");
    }
}

#[test]
fn loaded_models_count_against_the_limit_of_their_own_pool() {
    let planned = |pool, flags: &str| {
        let machine = Machine { loaded_bytes: [(pool, 4000 * MIB)].into(), ..machine("t4") };
        plan(&config(flags), &machine, &whisper(), &wanting(1)).unwrap()
    };
    for other in [MemoryPool::Host, MemoryPool::Gpu(1)] {
        assert_eq!(planned(other, "--memory-limit 4GiB").budget_bytes, Some(4096 * MIB));
    }
    let refused = planned(MemoryPool::Gpu(0), "--memory-limit 4GiB");
    assert_eq!((refused.budget_bytes, refused.fits), (Some(96 * MIB), false));
    let raised = refused.suggestions.iter().find(|way| way.flags().contains("memory-limit"));
    assert!(planned(MemoryPool::Gpu(0), &raised.unwrap().flags()).fits);
}

#[test]
fn every_suggestion_fits_when_it_is_followed() {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(7);
    let (s2, whisper) = (s2_pro(), whisper());
    let mut followed = 0;
    for _ in 0..300 {
        let mut pick = |options: &[&'static str]| *options.choose(&mut rng).unwrap();
        let machine = machine(pick(&["cpu", "p4", "t4", "l4", "orin", "rtx2060"]));
        let flags = format!(
            "--dtype {} --quantize {} --max-seq-len {} --slots {} --memory-limit {}",
            pick(&["auto", "fp32", "fp16"]),
            pick(&["auto", "none", "int8", "int4"]),
            pick(&["auto", "1000", "32768"]),
            pick(&["auto", "2", "16"]),
            pick(&["auto", "4GiB", "6GB", "11GiB"]),
        );
        let models = [(&s2, wanting(rng.random_range(1..9))), (&whisper, wanting(4))];
        let models = &models[..rng.random_range(1..=2)];
        let first = plan_together(&config(&flags), &machine, models).unwrap().remove(0);
        assert_eq!(first.fits, first.total_bytes <= first.budget_bytes.unwrap());
        for suggestion in &first.suggestions {
            let flags = format!("{flags} {}", suggestion.flags());
            let plans = plan_together(&config(&flags), &machine, models).unwrap();
            assert!(plans.iter().all(|plan| plan.require_fit().is_ok()), "{flags}");
            assert_eq!(plans.iter().map(Plan::total_bytes).sum::<u64>(), suggestion.total_bytes);
            followed += 1;
        }
    }
    assert!(followed > 200, "only {followed} suggestions were made");
}
