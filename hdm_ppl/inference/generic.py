"""The options of NumPyro's SVI and NUTS as smoothers. NumPyro is slow to import, so their code is apart."""

from dataclasses import dataclass

from hdm_ppl.inference.method import Method
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.task import Task
from hdm_ppl.system.features import CANNOT_SUM_OUT, Feature

_LACKS = CANNOT_SUM_OUT | {Feature.NO_LATENT}


class _Generic(Method):
    lacks = _LACKS
    linearizes = False
    draws: int

    def footprint(self, task: Task) -> tuple[float, float]:
        return 5, 3

    def bytes_needed(self, task: Task) -> float:
        return super().bytes_needed(task) + 32.0 * self.draws * len(task.sequence) * task.system.state_dim


@dataclass(frozen=True)
class SVI(_Generic):
    """NumPyro's SVI with an AutoNormal guide and Adam.

    Its evidence is the sampled bound less three standard errors, so that noise does not lift it
    over the true evidence. It has converged when the last tenth of the steps gained, over the tenth
    before, less than three standard errors plus 0.001 a frame.

    Args:
        steps: of Adam, whose rate decays along a cosine.
        learning_rate: the first rate.
        draws: from the fitted guide, for the summaries and the bound.
    """

    steps: int = 5000
    learning_rate: float = 0.01
    draws: int = 500

    name = "svi"
    evidence_kind = "lower bound"

    def smooth(self, task: Task) -> Posterior:
        from hdm_ppl.inference.generic_runs import run_svi

        return run_svi(self, task)


@dataclass(frozen=True)
class NUTS(_Generic):
    """NumPyro's NUTS.

    It has converged when nothing diverged and 99% of the entries of x have R-hat under 1.05; among
    thousands of entries, the very largest exceeds that by chance.

    Args:
        draws: kept in each chain.
        warmup: adaptation steps before those.
        chains: run in parallel, from separate starts.
    """

    draws: int = 1000
    warmup: int = 500
    chains: int = 2
    target_accept: float = 0.8
    max_tree_depth: int = 10

    name = "nuts"
    draw_kind = "mcmc"
    evidence_kind = "none"

    def smooth(self, task: Task) -> Posterior:
        from hdm_ppl.inference.generic_runs import run_nuts

        return run_nuts(self, task)
