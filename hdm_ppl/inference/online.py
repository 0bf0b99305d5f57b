"""A filter that takes frames as they come."""

from collections import deque
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.inference.beliefs import Beliefs, Marginals, Pair
from hdm_ppl.inference.filtering import Filtered, filter_frame, filter_start
from hdm_ppl.inference.linearization import emission_view, settle
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.task import Around
from hdm_ppl.kernels.frames import at
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.system.features import Feature
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System


class FilteredFrame(NamedTuple):
    """Beliefs about one frame, given it and those before. `log_density` is its predictive one."""

    state_probs: Float[np.ndarray, " K"]
    mean: Float[np.ndarray, " n"]
    cov: Float[np.ndarray, "n n"]
    log_density: float


@compiled
def _update(
    system: System, last: Filtered | None, recent: Padded, around: Moments | None
) -> tuple[Filtered, Marginals, tuple[Array, ...]]:
    """The frame is the last of `recent`, which has before it what its step and its lags need."""
    problem = system.problem(recent, around)
    cue, evidence = at((problem.cues, problem.evidence), recent.length - 1)
    elimination = problem.model.step(cue).eliminate(evidence.precision)
    filtered, output = filter_frame(problem, last or filter_start(problem), cue, evidence, elimination)
    probs, moments = jax.tree.map(
        lambda x: x[None].repeat(problem.padded, 0), (jnp.exp(filtered.log_probs), filtered.moments)
    )
    view = emission_view(
        system, recent, Beliefs(probs, problem.model.log_transitions, Pair(moments, moments, moments.cov))
    )
    return (
        filtered,
        view,
        (problem.by_label(probs[0], system.num_states), *at(view.moments, 0), output.log_density),
    )


class OnlineFilter:
    """The forward pass of `ep` and `kim`, a frame at a time, in constant memory. Exact for one state.

    A nonlinear emission is linearised anew at each frame, from the prediction.

    Attributes:
        log_likelihood: of all the frames so far.
    """

    def __init__(self, system: System) -> None:
        system.refuse({Feature.VAST}, "OnlineFilter", "use smooth")
        self.system, self.log_likelihood = system, 0.0
        self._last: Filtered | None = None
        self._earlier: deque[np.ndarray] = deque(maxlen=max(system.emission.lags, 1))

    def update(self, frame: Any, inputs: Any = None, noise: Any = None) -> FilteredFrame:
        """Take one value a channel, NaN where it is missing. A frame that is refused changes nothing.

        `inputs` and `noise` are this frame's, as in `Sequence`.
        """
        if np.ndim(frame) > 1:
            raise ValueError(f"update takes one frame, not an array of shape {np.shape(frame)}")
        known: Any = {
            name: [value] for name, value in (("inputs", inputs), ("noise", noise)) if value is not None
        }
        self.system.check(one := Sequence(np.ma.atleast_2d(frame), **known))
        y = np.vstack([*self._earlier, one.y])
        if self.system.emission.lags and one.is_blank:
            raise ValueError("an emission with lags needs every frame, but this one is missing")
        repeated = {name: getattr(one, name).repeat(len(y), 0) for name in known}
        recent = one.unchecked(y=y, **repeated).padded(max(self.system.emission.lags, 1) + 1)
        with jax.enable_x64(True):

            def update(around: Around | None) -> tuple[Filtered, Marginals, tuple[Array, ...]]:
                return _update(self.system, self._last, recent, around and around.moments)

            around = (
                None
                if self.system.is_linear
                else settle(self.system, recent, lambda trial: update(trial)[1], None)
            )
            self._last, _, outputs = update(around)
        probs, mean, cov, log_density = map(np.array, outputs)
        self._earlier.append(one.y[0] if self.system.emission.lags else np.full_like(one.y[0], np.nan))
        self.log_likelihood += float(log_density)
        return FilteredFrame(probs, mean, cov, float(log_density))
