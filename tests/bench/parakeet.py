#!/usr/bin/env python3
"""Parakeet in int8 on the CPU, beside whisper-base and beside Transformers in fp32.

`speed` times the short clips, one at a time, with no side charged for loading. `accuracy` counts
word errors, and compares tokens and word times with Transformers'. `keywords` counts errors with
rare words that are said, and with a longer list of names that are not.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import jiwer
import parakeet_peer
import torch
from whisper_normalizer.english import EnglishTextNormalizer

ROOT = Path(__file__).parents[2]
SPEECH = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared")) / "speech"
SAID = "Helstone,Zarathustra,Liddy,Jamieson,Innes,Gutenberg,apomorphine,emetic,rigor mortis"
UNSAID = (
    "Kubernetes,Anthea,Okonkwo,Siobhan,Thessaloniki,metformin,Nguyen,PostgreSQL,Worcester,Hermione,"
    "Tchaikovsky,Ibuprofen,Andromeda,Theodora,Wyoming,Isolde,Beatrix,Fortinet,Halliburton,"
    "Marguerite,Toyota,Inverness,Ofelia,Shopify,Hisense,Youssef,Wasabi,Butterworth,Notting Hill,"
    "Allianz,Whitaker,Forsythe,Assam,Itzhak,Hebron,Meredith,Sotheby,Caldwell,Prentice,Morland"
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help="of speed, accuracy and keywords (default: all)")
parser.add_argument("--voxlet", default=ROOT / "target/release/voxlet")
parser.add_argument("--model", default="parakeet-tdt-0.6b-v3", help="a name or a bundle")
parser.add_argument("--quantize", default="int8")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--rounds", type=int, default=3, help="of voxlet; Transformers has one")
parser.add_argument(
    "--cache",
    type=Path,
    default=Path(tempfile.gettempdir()) / "parakeet-transformers.json",
    help="where Transformers' transcripts are kept",
)
options = parser.parse_args()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
torch.set_num_threads(options.threads)
english = EnglishTextNormalizer()


def voxlet(command, model, *arguments):
    flags = ["-m", model, "--provider", "cpu", "--threads", options.threads, "--quiet"]
    flags += ["--quantize", options.quantize]
    return subprocess.check_output(
        [options.voxlet, command, *map(str, [*arguments, *flags])], text=True
    )


def transcripts(model, files, *flags):
    lines = voxlet("transcribe", model, *files, "--format", "json", *flags).splitlines()
    return [json.loads(line) for line in lines]


def errors(files, results):
    texts = [english(result["text"]) for result in results]
    found = jiwer.process_words([*map(english, files.values())], texts)
    return f"{found.wer:.2%} ({found.substitutions + found.deletions + found.insertions})"


def speed():
    reports = {options.model: [], "whisper-base": []}
    for _ in range(options.rounds):
        for model, runs in reports.items():
            runs.append(json.loads(voxlet("bench", model, "--json", "--runs", 1, *clips)))
    parakeet_peer.transcribe(ROOT / "tests/data/sample.flac")
    began = time.perf_counter()
    for file in clips:
        parakeet_peer.transcribe(file)
    peer = time.perf_counter() - began

    times = [statistics.median(run["seconds"] for run in runs) for runs in reports.values()]
    for (model, (report, *_)), seconds in zip(reports.items(), times, strict=True):
        peak, planned = report["peak_host_bytes"] / 2**20, report["plan"]["total_bytes"] / 2**20
        print(
            f"{model}: {seconds:.1f} s, {report['audio_seconds'] / seconds:.1f}x real time, "
            f"peak {peak:.0f} MiB of {planned:.0f} planned"
        )
    ours, whisper = times
    print(f"{ours / whisper:.2f}x the time of whisper-base (goal: at most 1.6)")
    print(f"{peer / ours:.2f}x the speed of Transformers' {peer:.1f} s (goal: at least 2.5)")


def accuracy():
    for name, files in (("short clips", clips), ("long files", long_files)):
        print(
            f"{name}: word errors {errors(files, transcripts(options.model, files))}, "
            f"Transformers {errors(files, parakeet_peer.cached(files, options.cache))}, "
            f"whisper-base {errors(files, transcripts('whisper-base', files))}",
            flush=True,
        )
    # Only these are at 16 kHz, so that without detection both sides get the same samples.
    files = [file for file in clips if file.name.startswith("ls-")]
    ours = transcripts(options.model, files, "--no-vad", "--word-timestamps")
    same, differences = 0, []
    for result, peer in zip(ours, parakeet_peer.cached(files, options.cache), strict=True):
        if [token for it in result["segments"] for token in it["tokens"]] != peer["tokens"]:
            continue
        same += 1
        words = [word for segment in result["segments"] for word in segment["words"]]
        for word, (start, end) in zip(words, parakeet_peer.word_times(peer), strict=True):
            differences += [word["start"] - start, word["end"] - min(end, result["duration"])]
    equal = sum(abs(difference) < 0.002 for difference in differences)
    print(
        f"{same} of {len(files)} clips have Transformers' tokens; in those, {equal} of "
        f"{len(differences)} word times are equal, and the furthest is "
        f"{1e3 * max(map(abs, differences)):.0f} ms off"
    )


def keywords():
    for name, listed in (("no", ""), ("said", SAID), ("unsaid", UNSAID)):
        phrases = [phrase for phrase in listed.split(",") if phrase]
        results = transcripts(options.model, clips, *(f"--keyword={it}" for it in phrases))
        text = " ".join(result["text"] for result in results).lower()
        found = [phrase for phrase in phrases or SAID.split(",") if phrase.lower() in text]
        print(f"{name} keywords: word errors {errors(clips, results)}, found {found}", flush=True)


rows = [line.split("\t") for line in (SPEECH / "transcripts.tsv").read_text().splitlines()]
texts = {SPEECH / file: text for file, language, text in rows if language == "en"}
long_files = {file: text for file, text in texts.items() if file.name.startswith("long-")}
clips = {file: text for file, text in texts.items() if file.name.startswith(("ls-", "lj-"))}

sections = {section.__name__: section for section in (speed, accuracy, keywords)}
for section in options.sections or sections:
    sections[section]()
