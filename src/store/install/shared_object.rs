//! Finds damage in a shared library that has no checksum.
//!
//! The loader maps a library and trusts it, so one that is cut short ends the process with SIGBUS,
//! and one that is partly zeroed with SIGSEGV.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use elf::endian::AnyEndian;
use elf::section::SectionHeader;
use elf::{ElfStream, abi};

use crate::error::reject;
use crate::store::{disk, verified};

/// A file system loses whole blocks, and no linker writes this many zeros into code.
const BLOCK: usize = 4096;

/// Checks the libraries of one folder, the first time and whenever they have changed.
pub fn check_once(libraries: &[impl AsRef<Path>], remedy: &str) -> Result<()> {
    let Some(dir) = libraries.first().and_then(|library| library.as_ref().parent()) else {
        return Ok(());
    };
    let names = libraries.iter().map(|library| (disk::file_name(library.as_ref()), ()));
    // Other systems have other formats, and a name that isn't Unicode can't be noted.
    let names = names.filter(|(name, ())| cfg!(target_os = "linux") && !name.is_empty());
    verified::check_once("elf", dir, names, |path, ()| match check(path) {
        Ok(()) => Ok(()),
        Err(cause) => reject!(InvalidInput, "{} is damaged ({cause}); {remedy}", path.display()),
    })
}

fn check(path: &Path) -> Result<()> {
    let file = File::open(path)?;
    let Ok(headers) = ElfStream::<AnyEndian, _>::open_stream(&file) else {
        bail!("it is cut short, or is not a library");
    };
    let (segments, sections) = (headers.segments(), headers.section_headers());
    let length = file.metadata()?.len();
    let is_whole = segments.iter().all(|it| it.p_offset.saturating_add(it.p_filesz) <= length);
    ensure!(is_whole, "it is cut short");
    // Only the first section is empty by design. A stripped library may list none at all.
    let is_listed = segments.iter().any(|segment| segment.p_type == abi::PT_DYNAMIC)
        && sections.iter().skip(1).all(|section| section.sh_type != abi::SHT_NULL);
    ensure!(is_listed, "its headers are zeroed");

    let mut buffer = [0; BLOCK];
    for section in sections.iter().filter(|section| is_never_blank(section)) {
        let size = section.sh_size.min(BLOCK as u64);
        let block = &mut buffer[..size as usize];
        for index in 0..section.sh_size / size {
            let offset = section.sh_offset.saturating_add(index * size);
            file.read_exact_at(block, offset)?;
            ensure!(*block != [0; BLOCK][..block.len()], "it is zeroed at byte {offset}");
        }
    }
    Ok(())
}

/// Code, and the loader's own tables. Zeros in a library's data may be meant.
fn is_never_blank(section: &SectionHeader) -> bool {
    let has = |flag: u32| section.sh_flags & u64::from(flag) != 0;
    let is_dense = match section.sh_type {
        abi::SHT_PROGBITS => has(abi::SHF_EXECINSTR),
        abi::SHT_DYNAMIC | abi::SHT_DYNSYM | abi::SHT_STRTAB | abi::SHT_RELA => true,
        _ => false,
    };
    is_dense && has(abi::SHF_ALLOC) && section.sh_size > 0
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::*;
    use crate::store::bundles::bundle::tests::assert_fails;

    #[test]
    fn a_cut_or_zeroed_copy_of_the_c_library_is_found() {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps.split_whitespace().find(|path| path.contains("/libc.so")).unwrap();
        let (whole, copy) = (fs::read(libc).unwrap(), tempfile::NamedTempFile::new().unwrap());
        let check_copy = |bytes: &[u8]| {
            fs::write(&copy, bytes).unwrap();
            check(copy.path())
        };
        check_copy(&whole).unwrap();
        for length in [0, 10, 100, whole.len() / 2, whole.len() - 1] {
            assert_fails(check_copy(&whole[..length]), "cut short");
        }
        let zeroed = |start: usize| {
            let mut bytes = whole.clone();
            bytes[start..start + 2 * BLOCK].fill(0);
            check_copy(&bytes)
        };
        assert_fails(zeroed(0), "not a library");
        assert_fails(zeroed(whole.len() / 2), "zeroed at byte");
        assert_fails(zeroed(whole.len() - 2 * BLOCK), "headers are zeroed");
    }
}
