//! A form's fields, which are all text or files, as the types that a struct asks for.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::body::Bytes;
use axum::extract::{FromRequest, Multipart, Request};
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Error as _, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::limits::FieldLimits;
use super::malformed;
use crate::config::parse;
use crate::server::error::Result;

/// `name[]` is the same as `name`, and a file's own name is the field `name_filename`.
pub struct FormData {
    fields: BTreeMap<String, Field>,
    limits: FieldLimits,
}

/// All the values that were sent under one name. A field that takes one value takes the last.
#[derive(Default)]
struct Field(Vec<FieldValue>);

enum FieldValue {
    Text(String),
    File(Bytes),
}

impl FormData {
    pub async fn from_multipart(request: Request, limits: FieldLimits) -> Result<Self> {
        let mut parts = Multipart::from_request(request, &()).await.map_err(malformed)?;
        let mut form = Self { fields: BTreeMap::new(), limits };
        while let Some(part) = parts.next_field().await.map_err(malformed)? {
            form.limits.count_value()?;
            let name = part.name().unwrap_or_default().to_owned();
            let filename = part.file_name().map(str::to_owned);
            let bytes = part.bytes().await.map_err(malformed)?;
            let values = form.values_for(&name, &bytes)?;
            values.push(match str::from_utf8(&bytes) {
                Ok(text) if filename.is_none() => FieldValue::Text(text.to_owned()),
                _ => FieldValue::File(bytes),
            });
            if let Some(filename) = filename {
                let values = form.values_for(&format!("{name}_filename"), filename.as_bytes())?;
                values.push(FieldValue::Text(filename));
            }
        }
        Ok(form)
    }

    pub fn from_urlencoded(bytes: &[u8], limits: FieldLimits) -> Result<Self> {
        let mut form = Self { fields: BTreeMap::new(), limits };
        // A pair at a time, so that the bound on values also bounds memory.
        for pair in bytes.split(|byte| *byte == b'&') {
            form.limits.count_value()?;
            // The parser would put U+FFFD in place of a bad byte.
            percent_encoding::percent_decode(pair).decode_utf8().map_err(malformed)?;
            let decoded: Vec<(String, String)> =
                serde_urlencoded::from_bytes(pair).map_err(malformed)?;
            for (name, text) in decoded {
                form.values_for(&name, text.as_bytes())?.push(FieldValue::Text(text));
            }
        }
        Ok(form)
    }

    pub fn into_deserializer(self) -> impl Deserializer<'static> {
        MapDeserializer::<_, Error>::new(self.fields.into_iter())
    }

    /// The list that `value` is to join, if that keeps within the limits.
    fn values_for(&mut self, name: &str, value: &[u8]) -> Result<&mut Vec<FieldValue>> {
        FieldLimits::check_name(name.as_bytes())?;
        let name = name.trim_end_matches("[]");
        self.limits.check_text(name, value)?;
        let Field(values) = self.fields.entry(name.to_owned()).or_default();
        FieldLimits::check_items(name, values.len() + 1)?;
        Ok(values)
    }
}

impl Field {
    fn text(&self) -> Result<&str, Error> {
        match self.0.last() {
            Some(FieldValue::Text(text)) => Ok(text),
            _ => Err(Error::custom("expected text, and not a file")),
        }
    }

    fn number<T: FromStr>(&self) -> Result<T, Error> {
        let text = self.text()?;
        text.trim()
            .parse()
            .map_err(|_| Error::custom(format_args!("{text:?} is not a valid number")))
    }
}

impl IntoDeserializer<'_, Error> for Field {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! deserialize_numbers {
    ($($method:ident => $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.number()?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Field {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        match self.0.pop() {
            Some(FieldValue::Text(text)) => visitor.visit_string(text),
            Some(FieldValue::File(bytes)) => visitor.visit_bytes(&bytes),
            None => visitor.visit_none(),
        }
    }

    /// A browser sends an input that was left blank as empty text.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.text() == Ok("") { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(parse::switch(self.text()?).map_err(Error::custom)?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(self.0.into_iter().map(|value| Self(vec![value]))))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.text()?.into_deserializer())
    }

    deserialize_numbers! {
        deserialize_u32 => visit_u32, deserialize_u64 => visit_u64, deserialize_i64 => visit_i64,
        deserialize_f32 => visit_f32, deserialize_f64 => visit_f64
    }

    forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct map struct identifier ignored_any
    }
}
