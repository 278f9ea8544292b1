//! Waits for the exporter, shows its progress, and turns its failure into an error.

use std::io::{self, BufReader, Read, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use tracing::level_filters::LevelFilter;

use crate::error::reject;

/// The exporter's exit statuses for the failures that it explains in a last line of stderr.
const BAD_CHECKPOINT: i32 = 2;
const NO_DOWNLOAD: i32 = 3;
const EXPLANATION: &[u8] = b"error: ";

/// Runs the exporter and returns its standard output. Its progress shows unless the log is kept
/// to warnings and errors.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| {
        format!("can't run {}; check VOXLET_PYTHON", command.get_program().display())
    })?;
    let progress = child.stderr.take().context("the exporter has no stderr")?;
    let quiet = [LevelFilter::WARN, LevelFilter::ERROR].contains(&LevelFilter::current());
    let mut withheld = Vec::new();
    let (output, explanation) = std::thread::scope(|scope| {
        let relay = scope.spawn(|| {
            if quiet { relay(progress, &mut withheld) } else { relay(progress, io::stderr()) }
        });
        (child.wait_with_output(), relay.join().ok().flatten())
    });
    let output = output.context("waiting for the exporter")?;
    if !output.status.success() && explanation.is_none() {
        let _ = io::stderr().write_all(&withheld);
    }
    match (output.status.code(), explanation) {
        (Some(0), _) => Ok(output.stdout),
        (Some(BAD_CHECKPOINT), Some(message)) => reject!(InvalidInput, "{message}"),
        (Some(NO_DOWNLOAD), Some(message)) => reject!(NotFound, "{message}"),
        (_, Some(message)) => bail!("the exporter failed ({}): {message}", output.status),
        (Some(_), None) => bail!("the exporter failed ({}); its output is above", output.status),
        (None, None) => bail!(
            "the exporter was stopped ({}); if nobody stopped it, memory ran out",
            output.status
        ),
    }
}

/// Copies `from` to `to` as it arrives, except a last line `error: MESSAGE`, which is returned.
fn relay(from: impl Read, mut to: impl Write) -> Option<String> {
    let mut from = BufReader::new(from);
    // `held` is the current line for as long as it may be the explanation.
    let (mut ready, mut held) = (Vec::new(), Vec::new());
    let mut at_line_start = true;
    let mut byte = [0];
    while from.read_exact(&mut byte).is_ok() {
        if held.ends_with(b"\n") {
            ready.append(&mut held);
        }
        let could_explain = at_line_start || !held.is_empty();
        if could_explain && EXPLANATION.get(held.len()).is_none_or(|next| *next == byte[0]) {
            held.push(byte[0]);
        } else {
            ready.append(&mut held);
            ready.push(byte[0]);
        }
        at_line_start = matches!(byte[0], b'\n' | b'\r');
        if from.buffer().is_empty() {
            // The pipe must be drained even when nobody reads our own stderr.
            let _ = to.write_all(&std::mem::take(&mut ready));
        }
    }
    Some(String::from_utf8_lossy(held.strip_prefix(EXPLANATION)?).trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_last_error_line_is_held_back() {
        let cases = [
            ("10%\r20%\nerror: no tensor é\n", "10%\r20%\n", Some("no tensor é")),
            ("10%\rerror: cut", "10%\r", Some("cut")),
            ("error: retrying\nerror: gave up\n", "error: retrying\n", Some("gave up")),
            ("error: retrying\nexported\n", "error: retrying\nexported\n", None),
            ("an error: here\ne\n\n", "an error: here\ne\n\n", None),
        ];
        for (written, shown, explanation) in cases {
            let mut seen = Vec::new();
            assert_eq!(relay(written.as_bytes(), &mut seen).as_deref(), explanation);
            assert_eq!(String::from_utf8(seen).unwrap(), shown);
        }
    }
}
