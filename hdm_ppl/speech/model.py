"""The hidden dynamic model of formants (Lee 7.8), declared for a man of 17.5 cm of vocal tract.

x holds the logs of F1 to F4 and B1 to B4. Other talkers are heard through a band that grows with
their resonances, so that one model serves them all.
"""

from functools import cache
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.kernels.gaussian import LOG_2PI, Potential
from hdm_ppl.kernels.small import matmul, matvec
from hdm_ppl.speech.targets import B4, F4, TARGETS
from hdm_ppl.system.chains import MarkovChain
from hdm_ppl.system.checks import AnyArray, Param
from hdm_ppl.system.dynamics import Gaussian, TargetDynamics
from hdm_ppl.system.emission import Emission, Latent
from hdm_ppl.system.padded import Frame
from hdm_ppl.system.resonances import Cepstra
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

TRACT_CM = 17.5
CEILING = 4900.0
ORDER = 13  # of the LPC fit: five resonances, and three poles for the voice source
CEPSTRA = Cepstra(2 * CEILING, 24)
BANDS = (np.arange(CEPSTRA.count) + 0.5) / CEPSTRA.count * CEILING

# Vowels that lie between Lee's targets.
MORE_VOWELS = {
    "close-mid front": (440, 2150, 2700, 60, 120, 250),
    "open-mid front": (580, 2050, 2600, 70, 130, 300),
    "close-mid back": (460, 900, 2400, 80, 90, 100),
    "open central": (700, 1400, 2500, 100, 90, 160),
}
_ALL_TARGETS = TARGETS | MORE_VOWELS | {"rest": (500, 1500, 2500, 200, 300, 300)}  # Lee 7.14
STATES = {name: number for number, name in enumerate(_ALL_TARGETS)}
REST = STATES["rest"]
STATE_TARGETS = np.array([[*hz[:3], F4, *hz[3:], B4] for hz in _ALL_TARGETS.values()], float)
# An LPC fit finds wider resonances than the tract has, whatever the phone.
HEARD_BANDWIDTHS = np.array([70.0, 180, 280, 280])
# F5 has no track. A broad resonance stands in for it.
_FIFTH = 4500.0, 750.0

_RATES = np.repeat([0.86, 0.5], 4)
_NOISE = np.array([0.08, 0.07, 0.032, 0.03, 0.6, 0.6, 0.6, 0.6])
_NOISE_AT_REST = np.array([0.14, 0.12, 0.06, 0.04, 0.6, 0.6, 0.6, 0.6])
RESIDUAL_SD = 0.045


def to_bands(smoothing: float, tilt: float) -> Float[np.ndarray, "count bands"]:
    """Takes cepstra to the envelope's group delay, in which each resonance is a peak of its own.

    So a band that noise or a telephone hides can be left out. The transform is orthogonal, but for
    fading the orders above `smoothing`, which hold harmonics, and below `tilt`, which hold the source.
    """
    orders = np.arange(1, CEPSTRA.count + 1)[:, None]
    lifter = orders * np.exp(-orders / smoothing) * -np.expm1(-((orders / tilt) ** 2))
    return lifter * np.cos(np.pi * orders * BANDS / CEILING) * np.sqrt(2 / len(BANDS))


def fading_above(frequency: float) -> Float[np.ndarray, " bands"]:
    return (1 + np.exp((BANDS - frequency) / 150)) ** -0.5


TO_BANDS = to_bands(19, 1.6) * fading_above(4300)


def heard_cepstra(x: Latent) -> Float[Array, " count"]:
    return CEPSTRA(jnp.exp(x)) + CEPSTRA(jnp.array(_FIFTH))


class BandEmission(Emission):
    """y = inputs (the cepstra of x, as bands + residual) + standard normal noise.

    The inputs are each band's gain: zero where the frame says nothing about it.
    """

    residual: Float[AnyArray, "*K m"]

    axes = {"residual": ("channel",)}
    averages = False

    def check_data(self, sequence: Sequence) -> None:
        super().check_data(sequence)
        if sequence.inputs is None or sequence.inputs.shape != sequence.y.shape:
            raise ValueError("BandEmission needs a gain for each band in inputs, as Tracks.sequence has")

    def mean(self, x: Latent, frame: Frame) -> Float[Array, " m"]:
        return frame.inputs * (heard_cepstra(x) @ TO_BANDS + self.residual)

    def distribution(self, x: Latent, frame: Frame) -> "Distribution":
        from numpyro.distributions import Normal

        return Normal(self.mean(x, frame), 1.0)

    def tangent(self, x: Latent, frame: Frame) -> Potential:
        hertz = jnp.exp(x)
        real, imaginary = CEPSTRA.pole_powers(hertz)
        slopes = -np.pi / CEILING * hertz * jnp.hstack([2 * imaginary, real])  # of the cepstra
        slopes = slopes.T @ TO_BANDS * (frame.seen * jnp.asarray(frame.inputs))
        misfit = frame.seen * (frame.y - self.mean(x, frame))
        value = -0.5 * (misfit**2 + frame.seen * LOG_2PI).sum()
        return Potential(x, value, matvec(slopes, misfit), matmul(slopes, slopes.T))


@cache
def any_order() -> MarkovChain:
    """Labels or a search give the states, so the chain only has to allow them."""
    count = len(STATES)
    return MarkovChain(np.full(count, 1 / count), 0.9 * np.eye(count) + 0.1 / count)


def formant_system(residual: Param | None = None) -> System:
    """The tracker's system. Each state is a phone, towards whose targets x moves."""
    targets = np.log(np.hstack([STATE_TARGETS[:, :4], np.tile(HEARD_BANDWIDTHS, (len(STATES), 1))]))
    noise = np.where((np.arange(len(STATES)) == REST)[:, None], _NOISE_AT_REST, _NOISE)
    covs = noise[..., None] ** 2 * np.eye(len(_RATES))
    return System(
        chain=any_order(),
        dynamics=TargetDynamics(np.diag(_RATES), targets, covs),
        emission=BandEmission(np.zeros(len(BANDS)) if residual is None else residual),
        start=Gaussian(targets, covs / (1 - _RATES**2)),
    )


def formant_model(y: Any) -> None:
    """The tracker's model as a NumPyro program, for `Tracks.sequence`. It learns the residual (Lee 7.5)."""
    import numpyro
    from numpyro.distributions import Normal

    from hdm_ppl.system.observe import observe

    residual = numpyro.sample("residual", Normal(0, RESIDUAL_SD).expand([len(BANDS)]).to_event(1))
    observe("formants", formant_system(residual), y)
