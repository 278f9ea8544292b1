//! `voxlet doctor`.

mod check;
mod findings;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Serialize;

use self::findings::{Findings, Verdict};
use super::settings::ModelArgs;
use super::{DEFAULT_RECOGNISER, terminal};
use crate::config::{ByteSize, Config, Provider};
use crate::engine::Host;
use crate::plan::{self, Footprint, Plan, Workload};
use crate::runtime::{self, Runtime};
use crate::store::{self, ResolvedModel, RuntimeBuild};

#[derive(clap::Args)]
pub struct Args {
    /// Run the model: find where its nodes run, compare it with fp32, and measure speed and memory
    #[arg(long)]
    check: bool,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    home: PathBuf,
    gpu: String,
    runtime: String,
    /// Absent unless the config mentions it.
    tensorrt: Option<String>,
    espeak_ng: Option<PathBuf>,
    ffmpeg: Option<PathBuf>,
    /// Without one, the plan has the choices for a decoder that was trained in bf16, and no sizes.
    model: Option<String>,
    plan: Option<Plan>,
    /// Why there is no plan.
    error: Option<String>,
    check: Option<Findings>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let config = self.model.config()?;
        // First, so that it is the one to choose the runtime and finds the card idle.
        let checked = config.model.as_deref().unwrap_or(DEFAULT_RECOGNISER);
        let check = self.check.then(|| check::check(checked, &config));
        let ran = check.as_ref().and_then(|findings| findings.plan.clone());
        let plan = ran.map_or_else(|| make_plan(&config), Ok);
        // Whatever provider is set, say what is there.
        let card = Host::find_card(&Config { provider: vec![Provider::Auto], ..config.clone() });
        let build = card.as_ref().map_or(RuntimeBuild::Cpu, |card| card.2);
        let report = Report {
            version: env!("CARGO_PKG_VERSION"),
            home: store::home()?,
            runtime: describe_runtime(build, &config),
            tensorrt: config.mentions(Provider::TensorRt).then(|| describe_tensorrt(build)),
            gpu: match card {
                Ok((cuda, gpu, _)) => {
                    let (free, total) = (ByteSize(gpu.free_bytes), ByteSize(gpu.total_bytes));
                    let (major, minor) = gpu.capability;
                    let driver = cuda.card()?.driver_version;
                    let driver =
                        format!("driver for CUDA {}.{}", driver / 1000, driver % 1000 / 10);
                    let name = gpu.name;
                    format!("{name}, capability {major}.{minor}, {free} free of {total}, {driver}")
                }
                Err(cause) => format!("none: {cause:#}"),
            },
            espeak_ng: find_program("espeak-ng"),
            ffmpeg: find_program("ffmpeg"),
            model: config.model,
            plan: plan.as_ref().ok().cloned(),
            error: plan.as_ref().err().map(|error| format!("{error:#}")),
            check,
        };
        terminal::print_report(&report, self.json)?;
        match report.check {
            Some(Findings { verdict: Verdict::Fail, .. }) => bail!("the check failed"),
            Some(_) => Ok(()),
            None => plan?.require_fit(),
        }
    }
}

fn make_plan(config: &Config) -> Result<Plan> {
    let machine = Host::for_planning(config)?.machine;
    let footprint = match &config.model {
        Some(name) => ResolvedModel::resolve(name, config.offline)?.footprint().clone(),
        None => Footprint::of_any_decoder(),
    };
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
    match runtime::load_tensorrt(build) {
        Ok(version) => format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100),
        Err(cause) => format!("{cause:#}"),
    }
}

fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file())
}

impl Report {
    fn write_check(&self, f: &mut fmt::Formatter<'_>, findings: &Findings) -> fmt::Result {
        writeln!(f, "### voxlet doctor --check\n")?;
        writeln!(f, "- voxlet {} on {}", self.version, std::env::consts::ARCH)?;
        writeln!(f, "- GPU: {}\n- Runtime: {}", self.gpu, self.runtime)?;
        self.tensorrt.iter().try_for_each(|found| writeln!(f, "- TensorRT: {found}"))?;
        write!(f, "{findings}")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(findings) = &self.check {
            return self.write_check(f, findings);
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
        write!(f, "ffmpeg         {}", program(&self.ffmpeg, "AMR and GSM"))?;
        match (&self.plan, &self.model) {
            (None, _) => Ok(()),
            (Some(plan), Some(model)) => write!(f, "\n\nFor {model}:\n{plan}"),
            (Some(plan), None) => {
                writeln!(
                    f,
                    "\n\nFor a decoder trained in bf16 (name a model with -m for its memory):"
                )?;
                let of_machine = |field: &str| matches!(field, "provider" | "dtype" | "attention");
                f.write_str(plan.describe_choices(of_machine).trim_end())
            }
        }
    }
}
