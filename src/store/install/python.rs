//! Finds a Python interpreter, and installs packages into voxlet's own folders with its pip.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::environment::Environment;
use crate::error::reject;
use crate::store::path_variable;

const NAMES: [&str; 7] =
    ["python3", "python3.14", "python3.13", "python3.12", "python3.11", "python3.10", "python"];

/// Prints a [`Python`]. The first line keeps the working directory from shadowing modules.
const PROBE: &str = "\
import sys; sys.path = [entry for entry in sys.path if entry]
import importlib.util, json, sysconfig
print(json.dumps({
    'executable': sys.executable,
    'version': sys.version_info[:2],
    'abi': sysconfig.get_config_var('SOABI') or sys.implementation.cache_tag,
    'has_pip': bool(importlib.util.find_spec('pip')),
    'has_ensurepip': bool(importlib.util.find_spec('ensurepip')),
}))";

/// An interpreter on this machine.
#[derive(Debug, Deserialize)]
pub struct Python {
    pub executable: PathBuf,
    /// Equal for interpreters that can share compiled packages.
    pub abi: String,
    version: (u32, u32),
    has_pip: bool,
    has_ensurepip: bool,
}

impl Python {
    /// The first interpreter of 3.10 or newer that is `ready` as it is or can install packages.
    pub fn find(ready: impl Fn(&Self) -> bool) -> Result<Self> {
        let names = ready_interpreter().into_iter().chain(NAMES.map(PathBuf::from));
        Self::choose(names.filter_map(|name| Self::probe(&name)), ready)
    }

    fn choose(found: impl Iterator<Item = Self>, ready: impl Fn(&Self) -> bool) -> Result<Self> {
        let (mut too_old, mut without_pip) = (None, None);
        for python in found {
            if python.version < (3, 10) {
                too_old.get_or_insert(python);
            } else if python.has_pip || python.has_ensurepip || ready(&python) {
                return Ok(python);
            } else {
                without_pip.get_or_insert(python);
            }
        }
        match (without_pip, too_old) {
            (Some(Self { executable, .. }), _) => reject!(
                Unsupported,
                "{} has neither pip nor ensurepip; on Ubuntu or Debian, run \
                 `sudo apt install python3-pip`",
                executable.display()
            ),
            (_, Some(Self { executable, version: (major, minor), .. })) => reject!(
                Unsupported,
                "{} is Python {major}.{minor}; put Python 3.10 or newer on the PATH",
                executable.display()
            ),
            (None, None) => reject!(
                Unsupported,
                "there is no python3 on the PATH; on Ubuntu or Debian, run \
                 `sudo apt install python3-pip`"
            ),
        }
    }

    fn probe(name: &Path) -> Option<Self> {
        let output = command(name).args(["-c", PROBE]).output().ok()?;
        serde_json::from_str(String::from_utf8_lossy(&output.stdout).lines().last()?).ok()
    }

    /// Installs wheels into the plain folder `target`, with pip's progress on stderr.
    pub fn install(&self, target: &Path, scratch: &Path, arguments: &[&str]) -> Result<()> {
        let mut pip = self.pip_install(target, scratch, arguments)?;
        let status = pip.stdout(io::stderr()).status().context("can't run pip")?;
        ensure!(
            status.success(),
            "pip failed ({status}) for the reason above; check the network and free disk space"
        );
        Ok(())
    }

    /// Like [`Self::install`], but shows nothing. An error holds pip's last line.
    pub fn install_quietly(&self, target: &Path, scratch: &Path, arguments: &[&str]) -> Result<()> {
        let output = self.pip_install(target, scratch, arguments)?.output();
        let output = output.context("can't run pip")?;
        let messages = String::from_utf8_lossy(&output.stderr);
        let last = messages.trim_end().lines().last().unwrap_or_default();
        ensure!(output.status.success(), "pip failed: {}", last.trim_start_matches("ERROR: "));
        Ok(())
    }

    /// A target folder needs no `venv` module, and is allowed where the system's own packages
    /// are externally managed.
    fn pip_install(&self, target: &Path, scratch: &Path, arguments: &[&str]) -> Result<Command> {
        let mut pip = command(&self.with_pip(scratch)?);
        pip.args(["-m", "pip", "install", "--only-binary=:all:", "--no-user", "--no-compile"])
            .args(["--no-warn-conflicts", "--disable-pip-version-check", "--target"])
            .arg(target)
            .args(arguments)
            .current_dir(scratch)
            // Wheels can outgrow /tmp, and here the next set-up clears a killed one's.
            .env("TMPDIR", scratch)
            // Both concern the interpreter's own packages, which stay untouched.
            .env("PIP_REQUIRE_VIRTUALENV", "0")
            .env("PIP_ROOT_USER_ACTION", "ignore");
        Ok(pip)
    }

    /// This interpreter if it has pip, or else a throwaway virtual environment of it.
    fn with_pip(&self, scratch: &Path) -> Result<PathBuf> {
        if self.has_pip {
            return Ok(self.executable.clone());
        }
        let mut venv = command(&self.executable);
        venv.args(["-m", "venv", "venv"]).current_dir(scratch);
        if !venv.output().is_ok_and(|output| output.status.success()) {
            reject!(
                Unsupported,
                "{} has no pip and can't make a virtual environment; on Ubuntu or Debian, run \
                 `sudo apt install python3-pip`",
                self.executable.display()
            );
        }
        Ok(scratch.join("venv/bin/python"))
    }
}

/// The interpreter that has the exporter's packages already, if one is known.
pub fn ready_interpreter() -> Option<PathBuf> {
    path_variable("VOXLET_PYTHON").or_else(|| Environment::current()?.interpreter.clone())
}

/// A command for `interpreter` that sends no telemetry and leaves our standard input alone.
pub fn command(interpreter: &Path) -> Command {
    let mut command = Command::new(interpreter);
    command.env("ORT_DISABLE_TELEMETRY", "1").env("HF_HUB_DISABLE_TELEMETRY", "1");
    command.env("PYTHONIOENCODING", "utf-8").stdin(Stdio::null());
    command
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::bundles::bundle::tests::assert_fails;

    fn choose(found: &[(u32, bool)], ready: bool) -> Result<u32> {
        let pythons = found.iter().map(|&(minor, has_pip)| Python {
            executable: "python3".into(),
            abi: String::new(),
            version: (3, minor),
            has_pip,
            has_ensurepip: false,
        });
        Python::choose(pythons, |_| ready).map(|python| python.version.1)
    }

    #[test]
    fn takes_the_first_interpreter_that_will_do_or_names_the_remedy() {
        assert_eq!(choose(&[(8, true), (12, false), (10, true)], false).unwrap(), 10);
        assert_eq!(choose(&[(10, false)], true).unwrap(), 10);
        assert_fails(choose(&[(8, true), (10, false)], false), "apt install python3-pip");
        assert_fails(choose(&[(8, true)], false), "is Python 3.8");
        assert_fails(choose(&[], false), "no python3");
    }
}
