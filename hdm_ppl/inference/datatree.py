"""Results as the DataTree that ArviZ reads."""

import numpy as np
import xarray as xr

from hdm_ppl.inference.posterior import Posterior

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


def _dataset(
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]], channels: tuple[str, ...] | None
) -> xr.Dataset:
    def unclaimed(dim: str) -> str:
        """An axis with a variable's name would replace that variable."""
        return unclaimed(f"{dim}_dim") if dim in variables else dim

    dataset = xr.Dataset(
        {name: (tuple(map(unclaimed, distinct(dims))), values) for name, (dims, values) in variables.items()}
    )
    coords = {dim: np.arange(size) for dim, size in dataset.sizes.items()}
    if channels:
        coords |= {
            dim: np.array(channels) for dim in map(unclaimed, ("channel", "channel_2")) if dim in coords
        }
    return dataset.assign_coords(coords)


def _stack(arrays: list[np.ndarray]) -> np.ndarray:
    """Along a new first axis, padded with NaN, or -1 for states."""
    filler = -1 if arrays[0].dtype.kind == "i" else np.nan
    stacked = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), filler)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return stacked


def as_datatree(
    posteriors: list[Posterior],
    draws: dict[str, np.ndarray],
    dims: dict[str, tuple[str, ...]],
    *,
    method: str,
    converged: bool,
) -> xr.DataTree:
    """`draws` go by chain and draw in the group `posterior`; a point estimate is one draw."""

    def dims_of(name: str) -> tuple[str, ...]:
        return (
            "chain",
            "draw",
            *dims.get(name, [f"{name}_dim_{axis}" for axis in range(draws[name].ndim - 2)]),
        )

    smoothed = SMOOTHED_DIMS | (_TARGET_DIMS if posteriors[0].targets is not None else {})
    groups: dict[str, dict] = {
        "posterior": {name: (dims_of(name), values) for name, values in draws.items()},
        "smoothed": {
            name: (("sequence", *axes), _stack([getattr(posterior, name) for posterior in posteriors]))
            for name, axes in smoothed.items()
        },
        "observed_data": {
            "y": (("sequence", "time", "channel"), _stack([np.asarray(p.sequence.y) for p in posteriors]))
        },
    }
    datasets = {
        name: _dataset(variables, posteriors[0].sequence.channels) for name, variables in groups.items()
    }
    datasets["posterior"].attrs.update(inference_library="hdm_ppl", method=method, converged=int(converged))
    return xr.DataTree.from_dict(datasets)


def posterior_tree(posterior: Posterior) -> xr.DataTree:
    draws = posterior.draws or {
        "states": posterior.path[None, None],
        "latent_path": posterior.mean[None, None],
    }
    tree = as_datatree([posterior], draws, _PATH_DIMS, method=posterior.method, converged=posterior.converged)
    return tree.isel(sequence=0, drop=True)
