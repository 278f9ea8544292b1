#!/usr/bin/env python3
"""Live sessions on a server of its own, on loopback, beside the same work as whole requests.

`accuracy` counts the word errors of finals and of files. `first_audio` times a sentence from its
last character. `hour` sends an hour of audio as fast as it is taken, and follows the memory.
`voxlet bench --live` times the finals. VOXLET_BIN names the binary.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jiwer
from whisper_normalizer.english import EnglishTextNormalizer

sys.path.insert(0, str(Path(__file__).parents[1] / "server"))
from live_clients import COMPLETED, FishLive, Realtime, spoken
from serving import ROOT, SAMPLE, Server

SPEECH = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared")) / "speech"
SENTENCES = [
    "Good morning.",
    "The kitchen light is on now.",
    "Tomorrow will be cloudy, with a chance of rain in the late afternoon.",
]
RATE = 24_000
english = EnglishTextNormalizer()


def finals(server, recordings, silence_ms=500):
    """Yields each turn's text, while another thread sends the audio."""
    with Realtime(server, "?language=en") as session, ThreadPoolExecutor(1) as pool:
        session.update(turn_detection={"type": "server_vad", "silence_duration_ms": silence_ms})

        def send():
            for audio in recordings:
                session.append(audio)
            # Events are handled in order, so its answer follows the last turn's end.
            session.send("input_audio_buffer.clear")

        sending, awaited, has_ended = pool.submit(send), 0, False
        while awaited or not has_ended:
            event = session.receive()
            assert not event["type"].endswith(("error", "failed")), event
            has_ended |= event["type"] == "input_audio_buffer.cleared"
            awaited += event["type"] == "input_audio_buffer.committed"
            if event["type"] == COMPLETED:
                awaited -= 1
                yield event["transcript"]
        sending.result()


def accuracy(server):
    rows = [line.split("\t") for line in (SPEECH / "transcripts.tsv").read_text().splitlines()]
    rows = [(SPEECH / file, text) for file, language, text in rows if language == "en"]
    for name, is_long in (("short clips", False), ("long files", True)):
        texts, heard = [], defaultdict(list)
        for file, text in rows:
            if file.name.startswith("long-") != is_long:
                continue
            recording = file.read_bytes()
            texts.append(english(text))
            heard["as files"].append(server.transcribe(recording, language="en").json()["text"])
            audio = spoken(RATE, recording=recording, silence=1.5)
            for silence in (500, 1000):
                heard[f"live at {silence} ms"].append(" ".join(finals(server, [audio], silence)))
        for way, results in heard.items():
            print(f"{name}, {way}: {jiwer.wer(texts, [*map(english, results)]):.2%}", flush=True)


def first_audio(server):
    def live(sentence):
        session = FishLive(server)
        session.send("text", text=sentence[:-1])
        time.sleep(0.1)
        began = time.perf_counter()
        session.send("text", text=f"{sentence[-1]} ")
        assert session.receive()["event"] == "audio"
        seconds = time.perf_counter() - began
        session.send("stop")
        session.rest()
        return seconds

    def whole(sentence):
        time.sleep(0.1)
        began = time.perf_counter()
        request = {"text": sentence, "format": "pcm", "seed": 1, "streaming": True}
        with server.http.stream("POST", "/v1/tts", json=request) as reply:
            times = [time.perf_counter() for _ in reply.raise_for_status().iter_raw()]
        return times[0] - began

    for sentence in SENTENCES:
        pairs = [(live(sentence), whole(sentence)) for _ in range(15)]
        ours, theirs = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"{sentence[:30]:30} {ours:.0f} ms live, {theirs:.0f} whole: {ours / theirs:.2f}x")


def hour(server):
    turn = spoken(RATE, recording=SAMPLE, silence=1)
    count, began = round(3600 * 2 * RATE / len(turn)), time.monotonic()
    memory = [server.memory_mib() for _ in finals(server, [turn] * count)]
    assert len(memory) == count
    sixths = [max(memory[count * i // 6 : count * (i + 1) // 6]) for i in range(6)]
    print(f"{count} turns in {time.monotonic() - began:.0f} s; MiB in each ten minutes: {sixths}")
    assert sixths[-1] < 1.05 * sixths[0]


sections = {section.__name__: section for section in (accuracy, first_audio, hour)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help=f"of {', '.join(sections)} (default: all)")
parser.add_argument("--model", default="whisper-base")
options = parser.parse_args()
with (
    tempfile.TemporaryDirectory() as folder,
    Server(Path(folder), options.model, "piper-ljspeech", threads=2) as server,
):
    for section in options.sections or sections:
        sections[section](server)
