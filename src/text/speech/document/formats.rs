//! Files that look like plain text, and whose codes would be read aloud.

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use crate::error::reject;

/// The times of a cue in SRT, WebVTT or SubViewer.
static CUE_TIMES: LazyLock<Regex> = LazyLock::new(|| {
    let time = "(?:[0-9]+:)?[0-9]+:[0-9]{2}[,.][0-9]{1,3}";
    Regex::new(&format!("^{time}(?: *--> *|,){time}")).expect("the pattern is valid")
});

/// Refuses RTF and subtitles by a text's first `line`, or by the one after a cue's number.
pub(super) fn refuse_others(line: &str) -> Result<()> {
    if line.starts_with(r"{\rtf") {
        reject!(
            InvalidInput,
            "the text is RTF, whose codes would be read aloud; save it as plain text"
        );
    }
    let has_header = line.starts_with("WEBVTT") || line.starts_with("[Script Info]");
    if has_header
        || line.starts_with(char::is_numeric) && line.contains(':') && CUE_TIMES.is_match(line)
    {
        reject!(
            InvalidInput,
            "the text is a subtitle file, whose times would be read aloud; give its words alone"
        );
    }
    Ok(())
}
