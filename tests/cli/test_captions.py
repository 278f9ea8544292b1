"""`speak --captions`: the written words, at the times that they are heard."""

import json

import numpy as np
import pytest
import soundfile

TEXT = "Dr. Lee paid **$12.50**, then left.<break time='2s'/>Really?"


@pytest.fixture
def speak(voxlet, tmp_path):
    def speak(name, *arguments, **options):
        """The captions' file, and whether each millisecond of the audio has sound."""
        audio, captions = tmp_path / "speech.wav", tmp_path / name
        flags = ("-o", audio, "--sample-rate", 16000, "--seed", 1, "--captions", captions)
        voxlet("speak", *arguments, *flags, **options)
        samples = soundfile.read(audio)[0]
        frames = samples[: len(samples) // 16 * 16].reshape(-1, 16)
        return captions.read_text(), np.abs(frames).max(axis=1) >= 0.01

    return speak


@pytest.mark.parametrize("speed", [0.7, 1, 1.6])
def test_written_words_are_timed_through_pauses_and_any_speed(speak, speed):
    file, is_loud = speak("speech.json", TEXT, "-m", "piper-ljspeech", "--speed", speed)
    transcript = json.loads(file)
    assert transcript["text"] == "Dr. Lee paid $12.50, then left. Really?"
    assert transcript["duration"] == pytest.approx(len(is_loud) / 1000, abs=0.002)
    words = [word for segment in transcript["segments"] for word in segment["words"]]
    assert [word["text"] for word in words] == transcript["text"].split()
    times = [word[edge] for word in words for edge in ("start", "end")]
    assert times == sorted(times)
    # "twelve dollars and fifty cents" is by far the longest.
    lengths = sorted((word["end"] - word["start"], word["text"]) for word in words)
    assert lengths[-1][1] == "$12.50," and lengths[-1][0] > 2 * lengths[-2][0]

    loud = np.flatnonzero(is_loud) / 1000
    gap = np.argmax(np.diff(loud))
    edges = [words[0]["start"], words[-2]["end"], words[-1]["start"], words[-1]["end"]]
    assert edges == pytest.approx([loud[0], loud[gap], loud[gap + 1], loud[-1]], abs=0.15)


@pytest.mark.parametrize(("name", "start"), [("a.srt", "1\n00:00:00,"), ("a.VTT", "WEBVTT\n")])
def test_subtitles_are_made_of_piped_text(speak, name, start):
    file, _ = speak(name, "-", "-m", "piper-ljspeech", stdin=TEXT.encode())
    assert file.startswith(start) and "\nDr. Lee paid $12.50, then left.\n\n" in file
    assert file.endswith("\nReally?\n\n")


def test_a_decoder_times_sentences(speak, shared):
    model = ("-m", shared / "conformance/gpa-v1.5/checkpoint", "--max-new-tokens", 6)
    first, second = json.loads(speak("speech.json", TEXT, *model)[0])["segments"]
    assert (first["text"], second["text"]) == ("Dr. Lee paid $12.50, then left.", "Really?")
    assert "words" not in first and first["start"] < first["end"] <= second["start"] - 1.99


def test_a_bad_name_is_refused_before_any_speech(voxlet, tmp_path):
    text, audio = tmp_path / "text.json", tmp_path / "a.srt"
    text.write_text("Hi.")
    for captions, cause in [
        (tmp_path / "a.txt", ".srt, .vtt or .json"),
        (tmp_path / "absent/a.srt", "can't write"),
        (text, "one of the inputs"),
        (audio, "can't share"),
    ]:
        flags = ("-i", text, "-o", audio, "--format", "wav", "--captions", captions)
        assert cause in voxlet.fails("speak", *flags)
    assert list(tmp_path.iterdir()) == [text]
