"""Comparing models by how they predict data that their fit did not see.

Frames are not exchangeable, so what is held out is whole sequences, or the future of a single one.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import arviz
import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float
from tqdm import tqdm

from hdm_ppl.inference.learning.fit import check_data, check_supported, refit
from hdm_ppl.inference.learning.program import Reading
from hdm_ppl.inference.learning.vem import AutoFit
from hdm_ppl.inference.one_step import causal, log_densities, sequence_log_likelihood
from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.summaries import as_html, as_text
from hdm_ppl.inference.task import Task
from hdm_ppl.models.hmm import hmm
from hdm_ppl.models.slds import slds
from hdm_ppl.system.checks import check_count
from hdm_ppl.system.features import Feature
from hdm_ppl.system.observe import Program
from hdm_ppl.system.sequence import Data, as_sequences

_BLOCKS = 20  # of a single sequence's second half, for the standard error
_FEWEST_FRAMES = 2 * _BLOCKS
_NEGLIGIBLE = 4.0  # nats

type Scores = Float[np.ndarray, " points"]


def _read(model: Program, y: Data, folds: int) -> Reading:
    check_count("folds", folds)
    check_data(as_sequences(y))
    with jax.enable_x64(True):
        reading = Reading(model, y)
        check_supported(system := reading.first_system(), reading.sequences, AutoFit())
    if len(reading.sequences) == 1:
        system.refuse({Feature.VAST}, "scoring a single sequence", "give several sequences")
        if reading.sequences[0].transcript is not None or len(reading.sequences[0]) < _FEWEST_FRAMES:
            raise ValueError(
                f"a single sequence needs {_FEWEST_FRAMES} frames, and no transcript, to be split in time"
            )
    elif folds < 2:
        raise ValueError("folds is 1, which would leave no sequence to fit")
    return reading


def _by_sequence(reading: Reading, folds: int, seed: int, given: int) -> Scores:
    sequences, scores = reading.sequences, np.zeros(len(reading.sequences))

    def score(task: Task) -> float:
        return log_densities(causal(task))[given:].sum() if given else sequence_log_likelihood(task)

    for fold in range(folds := min(folds, len(sequences))):
        rest = [one for number, one in enumerate(sequences) if number % folds != fold]
        system = refit(reading.on(rest), AutoFit(), seed).system
        scores[fold::folds] = parallel_map(score, [Task(system, one) for one in sequences[fold::folds]])
    return scores


def _by_block(reading: Reading, folds: int, seed: int) -> Scores:
    (sequence,) = reading.sequences
    half, scores = len(sequence) // 2, []
    for start, stop in pairwise(np.unique(np.linspace(half, len(sequence), folds + 1).astype(int))):
        system = refit(reading.on([sequence.cut(0, start)]), AutoFit(), seed).system
        with jax.enable_x64(True):
            scores.append(log_densities(causal(Task(system, sequence)))[start:stop])
    return np.array([block.sum() for block in np.array_split(np.concatenate(scores), _BLOCKS)])


def _held_out(reading: Reading, folds: int, seed: int, given: int = 0) -> arviz.ELPDData:
    """`given` frames at the start of each sequence are not scored."""
    many = len(reading.sequences) > 1
    scores = _by_sequence(reading, folds, seed, given) if many else _by_block(reading, folds, seed)
    return arviz.ELPDDataLOOKFold(
        elpd=float(scores.sum()),
        se=float(np.sqrt(len(scores) * scores.var(ddof=1))),
        p=np.nan,
        n_samples=1,
        n_data_points=len(scores),
        scale="log",
        warning=False,
        good_k=None,
        elpd_i=xr.DataArray(scores, dims="sequence" if many else "block"),
        n_folds=min(folds, len(scores)),
    )


def cross_validate(model: Program, y: Data, folds: int = 5, seed: int = 0) -> arviz.ELPDData:
    """The log likelihood of held-out data under fits by `auto`, in the form that `arviz.compare` reads.

    Several sequences are dealt into `folds` groups, each left out in turn. Of a single sequence the
    second half is predicted one step ahead, from `folds` fits to the frames so far.
    """
    return _held_out(_read(model, y, folds), folds, seed)


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """`table` is ArviZ's, best first. `choice` names the smallest model that is not clearly worse."""

    table: pd.DataFrame
    choice: Any
    model: Program

    def _title(self) -> str:
        return f"Choice: {self.choice}, the smallest model that is not clearly worse than the best."

    def __repr__(self) -> str:
        return as_text(self._title(), self.table.round(2))

    def _repr_html_(self) -> str:
        return as_html(self._title(), self.table.round(2))


def compare_models(
    models: Mapping[Any, Program], y: Data, folds: int = 5, seed: int = 0, *, progress: bool = False
) -> Ranking:
    """Rank named programs by `cross_validate`, on the frames that all of them predict."""
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError("models must be a dictionary of two or more programs by name")
    names, readings = list(models), [_read(model, y, folds) for model in models.values()]
    if any(
        not np.array_equal(a.y, b.y, equal_nan=True)
        for one in readings
        for a, b in zip(one.sequences, readings[0].sequences, strict=True)
    ):
        raise ValueError(
            "the programs pass different data to observe, so their likelihoods cannot be compared"
        )
    with jax.enable_x64(True):
        given = max(reading.first_system().emission.lags for reading in readings)
        sizes = [
            sum(map(np.size, one.split(one.evaluate(one.start).values, one.sites).unconstrained.values()))
            for one in readings
        ]
    bar = tqdm(readings, desc="validating", unit="model", disable=not progress)
    scores = {str(number): _held_out(reading, folds, seed, given) for number, reading in enumerate(bar)}
    # Stacking would take the exponential of a whole sequence's log likelihood.
    table = arviz.compare(scores, method="BB-pseudo-BMA", round_to="none")
    order = [int(number) for number in table.index]
    table = pd.DataFrame(table)[["elpd", "elpd_diff", "dse", "weight"]].assign(
        parameters=[sizes[one] for one in order]
    )
    close = table["elpd_diff"].abs() <= np.maximum(table["dse"], _NEGLIGIBLE)
    choice = names[int(table["parameters"][close].idxmin())]
    table.index = pd.Index([names[number] for number in order])
    return Ranking(table, choice, models[choice])


def choose_size(
    y: Data,
    states: Iterable[int] = (1, 2, 3, 4),
    state_dims: Iterable[int] = (1, 2, 3),
    family: Callable[[int, int], Program] | None = None,
    folds: int = 3,
    seed: int = 0,
    *,
    progress: bool = False,
) -> Ranking:
    """Rank `family(num_states, state_dim)` over a grid. By default it is `slds`, or `hmm` for a size of 0."""
    family = family or (lambda count, size: slds(count, size) if size else hmm(count))
    models = {sizes: family(*sizes) for sizes in product(states, state_dims)}
    ranking = compare_models(models, y, folds, seed, progress=progress)
    ranking.table.index.names = ["states", "state_dim"]
    return ranking
