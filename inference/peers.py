"""The same problems in other packages, each set up for its fastest documented call."""

import contextlib
import io
import sys
import warnings
from collections.abc import Callable

import autograd.scipy.special
import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_smoother
from dynamax.linear_gaussian_ssm.inference import lgssm_smoother, make_lgssm_params
from hmmlearn import _hmmc
from hmmlearn.hmm import GaussianHMM
from statsmodels.tsa.statespace import kalman_smoother

import hdm_ppl as hdm

# ssm 0.0.1 imports this module under its old name.
sys.modules["autograd.scipy.misc"] = autograd.scipy.special
with warnings.catch_warnings(action="ignore"):
    import ssm


def ssm_smoother(system: hdm.System, y: np.ndarray) -> Callable[[], np.ndarray]:
    """25 Laplace-EM iterations with the true parameters; returns state probabilities."""
    model = ssm.SLDS(system.num_channels, system.num_states, system.state_dim, emissions="gaussian")
    model.transitions.log_Ps = np.log(system.chain.transition_probs)
    model.dynamics.As, model.dynamics.bs, model.dynamics.Sigmas = map(
        np.array, system.dynamics.regression(system.num_states)
    )
    matrix, bias, cov = map(np.array, system.emission.regression(1))
    model.emissions.Cs, model.emissions.ds = matrix, bias
    model.emissions.inv_etas = np.log(np.diagonal(cov, axis1=1, axis2=2))

    def run() -> np.ndarray:
        posterior = ssm.variational.SLDSStructuredMeanFieldVariationalPosterior(model, y)
        with contextlib.redirect_stderr(io.StringIO()):
            model.approximate_posterior(y, variational_posterior=posterior, num_iters=25)
        return posterior.mean_discrete_states[0][0]

    return run


def statsmodels_smoother(system: hdm.System, y: np.ndarray) -> Callable[[], np.ndarray]:
    """Asked for the smoothed means and covariances alone; returns the means."""
    size = system.state_dim
    model = kalman_smoother.KalmanSmoother(system.num_channels, size, size)
    model.bind(np.array(y))
    model["transition"], model["state_intercept"], model["state_cov"] = (
        value[0] for value in system.dynamics.regression(1)
    )
    model["design"], model["obs_intercept"], model["obs_cov"] = (
        value[0] for value in system.emission.regression(1)
    )
    model["selection"] = np.eye(size)
    model.initialize_known(np.array(system.start.mean), np.array(system.start.cov))
    wanted = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    return lambda: model.smooth(smoother_output=wanted).smoothed_state.T


def dynamax_smoother(system: hdm.System, y: np.ndarray) -> Callable[[], np.ndarray]:
    """Jitted, in float64, with its data already on the device; returns the means."""
    (A,), (a,), (Q,) = system.dynamics.regression(1)
    (C,), (c,), (R,) = system.emission.regression(1)
    smoother = jax.jit(lgssm_smoother)
    with jax.enable_x64(True):
        params = make_lgssm_params(
            system.start.mean, system.start.cov, A, Q, C, R, dynamics_bias=a, emissions_bias=c
        )
        params, y = jax.device_put((params, y))

    def run() -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(smoother(params, y).smoothed_means)

    return run


def hmmlearn_smoother(system: hdm.System, y: np.ndarray) -> Callable[[], object]:
    """State probabilities, the likelihood and the best path, with its quicker "scaling" pass."""
    model = GaussianHMM(system.num_states, "full", implementation="scaling")
    model.startprob_, model.transmat_ = system.chain.initial_probs, system.chain.transition_probs
    model.means_, model.covars_ = (
        np.array(system.emission.for_states(name, system.num_states)) for name in ("bias", "cov")
    )
    return lambda: (model.score_samples(y), model.decode(y))


def forward_backward(chain: hdm.MarkovChain, tables: np.ndarray) -> dict[str, Callable[[], object]]:
    """State probabilities, transition counts and the likelihood. dynamax is jitted over all the tables."""
    initial, moves = chain.initial_probs, chain.transition_probs

    def one(table: np.ndarray) -> tuple:
        found = hmm_smoother(initial, moves, table)
        return found.smoothed_probs, found.trans_probs, found.marginal_loglik

    smoother = jax.jit(jax.vmap(one) if len(tables) > 1 else one)
    with jax.enable_x64(True):
        on_device = jax.device_put(tables if len(tables) > 1 else tables[0])

    def dynamax() -> object:
        with jax.enable_x64(True):
            return jax.block_until_ready(smoother(on_device))

    def hmmlearn(table: np.ndarray) -> tuple:
        total, forward, scales = _hmmc.forward_scaling(initial, moves, likelihoods := np.exp(table))
        probs = forward * (backward := _hmmc.backward_scaling(initial, moves, likelihoods, scales))
        return (
            probs / probs.sum(1, keepdims=True),
            _hmmc.compute_scaling_xi_sum(forward, moves, backward, likelihoods),
            total,
        )

    return {"dynamax": dynamax, "hmmlearn": lambda: list(map(hmmlearn, tables))}


def ssm_fit(
    ys: list[np.ndarray], num_states: int, state_dim: int, seed: int, **options: object
) -> np.ndarray:
    """Laplace-EM from scratch, by default with its own initialisation; returns every frame's state."""
    np.random.seed(seed)  # noqa: NPY002 (ssm draws from the global generator)
    model = ssm.SLDS(ys[0].shape[1], num_states, state_dim, emissions="gaussian")
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        _, posterior = model.fit([np.array(y) for y in ys], **options)
    return np.concatenate([probs.argmax(1) for probs, *_ in posterior.mean_discrete_states])
