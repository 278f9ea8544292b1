"""Reads the examples of the manual, and makes the files and models that they name."""

import os
import re
import shutil
import subprocess
import textwrap

import toy_voice
import yaml
from command import ROOT

from voxlet_export import random_checkpoint
from voxlet_export.family import all_families

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_BLOCK = re.compile(r"^( *)```(\w+)([^\n]*)\n(.*?)^\1```", re.M | re.S)
#: A file or a folder, and before it whatever makes it an output.
_PATH = re.compile(
    r"""(-o |--out |--output |> )?(?<![\w/:.~-])([\w*][\w*./-]*(?:\.\w+|/))(?![\w(/])"""
)
#: How ffmpeg writes a kind of recording, if its name doesn't say enough.
_RECORDINGS = dict.fromkeys(["flac", "m4a", "mp3", "mp4", "ogg", "opus", "webm"], "") | {
    "wav": "-ac 2",
    "mkv": "-map 0 -map 0",
    "pcm": "-f s16le -ar 16000",
    "ulaw": "-f mulaw -ar 8000",
}


def blocks(page, language):
    """The page's fenced blocks of that language, but for those marked `ignore`."""
    found = _BLOCK.findall(page.read_text())
    return [
        textwrap.dedent(code)
        for _, tag, mark, code in found
        if tag == language and "ignore" not in mark
    ]


def named_files():
    """Each YAML block that opens with a file's name in a comment, by that name."""
    every = (code for page in PAGES for code in blocks(page, "yaml"))
    return {name[1]: code for code in every if (name := re.match(r"# (\S+\.yaml)\n", code))}


def provide_files(code, folder):
    """Makes each input that `code` names and `folder` lacks."""
    for as_output, name in _PATH.findall(code):
        path = folder / name.replace("*", "any")
        path = path / "any.wav" if name.endswith("/") else path
        kind = path.suffix[1:]
        if as_output or path.exists() or not path.resolve().is_relative_to(folder.resolve()):
            continue
        if kind in _RECORDINGS:
            path.parent.mkdir(parents=True, exist_ok=True)
            convert = ["ffmpeg", "-v", "error", "-t", "2", "-i", ROOT / "tests/data/sample.flac"]
            subprocess.run([*convert, *_RECORDINGS[kind].split(), path], check=True)
        elif kind in ("md", "txt") and "/" not in name:
            path.write_text("# A chapter\n\nHello there.\n")
        elif kind == "onnx" and "/" not in name:
            _write_voice(path)
        elif name in named_files():
            path.write_text(named_files()[name])


def provide_models(hub):
    """Fills a download cache with a tiny model for each one in the catalog, or named in a page."""
    entries = [yaml.safe_load(file.read_text()) for file in ROOT.glob("models/*.yaml")]
    pages = "\n".join(page.read_text() for page in PAGES)
    voices = re.findall(r"rhasspy/piper-voices/\S+\.onnx", pages)
    entries += [{"source": voice, "family": "piper"} for voice in voices]
    for entry in entries:
        owner, name, *file = entry["source"].split("/", 2)
        repository, family = hub / f"models--{owner}--{name}", entry["family"]
        main = repository / "refs/main"
        if not main.exists():
            main.parent.mkdir(parents=True)
            main.write_text(entry.get("revision", "0" * 40))
        snapshot = repository / "snapshots" / main.read_text()
        if all_families()[family].random_sizes:
            if not (hub / family).exists():
                random_checkpoint.write(family, "tiny", 0, hub / family)
            shutil.copytree(hub / family, snapshot, copy_function=os.link)
        else:
            _write_voice(snapshot.joinpath(*file))


def _write_voice(path):
    """A Piper voice of four speakers, which takes any phoneme."""
    ids = {chr(code): [code] for code in range(0x400)}
    phonemes = {"phoneme_type": "espeak", "espeak": {"voice": "en-us"}, "phoneme_id_map": ids}
    path.parent.mkdir(parents=True, exist_ok=True)
    toy_voice.write(path.parent, path.stem, **phonemes, num_symbols=len(ids), num_speakers=4)
