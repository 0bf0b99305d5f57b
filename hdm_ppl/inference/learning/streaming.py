"""EM over shards. The start is sought on a sample; after that only systems and sums travel."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.ep import EP
from hdm_ppl.inference.exact import Exact
from hdm_ppl.inference.kim import Kim
from hdm_ppl.inference.learning.em import Learner, Spread
from hdm_ppl.inference.learning.guesses import first_estimate
from hdm_ppl.inference.learning.vem import VEM, FitMethod
from hdm_ppl.inference.method import Method
from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.smooth import check_all
from hdm_ppl.inference.workers import Client, Shards
from hdm_ppl.system.sequence import Sequence, in_order
from hdm_ppl.system.system import System

_SAMPLE_FRAMES, _SHARD_BYTES = 50_000, 2**23


class Stored:
    """Files, and how to read a sequence from each."""

    def __init__(self, files: list[Path], read: Callable[[Path], Any]) -> None:
        if not files:
            raise ValueError("the corpus is empty")
        self.files, self.read = files, read

    def sample(self) -> list[Sequence]:
        """From all over the corpus; or all of a small one."""
        first = _load(self.read, None, self.files[0])
        chosen, frames = {0: first}, len(first)
        for number in np.random.default_rng(0).permutation(len(self.files) - 1) + 1:
            if frames >= _SAMPLE_FRAMES:
                break
            chosen[int(number)] = one = _load(self.read, first, self.files[number])
            frames += len(one)
        return [chosen[number] for number in sorted(chosen)]


def _load(
    read: Callable[[Path], Any], like: Sequence | None, path: Path, check: Callable = lambda _: None
) -> Sequence:
    try:
        found = read(path)
        one = found if isinstance(found, Sequence) else Sequence(found)
        check(one := one if like is None else in_order(one, like.channels, "its", "the first file's"))
        if like is not None and one.y.shape[1] != like.y.shape[1]:
            raise ValueError(f"it has {one.y.shape[1]} channels, but the first file has {like.y.shape[1]}")
        return one
    except ValueError as error:
        raise ValueError(str(error) if str(path) in str(error) else f"{path}: {error}") from None


def _load_shard(
    read: Callable, like: Sequence, system: System, smoother: Method, files: list[Path]
) -> list[Sequence]:
    return parallel_map(
        lambda path: _load(read, like, path, lambda one: check_all(system, [one], smoother)), files
    )


def _frames(sequences: list[Sequence]) -> int:
    if any(one.noise is not None for one in sequences):
        raise ValueError(
            "sequences with known noise have no sums of a fixed size, so they must be fitted in memory"
        )
    return sum(map(len, sequences))


def spread(learner: Learner, method: FitMethod, stored: Stored | None, client: Client | None) -> Spread:
    """The data in shards: the files, or else the learner's own sequences."""
    sequences, estimate = learner.reading.sequences, first_estimate(learner)
    if not isinstance(method, VEM) or not isinstance(smoother := method.smoothing(), Auto | EP | Kim | Exact):
        raise ValueError(
            "a Corpus or a client needs the method 'auto', whose E step keeps nothing between passes"
        )
    if learner.expect(estimate, sequences[:1], smoother).statistics.records:
        raise ValueError(
            "the program learns a part that has no sums of a fixed size, such as a nonlinear emission or "
            "a chain with weights; fit it in memory"
        )
    if stored is None:
        shards = Shards.of(sequences, (one.y.nbytes for one in sequences), _SHARD_BYTES, client)
        return Spread(shards, shards.total(_frames), "")
    facts = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in stored.files]
    like = Sequence(np.zeros_like(sequences[0].y[:1]), channels=sequences[0].channels)
    shards = Shards.of(stored.files, (size for _, size, _ in facts), _SHARD_BYTES, client)
    shards = shards.then(partial(_load_shard, stored.read, like, estimate.system.checked(), smoother))
    return Spread(shards, shards.total(_frames), repr(facts))


def check_unchanged(sample: list[Sequence], observed: list[Sequence]) -> None:
    ours, theirs = (jax.tree.leaves(each) for each in (sample, observed))
    if len(ours) != len(theirs) or not all(map(partial(np.array_equal, equal_nan=True), ours, theirs)):
        raise ValueError(
            "with a Corpus, the program must pass y to observe as it is; prepare the data in Corpus(read=...)"
        )
