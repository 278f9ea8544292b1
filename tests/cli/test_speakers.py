"""Who spoke when, with the published speaker models."""

import json
import re
from itertools import pairwise

import conversations
import numpy as np
import pytest
import speaker_models
from conversations import RATE, turns_in


@pytest.fixture(scope="module")
def transcribe(voxlet):
    flags = ("--provider", "cpu", "--quiet", "--diarizer", speaker_models.folder())

    def run(*arguments, fails=False, **options):
        return (voxlet.fails if fails else voxlet)("transcribe", *arguments, *flags, **options)

    return run


@pytest.fixture(scope="module")
def three(shared, tmp_path_factory):
    samples, truth = conversations.stitch(shared / "speech", 3, seed=1, half=1, turns_each=3)
    return conversations.write(tmp_path_factory.mktemp("talk") / "three people.wav", samples), truth


def test_three_people_are_found_the_same_from_a_file_and_a_pipe(transcribe, three):
    file, truth = three
    found = turns_in(transcribe(file, "--format", "rttm"))["three_people"]
    assert list(dict.fromkeys(speaker for *_, speaker in found)) == ["A", "B", "C"]
    assert conversations.error_rate(truth, found) <= 0.05

    assert turns_in(transcribe("-", "-f", "rttm", stdin=file.read_bytes()))["-"] == found
    (two,) = turns_in(transcribe(file, "-f", "rttm", "--speakers", 2)).values()
    assert {speaker for *_, speaker in two} == {"A", "B"}


def test_a_calls_words_and_cues_have_their_speakers(transcribe, shared, tmp_path):
    call = shared / "hard-recordings/phone-call.flac"
    sample = conversations.read(call)[22 * RATE : 27 * RATE]
    sheila = f"<Sheila B>={conversations.write(tmp_path / 'a=b.wav', sample)}"
    flags = ("--speaker", sheila, "--word-timestamps", "-f", "json,vtt,rttm", "-o", tmp_path)
    transcribe(call, "-m", "whisper-tiny", *flags)

    result = json.loads((tmp_path / "phone-call.json").read_text())
    words = [word for segment in result["segments"] for word in segment["words"]]
    for segment in result["segments"]:
        assert {word["speaker"] for word in segment["words"]} == {segment["speaker"]}
    lines = [line.split() for line in call.with_suffix(".stm").read_text().splitlines()]

    def truth(word):
        shared = {
            min(word["end"], float(it[4])) - max(word["start"], float(it[3])): it[2] for it in lines
        }
        return {"Diane": "A", "Sheila": "<Sheila B>"}[shared[max(shared)]]

    assert len(words) > 60 and np.mean([word["speaker"] == truth(word) for word in words]) >= 0.9

    cues = re.findall(r"-->.*\n(.*?): ", (tmp_path / "phone-call.vtt").read_text())
    assert set(cues) == {"A", "&lt;Sheila B&gt;"}
    turns = turns_in((tmp_path / "phone-call.rttm").read_text())["phone-call"]
    assert [turn[0] for turn in turns] == [turn["start"] for turn in result["speaker_turns"]]
    assert any(first[1] > second[0] for first, second in pairwise(turns)), "overlap is kept"


def test_gpas_windows_end_where_the_speaker_changes(transcribe, voxlet, three, tmp_path):
    voxlet("random", "gpa", "--out", tmp_path / "gpa")
    flags = ("-m", tmp_path / "gpa", "--diarize", "-f", "json", "--max-new-tokens", 4)
    result = json.loads(transcribe("-", *flags, stdin=three[0].read_bytes()))
    assert {segment["speaker"] for segment in result["segments"]} == {"A", "B", "C"}
    for segment in result["segments"]:
        others = [turn for turn in result["speaker_turns"] if turn["speaker"] != segment["speaker"]]
        shared = (
            min(segment["end"], it["end"]) - max(segment["start"], it["start"]) for it in others
        )
        assert max(shared) < 0.3


def test_silence_has_no_turns_and_bad_requests_name_their_cause(transcribe, sample, tmp_path):
    silence = conversations.write(tmp_path / "silence.wav", np.zeros(RATE))
    blip = conversations.write(tmp_path / "blip.wav", np.full(10, 0.5))
    assert transcribe(silence, blip, "-f", "rttm") == ""
    for flags, cause in {
        ("--speakers", 0): "1 to 100 speakers",
        ("--speaker", 2): "NAME=FILE",
        ("--speaker", f"={sample}"): "name must be",
        ("--speaker", f"Ann={tmp_path}/absent.wav"): 'sample of "Ann"',
        ("--speaker", f"Ann={silence}"): "holds no speech",
        ("--split-channels",): "not by both",
        ("--live",): "text or json",
    }.items():
        assert cause in transcribe(sample, "-f", "rttm", *flags, fails=True)
    assert "not live" in transcribe(sample, "--diarize", "--live", fails=True)
