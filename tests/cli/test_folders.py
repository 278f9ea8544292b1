"""`transcribe` on folders."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

TINY = ("-m", "whisper-tiny", "-l", "en")


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".source")
    return sorted(str(path.relative_to(folder)) for path in files)


def test_a_folder_is_mirrored_in_each_format_and_resumed(voxlet, sample, tmp_path):
    calls, out = tmp_path / "calls", tmp_path / "out"
    (calls / "may").mkdir(parents=True)
    for name in ("a.flac", "may/a.FLAC", "may/a.take", ".hidden.flac"):
        shutil.copy(sample, calls / name)
    (calls / "notes.txt").write_text("The free text of a note")
    (calls / "bad.wav").write_text("not audio")
    (calls / "may/loop").symlink_to(calls)
    command = ("transcribe", calls, "-o", out, "-f", "srt,json", "--skip-existing", *TINY)

    assert voxlet.fails(*command).endswith("3 done, 0 skipped, 1 failed\n")
    names = ("a", "may/a.FLAC", "may/a.take")
    assert tree(out) == [f"{name}.{kind}" for name in names for kind in ("json", "srt")]
    assert "quick brown fox" in (out / "may/a.take.srt").read_text()

    (calls / "bad.wav").unlink()
    (out / "a.json").unlink()
    (out / "a.srt").write_text("corrected")
    code, _, messages = voxlet.run(*command)
    assert code == 0 and messages.endswith("1 done, 2 skipped, 0 failed\n")
    assert (out / "a.srt").read_text() == "corrected"
    assert json.loads((out / "a.json").read_text())["file"] == str(calls / "a.flac")
    assert voxlet.run(*command)[2].endswith("0 done, 3 skipped, 0 failed\n")


def test_a_killed_run_leaves_no_file_under_its_final_name(voxlet, sample, tmp_path):
    pipe, out = tmp_path / "talk.wav", tmp_path / "out"
    os.mkfifo(pipe)
    loop = ["ffmpeg", "-v", "error", "-stream_loop", "15", "-i", sample, "-f", "wav", "-"]
    # A set temperature spares the fallback that a repeated sentence would start.
    flags = ("--slots", 1, "--temperature", 0, *TINY)
    process = voxlet.start("transcribe", pipe, "-o", f"{out}/", *flags)
    try:
        with pipe.open("wb") as writer:
            writer.write(subprocess.check_output(loop))
            deadline = time.monotonic() + 300
            while not tree(out) and time.monotonic() < deadline:
                time.sleep(0.05)
            process.kill()
            assert process.wait(300) == -signal.SIGKILL
    finally:
        process.kill()
    assert tree(out) == ["talk.txt.partial"]

    pipe.unlink()
    shutil.copy(sample, pipe)
    voxlet("transcribe", pipe, "-o", out, "--skip-existing", *TINY)
    assert tree(out) == ["talk.txt"] and (out / "talk.txt").read_text().count("fox") == 1


@pytest.mark.parametrize("flags", [("-f", "srt,json"), ("--skip-existing",)])
def test_standard_output_is_no_folder(voxlet, sample, flags):
    assert "give -o a folder" in voxlet.fails("transcribe", sample, *flags)


def test_a_folder_with_no_recordings_is_an_error(voxlet, tmp_path):
    assert "no recordings" in voxlet.fails("transcribe", tmp_path)
