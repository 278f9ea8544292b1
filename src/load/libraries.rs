//! Finds TensorRT and the plugin that a config names, and has the runtime load them.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Config, PluginDevice};
use crate::error::reject;
use crate::runtime::{self, Hardware, Plugin, Runtime};
use crate::store::{self, RuntimeBuild};

/// Loads TensorRT's libraries, and gives their version as 10000 × major + 100 × minor + patch.
pub fn load_tensorrt(build: RuntimeBuild) -> Result<u32> {
    match runtime::load_tensorrt(&store::tensorrt_libraries(build)?) {
        Ok(version) => Ok(version),
        Err(cause) => reject!(
            Unsupported,
            "TensorRT 10 doesn't load ({cause:#}). Put its libraries on LD_LIBRARY_PATH, or run: {}",
            store::tensorrt_install_command(build)?
        ),
    }
}

/// Loads the config's plugin library, and picks its first provider for the config's hardware.
pub fn load_plugin(runtime: &Runtime, config: &Config) -> Result<Plugin> {
    let (path, wanted) = (plugin_library(config)?, config.plugin_device);
    let suits = |plugin: &Plugin| match wanted {
        PluginDevice::Auto => true,
        PluginDevice::Cpu => plugin.hardware == Hardware::CPU,
        PluginDevice::Gpu => plugin.hardware == Hardware::GPU,
        PluginDevice::Npu => plugin.hardware == Hardware::NPU,
    };
    match runtime.load_plugins(&path)?.into_iter().find(suits) {
        Some(plugin) => Ok(plugin),
        None => reject!(
            Unsupported,
            "{} finds no hardware here for `plugin_device: {wanted}`",
            path.display()
        ),
    }
}

/// The plugin library that the config names.
pub fn plugin_library(config: &Config) -> Result<PathBuf> {
    match &config.plugin {
        None => {
            reject!(Unsupported, "no library is named; set `plugin` to the provider's .so file")
        }
        Some(path) if path.is_file() => Ok(std::path::absolute(path)?),
        Some(path) => reject!(NotFound, "`plugin` is {}, which is not a file", path.display()),
    }
}
