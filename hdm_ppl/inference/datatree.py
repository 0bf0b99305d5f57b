"""Results as the DataTree that ArviZ reads."""

from typing import Any

import jax
import numpy as np
import xarray as xr

from hdm_ppl.inference.learning.program import Reading
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.one_step import log_likelihoods
from hdm_ppl.inference.posterior import DrawKind, Posterior
from hdm_ppl.inference.replicas import affordable, frames_given, keys_of, prior_paths, replicate, stacked
from hdm_ppl.system.checks import as_names
from hdm_ppl.system.system import System

type Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]

_PATH_DRAWS, _PREDICTIVE_DRAWS, _LIKELIHOOD_DRAWS = 400, 100, 400
_DRAWN, _DATA = ("chain", "draw"), ("sequence", "time", "channel")
_PATH_DIMS = {"states": ("time",), "latent_path": ("time", "latent")}
SMOOTHED_DIMS = {
    "state_probs": ("time", "state"),
    "path": ("time",),
    "mean": ("time", "latent"),
    "cov": ("time", "latent", "latent"),
}
_TARGET_DIMS = {"targets": ("time", "target"), "target_cov": ("time", "target", "target")}


def distinct(dims: tuple[str, ...]) -> tuple[str, ...]:
    """A square matrix's second axis needs a name of its own."""
    return tuple(f"{dim}_2" if dim in dims[:place] else dim for place, dim in enumerate(dims))


def _dataset(variables: Variables, names: dict[str, Any]) -> xr.Dataset:
    """An axis with a variable's name would replace that variable. Streams give one name to several sizes."""
    sizes: dict[str, int] = {}
    coords: dict[str, np.ndarray] = {}

    def axis(dim: str, size: int) -> str:
        labels = names.get(dim.removesuffix("_2"))
        while dim in variables or sizes.setdefault(dim, size) != size:
            dim += "_dim" if dim in variables else f"_of_{size}"
        coords[dim] = np.array(labels) if labels is not None and len(set(labels)) == size else np.arange(size)
        return dim

    arrays = {
        name: (tuple(map(axis, distinct(dims), values.shape)), values)
        for name, (dims, values) in variables.items()
    }
    return xr.Dataset(arrays, coords)


def _stack(arrays: list[np.ndarray]) -> np.ndarray:
    """Along a new first axis, padded with NaN, or -1 for states."""
    filler = -1 if arrays[0].dtype.kind == "i" else np.nan
    stacked = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), filler)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return stacked


def _by_draw(draws: dict[str, np.ndarray], dims: dict[str, tuple[str, ...]]) -> Variables:
    return {
        name: ((*_DRAWN, *dims.get(name, [f"{name}_dim_{axis}" for axis in range(values.ndim - 2)])), values)
        for name, values in draws.items()
    }


def _simulated(sequences: list[Any], chains: int = 1) -> Variables:
    """From each sequence's draws, with the chains end to end."""
    y = np.moveaxis(_stack([np.swapaxes(one, 0, 1) for one in sequences]), 2, 0)
    return {"y": ((*_DRAWN, *_DATA), y.reshape(chains, -1, *y.shape[1:]))}


def _tree(
    result: Fit | Posterior, kind: DrawKind, groups: dict[str, Variables], state_names: Any
) -> xr.DataTree:
    posteriors = result.posteriors if isinstance(result, Fit) else [result]
    smoothed = SMOOTHED_DIMS | (_TARGET_DIMS if posteriors[0].targets is not None else {})
    groups["smoothed"] = {
        name: (("sequence", *axes), _stack([getattr(one, name) for one in posteriors]))
        for name, axes in smoothed.items()
    }
    groups["observed_data"] = {"y": (_DATA, _stack([np.asarray(one.sequence.y) for one in posteriors]))}
    names = {
        "channel": posteriors[0].sequence.channels,
        "state": as_names("state_names", state_names, result.system.num_states) or result.system.state_names,
    }
    datasets = {
        name: _dataset(variables, names)
        for name, variables in groups.items()
        if variables or name == "posterior"
    }
    datasets["posterior"].attrs.update(
        inference_library="hdm_ppl", method=result.method, converged=int(result.converged), draw_kind=kind
    )
    return xr.DataTree.from_dict(datasets)


def _thinned(draws: dict[str, np.ndarray], most: int) -> tuple[dict[str, np.ndarray], int]:
    """Evenly spaced draws with the chains end to end, and the number of chains."""
    chains, count = next(iter(draws.values())).shape[:2]
    kept = np.linspace(0, count - 1, min(count, max(1, most // chains))).round().astype(int)
    return {name: np.concatenate(values[:, kept]) for name, values in draws.items()}, chains


def posterior_tree(posterior: Posterior, predictive: bool, state_names: Any, seed: int) -> xr.DataTree:
    sequence, system = posterior.sequence, posterior.system

    def variables(draws: dict[str, np.ndarray]) -> Variables:
        return _by_draw({name: values for name, values in draws.items() if values.size}, _PATH_DIMS)

    draws = posterior.draw(affordable(_PATH_DRAWS, posterior.mean.size + len(sequence)), seed)
    groups = {"posterior": variables(draws)}
    if predictive:
        some, chains = _thinned(draws, affordable(_PREDICTIVE_DRAWS, sequence.y.size))
        systems, keys = [system] * len(some["states"]), keys_of(seed, 1, len(some["states"]))
        prior = prior_paths(systems, sequence, keys)
        groups |= {
            "posterior_predictive": _simulated([frames_given(systems, sequence, **some, keys=keys)], chains),
            "prior": variables({name: values[None] for name, values in prior.items()}),
            "prior_predictive": _simulated([frames_given(systems, sequence, **prior, keys=keys)]),
        }
    approximate = posterior.smoother.draw_kind == "exact" and posterior.evidence_kind != "exact"
    kind = "variational" if approximate else posterior.smoother.draw_kind
    return _tree(posterior, kind, groups, state_names).isel(sequence=0, drop=True)


def systems_of(reading: Reading, draws: dict[str, np.ndarray], most: int) -> tuple[list[System], int]:
    """Of some of the draws, and the number of chains."""
    some, chains = _thinned(draws, most)
    rows = zip(*some.values(), strict=True)
    with jax.enable_x64(True):
        return [reading.at(dict(zip(some, row, strict=True))).system for row in rows], chains


def _prior_groups(fit: Fit, reading: Reading, count: int, seed: int) -> dict[str, Variables]:
    held = {name: fit.params[name] for name in reading.sites}
    try:
        with jax.enable_x64(True):
            draw = reading.compile(Reading.draw_prior)
            found = [reading.at(draw(held, key)) for key in keys_of(seed, 2, _PATH_DRAWS)]
    except NotImplementedError:  # an improper prior
        return {}
    draws = {name: values[None] for name, values in stacked([one.values for one in found]).items()}
    simulated = replicate([one.system for one in found[:count]], fit.sequences, seed + 1)
    return {"prior": _by_draw(draws, fit.dims), "prior_predictive": _simulated(simulated)}


def fit_tree(fit: Fit, predictive: bool, state_names: Any, seed: int) -> xr.DataTree:
    """A point estimate is one draw."""
    if not fit.posteriors:
        raise ValueError(
            "the fit holds no data, as it is unfinished or of a Corpus; smooth some sequences with its system"
        )
    draws, reading = fit.draws or {name: value[None, None] for name, value in fit.params.items()}, fit.reading
    groups = {"posterior": _by_draw(draws, fit.dims), "sample_stats": _by_draw(fit.sample_stats, {})}
    if predictive:
        size = len(fit.sequences) * max(one.y.size for one in fit.sequences)
        count = affordable(_PREDICTIVE_DRAWS, size)
        systems, chains = (
            systems_of(reading, draws, count) if reading and fit.draws else ([fit.system] * count, 1)
        )
        groups["posterior_predictive"] = _simulated(replicate(systems, fit.sequences, seed), chains)
        if reading and reading.sampled:
            groups |= _prior_groups(fit, reading, count, seed)
        # Frames are not exchangeable, so only whole sequences can be left out.
        if reading and fit.draws and len(fit.sequences) > 1:
            values = log_likelihoods(systems_of(reading, draws, _LIKELIHOOD_DRAWS)[0], fit.sequences)
            groups["log_likelihood"] = {
                "y": ((*_DRAWN, "sequence"), values.reshape(chains, -1, len(fit.sequences)))
            }
    return _tree(fit, fit.draw_kind, groups, state_names)
