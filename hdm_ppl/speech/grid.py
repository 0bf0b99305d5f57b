"""The time grid: frame k is centred at k / 100 s, and every sample belongs to a frame."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from hdm_ppl.io.audio import RATE, Samples
from hdm_ppl.io.intervals import Interval

FRAME_RATE = 100
HOP = RATE // FRAME_RATE
SPAN = 4  # hops that a frame may read, centred on it
# Recordings are analysed in pieces of two padded sizes, so that they share compilations and
# take little memory. Compiled code works through a piece in chunks, and skips the empty ones.
PIECE, _WORD, CHUNK = 512, 128, 32
_MARGIN = 24  # frames of context, over which the smoother forgets a piece's edge


class Piece(NamedTuple):
    """Frames `first` to `last` are analysed, for the results from `start` to `stop`."""

    first: int
    last: int
    start: int
    stop: int

    @property
    def length(self) -> np.int32:
        return np.int32(self.last - self.first)

    @property
    def size(self) -> int:
        return _WORD if self.last - self.first <= _WORD else PIECE

    def kept(self, values: ArrayLike) -> np.ndarray:
        return np.asarray(values)[self.start - self.first : self.stop - self.first]

    def padded(self, values: np.ndarray) -> np.ndarray:
        """Its frames of something that spans the recording."""
        part = np.zeros((self.size, *values.shape[1:]), values.dtype)
        part[: self.length] = values[self.first : self.last]
        return part

    def hops(self, samples: Samples) -> Float[np.ndarray, "T+SPAN HOP"]:
        """Row k starts frame k's span. Any offset is removed, as it would click at the ends."""
        begin = (self.first - SPAN // 2) * HOP
        part, skipped = samples[max(begin, 0) : (self.last + SPAN // 2) * HOP], max(-begin, 0)
        hops = np.zeros((self.size + SPAN, HOP), np.float32)
        hops.reshape(-1)[skipped : skipped + len(part)] = part - np.float32(part.mean(dtype=float))
        return hops


def count_frames(samples: Samples) -> int:
    if len(samples) < HOP:
        raise ValueError(f"the audio lasts {1000 * len(samples) / RATE:.1f} ms, less than one frame of 10 ms")
    return -(-len(samples) // HOP)


def frame_times(frames: int) -> Float[np.ndarray, " T"]:
    return np.arange(frames) / FRAME_RATE


def pieces(frames: int) -> list[Piece]:
    count = 1 if frames <= PIECE else -(-frames // (PIECE - 2 * _MARGIN))
    return [
        Piece(max(start - _MARGIN, 0), min(stop + _MARGIN, frames), start, stop)
        for start, stop in pairwise(frames * number // count for number in range(count + 1))
    ]


def interval_numbers(tier: list[Interval], times: Float[np.ndarray, " T"]) -> Int[np.ndarray, " T"]:
    """The interval that holds each time, or -1."""
    numbers = np.searchsorted([one.start for one in tier], times, "right") - 1
    return np.where(times < np.array([*(one.end for one in tier), 0])[numbers], numbers, -1)
