"""Sequences as users give them."""

from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.system.checks import AnyArray, array_module, as_numbers, check_cov, is_traced
from hdm_ppl.system.landmarks import Landmarks
from hdm_ppl.system.padded import UNKNOWN, Padded
from hdm_ppl.system.part import Node


class Sequence(Node):
    """One sequence, with whatever else is known about it.

    Args:
        y: frames by channels; NaN marks a missing entry. A data frame's columns name the channels.
        states: the state of each frame, or -1 where it is unknown.
        transcript: the states in the order that they occur, with unknown times.
        inputs: frames by covariates, for the parts that take them.
        landmarks: the frames near which the state may change, or a `Landmarks`.
        noise: known noise that adds to the emission's: for each frame a variance, one a
            channel, or a covariance.
    """

    y: Float[AnyArray, "T m"]
    states: Int[AnyArray, " T"] | None = None
    transcript: Int[AnyArray, " L"] | None = None
    channels: tuple[str, ...] | None = None
    inputs: Float[AnyArray, "T p"] | None = None
    landmarks: Any = None
    noise: Float[AnyArray, "T m *m"] | None = None

    static = ("channels",)

    def __post_init__(self) -> None:
        names = getattr(self.y, "columns", None) if self.channels is None else self.channels
        y = _as_frames(self.y)
        vars(self).update(
            y=y,
            states=_as_states("states", self.states, UNKNOWN),
            transcript=_as_states("transcript", self.transcript, 0),
            channels=None if names is None else tuple(map(str, names)),
            inputs=_as_inputs(self.inputs),
            landmarks=_as_landmarks(self.landmarks, len(y)),
            noise=_as_noise(self.noise, y),
        )
        if self.channels is not None and len(self.channels) != y.shape[1]:
            raise ValueError(f"channels has {len(self.channels)} names, but y has {y.shape[1]} channels")
        for name in ("states", "inputs"):
            if (value := getattr(self, name)) is not None and len(value) != len(y):
                raise ValueError(f"{name} has {len(value)} entries, but y has {len(y)} frames")
        if self.transcript is not None:
            _check_transcript(self.transcript, len(y))

    @classmethod
    def blank(cls, frames: int, channels: int, **known: Any) -> Self:
        """A sequence with nothing observed; `observe` simulates it."""
        return cls(np.full((frames, channels), np.nan), **known)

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

    def cut(self, start: int, stop: int) -> Self:
        """Some of the frames. A transcript has no times, so it stays whole."""
        names = ("y", "states", "inputs", "noise")
        pieces = {name: value[start:stop] for name in names if (value := getattr(self, name)) is not None}
        marks = self.landmarks and self.landmarks.unchecked(frames=self.landmarks.frames - start)
        return self.unchecked(**pieces, landmarks=marks)

    def padded(self, frames: int, positions: int | None = None) -> Padded:
        """Pad to `frames`, and the transcript to `positions` or to a round size."""
        transcript = self.transcript
        if transcript is not None:
            transcript = _pad(transcript, positions or -(-len(transcript) // 4) * 4, UNKNOWN)
        return Padded(
            _pad(self.y, frames, np.nan),
            _pad(self.states, frames, UNKNOWN),
            transcript,
            np.int32(len(self)),
            _pad(self.inputs, frames, 0),
            _pad(self.noise, frames, 0),
            self.landmarks and self.landmarks.log_weights(frames),
            self.has_partial_frames,
        )


type Data = Sequence | Float[np.ndarray | Array, "T m"] | list[Any] | tuple[Any, ...]


def _pad(values: Any, size: int, filler: float) -> Any:
    if values is None:
        return None
    xp = array_module(values)
    return xp.concatenate([values, xp.full((size - len(values), *values.shape[1:]), filler, values.dtype)])


def _holds_numbers(column: Any) -> bool:
    try:
        return np.asarray(column).dtype.kind not in "mM" and np.asarray(column, float).ndim == 1
    except (TypeError, ValueError):
        return False


def _as_frames(values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        values = values.astype(float).filled(np.nan)
    if (
        hasattr(values, "iloc")
        and values.ndim == 2
        and (dated := [name for name, column in values.items() if not _holds_numbers(column)])
    ):
        raise ValueError(f"y's column {dated[0]!r} does not hold numbers; drop it, or make it the index")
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


def _as_inputs(values: Any) -> Array | None:
    if values is None:
        return None
    inputs: Any = as_numbers("inputs", values)
    inputs = inputs[:, None] if inputs.ndim == 1 else inputs
    if inputs.ndim != 2 or inputs.size == 0:
        raise ValueError(f"inputs has shape {inputs.shape}; it must be (frames, covariates)")
    if not is_traced(inputs) and not np.isfinite(inputs).all():
        raise ValueError(f"inputs has NaN or infinity at frame {np.argwhere(~np.isfinite(inputs))[0, 0]}")
    return inputs


def _as_landmarks(values: Any, frames: int) -> Landmarks | None:
    if values is None:
        return None
    landmarks = values if isinstance(values, Landmarks) else Landmarks(values)
    marks = landmarks.frames
    if not is_traced(marks) and (outside := marks[(marks < 0) | (marks > frames)]).size:
        raise ValueError(f"landmarks has the frame {outside[0]}, but y has {frames} frames")
    return landmarks


def _as_noise(values: Any, y: Array) -> Array | None:
    if values is None:
        return None
    noise: Any = as_numbers("noise", values)
    if noise.shape not in (y.shape[:1], y.shape, (*y.shape, y.shape[1])):
        raise ValueError(
            f"noise has shape {noise.shape}; for y of shape {y.shape} it must be (frames,), (frames, "
            "channels) or (frames, channels, channels)"
        )
    xp = array_module((noise, y))
    noise = xp.broadcast_to(noise[:, None], y.shape) if noise.ndim == 1 else noise
    missing = xp.isnan(y) if noise.ndim == 2 else xp.isnan(y[:, :, None] + y[:, None])
    noise = xp.where(missing & ~xp.isfinite(noise), 0, noise)
    if not is_traced(noise):
        if not np.isfinite(noise).all():
            raise ValueError("noise has NaN or infinity where y is not missing")
        if noise.ndim == 3:
            check_cov("noise", noise)
        elif (noise < 0).any():
            raise ValueError("noise has a negative variance")
    return noise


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


def with_same_fields(sequences: list[Sequence]) -> list[Sequence]:
    """Where one sequence has noise or landmarks, give the others some that change nothing."""
    noises = [one.noise for one in sequences if one.noise is not None]
    marked = any(one.landmarks is not None for one in sequences)
    as_covariances = any(noise.ndim == 3 for noise in noises)

    def fill(one: Sequence) -> Sequence:
        noise = np.zeros(one.y.shape) if noises and one.noise is None else one.noise
        if as_covariances and noise is not None and noise.ndim == 2:
            noise = noise[..., None] * np.eye(noise.shape[1])
        anywhere = Landmarks(np.zeros(0), elsewhere=1.0) if marked else None
        return one.unchecked(noise=noise, landmarks=one.landmarks or anywhere)

    return [fill(one) for one in sequences] if noises or marked else sequences


def stack(sequences: list[Sequence]) -> Padded:
    """Pad to the longest sequence, along a new leading axis."""
    frames = max(map(len, sequences))
    transcripts = [len(sequence.transcript) for sequence in sequences if sequence.transcript is not None]
    if 0 < len(transcripts) < len(sequences):
        raise ValueError(
            "only some sequences have a transcript; NumPyro's own methods need one for all or none"
        )
    padded = [one.padded(frames, max(transcripts, default=None)) for one in with_same_fields(sequences)]
    unknown = np.full(frames, UNKNOWN, np.int32) if any(one.states is not None for one in padded) else None
    partial, all_inputs = (
        any(one.partial_frames for one in padded),
        all(one.inputs is not None for one in padded),
    )
    rows = [
        one.unchecked(
            states=unknown if one.states is None else one.states,
            inputs=one.inputs if all_inputs else None,
            partial_frames=partial,
        )
        for one in padded
    ]
    xp = array_module(rows)
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *rows)


def in_order(sequence: Sequence, channels: tuple[str, ...] | None, its: str, theirs: str) -> Sequence:
    """Match named channels by name."""
    if not (channels and sequence.channels) or sequence.channels == channels:
        return sequence
    if sorted(sequence.channels) != sorted(set(channels)):
        raise ValueError(
            f"{its} columns are {', '.join(sequence.channels)}, but {theirs} are {', '.join(channels)}"
        )
    return replace(
        sequence, y=sequence.y[:, [sequence.channels.index(name) for name in channels]], channels=channels
    )
