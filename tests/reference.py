"""Slow, plain NumPy answers that share no code with the package."""

import itertools
from types import SimpleNamespace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import hdm_ppl as hdm


def random_cov(rng, size, *batch):
    root = rng.normal(size=(*batch, size, size))
    return 0.3 * root @ root.mT / size + 0.1 * np.eye(size)


def random_model(seed, K=2, n=2, m=3, **changes):
    """Plain arrays, every one with a state axis."""
    rng = np.random.default_rng(seed)
    model = dict(
        pi=rng.dirichlet(np.full(K, 3)),
        P=0.5 * rng.dirichlet(np.ones(K), K) + 0.5 * np.eye(K),
        A=0.5 * np.eye(n) + 0.25 * rng.normal(size=(K, n, n)),
        a=0.5 * rng.normal(size=(K, n)),
        Q=random_cov(rng, n, K),
        C=rng.normal(size=(m, n)) + 0.2 * rng.normal(size=(K, m, n)),
        c=0.3 * rng.normal(size=(K, m)),
        R=random_cov(rng, m, K),
        m0=rng.normal(size=(K, n)),
        P0=random_cov(rng, n, K),
    )
    for name, value in changes.items():
        model[name] = np.broadcast_to(np.asarray(value, float), model[name].shape)
    return SimpleNamespace(**model)


def as_system(model):
    return hdm.System(
        hdm.MarkovChain(model.pi, model.P),
        hdm.LinearDynamics(model.A, model.a, model.Q),
        hdm.LinearEmission(model.C, model.c, model.R),
        hdm.Gaussian(model.m0, model.P0),
    )


def draw(model, frames, seed=0, path=None):
    rng = np.random.default_rng(seed)
    states, xs, ys = [], [], []
    for t in range(frames):
        probs = model.P[states[-1]] if t else model.pi
        k = rng.choice(len(probs), p=probs) if path is None else path[t]
        mean, cov = (model.A[k] @ xs[-1] + model.a[k], model.Q[k]) if t else (model.m0[k], model.P0[k])
        states.append(k)
        xs.append(rng.multivariate_normal(mean, cov))
        ys.append(rng.multivariate_normal(model.C[k] @ xs[-1] + model.c[k], model.R[k]))
    return np.array(ys), np.array(states), np.array(xs)


def log_chain(model, path):
    with np.errstate(divide="ignore"):
        return np.log(model.pi[path[0]]) + np.log(model.P[path[:-1], path[1:]]).sum()


def dense_prior(model, path):
    """The mean and covariance of the whole of x."""
    n, size = model.a.shape[1], len(path) * model.a.shape[1]
    lift = np.eye(size)
    for t, k in list(enumerate(path))[1:]:
        lift[t * n : (t + 1) * n, (t - 1) * n : t * n] = -model.A[k]
    lift = np.linalg.inv(lift)
    mean = lift @ np.concatenate([model.m0[path[0]], *model.a[path[1:]]])
    return mean, lift @ block_diag(model.P0[path[0]], *model.Q[path[1:]]) @ lift.T


def dense_posterior(model, y, path):
    """log p(y | s), and the mean and covariance of the whole of x."""
    mean, cov = dense_prior(model, path)
    seen = ~np.isnan(y.ravel())
    if not seen.any():
        return 0.0, mean.reshape(len(y), -1), cov
    C, R = block_diag(*model.C[path])[seen], block_diag(*model.R[path])[np.ix_(seen, seen)]
    error = y.ravel()[seen] - C @ mean - model.c[path].ravel()[seen]
    S = C @ cov @ C.T + R
    gain = np.linalg.solve(S, C @ cov).T
    log_density = -0.5 * (error @ np.linalg.solve(S, error) + np.linalg.slogdet(2 * np.pi * S)[1])
    return log_density, (mean + gain @ error).reshape(len(y), -1), cov - gain @ C @ cov


def blocks(cov, n, lag=0):
    frames = len(cov) // n
    whole = cov.reshape(frames, n, frames, n)
    return np.array([whole[t, :, t - lag] for t in range(lag, frames)])


def all_paths(K, frames):
    return np.array(list(itertools.product(range(K), repeat=frames)))


def enumerate_posterior(model, y, keep=lambda path: True):
    K, n = model.a.shape
    paths = np.array([p for p in all_paths(K, len(y)) if keep(p) and log_chain(model, p) > -np.inf])
    logs, means, covs = zip(*(dense_posterior(model, y, path) for path in paths), strict=True)
    logs = np.array(logs) + [log_chain(model, path) for path in paths]
    weights = np.exp(logs - logsumexp(logs))
    mean = np.tensordot(weights, means, 1)
    spread = np.array(means) - mean
    covs = np.array([blocks(cov, n) for cov in covs]) + spread[..., None] * spread[..., None, :]
    return SimpleNamespace(
        state_probs=np.tensordot(weights, np.eye(K)[paths], 1),
        path=paths[logs.argmax()],
        mean=mean,
        cov=np.tensordot(weights, covs, 1),
        log_evidence=logsumexp(logs),
    )


def log_joint(model, y, path, x):
    total = log_chain(model, path)
    for t, k in enumerate(path):
        mean, cov = (model.A[k] @ x[t - 1] + model.a[k], model.Q[k]) if t else (model.m0[k], model.P0[k])
        total += multivariate_normal(mean, cov).logpdf(x[t])
        if (seen := ~np.isnan(y[t])).any():
            law = multivariate_normal((model.C[k] @ x[t] + model.c[k])[seen], model.R[k][np.ix_(seen, seen)])
            total += law.logpdf(y[t, seen])
    return total


def path_precision(model, y, path):
    """The Hessian of -log p(s, x, y) in the whole of x."""
    return np.linalg.inv(dense_posterior(model, y, path)[2])


def free_energy(model, y, path, mean, cov):
    """E[log p(s, x, y)] plus the entropy, for one path and a Gaussian over the whole of x."""
    entropy = 0.5 * np.linalg.slogdet(2 * np.pi * np.e * cov)[1]
    return log_joint(model, y, path, mean) - 0.5 * np.sum(path_precision(model, y, path) * cov) + entropy


def kim(model, y):
    """Kim (1994), written out pair by pair."""
    K = len(model.pi)
    filtered, log_evidence = [], 0.0

    def merge(weights, means, covs):
        weights, means = weights / weights.sum(), np.array(means)
        spread = means - weights @ means
        return weights @ means, np.tensordot(weights, np.array(covs) + spread[:, None] * spread[..., None], 1)

    def predict(moments, j):
        return model.A[j] @ moments[0] + model.a[j], model.A[j] @ moments[1] @ model.A[j].T + model.Q[j]

    for t, frame in enumerate(y):
        weights, parts = np.zeros((K, K)), {}
        for i, j in np.ndindex(K, K):
            mean, cov = predict(filtered[-1][1][i], j) if t else (model.m0[j], model.P0[j])
            S, error = (model.C[j] @ cov @ model.C[j].T + model.R[j], frame - model.C[j] @ mean - model.c[j])
            gain = cov @ model.C[j].T @ np.linalg.inv(S)
            parts[i, j] = mean + gain @ error, cov - gain @ S @ gain.T
            prior = filtered[-1][0][i] * model.P[i, j] if t else model.pi[j] / K
            weights[i, j] = prior * multivariate_normal(cov=S).pdf(error)
        log_evidence += np.log(weights.sum())
        moments = [
            merge(weights[:, j], *zip(*(parts[i, j] for i in range(K)), strict=True)) for j in range(K)
        ]
        filtered.append((weights.sum(0) / weights.sum(), moments))
    smoothed = [filtered[-1]]
    for probs, moments in filtered[-2::-1]:
        later_probs, later = smoothed[0]
        weights, parts = probs[:, None] * model.P * later_probs / (probs @ model.P), {}
        for i, j in np.ndindex(K, K):
            mean, cov = predict(moments[i], j)
            gain = moments[i][1] @ model.A[j].T @ np.linalg.inv(cov)
            parts[i, j] = (
                moments[i][0] + gain @ (later[j][0] - mean),
                moments[i][1] + gain @ (later[j][1] - cov) @ gain.T,
            )
        merged = [merge(weights[i], *zip(*(parts[i, j] for j in range(K)), strict=True)) for i in range(K)]
        smoothed.insert(0, (weights.sum(1), merged))
    mean, cov = zip(*(merge(probs, *zip(*moments, strict=True)) for probs, moments in smoothed), strict=True)
    probs = np.array([probs for probs, _ in smoothed])
    return SimpleNamespace(
        state_probs=probs, mean=np.array(mean), cov=np.array(cov), log_evidence=log_evidence
    )


def assert_same(found, expected, tolerance, fields=("state_probs", "mean", "cov", "log_evidence")):
    for field in fields:
        np.testing.assert_allclose(
            getattr(found, field), getattr(expected, field), rtol=0, atol=tolerance, err_msg=field
        )
