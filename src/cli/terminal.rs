//! Results go to standard output. Messages and progress bars share standard error.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::hints::with_flags;

/// Draws only on a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(clap::Args)]
pub struct Verbosity {
    /// Also print details, ONNX Runtime's messages among them
    #[arg(short, long, global = true, conflicts_with = "quiet")]
    pub verbose: bool,
    /// Print only warnings and errors beside the results
    #[arg(short, long, global = true)]
    quiet: bool,
}

pub fn start_log(&Verbosity { verbose, quiet }: &Verbosity, as_json: bool) {
    let level = match (verbose, quiet) {
        (true, _) => Level::DEBUG,
        (_, true) => Level::WARN,
        _ => Level::INFO,
    };
    if quiet {
        BARS.set_draw_target(ProgressDrawTarget::hidden());
    }
    let lines = tracing_subscriber::fmt::layer().with_writer(|| LogWriter);
    let lines = if as_json {
        lines.json().flatten_event(true).with_target(false).with_span_list(false).boxed()
    } else {
        lines.event_format(PlainFormat).boxed()
    };
    let ours = Targets::new().with_target("voxlet", level);
    let _ = tracing_subscriber::registry().with(lines.with_filter(ours)).try_init();
}

/// A bar that disappears when it is dropped; `template` is in `indicatif`'s syntax.
pub fn progress_bar(length: Option<u64>, template: &str) -> Result<ProgressBar> {
    let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden());
    Ok(BARS.add(bar.with_style(ProgressStyle::with_template(template)?)))
}

/// Writes a result at once. Unlike `print!`, a closed pipe is an error and not a panic.
pub fn print(text: impl Display) -> Result<()> {
    let mut out = io::stdout().lock();
    Ok(BARS.suspend(|| write!(out, "{text}").and_then(|()| out.flush()))?)
}

pub fn print_line(text: impl Display) -> Result<()> {
    print(format_args!("{text}\n"))
}

/// Prints a report as one line of JSON, or else as text.
pub fn print_report(report: &(impl Display + Serialize), as_json: bool) -> Result<()> {
    if as_json { print_line(serde_json::to_string(report)?) } else { print_line(report) }
}

/// A file's name for a message.
pub fn shown(path: &Path) -> String {
    one_line(path.display())
}

/// Escapes line ends and other control characters, as in `\n`.
pub fn one_line(text: impl Display) -> String {
    let mut line = String::new();
    for c in text.to_string().chars() {
        if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

/// Indents all lines but the first, so that no part of a message can pass for another message.
fn indented(message: &str) -> String {
    let mut lines = message.split('\n').map(one_line);
    let first = lines.next().unwrap_or_default();
    lines.fold(first, |all, line| all + "\n  " + line.strip_prefix("  ").unwrap_or(&line))
}

/// Formats a log event as its message alone. A warning or an error starts with `warning:` or
/// `error:`, and gets the flag of each setting that it names. A message that is logged in a
/// request's span gets the request's id.
struct PlainFormat;

impl<S, N> FormatEvent<S, N> for PlainFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        if event.metadata().fields().field("request_id").is_none()
            && let Some(span) = context.parent_span()
            && let Some(fields) = span.extensions().get::<FormattedFields<N>>()
        {
            message = format!("{message} {fields}");
        }
        let message = indented(&message);
        match *event.metadata().level() {
            Level::ERROR => writeln!(line, "error: {}", with_flags(&message)),
            Level::WARN => writeln!(line, "warning: {}", with_flags(&message)),
            _ => writeln!(line, "{message}"),
        }
    }
}

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A closed standard error must not stop the command, so the result is ignored.
        let _ = BARS.suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_starts_no_line() {
        let name = "a\nerror: b\r\x1b[2K.wav";
        assert_eq!(shown(Path::new(name)), r"a\nerror: b\r\u{1b}[2K.wav");
        assert_eq!(indented(name), "a\n  error: b\\r\\u{1b}[2K.wav");
        assert_eq!(indented("run:\n  voxlet export"), "run:\n  voxlet export");
    }
}
