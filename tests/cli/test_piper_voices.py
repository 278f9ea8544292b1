"""A user's own Piper voice: several speakers, and letters in place of phonemes."""

import numpy as np
import pytest
import toy_voice


@pytest.fixture(scope="module")
def speak(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    toy_voice.write(folder)
    return ("speak", "-m", folder, "--temperature", "0", "--format", "pcm", "-o", "-")


@pytest.mark.parametrize(
    ("flags", "speaker", "length"),
    [((), 0, 28), (("--voice", "ann"), 2, 28), (("--voice", "1", "--speed", "0.5"), 1, 56)],
)
def test_the_speaker_and_speed_reach_the_graph(voxlet, speak, flags, speaker, length):
    # Once set up, it needs no espeak-ng. The ids are 1 0 3 0 4 0 2.
    voxlet.run(*speak, "a")
    code, output, messages = voxlet.run(*speak, "Ab", *flags, env={"PATH": "/nowhere"})
    assert code == 0, messages
    samples = np.frombuffer(output, "<i2") / 32768
    np.testing.assert_allclose(samples, [speaker / 10 + 0.010] * length, atol=1e-4)


def test_an_unknown_speaker_or_alphabet_is_refused(voxlet, speak):
    assert "a name such as ann" in voxlet.fails(*speak, "ab", "--voice", "bob")
    assert "can't pronounce" in voxlet.fails(*speak, "да")


def test_without_espeak_the_error_says_how_to_install_it(voxlet, tmp_path):
    voice = toy_voice.write(tmp_path, phoneme_type="espeak", espeak={"voice": "en"})
    command = ("speak", "bab", "-m", voice, "-o", tmp_path / "out.wav")
    voxlet(*command)
    assert "apt install espeak-ng" in voxlet.fails(*command, env={"PATH": "/nowhere"})
