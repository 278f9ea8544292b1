//! Reads the tensors of a safetensors file, and edits those of a checkpoint.

use std::fs;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use ndarray::ArrayD;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::store;

const WEIGHTS: &str = "model.safetensors";

/// The content of a safetensors file.
pub struct Tensors(pub Vec<u8>);

impl Tensors {
    pub fn open(path: impl AsRef<Path>) -> Self {
        Self(fs::read(path).unwrap())
    }

    pub fn floats(&self, name: &str) -> ArrayD<f32> {
        self.read(name).mapv(|value| value as f32)
    }

    pub fn integers(&self, name: &str) -> ArrayD<i64> {
        self.read(name).mapv(|value| value as i64)
    }

    /// Of every tensor's bytes, in the order of their names.
    pub fn crc32(&self) -> u32 {
        let mut tensors = SafeTensors::deserialize(&self.0).unwrap().tensors();
        tensors.sort_by(|a, b| a.0.cmp(&b.0));
        crc32fast::hash(&Vec::from_iter(tensors.iter().map(|(_, it)| it.data())).concat())
    }

    fn read(&self, name: &str) -> ArrayD<f64> {
        widened(&SafeTensors::deserialize(&self.0).unwrap().tensor(name).unwrap())
    }
}

/// A copy of `checkpoint`, called `name`, after `edit` has seen each weight and its name.
pub fn checkpoint_with_weights(
    checkpoint: &Path,
    name: &str,
    edit: impl Fn(&str, &mut ArrayD<f64>),
) -> PathBuf {
    let original = fs::read(checkpoint.join(WEIGHTS)).unwrap();
    let edited = |(name, tensor): (String, TensorView)| {
        let mut values = widened(&tensor);
        edit(&name, &mut values);
        let bytes: Vec<u8> = match tensor.dtype() {
            Dtype::F16 => values.iter().flat_map(|&it| f16::from_f64(it).to_le_bytes()).collect(),
            Dtype::BF16 => values.iter().flat_map(|&it| bf16::from_f64(it).to_le_bytes()).collect(),
            Dtype::F32 => values.iter().flat_map(|&it| (it as f32).to_le_bytes()).collect(),
            other => panic!("tensor {name} holds {other:?}"),
        };
        (name, tensor.dtype(), tensor.shape().to_vec(), bytes)
    };
    let tensors = SafeTensors::deserialize(&original).unwrap().tensors();
    let tensors = Vec::from_iter(tensors.into_iter().map(edited));
    let views = tensors.iter().map(|(name, dtype, shape, bytes)| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    checkpoint_with_file(checkpoint, name, WEIGHTS, &safetensors::serialize(views, &None).unwrap())
}

/// A copy of `checkpoint`, called `name`, with one file replaced.
///
/// The copy is kept, and only files that differ are written, so that it is exported once.
pub fn checkpoint_with_file(checkpoint: &Path, name: &str, file: &str, content: &[u8]) -> PathBuf {
    fn mirror(from: &Path, to: &Path, replaced: &Path, content: &[u8]) {
        if from.is_dir() {
            fs::create_dir_all(to).unwrap();
            for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
                mirror(&from.join(&name), &to.join(&name), replaced, content);
            }
            return;
        }
        let wanted = if from == replaced { content.to_vec() } else { fs::read(from).unwrap() };
        if !fs::read(to).is_ok_and(|found| found == wanted) {
            fs::write(to, wanted).unwrap();
        }
    }
    let copy = store::home().unwrap().join("test-checkpoints").join(name);
    mirror(checkpoint, &copy, &checkpoint.join(file), content);
    copy
}

fn widened(tensor: &TensorView) -> ArrayD<f64> {
    fn each<T: bytemuck::Pod>(bytes: &[u8], widen: impl Fn(T) -> f64) -> Vec<f64> {
        bytes.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).map(widen).collect()
    }
    let bytes = tensor.data();
    let values = match tensor.dtype() {
        Dtype::F64 => each::<f64>(bytes, f64::from),
        Dtype::F32 => each::<f32>(bytes, f64::from),
        Dtype::F16 => each::<f16>(bytes, f64::from),
        Dtype::BF16 => each::<bf16>(bytes, f64::from),
        Dtype::I64 => each::<i64>(bytes, |value| value as f64),
        Dtype::I32 => each::<i32>(bytes, f64::from),
        Dtype::I16 => each::<i16>(bytes, f64::from),
        Dtype::U8 | Dtype::BOOL => each::<u8>(bytes, f64::from),
        other => panic!("no test reads {other:?}"),
    };
    ArrayD::from_shape_vec(tensor.shape(), values).unwrap()
}
