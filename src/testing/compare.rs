//! Compares a result with the right one, under a bound that is itself shown to catch faults.

use ndarray::{ArrayD, ArrayRef, Axis, Dimension};

/// A bound on the largest difference between two arrays.
#[derive(Clone, Copy, Debug)]
pub enum Tolerance {
    Absolute(f32),
    /// As a share of the largest expected magnitude.
    Relative(f32),
}

/// Asserts that `actual`, given in row-major order, is within `tolerance` of `expected`.
///
/// A comparison that a broken graph would pass proves nothing. So this also asserts that the same
/// result fails once it is zeroed, halved, or shifted by one position along any axis.
#[track_caller]
pub fn assert_close<'a, D: Dimension>(
    name: &str,
    actual: impl IntoIterator<Item = &'a f32>,
    expected: &ArrayRef<f32, D>,
    tolerance: Tolerance,
) {
    let actual = Vec::from_iter(actual.into_iter().copied());
    assert_eq!(actual.len(), expected.len(), "{name} should have shape {:?}", expected.shape());
    let actual = ArrayD::from_shape_vec(expected.shape(), actual).unwrap();
    let bound = match tolerance {
        Tolerance::Absolute(bound) => bound / largest_magnitude(expected),
        Tolerance::Relative(bound) => bound,
    };
    let error = relative_error(&actual, expected);
    assert!(error <= bound, "{name} is off by {error:.1e} of its largest value, over {bound:.1e}");

    let mut least_fault = f32::INFINITY;
    for (fault, broken) in faults(&actual) {
        let error = relative_error(&broken, expected);
        assert!(error > bound, "the bound on {name}, {bound:.1e}, accepts it {fault}");
        least_fault = least_fault.min(error);
    }
    println!("{name}: error {error:.1e}, bound {bound:.1e}, least fault {least_fault:.1e}");
}

/// The ways in which a broken kernel or a wrong offset would change `values`.
fn faults(values: &ArrayD<f32>) -> Vec<(String, ArrayD<f32>)> {
    let mut faults = vec![("zeroed".to_owned(), values * 0.0), ("halved".to_owned(), values * 0.5)];
    for (axis, &length) in values.shape().iter().enumerate().filter(|(_, length)| **length > 1) {
        let earlier = Vec::from_iter((0..length).map(|at| at.saturating_sub(1)));
        faults.push((format!("shifted along axis {axis}"), values.select(Axis(axis), &earlier)));
    }
    faults
}

/// The largest difference, as a share of the largest expected magnitude; infinite for a NaN.
#[track_caller]
pub fn relative_error<'a>(
    actual: impl IntoIterator<Item = &'a f32>,
    expected: impl IntoIterator<Item = &'a f32>,
) -> f32 {
    let (actual, expected) = (Vec::from_iter(actual), Vec::from_iter(expected));
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    let scale = largest_magnitude(expected.iter().copied());
    // Two runs of one broken graph would agree on nothing but zeros.
    assert!(scale > 0.0, "the expected values are all zero");
    let errors = actual.iter().zip(&expected).map(|(a, b)| (*a - *b).abs() / scale);
    errors.map(|error| if error.is_nan() { f32::INFINITY } else { error }).fold(0.0, f32::max)
}

fn largest_magnitude<'a>(values: impl IntoIterator<Item = &'a f32>) -> f32 {
    values.into_iter().fold(0.0, |largest, value| largest.max(value.abs()))
}

#[cfg(test)]
mod tests {
    use ndarray::{arr1, arr2};

    use super::*;

    #[test]
    #[should_panic = "off by 2.5e-1"]
    fn a_wrong_value_fails() {
        assert_close("x", &[1.0, -3.0], &arr1(&[1.0, -4.0]), Tolerance::Absolute(0.9));
    }

    #[test]
    #[should_panic = "accepts it halved"]
    fn a_loose_bound_fails_on_the_right_values() {
        assert_close("x", &[1.0, -4.0], &arr1(&[1.0, -4.0]), Tolerance::Relative(0.6));
    }

    #[test]
    #[should_panic = "accepts it shifted along axis 0"]
    fn rows_that_cannot_be_told_apart_fail() {
        let rows = arr2(&[[1.0, -4.0], [1.01, -4.0]]);
        assert_close("x", &rows, &rows, Tolerance::Relative(0.1));
    }
}
