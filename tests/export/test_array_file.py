"""Files that several processes write, and the progress that they show."""

import os
import signal
import subprocess
import sys
import threading
import zlib
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from voxlet_export import array_file, parallel, progress
from voxlet_export.__main__ import main
from voxlet_export.array_file import Part
from voxlet_export.errors import ExportError


def use_workers(monkeypatch):
    monkeypatch.setattr(array_file, "_PARALLEL_FROM_BYTES", 0)
    monkeypatch.setattr(array_file, "_FLUSH_BYTES", 1 << 19)
    monkeypatch.setattr(parallel, "worker_count", lambda: 3)


def part(values):
    return Part(values.nbytes + -values.nbytes % 8, lambda: [values])


def test_parts_lie_in_order_under_one_checksum(tmp_path, monkeypatch):
    use_workers(monkeypatch)
    random = np.random.default_rng(0)
    arrays = [random.integers(0, 256, size, np.uint8) for size in (1, 70_001, 0, 8, 3, 4096)]
    checksum = array_file.write(tmp_path / "file", [*map(part, arrays)], "Writing", alignment=8)
    expected = b"".join(values.tobytes() + bytes(-values.size % 8) for values in arrays)
    assert (tmp_path / "file").read_bytes() == expected and checksum == zlib.crc32(expected)


def test_workers_write_the_bundle_that_one_process_does(tmp_path, monkeypatch):
    def files(name):
        checkpoint, out = tmp_path / name, tmp_path / f"{name}-bundle"
        assert main(["random", "whisper", "--out", str(checkpoint)]) == 0
        assert (
            main(["export", str(checkpoint), f"--out={out}", "--variant=gpu-fp16-int4-math"]) == 0
        )
        return {f.name: f.read_bytes() for f in out.iterdir() if f.name != "manifest.json"}

    alone = files("alone")
    use_workers(monkeypatch)
    assert files("workers") == alone


@pytest.mark.parametrize("error", [OSError, NotImplementedError])
def test_threads_write_the_file_where_there_are_no_semaphores(tmp_path, monkeypatch, error):
    use_workers(monkeypatch)
    pool = Mock(side_effect=error)
    monkeypatch.setattr(parallel, "ProcessPoolExecutor", pool)
    arrays = [np.full(1000, value, np.float64) for value in range(7)]
    checksum = array_file.write(tmp_path / "file", [*map(part, arrays)], "Writing")
    pool.assert_called_once()
    expected = np.concatenate(arrays).tobytes()
    assert (tmp_path / "file").read_bytes() == expected and checksum == zlib.crc32(expected)


def refuse():
    raise ExportError("tensor w is damaged")


@pytest.mark.parametrize(
    ("compute", "cause"),
    [(refuse, "tensor w"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "memory ran out")],
)
def test_a_workers_failure_is_reported(tmp_path, monkeypatch, compute, cause):
    use_workers(monkeypatch)
    with pytest.raises(ExportError, match=cause):
        array_file.write(tmp_path / "file", [part(np.ones(9)), Part(8, compute)], "Writing")


def test_workers_end_with_a_killed_parent():
    code = (
        "import os, time; from voxlet_export import parallel\n"
        "with parallel.in_processes([int, lambda: time.sleep(90)]) as results:\n"
        "    next(results); os.kill(os.getpid(), 9)"
    )
    # The pipes stay open for as long as a worker lives.
    export = Path(__file__).parents[2] / "export"
    done = subprocess.run([sys.executable, "-c", code], cwd=export, capture_output=True, timeout=60)
    assert done.returncode == -signal.SIGKILL


def test_a_log_gets_lines_while_the_work_goes_on(tmp_path, monkeypatch):
    lines, half_shown = [], threading.Event()

    def write(text):
        lines.append(text)
        if "50%" in text:
            half_shown.set()

    def slow():
        assert half_shown.wait(60)
        return [np.ones(2**17)]

    monkeypatch.setattr(progress, "_LOG_INTERVAL", 0.01)
    monkeypatch.setattr(sys.stderr, "write", write)
    array_file.write(tmp_path / "file", [part(np.ones(2**17)), Part(2**20, slow)], "Writing")
    assert lines[0] == "Writing, 2 MiB\n"
    assert any(line.startswith("Writing, 2 MiB: 50% after ") for line in lines)
    assert all(line.endswith("\n") and "\r" not in line for line in lines)
