"""Films and calls: which track and channel are heard, when, and as whom."""

import json
import subprocess

import jiwer
import pytest
from whisper_normalizer.english import EnglishTextNormalizer

english = EnglishTextNormalizer()
SENTENCE_A = "I really liked that account of himself better than anything else he said"
TINY = ("-m", "whisper-tiny", "-l", "en")


@pytest.fixture(scope="module")
def hard(shared):
    return shared / "hard-recordings"


def test_films_give_the_default_track_at_a_players_times(voxlet, hard):
    starts = {
        "audio-starts-late.mp4": 5.3,
        "audio-starts-late.mkv": 5.3,
        "second-track-default.mp4": 0.3,
        "second-track-default.mkv": 0.3,
        "dolby.mkv": 0.3,
        "broadcast.ts": 0.3,
    }
    files = [hard / name for name in [*starts, "gap.mkv"]]
    *films, gap = map(json.loads, voxlet("transcribe", *files, "-f", "json").splitlines())
    for film, start in zip(films, starts.values(), strict=True):
        assert jiwer.wer(english(SENTENCE_A), english(film["text"])) < 0.2, film
        assert film["segments"][0]["start"] == pytest.approx(start, abs=0.5), film
    assert gap["segments"][-1]["start"] == pytest.approx(13.5, abs=0.5)


def test_without_ffmpeg_the_error_says_to_install_it(voxlet, hard, tmp_path):
    for name in ("dolby.mkv", "broadcast.ts"):
        messages = voxlet.fails("transcribe", hard / name, env={"PATH": tmp_path})
        assert "apt install ffmpeg" in messages and "not audio" not in messages


def test_split_channels_are_speakers_in_every_format(voxlet, hard, tmp_path):
    turns = {"A": [(0, 5.1), (10.5, 15), (19, 22.5)], "B": [(5.2, 10.3), (12, 17.8), (20, 24)]}
    flags = ("--split-channels", "-f", "json,text,srt", "-o", tmp_path, *TINY)
    voxlet("transcribe", hard / "two-channels.flac", *flags)
    transcript = json.loads((tmp_path / "two-channels.json").read_text())
    segments = transcript["segments"]
    assert [each["start"] for each in segments] == sorted(each["start"] for each in segments)
    for each in segments:
        spans = turns[each["speaker"]]
        assert any(a - 0.5 < each["start"] and each["end"] < b + 0.5 for a, b in spans), each
    text = (tmp_path / "two-channels.txt").read_text()
    assert [line[:3] for line in text.splitlines()] == ["A: ", "B: "] * 3
    assert text == transcript["text"] + "\n"
    cues = (tmp_path / "two-channels.srt").read_text().strip().split("\n\n")
    assert {cue.splitlines()[2][:3] for cue in cues} == {"A: ", "B: "}


def test_a_silent_channel_has_no_speaker_and_each_can_be_picked(voxlet, sample):
    convert = ["ffmpeg", "-v", "error", "-i", sample, "-af", "pan=3c|c2=c0", "-f", "wav", "-"]
    command, wav = ("transcribe", "-", *TINY), subprocess.check_output(convert)
    assert voxlet(*command, "--split-channels", stdin=wav).startswith("C: The quick brown fox")
    assert voxlet(*command, "--channel", 2, stdin=wav) == "\n"


def test_a_track_or_channel_that_is_not_there_is_named(voxlet, sample):
    assert "has 1 audio track" in voxlet.fails("transcribe", sample, "--track", 2)
    assert "is mono" in voxlet.fails("transcribe", sample, "--channel", 2)
    assert "speakers come from channels" in voxlet.fails("transcribe", sample, "--split-channels")
