"""A small system for each part, and its exact posterior by NumPy that shares no code with the package."""

import itertools
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax

import hdm_ppl as hdm

FRAMES = 6
_rng = np.random.default_rng(0)
INPUTS = _rng.normal(size=(FRAMES, 2))
PI, P = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.2, 0.8]])
A = np.array([[[0.6, 0.2], [-0.1, 0.5]], [[0.4, 0.0], [0.1, 0.7]]])
U = np.array([[1.0, -1.0], [-1.0, 0.5]])
Q = np.array([[[0.2, 0.05], [0.05, 0.1]], [[0.1, 0.0], [0.0, 0.3]]])
C, BIAS = np.array([[1.0, 0.3], [-0.4, 1.0]]), np.array([0.1, -0.2])
R = np.array([[0.3, 0.1], [0.1, 0.4]])
M0, P0 = np.array([0.2, -0.1]), np.array([[1.0, 0.3], [0.3, 0.8]])
SLOPES = 0.4 * _rng.normal(size=(4, 2, 2, 2))

_MIXED = dict(target_cov=np.stack([Q, 2 * Q], 1), target_probs=P, U=np.stack([U, U + 1], 1))
# What each linear case changes in the plain model.
LINEAR = {
    "plain": {},
    "second order": dict(order=2),
    "third order": dict(order=3),
    "lags": dict(lag_matrix=0.5 * SLOPES[0]),
    "random targets": dict(target_cov=2 * Q),
    "mixture targets": _MIXED | dict(frames=4),
    "segmental targets": dict(target_cov=2 * Q, segmental=True),
    "segmental mixture, second order": _MIXED | dict(segmental=True, order=2, frames=4),
    "anticipation": dict(exponent=np.array([1.5, 3.0]), order=2, states=np.array([0, 0, 0, 1, 1, 0])),
    "inputs": dict(to_x=SLOPES[1], to_y=SLOPES[2], to_s=3 * SLOPES[3, 0]),
    "durations": dict(durations=np.array([[0.1, 0.6, 0.3], [0.5, 0.2, 0.3]])),
    "landmarks": dict(landmarks=(np.array([2]), 1, 2.0, 0.0)),
    "soft landmarks": dict(landmarks=(np.array([4]), 0, 3.0, 0.5)),
    "known noise": dict(noise=_rng.uniform(0, 2, (FRAMES, 2))),
    "mixture residual": dict(bias=np.stack([U, -U], 1), bias_probs=P, R=np.stack([R, 3 * R]), frames=4),
    "autoregression": dict(y_lags=np.hstack(SLOPES[0])),
    "transcript, segmental": dict(target_cov=2 * Q, segmental=True, transcript=[1, 0, 1]),
}
_PLAIN = dict(frames=FRAMES, order=1, U=U, bias=BIAS, R=R, segmental=False) | dict.fromkeys(
    [
        "lag_matrix",
        "target_cov",
        "target_probs",
        "exponent",
        "states",
        "to_x",
        "to_y",
        "to_s",
        "durations",
        "landmarks",
        "noise",
        "bias_probs",
        "y_lags",
        "transcript",
    ]
)


def linear_case(name):
    """The case's arrays, its system, and a sequence."""
    m = SimpleNamespace(**_PLAIN | LINEAR[name])
    chain = (
        hdm.MarkovChain(PI, P, m.to_s)
        if m.durations is None
        else hdm.DurationChain(PI, 1 - np.eye(2), m.durations)
    )
    targets = m.U
    if m.target_cov is not None:
        targets = hdm.RandomTargets(m.U, m.target_cov, m.target_probs, m.segmental)
    if m.exponent is not None:
        targets = hdm.AnticipatingTargets(m.U, m.exponent)
    dynamics = hdm.TargetDynamics(A, targets, Q, m.to_x, m.order)
    if m.lag_matrix is not None:
        dynamics = hdm.LinearDynamics(A, m.U, Q, lag_matrix=m.lag_matrix)
    emission = hdm.LinearEmission(C, m.bias, m.R, m.to_y, m.y_lags, bias_probs=m.bias_probs)
    y = np.array([[1.2, -0.8], [0.9, -1.5], [0.1, -0.2], [-0.9, 0.7], [-0.6, 1.1], [0.3, 0.2]])[: m.frames]
    if m.y_lags is None:
        y[3, 0] = np.nan
    known = dict(states=m.states, transcript=m.transcript, inputs=INPUTS[: m.frames], noise=m.noise)
    sequence = hdm.Sequence(y, landmarks=m.landmarks and hdm.Landmarks(*m.landmarks), **known)
    return m, hdm.System(chain, dynamics, emission, hdm.Gaussian(M0, P0)), sequence


def _chain_probability(m, s):
    runs = [(k, len(list(run))) for k, run in itertools.groupby(s)]
    if (m.states is not None and (s != m.states).any()) or m.transcript not in (None, [k for k, _ in runs]):
        return 0
    if m.durations is not None:
        whole = np.prod([m.durations[k, d - 1] if d <= 3 else 0 for k, d in runs[:-1]])
        return PI[s[0]] * whole * m.durations[runs[-1][0], runs[-1][1] - 1 :].sum()
    probability = PI[s[0]]
    for t in range(1, len(s)):
        probability *= softmax(np.log(P[s[t - 1]]) + (0 if m.to_s is None else m.to_s @ INPUTS[t]))[s[t]]
        if m.landmarks and s[t] != s[t - 1]:
            frames, reach, near, elsewhere = m.landmarks
            probability *= near if np.abs(frames - t).min() <= reach else elsewhere
    return probability


def _leaning_target(m, s, t):
    first, end = t, t
    while first and s[first - 1] == s[t]:
        first -= 1
    while end < len(s) and s[end] == s[t]:
        end += 1
    upcoming = s[min(end, len(s) - 1)]
    return m.U[s[t]] + ((t + 1 - first) / (end - first)) ** m.exponent[s[t]] * (m.U[upcoming] - m.U[s[t]])


def _given_choices(m, y, s, picks):
    """Every variable is a matrix that acts on (1, all the standard normal noises)."""
    noises = iter(np.eye(1 + 6 * len(s))[1:].reshape(-1, 2, 1 + 6 * len(s)))

    def variable(mean, cov=None):
        return np.outer(mean, np.eye(1 + 6 * len(s))[0]) + (
            0 if cov is None else np.linalg.cholesky(cov) @ next(noises)
        )

    xs, us, ys, log_prob = [], [], [], 0.0
    for t, (k, pick) in enumerate(zip(s, picks, strict=True)):
        if m.segmental and t and k == s[t - 1]:
            us.append(us[-1])
            log_prob += 0 if m.target_probs is None else np.log(0.5)  # the pick is unused
        elif m.target_probs is not None:
            us.append(variable(m.U[k, pick], m.target_cov[k, pick]))
            log_prob += np.log(m.target_probs[k, pick])
        else:
            target = m.U[k] if m.exponent is None else _leaning_target(m, s, t)
            us.append(variable(target, None if m.target_cov is None else m.target_cov[k]))
        if t:
            one, two, three = (xs[max(t - lag, 0)] for lag in (1, 2, 3))
            a, leak = A[k], np.eye(2) - A[k]
            x = {
                1: a @ one + leak @ us[-1],
                2: 2 * a @ one - a @ a @ two + leak @ leak @ us[-1],
                3: 3 * a @ one - 3 * a @ a @ two + a @ a @ a @ three + leak @ leak @ leak @ us[-1],
            }[m.order]
            x = x if m.lag_matrix is None else a @ one + m.lag_matrix[k] @ two + us[-1]
            xs.append(x + variable(np.zeros(2) if m.to_x is None else m.to_x[k] @ INPUTS[t], Q[k]))
        else:
            xs.append(variable(M0, P0))
        offset = m.bias if m.bias_probs is None else m.bias[k, pick]
        log_prob += 0 if m.bias_probs is None else np.log(m.bias_probs[k, pick])
        offset = offset + (0 if m.to_y is None else m.to_y[k] @ INPUTS[t])
        offset = offset + (0 if m.y_lags is None or t < 2 else m.y_lags @ np.r_[y[t - 1], y[t - 2]])
        ys.append(
            C @ xs[-1]
            + variable(
                offset,
                (R if m.bias_probs is None else m.R[pick]) + (0 if m.noise is None else np.diag(m.noise[t])),
            )
        )
    seen = (~np.isnan(y) & (np.arange(len(y))[:, None] >= (0 if m.y_lags is None else 2))).ravel()
    heard, hidden = np.vstack(ys)[seen], np.vstack(xs + us)
    cov, cross = heard[:, 1:] @ heard[:, 1:].T, hidden[:, 1:] @ heard[:, 1:].T
    mean = hidden[:, 0] + cross @ np.linalg.solve(cov, y.ravel()[seen] - heard[:, 0])
    variance = np.diag(hidden[:, 1:] @ hidden[:, 1:].T - cross @ np.linalg.solve(cov, cross.T))
    return log_prob + stats.multivariate_normal(heard[:, 0], cov).logpdf(y.ravel()[seen]), mean, variance


def enumerate_case(m, y):
    mixed = m.target_probs is not None or m.bias_probs is not None
    terms = []
    for s in map(np.array, itertools.product(range(2), repeat=len(y))):
        if probability := _chain_probability(m, s):
            for picks in itertools.product(range(1 + mixed), repeat=len(y)):
                log_prob, mean, variance = _given_choices(m, y, s, picks)
                terms.append((np.log(probability) + log_prob, np.eye(2)[s], mean, variance + mean**2))
    logs, *values = map(np.array, zip(*terms, strict=True))
    probs, mean, square = (np.tensordot(softmax(logs), value, 1) for value in values)
    (x, u), (x_variance, u_variance) = mean.reshape(2, -1, 2), (square - mean**2).reshape(2, -1, 2)
    return SimpleNamespace(
        log_evidence=logsumexp(logs),
        state_probs=probs,
        mean=x,
        variance=x_variance,
        targets=u,
        target_variance=u_variance,
    )


GRID = np.linspace(-5, 5, 501)
_ONE = np.eye(1)
_SLOPE = np.array([[1.0], [-0.5]])


def bend(x):
    return _SLOPE @ x + np.array([0.1, 0.2]) * x**2


def one_formant(x):
    return hdm.Cepstra(8000, 2)(jnp.append(1500 + 300 * x, 100))


def _formant_cepstra(x):
    orders = np.array([1, 2])
    return 2 / orders * np.exp(-np.pi * orders / 80) * np.cos(2 * np.pi * orders * (1500 + 300 * x) / 8000)


def _gaussian(function):
    return lambda y, x: stats.norm(function(x), 0.4).logpdf(y).sum(-1)


# For a scalar x: the emission, its log density on a column of x, and the chain's weights on x.
SCALAR = {
    "function": (
        hdm.NonlinearEmission(bend, np.zeros(2), 0.16 * np.eye(2)),
        _gaussian(lambda x: x * [1, -0.5] + [0.1, 0.2] * x**2),
        0,
    ),
    "perceptron": (
        hdm.NonlinearEmission(hdm.Perceptron(_SLOPE, BIAS, 4 * C), np.zeros(2), 0.16 * np.eye(2)),
        _gaussian(lambda x: 1 / (1 + np.exp(-x * [1, -0.5] - BIAS)) @ (4 * C.T)),
        0,
    ),
    "radial basis": (
        hdm.NonlinearEmission(
            hdm.RadialBasis([[-3.0], [3.0]], [2.0, 2.5], 4 * C), np.zeros(2), 0.16 * np.eye(2)
        ),
        _gaussian(lambda x: np.exp(-0.5 * ((x - [-3, 3]) / [2, 2.5]) ** 2) @ (4 * C.T)),
        0,
    ),
    "cepstra": (
        hdm.NonlinearEmission(one_formant, np.zeros(2), 0.16 * np.eye(2)),
        _gaussian(_formant_cepstra),
        0,
    ),
    "student": (
        hdm.LinearEmission(_SLOPE, BIAS, 0.5 * R, dof=4.0),
        lambda y, x: stats.multivariate_t(shape=0.5 * R, df=4).logpdf(y - x * [1, -0.5] - BIAS),
        0,
    ),
    "poisson": (
        hdm.PoissonEmission(_SLOPE, [1.0, 0.5]),
        lambda y, x: stats.poisson(np.exp(x * [1, -0.5] + [1, 0.5])).logpmf(y).sum(-1),
        0,
    ),
    "recurrent": (
        hdm.LinearEmission(_SLOPE, np.zeros(2), 0.16 * np.eye(2)),
        _gaussian(lambda x: x * [1, -0.5]),
        -2.5,
    ),
}


def scalar_system(name):
    emission, _, weight = SCALAR[name]
    chain = hdm.MarkovChain(PI, 0.9 * np.eye(2) + 0.05, latent_weights=[[0.0], [weight]] if weight else None)
    return hdm.System(
        chain,
        hdm.TargetDynamics(0.7 * _ONE, [[-1.0], [1.5]], 0.05 * _ONE),
        emission,
        hdm.Gaussian([0.0], 0.5 * _ONE),
    )


def scalar_case(name):
    return scalar_system(name), hdm.simulate(scalar_system(name), 60, seed=1).y


def on_grid(name, y):
    """Forward-backward over the states times a fine grid of x."""
    _, log_density, weight = SCALAR[name]
    spacing, x = GRID[1] - GRID[0], GRID[:, None]
    steps = [stats.norm(0.7 * x + 0.3 * target, 0.05**0.5).pdf(GRID) * spacing for target in (-1, 1.5)]
    picks = [softmax(np.log(row) + x * [0, weight], 1) for row in 0.9 * np.eye(2) + 0.05]
    moves = np.block([[picks[i][:, [j]] * steps[j] for j in range(2)] for i in range(2)])
    likelihoods = np.tile(np.exp([log_density(frame, x) for frame in y]), 2)
    forward, backward, log_evidence = [], [np.ones(len(moves))], 0.0
    for t, likelihood in enumerate(likelihoods):
        joint = likelihood * (
            forward[-1] @ moves if t else np.kron(PI, stats.norm(0, 0.5**0.5).pdf(GRID) * spacing)
        )
        forward.append(joint / joint.sum())
        log_evidence += np.log(joint.sum())
    for likelihood in likelihoods[:0:-1]:
        backward.insert(0, (message := moves @ (likelihood * backward[0])) / message.sum())
    posterior = (np.array(forward) * backward).reshape(len(y), 2, -1)
    posterior /= posterior.sum((1, 2), keepdims=True)
    mean = posterior.sum(1) @ GRID
    return SimpleNamespace(
        log_evidence=log_evidence,
        state_probs=posterior.sum(2),
        mean=mean,
        variance=posterior.sum(1) @ GRID**2 - mean**2,
    )


def stream_case(count=2, states=2, seed=0):
    """Streams with a scalar x each, and the same model written out over its joint states."""
    rng = np.random.default_rng(seed)
    moves = 0.9 * np.eye(states) + 0.1 * rng.dirichlet(np.full(states, 10), (count, states))
    rates, targets = (
        rng.uniform(0.5, 0.8, count),
        rng.permuted(np.tile(np.linspace(-1.5, 1.5, states), (count, 1)), axis=1),
    )
    emission = hdm.LinearEmission(
        np.eye(count + 1, count) + 0.4 * rng.normal(size=(count + 1, count)),
        np.zeros(count + 1),
        0.2 * np.eye(count + 1),
    )
    system = hdm.System(
        [hdm.MarkovChain(np.full(states, 1 / states), one) for one in moves],
        [
            hdm.TargetDynamics(rate * _ONE, own[:, None], 0.02 * _ONE)
            for rate, own in zip(rates, targets, strict=True)
        ],
        emission,
        [hdm.Gaussian([0.0], _ONE)] * count,
    )

    def written_out():
        joint = np.array(list(itertools.product(range(states), repeat=count)))
        transitions = np.prod([moves[i][joint[:, i]][:, joint[:, i]] for i in range(count)], 0)
        return hdm.System(
            hdm.MarkovChain(np.full(len(joint), 1 / len(joint)), transitions),
            hdm.TargetDynamics(block_diag(*rates), targets[np.arange(count), joint], 0.02 * np.eye(count)),
            emission,
            hdm.Gaussian(np.zeros(count), np.eye(count)),
        )

    return system, written_out
