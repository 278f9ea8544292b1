//! What was said in a recording, as read-only objects.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyType};
use serde::Serialize;
use voxlet::SubtitleFormat;

use crate::error::other;

/// Defines a class that wraps a value of the library, with a property for each listed field.
macro_rules! record {
    (
        $(#[$doc:meta])* $name:ident($inner:ty) {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        }
        $($methods:tt)*
    ) => {
        $(#[$doc])*
        #[pyclass(module = "voxlet", frozen)]
        pub struct $name(pub $inner);

        #[pymethods]
        impl $name {
            $($(#[$field_doc])* #[getter] fn $field(&self) -> $type { self.0.$field.clone() })*

            /// As the command's JSON has it.
            fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
                as_dict(py, &self.0)
            }

            fn __eq__(&self, other: &Self) -> PyResult<bool> {
                Ok(packed(&self.0)? == packed(&other.0)?)
            }

            fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Pickled<'py>> {
                pickled(py.get_type::<Self>(), &self.0)
            }

            #[staticmethod]
            fn _unpickle(bytes: &[u8]) -> PyResult<Self> {
                rmp_serde::from_slice(bytes).map(Self).map_err(other)
            }

            $($methods)*
        }
    };
}

record! {
    /// One word, and the seconds at which it starts and ends.
    Word(voxlet::Word) {
        start: f64,
        end: f64,
        /// With its punctuation, and no space around it.
        text: String,
        probability: f32,
        speaker: Option<String>,
    }

    fn __repr__(&self) -> String {
        span("Word", self.0.start, self.0.end, &self.0.text)
    }
}

record! {
    /// A phrase or a sentence, and the seconds at which it starts and ends.
    Segment(voxlet::Segment) {
        start: f64,
        end: f64,
        text: String,
        /// A known speaker's name, or "A", "B" and so on, if speakers were told apart.
        speaker: Option<String>,
        language: Option<String>,
        tokens: Vec<u32>,
        temperature: f32,
        /// Below -1 the text is doubtful.
        avg_logprob: f32,
        /// Above 2.4 the text repeats itself.
        compression_ratio: f32,
        no_speech_prob: f32,
    }

    /// Empty unless `word_timestamps` was set.
    #[getter]
    fn words(&self) -> Vec<Word> {
        self.0.words.iter().cloned().map(Word).collect()
    }

    fn __repr__(&self) -> String {
        span("Segment", self.0.start, self.0.end, &self.0.text)
    }
}

record! {
    /// The seconds between which one person speaks. Turns may overlap.
    SpeakerTurn(voxlet::SpeakerTurn) {
        start: f64,
        end: f64,
        speaker: String,
    }

    fn __repr__(&self) -> String {
        let voxlet::SpeakerTurn { start, end, speaker, .. } = &self.0;
        format!("SpeakerTurn(start={start:.2}, end={end:.2}, speaker={speaker:?})")
    }
}

record! {
    /// Something that a result lacks, or that was left out of its input.
    ResultWarning(voxlet::Warning) {
        message: String,
    }

    /// What a program can act on, such as "damaged_audio".
    #[getter]
    fn kind<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.to_dict(py)?.get_item("kind")
    }

    fn __str__(&self) -> &str {
        &self.0.message
    }

    fn __repr__(&self) -> String {
        format!("ResultWarning({:?})", self.0.message)
    }
}

/// Everything that was said in a recording.
#[pyclass(module = "voxlet", frozen)]
pub struct Transcript {
    whole: voxlet::Transcript,
    /// Made once, so that indexing in a loop doesn't copy them all each time.
    #[pyo3(get)]
    segments: Py<PyList>,
}

impl Transcript {
    pub fn new(py: Python<'_>, whole: voxlet::Transcript) -> PyResult<Self> {
        let segments = PyList::new(py, whole.segments.iter().cloned().map(Segment))?.unbind();
        Ok(Self { whole, segments })
    }
}

#[pymethods]
impl Transcript {
    /// With speakers, each turn is a line such as "A: Hello."
    #[getter]
    fn text(&self) -> &str {
        &self.whole.text
    }

    /// The code of the language that most of the text is in, if it is known.
    #[getter]
    fn language(&self) -> Option<&str> {
        self.whole.language.as_deref()
    }

    /// The recording's length in seconds.
    #[getter]
    fn duration(&self) -> f64 {
        self.whole.duration
    }

    /// Whether some speech may be missing because a limit was reached.
    #[getter]
    fn cut_short(&self) -> bool {
        self.whole.cut_short
    }

    /// What the text lacks, and why.
    #[getter]
    fn warnings(&self) -> Vec<ResultWarning> {
        warnings(self.whole.warnings.clone())
    }

    /// Who spoke when, with `diarize`.
    #[getter]
    fn speaker_turns(&self) -> Vec<SpeakerTurn> {
        self.whole.speaker_turns.iter().cloned().map(SpeakerTurn).collect()
    }

    /// The speakers' turns in RTTM, under the recording's name.
    fn rttm(&self, recording: &str) -> String {
        self.whole.rttm(recording)
    }

    /// SubRip subtitles. Their cues are best timed with `word_timestamps`.
    fn srt(&self) -> String {
        self.whole.subtitles(SubtitleFormat::Srt)
    }

    /// WebVTT subtitles. Their cues are best timed with `word_timestamps`.
    fn vtt(&self) -> String {
        self.whole.subtitles(SubtitleFormat::Vtt)
    }

    /// As the command's JSON has it.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        as_dict(py, &self.whole)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Pickled<'py>> {
        pickled(py.get_type::<Self>(), &self.whole)
    }

    #[staticmethod]
    fn _unpickle(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        Self::new(py, rmp_serde::from_slice(bytes).map_err(other)?)
    }

    fn __eq__(&self, other: &Self) -> PyResult<bool> {
        Ok(packed(&self.whole)? == packed(&other.whole)?)
    }

    fn __str__(&self) -> &str {
        self.text()
    }

    fn __repr__(&self) -> String {
        span("Transcript", 0.0, self.whole.duration, &self.whole.text)
    }
}

pub fn warnings(all: Vec<voxlet::Warning>) -> Vec<ResultWarning> {
    all.into_iter().map(ResultWarning).collect()
}

pub fn as_dict<'py>(py: Python<'py>, value: &impl Serialize) -> PyResult<Bound<'py, PyAny>> {
    py.import("json")?.call_method1("loads", (serde_json::to_string(value).map_err(other)?,))
}

/// The `repr` of a text that has times.
pub fn span(class: &str, start: f64, end: f64, text: &str) -> String {
    format!("{class}(start={start:.2}, end={end:.2}, text={text:?})")
}

/// A function and its arguments, as `__reduce__` returns them.
type Pickled<'py> = (Bound<'py, PyAny>, (Vec<u8>,));

fn pickled<'py>(class: Bound<'py, PyType>, value: &impl Serialize) -> PyResult<Pickled<'py>> {
    Ok((class.getattr("_unpickle")?, (packed(value)?,)))
}

/// All that Python can see of a value.
fn packed(value: &impl Serialize) -> PyResult<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(other)
}
