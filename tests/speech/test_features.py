import io
import sys

import numpy as np
import pytest
import soundfile

import bayeshmm as bh
from bayeshmm.speech import features


def vowel(rate, formant=700, silence=0.2):
    """Half a second of harmonics under a rising formant, with a whistle where the rate can hold one."""
    time, pitches = np.arange(rate // 2)[:, None] / rate, 130 * np.arange(1, 30)
    strengths = 1 / (1 + ((pitches - formant - 1000 * time) / 200) ** 2)
    sound = (strengths * np.sin(2 * np.pi * pitches * time + pitches**2)).sum(1)
    sound += 0.3 * np.sin(2 * np.pi * 5000 * time[:, 0]) * (rate > 11000)
    return np.pad(0.2 * sound * np.sin(2 * np.pi * time[:, 0]), round(silence * rate))


def recorded(samples, rate=8000, subtype="PCM_16", format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    file.seek(0)
    return file


def distance(first, second):
    """Relative to that between two different vowels."""
    other = features(recorded(vowel(8000, formant=1100)), trim=False)
    return np.linalg.norm(first - second) / np.linalg.norm(other - second)


@pytest.mark.parametrize(
    ("rate", "subtype", "gains", "format"),
    [
        (11025, "PCM_16", [1], "WAV"),
        (16000, "PCM_24", [0.01], "WAV"),
        (22050, "PCM_32", [1, 0], "WAV"),
        (44100, "PCM_16", [1, -1], "WAV"),
        (48000, "FLOAT", [3e4] * 6, "WAVEX"),
        (96000, "PCM_24", [1, 0.5], "FLAC"),
    ],
)
def test_the_form_of_the_file_barely_matters(rate, subtype, gains, format):
    found = features(recorded(vowel(rate)[:, None] * gains, rate, subtype, format), trim=False)
    assert distance(found, features(recorded(vowel(8000)), trim=False)) < 0.02


@pytest.mark.parametrize("subtype", ["PCM_U8", "ULAW"])
def test_eight_bits_add_only_their_own_noise(subtype):
    found = features(recorded(vowel(8000), subtype=subtype), trim=False)
    assert distance(found, features(recorded(vowel(8000)), trim=False)) < 0.5


def test_silence_is_trimmed(tmp_path):
    soundfile.write(tmp_path / "é 1.wav", vowel(8000, silence=1), 8000)
    found = features(tmp_path / "é 1.wav")
    assert found.shape[1] == 30 and 45 <= len(found) <= 50
    np.testing.assert_allclose(found, features(recorded(vowel(8000))), atol=1e-4)  # spectra are float32
    assert features(str(tmp_path / "é 1.wav"), cepstra=13, trim=False).shape == (248, 39)


def test_deltas_are_least_squares_slopes():
    rows = features(recorded(vowel(8000)))
    np.testing.assert_allclose(rows[12, 10:], np.polyfit(np.arange(5), rows[10:15, :20], 1)[0], atol=1e-10)


def test_one_frame_is_enough():
    assert np.isfinite(features(recorded(vowel(8000)[3000:3200]))).sum() == 30


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("missing.wav", "no file missing.wav"),
        (io.BytesIO(b"not sound"), "Cannot read"),
        (np.zeros(9), "not a ndarray"),
        (recorded(np.full(8000, 0.25)), "silent"),
        (recorded(np.zeros(0)), "lasts 0 ms"),
        (recorded(vowel(4000), 4000), "4000 samples a second"),
        (recorded(np.full(800, np.nan), subtype="FLOAT"), "not finite"),
    ],
)
def test_bad_files(file, message):
    with pytest.raises(bh.DataError, match=message):
        features(file)


@pytest.mark.parametrize("library", ["soundfile", "kaldi_native_fbank"])
def test_a_missing_library_names_the_extra(library, monkeypatch):
    file = recorded(vowel(8000))
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=r"bayeshmm\[speech\]"):
        features(file)
