//! The files of the small models that work beside a recogniser.
//!
//! A helper is a few published files, pinned by their SHA-256. It is taken from the recogniser's
//! bundle if `export --out` put it there. Otherwise it is fetched into voxlet's home, once, and again
//! whenever it is found damaged.

mod pins;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

pub use self::pins::{DETECTOR, DIARIZER};
use super::bundles::bundle::MANIFEST;
use super::disk::{self, FolderLock};
use super::install::python::{self, Python};
use super::{checksums, home, homes};
use crate::error::reject;

pub struct Helper {
    title: &'static str,
    /// Within a home.
    folder: &'static str,
    bundled: Bundled,
    /// A helper that comes as a ready graph has that first.
    files: &'static [File],
}

/// What a recogniser's bundle holds of a helper.
enum Bundled {
    /// Its files, among the bundle's own.
    AsPublished,
    /// A bundle of its own, in this folder.
    ExportedTo(&'static str),
}

struct File {
    name: &'static str,
    origin: Origin,
    /// `None` for a licence, which nothing reads.
    sha256: Option<&'static str>,
}

enum Origin {
    /// Its makers' Python package, and the file's path in that.
    Package(&'static str, &'static str),
    /// `endpoint` is the variable that names a mirror, and the hub's own address.
    Hub { endpoint: (&'static str, &'static str), folder: &'static str },
}

impl Helper {
    /// The folder to load it from: its copy in the first of `bundles` that has one, or the home's.
    pub fn find<'a>(
        &self,
        bundles: impl IntoIterator<Item = &'a Path>,
        offline: bool,
    ) -> Result<PathBuf> {
        if let Some(dir) = bundles.into_iter().find_map(|bundle| self.copy_in(bundle)) {
            let remedy =
                |damage| checksums::with_remedy(&damage, "copy or export the bundle again");
            return self.verify_copy(&dir).map(|()| dir).map_err(remedy);
        }
        // A program that was copied into a bundle has that for its first home.
        let in_home = |home: PathBuf| {
            let copy = self.is_whole_in(&home).then(|| self.place_in(&home));
            copy.or_else(|| Some(home.join(self.folder)).filter(|dir| self.verify(dir).is_ok()))
        };
        let install = || self.install(offline).with_context(|| format!("can't get {}", self.title));
        homes().find_map(in_home).map_or_else(install, Ok)
    }

    pub fn is_whole_in(&self, bundle: &Path) -> bool {
        self.copy_in(bundle).is_some_and(|dir| self.verify_copy(&dir).is_ok())
    }

    /// Whether `bundle` or a home has a copy, whole or not.
    pub fn is_stored(&self, bundle: &Path) -> bool {
        self.copy_in(bundle).is_some() || homes().any(|home| home.join(self.folder).exists())
    }

    /// A user's own folder: one with the published files, which may hold other weights, or a bundle.
    pub fn in_folder(&self, dir: &Path) -> Result<PathBuf> {
        let dir = std::path::absolute(self.copy_in(dir).as_deref().unwrap_or(dir))?;
        let missing = self.files.iter().find(|file| !dir.join(file.name).is_file());
        match missing.filter(|_| !dir.join(MANIFEST).exists()) {
            Some(_) if !dir.is_dir() => reject!(NotFound, "there is no folder {}", dir.display()),
            Some(File { name, .. }) => reject!(NotFound, "{} has no {name}", dir.display()),
            None => Ok(dir),
        }
    }

    /// The ready graph in a folder that [`Self::find`] gave.
    pub fn graph_in(&self, dir: &Path) -> PathBuf {
        dir.join(self.files[0].name)
    }

    /// The folder of `bundle` that holds it, or would.
    pub fn place_in(&self, bundle: &Path) -> PathBuf {
        match self.bundled {
            Bundled::AsPublished => bundle.to_owned(),
            Bundled::ExportedTo(folder) => bundle.join(folder),
        }
    }

    /// Copies the published files from one folder to another, where they differ.
    pub fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        self.files.iter().try_for_each(|File { name, .. }| {
            let file = from.join(name);
            let bytes =
                fs::read(&file).with_context(|| format!("can't read {}", file.display()))?;
            if fs::read(to.join(name)).is_ok_and(|present| present == bytes) {
                return Ok(());
            }
            FolderLock::acquire(to)?.write(name, &bytes)
        })
    }

    fn copy_in(&self, bundle: &Path) -> Option<PathBuf> {
        let mark = match self.bundled {
            Bundled::AsPublished => self.files[0].name,
            Bundled::ExportedTo(_) => MANIFEST,
        };
        Some(self.place_in(bundle)).filter(|dir| dir.join(mark).exists())
    }

    fn verify_copy(&self, dir: &Path) -> Result<()> {
        match self.bundled {
            Bundled::AsPublished => self.verify(dir),
            // A bundle is checked against its manifest as it is opened.
            Bundled::ExportedTo(_) => Ok(()),
        }
    }

    fn verify(&self, dir: &Path) -> Result<()> {
        for file in self.files {
            let path = dir.join(file.name);
            ensure!(file.is_at(&path)?, "{} is damaged (wrong checksum)", path.display());
        }
        Ok(())
    }

    fn install(&self, offline: bool) -> Result<PathBuf> {
        let dir = home()?.join(self.folder);
        if offline {
            reject!(
                NotFound,
                "{} has no whole copy; run once without `offline: true`, or load a bundle that \
                 `voxlet export --out` put it in",
                dir.display()
            );
        }
        let fetch = |staged: &Path, scratch: &Path| {
            tracing::info!("fetching {} into {}", self.title, dir.display());
            let python = Python::find(|_| false)?;
            self.files.iter().try_for_each(|file| file.fetch(&python, staged, scratch))
        };
        disk::replace_unless(&dir, || self.verify(&dir).is_ok(), fetch)?;
        Ok(dir)
    }
}

impl File {
    fn is_at(&self, path: &Path) -> Result<bool> {
        let Some(expected) = self.sha256 else { return Ok(true) };
        let mut digest = Sha256::new();
        let read = fs::File::open(path).and_then(|mut file| io::copy(&mut file, &mut digest));
        read.with_context(|| format!("can't read {}", path.display()))?;
        Ok(format!("{:x}", digest.finalize()) == expected)
    }

    fn fetch(&self, python: &Python, dir: &Path, scratch: &Path) -> Result<()> {
        let to = dir.join(self.name);
        let source = match self.origin {
            Origin::Package(package, path) => {
                let unpacked = scratch.join(package);
                if !unpacked.exists() {
                    // Its files need none of its dependencies. Without a network, a bundle that
                    // lacks them comes here at every start, so pip gives up quickly.
                    let arguments = ["--no-deps", "--retries=1", "--timeout=5", package];
                    python.install_quietly(&unpacked, scratch, &arguments)?;
                }
                fs::rename(unpacked.join(path), &to)
                    .with_context(|| format!("{package} has no {path}"))?;
                package.to_owned()
            }
            Origin::Hub { endpoint: (variable, usual), folder } => {
                let mirror = env::var(variable).ok().filter(|it| !it.is_empty());
                let endpoint = mirror.as_deref().unwrap_or(usual).trim_end_matches('/');
                let url = format!("{endpoint}/{folder}/{}", self.name);
                download(python, &url, &to).with_context(|| format!("can't download {url}"))?;
                url
            }
        };
        ensure!(self.is_at(&to)?, "{source} gave a {} with the wrong SHA-256", self.name);
        Ok(())
    }
}

/// Python has TLS, the system's certificates and its proxies, and this program links none of them.
fn download(python: &Python, url: &str, to: &Path) -> Result<()> {
    let mut command = python::command(&python.executable);
    command.args(["-I", "-c", include_str!("download.py"), url]).arg(to);
    let output = command.output().context("can't run Python")?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", messages.lines().last().unwrap_or("Python failed"));
    Ok(())
}
