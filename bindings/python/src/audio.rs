//! Audio from Python: a path, bytes, a file object or an array.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use numpy::{Element, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyMemoryView, PyString};
use voxlet::{Audio, RawFormat};

use crate::error::{InvalidInputError, exception};
use crate::keywords::Keywords;

/// An array with more columns than this has its axes the wrong way round.
const MAX_CHANNELS: usize = 64;

pub enum Source {
    File(PathBuf),
    Bytes(Arc<[u8]>),
    Samples(Samples, u32),
}

impl Source {
    /// A file object is read to its end now, so that it may be closed once the call returns.
    pub fn new(audio: &Bound<'_, PyAny>, sample_rate: Option<u32>) -> PyResult<Self> {
        if audio.is_instance_of::<PyString>() || audio.hasattr("__fspath__")? {
            return Ok(Self::File(audio.extract()?));
        }
        let contents = if audio.hasattr("read")? { &audio.call_method0("read")? } else { audio };
        if let Some(bytes) = bytes_of(contents)? {
            return Ok(Self::Bytes(bytes.as_bytes().into()));
        } else if contents.is_instance_of::<PyString>() {
            return Err(PyTypeError::new_err("the file gives text; open it with \"rb\""));
        }
        let samples = Samples::new(contents)?;
        match sample_rate {
            Some(rate) => Ok(Self::Samples(samples, rate)),
            None => Err(InvalidInputError::new_err("an array needs its `sample_rate`")),
        }
    }
}

impl From<Source> for Audio {
    fn from(source: Source) -> Self {
        match source {
            Source::File(path) => Self::file(path),
            Source::Bytes(bytes) => Self::bytes(bytes),
            Source::Samples(it, rate) => Self::interleaved(it.values, it.channels.get(), rate),
        }
    }
}

fn bytes_of<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let is_bytes = value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyByteArray>()
        || value.is_instance_of::<PyMemoryView>();
    let convert = || Ok(value.py().get_type::<PyBytes>().call1((value,))?.cast_into()?);
    is_bytes.then(convert).transpose()
}

/// How a call's recordings are read.
pub struct Reading {
    pub sample_rate: Option<u32>,
    raw: Option<RawFormat>,
    track: Option<usize>,
    channel: Option<usize>,
}

impl Reading {
    pub fn new(given: &mut Keywords<'_>) -> PyResult<Self> {
        let raw = given.get::<String>("raw")?.map(|format| format.parse().map_err(exception));
        Ok(Self {
            sample_rate: given.get("sample_rate")?,
            raw: raw.transpose()?,
            track: given.get("track")?,
            channel: given.get("channel")?,
        })
    }

    pub fn audio(&self, audio: &Bound<'_, PyAny>) -> PyResult<Audio> {
        let audio = Audio::from(Source::new(audio, self.sample_rate)?);
        let audio = self.raw.into_iter().fold(audio, Audio::raw);
        let audio = self.track.into_iter().fold(audio, Audio::track);
        Ok(self.channel.into_iter().fold(audio, Audio::channel))
    }
}

/// A copy of an array, so that its owner may change it while the GIL is released.
pub struct Samples {
    /// Interleaved, from -1 to 1.
    values: Vec<f32>,
    channels: NonZero<usize>,
}

impl Samples {
    /// Takes whatever `numpy.asarray` does. Integers have the full scale that they have in a WAV.
    pub fn new(audio: &Bound<'_, PyAny>) -> PyResult<Self> {
        let array = audio.py().import("numpy")?.call_method1("asarray", (audio,))?;
        let channels = match *array.cast::<PyUntypedArray>()?.shape() {
            [_] => NonZero::<usize>::MIN,
            [_, columns @ ..=MAX_CHANNELS] if let Some(channels) = NonZero::new(columns) => {
                channels
            }
            [] => {
                let kind = audio.get_type().name()?;
                return Err(PyTypeError::new_err(format!(
                    "a value of type {kind} can't be audio here"
                )));
            }
            ref shape => {
                return Err(InvalidInputError::new_err(format!(
                    "the array's shape is {shape:?}, and must be [samples] or [samples, channels]; \
                     transpose one that has its channels first"
                )));
            }
        };
        let values = match array.getattr("dtype")?.getattr("name")?.to_string().as_str() {
            "float16" | "float32" => converted(&array, |it: f32| it),
            "float64" => converted(&array, |it: f64| it as f32),
            "int8" => converted(&array, |it: i8| f32::from(it) / 128.0),
            "uint8" => converted(&array, |it: u8| f32::from(it) / 128.0 - 1.0),
            "int16" => converted(&array, |it: i16| f32::from(it) / 32_768.0),
            "int32" => converted(&array, |it: i32| it as f32 / 2_147_483_648.0),
            other => Err(InvalidInputError::new_err(format!(
                "samples of {other} have no known full scale; give floats from -1 to 1, or int16, \
                 int32, int8 or uint8"
            ))),
        }?;
        Ok(Self { values, channels })
    }

    pub fn mono(self) -> Vec<f32> {
        voxlet::mix_to_mono(self.values, self.channels)
    }
}

fn converted<T: Element + Copy>(
    array: &Bound<'_, PyAny>,
    convert: impl Fn(T) -> f32,
) -> PyResult<Vec<f32>> {
    // NumPy copies only an array that is strided, unaligned or in the other byte order.
    let (py, flags) = (array.py(), ["C_CONTIGUOUS", "ALIGNED"]);
    let array = py.import("numpy")?.call_method1("require", (array, T::get_dtype(py), flags))?;
    let array = array.cast::<PyArrayDyn<T>>()?.try_readonly()?;
    Ok(array.as_slice()?.iter().copied().map(convert).collect())
}
