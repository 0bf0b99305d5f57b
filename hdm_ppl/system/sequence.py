"""Sequences as users give them, and as compiled code reads them."""

from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.system.checks import AnyArray, array_module, as_numbers, is_traced
from hdm_ppl.system.part import Node

UNKNOWN = -1


class Sequence(Node):
    """One sequence, with whatever else is known about it.

    Args:
        y: frames by channels; NaN marks a missing entry. A data frame's columns name the channels.
        states: the state of each frame, or -1 where it is unknown.
        transcript: the states in the order that they occur, with unknown times.
    """

    y: Float[AnyArray, "T m"]
    states: Int[AnyArray, " T"] | None = None
    transcript: Int[AnyArray, " L"] | None = None
    channels: tuple[str, ...] | None = None

    static = ("channels",)

    def __post_init__(self) -> None:
        names = getattr(self.y, "columns", None) if self.channels is None else self.channels
        y = _as_frames(self.y)
        vars(self).update(
            y=y,
            states=_as_states("states", self.states, UNKNOWN),
            transcript=_as_states("transcript", self.transcript, 0),
            channels=None if names is None else tuple(map(str, names)),
        )
        if self.channels is not None and len(self.channels) != y.shape[1]:
            raise ValueError(f"channels has {len(self.channels)} names, but y has {y.shape[1]} channels")
        if self.states is not None and len(self.states) != len(y):
            raise ValueError(f"states has {len(self.states)} entries, but y has {len(y)} frames")
        if self.transcript is not None:
            _check_transcript(self.transcript, len(y))

    @classmethod
    def blank(cls, frames: int, channels: int) -> Self:
        """A sequence with nothing observed; `observe` simulates it."""
        return cls(np.full((frames, channels), np.nan))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def is_blank(self) -> bool:
        return not is_traced(self.y) and bool(np.isnan(self.y).all())

    @property
    def has_known_path(self) -> bool:
        return self.states is not None and not is_traced(self.states) and bool((self.states >= 0).all())

    @property
    def has_partial_frames(self) -> bool:
        if is_traced(self.y):
            return True
        missing = np.isnan(self.y)
        return bool(missing.any() and (missing != missing[:, :1]).any())

    def padded(self, frames: int, positions: int | None = None) -> "Padded":
        """Pad to `frames`, and the transcript to `positions` or to a round size."""
        transcript = self.transcript
        if transcript is not None:
            transcript = _pad(transcript, positions or -(-len(transcript) // 4) * 4, UNKNOWN)
        states = None if self.states is None else _pad(self.states, frames, UNKNOWN)
        return Padded(
            _pad(self.y, frames, np.nan), states, transcript, np.int32(len(self)), self.has_partial_frames
        )


class Padded(Node):
    """A sequence, or a stack of them, padded to a fixed size."""

    y: Float[AnyArray, "*S T m"]
    states: Int[AnyArray, "*S T"] | None
    transcript: Int[AnyArray, "*S L"] | None
    length: Int[AnyArray, "*S"]
    partial_frames: bool

    static = ("partial_frames",)


type Data = Sequence | Float[np.ndarray | Array, "T m"] | list[Any] | tuple[Any, ...]


def _pad(values: Array, size: int, filler: float) -> Array:
    xp = array_module(values)
    return xp.concatenate([values, xp.full((size - len(values), *values.shape[1:]), filler, values.dtype)])


def _as_frames(values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        values = values.astype(float).filled(np.nan)
    y: Any = as_numbers("y", values)
    if y.ndim == 1:
        y = y[:, None]
    if y.ndim != 2 or y.size == 0:
        raise ValueError(f"y has shape {y.shape}; it must be (frames, channels), with at least one of each")
    if not is_traced(y) and np.isinf(y).any():
        frame, channel = np.argwhere(np.isinf(y))[0]
        raise ValueError(f"y is infinite at frame {frame}, channel {channel}; mark a missing entry with NaN")
    return y


def _as_states(name: str, values: Any, lowest: int) -> Array | None:
    if values is None or is_traced(values):
        return values
    numbers = as_numbers(name, values)
    if (
        numbers.ndim != 1
        or not (np.isfinite(numbers) & (numbers == np.round(numbers)) & (numbers >= lowest)).all()
    ):
        raise ValueError(f"{name} must be a list of whole numbers, none below {lowest}")
    return numbers.astype(np.int32)


def _check_transcript(transcript: Array, frames: int) -> None:
    if not 0 < len(transcript) <= frames:
        raise ValueError(
            f"transcript has {len(transcript)} states, but y has {frames} frames; it needs one state "
            "at least, and a frame for each"
        )
    if not is_traced(transcript) and (np.diff(transcript) == 0).any():
        raise ValueError("transcript names one state twice in a row; a stay of any length is one entry")


def is_many(y: Any) -> bool:
    """Whether `y` is a list of sequences. Nested lists of numbers are one sequence."""
    if not isinstance(y, list | tuple):
        return getattr(y, "ndim", 0) == 3
    return any(
        isinstance(item, Sequence) or np.ndim(item) >= (2 if isinstance(item, list | tuple) else 1)
        for item in y
    )


def as_sequences(y: Any) -> list[Sequence]:
    if not is_many(y):
        return [y if isinstance(y, Sequence) else Sequence(y)]
    sequences = []
    for number, item in enumerate(y):
        try:
            sequences.append(item if isinstance(item, Sequence) else Sequence(item))
        except ValueError as error:
            raise ValueError(f"sequence {number}: {error}") from None
        if (found := sequences[-1].y.shape[1]) != (expected := sequences[0].y.shape[1]):
            raise ValueError(
                f"y has {found} channels in sequence {number}, but {expected} in sequence 0; is it "
                "transposed? Frames come first"
            )
    return sequences


def stack(sequences: list[Sequence]) -> Padded:
    """Pad to the longest sequence, along a new leading axis."""
    frames = max(map(len, sequences))
    transcripts = [len(sequence.transcript) for sequence in sequences if sequence.transcript is not None]
    if 0 < len(transcripts) < len(sequences):
        raise ValueError(
            "only some sequences have a transcript; NumPyro's own methods need one for all or none"
        )
    padded = [sequence.padded(frames, max(transcripts, default=None)) for sequence in sequences]
    any_states = any(one.states is not None for one in padded)
    unknown = np.full(frames, UNKNOWN, np.int32) if any_states else None
    rows = [
        (one.y, unknown if one.states is None else one.states, one.transcript, one.length) for one in padded
    ]
    xp = array_module(rows)
    y, states, transcript, length = jax.tree.map(lambda *leaves: xp.stack(leaves), *rows)
    return Padded(y, states, transcript, length, any(one.partial_frames for one in padded))
