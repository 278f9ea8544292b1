"""`voxlet transcribe` on a Ray cluster.

The command's own code lists the recordings and writes their results, here in the driver. Ray Data
schedules the work between the two, and repeats what a lost node had in hand.
"""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._native import Coordinator

try:
    import ray
    import ray.data
except ModuleNotFoundError as error:
    sys.exit(f"error: {error}; install voxlet with its `ray` extra")

from ._cluster import Actor, ActorPool

#: The most recordings in one task. A small batch gets smaller tasks, so that actors end together.
TASK_FILES = 16
TASKS_PER_ACTOR = 16
#: These describe a machine, and every other VOXLET_* variable describes the run.
LOCAL_VARIABLES = ("VOXLET_HOME", "VOXLET_PYTHON")


def main(arguments: list[str]) -> None:
    run = Coordinator(arguments)
    if run.files:
        # Standard output is for transcripts, and Ray prints its news there.
        with contextlib.redirect_stdout(sys.stderr):
            connect(run.address, run.verbose)
            try:
                for index, outcome in transcribe(run.files, arguments, run.allows_gpu):
                    run.record(index, outcome)
            finally:
                ray.shutdown()
    run.finish()


def connect(address: str | None, verbose: bool) -> None:
    level = logging.INFO if verbose else logging.ERROR
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    local: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, logging_level=level, **local)
    except (ConnectionError, ValueError) as error:
        sys.exit(f"error: can't reach Ray at {address}: {error}")
    logging.getLogger("ray.data").setLevel(level)
    ray.data.DataContext.get_current().enable_progress_bars = False


def transcribe(
    files: list[str], arguments: list[str], allows_gpu: bool
) -> Iterator[tuple[int, bytes]]:
    """Each file's index and outcome, as they are finished."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    pool = ActorPool.fitting([node["Resources"] for node in nodes if node["Alive"]], allows_gpu)
    actors = min(pool.size, len(files))
    tasks = max(len(files) // TASK_FILES, min(len(files), actors * TASKS_PER_ACTOR))
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("VOXLET_") and name not in LOCAL_VARIABLES
    }
    # A path goes as bytes, since a column of text must be UTF-8.
    rows = [{"index": index, "file": os.fsencode(file)} for index, file in enumerate(files)]
    outcomes = ray.data.from_items(rows, override_num_blocks=tasks).map_batches(
        Actor,
        fn_constructor_args=(arguments, pool.threads, Path.cwd(), variables),
        batch_size=None,
        # With two tasks at once, the model has work while one of them ends.
        compute=ray.data.ActorPoolStrategy(
            size=actors,
            max_tasks_in_flight_per_actor=2,
            max_concurrent_calls_per_actor=2,
            enable_true_multi_threading=True,
        ),
        num_cpus=pool.threads,
        num_gpus=pool.gpus,
    )
    for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
        if "fatal" in batch:
            sys.exit(f"error: {batch['fatal'][0]}")
        yield from zip(batch["index"].tolist(), batch["outcome"], strict=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
