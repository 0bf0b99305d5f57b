"""`fit`: learn the sites of a declared program."""

import warnings
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from hdm_ppl.inference.learning.checkpoint import Checkpoint
from hdm_ppl.inference.learning.em import Learner
from hdm_ppl.inference.learning.generic import NUTSFit, SVIFit
from hdm_ppl.inference.learning.gibbs import GibbsFit
from hdm_ppl.inference.learning.marginal import MarginalFit
from hdm_ppl.inference.learning.program import Reading
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.learning.streaming import Stored, check_unchanged, spread
from hdm_ppl.inference.learning.vem import VEM, AutoFit, FitMethod
from hdm_ppl.inference.options import resolve
from hdm_ppl.inference.smooth import check_all
from hdm_ppl.inference.workers import Client
from hdm_ppl.system.observe import Program
from hdm_ppl.system.sequence import Data, Sequence, as_sequences
from hdm_ppl.system.system import System

FIT_METHODS: list[type[FitMethod]] = [AutoFit, VEM, GibbsFit, MarginalFit, SVIFit, NUTSFit]

_FEW_FRAMES = 2


def check_data(sequences: list[Sequence]) -> None:
    if all(sequence.is_blank for sequence in sequences):
        raise ValueError("y has no observed entries to fit")
    frames, channels = sum(map(len, sequences)), sequences[0].y.shape[1]
    if channels > frames:
        raise ValueError(
            f"y has {frames} frames and {channels} channels; it looks transposed, as frames come first"
        )


def check_supported(system: System, sequences: list[Sequence], method: FitMethod) -> None:
    system.refuse(method.lacks, f"fit by {method.name}")
    check_all(system, sequences, method.smoothing())


def refit(reading: Reading, method: FitMethod, seed: int) -> Fit:
    """With the code that is compiled for this program already."""
    with jax.enable_x64(True):
        learner = Learner(reading, seed)
        return method.fit(learner, Checkpoint(None, learner, method))


def _warn_of_empty_states(result: Fit) -> None:
    """Unless no site goes by state, so that they share all their parameters with the others."""
    streams = zip(*(posterior.stream_probs for posterior in result.posteriors), strict=True)
    for number, tables in enumerate(streams):
        frames = sum(table.sum(0) for table in tables)
        empty = np.flatnonzero(frames < _FEW_FRAMES).tolist()
        if empty and any(np.shape(value)[:1] == np.shape(frames) for value in result.params.values()):
            where = f" of stream {number}" * result.system.has_streams
            warnings.warn(
                f"states {empty}{where} got almost no frames, so the data say nothing of their "
                "parameters; try fewer states",
                stacklevel=3,
            )


def fit(
    model: Program,
    y: Data | Stored,
    method: str | FitMethod = "auto",
    seed: int = 0,
    *,
    checkpoint: str | Path | None = None,
    progress: bool = False,
    client: Client | None = None,
) -> Fit:
    """Learn a program's `sample` and `param` sites from `y`.

    Args:
        model: a NumPyro program that takes `y` and passes it to `observe`.
        y: frames by channels with NaN for missing entries, a `Sequence`, a list of either, or a `Corpus`.
        method: "auto", "vem", "gibbs", "marginal", "svi" or "nuts", or an
            object from `hdm_ppl.methods` that carries options.
        seed: for the starting points and sampling.
        checkpoint: a file to which progress is saved, and from which the same call resumes.
        progress: show a progress bar.
        client: of dask.distributed, on whose workers the E steps run.
    """
    if not callable(model):
        raise TypeError(
            f"fit takes a program, not a {type(model).__name__}; for a System with known parameters, "
            "use smooth"
        )
    chosen = resolve(method, FIT_METHODS)
    if checkpoint is not None and not chosen.can_resume:
        raise ValueError(f"{chosen.name} runs in one piece and cannot checkpoint; auto, vem and gibbs can")
    stored, y = (y, y.sample()) if isinstance(y, Stored) else (None, y)
    check_data(as_sequences(y))
    with jax.enable_x64(True), tqdm(desc="fitting", unit=" steps", disable=not progress) as bar:

        def report(objective: float) -> None:
            bar.set_postfix(objective=f"{objective:.1f}", refresh=False)
            bar.update()

        learner = Learner(Reading(model, y), seed, report)
        check_supported(learner.reading.first_system(), learner.reading.sequences, chosen)
        if stored:
            check_unchanged(as_sequences(y), learner.reading.sequences)
        if stored or client:
            learner.everything = spread(learner, chosen, stored, client)
        store = Checkpoint(checkpoint, learner, chosen)
        result = chosen.fit(learner, store)
        store.finish(result)
    _warn_of_empty_states(result)
    return result
