"""Directions in the sites along which the likelihood does not change (Lee 9.6).

Along such a direction every frame's one-step score is zero, whether or not the fit is at an optimum.
So the scores of the sites' entries, by finite differences, are linearly dependent.
"""

from dataclasses import replace

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from hdm_ppl.diagnostics.checks.subject import CannotCheck, Findings, Subject, listed
from hdm_ppl.diagnostics.reference import opening
from hdm_ppl.inference.learning.program import Params
from hdm_ppl.inference.linearization import linearized
from hdm_ppl.inference.one_step import log_densities
from hdm_ppl.inference.replicas import replicate
from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.task import Task
from hdm_ppl.system.features import Feature

_MOST_ENTRIES, _FRAMES_AN_ENTRY, _FEWEST_FRAMES = 600, 12, 1000
_CHANGE = 1e-6  # in a frame's log density, from one step
_FLAT = 1e-8  # an eigenvalue of the scores' correlations
# A fixed start pins down the basis of x, but only by the first frames: widen it, and leave those out.
_WIDER, _SETTLING = 1e4, 5


def _tasks(subject: Subject, frames: int) -> tuple[list[Task], int]:
    """Data and, where they are few, simulations like them; and how many first frames to leave out."""
    own = opening([one.sequence for one in subject.posteriors], frames)
    copies = -(-frames // sum(map(len, own))) - 1
    simulated = replicate([subject.system] * copies, own, subject.seed) if copies else [[]] * len(own)
    sequences = own + [one.unchecked(y=y) for one, each in zip(own, simulated, strict=True) for y in each]
    tasks = [linearized(Task(subject.system, one)) for one in sequences]
    return [replace(task, padded=jax.device_put(task.data)) for task in tasks], min(
        _SETTLING + subject.system.state_dim, min(map(len, own)) // 3
    )


def identification(subject: Subject) -> Findings:
    fit, reading = subject.program()
    subject.without(Feature.VAST)
    if reading.unused:
        yield (
            f"The system does not depend on {listed(sorted(reading.unused))}.",
            "Use such a site, or remove it.",
        )
    # Rare moves and first frames are too few to judge this way.
    sites = reading.sites_behind(
        lambda part, field: not (part.startswith("start") or field.endswith("_probs"))
    )
    if not sites:
        return
    held, free = reading.split(fit.params, sites)
    origin, unravel = ravel_pytree(free)
    if len(origin) > _MOST_ENTRIES:
        raise CannotCheck(f"the sites have over {_MOST_ENTRIES} entries")
    owners = np.repeat(sorted(free), [free[name].size for name in sorted(free)])
    tasks, skipped = _tasks(subject, max(_FEWEST_FRAMES, _FRAMES_AN_ENTRY * len(origin)))

    def at(shift: Float[np.ndarray, " entries"]) -> tuple[np.ndarray, np.ndarray]:
        system = reading.evaluate(Params(held, unravel(origin + shift))).system
        vague = system.map_parts(lambda start: start.unchecked(cov=_WIDER * start.cov), ["start"])
        scores = np.concatenate([log_densities(replace(task, system=vague))[skipped:] for task in tasks])
        return scores, np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(system)])

    base, parameters = at(np.zeros(len(origin)))

    def score(entry: int) -> np.ndarray | None:
        """None for an entry that the program masks."""
        step = _CHANGE * (abs(float(origin[entry])) or 1.0)
        for _ in range(3):
            scores, moved = at(step * (np.arange(len(origin)) == entry))
            if np.array_equal(moved, parameters):
                return None
            size = np.abs(scores - base).mean()
            if not size or 0.03 < size / _CHANGE < 30:
                break
            step *= min(_CHANGE / size, 1e3)
        return scores - base

    columns = parallel_map(score, range(len(origin)))
    owners = owners[[one is not None for one in columns]]
    scores = np.array([one for one in columns if one is not None]).reshape(len(owners), len(base))
    heard = np.abs(scores).max(1) > 1e-12
    if not heard.all():
        yield (
            f"The data say nothing of some entries of {listed(np.unique(owners[~heard]))}.",
            "They stay at their prior. Look for a channel, an input or a state that never occurs.",
        )
    scores = scores[heard] / np.linalg.norm(scores[heard], axis=1, keepdims=True)
    sizes, directions = np.linalg.eigh(scores @ scores.T)
    if count := (flat := sizes < _FLAT).sum():
        shares = (directions[:, flat] ** 2).sum(1)
        names = [name for name in np.unique(owners) if shares[owners[heard] == name].sum() > 1e-3]
        yield (
            f"The data do not identify {listed(names)}: they can move together, in {count} "
            f"direction{'s' * int(count > 1)}, without changing the likelihood.",
            "States and predictions are unharmed, but do not interpret those values or x. To pin them "
            "down, fix some, such as the emission matrix and bias.",
        )
