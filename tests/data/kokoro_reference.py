"""Writes `kokoro-source.safetensors`: what the hub's graph makes of a few values of pitch."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

# Unvoiced steps, and a negative one after a voiced one, as the model gives them.
PITCH = np.float32([[212.5, 180.3, -0.7, 4.0, 95.1, 301.9]])

model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
nodes = {node.name.removeprefix("/decoder/decoder/"): node for node in model.graph.node}
pitch, spectra = (
    nodes["generator/f0_upsamp/Resize"].input[0],
    nodes["generator/noise_convs.1/Conv"].input[0],
)
weights = {it.name: it for it in model.graph.initializer}
mixer = "generator/m_source/l_linear"
tensors = {
    "pitch": PITCH[0],
    "harmonics": onnx.numpy_helper.to_array(weights[nodes[f"{mixer}/MatMul"].input[1]]).ravel(),
    "bias": onnx.numpy_helper.to_array(weights[nodes[f"{mixer}/Add"].input[0]]),
}
typed = onnx.helper.make_tensor_value_info
model.graph.value_info.extend(
    typed(name, onnx.TensorProto.FLOAT, None) for name in (pitch, spectra)
)
part = onnx.utils.Extractor(model).extract_model([pitch], [spectra])
part.graph.input[0].type.tensor_type.ClearField("shape")
(found,) = onnxruntime.InferenceSession(part.SerializeToString()).run(None, {pitch: PITCH[None]})
tensors["spectra"] = np.ascontiguousarray(found[0].T)
save_file(tensors, Path(__file__).with_name("kokoro-source.safetensors"))
