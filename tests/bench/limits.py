"""Sends costly requests to a server of its own, on loopback and under a 4 GiB cap.

    python tests/bench/limits.py

Each must be refused, or stop once its client has left, within 2 s and 100 MiB, while another
caller's time at most doubles. It exits with 1 if one misses. VOXLET_BIN names the binary.
"""

import base64
import contextlib
import io
import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np
import soundfile

sys.path.insert(0, str(Path(__file__).parents[1] / "server"))
from serving import SAMPLE, Server, eventually, random_checkpoint

SPEECH, TRANSCRIPTIONS = "/v1/audio/speech", "/v1/audio/transcriptions"
MIB = 1 << 20
MOST_SECONDS, MOST_MIB, MOST_SLOWDOWN = 2, 100, 2

# A case runs its request, and gives its outcome and the seconds until it was refused or stopped.
Case = Callable[[Server], tuple[str, float]]


def refused(path: str, body: bytes) -> Case:
    def run(server: Server) -> tuple[str, float]:
        began = time.monotonic()
        headers = {"content-type": "application/msgpack"}
        status = server.http.post(path, content=body, headers=headers).status_code
        assert status in (400, 413), status
        return str(status), time.monotonic() - began

    return run


def abandoned(path: str, request: dict) -> Case:
    def run(server: Server) -> tuple[str, float]:
        with server.send(path, request):
            time.sleep(1)
        left = time.monotonic()
        # The other caller uses Whisper, so it isn't counted.
        speakers = ("piper-ljspeech", "gpa")
        eventually(lambda: not any(server.metric("requests_in_hand", model=it) for it in speakers))
        return "stopped", time.monotonic() - left

    return run


def trickling(count: int, declared: int, probe: Callable[[Server], int]) -> Case:
    """Uploads that declare so many bytes, and send one a second. The time is the probe's."""
    head = f"POST /v1/asr HTTP/1.1\r\nHost: localhost\r\nContent-Length: {declared}\r\n\r\n "

    def run(server: Server) -> tuple[str, float]:
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
            uploads = [stack.enter_context(server.connect()) for _ in range(count)]
            for upload in uploads:
                upload.sendall(head.encode())
            time.sleep(0.2)
            began = time.monotonic()
            answer = pool.submit(lambda: (probe(server), time.monotonic() - began))
            while not answer.done():
                for upload in uploads:
                    with contextlib.suppress(OSError):
                        upload.send(b" ")
                time.sleep(1)
            status, seconds = answer.result()
        assert status == 200, status
        return "answered", seconds

    return run


def cases() -> dict[str, Case]:
    file = io.BytesIO()
    soundfile.write(file, np.sin(np.arange(100 * 8000)) / 2, 8000, format="FLAC")
    long_reference = {"audio": file.getvalue(), "text": "Hum."}
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", 384_000, 1, format="FLAC") as dense:
        for _ in range(580):
            dense.write(np.full(384_000, 0.5))
    dense_voice = [{"audio": base64.b64encode(file.getvalue()).decode()}]
    huge = "word " * MIB
    recording = {"file": SAMPLE, "model": "whisper-tiny"}

    def cloning(references: list[dict]) -> Case:
        body = msgpack.packb({"input": "Hi.", "model": "fish", "references": references})
        return refused(SPEECH, body)

    def array_as_voice(count: int) -> Case:
        start = b"\x82\xa5input\xa2Hi\xa5voice\xdd" + count.to_bytes(4, "big")
        return refused(SPEECH, start + bytes(count))

    def padded(server: Server) -> int:
        body = json.dumps({"input": "Hi."}) + " " * 100_000
        return server.http.post(SPEECH, content=body).status_code

    wav = {"text": "Go on. <break time='10s'/> " * 700, "sample_rate": 192000}
    return {
        "5 MB prompt": refused(TRANSCRIPTIONS, msgpack.packb(recording | {"prompt": huge})),
        "1M keywords": refused(
            TRANSCRIPTIONS, msgpack.packb(recording | {"keywords": ["a"] * MIB})
        ),
        "5 MB reference text": cloning([{"audio": SAMPLE, "text": huge}]),
        "99 MiB array as voice": array_as_voice(99 * MIB),
        "63 MiB array as voice": array_as_voice(63 * MIB),
        "20 MiB of references": cloning([{"audio": b""}] * (20 * MIB // 9)),
        "16 references of 100 s": cloning([long_reference] * 16),
        "GPA, 580 s at 384 kHz": abandoned(SPEECH, {"input": "Hi.", "references": dense_voice}),
        "290 emoji, slowly": abandoned(SPEECH, {"input": "Hi " + "😀" * 290, "speed": 0.25}),
        "240 digits, slowly": abandoned(SPEECH, {"input": "777777 " * 40, "speed": 0.25}),
        "A long WAV": abandoned("/v1/tts", wav),
        "8 trickles": trickling(8, 100 * MIB, padded),
        "1,024 trickles": trickling(1024, 99, lambda it: it.http.get("/livez").status_code),
    }


def other_caller(server: Server) -> float:
    began = time.monotonic()
    request = {"file": base64.b64encode(SAMPLE).decode(), "max_new_tokens": 4, "language": "en"}
    server.http.post(TRANSCRIPTIONS, json=request).raise_for_status()
    return time.monotonic() - began


def measure(server: Server, name: str, case: Case) -> bool:
    alone = statistics.median(other_caller(server) for _ in range(3))
    # This resets the peak to the present size.
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    before = server.memory_mib()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(case, server)
        times = [other_caller(server)]
        while not running.done():
            times.append(other_caller(server))
        outcome, seconds = running.result()
    growth, slowdown = server.memory_mib("VmHWM") - before, max(times) / alone
    met = seconds <= MOST_SECONDS and growth <= MOST_MIB and slowdown <= MOST_SLOWDOWN
    figures = f"{seconds:6.2f} s {growth:+5.0f} MiB  other caller x{slowdown:.1f}"
    print(f"{name:24} {outcome:10} {figures}  {'' if met else 'MISSED'}", flush=True)
    return met


def main() -> int:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fish, gpa = (random_checkpoint(family, folder) for family in ("fish", "gpa"))
        # `/v1/tts` would prefer a model of Fish's family, so each random one has its own server.
        chosen = {"piper-ljspeech": [], fish: [], gpa: []}
        for title, case in cases().items():
            model = gpa if "GPA" in title else fish if "reference" in title else "piper-ljspeech"
            chosen[model].append((title, case))
        results = []
        for model, its_cases in chosen.items():
            with Server(folder / "server", "whisper-tiny", model) as server:
                resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (4 << 30, 4 << 30))
                # Piper's planned working memory is first touched by a long sentence.
                server.speak({"input": "and so on " * 29, "speed": 0.25, "max_new_tokens": 1})
                results += [measure(server, title, case) for title, case in its_cases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
