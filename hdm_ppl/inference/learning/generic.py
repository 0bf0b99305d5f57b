"""NumPyro's SVI and NUTS on the whole program, with the states summed out, from EM's estimate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray
from numpyro import handlers, infer
from numpyro.infer.autoguide import AutoNormal

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.generic_runs import judge_svi
from hdm_ppl.inference.learning.checkpoint import Checkpoint
from hdm_ppl.inference.learning.draws import (
    FIRST_CLIMB,
    fit_of_draws,
    judged,
    read_draws,
    require_priors,
    run_chains,
)
from hdm_ppl.inference.learning.em import Climb, Learner
from hdm_ppl.inference.learning.program import Params, Values
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.learning.vem import FitMethod
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.stepping import Loop, Span, nuts_block, run_loop, svi_block
from hdm_ppl.system.features import CANNOT_SUM_OUT
from hdm_ppl.system.observe import latent_site, sum_out_states


def _begin(learner: Learner, checkpoint: Checkpoint) -> tuple[Climb, Values]:
    """EM's estimate, and with it a value for every site, the latent path included."""
    reading = learner.reading
    run = FIRST_CLIMB.climb(learner, checkpoint)
    posteriors = learner.smooth(run.estimate.system, Auto())
    means = [one.mean if one.targets is None else np.hstack([one.mean, one.targets]) for one in posteriors]
    frames = max(map(len, means))
    latent = np.stack([np.pad(mean, ((0, frames - len(mean)), (0, 0))) for mean in means])
    values = {name: run.estimate.evaluation.values[name] for name in reading.sites}
    return run, values | {
        latent_site(reading.name, run.estimate.system.process): latent if reading.many else latent[0]
    }


def _every_site(
    learner: Learner, held: Values, draws: Values, leading: tuple[int, int], constrained: bool
) -> Values:
    """The program's own sites for each draw, with the deterministic ones and without the path."""
    reading = learner.reading
    fixed = {
        name: np.broadcast_to(held[name], leading + np.shape(held[name]))
        for name in reading.sites - reading.sampled
    }
    drawn = {name: draws[name] for name in reading.sampled}
    return read_draws(reading, Params(fixed | drawn, {}) if constrained else Params(fixed, drawn)).values


@dataclass(frozen=True)
class SVIFit(FitMethod):
    """NumPyro's SVI over the sites and the latent path together.

    Args:
        guide: an autoguide's class, or a `functools.partial` of one, which starts at EM's estimate;
            or any guide of `sum_out_states(model)`.
        optimizer: from optax; by default Adam, with a rate that decays from 0.01.
        steps: of the optimiser.
        draws: from the fitted guide.
    """

    guide: Callable = AutoNormal
    optimizer: Any = None
    steps: int = 5000
    draws: int = 1000

    name = "svi"
    can_resume = False
    lacks = CANNOT_SUM_OUT

    def fit(self, learner: Learner, checkpoint: Checkpoint) -> Fit:
        reading, (run, start) = learner.reading, _begin(learner, checkpoint)
        program, guide = sum_out_states(reading.model), self.guide
        if isinstance(guide, type | partial):
            guide = guide(program, init_loc_fn=infer.init_to_value(values=start))
        optimizer = self.optimizer or optax.adam(optax.cosine_decay_schedule(0.01, self.steps, alpha=0.02))
        fit_key, draw_key = jax.random.split(jax.random.key(learner.seed))
        held = {name: start[name] for name in reading.sites - reading.sampled}
        svi = infer.SVI(program, guide, optimizer, infer.Trace_ELBO())
        first = svi.init(fit_key, reading.y, init_params=held)
        block = compiled(lambda span: svi_block(svi.stable_update, first, self.steps, span, reading.y))
        (state, _), losses = run_loop(block, self.steps)
        params, history = svi.get_params(state), -np.asarray(losses)
        draws = infer.Predictive(guide, params=params, num_samples=self.draws)(draw_key, reading.y)
        draws = {name: array[None] for name, array in draws.items()}
        values = _every_site(learner, params, draws, (1, self.draws), constrained=True)
        converged, gain = judge_svi(history, sum(map(len, reading.sequences)))
        return replace(
            fit_of_draws(learner, run, values, self.name),
            history=history,
            converged=converged,
            diagnostics={"last_gain": gain},
        )


@dataclass(frozen=True)
class NUTSFit(FitMethod):
    """NumPyro's NUTS over the `sample` sites and the latent path together.

    Args:
        draws: kept in each chain.
        warmup: adaptation steps before those.
        chains: run in parallel.
    """

    draws: int = 1000
    warmup: int = 500
    chains: int = 2

    name = "nuts"
    can_resume = False
    lacks = CANNOT_SUM_OUT

    def fit(self, learner: Learner, checkpoint: Checkpoint) -> Fit:
        reading = learner.reading
        require_priors(reading, self.name)
        run, start = _begin(learner, checkpoint)
        held = {name: start[name] for name in reading.sites - reading.sampled}
        program = handlers.substitute(sum_out_states(reading.model), held)

        def block(key: PRNGKeyArray, span: Span) -> Loop:
            kernel = infer.NUTS(partial(program, reading.y), init_strategy=infer.init_to_value(values=start))
            return nuts_block(kernel, key, None, self.warmup, self.draws, span, keep=reading.sampled)

        draws, diverging = run_chains(block, self.warmup + self.draws, learner.seed, self.chains)
        values = _every_site(learner, held, draws, diverging.shape, constrained=False)
        return judged(fit_of_draws(learner, run, values, self.name), reading.sampled, diverging)
