#!/usr/bin/env -S python3 -S
"""A `VOXLET_PYTHON` that has already imported the exporter's packages.

Those imports take a second, and a tiny checkpoint's export a tenth of one. So `--serve` imports
them once, and forks for each run. Whatever is not the exporter goes to the real interpreter.
"""

import json
import os
import socket
import sys

SOCKET, INTERPRETER = os.environ["WARM_PYTHON_SOCKET"], os.environ["WARM_PYTHON"]


def serve():
    import gc
    import importlib.metadata  # noqa: F401
    import runpy
    import signal
    import traceback

    # Not huggingface_hub, which reads its variables as it is imported.
    import onnx_ir  # noqa: F401
    import yaml  # noqa: F401

    # A fork that searched these imports for garbage would copy all their pages.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(SOCKET, family=socket.AF_UNIX)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            break
        connection.close()

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
    sys.argv, folder, variables = json.load(connection.makefile())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[0], sys.dont_write_bytecode = sys.argv[0].rpartition("/")[0], False
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
        status = 0
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    connection.send(bytes([status]))
    os._exit(0)


def run(arguments):
    connection = socket.socket(socket.AF_UNIX)
    if not arguments[0].endswith("launch.py") or connection.connect_ex(SOCKET):
        os.execv(INTERPRETER, [INTERPRETER, *arguments])
    socket.send_fds(connection, [b"."], [0, 1, 2])
    connection.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode())  # noqa: PTH109
    connection.shutdown(socket.SHUT_WR)
    sys.exit(ord(connection.recv(1) or b"\1"))


if sys.argv[1:] == ["--serve"]:
    serve()
else:
    run(sys.argv[1:])
