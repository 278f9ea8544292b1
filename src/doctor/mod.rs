//! Reports what this machine can run, and checks a model on it against fp32.

mod check;
mod check_report;
mod reference;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Serialize, Serializer};

use self::check_report::{CheckReport, Verdict};
#[cfg(test)]
pub use self::reference::Fp32Reference;
use crate::config::{ByteSize, Config, Provider};
use crate::load::Host;
use crate::plan::{self, Footprint, Plan, Workload};
use crate::runtime::Runtime;
use crate::store::{self, ResolvedModel, RuntimeBuild};

/// It displays as the text of `voxlet doctor`, or as Markdown if a model was checked.
#[derive(Serialize)]
pub struct DoctorReport {
    version: &'static str,
    home: PathBuf,
    gpu: String,
    runtime: String,
    /// Absent unless the config mentions it.
    tensorrt: Option<String>,
    espeak_ng: Option<PathBuf>,
    ffmpeg: Option<PathBuf>,
    /// With no model named, the plan has the choices for a decoder that was trained in bf16, and no
    /// sizes.
    model: Option<String>,
    plan: Option<Plan>,
    /// Why there is no plan.
    #[serde(serialize_with = "as_message")]
    error: Option<anyhow::Error>,
    check: Option<CheckReport>,
}

impl DoctorReport {
    /// Describes the machine, and runs the check on `checked_model` if one is named.
    pub fn new(config: &Config, checked_model: Option<&str>) -> Result<Self> {
        // The check goes first, so that it chooses the runtime and finds the GPU idle.
        let check = checked_model.map(|model| check::check(model, config));
        let checked_plan = check.as_ref().and_then(|check| check.plan.clone());
        let plan = checked_plan.map_or_else(|| make_plan(config), Ok);
        // The GPU is reported even if the config's provider wouldn't use it.
        let found = Host::find_gpu(&Config { provider: vec![Provider::Auto], ..config.clone() });
        let build = found.as_ref().map_or(RuntimeBuild::Cpu, |(_, _, build)| *build);
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            home: store::home()?,
            runtime: describe_runtime(build, config),
            tensorrt: config.mentions(Provider::TensorRt).then(|| describe_tensorrt(build)),
            gpu: match found {
                Ok((cuda, gpu, _)) => {
                    let (free, total) = (ByteSize(gpu.free_bytes), ByteSize(gpu.total_bytes));
                    let (major, minor) = gpu.capability;
                    let driver = cuda.info()?.driver_version;
                    let driver =
                        format!("driver for CUDA {}.{}", driver / 1000, driver % 1000 / 10);
                    let name = gpu.name;
                    format!("{name}, capability {major}.{minor}, {free} free of {total}, {driver}")
                }
                Err(cause) => format!("none: {cause:#}"),
            },
            espeak_ng: find_program("espeak-ng"),
            ffmpeg: find_program("ffmpeg"),
            model: config.model.clone(),
            plan: plan.as_ref().ok().cloned(),
            error: plan.err(),
            check,
        })
    }

    /// An error if the check failed or, without a check, if there is no plan that fits.
    pub fn into_result(self) -> Result<()> {
        match (self.check, self.error) {
            (Some(CheckReport { verdict: Verdict::Fail, .. }), _) => bail!("the check failed"),
            (Some(_), _) => Ok(()),
            (None, Some(error)) => Err(error),
            (None, None) => self.plan.iter().try_for_each(Plan::require_fit),
        }
    }
}

fn as_message<S: Serializer>(error: &Option<anyhow::Error>, to: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(|error| format!("{error:#}")).serialize(to)
}

fn make_plan(config: &Config) -> Result<Plan> {
    let footprint = match &config.model {
        Some(name) => ResolvedModel::look_up(name, config.offline)?.footprint().clone(),
        None => Footprint::of_any_decoder(),
    };
    let machine = Host::for_planning(config, &[&footprint])?.machine;
    plan::plan(config, &machine, &footprint, &Workload { tasks: Vec::new(), wanted_slots: 1 })
}

fn describe_runtime(build: RuntimeBuild, config: &Config) -> String {
    let named = std::env::var_os("ORT_DYLIB_PATH").is_some();
    if Runtime::loaded().is_none() && store::installed_runtime(build).is_none() && !named {
        return format!("{build} will be installed on first use");
    }
    match Runtime::get_or_load(config.threads, || store::runtime_library(build, true)) {
        Ok(runtime) => format!(
            "ONNX Runtime {} with {} threads, at {}",
            runtime.version().unwrap_or_default(),
            runtime.threads(),
            runtime.library().display()
        ),
        Err(cause) => format!("{cause:#}"),
    }
}

fn describe_tensorrt(build: RuntimeBuild) -> String {
    match crate::load::load_tensorrt(build) {
        Ok(version) => format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100),
        Err(cause) => format!("{cause:#}"),
    }
}

fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file())
}

impl DoctorReport {
    fn write_check(&self, f: &mut fmt::Formatter<'_>, check: &CheckReport) -> fmt::Result {
        writeln!(f, "### voxlet doctor --check\n")?;
        writeln!(f, "- voxlet {} on {}", self.version, std::env::consts::ARCH)?;
        writeln!(f, "- GPU: {}\n- Runtime: {}", self.gpu, self.runtime)?;
        self.tensorrt.iter().try_for_each(|found| writeln!(f, "- TensorRT: {found}"))?;
        write!(f, "{check}")
    }
}

impl fmt::Display for DoctorReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(check) = &self.check {
            return self.write_check(f, check);
        }
        let program = |found: &Option<PathBuf>, purpose: &str| match found {
            Some(path) => path.display().to_string(),
            None => format!("not found; it is needed only for {purpose}"),
        };
        writeln!(f, "voxlet         {}", self.version)?;
        writeln!(f, "home           {}", self.home.display())?;
        writeln!(f, "GPU            {}", self.gpu)?;
        writeln!(f, "runtime        {}", self.runtime)?;
        self.tensorrt.iter().try_for_each(|found| writeln!(f, "TensorRT       {found}"))?;
        writeln!(f, "espeak-ng      {}", program(&self.espeak_ng, "Piper voices"))?;
        write!(
            f,
            "ffmpeg         {}",
            program(&self.ffmpeg, "AC-3, MPEG-TS, AVI, WMA, AMR and more")
        )?;
        match (&self.plan, &self.model) {
            (None, _) => Ok(()),
            (Some(plan), Some(model)) => write!(f, "\n\nFor {model}:\n{plan}"),
            (Some(plan), None) => {
                writeln!(
                    f,
                    "\n\nFor a decoder trained in bf16 (name a model with -m for its memory):"
                )?;
                let of_machine =
                    |field: &str| matches!(field, "provider" | "dtype" | "kernels" | "attention");
                f.write_str(plan.describe_choices(of_machine).trim_end())
            }
        }
    }
}
