//! Chooses the attention kernel.

use std::fmt;

use anyhow::Result;

use super::gpu::Gpu;
use super::policy::{self, AS_SET, Reasoned};
use super::variant::Form;
use super::{Footprint, Machine};
use crate::config::{Attention, Config, Dtype, Kernels};
use crate::error::reject;

/// The first ONNX Runtime whose unfused `GroupQueryAttention` is known to be right. That of 1.26
/// allocates no buffer for the unpacked and rotated queries, and silently uses the raw ones.
const FIRST_WITH_RIGHT_UNFUSED: (u32, u32) = (1, 31);
/// The option of the CUDA provider that overrides the plan's kernel.
pub const SDPA_KERNEL: &str = "sdpa_kernel";

/// How a decoder computes attention, in the order that `attention: auto` prefers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Flash,
    /// The fused node, run as two matmuls and a softmax with scores in fp32. For grouped heads this
    /// beats the efficient kernel, which copies the whole cache for each query head on every step.
    Unfused,
    Efficient,
    /// Separate nodes for the matmuls and the softmax.
    Math,
}

impl Kernel {
    /// The kernel of the model's other graphs.
    pub fn outside_decoder(self) -> Self {
        if self == Self::Unfused { Self::Efficient } else { self }
    }

    /// The value of `attention` that a plan reports.
    pub fn setting(self) -> Attention {
        match self {
            Self::Flash => Attention::Flash,
            Self::Unfused | Self::Efficient => Attention::Efficient,
            Self::Math => Attention::Math,
        }
    }

    /// The form of the graphs, in which this kernel runs any attention that voxlet's own don't.
    pub fn form(self, kernels: Kernels) -> Form {
        match (self, kernels) {
            (_, Kernels::Own) => Form::Own,
            (Self::Math, _) => Form::Math,
            _ => Form::Fused,
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfused => f.pad("unfused"),
            _ => self.setting().fmt(f),
        }
    }
}

/// A kernel, with the precision and the heads that a decoder on the GPU would run it at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelCase {
    pub kernel: Kernel,
    pub dtype: Dtype,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
}

/// A kernel that failed its known-answer test, which no plan then uses.
#[derive(Clone, Debug)]
pub struct KernelFault {
    pub case: KernelCase,
    /// Its distance from the right answer, as a share of that answer's size.
    pub error: f32,
}

/// The kernel that a plan would give this model's decoder; `None` unless it has one on the GPU.
pub fn decoder_kernel(
    config: &Config,
    machine: &Machine,
    footprint: &Footprint,
) -> Result<Option<Reasoned<KernelCase>>> {
    let provider = policy::provider(config, machine, footprint)?.0;
    let gpu = machine.gpu.as_ref().ok().filter(|_| provider.is_gpu());
    let dtype = policy::dtype(config, gpu, footprint)?.0;
    let choice = AttentionChoice { machine, gpu, dtype, footprint };
    let (kernel, reason) = choice.choose(config)?;
    Ok(choice.case(kernel).map(|case| (case, reason)))
}

/// What the kernel is chosen from. A `gpu` of `None` means that the model runs on the CPU.
pub struct AttentionChoice<'a> {
    pub machine: &'a Machine,
    pub gpu: Option<&'a Gpu>,
    pub dtype: Dtype,
    pub footprint: &'a Footprint,
}

impl AttentionChoice<'_> {
    /// A kernel that was asked for is refused if it can't run or has failed its test. Under `auto`,
    /// the next one takes its place.
    pub fn choose(&self, config: &Config) -> Result<Reasoned<Kernel>> {
        let (first, reason) = self.preferred(config.attention)?;
        let applies = self.gpu.is_some() && first != Kernel::Math;
        let overridden = config.cuda_options.get(SDPA_KERNEL).filter(|_| applies);
        let Some(failure) = self.failure(first) else {
            let note = overridden.map(|value| format!("; `{SDPA_KERNEL}: {value}` overrides it"));
            return Ok((first, reason + &note.unwrap_or_default()));
        };
        if let Some(value) = overridden {
            reject!(
                Unsupported,
                "the attention kernel of `{SDPA_KERNEL}: {value}` {failure}; remove \
                 `{SDPA_KERNEL}` from `cuda_options`"
            );
        }
        if config.attention != Attention::Auto {
            reject!(Unsupported, "{first} attention {failure}; use `attention: auto`");
        }
        let mut failures = Vec::new();
        let all = [Kernel::Flash, Kernel::Unfused, Kernel::Efficient, Kernel::Math];
        for kernel in all.into_iter().filter(|kernel| self.suits(*kernel)) {
            match self.failure(kernel) {
                Some(failure) => failures.push(format!("{kernel} attention {failure}")),
                None => return Ok((kernel, failures.join("; "))),
            }
        }
        reject!(Unsupported, "{}; use `provider: cpu`", failures.join("; "))
    }

    /// The choice if no kernel has failed its test.
    fn preferred(&self, asked: Attention) -> Result<Reasoned<Kernel>> {
        use Kernel::{Efficient, Flash, Math, Unfused};
        let lacks_fused = self.gpu.is_some() && self.dtype == Dtype::Fp32;
        let (major, minor) = self.machine.runtime_release;
        Ok(match (asked, self.why_not_flash()) {
            _ if self.footprint.prebuilt => {
                (Math, "ready-made graphs have their own attention".into())
            }
            (Attention::Math, _) => (Math, AS_SET.into()),
            (Attention::Flash, Some(why)) => reject!(Unsupported, "{why}; use `attention: auto`"),
            (Attention::Flash | Attention::Efficient, _) if lacks_fused => reject!(
                Unsupported,
                "{asked} attention has no fp32 kernel on CUDA; use `attention: math` or \
                 `dtype: fp16`"
            ),
            (Attention::Flash, None) => (Flash, AS_SET.into()),
            (Attention::Efficient, _) => (Efficient, AS_SET.into()),
            _ if self.gpu.is_none() => (Efficient, "ONNX Runtime's fused CPU kernels".into()),
            _ if lacks_fused => (Math, "the fused CUDA kernels have no fp32".into()),
            (_, None) => (Flash, "this GPU and this build of ONNX Runtime both have it".into()),
            (_, Some(why)) if self.suits(Unfused) => (
                Unfused,
                format!(
                    "{why}; on ONNX Runtime {major}.{minor} the decoder's grouped heads use the \
                     unfused kernel, which is faster"
                ),
            ),
            (_, Some(why)) if self.has_grouped_heads() => (
                Efficient,
                format!(
                    "{why}; the unfused kernel is faster for grouped heads, but can't be trusted \
                     on ONNX Runtime {major}.{minor}"
                ),
            ),
            (_, Some(why)) => (Efficient, why),
        })
    }

    /// Whether `auto` may use this kernel on the GPU.
    fn suits(&self, kernel: Kernel) -> bool {
        match kernel {
            Kernel::Math => true,
            _ if self.dtype == Dtype::Fp32 => false,
            Kernel::Flash => self.why_not_flash().is_none(),
            Kernel::Unfused => {
                self.has_grouped_heads() && self.machine.runtime_release >= FIRST_WITH_RIGHT_UNFUSED
            }
            Kernel::Efficient => true,
        }
    }

    fn has_grouped_heads(&self) -> bool {
        self.footprint.cache.as_ref().is_some_and(|kv| kv.kv_heads < kv.heads)
    }

    fn case(&self, kernel: Kernel) -> Option<KernelCase> {
        let kv = self.gpu.and(self.footprint.cache.as_ref())?;
        let (dtype, heads, kv_heads, head_dim) = (self.dtype, kv.heads, kv.kv_heads, kv.head_dim);
        Some(KernelCase { kernel, dtype, heads, kv_heads, head_dim })
    }

    /// The rest of a sentence that starts with the kernel's name, if it has failed its test.
    fn failure(&self, kernel: Kernel) -> Option<String> {
        let case = self.case(kernel)?;
        let fault = self.machine.kernel_faults.iter().find(|fault| fault.case == case)?;
        let (major, minor) = self.machine.runtime_release;
        Some(format!(
            "gave wrong results in a test on ONNX Runtime {major}.{minor} (relative error {:.2})",
            fault.error
        ))
    }

    fn why_not_flash(&self) -> Option<String> {
        match self.gpu {
            None => Some("flash attention needs a GPU, and the provider is cpu".into()),
            Some(Gpu { capability: (major, minor), .. }) if *major < 8 => Some(format!(
                "this GPU can't run flash attention: it has capability {major}.{minor}, not 8.0"
            )),
            Some(_) if !self.machine.runtime_has_flash => {
                Some("this build of ONNX Runtime lacks flash attention".into())
            }
            Some(_) => None,
        }
    }
}
