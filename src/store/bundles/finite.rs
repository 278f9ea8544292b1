//! Finds NaN and infinity in a bundle's weights.
//!
//! The exporter refuses them, but that of release 65880b9 didn't. The outputs can't be relied on to
//! show them: the CPU's int8 kernels round activations to integers, and a NaN becomes a number.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use prost::Message;
use prost::bytes::Bytes;

use crate::config::Dtype;

const CHUNK_BYTES: u64 = 1 << 20;

// The few fields of `onnx.proto` that say where the weights are.

#[derive(Message)]
struct ModelProto {
    #[prost(message, required, tag = "7")]
    graph: GraphProto,
}

#[derive(Message)]
struct GraphProto {
    #[prost(message, repeated, tag = "5")]
    initializer: Vec<TensorProto>,
}

#[derive(Message)]
struct TensorProto {
    #[prost(int64, repeated, tag = "1")]
    dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    data_type: i32,
    #[prost(float, repeated, tag = "4")]
    float_data: Vec<f32>,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(bytes = "bytes", tag = "9")]
    raw_data: Bytes,
    #[prost(btree_map = "string, string", tag = "13")]
    external_data: BTreeMap<String, String>,
}

/// Bytes of a weight file: its name, an offset and a length.
type ByteRange = (String, u64, u64);

impl TensorProto {
    fn float_type(&self) -> Option<Dtype> {
        match self.data_type {
            1 => Some(Dtype::Fp32),
            10 => Some(Dtype::Fp16),
            16 => Some(Dtype::Bf16),
            _ => None,
        }
    }

    fn span(&self) -> Option<ByteRange> {
        let number = |key| self.external_data.get(key)?.parse().ok();
        let file = self.external_data.get("location")?.clone();
        Some((file, number("offset").unwrap_or(0), number("length")?))
    }
}

/// Reads the weights of graphs, and those that several graphs share only once.
#[derive(Default)]
pub struct WeightScan {
    seen: HashSet<ByteRange>,
}

impl WeightScan {
    /// The name of a weight of `graph` that holds a NaN or an infinity.
    ///
    /// A `prebuilt` graph has its weights inside it. What the exporter puts inside its own graphs
    /// are constants such as a mask's minus infinity, and so are scalars in a prebuilt one.
    pub fn first_non_finite(&mut self, graph: &Path, prebuilt: bool) -> Result<Option<String>> {
        let read = || anyhow::Ok(ModelProto::decode(Bytes::from(fs::read(graph)?))?);
        let model = read().with_context(|| format!("can't read {}", graph.display()))?;
        for tensor in model.graph.initializer {
            let Some(dtype) = tensor.float_type() else { continue };
            let is_finite = match tensor.span() {
                Some(span) if self.seen.insert(span.clone()) => {
                    let (file, offset, length) = span;
                    file_is_finite(&graph.with_file_name(file), offset, length, dtype)?
                }
                None if prebuilt && !tensor.dims.is_empty() => {
                    all_finite(&tensor.raw_data, dtype)
                        && tensor.float_data.iter().all(|value| value.is_finite())
                }
                _ => true,
            };
            if !is_finite {
                return Ok(Some(tensor.name));
            }
        }
        Ok(None)
    }
}

/// Whether the values in `length` bytes of a file, from `offset` on, are all finite.
pub fn file_is_finite(path: &Path, offset: u64, length: u64, dtype: Dtype) -> Result<bool> {
    let read = || {
        let (file, end) = (File::open(path)?, offset.saturating_add(length));
        let mut buffer = vec![0; length.min(CHUNK_BYTES) as usize];
        for start in (offset..end).step_by(CHUNK_BYTES as usize) {
            let chunk = &mut buffer[..(end - start).min(CHUNK_BYTES) as usize];
            file.read_exact_at(chunk, start)?;
            if !all_finite(chunk, dtype) {
                return Ok(false);
            }
        }
        std::io::Result::Ok(true)
    };
    read().with_context(|| format!("can't read {}", path.display()))
}

/// Tests eight bytes at a time. NaN and infinity are the values whose exponent is all ones, so
/// adding one to the exponent carries into the sign bit for them alone.
fn all_finite(bytes: &[u8], dtype: Dtype) -> bool {
    let [exponents, ones, signs]: [u64; 3] = match dtype {
        Dtype::Fp16 => [0x7c00, 0x0400, 0x8000].map(|bits| bits * 0x0001_0001_0001_0001),
        Dtype::Bf16 => [0x7f80, 0x0080, 0x8000].map(|bits| bits * 0x0001_0001_0001_0001),
        _ => [0x7f80_0000, 0x0080_0000, 0x8000_0000].map(|bits| bits * 0x0000_0001_0000_0001),
    };
    let (whole, rest) = bytes.as_chunks();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    let carry = |bits: &[u8; 8]| (u64::from_le_bytes(*bits) & exponents) + ones;
    whole.iter().fold(carry(&last), |carries, bits| carries | carry(bits)) & signs == 0
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn every_exponent_is_judged_rightly_in_every_place() {
        // Among the largest finite values, so that a carry between neighbours would show.
        let among = |largest: &[u8], value: &[u8], place: usize| {
            [&largest.repeat(place), value, &largest.repeat(4 - place)].concat()
        };
        for (high, place) in (0..=u16::MAX).step_by(0x3f).flat_map(|h| (0..5).map(move |p| (h, p)))
        {
            let half = among(&f16::MIN.to_le_bytes(), &high.to_le_bytes(), place);
            assert_eq!(all_finite(&half, Dtype::Fp16), f16::from_bits(high).is_finite());
            let brain = among(&bf16::MIN.to_le_bytes(), &high.to_le_bytes(), place);
            assert_eq!(all_finite(&brain, Dtype::Bf16), bf16::from_bits(high).is_finite());
            let value = f32::from_bits(u32::from(high) << 16 | 0xffff);
            let single = among(&f32::MIN.to_le_bytes(), &value.to_le_bytes(), place);
            assert_eq!(all_finite(&single, Dtype::Fp32), value.is_finite());
        }
    }

    #[test]
    fn a_span_of_a_file_is_read_to_its_last_value_and_no_further() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (nan, length) = (f32::NAN.to_le_bytes(), CHUNK_BYTES + 8);
        fs::write(&file, [&nan[..], &vec![0; length as usize], &nan].concat()).unwrap();
        let is_finite = |offset, length| file_is_finite(file.path(), offset, length, Dtype::Fp32);
        assert!(is_finite(4, length).unwrap());
        assert!(!is_finite(0, length).unwrap() && !is_finite(4, length + 4).unwrap());
    }
}
