"""What one recording says for each state and node."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hdm_ppl.inference.decoding import Unary
from hdm_ppl.speech.recognition.dynamic import DynamicModel, Nodes, emission_columns, step_columns
from hdm_ppl.speech.recognition.mixtures import MixtureEmission
from hdm_ppl.speech.recognition.observations import FORMANTS, Frames, shifted

_CHUNK = 128  # frames whose products stay in the processor's cache


def _in_chunks(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [function(values[start : start + _CHUNK]) for start in range(0, len(values), _CHUNK)]
    )


class DynamicEvidence(NamedTuple):
    """Lee's f, less the entropy: the log density of each step and frame, at the x that the frames hold."""

    model: DynamicModel
    steps: Float[np.ndarray, "T 2*n"]
    step_distances: Float[np.ndarray, "T K"]
    columns: Float[np.ndarray, "T d"]
    distances: Float[np.ndarray, "T K"]
    covs: Float[np.ndarray, "T n n"] | float = 0.0  # of x

    @staticmethod
    def of(model: DynamicModel, frames: Frames) -> "DynamicEvidence":
        steps, columns = step_columns(frames), emission_columns(frames)
        distances = _in_chunks(model.emission_misfit.by_state, columns)
        return DynamicEvidence(model, steps, model.step_misfit.by_state(steps), columns, distances)

    def spread_by(
        self, covs: Float[np.ndarray, "T n n"], cross: Float[np.ndarray, "T n n"]
    ) -> "DynamicEvidence":
        """The distances averaged over an x with these covariances, and these with the frame before."""
        size = self.model.covs.shape[1]
        x, pairs = slice(size, size + FORMANTS), np.block([[covs, cross], [cross.mT, shifted(covs, -1)]])
        return self._replace(
            step_distances=self.step_distances
            + np.tensordot(pairs, self.model.step_misfit.square, ((1, 2),) * 2),
            distances=self.distances
            + np.tensordot(covs, self.model.emission_misfit.square[:, x, x], ((1, 2),) * 2),
            covs=covs,
        )

    def scores(self, frames: slice, nodes: Nodes) -> Float[np.ndarray, "frames N"]:
        model = self.model
        by_state = self.step_distances[frames] - 2 * np.add(*model.log_peaks)
        scores = model.step_misfit.by_node(self.steps[frames], by_state, nodes)
        scores *= -0.5
        scores -= model.log_fall(
            model.emission_misfit.by_node(self.columns[frames], self.distances[frames], nodes)
        )
        return scores


class Evidence(NamedTuple):
    """The two models' scores, each with its weight. Either may be absent."""

    frames: int
    hmm: Float[np.ndarray, "T K"] | None
    dynamic: DynamicEvidence | None
    hmm_weight: float

    @staticmethod
    def of(
        hmm: MixtureEmission, dynamic: DynamicModel | None, frames: Frames, hmm_weight: float
    ) -> "Evidence":
        hmm_weight = hmm_weight if dynamic else 1
        return Evidence(
            len(frames.y),
            _in_chunks(hmm.by_state, frames.y) if hmm_weight else None,
            DynamicEvidence.of(dynamic, frames) if dynamic and hmm_weight < 1 else None,
            hmm_weight,
        )

    def unary(self, nodes: Nodes, scale: float = 1) -> Unary:
        def scores(frames: slice, chosen: slice) -> np.ndarray:
            own = nodes.only(chosen)
            by_hmm = (
                None if self.hmm is None else (scale * self.hmm_weight * self.hmm[frames]).take(own.states, 1)
            )
            if self.dynamic is None:
                return np.asarray(by_hmm)
            total = self.dynamic.scores(frames, own)
            total *= scale * (1 - self.hmm_weight)
            return total if by_hmm is None else np.add(total, by_hmm, out=total)

        return scores
