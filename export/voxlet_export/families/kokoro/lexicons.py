"""The makers' English lexicons, from their package misaki (https://github.com/hexgrad/misaki).

A bundle has one file for each dialect, which is searched as it is, with no parsing. Its lines are
sorted by their bytes. Each has a word and its usual phonemes, and then any `TAG=phonemes` for a
part of speech, with tabs between them. Empty phonemes mean that the word is spelled out.
"""

from __future__ import annotations

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ...errors import ExportError
from ...source import Source

Entries = Mapping[str, str | Mapping[str, str | None]]

DIALECTS = ("us", "gb")
#: A checkpoint's own lexicons, which take the package's place: `lexicons/us_gold.json` and so on.
FOLDER = "lexicons"
_GRADES = ("gold", "silver")

_PACKAGE = "misaki==0.9.4"
_WHEEL = "misaki-0.9.4-py3-none-any.whl"
_SHA256 = "90e2eeb169786c014c429e5058d2ea6bcd02d651f2a24450ba6c9ffc0f8da15a"


def files(source: Source) -> dict[str, bytes]:
    names = [f"{dialect}_{grade}.json" for dialect in DIALECTS for grade in _GRADES]
    if any(source.on_disk(f"{FOLDER}/{name}") for name in names):
        return _by_dialect({name: source.settings(f"{FOLDER}/{name}") for name in names})
    with zipfile.ZipFile(_wheel(source)) as wheel:
        entries = {name: json.loads(wheel.read(f"misaki/data/{name}")) for name in names}
        licence = wheel.read("misaki-0.9.4.dist-info/licenses/LICENSE")
    return _by_dialect(entries) | {"misaki-LICENSE": licence}


def _by_dialect(entries: Mapping[str, Entries]) -> dict[str, bytes]:
    return {
        f"{dialect}.lexicon": _lines(*(entries[f"{dialect}_{grade}.json"] for grade in _GRADES))
        for dialect in DIALECTS
    }


def _lines(gold: Entries, silver: Entries) -> bytes:
    """A gold entry wins over a silver one, even if it differs in its first letter's case."""

    def line(word: str, entry: str | Mapping[str, str | None]) -> bytes:
        by_tag = {"DEFAULT": entry} if isinstance(entry, str) else dict(entry)
        usual = by_tag.pop("DEFAULT", None) or ""
        others = (f"{tag}={phonemes or ''}" for tag, phonemes in by_tag.items())
        return "\t".join([word, usual, *others]).encode() + b"\n"

    def is_shadowed(word: str) -> bool:
        cases = (word.lower(), word.capitalize())
        return word in cases and any(case in gold for case in cases)

    kept = {word: entry for word, entry in silver.items() if not is_shadowed(word)}
    return b"".join(sorted(line(word, entry) for word, entry in {**kept, **gold}.items()))


def _wheel(source: Source) -> Path:
    """The package, from the cache of downloads or else through pip."""
    # Imported here so that a folder with its own lexicons can be exported without the package.
    from huggingface_hub import cached_assets_path

    wheel = cached_assets_path("misaki", assets_dir=source.cache) / _WHEEL
    if _is_whole(wheel):
        return wheel
    if source.offline:
        raise _unavailable("it has not been downloaded; run once online")
    print(f"Fetching Kokoro's English lexicons: {_PACKAGE}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch:
        _download(Path(scratch))
        if not _is_whole(Path(scratch, _WHEEL)):
            raise _unavailable("the download has the wrong checksum")
        shutil.move(Path(scratch, _WHEEL), wheel)
    return wheel


def _download(folder: Path) -> None:
    def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    python: str | Path = sys.executable
    # An interpreter without pip can still make an environment that has it.
    if run(python, "-m", "pip", "-V").returncode and not run(python, "-m", "venv", "v").returncode:
        python = folder / "v/bin/python"
    # Only its data is read, so neither its dependencies nor its limit on Python's version matter.
    options = ("--no-deps", "--ignore-requires-python", "--only-binary=:all:", "--retries=2")
    done = run(python, "-m", "pip", "download", "--disable-pip-version-check", *options, _PACKAGE)
    if done.returncode:
        raise _unavailable(done.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: "))


def _is_whole(wheel: Path) -> bool:
    return wheel.is_file() and hashlib.sha256(wheel.read_bytes()).hexdigest() == _SHA256


def _unavailable(cause: str) -> ExportError:
    return ExportError(
        f"Kokoro's English lexicons come from the Python package {_PACKAGE}, which can't be had: "
        f"{cause}. A model's folder may instead hold that package's us_*.json and gb_*.json in "
        f"{FOLDER}/"
    )
