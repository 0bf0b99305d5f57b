"""The tracker as Lee published it (7.13 to 7.15): a man's targets, 8 kHz, and no residual."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.smooth import smooth
from hdm_ppl.io.audio import RATE, Samples
from hdm_ppl.speech.features import lpc_cepstra
from hdm_ppl.speech.grid import pieces
from hdm_ppl.speech.model import REST, STATE_TARGETS, TRACT_CM, any_order
from hdm_ppl.speech.tracks import Analysis, Tracks
from hdm_ppl.system.chains import MarkovChain
from hdm_ppl.system.dynamics import Gaussian, TargetDynamics
from hdm_ppl.system.noisy_emissions import NonlinearEmission
from hdm_ppl.system.resonances import Cepstra
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

_CEILING = 4000
_MAPPING = Cepstra(2 * _CEILING, 15, piecewise=True)
_RATES = np.diag(np.repeat([0.95, 0.1], 4))
_NOISE = np.diag(np.repeat([0.04, 0.01], 4)) * 1000**2
_LEAST_SD = 0.1 / np.arange(1, _MAPPING.count + 1)  # for a recording that hardly varies


def lee_system(variances: Float[np.ndarray, " 15"], by_phone: bool = False) -> System:
    """x is F1 to F4 and B1 to B4 in Hz, and `variances` are those of the cepstra's noise."""
    targets = STATE_TARGETS if by_phone else STATE_TARGETS[REST]
    return System(
        chain=any_order() if by_phone else MarkovChain(np.ones(1), np.ones((1, 1))),
        dynamics=TargetDynamics(_RATES, targets, _NOISE),
        emission=NonlinearEmission(_MAPPING, np.zeros(_MAPPING.count), np.diag(variances)),
        start=Gaussian(targets, _NOISE),
    )


_predicted: Callable = compiled(jax.vmap(Cepstra(2 * _CEILING, _MAPPING.count)))


def track_as_published(
    samples: Samples, states: Int[np.ndarray, " T"] | None, presence: Float[np.ndarray, " T"]
) -> Tracks:
    cepstra = lpc_cepstra(samples, RATE, count=_MAPPING.count, ceiling=_CEILING).values
    system = lee_system(np.maximum(cepstra.var(0), _LEAST_SD**2), states is not None)
    whole, parts = Sequence(cepstra, states), pieces(len(cepstra))
    posteriors = smooth(system, [whole.cut(piece.first, piece.last) for piece in parts])
    found = [
        [
            piece.kept(x)
            for x in (
                one.mean,
                np.diagonal(one.cov, 0, 1, 2),
                _predicted(np.resize(one.mean, (piece.size, 8))),
            )
        ]
        for piece, one in zip(parts, posteriors, strict=True)
    ]
    hertz, variance, predicted = map(np.concatenate, zip(*found, strict=True))
    everywhere = np.ones(len(hertz))
    analysis = Analysis(_CEILING * everywhere, cepstra, cepstra - predicted)
    # Nothing in this model keeps a resonance positive.
    return Tracks.in_order(np.maximum(hertz, 1), np.sqrt(variance), presence, TRACT_CM * everywhere, analysis)
