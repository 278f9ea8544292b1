#!/usr/bin/env python3
"""Whisper on the CPU, beside faster-whisper in int8: the same files, threads, language and beams.

    whisper.py                                      greedy: times and word errors
    whisper.py --beam-size 1 5                      and five beams, with their cost over greedy
    whisper.py --models whisper-base whisper-small  voxlet's models beside each other, with no peer

Where faster-whisper can't download its own model, convert OpenAI's (this needs transformers and
torch) and pass the folder as `--peer-model`:

    ct2-transformers-converter --model openai/whisper-base --copy_files tokenizer.json \\
        --output_dir DIR
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import jiwer
from whisper_normalizer.english import EnglishTextNormalizer

ROOT = Path(__file__).parents[2]
SPEECH = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared")) / "speech"
SAMPLE = ROOT / "tests/data/sample.flac"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--voxlet", default=ROOT / "target/release/voxlet")
parser.add_argument("--model", default="whisper-base")
parser.add_argument("--peer-model", help="a name or a CTranslate2 folder [default: as --model]")
parser.add_argument("--language", default="en", help="given to both sides; auto has them detect it")
parser.add_argument("--beam-size", type=int, nargs="+", default=[1], help="1 is greedy")
parser.add_argument("--models", nargs="+", help="recognisers of any family, to compare instead")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
peer_model = options.peer_model or options.model.removeprefix("whisper-")
peer_language = None if options.language == "auto" else options.language
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
english = EnglishTextNormalizer()


def voxlet(command, *arguments, beams=1, model=options.model):
    flags = ["-m", model, "--language", options.language, "--provider", "cpu", "--quiet"]
    flags += ["--threads", options.threads, *(["--beam-size", beams] if beams > 1 else [])]
    return subprocess.check_output(
        [options.voxlet, command, *map(str, [*arguments, *flags])], text=True
    )


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def error_rate(files, texts):
    return jiwer.wer([*map(english, files.values())], [*map(english, texts)])


def our_error_rate(files, **settings):
    return error_rate(files, voxlet("transcribe", *files, **settings).splitlines())


def report(name, ours, theirs, note=""):
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    print(f"{name}: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.2f}x{note}", flush=True)


def decoding(beams):
    return "greedy" if beams == 1 else f"{beams} beams"


def compare(name, peer, files, *, windows=1, detect_speech=False):
    """voxlet decodes this many `windows` at once. Neither side is charged for loading."""

    def peer_texts(files, beams):
        settings = {"language": peer_language, "beam_size": beams, "vad_filter": detect_speech}
        transcripts = (peer.transcribe(str(file), **settings)[0] for file in files)
        return ["".join(segment.text for segment in segments) for segments in transcripts]

    peer_texts([SAMPLE], 1)
    greedy_seconds = None
    for beams in sorted(options.beam_size):
        ours, theirs = [], []
        bench = ("bench", "--json", "--runs", 1, "--slots", windows * beams, *files)
        for _ in range(options.rounds):
            ours.append(json.loads(voxlet(*bench, beams=beams))["seconds"])
            began = time.perf_counter()
            texts = peer_texts(files, beams)
            theirs.append(time.perf_counter() - began)
        rates = our_error_rate(files, beams=beams), error_rate(files, texts)
        note = f"; word error rate {rates[0]:.2%} against {rates[1]:.2%}"
        if beams == 1:
            greedy_seconds = statistics.median(ours)
        elif greedy_seconds:
            note += f"; {statistics.median(ours) / greedy_seconds:.2f}x voxlet's greedy time"
        report(f"{name}, {decoding(beams)}", ours, theirs, note)


def compare_start():
    code = (
        "import sys, faster_whisper as f\n"
        "model = f.WhisperModel(sys.argv[1], 'cpu', compute_type='int8', local_files_only=True, "
        f"cpu_threads={options.threads})\n"
        f"next(model.transcribe(sys.argv[2], beam_size=1, language={peer_language!r})[0])"
    )
    command = [sys.executable, "-c", code, peer_model, SAMPLE]
    ours = [timed(lambda: voxlet("transcribe", SAMPLE))[0] for _ in range(5)]
    theirs = [timed(lambda: subprocess.check_call(command))[0] for _ in range(5)]
    report("second start to first text", ours, theirs)


def compare_models():
    first = None
    for model in options.models:
        rates = [our_error_rate(files, model=model) for files in (clips, long_files)]
        run = json.loads(voxlet("bench", "--json", "--runs", 1, *clips, model=model))
        first = first or run["seconds"]
        print(
            f"{model}: word error rate {rates[0]:.2%} on short clips and {rates[1]:.2%} on long "
            f"files; short clips at {run['audio_seconds'] / run['seconds']:.1f}x real time, "
            f"{run['seconds'] / first:.2f}x the first model's time, "
            f"peak {run['peak_host_bytes'] / 2**20:.0f} MiB",
            flush=True,
        )


rows = [line.split("\t") for line in (SPEECH / "transcripts.tsv").read_text().splitlines()]
texts = {SPEECH / file: text for file, language, text in rows if language == "en"}
long_files = {file: text for file, text in texts.items() if file.name.startswith("long-")}
clips = {file: text for file, text in texts.items() if file not in long_files}

if options.models:
    compare_models()
else:
    from faster_whisper import WhisperModel

    model = WhisperModel(peer_model, "cpu", compute_type="int8", cpu_threads=options.threads)
    compare("short clips, one at a time", model, clips)
    compare("long files", model, long_files, windows=4, detect_speech=True)
    compare_start()
