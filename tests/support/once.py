"""Makes a folder that tests share, whichever of their processes asks first."""

import fcntl


def made_once(folder, make):
    """`make` must give `folder` its name only when it is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            make(folder)
    return folder
