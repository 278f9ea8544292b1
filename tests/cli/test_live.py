"""`transcribe --live` and `speak -`: results while the input is still open."""

import json
import os
import pty
import signal
import subprocess
import time

import pytest

SENTENCE = "The quick brown fox jumps over the lazy dog"
LIVE = ("transcribe", "-", "--raw", "s16le:16000", "--live", "-m", "whisper-tiny", "-l", "en")
SECOND = 32_000


@pytest.fixture(scope="module")
def spoken(sample):
    convert = ["ffmpeg", "-v", "error", "-i", sample, "-f", "s16le", "-ar", "16000", "-"]
    return subprocess.check_output(convert)


def send(process, audio):
    process.stdin.write(audio)
    process.stdin.flush()


def test_each_turn_is_a_json_line_before_the_input_ends(voxlet, spoken):
    with voxlet.start(*LIVE, "--format", "json", "--word-timestamps") as process:
        for begins in (0, 5.5):
            send(process, spoken + bytes(SECOND))
            events = map(json.loads, process.stdout)
            final = next(event for event in events if event["type"] != "partial")
            assert final["type"] == "final" and final["text"].startswith(SENTENCE)
            assert (final["start"], final["end"]) == pytest.approx((begins, begins + 4.4), abs=0.6)
            assert len(final["words"]) == len(final["text"].split())
        assert process.communicate()[0] == b"" and process.returncode == 0


def test_a_terminal_shows_partials_in_place_and_ctrl_c_finishes_the_turn(voxlet, spoken):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    options = {"stderr": terminal, "env": {"TERM": "xterm"}}
    with voxlet.start(*LIVE, "--turn-silence", 10000, **options) as process:
        shown = b""
        for start in range(0, 20 * len(spoken), SECOND // 2):
            send(process, (spoken * 20)[start : start + SECOND // 2])
            time.sleep(0.5)
            try:
                shown += os.read(screen, 1 << 16)
            except BlockingIOError:
                continue
            if b"quick brown" in shown:
                break
        assert b"quick brown" in shown
        process.send_signal(signal.SIGINT)
        assert process.stdout.read().startswith(b"The quick brown")
        assert process.wait() == -signal.SIGINT


def test_damage_and_failure_are_json_lines(voxlet, sample):
    def last_line(audio, file="-"):
        with voxlet.start("transcribe", file, "--live", "-f", "json", *LIVE[5:]) as process:
            lines = process.communicate(audio)[0].splitlines()
        return json.loads(lines[-1]), process.returncode

    line, status = last_line(sample.read_bytes()[:20_000])
    assert (line["type"], line["warnings"][0]["kind"], status) == ("warning", "damaged_audio", 0)
    for file, cause in [("-", "empty"), ("absent.wav", "can't open")]:
        line, status = last_line(b"", file)
        assert (line["type"], line["file"], status) == ("error", file, 1) and cause in line["error"]


def test_what_cannot_be_live_is_refused(voxlet, sample):
    assert "one input" in voxlet.fails("transcribe", sample, sample, "--live")
    assert "text or json" in voxlet.fails("transcribe", sample, "--live", "-f", "srt")
    assert "from 100 to 10000" in voxlet.fails("transcribe", "-", "--live", "--turn-silence", 5)


SPEAK = ("speak", "-", "--seed", 1, "--format", "pcm", "-o", "-")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16le"])
def test_speech_starts_at_the_first_sentence_and_equals_the_whole_texts(voxlet, encoding):
    rest = "Dr. Lee a déjà mangé à l’hôtel.".encode(encoding)
    with voxlet.start(*SPEAK, "--encoding", encoding) as process:
        send(process, "Hello there. ".encode(encoding))
        first = process.stdout.read(2)
        for part in (rest[:3], rest[3:11]):
            send(process, part)
            time.sleep(0.1)
        send(process, rest[11:])
        process.stdin.close()
        audio = first + process.stdout.read()
    assert process.returncode == 0
    assert audio == voxlet.run(*SPEAK, stdin=b"Hello there. " + rest.decode(encoding).encode())[1]


def test_a_pipe_that_turns_out_to_be_binary_leaves_no_file(voxlet, tmp_path):
    with voxlet.start("speak", "-", "-o", tmp_path / "out.wav") as process:
        send(process, b"Hello there. ")
        time.sleep(1)
        assert b"binary data" in process.communicate(bytes(100))[1]
    assert process.returncode == 1 and not list(tmp_path.iterdir())
