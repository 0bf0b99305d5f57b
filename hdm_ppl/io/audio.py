"""Recordings, as one channel at the rate that every analysis uses."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat, takewhile
from pathlib import Path

import numpy as np
import soundfile
import soxr
from jaxtyping import Float, Shaped

from hdm_ppl.io.files import replacing

RATE = 16000
LOWEST_RATE = 6000
MOST_HOURS = 6
SUFFIXES = frozenset(
    {".wav", ".wave", ".flac", ".sph", ".nist", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".w64"}
    | {".rf64", ".ogg", ".oga", ".opus", ".mp3"}
    # Not readable, but a folder of these deserves an error, not silence.
    | {".m4a", ".aac", ".wma"}
)
_BLOCK_SAMPLES = 2**19

type Samples = Float[np.ndarray, " samples"]


def _check_size(length: int, rate: float) -> None:
    if not LOWEST_RATE <= rate < np.inf:
        raise ValueError(f"its sampling rate is {rate:g} Hz; formants need at least {LOWEST_RATE:,} Hz")
    if length > MOST_HOURS * 3600 * rate:
        raise ValueError(f"it lasts {length / rate / 3600:.1f} hours; cut it into at most {MOST_HOURS} each")


def _mixed(blocks: Iterable[Float[np.ndarray, "samples channels"]], channel: int | None) -> Iterable[Samples]:
    """A channel that opposes the first is turned over, or the two would cancel."""
    agreement: np.ndarray | float = 0.0
    for block in blocks:
        if not np.isfinite(block).all():
            raise ValueError("it holds samples that are NaN or infinite")
        count = block.shape[1]
        if channel is not None and not 1 <= channel <= count:
            raise ValueError(f"it has no channel {channel}; its channels are numbered 1 to {count}")
        if channel or count == 1:
            yield block[:, (channel or 1) - 1]
        else:
            agreement = agreement + block[:, 0].astype(float) @ block
            yield block @ np.copysign(1 / count, agreement).astype(np.float32)


def _resampled(blocks: Iterable[Samples], rate: float) -> Samples:
    nothing = np.zeros(0, np.float32)
    if rate == RATE:
        return np.concatenate([nothing, *blocks])
    stream = soxr.ResampleStream(rate, RATE, 1)
    pieces = [stream.resample_chunk(np.ascontiguousarray(block)) for block in blocks]
    return np.concatenate([*pieces, stream.resample_chunk(nothing, last=True)])


def as_audio(
    samples: Shaped[np.ndarray, "samples *channels"], rate: float, channel: int | None = None
) -> Samples:
    """Samples in memory, converted as `read_audio` converts a file's."""
    samples = np.asarray(samples, np.float32)
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and samples.shape[1] > len(samples)):
        raise ValueError(
            f"the audio has the shape {samples.shape}; it must be samples, or samples by channels"
        )
    _check_size(len(samples), rate)
    return _resampled(_mixed([samples[:, None] if samples.ndim == 1 else samples], channel), rate)


@contextmanager
def _opened(path: str | Path) -> Iterator[soundfile.SoundFile]:
    try:
        # Python's own errors say why a file cannot be opened, and libsndfile's do not.
        with open(path, "rb") as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as file:
            _check_size(file.frames, file.samplerate)
            yield file
    except soundfile.LibsndfileError as error:
        raise ValueError(
            f"{path}: it is damaged, cut off, or in a format that libsndfile cannot read "
            f"({error.error_string})"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_audio(path: str | Path, channel: int | None = None) -> Samples:
    """Float32 samples at 16 kHz: of one channel, counted from 1, or by default the mean of all."""
    with _opened(path) as file:
        blocks = takewhile(len, (file.read(_BLOCK_SAMPLES, "float32", always_2d=True) for _ in repeat(None)))
        return _resampled(_mixed(blocks, channel), file.samplerate)


def write_audio(path: str | Path, samples: Samples) -> None:
    if (kind := Path(path).suffix[1:].upper()) not in soundfile.available_formats():
        raise ValueError(f"cannot tell how to write {path}; end its name in .wav or .flac")
    with replacing(path) as draft, draft.open("wb") as file:
        soundfile.write(file, samples, RATE, format=kind)


def sampling_rate(path: str | Path) -> int:
    with _opened(path) as file:
        return file.samplerate


def duration(path: str | Path) -> float:
    with _opened(path) as file:
        return file.frames / file.samplerate
