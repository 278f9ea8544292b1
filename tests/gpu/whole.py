"""Whole files, requests and commands, as users make them, on a T4-sized slice with a small host.

Random weights never end by themselves, so each window of audio is held to 100 tokens.
"""

import base64
import io
import json
import statistics
import time
import urllib.request
import wave

from harness import ROOT
from small_gpu import SMS

SLICE = ("--sms", SMS)
SAID = "The quick brown fox jumps over the lazy dog. " * 3
SHORT_TEXT = "Hello there, how are you?"
# Family, the file's form, files at once, and the goal in times real time.
FILES = [
    ("parakeet", "mp3", 1, 800),
    ("parakeet", "opus", 1, 450),
    ("parakeet", "mp3", 4, 1000),
    ("whisper", "mp3", 1, 290),
]
RECOGNISER = (*SLICE, "--slots", 16, "--quantize", "none")


def _seconds(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def _post(url, body, content_type):
    return urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": content_type}))


def files(h):
    """Half an hour of real speech, from its bytes to its text."""
    h.export(("parakeet", "none", "own"), ("whisper", "none", "own"))
    for runtime in h.on_small_host().runtimes():
        for family, form, count, goal in FILES:
            flags = (*RECOGNISER, "--tokens", 100, "--streams", count, "--runs", 1)
            report = runtime.bench(h.random(family, "full"), h.half_an_hour(form), *flags)
            speed = 1 / report["real_time_factor"]
            runtime.aim(speed >= goal, f"{family}, {count} {form}: {speed:.0f}x, against {goal}x")


def entries(h):
    """A file takes as long through the command and through the server as it does in `bench`."""
    h, limit = h.on_small_host(), ("--max-new-tokens", 100)
    model, talk = h.random("parakeet", "full"), h.half_an_hour("mp3")
    report = h.bench(model, talk, *RECOGNISER, *limit, "--runs", 1)

    def command(file):
        flags = ("-m", model, "-o", h.work / "talk.srt", *RECOGNISER, *limit)
        return min(_seconds(lambda: h.voxlet("transcribe", file, *flags)) for _ in range(2))

    whole, start = command(talk), command(ROOT / "tests/data/sample.flac")
    h.note(f"`transcribe -o` takes {whole:.2f} s in all, and {start:.2f} s for one sentence")

    fields = {'"model"': b"served", '"max_new_tokens"': b"100"}
    fields['"file"; filename="talk.mp3"'] = talk.read_bytes()
    heading = "--boundary\r\ncontent-disposition: form-data; name={}\r\n\r\n".format
    form = b"".join(heading(name).encode() + value + b"\r\n" for name, value in fields.items())
    request = (form + b"--boundary--\r\n", "multipart/form-data; boundary=boundary")
    with h.serving(model, *RECOGNISER) as url:
        route = f"{url}/v1/audio/transcriptions"
        upload = min(_seconds(lambda: _post(route, *request).read()) for _ in range(2))

    for name, seconds in (("the command, less its start", whole - start), ("an upload", upload)):
        speed, ratio = report["audio_seconds"] / seconds, seconds / report["seconds"]
        h.aim(ratio <= 1.1, f"{name}: {speed:.0f}x, in {ratio:.2f} times `bench`'s time")


def _voice(h, number):
    """Ten seconds of speech as a WAV file, which is another for each number."""
    file = io.BytesIO()
    with wave.open(str(h.half_a_minute())) as source, wave.open(file, "wb") as target:
        target.setparams(source.getparams())
        source.setpos(1000 * number)
        target.writeframes(source.readframes(10 * source.getframerate()))
    return file.getvalue()


def _first_audio_ms(url, voice):
    reference = {"audio": base64.b64encode(voice).decode(), "text": SAID}
    settings = {"response_format": "pcm", "max_new_tokens": 8, "ignore_eos": True}
    body = json.dumps(
        {"model": "served", "input": SHORT_TEXT, "references": [reference]} | settings
    )
    began = time.monotonic()
    with _post(f"{url}/v1/audio/speech", body.encode(), "application/json") as reply:
        reply.read(1)
        took = time.monotonic() - began
        reply.read()
    return 1e3 * took


def cloning(h):
    """S2-Pro in a voice that it has never heard."""
    h.export(("fish", "int8", "own"))
    model, flags = h.random("fish", "full"), (*SLICE, "--quantize", "int8")
    reference, speech = h.work / "voice.wav", h.work / "speech.wav"
    reference.write_bytes(_voice(h, 0))
    command = ("speak", SHORT_TEXT, "-m", model, "-o", speech, "--max-new-tokens", 43, "--seed", 1)
    command += ("--reference", reference, "--reference-text", SAID, *flags)
    for runtime in h.on_small_host().runtimes():
        with runtime.serving(model, *flags) as url:
            *each, known = (_first_audio_ms(url, _voice(h, n)) for n in (*range(9), 8))
        # The first few also capture CUDA graphs, for the slots and the length that they bring.
        new, listed = statistics.median(each), ", ".join(f"{it:.0f}" for it in each)
        runtime.note(f"first audio: {listed} ms in new voices, and {known:.0f} in a known one")
        runtime.aim(new <= 350, f"first audio in a new voice of 10 s: {new:.0f} ms, against 350")

        seconds = _seconds(lambda runtime=runtime: runtime.voxlet(*command))
        with wave.open(str(speech)) as file:
            spoken = file.getnframes() / file.getframerate()
        runtime.aim(
            seconds <= 3, f"a command for {spoken:.1f} s of speech: {seconds:.2f} s, against 3"
        )


def streams(h):
    """Many callers who start at the same moment."""
    h.export(("fish", "int8", "own"), ("gpa", "none", "own"))

    def bench(runtime, family, count, *flags):
        flags += (*SLICE, "--streams", count, "--slots", count)
        return runtime.bench(h.random(family, "full"), *flags)

    s2_pro, gpa = ("--quantize", "int8", "--runs", 1), ("--quantize", "none", "--tokens", 250)
    for runtime in h.on_small_host().runtimes():
        alone = bench(runtime, "fish", 1, *s2_pro, "--tokens", 64)
        runtime.aim(
            alone["start_ms"] <= 75, f"S2-Pro's prompt: {alone['start_ms']:.0f} ms, against 75"
        )
        for report in (alone, bench(runtime, "gpa", 1, *gpa)):
            cores = report["busy_cores"]
            runtime.expect(cores < 0.6, f"waiting for the GPU takes {cores:.2f} cores")
        for report, goal in (
            (bench(runtime, "fish", 8, *s2_pro), 0.52),
            (bench(runtime, "gpa", 32, *gpa, "--runs", 1), 0.4),
        ):
            slowest = report["request_real_time_factor"]["max"]
            runtime.aim(
                slowest <= goal, f"the slowest real-time factor: {slowest:.3f}, against {goal}"
            )


ALL = (files, entries, cloning, streams)
