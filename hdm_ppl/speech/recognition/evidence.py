"""What one recording says for each state and node."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.decoding import Unary
from hdm_ppl.speech.recognition.dynamic import DynamicModel, Nodes, emission_columns, step_columns
from hdm_ppl.speech.recognition.mixtures import MixtureEmission
from hdm_ppl.speech.recognition.observations import Frames, shifted


class DynamicEvidence(NamedTuple):
    """Lee's f, less the entropy: the log density of each step and frame, at the x that the frames hold."""

    model: DynamicModel
    steps: Float[np.ndarray, "T 2*n"]
    step_distances: Float[np.ndarray, "T K"]
    columns: Float[np.ndarray, "T d"]
    distances: Float[np.ndarray, "T K"]
    covs: Float[np.ndarray, "T n n"] | float = 0.0  # of x

    @staticmethod
    def of(model: DynamicModel, frames: Frames, states: Any = slice(None)) -> "DynamicEvidence":
        steps, columns = step_columns(frames), emission_columns(frames)
        distances = model.emission_misfit.by_state(columns, states)
        return DynamicEvidence(model, steps, model.step_misfit.by_state(steps), columns, distances)

    def averaged(
        self,
        mean: Float[np.ndarray, "T n"],
        covs: Float[np.ndarray, "T n n"],
        cross: Float[np.ndarray, "T n n"],
    ) -> "DynamicEvidence":
        """Of a Gaussian x, with these covariances with the frame before, in place of the frames' own."""
        x, square, step_misfit = (
            self.model.x_columns,
            self.model.emission_misfit.square,
            self.model.step_misfit,
        )
        columns, steps = self.columns.copy(), np.hstack([mean, shifted(mean, -1)])
        columns[:, x] = mean
        # A quadratic form changes by (new - old)' square (new + old), and only x has changed.
        products = (mean - self.columns[:, x])[:, :, None] * (columns + self.columns)[:, None]
        products[:, :, x] += covs
        distances = self.distances + np.tensordot(products, square[:, x], ((1, 2),) * 2)
        pairs = np.block([[covs, cross], [cross.mT, shifted(covs, -1)]])
        step_distances = step_misfit.by_state(steps) + np.tensordot(pairs, step_misfit.square, ((1, 2),) * 2)
        return DynamicEvidence(self.model, steps, step_distances, columns, distances, covs)

    def scores(
        self, frames: slice, nodes: Nodes, weight: float, added: Float[np.ndarray, "frames K"] | float
    ) -> Float[np.ndarray, "frames N"]:
        """Times `weight`, plus `added`. Whatever can be is done by state, as nodes are many more."""
        model, per_dof = self.model, 1 / float(self.model.dof)
        by_state = added + weight * (np.add(*model.log_peaks) - 0.5 * self.step_distances[frames])
        scores = model.step_misfit.by_node(self.steps[frames], by_state, nodes, -0.5 * weight)
        falls = model.emission_misfit.by_node(
            self.columns[frames], 1 + per_dof * self.distances[frames], nodes, per_dof
        )
        scores += np.multiply(np.log(falls, out=falls), weight * model.exponent, out=falls)
        return scores


class Evidence(NamedTuple):
    """The two models' scores, each with its weight. Either may be absent."""

    frames: int
    hmm: Float[np.ndarray, "T K"] | None
    dynamic: DynamicEvidence | None
    hmm_weight: float

    @staticmethod
    def of(
        hmm: MixtureEmission,
        dynamic: DynamicModel | None,
        frames: Frames,
        hmm_weight: float,
        states: Int[np.ndarray, " S"],
    ) -> "Evidence":
        hmm_weight = hmm_weight if dynamic else 1
        return Evidence(
            len(frames.y),
            hmm.by_state(frames.y, states) if hmm_weight else None,
            DynamicEvidence.of(dynamic, frames, states) if dynamic and hmm_weight < 1 else None,
            hmm_weight,
        )

    def unary(self, nodes: Nodes, scale: float = 1) -> Unary:
        def scores(frames: slice, chosen: slice) -> np.ndarray:
            own = nodes.only(chosen)
            by_hmm: Any = 0.0 if self.hmm is None else scale * self.hmm_weight * self.hmm[frames]
            if self.dynamic is None:
                return by_hmm.take(own.states, 1, mode="clip")
            return self.dynamic.scores(frames, own, scale * (1 - self.hmm_weight), by_hmm)

        return scores
