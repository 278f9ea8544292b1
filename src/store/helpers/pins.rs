//! Where each helper's files are published, and their SHA-256.

use super::{Bundled, File, Helper, Origin};

const SILERO_PACKAGE: &str = "silero-vad==6.3";

/// <https://github.com/snakers4/silero-vad>
pub const DETECTOR: Helper = Helper {
    title: "the speech detector, Silero VAD (MIT)",
    folder: "detector/silero-vad-6.3",
    bundled: Bundled::AsPublished,
    files: &[
        File {
            name: "silero-vad-6.3.onnx",
            origin: Origin::Package(SILERO_PACKAGE, "silero_vad/data/silero_vad_16k_sequence.onnx"),
            sha256: Some("b8918bcf4e9e13870dd43a6eda22ab4faaa0afcb22b9c7cd6bc85900d30cffca"),
        },
        File {
            name: "silero-vad-LICENSE",
            origin: Origin::Package(SILERO_PACKAGE, "silero_vad-6.3.dist-info/licenses/LICENSE"),
            sha256: None,
        },
    ],
};

/// The segmenter's own repository needs an account, so it comes from a mirror of the same file.
pub const DIARIZER: Helper = Helper {
    title: "the speaker models, pyannote's segmentation 3.0 (MIT) and CAM++ (Apache-2.0)",
    folder: "diarizer/pyannote-campplus",
    bundled: Bundled::ExportedTo("diarizer"),
    files: &[
        File {
            name: "pytorch_model.bin",
            origin: Origin::Hub {
                endpoint: ("HF_ENDPOINT", "https://huggingface.co"),
                folder: "tensorlake/segmentation-3.0/resolve/main",
            },
            sha256: Some("da85c29829d4002daedd676e012936488234d9255e65e86dfab9bec6b1729298"),
        },
        File {
            name: "campplus_cn_en_common.pt",
            origin: Origin::Hub {
                endpoint: ("MODELSCOPE_ENDPOINT", "https://modelscope.cn"),
                folder: "models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0",
            },
            sha256: Some("92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199"),
        },
    ],
};
