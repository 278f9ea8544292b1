//! The `deserialize_with` functions of the settings.
//!
//! Every value is parsed from its text, so YAML, variables and flags spell it alike. Parsing
//! happens inside a visitor, because only an error raised there gets its line from `serde_yaml`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{ByteSize, Provider, parse};

/// Parses a value that is not empty.
pub struct Scalar<F>(pub F);

impl<'de, T, F: FnOnce(&str) -> Result<T>> DeserializeSeed<'de> for Scalar<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        // Asking for a string keeps a number as it was written, such as a folder named `1.10`.
        deserializer.deserialize_str(self)
    }
}

impl<'de, T, F: FnOnce(&str) -> Result<T>> Visitor<'de> for Scalar<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        present(text).and_then(self.0).map_err(E::custom)
    }

    fn visit_unit<E: de::Error>(self) -> Result<T, E> {
        self.visit_str("")
    }

    /// Only [`list`] asks for a sequence.
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
        let items: Vec<String> =
            de::Deserialize::deserialize(de::value::SeqAccessDeserializer::new(items))?;
        self.visit_str(&items.join(","))
    }
}

pub fn scalar<'de, D: Deserializer<'de>, T>(
    d: D,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T, D::Error> {
    Scalar(parse).deserialize(d)
}

fn present(text: &str) -> Result<&str> {
    ensure!(!text.trim().is_empty(), "the value is missing; give one, or leave the setting out");
    Ok(text.trim())
}

/// `None` for `auto` or YAML's null, which let a later source undo an earlier one.
pub fn or_auto<T>(text: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let is_auto = matches!(parse::keyword(text).as_str(), "auto" | "null" | "~");
    (!is_auto).then(|| parse(text)).transpose()
}

fn at_least(text: &str, least: usize) -> Result<usize> {
    match text.parse() {
        Ok(count) if count >= least => Ok(count),
        _ => bail!("`{text}` is not a whole number of {least} or more"),
    }
}

pub fn count<'de, D: Deserializer<'de>, const LEAST: usize>(d: D) -> Result<usize, D::Error> {
    scalar(d, |text| at_least(text, LEAST))
}

pub fn count_or_auto<'de, D: Deserializer<'de>, const LEAST: usize>(
    d: D,
) -> Result<Option<usize>, D::Error> {
    scalar(d, |text| or_auto(text, |text| at_least(text, LEAST)))
}

pub fn bytes<'de, D: Deserializer<'de>>(d: D) -> Result<u64, D::Error> {
    scalar(d, |text| Ok(text.parse::<ByteSize>()?.0))
}

pub fn bytes_or_auto<'de, D: Deserializer<'de>>(d: D) -> Result<Option<u64>, D::Error> {
    scalar(d, |text| or_auto(text, |text| Ok(text.parse::<ByteSize>()?.0)))
}

pub fn text_or_auto<'de, D: Deserializer<'de>, T: From<String>>(
    d: D,
) -> Result<Option<T>, D::Error> {
    scalar(d, |text| or_auto(text, |text| Ok(text.to_owned().into())))
}

pub fn switch<'de, D: Deserializer<'de>>(d: D) -> Result<bool, D::Error> {
    scalar(d, parse::switch)
}

/// Other runtimes write `device: cuda`, so the error says where that goes.
pub fn gpu_index<'de, D: Deserializer<'de>>(d: D) -> Result<u32, D::Error> {
    scalar(d, |text| match text.parse() {
        Ok(index) => Ok(index),
        _ => {
            bail!("`{text}` is not a GPU's number, such as 0; cpu or cuda is chosen by `provider`")
        }
    })
}

/// A YAML list, or items separated by commas.
pub fn list<'de, D: Deserializer<'de>, T: FromStr<Err: Into<anyhow::Error>>>(
    d: D,
) -> Result<Vec<T>, D::Error> {
    list_of(d, |item| item.parse().map_err(Into::into))
}

pub fn list_of<'de, D: Deserializer<'de>, T>(
    d: D,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Vec<T>, D::Error> {
    d.deserialize_any(Scalar(|text: &str| {
        text.split(',').map(|item| parse(present(item)?)).collect()
    }))
}

/// `name: value` lines, or `name=value,name=value`.
pub fn map<'de, D: Deserializer<'de>>(d: D) -> Result<BTreeMap<String, String>, D::Error> {
    d.deserialize_any(Entries(|name, value| Ok((name.to_owned(), value.to_owned()))))
}

pub fn placement<'de, D: Deserializer<'de>>(d: D) -> Result<BTreeMap<String, Provider>, D::Error> {
    d.deserialize_any(Entries(|graph, provider| Ok((parse::keyword(graph), provider.parse()?))))
}

/// Parses each entry of a mapping from its name and value.
struct Entries<T>(fn(&str, &str) -> Result<(String, T)>);

impl<T> Entries<T> {
    fn entry(&self, name: &str, value: &str) -> Result<(String, T)> {
        ensure!(!name.contains('\0') && !value.contains('\0'), "an entry holds a NUL character");
        self.0(present(name)?, present(value)?)
    }

    /// A value may hold commas, unless `=` follows one.
    fn split(&self, text: &str) -> Result<BTreeMap<String, T>> {
        let mut entries: Vec<(&str, String)> = Vec::new();
        for piece in text.split(',') {
            match (piece.split_once('='), entries.last_mut()) {
                (Some((name, value)), _) => entries.push((name, value.to_owned())),
                (None, Some((_, value))) => value.extend([",", piece]),
                (None, None) => bail!("`{piece}` is not of the form NAME=VALUE"),
            }
        }
        entries.iter().map(|(name, value)| self.entry(name, value)).collect()
    }
}

impl<'de, T> Visitor<'de> for Entries<T> {
    type Value = BTreeMap<String, T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`name: value` lines")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let entries = present(text).and_then(|text| or_auto(text, |text| self.split(text)));
        entries.map(Option::unwrap_or_default).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = BTreeMap::new();
        while let Some(name) = map.next_key::<String>()? {
            map.next_value_seed(Scalar(|value: &str| {
                let (name, value) = self.entry(&name, value)?;
                ensure!(!entries.contains_key(&name), "`{name}` is set twice; remove one");
                Ok(entries.insert(name, value))
            }))?;
        }
        Ok(entries)
    }
}
