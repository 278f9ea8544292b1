//! The kernels compile for a T4, and the operators agree with plain Rust.
//!
//! On the CPU the operators run as their references, which tests the graphs and the plumbing. Under
//! `VOXLET_PROVIDER=cuda` the same cases test the kernels.

use std::collections::HashSet;

use ort::operator::OperatorDomain;

use super::cases::{Case, Fusion, Heads, Input, PositionEncoding};
use super::check::{self, TOLERANCE};
use super::domain;
use super::matmul::MatMul;
use super::nvrtc::Nvrtc;
use super::occupancy::{self, Resources};
use super::operator::Launcher;
use super::programs::{Cubins, OwnKernels, Program};
use super::reference::TensorData;
use crate::runtime::{Device, Runtime, SessionSpec};
use crate::testing;

const TURING: (u32, u32) = (7, 5);
const GPA: Heads = Heads { count: 14, kv_count: 2, size: 64 };

fn device() -> Device {
    testing::loader(testing::random("whisper"), &testing::config()).device()
}

/// The operators with grids for GPUs of several sizes, since those pick different kernels.
fn operators() -> (SessionSpec, Vec<OperatorDomain>) {
    let device = device();
    let spec = SessionSpec::new(Runtime::loaded().unwrap(), device);
    let domains = match device {
        Device::Cpu => vec![domain::on_cpu()],
        Device::Cuda(cuda) => {
            let kernels = OwnKernels::load(
                cuda,
                crate::store::home().ok().map(|home| home.join("kernels")).as_deref(),
            )
            .unwrap();
            [1, 3, 40]
                .map(|multiprocessors| domain::on_gpu(Launcher { kernels, multiprocessors }))
                .into()
        }
    };
    (spec, domains.into_iter().map(Result::unwrap).collect())
}

/// Each case's largest error.
fn errors(cases: &[Case]) -> Vec<f32> {
    let (spec, domains) = operators();
    let runs = domains.into_iter().map(|domain| check::errors(&spec, domain, cases).unwrap());
    runs.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect()).unwrap()
}

#[track_caller]
fn assert_right(cases: impl IntoIterator<Item = anyhow::Result<Case>>) {
    let cases = Vec::from_iter(cases.into_iter().map(Result::unwrap));
    let errors = errors(&cases);
    for (case, error) in cases.iter().zip(&errors) {
        assert!(*error <= TOLERANCE, "{error}: {:?} {:?}", case.attributes, case.shapes);
    }
    println!("{} cases, largest error {:.1e}", cases.len(), errors.into_iter().fold(0.0, f32::max));
}

#[test]
fn matmul_is_right_for_every_row_count() {
    // The CPU has one way to compute them all.
    let rows =
        Vec::from_iter((1..=33).step_by(if matches!(device(), Device::Cpu) { 16 } else { 1 }));
    for bits in [16, 8, 4] {
        let with_rows = |&rows: &usize| {
            let fusion = [Fusion::NormAndSwiglu, Fusion::Residual, Fusion::NormAndTail];
            fusion.map(|fusion| Case::matmul(bits, [rows, 138, 416], fusion))
        };
        assert_right(rows.iter().flat_map(with_rows));
    }
}

#[test]
fn matmul_is_right_for_odd_sizes() {
    for bits in [16, 8, 4] {
        let sizes = [
            [1, 1, 32],
            [3, 17, 96],
            [9, 513, 160],
            [65, 97, 2592],
            [129, 193, 64],
            [257, 7, 128],
            [250, 258, 32],
            [158, 386, 64],
            [382, 96, 128],
        ];
        let plain = sizes.iter().flat_map(|&size| [(size, Fusion::Nothing), (size, Fusion::Gelu)]);
        let paired = [Fusion::NormAndSwiglu, Fusion::Residual, Fusion::NormAndTail]
            .map(|it| ([131, 202, 224], it));
        assert_right(plain.chain(paired).map(|(size, fusion)| Case::matmul(bits, size, fusion)));
    }
}

#[test]
fn convolutions_and_activations_are_right() {
    let window =
        |size, stride, dilation| Case::matmul(16, size, Fusion::Convolution { stride, dilation });
    assert_right([
        window([1, 5, 96], 1, 1),
        window([30, 96, 288], 2, 1),
        window([300, 1, 96], 1, 1),
        window([5, 100, 192], 1, 9),
        window([38, 192, 96], 1, 9),
        window([286, 190, 96], 2, 1),
        window([259, 96, 288], 1, 3),
        Case::bias_gelu(1, 8),
        Case::bias_gelu(7, 1032),
        Case::layer_norm(1, 8, 1),
        Case::layer_norm(7, 1288, 2),
        Case::layer_norm(5, 2048, 2),
        Case::snake(1, 0, 8),
        Case::snake(301, 0, 24),
        Case::snake(2, 54, 96),
        Case::depthwise(1, 8, 7),
        Case::depthwise(77, 40, 3),
    ]);
}

#[test]
fn a_conformers_kernels_are_right_for_padded_windows() {
    assert_right([
        Case::silu(1, 8),
        Case::silu(5, 1032),
        Case::gated_conv([1, 1, 2], 1),
        Case::gated_conv([3, 33, 130], 9),
        Case::gated_conv([2, 70, 64], 31),
        Case::subsample([1, 2, 2, 1], 8),
        Case::subsample([3, 14, 128, 1], 40),
        Case::subsample([3, 14, 18, 264], 264),
        Case::relative_attention([1, 1, 1, 8]),
        Case::relative_attention([3, 133, 2, 64]),
        Case::relative_attention([2, 72, 3, 128]),
    ]);
}

fn ragged_cases(lengths: &[usize]) -> Vec<Case> {
    let long = Vec::from_iter(lengths.iter().map(|length| length * length + length / 2));
    let cases = [
        Case::conv_input(&long, 8, Input::NormAndSnake),
        Case::conv_input(lengths, 136, Input::NormAndSnake),
        Case::conv_input(lengths, 66, Input::NormAndLeakyRelu),
        Case::conv_input(lengths, 1, Input::LeakyRelu),
        Case::ragged_conv(lengths, 160, 1),
        Case::ragged_conv(lengths, 32, 11),
        Case::ragged_attention(lengths, 2, 64),
        Case::layer_norm(5 * lengths.iter().sum::<usize>(), 264, 0),
        Case::lstm(lengths, 32),
        Case::lstm(&Vec::from_iter(lengths.iter().map(|length| length.div_ceil(16))), 256),
    ];
    cases.map(Result::unwrap).into()
}

#[test]
fn signals_of_unequal_lengths_are_right() {
    for lengths in [&[1][..], &[95, 0, 33], &[3, 9, 1, 8, 2, 7, 7, 4, 5, 17]] {
        assert_right(ragged_cases(lengths).into_iter().map(Ok));
    }
}

#[test]
fn a_signal_gives_the_same_bits_in_any_batch_and_on_any_size_of_gpu() {
    let mut firsts = Vec::new();
    for lengths in [&[21][..], &[21, 99, 4]] {
        let (cases, (spec, domains)) = (ragged_cases(lengths), operators());
        for domain in domains {
            let results = check::results(&spec, domain, &cases).unwrap();
            firsts.push(Vec::from_iter(results.into_iter().map(|mut it| it.swap_remove(0))));
        }
    }
    for results in &firsts[1..] {
        for (case, (result, alone)) in results.iter().zip(&firsts[0]).enumerate() {
            assert!(result.starts_with(alone), "case {case}");
        }
    }
}

#[test]
fn cached_attention_is_right_for_ragged_lengths() {
    let shapes = [
        (GPA, PositionEncoding::RotatedHalves),
        (Heads { count: 8, kv_count: 2, size: 128 }, PositionEncoding::NormedAndRotatedPairs),
        (Heads { count: 3, kv_count: 3, size: 40 }, PositionEncoding::Plain),
        (Heads { count: 8, kv_count: 1, size: 96 }, PositionEncoding::RotatedHalves),
        (Heads { count: 2, kv_count: 1, size: 8 }, PositionEncoding::NormedAndRotatedPairs),
    ];
    for (heads, positions) in shapes {
        let runs: [(&[usize], usize); 5] = [
            (&[0, 1, 7, 8, 31, 32, 128, 300], 1),
            (&[0, 5], 2),
            (&[0], 3),
            (&[33, 0], 65),
            (&[70], 131),
        ];
        assert_right(
            runs.map(|(pasts, length)| Case::cached_attention(heads, positions, pasts, length)),
        );
    }
}

#[test]
fn encoder_and_cross_attention_are_right() {
    let sizes = [[1, 1, 1, 8], [2, 33, 3, 64], [1, 257, 2, 24], [1, 130, 2, 128]];
    assert_right(
        sizes.iter().flat_map(|&size| [true, false].map(|joined| Case::attention(size, joined))),
    );
    let sizes = [([1, 1, 2, 64], 1500), ([3, 17, 2, 72], 45), ([2, 8, 1, 16], 1)];
    assert_right(sizes.map(|(size, frames)| Case::cross_attention(size, frames)));
}

#[test]
fn the_load_test_passes_and_fails_each_wrong_answer() {
    let mut cases = check::load_cases(GPA).unwrap();
    for case in &cases {
        for expected in case.expected.iter().filter(|it| !it.iter().all(|it| it.is_nan())) {
            let (zeroed, halved) =
                (vec![0.0; expected.len()], expected.iter().map(|it| it / 2.0).collect());
            let shifted = [&expected[..1], &expected[..expected.len() - 1]].concat();
            for wrong in [zeroed, halved, shifted] {
                assert!(
                    check::relative_error(&wrong, expected) > 20.0 * TOLERANCE,
                    "{}",
                    case.operator
                );
            }
        }
    }
    // One input that changes after the answer was worked out fails its own case, and no other.
    let Some((_, TensorData::Floats(x))) =
        cases[0].values.iter_mut().find(|(name, _)| *name == "x")
    else {
        panic!("the first case is no matmul");
    };
    x[0] += 2.0;
    let errors = errors(&cases);
    assert!(
        errors[0] > TOLERANCE && errors[1..].iter().all(|error| *error <= TOLERANCE),
        "{errors:?}"
    );
}

#[test]
fn the_load_test_reaches_every_matmul_kernel() {
    let cases = check::load_cases(GPA).unwrap();
    let matmuls = cases.iter().filter(|case| case.operator == "MatMul");
    let reached: HashSet<_> = matmuls
        .map(|case| case.operator::<MatMul>().unwrap())
        .map(|matmul| matmul.tiling(&matmul.matrices[0], check::MULTIPROCESSORS).program)
        .collect();
    let is_matmul =
        |program: &Program| matches!(program, Program::Gemm { .. } | Program::Matvec { .. });
    assert_eq!(reached, Program::all().into_iter().filter(is_matmul).collect());
}

#[test]
fn a_tensor_of_the_wrong_size_is_refused() {
    for mut case in
        check::load_cases(GPA).unwrap().into_iter().filter(|case| case.operator == "MatMul")
    {
        for index in 0..case.shapes.len() {
            *case.shapes[index].1.last_mut().unwrap() += 1;
            assert!(case.operator::<MatMul>().is_err(), "{:?}", case.shapes[index]);
            *case.shapes[index].1.last_mut().unwrap() -= 1;
        }
    }
}

/// The NVRTC of each runtime, which `tests/environment.sh` installs.
fn compilers() -> Vec<Nvrtc> {
    let paths = std::env::var_os("VOXLET_TEST_NVRTC").expect("source tests/environment.sh first");
    std::env::split_paths(&paths).map(|folder| Nvrtc::open_in(&folder).unwrap()).collect()
}

#[test]
fn both_compilers_build_every_kernel_with_no_spills_and_each_launch_fits_a_t4() {
    let compilers = compilers();
    assert_eq!(Vec::from_iter(compilers.iter().map(|nvrtc| nvrtc.version.0)), [12, 13]);
    let check_all = |nvrtc: &Nvrtc| {
        let compile = |program: Program| {
            let log = program.compile(nvrtc, TURING).unwrap().log;
            let is_clean = log.contains(" 0 bytes stack frame, 0 bytes spill stores")
                && !log.contains("warning");
            assert!(is_clean, "{program:?} with NVRTC {:?}: {log}", nvrtc.version);
            (program, Resources::in_log(&log))
        };
        occupancy::assert_launches_fit(&Program::all().into_iter().map(compile).collect());
    };
    std::thread::scope(|scope| {
        compilers.iter().for_each(|nvrtc| _ = scope.spawn(|| check_all(nvrtc)))
    });
}

#[test]
fn each_compiler_has_its_own_cubins_and_a_damaged_one_is_built_again() {
    let (dir, compilers) = (tempfile::tempdir().unwrap(), compilers());
    let get = |nvrtc| Cubins::new(nvrtc, TURING, Some(dir.path())).of(&[Program::Snake]).unwrap();
    let (first, file) = (get(&compilers[0]), dir.path().join("snake_signal.sm_75.cuda12"));
    let stored = std::fs::read(&file).unwrap();
    let modified = || file.metadata().unwrap().modified().unwrap();
    std::fs::File::options()
        .write(true)
        .open(&file)
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    assert!(get(&compilers[0]) == first && modified() == std::time::UNIX_EPOCH);

    let mut flipped = stored.clone();
    flipped[stored.len() / 2] ^= 1;
    for damaged in [&flipped[..], &stored[..100], &[]] {
        std::fs::write(&file, damaged).unwrap();
        assert!(get(&compilers[0]) == first && std::fs::read(&file).unwrap() == stored);
    }
    assert!(get(&compilers[1]) != first && std::fs::read(&file).unwrap() == stored);
}
