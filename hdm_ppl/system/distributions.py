"""The distributions of the sites that `observe` makes, over one sequence or a stack of them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

from hdm_ppl.kernels import discrete_chain
from hdm_ppl.kernels.discrete_chain import Path, Scores
from hdm_ppl.kernels.frames import previous, real_frames
from hdm_ppl.kernels.gaussian import Step
from hdm_ppl.kernels.gaussian_chain import Steps, sample_chain
from hdm_ppl.system.drawing import components, draw_hidden, draw_observed
from hdm_ppl.system.padded import UNKNOWN, Padded
from hdm_ppl.system.process import Process
from hdm_ppl.system.supports import Ragged, RealOrMissing
from hdm_ppl.system.system import System

type Latent = Float[Array, "T n"]  # for a stream, its x and any random targets, side by side


def each_sequence(function: Callable[..., Any], data: Padded, *stacked: Any) -> Any:
    """Apply `function(data, *stacked)` to one sequence, or along the stack."""
    if data.y.ndim == 2:
        return function(data, *stacked)
    return lax.map(lambda arguments: function(*arguments), (data, *stacked))


def _mode_scores(stream: Process, data: Padded, x: Latent | None) -> Scores:
    """log p(s), or with x log p(s, x), over the positions of any transcript."""
    prior = stream.problem(data)
    return (
        prior.scores(prior.evidence.value)
        if x is None
        else prior.scores_given(stream.layout.stack(x), any_path=True)
    )


def _draw_modes(stream: Process, data: Padded, x: Latent | None, key: PRNGKeyArray) -> Path:
    transitions, _ = discrete_chain.condition(_mode_scores(stream, data, x), data.length)
    path = discrete_chain.sample_path(transitions, jax.random.uniform(key, (len(data.y),)), data.length)
    return real_frames(jnp.asarray(stream.table(data).streams[0], path.dtype)[path], data.length)


def _score_modes(stream: Process, data: Padded, x: Latent | None, modes: Path) -> Float[Array, ""]:
    scores, path, mismatch = _mode_scores(stream, data, x), modes, jnp.array(False)
    if data.transcript is not None:
        states, rest = jnp.divmod(modes, stream.modes_each)
        position = jnp.minimum(
            jnp.cumsum(states != previous(states)) - (states[0] != 0), len(data.transcript) - 1
        )
        path, mismatch = (
            position * stream.modes_each + rest,
            real_frames(data.transcript[position] != states, data.length).any(),
        )
    score = discrete_chain.path_score(scores, path, data.length)
    if x is not None:
        score -= discrete_chain.log_normalizer(scores, data.length)
    return jnp.where(mismatch, -jnp.inf, score)


def _steps(stream: Process, data: Padded, modes: Path) -> Steps:
    return stream.problem(data.unchecked(transcript=None)).steps_along(modes)


def _draw_latent(stream: Process, data: Padded, modes: Path | None, key: PRNGKeyArray) -> Latent:
    if modes is None:
        _, stack = draw_hidden(stream.problem(data), key)
    else:
        stack = sample_chain(
            _steps(stream, data, modes), jax.random.normal(key, (len(modes), stream.layout.size))
        )
    return real_frames(stack[:, stream.layout.free], data.length)


def _score_latent(stream: Process, data: Padded, modes: Path | None, x: Latent) -> Float[Array, ""]:
    if modes is None:
        return discrete_chain.log_normalizer(_mode_scores(stream, data, x), data.length)
    steps, stack = _steps(stream, data, modes), stream.layout.stack(x)
    moves = jax.vmap(steps.read)(steps.frames()), previous(stack), stack
    terms = jnp.where(jax.vmap(Step.can_reach)(*moves), jax.vmap(Step.log_density)(*moves), -jnp.inf)
    return real_frames(terms, data.length).sum()


def _score_observed(system: System, data: Padded, states: Path, x: Latent, y: Array) -> Float[Array, ""]:
    entries, log_probs = components(system, states)
    values = jnp.take_along_axis(system.log_densities(data.unchecked(y=y), x), entries, 1, mode="clip")
    return real_frames(discrete_chain.normalize(values + log_probs)[1], data.length).sum()


@partial(jax.jit, static_argnums=0)
def _draw(draw: Callable, owner: Any, data: Padded, given: tuple, keys: PRNGKeyArray) -> Array:
    def one(key: PRNGKeyArray) -> Array:
        return each_sequence(partial(draw, owner), data, *given, jax.random.split(key, data.y.shape[:-2]))

    return jax.vmap(one)(keys)


@partial(jax.jit, static_argnums=0)
def _score(score: Callable, owner: Any, data: Padded, given: tuple, values: Array) -> Array:
    return jax.vmap(lambda value: each_sequence(partial(score, owner), data, *given, value).sum())(values)


class _Site(Distribution):
    """One event holds every frame of every sequence. Padding adds nothing to the density."""

    pytree_data_fields = ("owner", "data", "given")
    draw: Callable
    score: Callable

    def __init__(self, owner: Any, data: Padded, given: tuple, frame_shape: tuple[int, ...]) -> None:
        self.owner, self.data, self.given = owner, data, given
        super().__init__(event_shape=(*data.y.shape[:-1], *frame_shape), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, math.prod(sample_shape))
        return _draw(self.draw, self.owner, self.data, self.given, keys).reshape(
            sample_shape + self.event_shape
        )

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        leading = jnp.shape(value)[: -self.event_dim]
        if jnp.shape(value)[-self.event_dim :] != self.event_shape:
            raise ValueError(
                f"{type(self).__name__} scores values of shape {self.event_shape}, not {jnp.shape(value)}"
            )
        values = jnp.reshape(value, (-1, *self.event_shape))
        return _score(self.score, self.owner, self.data, self.given, values).reshape(leading)


class ModePath(_Site):
    """p(s) for one stream, or p(s | x) if its chain is recurrent.

    Paths that contradict the known states score -inf, and are never drawn.
    """

    draw, score = staticmethod(_draw_modes), staticmethod(_score_modes)
    # NumPyro's Gibbs kernels ask for this to learn how many values one entry has.
    has_enumerate_support = True

    def __init__(self, stream: Process, data: Padded, x: Float[Array, "*S T n"] | None = None) -> None:
        super().__init__(stream, data, (x,), ())

    @property
    def count(self) -> int:
        return self.owner.num_states * self.owner.modes_each

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(UNKNOWN, self.count - 1), self.event_dim)

    def enumerate_support(self, expand: bool = True) -> Array:
        if expand:
            raise NotImplementedError("paths are too many to enumerate; use hdm_ppl.sum_out_states(model)")
        return jnp.arange(self.count)


class LatentPath(_Site):
    """p(x | s) for one stream, or p(x) if its chain is recurrent.

    Under singular noise, it is the density of the noise, and -inf off its range.
    """

    draw, score = staticmethod(_draw_latent), staticmethod(_score_latent)
    pytree_aux_fields = ("lengths",)

    def __init__(
        self, stream: Process, data: Padded, modes: Int[Array, "*S T"] | None, lengths: tuple[int, ...] | None
    ) -> None:
        self.lengths = lengths
        super().__init__(stream, data, (modes,), (len(stream.layout.free),))

    @property
    def support(self) -> constraints.Constraint:
        if self.lengths is None or len(set(self.lengths)) == 1:
            return constraints.independent(constraints.real, self.event_dim)
        return Ragged(self.lengths)


class Observations(_Site):
    """p(y | x, s), with NaN entries integrated out."""

    draw, score = staticmethod(draw_observed), staticmethod(_score_observed)

    def __init__(
        self, system: System, data: Padded, states: Int[Array, "*S T"], x: Float[Array, "*S T n"]
    ) -> None:
        super().__init__(system, data, (states, x), (system.num_channels,))

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(RealOrMissing(), self.event_dim)
