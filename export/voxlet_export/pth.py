"""Reads and writes PyTorch's zip checkpoints without PyTorch, one tensor at a time.

Their index is a pickle, and a pickle can call any function that it names. Here it can name only
the few that describe tensors, and gets inert stand-ins for those.
"""

from __future__ import annotations

import math
import os
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .errors import ExportError
from .parallel import in_threads
from .tensors import Array, Shape, Tensor
from .variant import DTYPES

_FLOAT_STORAGES = {
    "FloatStorage": DTYPES["fp32"],
    "HalfStorage": DTYPES["fp16"],
    "BFloat16Storage": DTYPES["bf16"],
}
#: Masks and counters, which no graph needs.
_OTHER_STORAGES = ("BoolStorage", "LongStorage")
#: What pyannote's checkpoints record of their training, beside the tensors.
_NOTES = {
    ("torch.torch_version", "TorchVersion"),
    *(("pyannote.audio.core.task", name) for name in ("Specifications", "Problem", "Resolution")),
}
_INDEX = "data.pkl"
#: A training checkpoint keeps the model's tensors under this prefix, beside its discriminator's.
_GENERATOR = "generator."


class _View(NamedTuple):
    """A tensor's place in a storage. The offset and strides count values."""

    kind: str
    key: str
    offset: int
    shape: Shape
    strides: Shape

    @property
    def span(self) -> int:
        """Values from its first to its last."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((size - 1) * stride for size, stride in steps)


class _Note:
    """Stands in for any of `_NOTES`, and keeps nothing."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _View(
                storage[0], storage[1], offset, tuple(shape), tuple(strides)
            )
        if module == "torch" and name in (*_FLOAT_STORAGES, *_OTHER_STORAGES):
            return name
        if (module, name) in _NOTES:
            return _Note
        raise pickle.UnpicklingError(f"it names {module}.{name}, and may hold only tensors")

    def persistent_load(self, pid: Any) -> tuple[str, str]:
        _, kind, key, *_ = pid
        return str(kind), str(key)


def read(path: Path) -> dict[str, Tensor]:
    """The floating-point tensors of the file's state dictionary."""
    # Opening reads the whole list of entries. Forked workers must not share a file's position.
    opened: Callable[[int], zipfile.ZipFile] = cache(lambda process: zipfile.ZipFile(path))
    try:
        with zipfile.ZipFile(path) as archive:
            indexes = [name for name in archive.namelist() if name.endswith(f"/{_INDEX}")]
            if not indexes:
                raise ValueError(f"it has no {_INDEX}")
            with archive.open(indexes[0]) as file:
                state = _Unpickler(file).load()
            storages = indexes[0].removesuffix(_INDEX) + "data/"
            return {
                name: _tensor(opened, name, view, archive.getinfo(storages + view.key))
                for name, view in _model_entries(state).items()
                if isinstance(view, _View) and view.kind in _FLOAT_STORAGES
            }
    except zipfile.BadZipFile as error:
        raise ExportError(
            f"{path} is not a whole PyTorch zip file (is it cut short, or a Git LFS pointer?)"
        ) from error
    except (
        pickle.UnpicklingError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise ExportError(f"{path} is refused: {error}") from error


def _model_entries(state: dict[str, Any]) -> dict[str, Any]:
    state = state.get("state_dict", state)
    prefixed = {name: value for name, value in state.items() if name.startswith(_GENERATOR)}
    return {name.removeprefix(_GENERATOR): value for name, value in (prefixed or state).items()}


def _tensor(
    opened: Callable[[int], zipfile.ZipFile], name: str, view: _View, storage: zipfile.ZipInfo
) -> Tensor:
    dtype = _FLOAT_STORAGES[view.kind]
    whole = all(isinstance(n, int) and n >= 0 for n in (view.offset, *view.shape, *view.strides))
    if not whole or (view.offset + view.span) * dtype.itemsize > storage.file_size:
        raise ValueError(f"tensor {name} lies outside its storage")
    return Tensor(name, view.shape, dtype, partial(_load, opened, storage.filename, view))


def _load(opened: Callable[[int], zipfile.ZipFile], storage: str, view: _View) -> Array:
    dtype, archive = _FLOAT_STORAGES[view.kind], opened(os.getpid())
    try:
        with archive.open(storage) as file:
            file.seek(view.offset * dtype.itemsize)
            raw = file.read(view.span * dtype.itemsize)
        strides = [stride * dtype.itemsize for stride in view.strides]
        # The constructor checks that the strides stay inside the buffer.
        return np.ndarray(view.shape, dtype, raw, strides=strides).copy()
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        raise ExportError(
            f"{archive.filename} is damaged at {storage}; download it again"
        ) from error


def write(path: Path, tensors: Sequence[Tensor]) -> None:
    entries = b"".join(_pickled_entry(str(key), tensor) for key, tensor in enumerate(tensors))
    index = pickle.PROTO + b"\x02" + pickle.EMPTY_DICT + pickle.MARK + entries + pickle.SETITEMS
    with zipfile.ZipFile(path, "w") as archive:

        def add(name: str, content: bytes) -> None:
            # An entry made this way has a fixed date, so equal tensors give equal files.
            archive.writestr(zipfile.ZipInfo(f"{path.stem}/{name}"), content)

        add(_INDEX, index + pickle.STOP)
        add("version", b"3\n")
        for key, values in enumerate(in_threads(tensor.read for tensor in tensors)):
            add(f"data/{key}", values.tobytes())


def _pickled_entry(key: str, tensor: Tensor) -> bytes:
    """A name and its tensor, opcode by opcode: `pickle` only names what it can import."""

    def plain(*values: object) -> bytes:
        # Without the protocol mark before each value and the stop after it.
        return b"".join(pickle.dumps(value, protocol=2)[2:-1] for value in values)

    def named(module: str, name: str) -> bytes:
        return pickle.GLOBAL + f"{module}\n{name}\n".encode()

    def tupled(*items: bytes) -> bytes:
        return pickle.MARK + b"".join(items) + pickle.TUPLE

    kind = next(kind for kind, dtype in _FLOAT_STORAGES.items() if dtype == tensor.dtype)
    storage = tupled(plain("storage"), named("torch", kind), plain(key, "cpu", tensor.size))
    strides = tuple(math.prod(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape)))
    layout = plain(0, tensor.shape, strides, False, OrderedDict())
    arguments = tupled(storage, pickle.BINPERSID, layout)
    rebuild = named("torch._utils", "_rebuild_tensor_v2")
    return plain(tensor.name) + rebuild + arguments + pickle.REDUCE
