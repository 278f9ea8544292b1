//! The reference that quantized graphs are compared with. `tests/cli` runs the whole check.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use super::check::observe;
use crate::config::{Dtype, Quantize};
use crate::plan::DECODER;
use crate::runtime::{Mode, Observer};
use crate::store::ResolvedModel;
use crate::testing;

/// The reference shares its graphs and codes with what it checks, so this ties both to something
/// else. Rows of only -a, 0 and a lose nothing in int8 or int4, so with such weights the reference
/// must equal the plain fp32 export.
#[test]
fn where_quantization_loses_nothing_the_reference_equals_the_fp32_variant() {
    for family in ["whisper", "gpa", "fish"] {
        let (random, name) = (testing::random(family), format!("{family}-ternary"));
        let checkpoint = testing::checkpoint_with_weights(&random, &name, |_, weight| {
            if weight.ndim() == 2 {
                for mut row in weight.rows_mut() {
                    let size = row[0].abs().max(row[1].abs());
                    row.mapv_inplace(
                        |it| if it.abs() < size / 2.0 { 0.0 } else { size.copysign(it) },
                    );
                }
            }
        });
        let model = ResolvedModel::resolve(checkpoint.to_str().unwrap(), false).unwrap();
        let plain = testing::loader(&checkpoint, &testing::cpu_config());
        // In bf16 the scales and the convolutions' weights are still rounded.
        for (dtype, quantize, bound) in
            [(Dtype::Fp32, Quantize::Int4, 1e-4), (Dtype::Bf16, Quantize::Int8, 2e-2)]
        {
            let quantized = testing::gpu_graphs_on_cpu(&checkpoint, dtype, quantize);
            let reference = testing::reference(&checkpoint, &quantized.plan);
            let observer = Arc::new(Observer::default());
            observe(&model, reference, &observer, Mode::Record).unwrap();
            observe(&model, plain.clone(), &observer, Mode::Compare).unwrap();
            let stats = observer.stats();
            assert!(stats[DECODER].error().is_some());
            for (graph, error) in stats.iter().filter_map(|(name, it)| Some((name, it.error()?))) {
                println!("{family} {graph} in {dtype} {quantize}: error {error:.1e}");
                assert!(error < bound);
            }
        }
    }
}

/// Every graph of a model, with each of voxlet's operators computed in plain Rust.
fn assert_own_form_equals_stock(family: &str, model: &Path) {
    let own = testing::own_graphs_on_cpu(model, Quantize::None);
    let stock = testing::gpu_graphs_on_cpu(model, Dtype::Fp16, Quantize::None).in_fp32();
    let model = ResolvedModel::resolve(model.to_str().unwrap(), false).unwrap();
    let observer = Arc::new(Observer::default());
    observe(&model, own, &observer, Mode::Record).unwrap();
    observe(&model, stock, &observer, Mode::Compare).unwrap();
    let stats = observer.stats();
    assert!(stats[if family == "parakeet" { "encoder" } else { DECODER }].error().is_some());
    for (graph, error) in stats.iter().filter_map(|(name, it)| Some((name, it.error()?))) {
        assert!(error < 0.003, "{family}'s {graph}: {error}");
    }
}

/// The families' conformance tests do the same for int8 and int4.
#[test]
fn graphs_for_own_kernels_compute_what_the_stock_graphs_do() {
    for family in ["whisper", "parakeet", "gpa", "fish"] {
        assert_own_form_equals_stock(family, &testing::random(family));
    }
}

#[test]
fn so_do_those_that_a_release_stored() {
    let release = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    tar.args(["-xzf", "tests/stored_data/cba770b.tar.gz", "-C"]).arg(release.path());
    assert!(tar.status().unwrap().success());
    for family in ["whisper", "parakeet", "gpa", "fish"] {
        assert_own_form_equals_stock(family, &release.path().join(family));
    }
}
