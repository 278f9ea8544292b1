import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import ray_nodes
import soundfile
import speaker_models
from voxlet.ray._cluster import ActorPool

FLAGS = ["calls", "--provider=cpu", "--language=en"]

ON_A_CLUSTER = """
import json, subprocess, sys
import ray, ray_nodes
from voxlet.ray import Transcribe

with ray_nodes.cluster(1) as (cluster, _):
    command = [sys.executable, "-m", "voxlet.ray", "--address", cluster.address, *sys.argv[1:]]
    ended = subprocess.run(command, capture_output=True, text=True)
    ray.init(cluster.address)
    rows = [{"path": "calls/a.wav", "id": 1}, {"path": "calls/bad.wav", "id": 2}]
    rows = ray.data.from_items(rows).map_batches(
        Transcribe,
        fn_constructor_kwargs={"model": "whisper-base", "provider": "cpu", "threads": 1},
        fn_kwargs={"language": "en", "word_timestamps": True},
        batch_size=2,
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    json.dump([ended.returncode, ended.stdout, ended.stderr, rows.take_all()], open("seen", "w"))
    ray.shutdown()
"""

OUT_OF_ORDER = """
import sys
from voxlet._native import Coordinator, Worker

run = Coordinator(sys.argv[1:])
outcomes = Worker(sys.argv[1:], 1).transcribe(run.files)
for index in [3, 1, 3, 0, 0, 2]:
    run.record(index, outcomes[index])
run.finish()
"""


@pytest.fixture
def calls(sample, tmp_path, monkeypatch):
    """Recordings whose names clash, one whose name is not UTF-8, and one that is no audio."""
    monkeypatch.chdir(tmp_path)
    Path("calls/may").mkdir(parents=True)
    samples, rate = soundfile.read(sample, frames=32000)
    soundfile.write("calls/a.wav", samples, rate)
    soundfile.write("calls/a.flac", np.zeros(1600), rate)
    shutil.copy("calls/a.flac", os.fsdecode(b"calls/may/caf\xe9.flac"))
    Path("calls/bad.wav").write_text("no audio")


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder): file.read_bytes() for file in files}


@pytest.mark.skipif(not ray_nodes.can_isolate(), reason="no network namespace can be made")
def test_a_cluster_writes_what_the_command_does(calls, command, python):
    flags = [*FLAGS, "-f", "json,srt", "-o"]
    expected = command("transcribe", *flags, "alone", status=1)
    python("-c", ON_A_CLUSTER, *flags, "out", prefix=ray_nodes.ISOLATED)
    status, output, messages, rows = json.loads(Path("seen").read_text())
    assert (status, output) == (1, "") and "3 done, 0 skipped, 1 failed" in messages, messages
    assert set(expected.stderr.splitlines()) <= set(messages.splitlines())
    assert contents("out") == contents("alone")

    done, failed = sorted(rows, key=lambda row: row["id"])
    written = json.loads(Path("out/a.wav.json").read_text())
    assert json.loads(done["json"]) | {"file": done["path"]} == written
    assert (done["text"], done["error"], failed["text"]) == (written["text"], None, None)
    assert "calls/bad.wav" in failed["error"]

    # With nothing left to do, it starts no Ray.
    Path("calls/bad.wav").unlink()
    resumed = python(
        "-m", "voxlet.ray", *flags, "out", "--skip-existing", prefix=ray_nodes.ISOLATED
    )
    assert resumed.stderr == "0 done, 3 skipped, 0 failed\n"


def test_one_output_has_each_file_once_and_in_order_however_they_arrive(calls, command, python):
    run = {"env": {"VOXLET_DIARIZER": str(speaker_models.folder())}, "status": 1}
    command("transcribe", *FLAGS, "--diarize", "-o", "alone.jsonl", **run)
    python("-c", OUT_OF_ORDER, *FLAGS, "--diarize", "-o", "out.jsonl", **run)
    assert '"speaker":"A"' in Path("out.jsonl").read_text()
    assert Path("out.jsonl").read_text() == Path("alone.jsonl").read_text()


@pytest.mark.parametrize(
    ("nodes", "allows_gpu", "pool"),
    [
        ([{"CPU": 2}, {"CPU": 4, "GPU": 1}, {"CPU": 48, "GPU": 4}], True, (5, 1, 4)),
        ([{"CPU": 2, "GPU": 4}], True, (4, 1, 0)),
        ([{}, {"CPU": 4, "GPU": 1}, {"CPU": 9}], False, (3, 0, 4)),
        ([{"CPU": 12}], True, (2, 0, 6)),
    ],
)
def test_there_is_an_actor_for_each_gpu_or_share_of_cpus(nodes, allows_gpu, pool):
    assert ActorPool.fitting(nodes, allows_gpu) == ActorPool(*pool)
