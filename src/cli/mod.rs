//! The command line: a file for each command, which parses, calls the library and prints.

mod bench;
mod build;
mod doctor;
mod export;
mod hints;
mod inputs;
mod models;
mod output_file;
mod plan;
mod random;
#[cfg(feature = "server")]
mod serve;
mod settings;
mod speak;
mod terminal;
mod transcribe;
mod voices;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::terminal::Verbosity;
pub use self::transcribe::cluster::{Coordinator, Worker};
use crate::engine::Engine;

const DEFAULT_RECOGNISER: &str = "whisper-base";
const DEFAULT_SPEAKER: &str = "piper-ljspeech";

static LEFT_OPEN: OnceLock<Engine> = OnceLock::new();

#[derive(Parser)]
#[command(version, about, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    verbosity: Verbosity,
}

#[derive(Subcommand)]
enum Command {
    /// Turn recordings into text
    Transcribe(transcribe::Args),
    /// Turn text into speech
    Speak(speak::Args),
    /// Serve models over HTTP, with OpenAI's, Fish Speech's and GPA's routes
    #[cfg(feature = "server")]
    Serve(serve::Args),
    /// Convert a checkpoint into a bundle that runs without Python
    Export(export::Args),
    /// Build TensorRT's engines now, so that no later start has to
    Build(build::Args),
    /// Show how a model would run and the memory that it would take
    Plan(plan::Args),
    /// Show what this machine can run, or with --check test a model on it
    Doctor(doctor::Args),
    /// Measure a model's speed and memory
    Bench(bench::Args),
    /// Store, list and remove voices for cloning
    #[command(subcommand)]
    Voices(voices::VoicesCommand),
    /// List and remove models
    #[command(subcommand)]
    Models(models::ModelsCommand),
    /// Write a checkpoint with random weights, to try a GPU without a download
    Random(random::Args),
    /// Print a script that completes voxlet's commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    run(std::env::args_os().skip(1).collect()).into()
}

/// Runs the command with these arguments, and gives its exit status.
pub fn run(arguments: Vec<OsString>) -> u8 {
    crate::runtime::set_process_environment();
    let Cli { command, verbosity } = Cli::parse_from(with_name("voxlet", arguments));
    let as_json = match &command {
        #[cfg(feature = "server")]
        Command::Serve(args) => args.logs_json(),
        _ => false,
    };
    terminal::start_log(&verbosity, as_json);
    let status = command.run().map_or_else(report, |()| 0);
    if LEFT_OPEN.get().is_some() {
        let _ = io::stdout().flush();
        crate::runtime::exit_at_once(status);
    }
    status
}

/// For a command's only model. On a GPU it is never closed, since that frees its weights one by one,
/// and the end of the process frees them all at once.
fn leave_open(engine: &Engine) {
    if engine.plan().provider.is_gpu() {
        LEFT_OPEN.get_or_init(|| engine.clone());
    }
}

/// Prints the error that ends a command, and gives its exit status.
pub fn report(error: impl Into<crate::Error>) -> u8 {
    let error = error.into().into_inner();
    // The reader has all that it wants, as with `| head`.
    if is_broken_pipe(&error) {
        return 0;
    }
    tracing::error!("{error:#}");
    1
}

fn with_name(name: &str, arguments: Vec<OsString>) -> impl Iterator<Item = OsString> {
    std::iter::once(name.into()).chain(arguments)
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Transcribe(args) => args.run(),
            Self::Speak(args) => args.run(),
            #[cfg(feature = "server")]
            Self::Serve(args) => args.run(),
            Self::Export(args) => args.run(),
            Self::Build(args) => args.run(),
            Self::Plan(args) => args.run(),
            Self::Doctor(args) => args.run(),
            Self::Bench(args) => args.run(),
            Self::Voices(command) => command.run(),
            Self::Models(command) => command.run(),
            Self::Random(args) => args.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "voxlet", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
        }
    }
}

/// `-` stands for standard input or output.
fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
