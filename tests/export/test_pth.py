import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest

from voxlet_export import pth
from voxlet_export.errors import ExportError
from voxlet_export.tensors import Tensor

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def written(folder, **arrays):
    path = folder / "codec.pth"
    pth.write(path, [Tensor.of(name, values) for name, values in arrays.items()])
    return path


def edit(path, ending, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, change(content) if name.endswith(ending) else content)


def test_tensors_come_back_as_written(tmp_path):
    arrays = {"a": MATRIX, "b": MATRIX[0].astype(ml_dtypes.bfloat16), "c": np.zeros(0, np.float16)}
    found = pth.read(written(tmp_path, **arrays))
    assert found.keys() == arrays.keys()
    for name, values in arrays.items():
        np.testing.assert_array_equal(found[name].read(), values, strict=True)


def test_a_transposed_view_follows_its_strides(tmp_path):
    def layout(*tuples):
        return b"".join(pickle.dumps(one, protocol=2)[2:-1] for one in tuples)

    path = written(tmp_path, a=MATRIX)
    edit(path, ".pkl", lambda index: index.replace(layout((2, 3), (3, 1)), layout((3, 2), (1, 3))))
    np.testing.assert_array_equal(pth.read(path)["a"].read(), MATRIX.T)


def test_a_training_checkpoint_gives_its_generator(tmp_path):
    path = written(tmp_path, **{"generator.a": MATRIX, "discriminator.a": -MATRIX})
    opening = pickle.dumps({"state_dict": None}, protocol=2).partition(pickle.NONE)[0]
    edit(path, ".pkl", lambda index: opening + index[2:-1] + pickle.SETITEM + pickle.STOP)
    found = pth.read(path)
    assert list(found) == ["a"]
    np.testing.assert_array_equal(found["a"].read(), MATRIX)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_calls_a_function_is_refused_before_it_runs(tmp_path, protocol):
    marker = tmp_path / "marker"

    class Hostile:
        def __reduce__(self):
            return open, (str(marker), "w")

    hostile = pickle.dumps({"a": Hostile()}, protocol)
    path = written(tmp_path, a=MATRIX)
    edit(path, ".pkl", lambda _: hostile)
    with pytest.raises(ExportError, match=r"names _?io\.open"):
        pth.read(path)
    assert not marker.exists()
    pickle.loads(hostile)["a"].close()
    assert marker.exists()


@pytest.mark.parametrize(
    ("ending", "change", "cause"),
    [
        ("data/0", lambda values: values[:-4], "outside its storage"),
        (".pkl", lambda index: index[:-9], "is refused"),
        (".pkl", lambda _: pickle.dumps([1, 2]), "is refused"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, ending, change, cause):
    path = written(tmp_path, a=MATRIX)
    edit(path, ending, change)
    with pytest.raises(ExportError, match=cause):
        pth.read(path)


def test_a_partial_download_is_named(tmp_path):
    path = written(tmp_path, a=MATRIX)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ExportError, match="cut short"):
        pth.read(path)
