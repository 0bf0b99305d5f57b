"""From phone labels to targets, and to the formants that those alone predict (Lee 5.3)."""

from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.runtime import bucket, compiled
from hdm_ppl.io.audio import MOST_HOURS
from hdm_ppl.io.intervals import Interval, without_gaps
from hdm_ppl.kernels.gaussian import Potential
from hdm_ppl.kernels.gaussian_chain import filter_chain
from hdm_ppl.speech.grid import FRAME_RATE, frame_times, interval_numbers
from hdm_ppl.speech.model import REST, STATE_TARGETS, STATES, TRACT_CM, any_order
from hdm_ppl.speech.phones import ASPIRATE, PAUSE, SILENCE, Labels, phone_of, phone_tier
from hdm_ppl.speech.targets import DIPHTHONGS, FRONT
from hdm_ppl.speech.tracks import Tracks
from hdm_ppl.speech.tract import checked_scale
from hdm_ppl.system.dynamics import Gaussian, TargetDynamics
from hdm_ppl.system.noisy_emissions import LinearEmission
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System
from hdm_ppl.system.targets import AnticipatingTargets

# Lee Table 5.3: each model's order and rate, and the exponent with which its targets anticipate, if they do.
# The first rate is his; the rest fit read sentences best.
MODELS = {"A": (1, 0.85, None), "B": (2, 0.75, None), "C": (1, 0.8, 4.0), "D": (2, 0.7, 2.0)}
_BANDWIDTH_RATE = 0.1  # Lee 7.13
# Of a man's resonances around these paths, in Hz.
_SPREAD = np.array([115.0, 280, 240, 200, 60, 80, 100, 120])


def target_intervals(tier: list[Interval]) -> list[Interval]:
    """The same stretch of time, labelled with states. Silence, gaps and unknown labels are at rest."""
    parts: list[tuple[tuple[float, float], str]] = []
    for start, end, label in without_gaps(tier, 0, 0):
        phone = phone_of(label) or SILENCE
        phones = DIPHTHONGS.get(phone, (phone,))
        edges = (start, end) if len(phones) == 1 else (start, (start + end) / 2, end)
        parts += zip(pairwise(edges), phones, strict=True)
    targets, following = [], "rest"
    for times, phone in reversed(parts):
        if phone not in (ASPIRATE, PAUSE):  # which take the targets of the phone after them
            fronted = following in FRONT and f"{phone}_f" in STATES
            following = "rest" if phone == SILENCE else phone + "_f" * fronted
        targets.append(Interval(*times, following))
    return targets[::-1]


def states_at(targets: list[Interval], times: Float[np.ndarray, " T"]) -> Int[np.ndarray, " T"]:
    return np.array([*(STATES[one.label] for one in targets), REST], np.int32)[
        interval_numbers(targets, times)
    ]


def _half_early(targets: list[Interval]) -> list[Interval]:
    """Each target takes over halfway through the phone before it."""
    edges = [0, *((one.start + one.end) / 2 for one in targets[:-1]), targets[-1].end]
    return [Interval(*times, one.label) for times, one in zip(pairwise(edges), targets, strict=True)]


def trajectory_system(order: int, rate: float, exponent: float | None, scale: float = 1) -> System:
    """x is F1 to F4 and B1 to B4 in Hz, and its spread is the same for every model."""
    rates, targets, spread = (
        np.repeat([rate, _BANDWIDTH_RATE], 4),
        scale * STATE_TARGETS,
        (scale * _SPREAD) ** 2,
    )
    noise = spread * (1 - rates**2 if order == 1 else (1 - rates**2) ** 3 / (1 + rates**2))
    aims = targets if exponent is None else AnticipatingTargets(targets, exponent)
    return System(
        chain=any_order(),
        dynamics=TargetDynamics(np.diag(rates), aims, np.diag(noise), order=order),
        emission=LinearEmission(np.eye(8), np.zeros(8), np.diag(spread)),
        start=Gaussian(targets, np.diag(spread)),
    )


@compiled
def _prior(system: System, data: Padded) -> tuple[Float[Array, "T 8"], Float[Array, "T 8"]]:
    process = system.process
    steps = process.problem(data).steps_along(jnp.asarray(data.states).clip(0))
    moments, _ = filter_chain(steps, Potential.flat(jnp.zeros(len(data.y)), process.layout.size), data.length)
    mean, cov = process.layout.latent_moments(moments)
    return mean, jnp.diagonal(cov, 0, 1, 2)


def predict_formants(
    labels: Labels,
    model: str = "D",
    *,
    tract_length: float = TRACT_CM,
    rate: float | None = None,
    exponent: float | None = None,
) -> Tracks:
    """The formants that phone labels predict, without any audio.

    Args:
        labels: a label file, or (start, end, label) for each phone.
        model: first order (A, C) or second order (B, D). A and B move the boundaries half a
            phone earlier, while the targets of C and D anticipate the next phone.
        tract_length: the talker's, in cm. The default is a man's.
        rate: the share of the way to a target that is left after a frame. Lower it for fast speech.
        exponent: for C and D; the lower, the more they anticipate.
    """
    if model not in MODELS:
        raise ValueError(f"model is {model!r}; it must be one of {', '.join(MODELS)}")
    order, usual_rate, usual_exponent = MODELS[model]
    if exponent is not None and usual_exponent is None:
        raise ValueError(f"model {model} has no exponent; C and D do")
    if rate is not None and not 0 <= rate < 1:
        raise ValueError(f"rate is {rate!r}; it must be at least 0 and less than 1")
    tier = phone_tier(labels)
    if not 0 < tier[-1].end <= 3600 * MOST_HOURS:
        raise ValueError(f"the labels end at {tier[-1].end:g} s; they must end within {MOST_HOURS} hours")
    targets, times = target_intervals(tier), frame_times(int(np.ceil(tier[-1].end * FRAME_RATE - 1e-6)))
    states = states_at(targets if usual_exponent else _half_early(targets), times)
    system = trajectory_system(
        order,
        usual_rate if rate is None else rate,
        usual_exponent if exponent is None else exponent,
        checked_scale(tract_length),
    )
    data = Sequence.blank(len(times), 8, states=states).padded(bucket(len(times)))
    mean, variance = (np.asarray(x, float)[: len(times)] for x in _prior(system, data))
    presence = 1.0 * (states_at(targets, times) != REST)
    return Tracks.in_order(mean, np.sqrt(variance), presence, np.full(len(times), float(tract_length)))
