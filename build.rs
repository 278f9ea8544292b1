//! Copies the files that the crate embeds, and tells its tests whether their data is there.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=models");
    println!("cargo::rerun-if-changed=export/voxlet_export");

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("set by Cargo"));

    // The exporter is embedded from a copy, which leaves Python's bytecode caches behind.
    let copy = out.join("voxlet_export");
    if copy.exists() {
        fs::remove_dir_all(&copy)?;
    }
    copy_sources(Path::new("export/voxlet_export"), &copy)?;
    look_for_test_data(&out)
}

/// Sets the cfg `no_test_data` if the test data folder is absent, so that the tests which need it
/// are reported as ignored. In CI they run anyway, and fail.
fn look_for_test_data(out: &Path) -> io::Result<()> {
    println!("cargo::rustc-check-cfg=cfg(no_test_data)");
    println!("cargo::rerun-if-env-changed=VOXLET_TEST_DATA");
    let data = env::var_os("VOXLET_TEST_DATA").unwrap_or("../shared".into());
    let data = env::current_dir()?.join(data);
    if data.is_dir() {
        println!("cargo::rerun-if-changed={}", data.display());
        return Ok(());
    }
    println!("cargo::rerun-if-env-changed=CI");
    if env::var_os("CI").is_none() {
        println!("cargo::rustc-cfg=no_test_data");
    }

    // Watching a missing path would rebuild the crate every time. So Cargo watches a backdated
    // folder with a link to that path: it skips the link until its target appears.
    let watched = out.join("awaited-test-data");
    if watched.exists() {
        fs::remove_dir_all(&watched)?;
    }
    fs::create_dir(&watched)?;
    std::os::unix::fs::symlink(data, watched.join("link"))?;
    fs::File::open(&watched)?.set_modified(SystemTime::UNIX_EPOCH)?;
    println!("cargo::rerun-if-changed={}", watched.display());
    Ok(())
}

fn copy_sources(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == "__pycache__" || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.path().is_dir() {
            copy_sources(&entry.path(), &to.join(name))?;
        } else {
            fs::copy(entry.path(), to.join(name))?;
        }
    }
    Ok(())
}
