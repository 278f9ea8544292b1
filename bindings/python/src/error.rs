//! The library's errors as the exceptions of `voxlet.errors`.

use pyo3::prelude::*;
use voxlet::ErrorKind;

pyo3::import_exception!(voxlet.errors, VoxletError);
pyo3::import_exception!(voxlet.errors, InvalidInputError);
pyo3::import_exception!(voxlet.errors, NotFoundError);
pyo3::import_exception!(voxlet.errors, AlreadyExistsError);
pyo3::import_exception!(voxlet.errors, UnsupportedError);
pyo3::import_exception!(voxlet.errors, OutOfMemoryError);
pyo3::import_exception!(voxlet.errors, BusyError);
pyo3::import_exception!(voxlet.errors, DeviceLostError);

pub fn exception(error: voxlet::Error) -> PyErr {
    let raise = match error.kind() {
        ErrorKind::InvalidInput => InvalidInputError::new_err,
        ErrorKind::NotFound => NotFoundError::new_err,
        ErrorKind::AlreadyExists => AlreadyExistsError::new_err,
        ErrorKind::Unsupported => UnsupportedError::new_err,
        ErrorKind::OutOfMemory => OutOfMemoryError::new_err,
        ErrorKind::Busy => BusyError::new_err,
        ErrorKind::DeviceLost => DeviceLostError::new_err,
        _ => VoxletError::new_err,
    };
    raise(error.to_string())
}

/// For the errors of other crates.
pub fn other(error: impl std::error::Error) -> PyErr {
    VoxletError::new_err(error.to_string())
}
