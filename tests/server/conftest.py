import os

import pytest
from browsing import browser, page, talk  # noqa: F401
from serving import Server, random_checkpoint

# The SDKs' own clients must go straight to loopback too.
os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"]))


@pytest.fixture(scope="session")
def gpa(tmp_path_factory):
    return random_checkpoint("gpa", tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="session")
def server(tmp_path_factory, gpa):
    """Real Whisper and Piper weights as the defaults, and a random GPA that clones."""
    folder = tmp_path_factory.mktemp("server")
    with Server(folder, "whisper-tiny", "piper-ljspeech", gpa) as server:
        yield server
