"""Calls, music, pauses, distant voices and mixed languages, with whisper-base's real weights."""

import json
import os
import re
import shutil
import subprocess
from itertools import groupby, pairwise

import jiwer
import numpy as np
import pytest
import soundfile
from whisper_normalizer.english import EnglishTextNormalizer

english = EnglishTextNormalizer()
RATE = 16000
SENTENCE = "the quick brown fox jumps over the lazy dog and then it runs home"


def error_rate(reference, text):
    return jiwer.wer(english(reference), english(text))


def read(path):
    convert = ["ffmpeg", "-v", "error", "-i", path, "-f", "f32le", "-ac", "1", "-ar", str(RATE)]
    return np.frombuffer(subprocess.check_output([*convert, "-"]), "<f4")


def silence(seconds):
    return np.zeros(int(seconds * RATE))


def transcripts(voxlet, files, *flags):
    lines = voxlet("transcribe", "-f", "json", *files, *flags).splitlines()
    return {file.stem: json.loads(line) for file, line in zip(files, lines, strict=True)}


def times(transcript):
    return [(segment["start"], segment["end"]) for segment in transcript["segments"]]


def turns(transcript):
    """Each stretch of one language: its code, start and end."""
    runs = [[*run] for _, run in groupby(transcript["segments"], lambda each: each["language"])]
    return [(run[0]["language"], run[0]["start"], run[-1]["end"]) for run in runs]


def cues(srt):
    def seconds(time):
        return sum(map(int.__mul__, map(int, re.split("[:,]", time)), (3600000, 60000, 1000, 1)))

    blocks = [block.split("\n", 2) for block in srt.strip().split("\n\n")]
    return [(*(seconds(t) / 1000 for t in span.split(" --> ")), text) for _, span, text in blocks]


@pytest.fixture(scope="module")
def hard(shared):
    return shared / "hard-recordings"


@pytest.fixture(scope="module")
def heard(voxlet, hard):
    names = ("phone-call.flac", "music-then-spanish.flac", "one-word.wav", "long-pause.flac")
    return transcripts(voxlet, [hard / name for name in names])


@pytest.fixture(scope="module")
def made(voxlet, shared, hard, sample, tmp_path_factory):
    """Transcripts of recordings that are made from the sample, a clip and music."""
    voice, music = read(sample), read(hard / "music-then-spanish.flac")[: 35 * RATE]
    random, clip = np.random.default_rng(0), read(shared / "speech/ls-533-1066-0003.flac")

    # A room that echoes for 0.8 s, with twice as much echo as direct sound, and a steady noise.
    room = random.standard_normal(12800) * np.logspace(0, -3, 12800)
    room = np.r_[0.7, room / np.linalg.norm(room)]
    dry = np.r_[silence(3), clip, silence(3), np.zeros(len(room) - 1)]
    distant = np.fft.irfft(np.fft.rfft(dry) * np.fft.rfft(room, len(dry)), len(dry))
    distant += random.standard_normal(len(distant)) * distant.std() / 6
    spectrum, hertz = np.fft.rfft(voice), np.fft.rfftfreq(len(voice), 1 / RATE)
    telephone = np.fft.irfft(spectrum * (hertz > 300) * (hertz < 3400))[::2]

    folder = tmp_path_factory.mktemp("recordings")
    for name, samples in {
        "quiet": np.r_[silence(3), voice / 300, silence(3)],
        "distant": distant * 0.01 / abs(distant).max(),
        "interlude": np.r_[voice, music[5 * RATE : 20 * RATE], clip],
        "music": music[::-1],
    }.items():
        soundfile.write(folder / f"{name}.wav", samples, RATE)
    soundfile.write(folder / "telephone.wav", telephone, RATE // 2, "ULAW")
    for word in ("yes", "hello"):
        subprocess.run(["espeak-ng", "-z", "-w", folder / f"{word}.wav", word], check=True)
    # Through such an echo the last word is a near tie, which int8 rounds one way on one CPU
    # and the other way on another.
    echoing = folder / "distant.wav"
    others = sorted(set(folder.iterdir()) - {echoing})
    return transcripts(voxlet, others) | transcripts(voxlet, [echoing], "--quantize", "none")


def test_a_call_starts_when_its_first_word_does(heard, hard):
    call = heard["phone-call"]
    lines = [line.split(maxsplit=5) for line in (hard / "phone-call.stm").read_text().splitlines()]
    assert error_rate(" ".join(line[5] for line in lines), call["text"]) < 0.25
    assert times(call)[0][0] == pytest.approx(6.7, abs=0.3) and times(call)[-1][1] > 29
    assert call["text"].count("hear that") == 1


def test_music_gives_no_text_and_no_language(heard, made):
    ((language, start, end),) = turns(heard["music-then-spanish"])
    assert (language, heard["music-then-spanish"]["language"]) == ("es", "es")
    assert 35 <= start < 36 and end > 49
    assert (made["music"]["text"], made["music"]["language"]) == ("", None)


@pytest.mark.parametrize("name, pause", [("long-pause", (5, 17)), ("interlude", (5, 19.5))])
def test_times_skip_what_was_cut_out_of_a_window(heard, made, name, pause):
    transcript = (heard | made)[name]
    before = [end for start, end in times(transcript) if start < pause[0]]
    after = [start for start, _ in times(transcript) if start >= pause[0]]
    assert pause[0] - 1 < before[-1] <= pause[0] and pause[1] <= after[0] < pause[1] + 1
    assert {segment["seek"] for segment in transcript["segments"]} == {0}


def test_faint_speech_is_heard(made):
    assert error_rate(SENTENCE, made["quiet"]["text"]) < 0.15
    assert error_rate(SENTENCE, made["telephone"]["text"]) < 0.15
    # In such a room the model gets the middle words wrong, with or without a detector.
    assert re.fullmatch("fortunately( \\w+){8,} in the lodge", english(made["distant"]["text"]))


def test_one_word_is_heard(heard, made):
    texts = [(heard | made)[name]["text"] for name in ("one-word", "yes", "hello")]
    assert [*map(english, texts)] == ["stop", "yes", "hello"]


@pytest.mark.parametrize("flags", [(), ("--language", "multi")])
def test_each_turn_is_in_its_own_language(voxlet, hard, flags):
    (transcript,) = transcripts(voxlet, [hard / "five-turns-four-languages.flac"], *flags).values()
    assert [code for code, *_ in turns(transcript)] == ["en", "es", "de", "fr", "en"]
    spans = pairwise([0, 26.9, 42.8, 49.0, 56.7, 63.8])
    for (_, start, end), (earliest, latest) in zip(turns(transcript), spans, strict=True):
        assert earliest <= start < end <= latest + 0.5
    assert all(word in transcript["text"] for word in ("sorpresa", "wurde", "devient", "peaceful"))
    assert transcript["language"] == "en"


def test_cues_show_only_during_speech_and_can_be_read(voxlet, hard, tmp_path):
    speech = {"podcast": [(20, 71)], "long-pause": [(0, 5), (17, 22.2)], "phone-call": [(6.4, 30)]}
    files = [hard / f"{name}.flac" for name in speech]
    voxlet("transcribe", *files, "-f", "srt", "-o", f"{tmp_path}/")
    shown = {name: cues((tmp_path / f"{name}.srt").read_text()) for name in speech}
    for name, spans in speech.items():
        for start, end, text in shown[name]:
            assert any(a <= start and start + 0.999 < end <= b for a, b in spans), (name, text)
            assert not re.search(r"Mr\.$", text, re.M)
    assert shown["podcast"][0][0] < 21 and shown["podcast"][-1][1] > 69.5
    (start,) = (start for start, _, text in shown["phone-call"] if "Sheila" in text)
    assert start == pytest.approx(14.4, abs=0.4)


def test_a_bundle_without_the_detector_warns_once_offline_and_catches_a_loop(
    voxlet, hard, tmp_path
):
    stored = voxlet("export", "--provider", "cpu").strip()
    bundle = shutil.copytree(stored, tmp_path / "bundle")
    (tmp_path / "home").mkdir()
    (tmp_path / "home/runtime").symlink_to(f"{os.environ['VOXLET_HOME']}/runtime")
    options = {"env": {"VOXLET_HOME": tmp_path / "home"}}
    flags = ("-m", bundle, "--provider", "cpu", "--offline", "--quiet")

    graph = bundle / "silero-vad-6.3.onnx"
    graph.write_bytes(b"cut short")
    assert graph.name in voxlet.fails("transcribe", hard / "one-word.wav", *flags, **options)

    # The simpler detector lets the call's opening through, after which the model loops.
    graph.unlink()
    files = (hard / "phone-call.flac", hard / "one-word.wav")
    code, output, messages = voxlet.run("transcribe", *files, *flags, **options)
    assert code == 0 and messages.count("simpler speech detector") == 1
    assert b"Yankee" in output and output.count(b"hear that") < 4
