"""Writes NOTICES: the licences of the crates that are linked into the program and the wheel.

With --check, fails if the file is out of date instead.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
TARGETS = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"]
PREFACE = """\
The voxlet program and its Python module contain Rust's standard library (MIT OR Apache-2.0) and
crates from the list below. Each is unmodified, and its source is at the address given.

Where a crate offers the Apache License 2.0 as a choice, it is used under that licence, whose text
is voxlet's own LICENSE. The other licences, and the crates' notices, follow the list.
"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, text=True)


def linked_crates() -> list[dict[str, Any]]:
    """The metadata of each crate, leaving out those that only build or test the program."""
    targets = [f"--target={target}" for target in TARGETS]
    tree = cargo("tree", "--workspace", "--edges=normal,no-proc-macro", "--prefix=none", *targets)
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    crates = json.loads(cargo("metadata", "--format-version=1"))["packages"]
    crates = [crate for crate in crates if (crate["name"], crate["version"]) in linked]
    return sorted((crate for crate in crates if crate["source"]), key=title)


def title(crate: dict[str, Any]) -> str:
    return f"{crate['name']} {crate['version']}"


def notices(crate: dict[str, Any]) -> list[str]:
    """The texts that must be passed on with a crate."""
    is_apache = "Apache-2.0" in re.split(r" OR | ?/ ?", crate["license"])
    names = "NOTICE" if is_apache else "NOTICE|LICEN[CS]E|COPYING|COPYRIGHT"
    files = sorted(Path(crate["manifest_path"]).parent.iterdir())
    files = [file for file in files if file.is_file() and re.match(names, file.name.upper())]
    if not files and not is_apache:
        authors = ", ".join(crate["authors"]) or "its contributors"
        return [f"By {authors}. Under {crate['license']}, whose text is elsewhere in this file."]
    return [file.read_text(encoding="utf-8").strip() for file in files]


def render() -> str:
    crates = linked_crates()
    users = defaultdict(list)
    for crate in crates:
        for text in notices(crate):
            users[text].append(title(crate))
    rows = [f"{title(c)} ({c['license']}) {c['repository'] or ''}".strip() for c in crates]
    rule = "=" * 100
    texts = [f"{rule}\n{', '.join(titles)}\n{rule}\n\n{text}\n" for text, titles in users.items()]
    return "\n".join([PREFACE, *rows, "", *texts])


if __name__ == "__main__":
    file, text = ROOT / "NOTICES", render()
    if sys.argv[1:] != ["--check"]:
        file.write_text(text, encoding="utf-8")
    elif file.read_text(encoding="utf-8") != text:
        sys.exit("NOTICES is out of date: run `python .ci/notices.py`")
