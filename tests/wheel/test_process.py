"""The module as a guest in a program: its signals, exit, forks, log and other libraries."""

import logging
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
import voxlet


@pytest.fixture
def press_ctrl_c():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_cancels_the_work(whisper, sample, press_ctrl_c):
    samples, rate = soundfile.read(sample, dtype="int16")
    results = whisper.transcribe_many([np.tile(samples, 40)] * 3, sample_rate=rate)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        next(results)
    with pytest.raises(voxlet.VoxletError, match="cancelled"):
        next(results)
    assert whisper.transcribe(np.zeros(1600), sample_rate=16000).duration == 0.1


def test_ctrl_c_loses_no_live_turn(whisper, press_ctrl_c):
    audio, turns = whisper.transcribe_live(16000)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        next(turns)
    audio.push(np.zeros(1600))
    audio.commit()
    audio.finish()
    assert [turn.is_final for turn in turns] == [True]


def test_the_log_goes_to_logging(piper, caplog, capfd):
    threads = 1 + len(os.sched_getaffinity(0))
    voxlet.Engine("piper-ljspeech", provider="cpu", threads=threads).close()
    [record] = [record for record in caplog.records if "`threads` stays" in record.message]
    assert (record.name, record.levelno) == ("voxlet", logging.WARNING)
    assert capfd.readouterr().err == ""


GUEST = """
import multiprocessing, os, sys, threading
import {}, {}

engine = voxlet.Engine("piper-ljspeech", provider="cpu")
assert len(engine.speak("Hello.").samples()) > 0
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libonnxruntime.so" in line}})
onnxruntime.InferenceSession(onnxruntime.datasets.get_example("mul_1.onnx"))
assert os.system('test "$ORT_ENABLE_XQA,$CUBLAS_WORKSPACE_CONFIG" = 0,') == 0

def child():
    try:
        engine.speak("Hello.")
    except voxlet.UnsupportedError as error:
        sys.exit(7 if "spawn" in str(error) else 1)

forked = multiprocessing.get_context("fork").Process(target=child)
forked.start()
forked.join()
assert forked.exitcode == 7

# The program ends while the model is at work.
speech = engine.speak("Good morning to you all. " * 500)
next(speech)
threading.Thread(target=speech.samples, daemon=True).start()
"""


@pytest.mark.parametrize("step", [1, -1])
def test_it_runs_on_the_environments_runtime_and_beside_it(python, step):
    modules = ["onnxruntime.datasets", "voxlet"][::step]
    ended = python("-c", GUEST.format(*modules), env={"ORT_DYLIB_PATH": ""})
    assert Path(ended.stdout.strip()).is_relative_to(Path(sys.prefix).resolve())
