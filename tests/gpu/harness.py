"""Runs voxlet for the checks, and keeps the score."""

import copy
import json
import os
import re
import subprocess
import sys
import threading
import time
import traceback
import wave
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).parents[2]
MIB = 2**20
WHISPER_TINY = os.environ.get("VOXLET_TEST_WHISPER", "whisper-tiny")
# The folders of a home that all the checks share.
SHARED_FOLDERS = ("detector", "hub", "kernels", "python", "runtime")


def together(jobs):
    """For work that is not timed. Each job runs several threads, so few run at once."""
    with ThreadPoolExecutor(max(1, os.cpu_count() // 4)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


class Harness:
    def __init__(self, arguments):
        self.gpu = arguments.assume_gpu
        self.shared = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared"))
        self.work = arguments.work
        #: The release of ONNX Runtime, or "" for the one that this driver gets.
        self.release = ""
        self._arguments, self._prefix = arguments, []
        self._score, self._lock = Counter(), threading.RLock()
        self._environment = os.environ | {"VOXLET_PROVIDER": "cuda", "VOXLET_ASSUME_GPU": self.gpu}

    @property
    def failures(self):
        return self._score["FAIL"]

    @property
    def misses(self):
        return self._score["miss"]

    def older(self):
        """The same harness on ONNX Runtime 1.26, which drivers before 580 get."""
        folder = self._arguments.older_runtime or self.work / "cuda12"
        if not folder.exists():
            model = self.random("whisper", "tiny")
            self.voxlet("export", "-m", model, "--out", folder, "--runtime", "cuda12")
        libraries = sorted({str(file.parent) for file in folder.rglob("*.so*")})
        older = copy.copy(self)
        older.release = "1.26"
        older._environment = self._environment | {
            "ORT_DYLIB_PATH": str(next(folder.rglob("libonnxruntime.so.1.26*"))),
            "LD_LIBRARY_PATH": ":".join([*libraries, os.environ.get("LD_LIBRARY_PATH", "")]),
        }
        return older

    def on_small_host(self):
        """The same harness on four threads, which is what a T4 usually comes with."""
        small = copy.copy(self)
        small._prefix = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:4]))]
        return small

    def runtimes(self):
        return [self, self.older()]

    def run_section(self, name, section):
        print(f"\n## {name}, as {self.gpu}", flush=True)
        began = time.monotonic()
        try:
            section(self)
        except Exception:
            self.expect(False, traceback.format_exc(limit=-1))
        print(f"({time.monotonic() - began:.0f} s)", flush=True)

    def expect(self, holds, claim):
        self.note(claim, "ok" if holds else "FAIL")

    def aim(self, holds, goal):
        self.note(goal, "met" if holds else "miss")

    def note(self, text, verdict=""):
        with self._lock:
            self._score[verdict] += 1
            print(f"{verdict:4} {f'[{self.release}] ' if self.release else ''}{text}", flush=True)

    def environment(self, *key):
        """With a home for each key. A home exports one model at a time, and this lets many run."""
        home = self.work / "homes" / re.sub(r"\W+", "-", " ".join(["home", *key]))
        with self._lock:
            if not home.exists():
                home.mkdir(parents=True)
                for name in SHARED_FOLDERS:
                    (self.work / name).mkdir(exist_ok=True)
                    (home / name).symlink_to((self.work / name).resolve())
        return self._environment | {"VOXLET_HOME": str(home)}

    def command(self, *arguments, **options):
        """What `subprocess` needs to start voxlet."""
        words = [str(argument) for argument in arguments]
        after = dict(pairwise(words))
        model, weights = after.get("-m", "").rpartition("=")[2], after.get("--quantize", "")
        kernels = "stock" if after.get("--kernels") == "stock" else ""
        environment = self.environment(*Path(model).parts[-2:], weights, kernels)
        return {
            "args": [*self._prefix, self._arguments.voxlet, *words],
            "env": environment,
            **options,
        }

    def attempt(self, *arguments):
        """Unlike `voxlet`, this may fail or warn."""
        return subprocess.run(**self.command(*arguments), capture_output=True, text=True)

    def doctor(self, model, *flags):
        """The exit code and the findings of `doctor --check`."""
        done = self.attempt("doctor", "--check", "--json", "-m", model, *flags)
        if not done.stdout:
            raise RuntimeError(done.stderr[-1500:])
        return done.returncode, json.loads(done.stdout)["check"]

    def expect_doctor_passes(self, model, *flags):
        code, found = self.doctor(model, *flags)
        graphs = ", ".join(
            f"{graph['name']} {graph['error']:.1e}" for graph in found["graphs"] if graph["error"]
        )
        split = [graph for graph in found["graphs"] if len(graph["nodes"]) != 1]
        self.expect(
            (code, found["verdict"], split) == (0, "pass", []),
            f"doctor --check {Path(model).name} {' '.join(map(str, flags))}: {graphs} "
            f"{found['problems'] + found['gaps'] + split or ''}",
        )

    def voxlet(self, *arguments):
        """Its output. A node on the CPU or a lost CUDA graph is a warning, and fails the check."""
        done = self.attempt(*arguments)
        if done.returncode:
            raise RuntimeError(
                f"voxlet {' '.join(map(str, arguments))[:200]}\n{done.stderr[-1500:]}"
            )
        for line in done.stderr.splitlines():
            # Random weights give these.
            expected = any(it in line for it in ("cut short", "got no words", "marked as missing"))
            if line.startswith("warning:") and not expected:
                self.expect(False, line)
        return done.stdout

    def random(self, family, size):
        folder = self.work / f"{family}-{size}"
        if not folder.exists():
            self.voxlet("random", family, "--size", size, "--out", folder)
        return folder

    def export(self, *variants):
        """Exports full-size models side by side, each given as its family, weights and kernels."""
        families = {family for family, _, _ in variants}
        together(partial(self.random, family, "full") for family in families)

        def export(family, weights, kernels):
            flags = ("--quantize", weights, "--kernels", kernels)
            self.voxlet("export", "-m", self.random(family, "full"), *flags)

        together(partial(export, *variant) for variant in variants)

    def half_a_minute(self):
        """A recording that fills one of Whisper's windows."""
        path = self.work / "window.wav"
        sentence = self.shared / "audio-forms/same-speech/pcm16-16k-mono.wav"
        with wave.open(str(sentence)) as source, wave.open(str(path), "wb") as target:
            target.setparams(source.getparams())
            target.writeframes((source.readframes(-1) * 12)[: 2 * 16_000 * 30 - 512])
        return path

    def half_an_hour(self, extension):
        """A real recording 17 times over, in stereo, as people's MP3 and Opus files are."""
        path = self.work / f"talk.{extension}"
        if not path.exists():
            rate, bits = {"mp3": ("44100", "128k"), "opus": ("48000", "64k")}[extension]
            source = ("-stream_loop", "16", "-i", self.shared / "speech/long-ls-3080.flac")
            form = ("-ac", "2", "-ar", rate, "-b:a", bits)
            subprocess.run(["ffmpeg", "-loglevel", "error", *source, *form, path], check=True)
        return path

    @contextmanager
    def serving(self, model, *flags):
        """Gives the address of a server, which has the model as `served`."""
        arguments = ("serve", "-m", f"served={model}", "--listen", "127.0.0.1:0", *flags)
        log = self.work / "server.log"
        with log.open("w") as file:
            server = subprocess.Popen(**self.command(*arguments), stderr=file)
        try:
            while not (ready := re.search(r"Ready at (http://[\d.:]+)", log.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text()[-1500:])
                time.sleep(0.1)
            yield ready[1]
        finally:
            server.terminate()
            server.wait()

    def bench_server(self, url, streams):
        flags = ("--url", url, "-m", "served", "--streams", streams, "--runs", 2)
        report = json.loads(self.voxlet("bench", "--json", *flags))
        first, factor = report["first_output_ms"], report["request_real_time_factor"]
        print(
            f"     {streams} over HTTP: {report['throughput']:.1f}x real time in all, first audio "
            f"p50 {first['p50']:.0f} p99 {first['p99']:.0f} ms, "
            f"real-time factor p50 {factor['p50']:.3f} p99 {factor['p99']:.3f}",
            flush=True,
        )
        return report

    def bench(self, model, *flags):
        """Its report, with `batch_ms` added: the time for one request of each stream."""
        report = json.loads(self.voxlet("bench", "--json", "-m", model, *flags))
        plan, streams = report["plan"], report["streams"]
        report["batch_ms"] = 1e3 * report["seconds"] * streams / report["requests"]
        self.note(
            f"{report['card']}, {report['model']} {plan['quantize']} {plan['kernels']} x{streams}: "
            f"step {report['step_ms']:.2f} ms for {plan['bytes_per_step'] / 1e9:.2f} GB, "
            f"start {report['start_ms']:.0f} ms, "
            f"first output {report['first_output_ms']['p50']:.0f} ms, "
            f"batch {report['batch_ms']:.0f} ms, {report['tokens_per_second']:.0f} tokens/s, "
            f"real-time factor {report['request_real_time_factor']['max']:.3f}, "
            f"peak {report['peak_gpu_bytes'] / MIB:.0f} of {plan['total_bytes'] / MIB:.0f} MiB, "
            f"{report['busy_cores']:.2f} cores"
        )
        return report

    def bench_both(self, model, *flags):
        """With own kernels and with the stock ones, which must be no faster and no smaller."""
        own, stock = (self.bench(model, *flags, "--kernels", kind) for kind in ("own", "stock"))
        time, memory = (own[key] / stock[key] for key in ("batch_ms", "peak_gpu_bytes"))
        claim = f"own kernels take {time:.2f}x the time and {memory:.2f}x the memory of stock"
        self.expect(time <= 1 and memory <= 1, claim)
        return own, stock

    def expect_memory(self, report, limit_mib):
        peak, planned = report["peak_gpu_bytes"] / MIB, report["plan"]["total_bytes"] / MIB
        self.expect(peak <= limit_mib, f"peak memory {peak:.0f} MiB <= {limit_mib}")
        self.expect(
            1 <= planned / peak <= 1.15, f"planned {planned:.0f} MiB, {planned / peak:.3f}x"
        )

    def script(self, path, *arguments):
        """Runs a benchmark of the project that checks its own results."""
        environment = self.environment(path) | {"VOXLET_BIN": str(self._arguments.voxlet)}
        command = [sys.executable, ROOT / path, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        self.expect(done.returncode == 0, f"{path}\n{done.stdout}{done.stderr[-1500:]}".strip())

    def unit_tests(self, filters, under=(), **settings):
        """The Rust tests take their engine settings from the environment. `under` runs them."""
        variables = {f"VOXLET_{key.upper()}": value for key, value in settings.items()}
        environment = self.environment(*filters[:1], *settings.values())
        # compute-sanitizer can lose track of launches that come from several threads.
        flags = ["--skip", "compiler", "--test-threads", "1" if under else "3"]
        done = subprocess.run(
            [*under, self._test_program(), *filters, *flags],
            cwd=ROOT,
            env=environment | variables | {"CI": "1", "RUST_BACKTRACE": "0"},
            capture_output=True,
            text=True,
        )
        passed = done.returncode == 0 and " 0 passed" not in done.stdout
        summary = " ".join(done.stdout.rpartition("test result:")[2].split())
        failures = done.stdout.partition("failures:")[2][:3000] or done.stdout[-2000:]
        figures = "".join(f"\n     {it}" for it in re.findall(r"figure: (.*)", done.stdout))
        details = figures if passed else failures + done.stderr[-500:]
        self.expect(passed, f"{' '.join(filters)} {settings or ''}: {summary}{details}")

    def _test_program(self):
        with self._lock:
            if not self._arguments.unit_tests:
                build = ["cargo", "test", "--lib", "--no-run", "--message-format=json"]
                lines = subprocess.check_output(build, cwd=ROOT, text=True).splitlines()
                built = (json.loads(line).get("executable") for line in lines)
                self._arguments.unit_tests = next(filter(None, built))
        return self._arguments.unit_tests
