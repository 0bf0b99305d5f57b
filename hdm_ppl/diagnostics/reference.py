"""How far a posterior lies from one that is trusted."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.system.sequence import Sequence

LEVEL = 0.9
_EDGE = 100  # frames before a cut, which miss what followed


def opening(sequences: list[Sequence], frames: int) -> list[Sequence]:
    """The first sequences, to about that many frames. A transcript has no times, so it is never cut."""
    kept = sequences[: np.searchsorted(np.cumsum([len(one) for one in sequences]), frames) + 1]
    return [one if len(one) <= frames or one.transcript is not None else one.cut(0, frames) for one in kept]


class Beside(NamedTuple):
    """Two posteriors of the same frames; the reference's is second."""

    probs: Float[np.ndarray, "2 T K"]
    mean: Float[np.ndarray, "2 T n"]
    sd: Float[np.ndarray, "2 T n"]

    @staticmethod
    def of(posteriors: list[Posterior], references: list[Posterior]) -> "Beside":
        """The references may be of an `opening` alone."""

        def shared(own: Posterior, other: Posterior) -> list[np.ndarray]:
            end = len(other.path) - _EDGE * (len(other.path) < len(own.path))
            rows = [
                (one.state_probs, one.mean, np.diagonal(one.cov, 0, 1, 2).clip(min=0) ** 0.5)
                for one in (own, other)
            ]
            return [np.stack([ours[:end], theirs[:end]]) for ours, theirs in zip(*rows, strict=True)]

        return Beside(
            *(np.concatenate(each, 1) for each in zip(*map(shared, posteriors, references), strict=True))
        )

    def distance(self) -> float:
        """The total variation between the state probabilities, on average over the frames."""
        return float(0.5 * np.abs(np.diff(self.probs, axis=0)).sum(-1).mean())

    def confidence(self) -> Float[np.ndarray, "2 T"]:
        """The probability that each gives to the first one's likeliest state."""
        return self.probs[:, np.arange(self.probs.shape[1]), self.probs[0].argmax(1)]

    def of_latent(self) -> dict[str, float]:
        uncertain = self.sd[1] > 1e-9 * np.abs(self.mean[1])
        if not uncertain.any():
            return {}
        (ours, theirs), (our_sd, their_sd) = self.mean[:, uncertain], self.sd[:, uncertain]
        shift, reach = (ours - theirs) / their_sd, ndtri(0.5 + LEVEL / 2) * our_sd / their_sd
        return {
            "mean_distance": float(np.sqrt(np.mean(shift**2))),
            "coverage": float(np.mean(ndtr(shift + reach) - ndtr(shift - reach))),
        }


def sites_beside(draws: dict[str, np.ndarray], reference: dict[str, np.ndarray]) -> Beside:
    """The entries of the sites, in place of x. A point estimate is one draw."""
    rows = [
        np.hstack([each[name].reshape(np.prod(each[name].shape[:2]), -1) for name in sorted(reference)])
        for each in (draws, reference)
    ]
    return Beside(
        np.zeros((2, 0, 0)),
        np.array([[one.mean(0)] for one in rows]),
        np.array([[one.std(0)] for one in rows]),
    )
