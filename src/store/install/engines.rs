//! The engines that TensorRT has built.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::runtime::is_unreadable_engine;
use crate::store::checksums::{self, LIST};
use crate::store::{StandardGraph, disk};

/// The folders of one graph's engine, and of the kernel timings that all engines share.
///
/// ONNX Runtime would load whatever it finds there, so each is named after all that it depends on,
/// and counts only with its checksums.
pub struct EngineCache {
    root: PathBuf,
    engine: PathBuf,
    timing: PathBuf,
}

impl EngineCache {
    /// `options` include the shape profiles. `toolchain` names the GPU and the libraries.
    pub fn new(
        home: &Path,
        name: &str,
        graph: &StandardGraph,
        options: &[(String, String)],
        toolchain: &str,
    ) -> Self {
        let root = home.join("engines");
        let options = options.iter().flat_map(|(key, value)| [key.as_str(), value]);
        let key = disk::fingerprint([&graph.fingerprint, toolchain].into_iter().chain(options));
        let timing = root.join(format!("timing-{}", disk::fingerprint([toolchain])));
        Self { engine: root.join(format!("{name}-{key}")), timing, root }
    }

    pub fn is_built(&self) -> bool {
        self.has_engine() && is_whole(&self.engine)
    }

    fn has_engine(&self) -> bool {
        disk::entries(&self.engine).any(|path| disk::file_name(&path).contains(".engine"))
    }

    /// Has `load` read the engine from its folder, or else build it there.
    pub fn open<T>(&self, load: impl Fn(&Path, &Path) -> Result<T>) -> Result<T> {
        let _alone = disk::lock(&self.root.join(".lock"))?;
        if !is_whole(&self.timing) {
            empty(&self.timing)?;
        }
        if self.is_built() {
            // A load that fails for another reason, such as memory, fails again below.
            match load(&self.engine, &self.timing) {
                Ok(loaded) => return Ok(loaded),
                Err(cause) if !is_unreadable_engine(&cause) => return Err(cause),
                Err(cause) => tracing::warn!("Building {} again: {cause:#}", self.engine.display()),
            }
        }
        empty(&self.engine)?;
        let loaded = load(&self.engine, &self.timing)?;
        // ONNX Runtime gives CUDA whatever TensorRT's parser rejects, even all of a graph.
        ensure!(self.has_engine(), "TensorRT took none of its nodes, and built no engine");
        checksums::seal(&self.timing, LIST)?;
        checksums::seal(&self.engine, LIST)?;
        Ok(loaded)
    }
}

fn is_whole(dir: &Path) -> bool {
    checksums::read(dir, LIST).and_then(|list| checksums::verify_once(dir, &list)).is_ok()
}

fn empty(dir: &Path) -> Result<()> {
    if dir.exists() {
        disk::remove(dir)?;
    }
    Ok(fs::create_dir_all(dir)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::bundles::bundle::tests::assert_fails;

    fn cache(home: &Path, [fingerprint, shapes, toolchain]: [&str; 3]) -> EngineCache {
        let graph = StandardGraph { fingerprint: fingerprint.into(), profile: [].into() };
        let options = [("trt_profile_max_shapes".to_owned(), shapes.to_owned())];
        EngineCache::new(home, "encoder", &graph, &options, toolchain)
    }

    /// Does what the provider does with its folders, and tells whether it had to build.
    fn builds(cache: &EngineCache, readable: &str) -> bool {
        let provider = |engine: &Path, timing: &Path| {
            if let Ok(found) = fs::read_to_string(engine.join("a.engine")) {
                ensure!(found == readable, "could not deserialize engine from cache");
                return Ok(false);
            }
            fs::write(engine.join("a.engine"), readable)?;
            fs::write(timing.join("a.timing"), "timings")?;
            Ok(true)
        };
        cache.open(provider).unwrap()
    }

    #[test]
    fn an_engine_is_built_once_for_each_graph_profile_and_toolchain() {
        let home = tempfile::tempdir().unwrap();
        let keys = [["a", "x:1", "T4"], ["b", "x:1", "T4"], ["a", "x:2", "T4"], ["a", "x:1", "L4"]];
        let caches = keys.map(|key| cache(home.path(), key));
        assert!(caches.iter().all(|cache| !cache.is_built() && builds(cache, "plan")));
        assert!(caches.iter().all(|cache| cache.is_built() && !builds(cache, "plan")));
        assert!(caches[0].timing == caches[1].timing && caches[0].timing != caches[3].timing);
    }

    #[test]
    fn a_session_that_leaves_no_engine_is_not_a_build() {
        let home = tempfile::tempdir().unwrap();
        let cache = cache(home.path(), ["a", "x:1", "T4"]);
        assert_fails(cache.open(|_, _| Ok(())), "built no engine");
        checksums::seal(&cache.engine, LIST).unwrap();
        assert!(!cache.is_built());
    }

    #[test]
    fn a_damaged_unfinished_or_unreadable_engine_is_built_again() {
        let home = tempfile::tempdir().unwrap();
        let cache = cache(home.path(), ["a", "x:1", "T4"]);
        let killed = cache.open(|engine, _| -> Result<()> {
            fs::write(engine.join("a.engine"), "plan")?;
            anyhow::bail!("killed")
        });
        assert!(killed.is_err() && builds(&cache, "plan"));
        fs::write(cache.engine.join("a.engine"), "plam").unwrap();
        assert!(!cache.is_built() && builds(&cache, "plan"));
        assert!(builds(&cache, "another format") && !builds(&cache, "another format"));

        fs::write(cache.timing.join("a.timing"), "damaged").unwrap();
        assert!(!cache.open(|_, timing| Ok(timing.join("a.timing").exists())).unwrap());
    }
}
