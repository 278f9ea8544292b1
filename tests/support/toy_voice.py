"""A voice in Piper's layout whose samples can be worked out by hand."""

import json

import onnx

# Each id lasts ceil(length scale) samples. Without noise, each sample is a tenth of the speaker's
# id plus a thousandth of the sum of the ids.
GRAPH = """
<ir_version: 8, opset_import: ["": 15]>
toy (int64[1, n] input, int64[1] input_lengths, float[3] scales, int64[1] sid)
    => (float[1, 1, 1, t] output)
<int64[1] zero = {0}, int64[1] one = {1}, int64[2] ones = {1, 1}, int64[1] hundred = {100},
 float[1, 1, 1] gain = {0.001}>
{
    noise_scale = Gather(scales, zero)
    length_scale = Gather(scales, one)
    duration = Ceil(length_scale)
    count = Cast<to = 1>(input_lengths)
    total = Mul(duration, count)
    samples = Cast<to = 7>(total)
    shape = Concat<axis = 0>(ones, samples)
    sum = ReduceSum<keepdims = 0>(input)
    offset = Mul(sid, hundred)
    code = Add(sum, offset)
    level = Cast<to = 1>(code)
    steady = Expand(level, shape)
    noise = RandomNormalLike(steady)
    hiss = Mul(noise, noise_scale)
    latent = Sum(steady, hiss)
    audio = Conv<pads = [0, 0], strides = [1]>(latent, gain)
    output = Unsqueeze(audio, one)
}
"""

SETTINGS = {
    "audio": {"sample_rate": 16000},
    "inference": {"length_scale": 3.5},
    "phoneme_type": "text",
    "num_symbols": 8,
    "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "a": [3], "b": [4], "c": [5], "ab": [6]},
    "num_speakers": 3,
    "speaker_id_map": {"ann": 2},
}


def write(folder, name="toy", graph=GRAPH, **changes):
    path = folder / f"{name}.onnx"
    onnx.save(onnx.parser.parse_model(graph), path)
    (folder / f"{name}.onnx.json").write_text(json.dumps(SETTINGS | changes))
    return path
