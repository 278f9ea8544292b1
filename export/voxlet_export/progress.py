"""Shows on stderr how much of a file has been written."""

from __future__ import annotations

import sys
import threading
import time

#: Seconds between updates on a terminal, and between lines in a log.
_TERMINAL_INTERVAL = 0.2
_LOG_INTERVAL = 5.0


class Progress:
    """A line that counts up on a terminal. A log gets a new line every few seconds.

    A thread prints them, so they keep coming while the caller waits for a worker or the disk.
    """

    def __init__(self, label: str, total_bytes: int) -> None:
        self._line = f"{label}, {total_bytes / 2**20:,.0f} MiB"
        self._total, self._done = total_bytes, 0
        self._began = time.monotonic()
        self._on_terminal = sys.stderr.isatty()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show_until_finished, daemon=True)

    def __enter__(self) -> Progress:
        self._print(self._line)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()
        if self._on_terminal:
            self._show()
            print(file=sys.stderr)

    def advance(self, byte_count: int) -> None:
        self._done += byte_count

    def _show_until_finished(self) -> None:
        while not self._finished.wait(_TERMINAL_INTERVAL if self._on_terminal else _LOG_INTERVAL):
            self._show()

    def _show(self) -> None:
        percent = 100 * self._done // self._total if self._total else 100
        self._print(f"{self._line}: {percent}% after {time.monotonic() - self._began:.0f} s")

    def _print(self, text: str) -> None:
        sys.stderr.write(f"\r{text}" if self._on_terminal else f"{text}\n")
        sys.stderr.flush()
