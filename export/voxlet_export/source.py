"""Where a checkpoint's files come from: a folder, or a Hugging Face repository."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import finite, foreign, pth, safetensors
from .errors import DownloadError, ExportError
from .tensors import Tensor, Weights

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/([^@]+\.onnx))?(?:@(.+))?")
_CHECKPOINT_SUFFIXES = {".safetensors", ".pth", ".pt", ".bin", ".onnx", ".json", ".yaml"}
#: The speaker models have no config, so this file marks their folder.
SPEAKER_EMBEDDER = "campplus_cn_en_common.pt"
_SAFETENSORS = "model.safetensors"
_PICKLED = "pytorch_model.bin"


class Settings(dict[str, Any]):
    """A config file's object, where a missing key is an error that names the key and the file."""

    def __init__(self, file: str, values: object) -> None:
        if not isinstance(values, dict):
            raise ExportError(f"{file} should hold an object of settings")
        super().__init__(values)
        self.file = file

    def __missing__(self, key: str) -> Any:
        raise ExportError(f"{self.file} has no {key!r}")

    def section(self, key: str) -> Settings:
        return Settings(f"{key} in {self.file}", self[key])

    def size(self, key: str) -> int:
        value = self[key]
        if not isinstance(value, int) or value <= 0:
            raise ExportError(f"{key!r} of {self.file} is {value!r}, not a positive whole number")
        return value


class Source(ABC):
    """A checkpoint whose files are fetched when they are first asked for."""

    #: For what a family fetches from elsewhere: the folder for downloads, and whether it may not.
    cache: Path | None = None
    offline = False

    def __init__(self, name: str, entry: str) -> None:
        self.name = name
        #: The file that says what the model is: `config.json`, or a ready `.onnx` graph.
        self.entry = entry
        #: Leave weight files where they are, and stand in for those that are not on disk.
        self.configs_only = False
        self.opened: dict[str, Weights] = {}

    @abstractmethod
    def find(self, file: str) -> Path | None:
        """The file on disk, or None if the checkpoint has none."""

    @abstractmethod
    def on_disk(self, file: str) -> Path | None:
        """The file if it is here without a download."""

    @abstractmethod
    def revision(self) -> str:
        """Changes whenever the checkpoint does."""

    def path(self, file: str) -> Path:
        found = self.find(file)
        if found is None:
            if file in ("config.json", _SAFETENSORS, f"{self.entry}.json"):
                foreign.refuse(self)
            raise self.absence(file)
        return found

    def absence(self, file: str) -> ExportError:
        """The error for a file that wasn't found."""
        return ExportError(f"{self.name} has no {file}")

    def settings(self, file: str, *, optional: bool = False) -> Settings:
        if optional and self.find(file) is None:
            return Settings(file, {})
        try:
            return Settings(file, json.loads(self.path(file).read_bytes()))
        except ValueError as error:
            raise ExportError(f"{file} of {self.name} is not valid JSON: {error}") from error

    def weights(
        self, file: str = _SAFETENSORS, read: Callable[[Path], dict[str, Tensor]] = safetensors.read
    ) -> Weights:
        """The tensors of `file`, or of the shards that `file`.index.json lists.

        Transformers' older file stands in for a `model.safetensors` that the checkpoint lacks.
        """
        if file not in self.opened:
            name = file
            if file == _SAFETENSORS and not self._shards(file) and self._shards(_PICKLED):
                name, read = _PICKLED, pth.read
            self.opened[file] = Weights(name, self._read_shards(name, read))
        return self.opened[file]

    def _shards(self, file: str) -> list[str]:
        """The files that hold the tensors of `file`; none if the checkpoint lacks it."""
        locate = self.on_disk if self.configs_only else self.find
        index = f"{file}.index.json"
        if locate(file) is not None:
            return [file]
        if locate(index) is not None:
            return sorted(set(self.settings(index).section("weight_map").values()))
        return []

    def _read_shards(
        self, file: str, read: Callable[[Path], dict[str, Tensor]]
    ) -> dict[str, Tensor] | None:
        shards = self._shards(file) or [file]
        if self.configs_only and not all(map(self.on_disk, shards)):
            return None
        return {
            name: finite.checked(tensor, shard)
            for shard in shards
            for name, tensor in read(self.path(shard)).items()
        }


class Folder(Source):
    def __init__(self, path: Path) -> None:
        path = path.absolute()
        self._root = path if path.is_dir() else path.parent
        super().__init__(str(path.resolve()), _entry_of(path) if path.is_dir() else path.name)

    def find(self, file: str) -> Path | None:
        return self._root / file if (self._root / file).is_file() else None

    def on_disk(self, file: str) -> Path | None:
        return self.find(file)

    def revision(self) -> str:
        if self.entry.endswith(".onnx"):
            files = [self._root / self.entry, self._root / f"{self.entry}.json"]
        else:
            files = [*self._root.glob("*"), *self._root.glob("[!.]*/*")]
        digest = hashlib.sha256()
        for file in sorted(files):
            exported_here = file.parent != self._root and (file.parent / "manifest.json").exists()
            if file.suffix in _CHECKPOINT_SUFFIXES and file.is_file() and not exported_here:
                status = file.stat()
                name = file.relative_to(self._root)
                digest.update(f"{name} {status.st_size} {status.st_mtime_ns}\n".encode())
        return digest.hexdigest()[:16]


def _entry_of(folder: Path) -> str:
    """`config.json`, unless the folder holds a Piper voice or the speaker models."""
    if (folder / SPEAKER_EMBEDDER).is_file():
        return SPEAKER_EMBEDDER
    voices = sorted(file.stem for file in folder.glob("*.onnx.json"))
    if len(voices) > 1:
        raise ExportError(f"{folder} holds several voices; name one: {', '.join(voices)}")
    return voices[0] if voices else "config.json"


class Hub(Source):
    def __init__(
        self, repo: str, graph: str | None, revision: str | None, cache: Path | None, offline: bool
    ) -> None:
        super().__init__(f"{repo}/{graph}" if graph else repo, graph or "config.json")
        self._repo, self._cache, self._offline = repo, cache, offline
        #: A branch, a tag or a commit; by default the main branch.
        self.requested = revision
        #: Fixed by the first download, so that all files come from one commit.
        self._commit: str | None = None
        self._checked: set[Path] = set()

    def find(self, file: str) -> Path | None:
        found = self._download(file, self._offline)
        if found is None or self.configs_only or found in self._checked:
            return found
        self._checked.add(found)
        if not _is_damaged(found):
            return found
        damage = f"the download {found} is damaged (wrong checksum)"
        if self._offline:
            raise ExportError(f"{damage}; run once online to have it replaced")
        print(f"Fetching {file} again: {damage}", file=sys.stderr)
        found.resolve().unlink()
        found.unlink()
        return self._download(file, cached_only=False)

    def on_disk(self, file: str) -> Path | None:
        return self._download(file, cached_only=True)

    def revision(self) -> str:
        self.path(self.entry)
        return self._commit or ""

    @property
    def _id(self) -> str:
        return f"{self._repo}@{self.requested}" if self.requested else self._repo

    def absence(self, file: str) -> ExportError:
        if self._offline:
            return ExportError(f"{file} of {self._id} has not been downloaded; run once online")
        if self._commit is None:
            return DownloadError(f"Hugging Face has no model {self._id} with a file {file}")
        return super().absence(file)

    def _download(self, file: str, cached_only: bool) -> Path | None:
        # Imported here so that a folder can be exported without the package.
        from huggingface_hub import errors, hf_hub_download

        try:
            found = hf_hub_download(
                self._repo,
                file,
                revision=self._commit or self.requested,
                cache_dir=self._cache,
                local_files_only=cached_only,
            )
        except errors.LocalEntryNotFoundError as error:
            # A mirror answers a plain 404, without the header that marks a missing file.
            response = getattr(error.__cause__, "response", None)
            if cached_only or (response is not None and response.status_code == 404):
                return None
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise DownloadError(f"can't download {self._id} from Hugging Face: {cause}") from error
        except errors.EntryNotFoundError:
            return None
        except errors.RevisionNotFoundError as error:
            raise DownloadError(f"{self._repo} has no revision {self.requested}") from error
        except errors.HfHubHTTPError as error:
            raise DownloadError(
                f"Hugging Face refused {self._id} (HTTP {error.response.status_code}): check the "
                "id, and set HF_TOKEN if the model is private or gated"
            ) from error
        # The cache keeps a file at snapshots/COMMIT/FILE.
        self._commit = Path(found).parents[file.count("/")].name
        return Path(found)


def _is_damaged(download: Path) -> bool:
    """The cache links a large file to a blob that is named by its SHA-256.

    Small files are left alone: people edit them, and damage makes them invalid JSON.
    """
    blob, digest = download.resolve(), hashlib.sha256()
    if not download.is_symlink() or not re.fullmatch("[0-9a-f]{64}", blob.name):
        return False
    with blob.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest() != blob.name


def open_source(name: str, cache: Path | None = None, offline: bool = False) -> Source:
    if Path(name).exists():
        return Folder(Path(name))
    hub_id = _HUB_ID.fullmatch(name)
    if hub_id is None:
        raise ExportError(f"{name} is neither a folder nor a Hugging Face id (owner/model)")
    return Hub(hub_id[1], hub_id[2], hub_id[3], cache, offline)
