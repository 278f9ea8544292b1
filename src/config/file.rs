//! Reads a YAML config file, with errors that give the line.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::IgnoredAny;

use super::{Config, section};
use crate::error::reject;
use crate::text::Encoding;

/// The parser's time grows with the file's size times its nesting, so both are limited.
const MAX_BYTES: u64 = 64 << 10;
const MAX_BRACKETS: usize = 500;

pub fn read(path: &Path) -> Result<Config> {
    let file = path.display();
    let mut bytes = Vec::new();
    match File::open(path).and_then(|open| open.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            reject!(NotFound, "the config file {file} does not exist")
        }
        Err(error) => reject!(InvalidInput, "can't read the config file {file}: {error}"),
        Ok(size) if size as u64 > MAX_BYTES => {
            reject!(InvalidInput, "the config file {file} is over {} KiB", MAX_BYTES >> 10)
        }
        Ok(_) => {}
    }
    let text = Encoding::default().decode(&bytes).with_context(|| file.to_string())?;
    // No-break spaces come with text that was copied from a web page.
    let text = text.replace('\u{a0}', " ");
    if text.matches(['[', '{']).count() > MAX_BRACKETS {
        reject!(InvalidInput, "the config file {file} opens more than {MAX_BRACKETS} brackets");
    }
    if text.trim().is_empty() {
        tracing::warn!("the config file {file} is empty, so it sets nothing");
    }
    // Syntax goes first: the parser would otherwise report what it made of a broken line.
    let syntax = serde_yaml::from_str::<IgnoredAny>(&text);
    let is_yaml = syntax.is_ok();
    let error = match syntax.and_then(|_| section::read(serde_yaml::Deserializer::from_str(&text)))
    {
        Ok(config) => return Ok(config),
        Err(error) => error,
    };
    let Some(at) = error.location() else { reject!(InvalidInput, "{file}: {error}") };
    let place = format!(" at line {} column {}", at.line(), at.column());
    let cause = error.to_string().replace(&place, "");
    let message = match text.lines().nth(at.line() - 1).unwrap_or_default() {
        _ if is_yaml => &cause,
        line if line.trim_start_matches(' ').starts_with('\t') => {
            "this line is indented with a tab; YAML needs spaces"
        }
        line if line.starts_with("```") => "this line is a Markdown code fence; remove it",
        _ => &format!("not valid YAML: {cause}"),
    };
    reject!(InvalidInput, "{file}, line {}: {message}", at.line())
}
