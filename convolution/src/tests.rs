use super::known_answer::{Case, OneThread, TOLERANCE, relative_error};
use super::*;

/// Real threads, which take the tasks in turn from the last.
struct Several(usize);

#[allow(unsafe_code)]
// SAFETY: each thread takes the indices of its own remainder.
unsafe impl Threads for Several {
    fn count(&self) -> usize {
        self.0
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        std::thread::scope(|scope| {
            for first in 0..self.0 {
                scope.spawn(move || (0..tasks).rev().skip(first).step_by(self.0).for_each(task));
            }
        });
    }
}

fn bits(values: Vec<f32>) -> Vec<u32> {
    values.into_iter().map(f32::to_bits).collect()
}

#[test]
fn every_size_is_right_and_has_the_same_bits_on_any_threads_and_instructions() {
    let sizes =
        [[1, 1, 1, 1], [5, 130, 200, 3], [13, 22, 96, 7], [47, 16, 33, 2], [2100, 7, 18, 11]];
    for (sizes, options) in sizes.into_iter().flat_map(|it| (0..24).map(move |bits| (it, bits))) {
        let case = Case::random(sizes, options);
        let mut first = None;
        for set in InstructionSet::available() {
            let alone = case.run(set, &OneThread);
            let error = relative_error(&alone, &case.expected());
            assert!(error <= TOLERANCE, "{set} {sizes:?} {options}: {error}");
            let first = first.get_or_insert(bits(alone.clone()));
            for result in [alone, case.run(set, &Several(2)), case.run(set, &Several(5))] {
                assert!(bits(result) == *first, "{set} {sizes:?} {options}");
            }
        }
    }
}

#[test]
fn no_sum_overflows_where_a_row_lines_up_with_the_largest_weights() {
    for set in InstructionSet::available() {
        for (inputs, size) in [(4, 1.0), (16, -3e17), (1024, 1e-12), (1 << 16, 7.0)] {
            let mut case = Case::random([3, inputs, 1, 3], 0);
            case.codes.fill((65_535.0 / (inputs as f32).sqrt()) as i16);
            case.x.fill(size);
            case.bias.fill(0.0);
            let error = relative_error(&case.run(set, &OneThread), &case.expected());
            // Equal values are all rounded the same way.
            assert!(error < 0.004, "{set} {inputs}: {error}");
        }
    }
}

#[test]
fn a_quiet_row_is_as_exact_beside_a_loud_one_and_a_nan_is_not_lost() {
    for set in InstructionSet::available() {
        let mut case = Case::random([40, 32, 1, 1], 0);
        let usual = case.run(set, &OneThread);
        (case.x[0], case.x[32], case.x[64]) = (1e9, f32::NAN, f32::INFINITY);
        let result = case.run(set, &OneThread);
        assert!(!result[1].is_finite() && !result[2].is_finite());
        assert_eq!(result[3..], usual[3..]);
    }
}

#[test]
fn a_size_that_is_wrong_is_named() {
    for set in InstructionSet::available() {
        let mut case = Case::random([4, 20, 20, 3], 0);
        case.codes.pop();
        let error =
            case.with(|layer, signal| convolve(set, layer, signal, &mut [0.0; 80], &OneThread));
        assert_eq!(error.unwrap_err(), "the codes: 3071 values, not 3072");
    }
}
