"""The speaker models in TensorRT's form. `src/helpers/speakers/tests.rs` checks their results."""

import pytest
import speaker_models

from voxlet_export.__main__ import main

STANDARD = "gpu-fp16-none-standard"


@pytest.mark.slow
def test_both_graphs_build_into_engines_for_a_t4(tmp_path):
    import engines

    bundle = tmp_path / "bundle"
    arguments = [str(speaker_models.folder()), f"--out={bundle}", f"--variant={STANDARD}"]
    assert main(["export", *arguments]) == 0
    graphs = engines.standard_graphs(bundle, STANDARD)
    built = {name for name, file, profile in graphs if engines.build(file, profile, {})}
    assert built == {"segmenter", "embedder"}
