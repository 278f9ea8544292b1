//! The settings that ONNX Runtime and cuBLAS take only from the process's environment.
#![allow(unsafe_code)]

use std::env;
use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, PoisonError};

/// The API's switch for telemetry comes after a first event has been sent. XQA would replace the
/// attention kernel that the plan chose on recent GPUs.
const FOR_THE_RUNTIME: [&CStr; 2] = [c"ORT_DISABLE_TELEMETRY=1", c"ORT_ENABLE_XQA=0"];

/// For a process that is voxlet's own. On recent GPUs cuBLAS would take 32 MiB of workspace for each
/// of its handles. The library leaves that alone, since PyTorch reads the same variable.
pub fn set_process_environment() {
    if env::var_os("CUBLAS_WORKSPACE_CONFIG").is_none() {
        set(c"CUBLAS_WORKSPACE_CONFIG=:4096:2");
    }
    set_runtime_environment();
}

pub(super) fn set_runtime_environment() {
    FOR_THE_RUNTIME.into_iter().for_each(set);
}

/// Sets `NAME=value` while other threads may be reading the environment.
///
/// `setenv` may free the array that another thread's `getenv` is walking. This changes and frees
/// nothing: it points `environ` at a new array, so a reader sees the whole of one or the other.
fn set(entry: &'static CStr) {
    unsafe extern "C" {
        /// A null-terminated array of C strings, which POSIX lets a program replace.
        safe static environ: AtomicPtr<*const c_char>;
    }
    static WRITING: Mutex<()> = Mutex::new(());
    let _alone = WRITING.lock().unwrap_or_else(PoisonError::into_inner);

    let (old, mut entries) = (environ.load(Ordering::Acquire), Vec::new());
    // SAFETY: this reads the array and its strings as `getenv` does, up to the final null.
    unsafe {
        while !old.is_null() && !(*old.add(entries.len())).is_null() {
            entries.push(CStr::from_ptr(*old.add(entries.len())));
        }
    }
    if !entries.contains(&entry) {
        let others = entries.into_iter().filter(|other| name(other) != name(entry));
        let new = Vec::from_iter(others.chain([entry]).map(CStr::as_ptr).chain([ptr::null()]));
        environ.store(new.leak().as_mut_ptr(), Ordering::Release);
    }
}

fn name(entry: &CStr) -> Option<&[u8]> {
    entry.to_bytes().split(|byte| *byte == b'=').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_added_or_replaced_and_the_others_stay() {
        let before = Vec::from_iter(env::vars_os().filter(|(name, _)| name == "PATH"));
        set(c"VOXLET_TEST_SETTING=1");
        set(c"VOXLET_TEST_SETTING_TOO=2");
        set(c"VOXLET_TEST_SETTING=3");
        let named = |wanted: &str| Vec::from_iter(env::vars_os().filter(|it| it.0 == wanted));
        assert_eq!(named("VOXLET_TEST_SETTING"), [("VOXLET_TEST_SETTING".into(), "3".into())]);
        assert_eq!(env::var("VOXLET_TEST_SETTING_TOO").unwrap(), "2");
        assert_eq!(named("PATH"), before);
    }
}
