"""Runs NumPy work on several cores."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from .errors import ExportError

T = TypeVar("T")

# Each worker holds one tensor and its converted copy, so this bounds memory on a large machine.
_MAX_WORKERS = 16

#: In a worker process, the jobs that it inherited. They are closures, which can't be pickled.
_jobs: list[Callable[[], Any]] = []


def worker_count() -> int:
    """One for each core that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_WORKERS)


def in_threads(jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield each job's result in turn, with only a few computed ahead."""
    workers = worker_count()
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for job in jobs:
            pending.append(pool.submit(job))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def in_processes(jobs: Sequence[Callable[[], T]]) -> Iterator[Iterator[T]]:
    """Start the jobs in forked workers, and give their results in turn. Keep results small.

    Rounding a matrix takes thousands of short NumPy calls. Many threads would spend their time
    handing Python's global lock to each other between those calls.
    """
    workers = min(worker_count(), len(jobs))
    context = multiprocessing.get_context("fork")
    try:
        pool = ProcessPoolExecutor(workers, context, _start_worker, (jobs,))
    except (OSError, NotImplementedError):
        # A container without /dev/shm has no semaphores for the pool's queues.
        yield in_threads(jobs)
        return
    try:
        yield pool.map(_run_job, range(len(jobs)))
    except BrokenProcessPool as error:
        raise ExportError("a worker was stopped; if nobody stopped it, memory ran out") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(jobs: Sequence[Callable[[], Any]]) -> None:
    _jobs[:] = jobs
    # Ctrl-C reaches the whole process group, and the parent answers for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()


def _exit_with(parent: BaseProcess) -> None:
    """A worker that outlived a killed export would hold its lock on the output folder forever."""
    parent.join()
    os._exit(1)


def _run_job(index: int) -> Any:
    return _jobs[index]()
