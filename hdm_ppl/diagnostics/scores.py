"""Scores of inferred states against known ones."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.labels import match_labels
from hdm_ppl.inference.posterior import Posterior


def calibration_error(confidence: Float[np.ndarray, " frames"], right: Float[np.ndarray, " frames"]) -> float:
    """How far the claimed probability is from the share that is right, on average over ten bins of it."""
    return float(
        np.abs(np.bincount((10 * confidence).astype(int).clip(0, 9), confidence - right)).sum() / len(right)
    )


def state_scores(
    posteriors: list[Posterior], truth: Int[np.ndarray, " frames"], match: bool = False
) -> dict[str, float]:
    """The share of frames that `path` gets right, and scores of `state_probs`, where the truth is not -1.

    `match` first renames the states, as a fit's numbering is arbitrary.
    """
    known = truth >= 0
    path = np.concatenate([posterior.path for posterior in posteriors])[known]
    probs = np.concatenate([posterior.state_probs for posterior in posteriors])[known]
    truth, size = truth[known], max(probs.shape[1], truth.max() + 1)
    if match:
        truth = match_labels(path, truth, size)[truth]
    errors = np.pad(probs, ((0, 0), (0, size - probs.shape[1]))) - np.eye(size)[truth]
    return {
        "accuracy": float((path == truth).mean()),
        "brier": float((errors**2).sum(1).mean()),
        "calibration_error": calibration_error(probs.max(1), probs.argmax(1) == truth),
    }


def as_truth(states: Any, lengths: list[int]) -> tuple[Int[np.ndarray, " frames"], bool]:
    """All the sequences' labels as one array of numbers, and whether they were names."""
    arrays = [np.asarray(one) for one in (states if np.ndim(next(iter(states), 0)) else [states])]
    if (found := [len(array) for array in arrays]) != lengths:
        raise ValueError(f"states has lengths {found}, but y has lengths {lengths}")
    labels = np.concatenate(arrays)
    if labels.dtype.kind in "OUST":
        return np.unique(labels.astype(str), return_inverse=True)[1], True
    numbers = np.nan_to_num(labels.astype(float), nan=-1)
    if (numbers != numbers.round()).any() or numbers.max() < 0:
        raise ValueError("states must be whole numbers or names, and some must be known")
    return numbers.astype(int), False
