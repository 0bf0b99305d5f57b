"""Drawing from a system."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hdm_ppl.kernels import discrete_chain
from hdm_ppl.kernels.discrete_chain import Path
from hdm_ppl.kernels.frames import at, is_real, scan_frames
from hdm_ppl.kernels.small import matvec
from hdm_ppl.kernels.switching import Cue, Problem
from hdm_ppl.system.padded import Frame, Padded
from hdm_ppl.system.system import System

_MOST_NUMBERS_AT_ONCE = 2**22


def draw_hidden(prior: Problem, key: PRNGKeyArray) -> tuple[Path, Float[Array, "T stack"]]:
    """Modes and the stack together, a frame at a time, as a recurrent chain needs.

    Known states and landmarks steer the chain; they do not act back on x.
    """
    model, (mode_key, noise_key) = prior.model, jax.random.split(key)
    transitions, _ = discrete_chain.condition(prior.scores(prior.evidence.value), prior.length)

    def advance(last: tuple[Array, Array], frame: tuple[Cue, Array, Array, Array]) -> tuple[tuple, tuple]:
        (mode, x), (cue, transition, uniform, noise) = last, frame
        probs = at(transition, mode)
        if model.is_recurrent:
            tilt = at(model.log_moves(cue, x=x[:, None, None]) - model.log_moves(cue), mode)
            probs, _ = discrete_chain.normalize(jnp.where(probs > 0, jnp.log(probs) + tilt, -jnp.inf))
        mode = discrete_chain.choose(probs, uniform)
        step = at(model.step(cue), mode, -1)
        x = step.expect(x) + matvec(step.root, noise)
        return (mode, x), (mode, x)

    noise = jax.random.normal(noise_key, prior.evidence.center.shape[:2])
    frames = prior.cues, transitions, jax.random.uniform(mode_key, (prior.padded,)), noise
    return scan_frames(advance, (jnp.int32(0), jnp.zeros_like(noise[0])), frames, prior.length)[1]


def draw_frames(
    system: System,
    data: Padded,
    entries: Int[Array, " T"],
    x: Float[Array, "T n"],
    key: PRNGKeyArray,
    earlier: Float[Array, " lags*m"] | None = None,
) -> Float[Array, "T m"]:
    """y, given the emission's entries. `earlier` is what precedes the first frame; by default, zeros."""
    emission = system.emission

    def draw(one: tuple[Array, Array, Array, Frame]) -> Array:
        return emission.of_entry(one[0]).draw(*one[1:])

    def advance(earlier: Array, one: tuple[Array, Array, Array, Frame]) -> tuple[Array, Array]:
        y = draw((*one[:3], one[3]._replace(earlier=earlier)))
        return jnp.concatenate([y, earlier[: -len(y)]]), y

    each = entries, emission.randomness(key, data.y.shape), x, data.frames()
    if emission.lags:
        y = lax.scan(
            advance, jnp.zeros(emission.lags * data.y.shape[1]) if earlier is None else earlier, each
        )[1]
    else:
        y = lax.map(draw, each, batch_size=max(1, _MOST_NUMBERS_AT_ONCE // data.y.shape[1] ** 2))
    return jnp.where(is_real(len(y), data.length)[:, None], y, jnp.nan)


def components(system: System, states: Path) -> tuple[Int[Array, "T C"], Float[Array, "T C"]]:
    """The emission's entries at each frame, and their log probabilities."""
    count, logs = system.emission.components, system.process.log_components
    rows = states * system.emission.is_switching
    entries = rows[:, None] * count + jnp.arange(count)
    return entries, jnp.zeros(entries.shape) if logs is None else jnp.asarray(logs)[rows]


def draw_observed(
    system: System,
    data: Padded,
    states: Path,
    x: Float[Array, "T n"],
    key: PRNGKeyArray,
    earlier: Float[Array, " lags*m"] | None = None,
) -> Float[Array, "T m"]:
    entries, log_probs = components(system, states)
    picks = jax.random.categorical(jax.random.fold_in(key, 2), log_probs) if entries.shape[1] > 1 else 0
    return draw_frames(system, data, entries[:, 0] + picks, x, key, earlier)
