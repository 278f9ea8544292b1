//! Engine settings, from a YAML file, `VOXLET_*` variables and flags.
//!
//! All three go through the same derived `Deserialize`, so they accept the same spellings and
//! give the same errors. A new key is a new field.

mod choice;
mod file;
pub(crate) mod parse;
mod section;
mod server;
mod size;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub(crate) use choice::PluginDevice;
pub use choice::{Attention, Dtype, Kernels, Provider, Quantize};
pub(crate) use server::{Secret, ServerSettings};
pub use size::ByteSize;

use self::section::{Section, section};
use crate::error::reject;

section! {
    /// How models are run. The default leaves every choice to the plan.
    ///
    /// A setting that is given is honoured or refused, never quietly replaced.
    #[non_exhaustive]
    pub struct Config {
        /// A catalog name, a Hugging Face id, a checkpoint folder or a bundle folder.
        #[serde(deserialize_with = "value::text_or_auto")]
        pub model: Option<String> = None,
        /// The speaker models: a folder with their two files or their bundle, or `hub` for the
        /// published ones. If it is set, they load with a recogniser. If not, the first request for
        /// speakers loads the published ones, except on a server.
        #[serde(deserialize_with = "value::text_or_auto")]
        pub diarizer: Option<String> = None,
        /// The providers to try, in order. It is an error if none of them can run.
        #[serde(deserialize_with = "value::list")]
        pub provider: Vec<Provider> = vec![Provider::Auto],
        /// Which CUDA GPU to use, counting from 0.
        #[serde(deserialize_with = "value::gpu_index")]
        pub device: u32 = 0,
        /// The precision of activations, the KV cache and unquantized weights.
        pub dtype: Dtype = Dtype::Auto,
        /// Weight-only quantization.
        pub quantize: Quantize = Quantize::Auto,
        /// Whether voxlet's own kernels run, or ONNX Runtime's.
        pub kernels: Kernels = Kernels::Auto,
        /// The stock attention kernel. Setting one turns voxlet's own kernels off.
        pub attention: Attention = Attention::Auto,
        /// KV positions in each slot. By default, what the model's family needs, at most 4,096.
        #[serde(deserialize_with = "value::count_or_auto::<_, 1>")]
        pub max_seq_len: Option<usize> = None,
        /// The most bytes that the process's models may take on one device. By default, what is free.
        #[serde(deserialize_with = "value::bytes_or_auto")]
        pub memory_limit: Option<u64> = None,
        /// A GPU to plan for and behave as: a name (`t4`) or a capability and memory (`7.5:16GiB`).
        #[serde(deserialize_with = "value::text_or_auto")]
        pub assume_gpu: Option<String> = None,
        /// Requests that decode at once. By default, as many as the work can use and memory holds.
        #[serde(deserialize_with = "value::count_or_auto::<_, 1>")]
        pub slots: Option<usize> = None,
        /// CPU threads for inference. By default, the cores that the process may use.
        #[serde(deserialize_with = "value::count_or_auto::<_, 1>")]
        pub threads: Option<usize> = None,
        /// Whether decoder steps are replayed as CUDA graphs.
        #[serde(deserialize_with = "value::switch")]
        pub cuda_graphs: bool = true,
        /// Tokens that GPA's codec waits for before it emits audio. By default, enough to be exact.
        #[serde(deserialize_with = "value::count_or_auto::<_, 0>")]
        pub look_ahead: Option<usize> = None,
        /// Never download anything.
        #[serde(deserialize_with = "value::switch")]
        pub offline: bool = false,
        /// The provider of single graphs, by name.
        #[serde(deserialize_with = "value::placement")]
        pub(crate) placement: BTreeMap<String, Provider> = BTreeMap::new(),
        /// Run the graphs that TensorRT would get, whatever the provider.
        #[serde(deserialize_with = "value::switch")]
        pub(crate) standard_ops: bool = false,
        #[serde(deserialize_with = "value::text_or_auto")]
        pub(crate) plugin: Option<PathBuf> = None,
        pub(crate) plugin_device: PluginDevice = PluginDevice::Auto,
        /// These three go to their providers unchanged, and override voxlet's own options.
        #[serde(deserialize_with = "value::map")]
        pub(crate) cuda_options: BTreeMap<String, String> = BTreeMap::new(),
        #[serde(deserialize_with = "value::map")]
        pub(crate) tensorrt_options: BTreeMap<String, String> = BTreeMap::new(),
        #[serde(deserialize_with = "value::map")]
        pub(crate) plugin_options: BTreeMap<String, String> = BTreeMap::new(),
        #[serde(deserialize_with = "section::read")]
        pub(crate) server: ServerSettings = ServerSettings::default(),
    }
}

impl Config {
    /// The value of `diarizer` that is no folder.
    pub(crate) const PUBLISHED_DIARIZER: &str = "hub";

    /// Reads a YAML file. Keys that it leaves out keep their defaults.
    ///
    /// # Errors
    ///
    /// An unknown or repeated key, or a bad value, is an error that gives its line.
    pub fn from_file(path: impl AsRef<Path>) -> crate::Result<Self> {
        Ok(file::read(path.as_ref())?)
    }

    /// The settings that the command would have with no flags: those of the file that
    /// `VOXLET_CONFIG` names, if any, [with the variables](Self::with_env) over them.
    pub fn from_env() -> crate::Result<Self> {
        let file = std::env::var_os("VOXLET_CONFIG").filter(|name| !name.is_empty());
        file.map(Self::from_file).transpose()?.unwrap_or_default().with_env()
    }

    /// Overrides each key whose `VOXLET_<KEY>` variable is set and not empty.
    pub fn with_env(mut self) -> crate::Result<Self> {
        self.apply_variables(|name| std::env::var_os(name))?;
        Ok(self)
    }

    /// Whether the provider list or a placement names `provider`.
    pub(crate) fn mentions(&self, provider: Provider) -> bool {
        self.provider.iter().chain(self.placement.values()).any(|named| *named == provider)
    }

    fn apply_variables(&mut self, get: impl Fn(&str) -> Option<OsString>) -> Result<()> {
        let (own, server) = (Self::KEYS, ServerSettings::KEYS);
        for key in own.iter().filter(|key| **key != "server").chain(server) {
            let name = format!("VOXLET_{}", key.to_uppercase());
            let Ok(value) = get(&name).unwrap_or_default().into_string() else {
                reject!(InvalidInput, "{name} is not valid UTF-8");
            };
            match value.trim() {
                "" => {}
                value if server.contains(key) => self.server.set(key, value).context(name)?,
                value => self.set(key, value).context(name)?,
            }
        }
        Ok(())
    }
}
