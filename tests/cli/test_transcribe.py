"""What `transcribe` does with its results."""

import json
import signal
import subprocess
import time
import zlib

import pytest

SENTENCE = "The quick brown fox jumps over the lazy dog"
TINY = ("-m", "whisper-tiny")


def test_json_has_the_documented_fields(voxlet, sample):
    transcript = json.loads(
        voxlet("transcribe", "-", "-f", "json", *TINY, stdin=sample.read_bytes())
    )
    assert (transcript["file"], transcript["language"], transcript["cut_short"]) == (
        "-",
        "en",
        False,
    )
    assert transcript["duration"] == pytest.approx(4.516)
    assert transcript["text"] == " ".join(segment["text"] for segment in transcript["segments"])
    assert transcript["text"].startswith(SENTENCE)


def test_scores_describe_the_window_and_its_words(voxlet, sample):
    command = ("transcribe", sample, "-f", "json", "--word-timestamps", *TINY)
    (segment,) = json.loads(voxlet(*command))["segments"]
    text = f" {segment['text']}".encode()
    ratio = len(text) / len(zlib.compress(text))
    assert segment["compression_ratio"] == pytest.approx(ratio, abs=0.05)
    assert (segment["seek"], segment["temperature"], segment["language"]) == (0, 0, "en")
    # " The quick brown" in Whisper's vocabulary.
    assert segment["tokens"][:3] == [440, 1702, 6292]
    assert -0.6 < segment["avg_logprob"] < -0.01 and 0 < segment["no_speech_prob"] < 0.2
    probabilities = [word["probability"] for word in segment["words"]]
    assert 0.1 < min(probabilities) < 0.9 < max(probabilities) <= 1

    wrong = json.loads(voxlet(*command, "-l", "fi", "--temperature", 0.5, "--max-new-tokens", 12))
    assert wrong["segments"][0]["temperature"] == 0.5
    assert wrong["segments"][0]["avg_logprob"] < segment["avg_logprob"]


def test_a_bad_file_is_reported_and_the_rest_are_done(voxlet, sample):
    code, output, messages = voxlet.run("transcribe", sample, "missing.wav", sample, *TINY)
    first, blank, last = output.decode().splitlines()
    assert (code, blank, last) == (1, "", first) and SENTENCE in first
    assert "missing.wav" in messages and "1 of 3" in messages


def test_a_file_that_failed_has_its_line_in_json(voxlet, sample, tmp_path):
    forged, out = "a\nerror: b.wav", tmp_path / "all.jsonl"
    messages = voxlet.fails("transcribe", forged, sample, "-o", out, *TINY)
    failed, done = map(json.loads, out.read_text().splitlines())
    assert failed.keys() == {"file", "error"} and failed["file"] == forged
    assert "can't open" in failed["error"] and "error" not in done
    assert "error: a\\nerror: b.wav: " in messages
    assert not any(line.strip().startswith("error: b") for line in messages.splitlines())
    code, output, _ = voxlet.run("transcribe", forged, "-f", "json")
    assert (code, json.loads(output)) == (1, failed)


def test_subtitles_go_by_extension_or_into_a_folder(voxlet, sample, tmp_path):
    voxlet("transcribe", sample, "-o", tmp_path / "talk.vtt", *TINY)
    assert (tmp_path / "talk.vtt").read_text().startswith("WEBVTT\n\n1\n00:00:00.000 --> ")

    other = tmp_path / "other.flac"
    other.write_bytes(sample.read_bytes())
    assert "folder" in voxlet.fails("transcribe", sample, other, "-o", tmp_path / "both.srt")
    voxlet("transcribe", sample, other, "-f", "srt", "-o", f"{tmp_path}/out/", *TINY)
    for name in ("sample.srt", "other.srt"):
        assert (tmp_path / "out" / name).read_text().startswith("1\n00:00:00,000 --> ")


def test_an_earlier_result_is_replaced_only_by_a_whole_one(voxlet, sample, tmp_path):
    out = tmp_path / "talk.txt"
    out.write_text("earlier")
    voxlet.fails("transcribe", "missing.wav", "absent.wav", "-o", out, *TINY)
    assert out.read_text() == "earlier"
    voxlet("transcribe", sample, "-o", out, *TINY)
    assert out.read_text().startswith(SENTENCE)
    assert list(tmp_path.iterdir()) == [out]


def test_a_recording_is_never_the_output(voxlet, sample, tmp_path):
    copy = tmp_path / "talk.flac"
    copy.write_bytes(sample.read_bytes())
    assert "one of the inputs" in voxlet.fails("transcribe", copy, "-o", copy)
    assert copy.read_bytes() == sample.read_bytes()


def test_text_appears_while_audio_arrives_and_survives_ctrl_c(voxlet, sample, tmp_path):
    loop = [
        "ffmpeg",
        "-v",
        "error",
        "-stream_loop",
        "15",
        "-i",
        sample,
        "-f",
        "s16le",
        "-ar",
        "16000",
    ]
    audio = subprocess.check_output([*loop, "-"])
    out, partial = tmp_path / "live.txt", tmp_path / "live.txt.partial"
    # A set temperature spares the fallback that a repeated sentence would start.
    flags = ("--raw", "s16le:16000", "--temperature", 0, *TINY)
    process = voxlet.start("transcribe", "-", "-o", out, *flags)
    try:
        process.stdin.write(audio)
        process.stdin.flush()
        deadline = time.monotonic() + 300
        while not (partial.exists() and partial.read_text()) and time.monotonic() < deadline:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(300) == -signal.SIGINT
    finally:
        process.kill()
    assert partial.read_text().startswith(SENTENCE) and partial.read_text().endswith("\n")
    voxlet("transcribe", sample, "-o", out, "--skip-existing", *TINY)
    assert list(tmp_path.iterdir()) == [out] and out.read_text().count("fox") == 1


def test_a_result_that_was_cut_short_warns_and_succeeds(voxlet, sample):
    code, output, messages = voxlet.run("transcribe", sample, "--max-new-tokens", 4, *TINY)
    assert (code, output) == (0, b"The quick brown\n")
    assert "cut short" in messages


@pytest.mark.parametrize("name", ["first.flac", "first.take", "new.MP4"])
def test_a_forgotten_output_name_costs_no_recording(voxlet, sample, tmp_path, name):
    for copy in ("first.flac", "first.take"):
        (tmp_path / copy).write_bytes(sample.read_bytes())
    assert "looks like a recording" in voxlet.fails("transcribe", "-o", tmp_path / name, sample)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [sample.read_bytes()] * 2


@pytest.mark.parametrize("flags", [("-f", "srt"), ("-f", "vtt", "-o", "-")])
def test_subtitles_of_several_files_do_not_share_standard_output(voxlet, sample, flags):
    assert "folder" in voxlet.fails("transcribe", sample, sample, *flags)


def test_a_batch_with_a_failure_leaves_the_earlier_result(voxlet, sample, tmp_path):
    out = tmp_path / "all.txt"
    out.write_text("earlier")
    messages = voxlet.fails("transcribe", sample, "missing.wav", "-o", out, *TINY)
    assert out.read_text() == "earlier" and "all.txt.partial" in messages
    assert (tmp_path / "all.txt.partial").read_text().startswith(SENTENCE)


@pytest.mark.parametrize("twice", [False, True])
def test_ctrl_c_finishes_an_open_stream_unless_it_is_repeated(voxlet, sample, twice):
    convert = ["ffmpeg", "-v", "error", "-i", sample, "-f", "f32le", "-ar", "16000", "-"]
    process = voxlet.start("transcribe", "-", "--raw", "f32le:16000", *TINY)
    try:
        # More than a pipe holds, so the model has loaded when this returns; less than a window.
        process.stdin.write(subprocess.check_output(convert))
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert any(b"Ctrl-C again" in line for line in process.stderr)
        if twice:
            process.send_signal(signal.SIGINT)
        assert process.wait(300) == -signal.SIGINT
    finally:
        process.kill()
    assert ("home" in process.stdout.read().decode()) != twice


def test_a_model_that_takes_no_language_reports_only_a_code(voxlet, sample, shared):
    model = ("-m", shared / "conformance/gpa-v1.5/checkpoint", "--max-new-tokens", 2)
    command = ("transcribe", sample, "-f", "json", *model, "--language")
    assert "2 or 3 letters" in voxlet.fails(*command, "klingon")
    assert json.loads(voxlet(*command, "zh-CN"))["language"] == "zh"
