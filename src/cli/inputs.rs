//! Keeps a command from writing over a file that it reads.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::is_dash;
use super::terminal::shown;

/// Files by device and inode, so that they are known under any name.
pub struct InputFiles(HashSet<(u64, u64)>);

impl InputFiles {
    /// Records these files, and also standard input's if it is redirected from a file.
    pub fn new<'a>(named: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let paths = named.into_iter().map(PathBuf::as_path).chain([Path::new("/dev/stdin")]);
        Self(paths.filter_map(identity).collect())
    }

    pub fn check_output(&self, output: &Path) -> Result<()> {
        if identity(output).is_some_and(|output| self.0.contains(&output)) {
            bail!("{} is one of the inputs; choose another output", shown(output));
        }
        Ok(())
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    let file = path.metadata().ok().filter(|file| file.is_file() && !is_dash(path))?;
    Some((file.dev(), file.ino()))
}
