"""`simulate`: data from a system with known parameters."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from numpyro import handlers

from hdm_ppl.inference.runtime import bucket
from hdm_ppl.system.observe import observe
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System


class Simulation(NamedTuple):
    y: Float[np.ndarray, "T m"]
    states: Int[np.ndarray, " T"]
    latent: Float[np.ndarray, "T n"]


def simulate(system: System, frames: int, seed: int = 0) -> Simulation:
    """One sequence, with the states and the latent path behind it."""
    if not isinstance(frames, int | np.integer) or frames < 1:
        raise ValueError(f"frames is {frames!r}; it must be a whole number, at least 1")
    blank = Sequence.blank(bucket(frames), system.num_channels)
    with jax.enable_x64(True):
        sites = handlers.trace(handlers.seed(observe, seed)).get_trace("it", system, blank)
    return Simulation(
        *(np.array(sites[f"it_{site}"]["value"])[:frames] for site in ("observed", "states", "latent"))
    )
