//! The models that voxlet knows by name, embedded from `models/*.yaml`.

use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use serde::Deserialize;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/models");

/// One known model.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CatalogEntry {
    /// The stem of its file.
    #[serde(skip)]
    pub name: &'static str,
    /// Its Hugging Face id.
    pub source: String,
    /// The commit that is fetched, so that every machine gets the same weights.
    pub revision: Option<String>,
    pub family: String,
    pub description: String,
    pub licence: String,
    /// Restrictions that a user must be told of before the download.
    pub notice: Option<String>,
    /// Where else to look, if the download fails.
    pub if_missing: Option<String>,
}

/// Every known model, in order of name.
pub fn entries() -> &'static [CatalogEntry] {
    static ENTRIES: LazyLock<Vec<CatalogEntry>> = LazyLock::new(|| {
        let parse = |file: &'static include_dir::File| {
            let name = file.path().to_str()?.strip_suffix(".yaml")?;
            let entry = serde_yaml::from_slice(file.contents()).expect("a valid catalog file");
            Some(CatalogEntry { name, ..entry })
        };
        let mut entries: Vec<_> = FILES.files().filter_map(parse).collect();
        entries.sort_by_key(|entry| entry.name);
        entries
    });
    &ENTRIES
}

/// The model with this name or Hugging Face id, in any case.
pub fn find(name: &str) -> Option<&'static CatalogEntry> {
    entries().iter().find(|entry| {
        entry.name.eq_ignore_ascii_case(name) || entry.source.eq_ignore_ascii_case(name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_is_a_whole_commit() {
        for revision in entries().iter().flat_map(|entry| &entry.revision) {
            assert!(revision.len() == 40 && revision.chars().all(|c| c.is_ascii_hexdigit()));
        }
    }

    #[test]
    fn restricted_models_carry_a_notice_under_either_name() {
        for name in ["s2-pro", "fishaudio/s2-pro", "gpa-v1.5", "autoark-ai/gpa-v1.5"] {
            let notice = find(name).unwrap().notice.as_deref().unwrap();
            assert!(notice.contains("non-commercial"), "{name}");
        }
        assert_eq!(find("whisper-base.en").unwrap().source, "openai/whisper-base.en");
    }
}
