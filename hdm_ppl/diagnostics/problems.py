"""Random systems of four kinds, on which inference methods differ."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import expm

from hdm_ppl.inference.simulate import Simulation, simulate
from hdm_ppl.system.chains import MarkovChain
from hdm_ppl.system.dynamics import Gaussian, TargetDynamics
from hdm_ppl.system.noisy_emissions import LinearEmission
from hdm_ppl.system.system import System


class Family(NamedTuple):
    state_noises: tuple[float, ...]  # a variance for each state
    state_dim: int
    channels: int
    channel_noise: float
    stay: float  # the probability of keeping a state
    decay: float
    turn: float = 0.0  # the size of each state's random rotation
    target_spread: float = 0.0


FAMILIES = {
    "rotations": Family((0.05,) * 4, 2, 10, 0.5, stay=0.97, decay=0.9, turn=0.2, target_spread=1.5),
    "targets": Family((0.003,) * 8, 3, 6, 0.5, stay=0.9, decay=0.85, target_spread=1.0),
    "oscillators": Family((0.05,) * 3, 4, 2, 0.3, stay=0.95, decay=0.98, turn=0.3),
    "volatility": Family((0.01, 1.0), 2, 2, 0.3, stay=0.97, decay=0.95),
}


def random_system(family: Family, rng: np.random.Generator) -> System:
    count, size, channels = len(family.state_noises), family.state_dim, family.channels
    spin: Float[np.ndarray, "K n n"] = family.turn * rng.standard_normal((count, size, size))
    leave = (1 - family.stay) / max(count - 1, 1)
    return System(
        MarkovChain(np.full(count, 1 / count), np.where(np.eye(count), family.stay, leave)),
        TargetDynamics(
            family.decay * expm(spin - spin.mT),
            family.target_spread * rng.standard_normal((count, size)),
            np.array(family.state_noises)[:, None, None] * np.eye(size),
        ),
        LinearEmission(
            rng.standard_normal((channels, size)), np.zeros(channels), family.channel_noise * np.eye(channels)
        ),
        Gaussian(np.zeros(size), np.eye(size)),
    )


def draw_problem(
    family: str | Family, seed: int, frames: int = 1000, sequences: int = 1
) -> tuple[System, list[Simulation]]:
    """A random system of a family, and sequences simulated from it."""
    rng = np.random.default_rng(seed)
    system = random_system(FAMILIES[family] if isinstance(family, str) else family, rng)
    return system, [simulate(system, frames, int(rng.integers(2**31))) for _ in range(sequences)]
