"""Runs the real binary."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Voxlet:
    """The binary, run as a user would."""

    path = os.environ.get("VOXLET_BIN", str(ROOT / "target/debug/voxlet"))

    def start(self, *arguments, env=None, **options):
        variables = {k: str(v) for k, v in (os.environ | (env or {})).items() if v is not None}
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.path, *map(str, arguments)]
        return subprocess.Popen(command, env=variables, **(streams | options))

    def run(self, *arguments, stdin=b"", **options):
        """The exit code, the output's bytes and the messages."""
        process = self.start(*arguments, **options)
        output, messages = process.communicate(stdin, timeout=900)
        return process.returncode, output, messages.decode()

    def __call__(self, *arguments, **options):
        """The output of a run that succeeds."""
        code, output, messages = self.run(*arguments, **options)
        assert code == 0, messages
        return output.decode()

    def fails(self, *arguments, **options):
        """The messages of a run that ends in an error, and not in a crash."""
        code, _, messages = self.run(*arguments, **options)
        assert code in (1, 2), (code, messages)
        return messages
