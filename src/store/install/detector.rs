//! Silero VAD's graph (<https://github.com/snakers4/silero-vad>), from its makers' Python package.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::python::Python;
use crate::error::reject;
use crate::store::checksums::Checksum;
use crate::store::disk::FolderLock;
use crate::store::{checksums, disk, home, homes};

const PACKAGE: &str = "silero-vad==6.3";
/// The folder of a home that holds the files below. A bundle holds them directly.
const FOLDER: &str = "detector/silero-vad-6.3";
const GRAPH: &str = "silero-vad-6.3.onnx";
/// Each file's name, and its path in the package.
const FILES: [(&str, &str); 2] = [
    (GRAPH, "silero_vad/data/silero_vad_16k_sequence.onnx"),
    ("silero-vad-LICENSE", "silero_vad-6.3.dist-info/licenses/LICENSE"),
];
const CHECKSUM: Checksum = Checksum { bytes: 1_246_164, crc32: 0x0c66_27e2 };

/// The graph that came with the bundle in `dir`, if one did.
pub fn bundled_detector(dir: &Path) -> Result<Option<PathBuf>> {
    let remedy = |damage| checksums::with_remedy(&damage, "copy or export the bundle again");
    dir.join(GRAPH).exists().then(|| whole_graph(dir).map_err(remedy)).transpose()
}

/// The graph in voxlet's home, which is installed if it is absent, and again if it is damaged.
pub fn installed_detector(offline: bool) -> Result<PathBuf> {
    let found = |home: PathBuf| whole_graph(&home).or_else(|_| whole_graph(&home.join(FOLDER)));
    if let Some(graph) = homes().find_map(|home| found(home).ok()) {
        return Ok(graph);
    }
    let dir = home()?.join(FOLDER);
    if offline {
        reject!(NotFound, "{} has no whole copy, and offline none is fetched", dir.display());
    }
    let install = |staged: &Path, scratch: &Path| {
        tracing::info!("installing the speech detector in {}: {PACKAGE}", dir.display());
        let package = scratch.join("package");
        // The package depends on PyTorch, which its graph doesn't need. Without a network, every
        // start comes here, so pip gives up quickly.
        let arguments = ["--no-deps", "--retries=1", "--timeout=5", PACKAGE];
        Python::find(|_| false)?.install_quietly(&package, scratch, &arguments)?;
        for (name, path) in FILES {
            fs::rename(package.join(path), staged.join(name))
                .with_context(|| format!("{PACKAGE} has no {path}"))?;
        }
        whole_graph(staged).map(drop)
    };
    disk::replace_unless(&dir, || whole_graph(&dir).is_ok(), install)?;
    Ok(dir.join(GRAPH))
}

/// Copies an installed `graph` and its licence into the bundle `out`.
pub fn add_detector(graph: &Path, out: &Path) -> Result<()> {
    FILES.into_iter().try_for_each(|(name, _)| {
        let (from, to) = (graph.with_file_name(name), out.join(name));
        let bytes = fs::read(&from).with_context(|| format!("can't read {}", from.display()))?;
        if fs::read(to).is_ok_and(|present| present == bytes) {
            return Ok(());
        }
        FolderLock::acquire(out)?.write(name, &bytes)
    })
}

fn whole_graph(dir: &Path) -> Result<PathBuf> {
    let graph = dir.join(GRAPH);
    checksums::verify_file(&graph, &CHECKSUM).map(|()| graph)
}
