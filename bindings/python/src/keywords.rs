//! A call's `**options`, taken one by one so that any that is left over is an error.

use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::InvalidInputError;

pub struct Keywords<'py> {
    given: Option<Bound<'py, PyDict>>,
    known: Vec<&'static str>,
}

impl<'py> Keywords<'py> {
    /// Gives what `read` makes of the options, if it has asked for all of them.
    pub fn read<T>(
        given: Option<Bound<'py, PyDict>>,
        read: impl FnOnce(&mut Self) -> PyResult<T>,
    ) -> PyResult<T> {
        let mut keywords = Self { given, known: Vec::new() };
        let value = read(&mut keywords)?;
        let Self { given, known } = keywords;
        let mut names = given.iter().flat_map(|given| given.keys()).map(|name| name.to_string());
        match names.find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(PyTypeError::new_err(format!(
                "unknown option `{name}` (valid: {})",
                known.join(", ")
            ))),
            None => Ok(value),
        }
    }

    /// `None` if the option is absent, or is Python's `None`.
    pub fn object(&mut self, name: &'static str) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.known.push(name);
        let Some(given) = &self.given else { return Ok(None) };
        Ok(given.get_item(name)?.filter(|value| !value.is_none()))
    }

    pub fn get<T: FromPyObjectOwned<'py>>(&mut self, name: &'static str) -> PyResult<Option<T>> {
        let Some(value) = self.object(name)? else { return Ok(None) };
        value.extract::<T>().map(Some).map_err(|cause| {
            let (cause, py): (PyErr, _) = (cause.into(), value.py());
            match cause.is_instance_of::<PyOverflowError>(py) {
                true => InvalidInputError::new_err(format!("`{name}` can't be {value}")),
                false => PyTypeError::new_err(format!("`{name}`: {}", cause.value(py))),
            }
        })
    }

    /// Calls one of a builder's methods if its option was given.
    pub fn apply<B, T: FromPyObjectOwned<'py>>(
        &mut self,
        name: &'static str,
        builder: B,
        set: impl FnOnce(B, T) -> B,
    ) -> PyResult<B> {
        Ok(match self.get(name)? {
            Some(value) => set(builder, value),
            None => builder,
        })
    }
}
