"""Each result in a folder belongs to one recording, whichever runs share the folder."""

import json
import os
import random
import re
import shutil
import subprocess
import time
import wave
from concurrent.futures import ThreadPoolExecutor

import pytest

# The full size is VOXLET_TEST_BATCH=200.
BATCH = int(os.environ.get("VOXLET_TEST_BATCH", 24))


def record(path, frames):
    """Writes noise, whose length in its result tells which recording that was made from."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 1000, 0, "NONE", ""))
        file.writeframes(random.Random(frames).randbytes(2 * frames))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def lengths(folder):
    results = {name: data for name, data in contents(folder).items() if ".voxlet" not in name}
    return {name: round(json.loads(data)["duration"] * 1000) for name, data in results.items()}


@pytest.fixture
def flags(random_whisper):
    model = ("-m", random_whisper, "--threads", 1, "--slots", 1)
    return (*model, "-l", "en", "--no-vad", "--temperature", 0, "--max-new-tokens", 4)


@pytest.fixture
def transcribe(voxlet, flags, tmp_path):
    def transcribe(*arguments, code=0, **options):
        """The messages of a run into `out/`."""
        command = ("transcribe", *arguments, "-o", "out/", "-f", "json", *flags)
        result = voxlet.run(*command, cwd=tmp_path, **options)
        assert result[0] == code, result[2]
        return result[2]

    return transcribe


@pytest.mark.parametrize("flag", [(), ("--skip-existing",)])
def test_recordings_of_one_name_keep_their_own_results(transcribe, tmp_path, flag):
    record(tmp_path / "may/call.wav", 500)
    record(tmp_path / "june/call.wav", 600)
    transcribe("may/call.wav", *flag)
    assert "out/june/call.json" in transcribe("june/call.wav", *flag)
    expected = {"call.json": 500, "june/call.json": 600}
    assert lengths(tmp_path / "out") == expected
    # They keep those names however they are reached.
    messages = transcribe(tmp_path / "june/call.wav", "june/../may/call.wav", *flag)
    assert ("0 done, 2 skipped" if flag else "2 done, 0 skipped") in messages
    transcribe("june", *flag)
    assert lengths(tmp_path / "out") == expected


def test_a_recording_is_known_when_it_moves_and_redone_when_it_changes(transcribe, tmp_path):
    record(tmp_path / "new/call.wav", 500)
    transcribe("new", "--skip-existing")
    (tmp_path / "new").rename(tmp_path / "kept")
    call = tmp_path / "kept/call.wav"
    os.utime(call, (0, 0))
    assert "0 done, 1 skipped" in transcribe("kept", "--skip-existing")
    # An edit that keeps the size.
    call.write_bytes(call.read_bytes()[:-2] + b"\0\0")
    assert "is now" in transcribe("kept", "--skip-existing")
    record(call, 700)
    transcribe("kept", "--skip-existing")
    expected = {"call.json": 700, "call.json.~1~": 500, "call.json.~2~": 500}
    assert lengths(tmp_path / "out") == expected
    assert "0 done, 1 skipped" in transcribe("kept", "--skip-existing")


def test_a_result_with_no_record_is_kept_for_one_recording(transcribe, tmp_path):
    record(tmp_path / "may/call.wav", 500)
    record(tmp_path / "june/call.wav", 600)
    transcribe("may/call.wav")
    shutil.rmtree(tmp_path / "out/.voxlet")
    messages = transcribe("may/call.wav", "--skip-existing")
    assert "no record" in messages and "0 done, 1 skipped" in messages
    transcribe("june/call.wav", "--skip-existing")
    assert lengths(tmp_path / "out") == {"call.json": 500, "june/call.json": 600}


def test_no_name_stops_a_batch(transcribe, tmp_path):
    names = ["a" * 241, "b" * 250 + "1", "b" * 250 + "2", "new\nline", os.fsdecode(b"caf\xe9")]
    for index, name in enumerate([*names, "blocked"]):
        record(tmp_path / f"in/{name}.wav", 500 + index)
    (tmp_path / "out/blocked.json").mkdir(parents=True)
    assert "5 done, 0 skipped, 1 failed" in transcribe("in", code=1)
    results = lengths(tmp_path / "out")
    assert sorted(results.values()) == [500, 501, 502, 503, 504]
    assert results[f"{names[0]}.json"] == 500
    assert "0 done, 5 skipped, 1 failed" in transcribe("in", "--skip-existing", code=1)


def test_text_never_gathers_in_a_recording(voxlet, flags, tmp_path):
    recording = tmp_path / "talk.partial"
    record(recording, 1600)
    audio = recording.read_bytes()
    assert "one of the inputs" in voxlet.fails(
        "transcribe", recording, "-o", tmp_path / "talk", *flags
    )
    assert recording.read_bytes() == audio


def test_a_warning_has_its_own_line_beside_the_text(voxlet, sample):
    command = ("transcribe", "-", "-m", "whisper-tiny", "-q")
    with voxlet.start(*command, stderr=subprocess.STDOUT) as process:
        text, warning = process.communicate(sample.read_bytes()[:30_000])[0].splitlines()
    assert text.startswith(b"The quick") and warning.startswith(b"warning: -: the file is")


def make_tree(folder):
    files = [folder / f"{index // 8}/{index % 2}/{index // 2 % 4}.wav" for index in range(BATCH)]
    for index, file in enumerate(files):
        record(file, 500 + index)
    return files


def test_runs_at_once_do_each_recording_once(transcribe, tmp_path):
    make_tree(tmp_path / "in")
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: transcribe("in", "--skip-existing"), range(3)))
    assert sum(int(re.search(r"(\d+) done", messages)[1]) for messages in runs) == BATCH
    assert sorted(lengths(tmp_path / "out").values()) == list(range(500, 500 + BATCH))


@pytest.mark.parametrize("listed", [False, True])
def test_killed_runs_leave_the_results_of_one_clean_run(voxlet, flags, tmp_path, listed):
    files = make_tree(tmp_path / "in")
    clean, out = tmp_path / "clean", tmp_path / "out"

    def command(folder, rng):
        inputs = rng.sample(files, BATCH) if listed else [tmp_path / "in"]
        return ("transcribe", *inputs, "-o", folder, "-f", "srt,json", "--skip-existing", *flags)

    def done():
        return len(list(out.rglob("*.json")))

    def work_until_spared(seed):
        """Kills each run at some moment after another result has appeared. Gives the count."""
        rng = random.Random(seed)
        for kills in range(10 * BATCH):
            goal = done() + rng.randint(1, 6)
            with voxlet.start(*command(out, rng), "-q", stderr=None) as process:
                while process.poll() is None and done() < goal:
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 0.03))
                process.kill()
            if process.returncode >= 0:
                assert process.returncode == 0
                return kills
        raise AssertionError("the runs make no progress")

    voxlet(*command(clean, random.Random(0)))
    with ThreadPoolExecutor() as pool:
        kills = sum(pool.map(work_until_spared, range(3)))
    print(f"{kills} kills")
    assert kills > 0 and done() == BATCH
    assert contents(out) == contents(clean)
