//! The providers that may be absent: TensorRT, and a plugin library.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use ort::ep::{ArbitrarilyConfigurableExecutionProvider, ExecutionProviderDispatch, TensorRT};
pub use ort::memory::DeviceType as Hardware;
use ort::session::Session;
use ort::session::builder::SessionBuilder;

use super::open::Runtime;
use crate::error::reject;
use crate::runtime::cuda::Cuda;

/// It lies beside an ONNX Runtime that was built with TensorRT.
pub const TENSORRT_PROVIDER: &str = "libonnxruntime_providers_tensorrt.so";

/// A provider's options, by name; of two with one name, the later counts.
pub type Options = Vec<(String, String)>;

pub(crate) fn tensorrt(cuda: Cuda, options: &[(String, String)]) -> ExecutionProviderDispatch {
    let provider = TensorRT::default().with_device_id(cuda.ordinal());
    configured(provider, options).build().error_on_failure()
}

pub(crate) fn configured<P: ArbitrarilyConfigurableExecutionProvider>(
    provider: P,
    options: &[(String, String)],
) -> P {
    options.iter().fold(provider, |all, (name, value)| all.with_arbitrary_config(name, value))
}

/// One provider of a plugin library, on one kind of hardware.
#[derive(Clone)]
pub struct Plugin {
    /// What ONNX Runtime calls it.
    pub name: String,
    pub hardware: Hardware,
}

impl Plugin {
    pub(crate) fn add_to(
        &self,
        builder: SessionBuilder,
        runtime: &Runtime,
        options: &[(String, String)],
    ) -> Result<SessionBuilder, ort::Error<SessionBuilder>> {
        let device = runtime.environment.devices().find(|device| {
            device.ep().is_ok_and(|name| name == self.name)
                && device.hardware_device().ty() == self.hardware
        });
        let named =
            |(key, value): &(String, String)| (format!("{}.{key}", self.name), value.clone());
        builder.with_devices(device, Some(&options.iter().map(named).collect::<Vec<_>>()))
    }
}

impl Runtime {
    /// Succeeds if this build's TensorRT provider loads, once [`crate::runtime::load_tensorrt`] has.
    pub fn check_tensorrt(&self, cuda: Cuda) -> Result<()> {
        let library = self.library().display();
        if !self.library().with_file_name(TENSORRT_PROVIDER).exists() {
            reject!(
                Unsupported,
                "{library} is a build of ONNX Runtime without TensorRT; set ORT_DYLIB_PATH to one \
                 that has {TENSORRT_PROVIDER} beside it"
            );
        }
        let builder = Session::builder(&self.environment)?;
        match Cuda::shared(|| builder.with_execution_providers([tensorrt(cuda, &[])]).map(drop)) {
            Ok(()) => Ok(()),
            Err(cause) => reject!(Unsupported, "the TensorRT provider of {library} fails: {cause}"),
        }
    }

    /// The providers that a plugin library offers. A process can register each library only once.
    pub fn load_plugins(&self, path: &Path) -> Result<Vec<Plugin>> {
        static REGISTERED: Mutex<Vec<(PathBuf, Vec<Plugin>)>> = Mutex::new(Vec::new());
        let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, offered)) = registered.iter().find(|(known, _)| known == path) {
            return Ok(offered.clone());
        }
        let before = self.plugins();
        let name = format!("plugin{}", registered.len());
        if let Err(cause) = self.environment.register_ep_library(name, path) {
            reject!(Unsupported, "{} doesn't load as a provider's plugin: {cause}", path.display());
        }
        let mut offered = self.plugins();
        offered.retain(|plugin| before.iter().all(|earlier| earlier.name != plugin.name));
        registered.push((path.to_owned(), offered.clone()));
        Ok(offered)
    }

    fn plugins(&self) -> Vec<Plugin> {
        let devices = self.environment.devices().filter_map(|device| {
            Some(Plugin { name: device.ep().ok()?.into(), hardware: device.hardware_device().ty() })
        });
        devices.collect()
    }
}
