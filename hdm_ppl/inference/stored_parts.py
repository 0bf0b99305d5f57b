"""A system in a saved fit: a group for each part. Code is never stored, only named."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from hdm_ppl.inference.datatree import distinct
from hdm_ppl.system.chains import DurationChain, MarkovChain
from hdm_ppl.system.dynamics import Gaussian, LinearDynamics, TargetDynamics
from hdm_ppl.system.emission import PoissonEmission
from hdm_ppl.system.functions import Function, Perceptron, RadialBasis
from hdm_ppl.system.noisy_emissions import LinearEmission, NonlinearEmission
from hdm_ppl.system.part import Part
from hdm_ppl.system.resonances import Cepstra
from hdm_ppl.system.system import ROLES, System
from hdm_ppl.system.targets import AnticipatingTargets, RandomTargets

_OWN: dict[str, Any] = {
    kind.__name__: kind
    for kinds in (
        (MarkovChain, DurationChain),
        (Gaussian, LinearDynamics, TargetDynamics, RandomTargets, AnticipatingTargets),
        (LinearEmission, NonlinearEmission, PoissonEmission, Function, Perceptron, RadialBasis, Cepstra),
    )
    for kind in kinds
}


def _name(code: Any) -> str:
    return getattr(code, "__name__", type(code).__name__)


def _outside(part: Part) -> Any:
    if type(part) is Function:
        return part.function
    return None if type(part) in _OWN.values() else type(part)


def outside_code(system: System) -> list[Any]:
    """The classes and functions in a system that are not the package's."""
    return [code for part in system.parts().values() if (code := _outside(part))]


def system_groups(system: System) -> dict[str, xr.Dataset]:
    groups = {}
    for name, part in system.parts().items():
        variables = {
            field: (distinct(part.axes_of(field)), np.asarray(value))
            for field, value in part.arrays().items()
        }
        attrs = {"kind": type(part).__name__}
        if options := {field: getattr(part, field) for field in part.static if type(part) is not Function}:
            attrs["options"] = json.dumps(options, default=np.generic.item)
        if code := _outside(part):
            attrs["code"] = _name(code)
        groups[name] = xr.Dataset(variables, attrs=attrs)
    return groups


def read_system(tree: Any, using: Iterable[Any]) -> System:
    supplied = {_name(code): code for code in using}

    def read(name: str) -> Part | None:
        if name not in tree.children:
            return None
        group = tree[name]
        fields = {field: array.values for field, array in group.data_vars.items()}
        if (code := group.attrs.get("code")) and code not in supplied:
            raise ValueError(
                f"its {name} is your own {code!r}, which a file cannot hold; pass it, as in "
                f"load(path, using=[{code}])"
            )
        if group.attrs["kind"] == "Function":
            return Function(supplied[code], fields)
        kind = supplied[code] if code else _OWN[group.attrs["kind"]]
        inner = {
            field: read(child)
            for child in tree.children
            for owner, _, field in [child.rpartition(".")]
            if owner == name
        }
        return kind(
            **dict.fromkeys(kind.optional) | fields | inner | json.loads(group.attrs.get("options", "{}"))
        )

    streams = sum(name.startswith("chain.") for name in tree.children)
    return System(
        *(
            [read(f"{role}.{number}") for number in range(streams)]
            if streams and role != "emission"
            else read(role)
            for role in ROLES
        )
    )
