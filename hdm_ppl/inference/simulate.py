"""`simulate`: data from a system with known parameters."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from numpyro import handlers

from hdm_ppl.inference.runtime import bucket
from hdm_ppl.system.checks import check_count
from hdm_ppl.system.observe import Declaration, Program, observe, read_as
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System


class Simulation(NamedTuple):
    y: Float[np.ndarray, "T m"]
    states: Int[np.ndarray, " T"]
    latent: Float[np.ndarray, "T n"]


def _system_of(model: Program, y: Any, params: dict[str, Any], seed: int) -> System:
    if not callable(model) or not isinstance(y, Sequence):
        raise TypeError(
            "simulate takes a System, or a program with a Sequence, such as Sequence.blank(200, 2)"
        )
    found: list[Declaration] = []
    with jax.enable_x64(True):
        values = {name: np.asarray(value, float) for name, value in params.items()}
        seeded = handlers.seed(read_as(model, found.append), jax.random.fold_in(jax.random.key(seed), 1))
        sites = handlers.trace(handlers.substitute(seeded, values)).get_trace(y)
    if unknown := sorted(set(params) - set(sites)):
        raise ValueError(f"params names {unknown}, but the program's sites are {list(sites)}")
    if len(found) != 1:
        raise ValueError(
            f"simulate needs a program that calls observe once; this one calls it {len(found)} times"
        )
    return found[0].system


def simulate(
    system: System | Program, frames: int | Sequence, seed: int = 0, params: dict[str, Any] | None = None
) -> Simulation:
    """One sequence, with the states and the latent path behind it.

    Args:
        system: a `System`, or a program, which needs `frames` to be a `Sequence`.
        frames: their number, or a `Sequence` with any inputs, noise, landmarks or states; its y is ignored.
        params: values for a program's sites. The others are drawn from their priors.
    """
    if not isinstance(system, System):
        system = _system_of(system, frames, params or {}, seed)
    elif params:
        raise ValueError("params are for a program; a System has its own")
    if isinstance(frames, Sequence):
        blank, frames = frames.unchecked(y=np.full(frames.y.shape, np.nan)), len(frames)
    else:
        check_count("frames", frames)
        blank = Sequence.blank(bucket(frames), system.num_channels)
    with jax.enable_x64(True):
        sites = handlers.trace(handlers.seed(observe, seed)).get_trace("it", system, blank)
    values = {name: np.array(site["value"])[:frames] for name, site in sites.items()}
    return Simulation(
        values["it_observed"], values["it_states"], values.get("it_latent", np.zeros((frames, 0)))
    )
