#!/usr/bin/env python3
"""Sends mixed requests to several models under a memory limit that holds all but one, on loopback.

It fails on any status but 200, on memory past the limit, if memory is not given back after idling,
or if a model answers differently once it has been reloaded. VOXLET_BIN names the binary.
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

sys.path.insert(0, str(Path(__file__).parents[1] / "server"))
from serving import BINARY, SAMPLE, Server, eventually, fixed_speech

SLOTS, CALLERS, MIB = 2, 4, 1 << 20
# Random weights never stop by themselves.
TOKENS = 24

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", nargs="*", default=["whisper-tiny", "whisper-base", "piper-ljspeech"])
parser.add_argument("--requests", type=int, default=500)
parser.add_argument("--provider", default="cpu", choices=["cpu", "cuda"])
options = parser.parse_args()


def planned_mib(model):
    flags = ["-m", model, "--provider", options.provider, "--slots", str(SLOTS), "--json"]
    return json.loads(subprocess.check_output([BINARY, "plan", *flags]))["total_bytes"] / MIB


def used_mib(server):
    if options.provider == "cpu":
        return server.memory_mib()
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = (line.split(",") for line in subprocess.check_output(query, text=True).splitlines())
    return {int(pid): int(mib) for pid, mib in rows}[server.process.pid]


def request(server, card):
    model = card["id"]
    if card["family"] == "piper":
        return server.speak({"model": model, "input": "Hello there.", "seed": 1})
    if card["clones"]:
        return server.speak(fixed_speech(TOKENS, model=model))
    return server.transcribe(SAMPLE, model=model, language="en", max_new_tokens=TOKENS, seed=1)


def lone_replies(server, cards):
    return {card["id"]: request(server, card).raise_for_status().content for card in cards}


plans = list(map(planned_mib, options.models))
limit = round(sum(plans) - min(plans) / 2)
settings = {"slots": SLOTS, "memory_limit": limit * MIB, "idle_unload": 5, "threads": 2}
arguments = [f"--on-demand={model}" for model in options.models]
settings |= {"provider": options.provider, "arguments": arguments}
with tempfile.TemporaryDirectory() as folder, Server(Path(folder), **settings) as server:
    before, planned, used = used_mib(server), [], []
    cards = [card for card in server.http.get("/v1/models").json()["data"] if not card["alias_of"]]
    first, began = lone_replies(server, cards), time.monotonic()
    with ThreadPoolExecutor(CALLERS) as pool:
        chosen = random.Random(0).choices(cards, k=options.requests)
        replies = [pool.submit(request, server, card) for card in chosen]
        while not all(reply.done() for reply in replies):
            planned.append(server.metric("planned_bytes") / MIB)
            used.append(used_mib(server))
            time.sleep(0.1)
    statuses = Counter(reply.result().status_code for reply in replies)
    seconds, last = time.monotonic() - began, lone_replies(server, cards)
    eventually(lambda: not server.loaded())
    time.sleep(1)
    after, loads = used_mib(server), server.log().count("\nLoaded ")

print(f"statuses {dict(statuses)} in {seconds:.0f} s, with {loads} loads")
print(f"MiB: limit {limit}, most planned {max(planned):.0f}")
print(f"MiB in use: {before} before, {max(used)} at most, {after} after idling")
assert set(statuses) == {200}
assert max(planned) <= limit and max(used) - before <= limit
assert after - before < min(plans) / 2
changed = [model for model in first if first[model] != last[model]]
assert not changed, f"these answer differently after being reloaded: {changed}"
