"""Start the exporter that lies beside this file, if the interpreter has what it needs.

Run as a script, so that Python looks for modules here and not in the working directory.
"""

import base64
import hashlib
import os
import re
import runpy
import sys
from pathlib import Path

OLDEST = {"onnx": (1, 23), "onnx-ir": (1, 0)}
#: The folder of the packages that voxlet installed, unless the interpreter brings its own.
OWN_PACKAGES = os.environ.get("VOXLET_OWN_PACKAGES")
REMEDY = (
    f"delete {OWN_PACKAGES} to have the exporter's packages installed again"
    if OWN_PACKAGES
    else "upgrade it, or unset VOXLET_PYTHON to let voxlet install its own packages"
)


def fail(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def refuse(problem: str) -> None:
    fail(f"{sys.executable} {problem}; {REMEDY}")


def check_versions() -> None:
    if sys.hexversion < 0x030A0000:
        refuse("is older than Python 3.10")

    from importlib import metadata

    for package, oldest in OLDEST.items():
        needed = f"the exporter needs {package} {oldest[0]}.{oldest[1]} or newer"
        try:
            version = metadata.version(package)
        except metadata.PackageNotFoundError:
            refuse(f"has no {package}, and {needed}")
        if tuple(int(number) for number in re.findall(r"\d+", version)[:2]) < oldest:
            refuse(f"has {package} {version}, and {needed}")


def check_packages(folder: str) -> None:
    """Compare voxlet's own packages with pip's record, since a damaged library crashes Python."""
    from importlib import metadata

    def digest(path: Path, algorithm: str) -> str:
        value = hashlib.new(algorithm, path.read_bytes()).digest()
        return base64.urlsafe_b64encode(value).decode().rstrip("=")

    for package in metadata.distributions(path=[folder]):
        # Scripts are recorded at a place outside the folder, and are never run.
        for file in (file for file in package.files or () if ".." not in file.parts):
            path = Path(folder, file)
            if file.hash and digest(path, file.hash.mode) != file.hash.value:
                raise OSError(f"{path} is damaged (wrong checksum)")


if __name__ == "__main__":
    if OWN_PACKAGES:
        try:
            check_packages(OWN_PACKAGES)
        except (OSError, ValueError, TypeError) as error:
            fail(f"{error}; {REMEDY}")
    check_versions()
    if "VOXLET_RELAYED_TO_TERMINAL" in os.environ:
        # Progress bars would otherwise switch themselves off on seeing a pipe.
        sys.stderr.isatty = lambda: True  # type: ignore[method-assign]
    try:
        runpy.run_module("voxlet_export", run_name="__main__", alter_sys=True)
    except ModuleNotFoundError as error:
        refuse(f"lacks the module {error.name}, which the exporter needs")
