"""From a sound file to mel cepstra and their slopes."""

import os
from fractions import Fraction
from importlib import import_module
from typing import IO, Any

import numpy as np
from scipy.fft import dct
from scipy.ndimage import correlate1d
from scipy.signal import firwin, resample_poly

from bayeshmm.errors import DataError, ModelError, check_count

_RATE = 8000  # every common rate holds this band, so all give the same features
_FRAME_SAMPLES = 200
_BANDS, _LOW_HZ, _HIGH_HZ = 23, 100, 3700
_SILENCE = 1e-3  # of the loudest frame's power: 30 dB below it
_FLOOR = 10**-4.5  # of that power too; it hides the difference between digital silence and faint noise
_NOISE_QUANTILE, _LEAST_KEPT = 0.1, 0.2
# The mean spectrum of one word is partly the microphone's and the speaker's, and partly the word's own.
_MEAN_REMOVED = 0.5
_SLOPE = np.arange(-2, 3) / 10  # least squares over five frames


def features(wav_path: str | os.PathLike[str] | IO[bytes], *, cepstra: int = 10, trim: bool = True) -> np.ndarray:
    """MFCCs, their deltas and their second deltas: (frames, 3 * cepstra), for frames of 25 ms every 10 ms.

    The same sound gives nearly the same numbers at any level, sample rate, depth or number of channels.

    Args:
        cepstra: how many coefficients to keep, of 23. The first is the frame's loudness.
        trim: whether to drop the silence before and after the sound.
    """
    check_count("cepstra", cepstra, 1)
    if cepstra > _BANDS:
        raise ModelError(f"cepstra is {cepstra}, but there are only {_BANDS} mel bands.")
    power = _mel_power(_samples(wav_path))
    if not power.any():
        raise DataError(f"{wav_path} is silent. Check the recording.")
    power = np.maximum(power - np.quantile(power, _NOISE_QUANTILE, axis=0), _LEAST_KEPT * power)
    power /= power.sum(1).max()
    loud = np.flatnonzero(power.sum(1) > _SILENCE)

    static = dct(np.log(power + _FLOOR / _BANDS), norm="ortho")[:, :cepstra]
    static[:, 1:] -= _MEAN_REMOVED * static[loud, 1:].mean(0)
    deltas = _slopes(static)
    rows = np.hstack([static, deltas, _slopes(deltas)])
    return rows[loud[0] : loud[-1] + 1] if trim else rows


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f"Speech features need {name}. Install it: pip install 'bayeshmm[speech]'") from error


def _samples(path: Any) -> np.ndarray:
    """One channel at the common rate, with a peak of at most one."""
    soundfile = _library("soundfile")
    if isinstance(path, str | os.PathLike) and not os.path.isfile(path):
        raise DataError(f"There is no file {path}.")
    if not isinstance(path, str | os.PathLike) and not hasattr(path, "read"):
        raise DataError(f"features takes the path of one sound file, or an open one, not a {type(path).__name__}.")
    try:
        channels, rate = soundfile.read(path, always_2d=True)
    except (soundfile.SoundFileError, TypeError) as error:
        raise DataError(f"Cannot read {path} as sound ({error}). Save it as WAV or FLAC.") from None
    if rate < _RATE:
        raise DataError(f"{path} has {rate} samples a second, but speech features need {_RATE} or more.")
    if len(channels) * _RATE < _FRAME_SAMPLES * rate:
        raise DataError(f"{path} lasts {1000 * len(channels) / rate:.0f} ms, less than one frame of 25 ms.")
    if not np.isfinite(channels).all():
        raise DataError(f"{path} holds samples that are not finite numbers. Export it again.")
    channels -= channels.mean(0)
    # A channel that was wired the other way round would cancel the others.
    products = channels.T @ channels
    mono = channels @ np.sign(products[products.diagonal().argmax()])
    return _resampled(mono / (np.abs(mono).max() or 1), rate)


def _resampled(samples: np.ndarray, rate: int) -> np.ndarray:
    """SciPy's default filter is too short: it would dim the highest band, and fold sound from above into it."""
    if rate == _RATE:
        return samples
    up, down = Fraction(_RATE, rate).as_integer_ratio()
    return resample_poly(samples, up, down, window=firwin(80 * down + 1, 1 / down, window=("kaiser", 8)))


def _mel_power(samples: np.ndarray) -> np.ndarray:
    kaldi = _library("kaldi_native_fbank")
    options = kaldi.FbankOptions()
    options.use_log_fbank = False
    options.frame_opts.samp_freq, options.frame_opts.dither = _RATE, 0
    mel = options.mel_opts
    mel.num_bins, mel.low_freq, mel.high_freq = _BANDS, _LOW_HZ, _HIGH_HZ
    bank = kaldi.OnlineFbank(options)
    bank.accept_waveform(_RATE, samples)
    bank.input_finished()
    return np.array([bank.get_frame(frame) for frame in range(bank.num_frames_ready)], float)


def _slopes(rows: np.ndarray) -> np.ndarray:
    return correlate1d(rows, _SLOPE, axis=0, mode="nearest")
