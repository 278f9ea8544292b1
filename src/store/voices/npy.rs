//! Reads a voice's codes from NumPy's `.npy` format. Nothing is ever unpickled.

use std::path::Path;

use anyhow::{Context, Result};
use ndarray::{ArrayD, ShapeBuilder};
use npyz::{Deserialize, NpyFile, Order};

use super::{Codes, Reference};
use crate::error::{ErrorKind, reject};

const GPA_TOKEN_COUNT: usize = 32;
const FISH_CODEBOOKS: usize = 10;
/// Of GPA's global tokens, and of Fish's largest codebook.
const CODEBOOK_SIZE: i32 = 4096;

#[derive(Debug, PartialEq, Eq)]
pub struct Array {
    pub shape: Vec<usize>,
    /// Row-major, whatever the file's order.
    pub values: Vec<i32>,
}

/// The codes in a `.npy` file, for the family that their shape points to.
pub fn reference(path: &Path, bytes: &[u8]) -> Result<Reference> {
    let shown = path.display();
    let Array { shape, values } = parse(bytes).with_context(|| format!("can't use {shown}"))?;
    let batch_axes = shape.iter().take_while(|size| **size == 1).count();
    let (family, rows) = match shape[batch_axes..] {
        [GPA_TOKEN_COUNT] => ("gpa", 1),
        [FISH_CODEBOOKS, frames] if frames > 0 => ("fish", FISH_CODEBOOKS),
        _ => reject!(
            InvalidInput,
            "{shown} has the shape {shape:?}; expected GPA's {GPA_TOKEN_COUNT} global tokens, or \
             Fish's codes as [{FISH_CODEBOOKS}, frames]"
        ),
    };
    if let Some(code) = values.iter().find(|code| !(0..CODEBOOK_SIZE).contains(code)) {
        reject!(InvalidInput, "{shown} holds {code}; codes run from 0 to {}", CODEBOOK_SIZE - 1);
    }
    let imported = Some((family.to_owned(), Codes { rows, values }));
    Ok(Reference { imported, ..Reference::default() })
}

/// Memory use is bounded by the length of `bytes`, whatever the header claims.
pub fn parse(bytes: &[u8]) -> Result<Array> {
    let Some(Ok(file)) = has_plain_header(bytes).then(|| NpyFile::new(bytes)) else {
        reject!(InvalidInput, "it is not a NumPy .npy file of a plain array");
    };
    let readers = [
        read::<i8>,
        read::<i16>,
        read::<i32>,
        read::<i64>,
        read::<u8>,
        read::<u16>,
        read::<u32>,
        read::<u64>,
    ];
    let Some(stored) = readers.iter().find_map(|read| read(file.clone())) else {
        let dtype = file.dtype().descr();
        reject!(InvalidInput, "it holds values of type {dtype}, and codes are integers");
    };
    let shape: Vec<_> = file.shape().iter().map(|&size| size as usize).collect();
    let layout = shape.as_slice().set_f(file.order() == Order::Fortran);
    let size = file.dtype().num_bytes().and_then(|width| width.checked_mul(file.len() as usize));
    let data_size = file.into_inner().len();
    if size != Some(data_size) {
        reject!(InvalidInput, "its {data_size} bytes of data don't fit the shape {shape:?}");
    }
    let values = ArrayD::from_shape_vec(layout, stored?)?.into_iter().collect();
    Ok(Array { shape, values })
}

/// The values in the file's order, or `None` if their type is not `T`.
fn read<T: Deserialize + Into<i128>>(file: NpyFile<&[u8]>) -> Option<Result<Vec<i32>>> {
    let narrow = |value: i128| {
        i32::try_from(value)
            .map_err(|_| ErrorKind::InvalidInput.error(format!("{value} is too large for a code")))
    };
    Some(file.data::<T>().ok()?.map(|value| narrow(value?.into())).collect())
}

/// `npyz` trusts the header: it allocates the stated length, takes exponential time over nested
/// brackets, and multiplies the shape out unchecked.
fn has_plain_header(bytes: &[u8]) -> bool {
    let ([_, _, _, _, _, _, 1, _, low, high, rest @ ..]
    | [_, _, _, _, _, _, _, _, low, high, 0, 0, rest @ ..]) = bytes
    else {
        return false;
    };
    let header = rest.iter().take(u16::from_le_bytes([*low, *high]).into());
    let count = |among: &[u8]| header.clone().filter(|byte| among.contains(byte)).count();
    count(b"([{") <= 2 && count(b"0123456789") < 20
}

#[cfg(test)]
pub(super) mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::store::bundles::bundle::tests::assert_fails;

    /// A file that holds `stored`, which is in the file's own order.
    pub fn npy(dtype: &str, column_major: bool, shape: &[usize], stored: &[i64]) -> Vec<u8> {
        let order = if column_major { "True" } else { "False" };
        let shape: String = shape.iter().map(|size| format!("{size}, ")).collect();
        let header =
            format!("{{'descr': '{dtype}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
        let length = u16::try_from(header.len()).unwrap().to_le_bytes();
        let mut bytes = [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes()].concat();
        let width: usize = dtype[2..].parse().unwrap();
        for value in stored {
            if dtype.starts_with('>') {
                bytes.extend(&value.to_be_bytes()[8 - width..]);
            } else {
                bytes.extend(&value.to_le_bytes()[..width]);
            }
        }
        bytes
    }

    #[test]
    fn every_integer_type_and_order_gives_the_same_array() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for dtype in ["|i1", "|u1", "<i2", ">u2", "<u4", ">i4", "<i8", ">i8", "<u8"] {
            for column_major in [false, true] {
                let shape =
                    [rng.random_range(1..4), rng.random_range(2..5), rng.random_range(2..7)];
                let range = if dtype.contains('i') { -128..128 } else { 0..256 };
                let array = ndarray::Array3::from_shape_simple_fn(shape, || {
                    rng.random_range(range.clone())
                });
                let view = if column_major { array.t() } else { array.view() };
                let stored: Vec<_> = view.iter().map(|&value| i64::from(value)).collect();
                assert_eq!(
                    parse(&npy(dtype, column_major, &shape, &stored)).unwrap(),
                    Array { shape: shape.to_vec(), values: array.into_iter().collect() },
                    "{dtype}, column-major: {column_major}"
                );
            }
        }
    }

    #[test]
    fn what_is_not_an_array_of_codes_is_refused() {
        assert_fails(parse(b"RIFF"), "not a NumPy");
        assert_fails(parse(&npy("<f4", false, &[1], &[0])), "codes are integers");
        assert_fails(parse(&npy("|O8", false, &[1], &[0])), "of a plain array");
        assert_fails(parse(&npy("|b1", false, &[1], &[0])), "codes are integers");
        assert_fails(parse(&npy("<i8", false, &[1 << 50, 2], &[0])), "don't fit the shape");
        assert_fails(parse(&npy("<i8", false, &[usize::MAX, 2], &[0])), "not a NumPy");
        let nested = [b"\x93NUMPY\x01\x00\x41\x00", &[b'{'; 64][..], b"\n"].concat();
        assert_fails(parse(&nested), "not a NumPy");
        assert_fails(parse(&npy("<u8", false, &[1], &[-1])), "18446744073709551615 is too large");
    }

    #[test]
    fn a_mangled_file_is_refused_or_self_consistent() {
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        let whole = npy("<i2", true, &[2, 3], &[1, 2, 3, 4, 5, 6]);
        for length in 0..whole.len() {
            assert!(parse(&whole[..length]).is_err(), "cut at {length}");
        }
        for _ in 0..5000 {
            let mut bytes = whole.clone();
            for _ in 0..rng.random_range(1..4) {
                let any = [rng.random(), rng.random_range(b'0'..=b'9')];
                bytes[rng.random_range(0..whole.len())] = any[rng.random_range(0..2)];
            }
            if let Ok(Array { shape, values }) = parse(&bytes) {
                assert_eq!(shape.iter().product::<usize>(), values.len());
            }
        }
    }
}
