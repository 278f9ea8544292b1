"""The command's actors, and how many of them a cluster holds."""

import contextlib
import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import VoxletError
from .._native import Worker

#: A model gains little from more threads than this, so a larger node runs several.
MAX_THREADS = 8


@dataclass(frozen=True)
class ActorPool:
    size: int
    #: What each actor reserves.
    gpus: int
    threads: int

    @classmethod
    def fitting(cls, nodes: Sequence[Mapping[str, float]], allows_gpu: bool) -> "ActorPool":
        """One actor for each GPU. With none, actors that fill the smallest node's CPUs."""
        sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
        with_gpus = [(cpus, gpus) for cpus, gpus in sizes if gpus and allows_gpu]
        if with_gpus:
            threads = min(MAX_THREADS, *(cpus // gpus for cpus, gpus in with_gpus))
            return cls(sum(gpus for _, gpus in with_gpus), 1, threads)
        counts = [cpus for cpus, _ in sizes if cpus]
        if not counts:
            sys.exit("error: no node of the cluster has a CPU or a GPU to give; start a worker")
        threads = min(counts) // math.ceil(min(counts) / MAX_THREADS)
        return cls(sum(cpus // threads for cpus in counts), 0, threads)


class Actor:
    """Reads the command's arguments as the driver did: in its folder, and with its variables."""

    def __init__(
        self, arguments: list[str], threads: int, folder: Path, variables: dict[str, str]
    ) -> None:
        os.environ.update(variables)
        # Absolute paths work on a node that lacks the folder.
        with contextlib.suppress(OSError):
            os.chdir(folder)
        self.worker: Worker | VoxletError
        try:
            self.worker = Worker(arguments, max(threads, 1))
        except VoxletError as error:
            # Raised here, it would reach the user inside pages of Ray's tracebacks.
            self.worker = error

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        try:
            if isinstance(self.worker, VoxletError):
                raise self.worker
            outcomes = self.worker.transcribe([os.fsdecode(file) for file in batch["file"]])
        except VoxletError as error:
            return {"fatal": [f"on {os.uname().nodename}: {error}"]}
        return {"index": batch["index"], "outcome": outcomes}
