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
from hdm_ppl.kernels.discrete_chain import Path
from hdm_ppl.kernels.frames import is_real, previous, real_frames
from hdm_ppl.kernels.gaussian import Potential, Step
from hdm_ppl.kernels.gaussian_chain import sample_chain
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.sequence import UNKNOWN, Padded
from hdm_ppl.system.supports import Ragged, RealOrMissing
from hdm_ppl.system.system import System

type Latent = Float[Array, "T n"]


def each_sequence(function: Callable[..., Any], data: Padded, *stacked: Any) -> Any:
    """Apply `function(data, *stacked)` to one sequence, or along the stack."""
    if data.y.ndim == 2:
        return function(data, *stacked)
    return lax.map(lambda arguments: function(*arguments), (data, *stacked))


def _prior(system: System, data: Padded) -> Problem:
    """The problem with nothing observed but the known states."""
    vectors = jnp.zeros((len(data.y), system.state_dim, 1))
    matrices = jnp.zeros((len(data.y), system.state_dim, system.state_dim, 1))
    return system.restrict(data, Potential(vectors, vectors[:, 0], vectors, matrices))


def _draw_states(system: System, data: Padded, key: PRNGKeyArray) -> Path:
    prior = _prior(system, data)
    transitions, _ = discrete_chain.condition(prior.model.scores(prior.evidence.value), data.length)
    path = discrete_chain.sample_path(transitions, jax.random.uniform(key, (prior.padded,)), data.length)
    return path if prior.labels is None else real_frames(prior.labels[path], data.length)


def _score_states(system: System, data: Padded, states: Path) -> Float[Array, ""]:
    prior, path, mismatch = _prior(system, data), states, jnp.array(False)
    if prior.labels is not None:
        path = jnp.minimum(jnp.cumsum(states != previous(states)) - (states[0] != 0), prior.num_states - 1)
        mismatch = (prior.real() & (prior.labels[path] != states)).any()
    score = discrete_chain.path_score(prior.model.scores(prior.evidence.value), path, data.length)
    return jnp.where(mismatch, -jnp.inf, score)


def _draw_latent(system: System, data: Padded, states: Path, key: PRNGKeyArray) -> Latent:
    noise = jax.random.normal(key, (len(states), system.state_dim))
    return real_frames(sample_chain(system.switching().along(states), noise), data.length)


def _score_latent(system: System, data: Padded, states: Path, x: Latent) -> Float[Array, ""]:
    table, index = system.switching().along(states)
    steps = jax.tree.map(lambda leaf: leaf[index], table)
    moves = steps, previous(x), x
    terms = jnp.where(jax.vmap(Step.can_reach)(*moves), jax.vmap(Step.log_density)(*moves), -jnp.inf)
    return real_frames(terms, data.length).sum()


def draw_observed(system: System, data: Padded, states: Path, x: Latent, key: PRNGKeyArray) -> Array:
    matrix, bias, cov = map(jnp.asarray, system.emission.regression(system.num_states))
    root = jnp.linalg.cholesky(cov)
    noise = jax.random.normal(key, data.y.shape)
    y = lax.map(
        lambda f: matrix[f[0]] @ f[1] + bias[f[0]] + root[f[0]] @ f[2], (states, x, noise), batch_size=256
    )
    return jnp.where(is_real(len(y), data.length)[:, None], y, jnp.nan)


def _score_observed(system: System, data: Padded, states: Path, x: Latent, y: Array) -> Float[Array, ""]:
    evidence = system.emission.evidence(y, data.partial_frames, None)
    values = jax.vmap(lambda potential, x: potential.about(x[:, None]).value)(evidence, x)
    return real_frames(jnp.take_along_axis(values, states[:, None], 1, mode="clip"), data.length).sum()


@partial(jax.jit, static_argnums=0)
def _draw(draw: Callable, system: System, data: Padded, given: tuple, keys: PRNGKeyArray) -> Array:
    def one(key: PRNGKeyArray) -> Array:
        return each_sequence(partial(draw, system), data, *given, jax.random.split(key, data.y.shape[:-2]))

    return jax.vmap(one)(keys)


@partial(jax.jit, static_argnums=0)
def _score(score: Callable, system: System, data: Padded, given: tuple, values: Array) -> Array:
    return jax.vmap(lambda value: each_sequence(partial(score, system), data, *given, value).sum())(values)


class _Site(Distribution):
    """One event holds every frame of every sequence. Padding adds nothing to the density."""

    pytree_data_fields = ("system", "data", "given")
    draw: Callable
    score: Callable

    def __init__(self, system: System, data: Padded, given: tuple, frame_shape: tuple[int, ...]) -> None:
        self.system, self.data, self.given = system, data, given
        super().__init__(event_shape=(*data.y.shape[:-1], *frame_shape), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, math.prod(sample_shape))
        return _draw(self.draw, self.system, self.data, self.given, keys).reshape(
            sample_shape + self.event_shape
        )

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        leading = jnp.shape(value)[: -self.event_dim]
        if jnp.shape(value)[-self.event_dim :] != self.event_shape:
            raise ValueError(
                f"{type(self).__name__} scores values of shape {self.event_shape}, not {jnp.shape(value)}"
            )
        values = jnp.reshape(value, (-1, *self.event_shape))
        return _score(self.score, self.system, self.data, self.given, values).reshape(leading)


class StatePath(_Site):
    """p(s). Paths that contradict the known states score -inf, and are never drawn."""

    draw, score = staticmethod(_draw_states), staticmethod(_score_states)
    # NumPyro's Gibbs kernels ask for this to learn how many values one entry has.
    has_enumerate_support = True

    def __init__(self, system: System, data: Padded) -> None:
        super().__init__(system, data, (), ())

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(
            constraints.integer_interval(UNKNOWN, self.system.num_states - 1), self.event_dim
        )

    def enumerate_support(self, expand: bool = True) -> Array:
        if expand:
            raise NotImplementedError("paths are too many to enumerate; use hdm_ppl.sum_out_states(model)")
        return jnp.arange(self.system.num_states)


class LatentPath(_Site):
    """p(x | s). Under singular noise, it is the density of the noise, and -inf off its range."""

    draw, score = staticmethod(_draw_latent), staticmethod(_score_latent)
    pytree_aux_fields = ("lengths",)

    def __init__(
        self, system: System, data: Padded, states: Int[Array, "*S T"], lengths: tuple[int, ...] | None
    ) -> None:
        self.lengths = lengths
        super().__init__(system, data, (states,), (system.state_dim,))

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
