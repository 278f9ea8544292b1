"""Ray on loopback. It looks for cloud metadata, so it runs only in its own network namespace."""

import contextlib
import os
import socket
import subprocess

#: Goes before a command. All the processes that it starts end with it.
ISOLATED = [
    *["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"],
    *["sh", "-c", 'ip link set lo up && RAY_USAGE_STATS_ENABLED=0 "$@"', "sh"],
]


def can_isolate():
    try:
        return subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def cluster(count, cpus=1):
    """A cluster of `count` nodes, and the last of them."""
    from ray.cluster_utils import Cluster

    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this under ISOLATED"
    nodes = Cluster()
    try:
        for _ in range(count):
            last = nodes.add_node(num_cpus=cpus, object_store_memory=10**8, include_dashboard=False)
        yield nodes, last
    finally:
        nodes.shutdown()
