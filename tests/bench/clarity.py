"""How well two recognisers understand each voice, on short replies and on long texts.

    python tests/bench/clarity.py target/release/voxlet [MODEL ...] [--text FILE ...]

A reply counts only if every word of it is heard. Each has a seed of its own.
"""

import argparse
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import jiwer

sys.path.insert(0, str(Path(__file__).parents[1] / "server"))
import serving

RECOGNISERS = ("parakeet-tdt-0.6b-v3", "whisper-base")
JOHN = "rhasspy/piper-voices/en/en_US/john/medium/en_US-john-medium.onnx"
DATA = serving.ROOT / "tests/data"


def words(text):
    return " ".join(re.findall(r"\w+", text.lower().replace("'", "")))


def heard(server, text, **fields):
    """What each recogniser makes of the text's speech."""
    request = {"model": "voice", "input": text, "response_format": "wav"} | fields
    audio = server.speak(request).raise_for_status().content
    replies = (server.transcribe(audio, model=model, language="en") for model in RECOGNISERS)
    return [words(reply.raise_for_status().json()["text"]) for reply in replies]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("voxlet")
    parser.add_argument("models", nargs="*", default=["piper-ljspeech", JOHN])
    parser.add_argument("--text", type=Path, nargs="*", default=[DATA / "prose.txt"])
    parser.add_argument("--temperature", type=float)
    args = parser.parse_args()
    serving.BINARY = args.voxlet
    replies = (DATA / "replies.txt").read_text().splitlines()
    for model in args.models:
        with (
            tempfile.TemporaryDirectory() as folder,
            serving.Server(Path(folder), f"voice={model}", *RECOGNISERS) as server,
        ):
            print(model)
            hear = partial(heard, server, temperature=args.temperature)
            short = [hear(reply, seed=seed) for seed, reply in enumerate(replies)]
            for recogniser, texts in zip(RECOGNISERS, zip(*short, strict=True), strict=True):
                pairs = zip(replies, texts, strict=True)
                wrong = [f"{reply} -> {text}" for reply, text in pairs if words(reply) != text]
                print(f"  {recogniser}: {len(replies) - len(wrong)} of {len(replies)} replies")
                print(f"    {'; '.join(wrong)}")
            for file in args.text:
                said = words(file.read_text())
                texts = hear(file.read_text(), seed=0)
                for recogniser, text in zip(RECOGNISERS, texts, strict=True):
                    count, rate = len(said.split()), jiwer.wer(said, text)
                    print(f"  {recogniser}: {rate:.1%} word errors in the {count} of {file.name}")


if __name__ == "__main__":
    main()
