//! The exporter's code, which is embedded in the binary and unpacked into the home.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use include_dir::{Dir, DirEntry, include_dir};

use crate::store::disk;

static PACKAGE: Dir = include_dir!("$OUT_DIR/voxlet_export");
const LAUNCHER: &str = include_str!("launch.py");
/// The folder of voxlet's home that holds each exporter's code, under its fingerprint.
const UNPACKED: &str = "exporter";

/// The version of the graphs that this exporter writes for `family`. It stays the same through
/// edits that change no graph.
pub fn graph_version(family: &str) -> Option<&'static str> {
    static VERSIONS: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
        let versions = include_str!("../../../../export/voxlet_export/versions.yaml");
        serde_yaml::from_str(versions).expect("valid versions")
    });
    VERSIONS.get(family).map(String::as_str)
}

/// The script that starts the exporter, which is unpacked first if need be.
pub fn launcher(home: &Path) -> Result<PathBuf> {
    let dir = home.join(UNPACKED).join(fingerprint());
    unpack(&dir).map(|()| dir.join("launch.py"))
}

/// A hash of the exporter's source code.
pub fn fingerprint() -> &'static str {
    static FINGERPRINT: LazyLock<String> = LazyLock::new(|| {
        let files = files(&PACKAGE).into_iter();
        let parts = files.flat_map(|it| [it.path().as_os_str().as_encoded_bytes(), it.contents()]);
        disk::fingerprint(parts.chain([LAUNCHER.as_bytes()]))
    });
    &FINGERPRINT
}

/// The fingerprint of each exporter that has run in `home`.
pub fn unpacked_fingerprints(home: &Path) -> impl Iterator<Item = String> + use<> {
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

#[cfg(test)]
mod tests {
    use super::*;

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
