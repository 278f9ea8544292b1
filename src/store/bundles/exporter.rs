//! Runs the Python exporter that is embedded in the binary.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use include_dir::{Dir, DirEntry, include_dir};
use tracing::level_filters::LevelFilter;

use super::hub;
use crate::error::reject;
use crate::store::install::python;
use crate::store::install::python::Python;
use crate::store::{disk, home, path_variable};

static PACKAGE: Dir = include_dir!("$OUT_DIR/voxlet_export");
const LAUNCHER: &str = include_str!("launch.py");
const REQUIREMENTS: &str = include_str!("../../../export/requirements.txt");
/// The folder of voxlet's home that holds each version's code.
const UNPACKED: &str = "exporter";

/// The exporter's exit status for a failure that it explains in a last line of stderr.
const EXPLAINED: i32 = 2;
const EXPLANATION: &[u8] = b"error: ";

/// Writes a seeded random checkpoint of `family` into `out`.
pub fn write_random_checkpoint(
    family: &str,
    size: &str,
    seed: u64,
    out: &Path,
    offline: bool,
) -> Result<()> {
    let mut command = Exporter::set_up(&home()?, offline)?.command;
    command.args(["random", family]).args([option("size", size), option("out", out)]);
    run(command.arg(option("seed", seed.to_string()))).map(drop)
}

/// A hash of the exporter's source code.
pub fn version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let files = files(&PACKAGE).into_iter();
        let parts = files.flat_map(|it| [it.path().as_os_str().as_encoded_bytes(), it.contents()]);
        disk::fingerprint(parts.chain([LAUNCHER.as_bytes()]))
    });
    &VERSION
}

/// The version of each exporter that has run in `home`.
pub fn unpacked_versions(home: &Path) -> impl Iterator<Item = String> + use<> {
    disk::entries(&home.join(UNPACKED)).map(|dir| disk::file_name(&dir).to_owned())
}

fn files(dir: &Dir<'static>) -> Vec<&'static include_dir::File<'static>> {
    let of_entry = |entry: &'static DirEntry| match entry {
        DirEntry::Dir(dir) => files(dir),
        DirEntry::File(file) => vec![file],
    };
    dir.entries().iter().flat_map(of_entry).collect()
}

/// Writes the exporter's code into `dir`, unless it is there and undamaged.
fn unpack(dir: &Path) -> Result<()> {
    let holds = |path: PathBuf, contents: &[u8]| fs::read(path).is_ok_and(|it| it == contents);
    let is_whole = || {
        let (package, mut files) = (dir.join("voxlet_export"), files(&PACKAGE).into_iter());
        holds(dir.join("launch.py"), LAUNCHER.as_bytes())
            && files.all(|file| holds(package.join(file.path()), file.contents()))
    };
    if is_whole() {
        return Ok(());
    }
    disk::replace_unless(dir, is_whole, |dir, _| {
        fs::create_dir(dir.join("voxlet_export"))?;
        PACKAGE.extract(dir.join("voxlet_export"))?;
        Ok(fs::write(dir.join("launch.py"), LAUNCHER)?)
    })
}

/// The exporter, ready for one run.
pub struct Exporter {
    command: Command,
    cache: Option<PathBuf>,
    offline: bool,
}

impl Exporter {
    /// Unpacks the exporter and installs its dependencies, unless that has been done.
    pub fn set_up(home: &Path, offline: bool) -> Result<Self> {
        let mut command = match path_variable("VOXLET_PYTHON") {
            Some(interpreter) => python::command(&interpreter),
            None => own_environment(home, offline)?,
        };
        let dir = home.join(UNPACKED).join(version());
        unpack(&dir).context("unpacking the exporter")?;
        command.arg(dir.join("launch.py"));
        if io::stderr().is_terminal() {
            command.env("VOXLET_RELAYED_TO_TERMINAL", "1");
        }
        Ok(Self { command, cache: hub::cache(home), offline })
    }

    /// The family and footprint of a checkpoint, as JSON.
    pub fn describe(self, checkpoint: &OsStr) -> Result<Vec<u8>> {
        run(&mut self.reading("describe", checkpoint))
    }

    /// Creates the bundle `out`, or adds variants to it.
    pub fn export(self, checkpoint: &OsStr, out: &Path, variants: &[String]) -> Result<()> {
        let variants = variants.iter().map(|variant| option("variant", variant));
        run(self.reading("export", checkpoint).arg(option("out", out)).args(variants)).map(drop)
    }

    fn reading(mut self, action: &str, checkpoint: &OsStr) -> Command {
        self.command.arg(action).arg(checkpoint).args(self.offline.then_some("--offline"));
        if let Some(cache) = self.cache {
            self.command.arg(option("cache", &cache)).env("HF_XET_CACHE", cache.join("xet"));
            // Each download stays in its repository's folder, so that removing it frees the space.
            self.command.env("HF_HUB_DISABLE_SHARED_BLOBS", "1");
        }
        self.command
    }
}

/// The system's interpreter, seeing no packages but those that voxlet installed for it.
fn own_environment(home: &Path, offline: bool) -> Result<Command> {
    let packages = |python: &Python| {
        let requirements = disk::fingerprint([REQUIREMENTS]);
        home.join("python").join(format!("{}-{}", python.abi, &requirements[..8]))
    };
    let python = Python::find(|python| packages(python).is_dir())
        .context("exporting a model needs Python, or VOXLET_PYTHON set to a ready interpreter")?;
    let dir = packages(&python);
    let needed = REQUIREMENTS.lines().filter_map(|line| line.split('#').next()).map(str::trim);
    let needed: Vec<_> = needed.filter(|line| !line.is_empty()).collect();
    if offline && !dir.is_dir() {
        reject!(
            NotFound,
            "the model isn't exported yet, and offline the exporter's Python packages can't be \
             installed. Run once without `offline: true`, load a bundle made by \
             `voxlet export --out`, or set VOXLET_PYTHON to an interpreter that has {}",
            needed.join(" ")
        );
    }
    disk::create_once(&dir, |staged, scratch| {
        tracing::info!(
            "installing the exporter's packages in {}: {}",
            dir.display(),
            needed.join(" ")
        );
        python.install(staged, scratch, &needed)
    })
    .context("installing the exporter's Python packages")?;

    let mut command = python::command(&python.executable);
    command.arg("-S").env("PYTHONPATH", &dir).env("VOXLET_OWN_PACKAGES", &dir);
    // Modules are compiled as they are first used, which takes seconds and is worth keeping.
    command.env_remove("PYTHONDONTWRITEBYTECODE");
    Ok(command)
}

/// `--name=value`, which stays one argument even if the value starts with a dash.
fn option(name: &str, value: impl Into<OsString>) -> OsString {
    let mut option = OsString::from(format!("--{name}="));
    option.push(value.into());
    option
}

/// Runs the exporter and returns its standard output. Its progress shows unless the log is kept
/// to warnings and errors.
fn run(command: &mut Command) -> Result<Vec<u8>> {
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
        (Some(EXPLAINED), Some(message)) => reject!(InvalidInput, "{message}"),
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

    #[test]
    fn damaged_code_is_unpacked_again() {
        let home = tempfile::tempdir().unwrap();
        let dir = home.path().join("exporter");
        unpack(&dir).unwrap();
        let file = dir.join("voxlet_export/families/whisper.py");
        let whole = fs::read(&file).unwrap();
        fs::write(&file, vec![0; whole.len()]).unwrap();
        unpack(&dir).unwrap();
        assert_eq!(fs::read(&file).unwrap(), whole);
    }

    #[test]
    fn the_package_is_embedded_without_bytecode() {
        assert!(PACKAGE.contains("__main__.py"));
        assert!(!PACKAGE.contains("__pycache__"));
    }
}
