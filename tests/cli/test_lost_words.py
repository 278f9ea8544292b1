"""All detected speech gets its own words, once, in order and in its own language.

Parakeet's tests need its published weights, of 2.5 GB, and run once they are in the tests' home.
"""

import json
import re
import subprocess
from itertools import groupby

import numpy as np
import pytest
import soundfile

RATE = 16000
FIRST_NAMES = ["Diane", "Sheila", "Orla", "Tobias", "Mark", "Bill", "Anne", "Owen", "Ida", "Theo"]
SURNAMES = ["Featherstone", "Montgomery", "Pemberton", "Quennell"]
STAFF = [f"--keyword={first} {last}" for first in FIRST_NAMES for last in SURNAMES]


def transcript(voxlet, *arguments):
    return json.loads(voxlet("transcribe", "-f", "json", *arguments))


def joined(shared, path, *clips):
    parts = [soundfile.read(shared / f"speech/{clip}.flac")[0] for clip in clips]
    soundfile.write(
        path, np.concatenate([np.r_[part, np.zeros(RATE // 5)] for part in parts]), RATE
    )
    return path


@pytest.fixture(scope="module")
def parakeet(voxlet, shared):
    model = ("-m", "parakeet-tdt-0.6b-v3", "--offline")
    if voxlet.run("export", *model)[0]:
        pytest.skip("Parakeet has not been downloaded")
    return lambda file, *flags: transcript(voxlet, shared / file, *model, *flags)


def test_a_sentence_is_written_as_often_as_it_is_said(voxlet, shared, tmp_path):
    thrice = transcript(voxlet, shared / "reported/said-three-times.flac")
    assert (thrice["text"].count("thought me so silly"), thrice["warnings"]) == (3, [])
    twice = joined(shared, tmp_path / "twice.wav", *["ls-1688-142285-0004"] * 2)
    assert transcript(voxlet, twice)["text"].count("best of all") == 2


def test_a_sentence_beside_one_in_another_language_keeps_its_own(voxlet, shared, tmp_path):
    skipped = joined(shared, tmp_path / "skipped.wav", "ls-1688-142285-0003", "fr-leopard")
    for file, languages, words in [
        (shared / "reported/english-then-german.flac", ["en", "de"], "should make inquiries"),
        (skipped, ["en", "fr"], "account of himself"),
    ]:
        heard = transcript(voxlet, file)
        assert [
            code for code, _ in groupby(it["language"] for it in heard["segments"])
        ] == languages
        assert words in heard["text"]


def test_times_rise_where_a_phrase_repeats(voxlet, shared):
    heard = transcript(voxlet, shared / "reported/out-of-order.flac", "--word-timestamps")
    starts = [word["start"] for segment in heard["segments"] for word in segment["words"]]
    assert starts == sorted(starts) and starts[0] < 0.5 and starts[-1] > 7


def test_windows_heard_again_side_by_side_give_the_same_text(voxlet, shared, tmp_path):
    """Random weights leave many windows in doubt. In int8, a batch moves a score's last bit."""
    model = tmp_path / "parakeet"
    voxlet("random", "parakeet", "--out", model)
    reading = shared / "speech/long-ls-3080.flac"
    command = ("transcribe", reading, "-m", model, "--quantize", "none", "-f", "json", "-v")
    (_, alone, _), (code, together, log) = (voxlet.run(*command, "--slots", it) for it in (1, 8))
    assert code == 0 and log.count("Hearing a window again") > 2, log
    assert json.loads(together)["segments"] == json.loads(alone)["segments"] != []


def test_unsaid_names_change_nothing_for_whisper(voxlet, shared):
    meeting = shared / "meetings/trn06.flac"
    assert transcript(voxlet, meeting, *STAFF)["text"] == transcript(voxlet, meeting)["text"]


def test_a_keyword_gets_its_spelling(voxlet, shared):
    clip = shared / "speech/ls-1688-142285-0005.flac"
    plain, named = (transcript(voxlet, clip, *it)["text"] for it in ([], ["--keyword=Helstone"]))
    assert "Helstone" not in plain and named.split() == [*plain.split()[:-1], "Helstone."]


@pytest.mark.parametrize("start", [6.0, 6.0615])
def test_a_first_short_word_of_a_live_call_is_heard(voxlet, shared, tmp_path, start):
    call, path = shared / "hard-recordings/phone-call.flac", tmp_path / "call.wav"
    convert = ["ffmpeg", "-v", "error", "-ss", str(start), "-t", "1.5", "-i", call, "-ar", "8000"]
    subprocess.run([*convert, "-c:a", "pcm_mulaw", path], check=True)
    assert "hello" in voxlet("transcribe", "--live", path).lower()


def test_parakeet_writes_the_letters_that_its_vocabulary_lacks(parakeet):
    assert parakeet("reported/russian-yo.flac", "-l", "ru")["text"].startswith("Ёжик живёт в ")
    greek = parakeet("reported/greek-sigma.flac", "-l", "el")
    assert greek["text"] == "Καλημέρα σας. Ο πατέρας μας είναι καλός άνθρωπος."


def test_parakeet_keeps_to_the_script_of_a_language(parakeet):
    text = parakeet("reported/russian-as-english.flac", "-l", "ru")["text"]
    assert re.fullmatch(r"([А-яЁё]+\W*){3,}", text), text


def test_parakeet_does_not_finish_a_sentence_that_is_cut_off(parakeet):
    text = parakeet("reported/cut-off.flac")["text"]
    assert re.fullmatch(r"If the medical practitioner is in( \w+)?", text), text


def test_half_of_a_name_costs_parakeet_nothing(parakeet):
    call = "hard-recordings/phone-call.flac"
    assert parakeet(call, *STAFF)["text"] == parakeet(call)["text"]
