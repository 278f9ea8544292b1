//! Settings whose value is one of a few keywords.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{parse, value};
use crate::error::reject;

/// Defines an enum that is parsed, displayed and serialized as the flags spell it.
///
/// A variant's first spelling is its name and the rest are aliases. `refuse` gives keywords that
/// are recognised but unsupported, each with its message.
macro_rules! choice {
    (
        $(#[$doc:meta])*
        $name:ident, $what:literal {
            $($(#[$variant_doc:meta])* $variant:ident = $spelling:literal $(| $alias:literal)*,)+
        }
        $(refuse $refused:pat => $why:literal)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl FromStr for $name {
            type Err = crate::Error;

            fn from_str(text: &str) -> crate::Result<Self> {
                let valid = [$($spelling),+];
                match parse::keyword(text).as_str() {
                    $($spelling $(| $alias)* => Ok(Self::$variant),)+
                    $($refused => reject!(Unsupported, $why),)*
                    _ => reject!(InvalidInput, "{}", parse::unknown($what, text, &valid)),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $spelling,)+
                })
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                value::scalar(deserializer, |text| Ok(text.parse()?))
            }
        }
    };
}

choice! {
    /// Where the graphs run.
    Provider, "provider" {
        /// CUDA if it can run, otherwise the CPU.
        #[default]
        Auto = "auto",
        /// The CPU.
        Cpu = "cpu",
        /// An NVIDIA GPU.
        Cuda = "cuda" | "gpu",
        /// TensorRT engines on an NVIDIA GPU, with CUDA for the graphs that have none.
        TensorRt = "tensorrt" | "trt",
        /// The ONNX Runtime plugin that the config names, with the CPU for the nodes that it leaves.
        Plugin = "plugin",
    }
}

impl Provider {
    /// Whether its tensors live on an NVIDIA GPU.
    pub(crate) fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::TensorRt)
    }

    /// Whether it compiles graphs, and so takes them in standard ops.
    pub(crate) fn is_compiler(self) -> bool {
        matches!(self, Self::TensorRt | Self::Plugin)
    }

    /// The provider of ONNX Runtime's own kernels on the same device.
    pub(crate) fn fallback(self) -> Self {
        match self {
            Self::TensorRt => Self::Cuda,
            Self::Plugin => Self::Cpu,
            own => own,
        }
    }
}

choice! {
    /// The hardware that a plugin runs on.
    PluginDevice, "plugin device" {
        /// The first that the plugin offers.
        #[default]
        Auto = "auto",
        /// The CPU.
        Cpu = "cpu",
        /// A GPU.
        Gpu = "gpu",
        /// A neural processor.
        Npu = "npu",
    }
}

choice! {
    /// A floating-point precision.
    Dtype, "dtype" {
        /// The precision that suits the device and the model.
        #[default]
        Auto = "auto",
        /// 32-bit floats.
        Fp32 = "fp32" | "float32" | "f32" | "float",
        /// IEEE 16-bit floats.
        Fp16 = "fp16" | "float16" | "f16" | "half",
        /// 16-bit floats with the range of fp32. Needs compute capability 8.0.
        Bf16 = "bf16" | "bfloat16",
    }
    refuse "int8" | "int4" => "int8 and int4 are values of `quantize`, not of `dtype`"
}

choice! {
    /// Weight-only quantization.
    Quantize, "quantization" {
        /// int8 on the CPU; on a GPU, the highest precision that fits and projects to real time.
        #[default]
        Auto = "auto",
        /// Weights keep the plan's precision.
        None = "none" | "off" | "no" | "false",
        /// 8-bit weights.
        Int8 = "int8" | "i8" | "q8" | "8bit",
        /// 4-bit weights, with the sensitive ones kept at 8 bits.
        Int4 = "int4" | "i4" | "q4" | "4bit",
    }
}

choice! {
    /// Whose kernels run a model.
    Kernels, "kernels" {
        /// voxlet's own where they can run and pass their test, and otherwise the stock ones.
        #[default]
        Auto = "auto",
        /// voxlet's own. On a GPU they need CUDA, compute capability 7.5 and NVRTC, and compute in
        /// fp16. On the CPU they are a convolution for voices, which needs AVX2 and a quantization.
        Own = "own",
        /// ONNX Runtime's.
        Stock = "stock",
    }
}

choice! {
    /// An attention kernel.
    Attention, "attention" {
        /// The fastest kernel that the device and the runtime have.
        #[default]
        Auto = "auto" | "sdpa",
        /// FlashAttention 2. Needs compute capability 8.0 and a runtime that was built with it.
        Flash = "flash" | "flash_attention_2" | "flash_attention" | "flash_attn",
        /// The fused memory-efficient kernel on a GPU, and the fused kernels on the CPU.
        Efficient = "efficient" | "memory_efficient" | "mem_efficient",
        /// Matmuls and a softmax, which run anywhere.
        Math = "math" | "eager",
    }
}
