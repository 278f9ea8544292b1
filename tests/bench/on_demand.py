#!/usr/bin/env python3
"""Sends mixed requests to three models under a memory limit that holds two, on loopback.

It fails on any status but 200, on memory past the limit, or if memory is not given back after
idling. VOXLET_BIN names the binary.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python/server"))
from serving import BINARY, SAMPLE, Server, eventually

MODELS = ["whisper-tiny", "whisper-base", "piper-ljspeech"]
SLOTS, CALLERS, MIB = 2, 4, 1 << 20

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--requests", type=int, default=500)
parser.add_argument("--provider", default="cpu", choices=["cpu", "cuda"])
options = parser.parse_args()


def planned_mib(model):
    flags = ["-m", model, "--provider", options.provider, "--slots", str(SLOTS), "--json"]
    return json.loads(subprocess.check_output([BINARY, "plan", *flags]))["total_bytes"] / MIB


def used_mib(server):
    """On a GPU, this counts every process."""
    if options.provider == "cpu":
        return server.memory_mib()
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query))


def request(server, seed):
    model = random.Random(seed).choice(MODELS)
    if model.startswith("piper"):
        return server.speak({"model": model, "input": "Hello there."}).status_code
    return server.transcribe(SAMPLE, model=model, language="en").status_code


plans = list(map(planned_mib, MODELS))
limit = round(sum(plans) - min(plans) / 2)
settings = {"slots": SLOTS, "memory_limit": limit * MIB, "idle_unload": 5, "threads": 2}
settings |= {"provider": options.provider, "arguments": [f"--on-demand={it}" for it in MODELS]}
with tempfile.TemporaryDirectory() as folder, Server(Path(folder), **settings) as server:
    before, planned, used = used_mib(server), [], []
    with ThreadPoolExecutor(CALLERS) as pool:
        replies = [pool.submit(request, server, seed) for seed in range(options.requests)]
        while not all(reply.done() for reply in replies):
            planned.append(server.metric("planned_bytes") / MIB)
            used.append(used_mib(server))
            time.sleep(0.1)
    statuses = Counter(reply.result() for reply in replies)
    eventually(lambda: not server.loaded())
    time.sleep(1)
    after, loads = used_mib(server), server.log().count("\nLoaded ")

print(f"statuses {dict(statuses)}, with {loads} loads")
print(f"MiB: limit {limit}, most planned {max(planned):.0f}")
print(f"MiB in use: {before} before, {max(used)} at most, {after} after idling")
assert set(statuses) == {200}
assert max(planned) <= limit and max(used) - before <= limit
assert after - before < min(plans) / 2
