"""The saved fit: one netCDF file of numbers and text. docs/saved-fits.md gives the format."""

import json
import math
import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from hdm_ppl.inference.datatree import SMOOTHED_DIMS, distinct
from hdm_ppl.inference.learning.program import Reading
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.options import resolve
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.smooth import METHODS
from hdm_ppl.inference.stored_parts import read_system, system_groups
from hdm_ppl.system.landmarks import Landmarks
from hdm_ppl.system.observe import Program
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

FORMAT, VERSION = "hdm_ppl fit", 3

_KNOWN = "states", "transcript", "inputs", "noise"
_OPTIONAL = "history", "state_means", "state_covs", "targets", "target_cov"
_FIT_FACTS = "converged", "method", "dims", "diagnostics", "channels"
_POSTERIOR_FACTS = "log_evidence", "evidence_kind", "converged", "method", "diagnostics"


def _pack(arrays: dict[str, np.ndarray]) -> xr.Dataset:
    """Arrays of any names and shapes, end to end, with an index in JSON."""
    index = [
        {"name": name, "shape": np.shape(array), "dtype": np.asarray(array).dtype.name}
        for name, array in arrays.items()
    ]
    values = np.concatenate([np.zeros(0), *(np.ravel(array) for array in arrays.values())])
    return xr.Dataset({"values": ("entry", values)}, attrs={"index": json.dumps(index)})


def _unpack(group: Any) -> dict[str, np.ndarray]:
    index = json.loads(group.attrs["index"])
    pieces = np.split(
        group["values"].values, np.cumsum([math.prod(item["shape"]) for item in index], dtype=int)
    )
    return {
        item["name"]: piece.reshape(item["shape"]).astype(item["dtype"])
        for item, piece in zip(index, pieces, strict=False)
    }


def _sequence_groups(posteriors: list[Posterior]) -> dict[str, xr.Dataset]:
    frames = {
        name: (distinct(dims), np.concatenate([getattr(one, name) for one in posteriors]))
        for name, dims in SMOOTHED_DIMS.items()
    }
    frames["y"] = ("time", "channel"), np.concatenate([one.sequence.y for one in posteriors])
    facts = []
    extras: dict[str, Any] = {}
    for number, one in enumerate(posteriors):
        facts.append(
            {name: getattr(one, name) for name in _POSTERIOR_FACTS}
            | {"frames": len(one.sequence), "channels": one.sequence.channels}
            | ({"stream_sizes": one.stream_sizes} if one.stream_sizes else {})
            | (
                {"landmarks": {name: getattr(marks, name) for name in marks.static}}
                if (marks := one.sequence.landmarks)
                else {}
            )
        )
        arrays = {name: getattr(one, name) for name in _OPTIONAL} | {
            name: getattr(one.sequence, name) for name in _KNOWN
        }
        arrays["landmarks"] = marks and marks.frames
        arrays |= {f"draws/{name}": values for name, values in one.draws.items()}
        extras |= {f"{number}/{name}": array for name, array in arrays.items() if array is not None}
    return {"sequences": xr.Dataset(frames, attrs={"facts": json.dumps(facts)}), "extras": _pack(extras)}


def _read_posteriors(tree: Any, system: System) -> list[Posterior]:
    facts = json.loads(tree["sequences"].attrs["facts"])
    extras: list[dict[str, Any]] = [{"draws": {}} for _ in facts]
    for key, array in _unpack(tree["extras"]).items():
        owner, *group, name = key.split("/")
        (extras[int(owner)]["draws"] if group else extras[int(owner)])[name] = array
    ends = np.cumsum([one["frames"] for one in facts])
    frames = {name: np.split(tree["sequences"][name].values, ends) for name in (*SMOOTHED_DIMS, "y")}
    posteriors = []
    for number, (one, extra) in enumerate(zip(facts, extras, strict=True)):
        known: dict[str, Any] = {name: extra.pop(name, None) for name in _KNOWN}
        if "landmarks" in one:
            known["landmarks"] = Landmarks(extra.pop("landmarks"), **one["landmarks"])
        if "stream_sizes" in one:
            extra["stream_sizes"] = tuple(one["stream_sizes"])
        sequence = Sequence(frames["y"][number], channels=one["channels"], **known)
        fields: dict[str, Any] = {name: frames[name][number] for name in SMOOTHED_DIMS} | {
            name: one[name] for name in _POSTERIOR_FACTS
        }
        smoother = resolve(one["method"], METHODS)
        posteriors.append(Posterior(sequence=sequence, system=system, smoother=smoother, **fields, **extra))
    return posteriors


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """The file is either as it was or wholly new, whatever happens."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        with open(draft := Path(folder, path.name), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def save(fit: Fit, path: Path, fingerprint: str = "", state: list[np.ndarray] | None = None) -> None:
    facts = json.dumps({name: getattr(fit, name) for name in _FIT_FACTS})
    attrs = {"format": FORMAT, "format_version": VERSION, "facts": facts, "fingerprint": fingerprint}
    groups = {
        "/": xr.Dataset({"history": ("step", fit.history)}, attrs=attrs),
        "params": _pack(fit.params),
        "draws": _pack(fit.draws),
        "sample_stats": _pack(fit.sample_stats),
    }
    groups["sampler"] = _pack({str(number): array for number, array in enumerate(state or [])})
    groups |= system_groups(fit.system)
    if fit.posteriors:
        groups |= _sequence_groups(fit.posteriors)
    write_atomically(path, xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf"))


def read(path: Path, using: Iterable[Any] = ()) -> tuple[Fit, str, list[np.ndarray]]:
    """The fit, and a checkpoint's fingerprint and sampler state."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist")
    try:
        tree: Any = xr.load_datatree(path, engine="h5netcdf", decode_cf=False)
        if tree.attrs.get("format") != FORMAT:
            raise ValueError("it was not written by Fit.save")
        if (version := tree.attrs["format_version"]) > VERSION:
            raise ValueError(
                f"its format is version {version}, and this release reads up to {VERSION}; upgrade hdm_ppl"
            )
        facts = json.loads(tree.attrs["facts"])
        facts["dims"] = {site: tuple(axes) for site, axes in facts["dims"].items()}
        system = read_system(tree, using)
        posteriors = _read_posteriors(tree, system) if "sequences" in tree.children else []
        names = posteriors[0].sequence.channels if posteriors else facts.get("channels")
        facts["channels"] = tuple(names) if names else None
        fit = Fit(
            system,
            _unpack(tree["params"]),
            posteriors,
            tree["history"].values,
            draws=_unpack(tree["draws"]),
            sample_stats=_unpack(tree["sample_stats"]) if version >= 3 else {},
            **facts,
        )
        return fit, tree.attrs["fingerprint"], list(_unpack(tree["sampler"]).values())
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as a saved fit: {error}") from None


def with_program(fit: Fit, model: Program, as_list: bool = False) -> Fit:
    """A loaded fit with the program that gave it."""
    if not fit.posteriors:
        raise ValueError(
            "the fit holds no data, as it is unfinished or of a Corpus; smooth some sequences with its system"
        )
    with jax.enable_x64(True):
        reading = Reading(model, fit.sequences if as_list or len(fit.sequences) > 1 else fit.sequences[0])
        first = reading.evaluate(reading.start).values
        if any(np.shape(first[name]) != np.shape(fit.params.get(name, [[]])) for name in reading.sites):
            raise ValueError(
                f"the program has the sites {sorted(reading.sites)}, and the fit has other sites or sizes"
            )
        ours, theirs = (jax.tree.leaves(one) for one in (reading.at(fit.params).system, fit.system))
    same = len(ours) == len(theirs) and all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-5, atol=0)
        for a, b in zip(ours, theirs, strict=True)
    )
    if not same:
        raise ValueError(
            "the program makes another system of the fit's values, so it is not the one that was fitted"
        )
    return replace(fit, reading=reading.on(fit.sequences))


def load(path: str | Path, using: Iterable[Any] = (), model: Program | None = None) -> Fit:
    """Read what `Fit.save` wrote. Nothing in the file is run.

    The file holds only the names of your own parts and functions, so list those in `using`. Give
    the program as `model` for all of `diagnose` and `to_arviz`.
    """
    fit = read(Path(path), using)[0]
    return fit if model is None else with_program(fit, model)
