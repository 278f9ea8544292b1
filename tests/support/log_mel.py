"""How far one rendering of some speech is from another."""

import numpy as np

WINDOW, HOP, BANDS, RANGE_DB = 1024, 256, 80, 80


def spectrogram(samples, rate):
    """`[frames, bands]` in dB."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW))) ** 2
    edges = 700 * (np.geomspace(1, 1 + rate / 2 / 700, BANDS + 2) - 1)
    hertz = np.fft.rfftfreq(WINDOW, 1 / rate)
    filters = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)]
    return 10 * np.log10(power @ np.transpose(filters) + 1e-30)


def distance(actual, expected, rate):
    """The mean difference of their mel bands in dB, floored 80 dB below the expected peak."""
    assert len(actual) == len(expected)
    actual, expected = spectrogram(actual, rate), spectrogram(expected, rate)
    floor = expected.max() - RANGE_DB
    return np.abs(np.maximum(actual, floor) - np.maximum(expected, floor)).mean()
