//! `voxlet.plan` and `voxlet.Plan`.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::options;
use crate::transcript::as_dict;
use crate::wait::load;

/// How an Engine with these arguments would run. No weights are fetched or loaded.
#[pyfunction]
#[pyo3(signature = (model, *, task=None, config=None, **settings))]
pub fn plan(
    py: Python<'_>,
    model: PathBuf,
    task: Option<&str>,
    config: Option<PathBuf>,
    settings: Option<Bound<'_, PyDict>>,
) -> PyResult<Plan> {
    let (config, options) = (options::config(config, settings)?, options::load(task)?);
    load(py, move || voxlet::Plan::for_model(&model.to_string_lossy(), &config, &options)).map(Plan)
}

/// How a model runs and the memory that it takes. It prints as the table of `voxlet plan`.
#[pyclass(module = "voxlet", frozen)]
pub struct Plan(pub voxlet::Plan);

#[pymethods]
impl Plan {
    /// Where the graphs run, such as "cpu" or "cuda".
    #[getter]
    fn provider(&self) -> String {
        self.0.provider().to_string()
    }

    #[getter]
    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    #[getter]
    fn quantize(&self) -> String {
        self.0.quantize().to_string()
    }

    /// Requests that decode at once.
    #[getter]
    fn slots(&self) -> usize {
        self.0.slots()
    }

    #[getter]
    fn total_bytes(&self) -> u64 {
        self.0.total_bytes()
    }

    /// Whether the model fits the memory budget.
    #[getter]
    fn fits(&self) -> bool {
        self.0.fits()
    }

    /// All of it, as `voxlet plan --json` writes it.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        as_dict(py, &self.0)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
