//! The limits on a body's fields. They are checked before any struct is built, and go by a field's
//! name, so they also hold for a value of the wrong type and for a field that no route reads.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::malformed;
use crate::options::MAX_KEYWORDS;
use crate::server::error::{ApiError, Result};
use crate::server::work::voices::{MAX_REFERENCES, MAX_TRANSCRIPT_CHARS};

/// Recordings, which only `max_upload` bounds.
const FILE_FIELDS: [&str; 4] = ["file", "audio", "audio_sample", "known_speaker_references"];
/// Text to speak, which `max_text` bounds.
const SPOKEN_FIELDS: [&str; 2] = ["input", "text"];
const MAX_OTHER_CHARS: usize = MAX_TRANSCRIPT_CHARS;
const MAX_NAME_BYTES: usize = 256;
/// In a whole body, at any depth.
const MAX_VALUES: usize = 1024;

/// Checks one body.
pub struct FieldLimits {
    max_text: usize,
    values: Cell<usize>,
    /// Why a scan stopped, since serde's own errors hold only text.
    refusal: Cell<Option<ApiError>>,
}

impl FieldLimits {
    pub fn new(max_text: usize) -> Self {
        Self { max_text, values: Cell::new(0), refusal: Cell::new(None) }
    }

    /// Walks a body without keeping any of it.
    pub fn scan<'de>(&self, body: impl Deserializer<'de>) -> Result<()> {
        let scanned = Scan { limits: self, field: "body", top: None }.deserialize(body);
        scanned.map_err(|error| self.refusal.take().unwrap_or_else(|| malformed(error)))
    }

    pub fn count_value(&self) -> Result<()> {
        if self.values.replace(self.values.get() + 1) == MAX_VALUES {
            let cause = format!("the request is over the limit of {MAX_VALUES} values");
            return Err(ApiError::invalid(cause));
        }
        Ok(())
    }

    pub fn check_name(name: &[u8]) -> Result<()> {
        if name.len() > MAX_NAME_BYTES {
            let cause = format!("a field's name is over the limit of {MAX_NAME_BYTES} bytes");
            return Err(ApiError::invalid(cause));
        }
        Ok(())
    }

    pub fn check_text(&self, field: &str, text: &[u8]) -> Result<()> {
        let most = match field {
            _ if FILE_FIELDS.contains(&field) => return Ok(()),
            _ if SPOKEN_FIELDS.contains(&field) => self.max_text,
            _ => MAX_OTHER_CHARS,
        };
        // A character takes at most four bytes, so a huge value is refused without being read.
        if text.len() / 4 > most || String::from_utf8_lossy(text).chars().count() > most {
            return Err(over_limit(field, most, "characters"));
        }
        Ok(())
    }

    pub fn check_items(field: &str, count: usize) -> Result<()> {
        let most = if field == "references" { MAX_REFERENCES } else { MAX_KEYWORDS };
        if count > most { Err(over_limit(field, most, "items")) } else { Ok(()) }
    }
}

fn over_limit(field: &str, most: usize, unit: &str) -> ApiError {
    ApiError::invalid(format!("`{field}` is over the limit of {most} {unit}")).param(field)
}

/// Visits one value. A list's items have the list's name.
#[derive(Clone, Copy)]
struct Scan<'a> {
    limits: &'a FieldLimits,
    field: &'a str,
    /// The body's own field that holds this value.
    top: Option<&'a str>,
}

impl Scan<'_> {
    fn require<E: Error>(self, checked: Result<()>) -> Result<(), E> {
        checked.map_err(|refusal| {
            self.limits.refusal.set(Some(self.top.into_iter().fold(refusal, ApiError::param)));
            E::custom("over a limit")
        })
    }
}

impl<'de> DeserializeSeed<'de> for Scan<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        self.require::<D::Error>(self.limits.count_value())?;
        value.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E: Error>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Scan<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.visit_bytes(text.as_bytes())
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<(), E> {
        self.require(self.limits.check_text(self.field, bytes))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut count = 0;
        while items.next_element_seed(self)?.is_some() {
            count += 1;
            self.require::<A::Error>(FieldLimits::check_items(self.field, count))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(field) = entries.next_key_seed(FieldName(self))? {
            let top = self.top.or(Some(&field));
            entries.next_value_seed(Scan { limits: self.limits, field: &field, top })?;
        }
        Ok(())
    }
}

/// Visits a key of the map that the scan is at.
struct FieldName<'a>(Scan<'a>);

impl<'de> DeserializeSeed<'de> for FieldName<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<String, D::Error> {
        key.deserialize_any(self)
    }
}

impl Visitor<'_> for FieldName<'_> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<String, E> {
        self.visit_bytes(name.as_bytes())
    }

    fn visit_bytes<E: Error>(self, name: &[u8]) -> Result<String, E> {
        self.0.require::<E>(FieldLimits::check_name(name))?;
        Ok(String::from_utf8_lossy(name).into_owned())
    }
}
