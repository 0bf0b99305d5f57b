"""A filter that takes frames as they come."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.inference.filtering import Filtered, filter_frame, filter_start
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.kernels.frames import at
from hdm_ppl.kernels.gaussian import collapse
from hdm_ppl.system.sequence import Padded, Sequence
from hdm_ppl.system.system import System


class FilteredFrame(NamedTuple):
    """Beliefs about one frame, given it and those before. `log_density` is its predictive one."""

    state_probs: Float[np.ndarray, " K"]
    mean: Float[np.ndarray, " n"]
    cov: Float[np.ndarray, "n n"]
    log_density: float


@compiled
def _update(system: System, last: Filtered | None, frame: Padded) -> tuple[Filtered, tuple[Array, ...]]:
    problem, row = system.problem(frame), jnp.int32(last is not None)
    evidence = at(problem.evidence, 0)
    elimination = problem.step(row).eliminate(evidence.precision)
    filtered, output = filter_frame(problem, last or filter_start(problem), row, evidence, elimination)
    probs = jnp.exp(filtered.log_probs)
    return filtered, (probs, *collapse(probs, filtered.moments), output.log_density)


class OnlineFilter:
    """The forward pass of `ep` and `kim`, a frame at a time, in constant memory. Exact for one state.

    Attributes:
        log_likelihood: of all the frames so far.
    """

    def __init__(self, system: System) -> None:
        self.system, self.log_likelihood = system, 0.0
        self._last: Filtered | None = None

    def update(self, frame: Any) -> FilteredFrame:
        """Take one value a channel, NaN where it is missing. A frame that is refused changes nothing."""
        if np.ndim(frame) > 1:
            raise ValueError(f"update takes one frame, not an array of shape {np.shape(frame)}")
        sequence = Sequence(np.ma.atleast_2d(frame))
        self.system.check(sequence)
        with jax.enable_x64(True):
            self._last, outputs = _update(self.system, self._last, sequence.padded(1))
        probs, mean, cov, log_density = map(np.array, outputs)
        self.log_likelihood += float(log_density)
        return FilteredFrame(probs, mean, cov, float(log_density))
