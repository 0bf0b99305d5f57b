"""Passes over a problem in blocks of few sizes, so that new lengths need no compiling."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from hdm_ppl.kernels.switching import Problem

_SMALL_FRAME = 1024  # numbers in the covariances of one frame


def blocks_of(problem: Problem) -> list[Problem]:
    """Views of the real frames; only the last may be a padded copy."""
    size = 1024 if problem.evidence.precision.size <= _SMALL_FRAME * problem.padded else 128
    if problem.padded <= size:
        return [problem]
    frames, length = (
        jax.tree.map(np.asarray, (problem.evidence, problem.cues)),
        int(np.asarray(problem.length)),
    )

    def block(start: int) -> Problem:
        evidence, cues = jax.tree.map(lambda leaf: resized(leaf[start : start + size], size), frames)
        return problem._replace(evidence=evidence, cues=cues, length=np.int32(min(size, length - start)))  # type: ignore[arg-type]

    return list(map(block, range(0, length, size)))


def resized(array: np.ndarray, frames: int) -> np.ndarray:
    """Cut, or padded with zeros."""
    if len(array) >= frames:
        return array[:frames]
    return np.concatenate([array, np.zeros((frames - len(array), *array.shape[1:]), array.dtype)])


def joined(parts: Iterable[Any], frames: int) -> Any:
    """The blocks' results end to end, over that many frames."""
    return jax.tree.map(
        lambda *leaves: resized(np.concatenate(leaves) if leaves[1:] else np.asarray(leaves[0]), frames),
        *parts,
    )
