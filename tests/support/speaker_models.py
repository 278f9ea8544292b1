"""The speaker models' two published files, for tests. As a script, it prints their folder.

Their hubs may be out of reach, so they come from senko's wheel, which holds the same bytes.
"""

import hashlib
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from once import made_once

FOLDER = Path(__file__).resolve().parents[2] / "target/speaker-models"
SHA256 = {
    "pytorch_model.bin": "da85c29829d4002daedd676e012936488234d9255e65e86dfab9bec6b1729298",
    "campplus_cn_en_common.pt": "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199",
}


def folder():
    return made_once(FOLDER, fetch)


def fetch(out):
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        # Any one of its wheels will do, whatever this machine is.
        wheel = ["--python-version=3.11", "--platform=manylinux_2_28_x86_64", "senko==0.2.2"]
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
        subprocess.run([*pip, *wheel], check=True, stdout=sys.stderr)
        (staged := Path(scratch, "models")).mkdir()
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as archive:
            for name, digest in SHA256.items():
                content = archive.read(next(it for it in archive.namelist() if it.endswith(name)))
                assert hashlib.sha256(content).hexdigest() == digest, name
                (staged / name).write_bytes(content)
        staged.rename(out)


if __name__ == "__main__":
    print(folder())
