"""Times Piper beside piper-tts and Kokoro beside kokoro-onnx, on the CPU with equal threads.

    python tests/bench/voices.py target/release/voxlet [--voice piper] [--threads N] [--avx2]

Run it with a Python that has both peers and huggingface_hub, on a quiet machine. They take turns:
as whole commands for a line, and once loaded for a line and for a chapter. Times are compared for
each second of audio, and neither adds pauses. On a busy machine, use `--threads 1 --cpu-time`.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "support"))

import kokoro_files  # noqa: E402
import log_mel  # noqa: E402

PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATES = {"piper": 22_050, "kokoro": 24_000}
PEERS = {"piper": "piper-tts", "kokoro": "kokoro-onnx"}
PROSE = (HERE.parent / "data/prose.txt").read_text().splitlines()

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("voxlet", type=Path)
parser.add_argument("--voice", choices=PEERS, action="append")
parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
parser.add_argument("--rounds", type=int, default=3, help="for a line; the chapter has one")
parser.add_argument("--lines", type=int, default=len(PROSE), help="of the chapter")
parser.add_argument("--avx2", action="store_true", help="hide AVX-512 and VNNI from both")
parser.add_argument("--cpu-time", action="store_true", help="in place of the time that passes")
options = parser.parse_args()


class Loaded:
    """A process that speaks one text after another."""

    process: subprocess.Popen

    def measure(self, text):
        """Seconds taken, and seconds of audio."""
        began = self.clock()
        audio = self.speak(text)
        return self.clock() - began, audio

    def clock(self):
        if not options.cpu_time:
            return time.perf_counter()
        # Linux numbers a process's CPU clock so.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def peak_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    def close(self):
        self.process.kill()
        self.process.wait()


class Peer(Loaded):
    def __init__(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes)

    def speak(self, text):
        print(json.dumps(text), file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


class Server(Loaded):
    def __init__(self, flags, rate):
        command = [options.voxlet, "serve", "--listen", "127.0.0.1:0", *flags]
        self.process, self.rate = subprocess.Popen(command, stderr=subprocess.PIPE, text=True), rate
        log = ""
        while "Ready at" not in log:
            log += self.process.stderr.readline() or sys.exit(log)
        self.url = re.search(r"http://127.0.0.1:\d+", log)[0] + "/v1/audio/speech"

    def speak(self, text):
        body = {"input": text, "response_format": "pcm", "sample_rate": self.rate, "pause_scale": 0}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as reply:
            return len(reply.read()) / 2 / self.rate


def run(command, text):
    """Seconds that a whole command takes, and its output."""

    def clock():
        return sum(os.times()[2:4]) if options.cpu_time else time.perf_counter()

    began = clock()
    done = subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True)
    return clock() - began, done.stdout


def report(label, peer, rounds):
    """Each round has our seconds taken and seconds of audio, and then the peer's."""
    ours, theirs = ([taken / audio for taken, audio in runs] for runs in zip(*rounds, strict=True))
    ratio = statistics.median(np.divide(theirs, ours))
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    print(f"  {label}: {ratio:.2f}x {peer} (real-time factor {ours:.4f} against {theirs:.4f})")


def compare(voice, model):
    rate, name, line = RATES[voice], PEERS[voice], PROSE[0]
    flags = ["-m", model, "--provider", "cpu", "--threads", str(options.threads)]
    speak = [options.voxlet, "speak", *flags, "-q", "--pause-scale", "0", "--seed", "1"]
    speak += ["--format", "pcm", "-o", "-", "-i", "-"]
    peer = [sys.executable, HERE / "voices_peer.py", voice, model, str(options.threads)]

    own, exact = (
        np.frombuffer(run([*speak, "--quantize", quantize], " ".join(PROSE[:2]))[1], "<i2")
        for quantize in ("auto", "none")
    )
    print(f"{voice}: {log_mel.distance(own, exact, rate):.3f} dB from fp32")

    def commands():
        (ours, samples), (theirs, seconds) = run(speak, line), run(peer, json.dumps(line))
        return (ours, len(samples) / 2 / rate), (theirs, float(seconds))

    report("A line, whole commands", name, [commands() for _ in range(options.rounds)])
    with ExitStack() as stack:
        both = []
        for start in (lambda: Server(flags, rate), lambda: Peer(peer)):
            both.append(start())
            stack.callback(both[-1].close)
            both[-1].speak(line)
        chapter = " ".join(PROSE[: options.lines])
        for label, text, rounds in (("A line", line, options.rounds), ("A chapter", chapter, 1)):
            report(label, name, [[it.measure(text) for it in both] for _ in range(rounds)])
            print("    Peak memory: {:.0f} MiB against {:.0f}".format(*map(Loaded.peak_mib, both)))


with tempfile.TemporaryDirectory() as folder:
    if options.avx2:
        source, library = HERE / "only_avx2.c", f"{folder}/only_avx2.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        os.environ["LD_PRELOAD"] = library
    for voice in options.voice or PEERS:
        if voice == "piper":
            model, _ = (hf_hub_download("rhasspy/piper-voices", PIPER + it) for it in ("", ".json"))
        else:
            model = kokoro_files.folder()
        compare(voice, model)
