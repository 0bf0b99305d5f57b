"""Switching dynamic models: declared in NumPyro, inferred in milliseconds."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hdm_ppl import methods, models
    from hdm_ppl.diagnostics.compare import Comparison, compare
    from hdm_ppl.diagnostics.plots import plot_states
    from hdm_ppl.inference.learning.fit import fit
    from hdm_ppl.inference.learning.result import Fit
    from hdm_ppl.inference.learning.trajectories import fit_trajectories
    from hdm_ppl.inference.online import OnlineFilter
    from hdm_ppl.inference.posterior import Posterior
    from hdm_ppl.inference.prediction import forecast, impute, log_likelihood
    from hdm_ppl.inference.simulate import simulate
    from hdm_ppl.inference.smooth import smooth
    from hdm_ppl.inference.storage import load
    from hdm_ppl.system.chains import MarkovChain
    from hdm_ppl.system.linear import Gaussian, LinearDynamics, LinearEmission, TargetDynamics
    from hdm_ppl.system.observe import observe, sum_out_states
    from hdm_ppl.system.sequence import Sequence
    from hdm_ppl.system.system import System

# Names are imported on first use, so that the command line starts without JAX.
_HOMES = {
    "Comparison": "diagnostics.compare",
    "Fit": "inference.learning.result",
    "Gaussian": "system.linear",
    "LinearDynamics": "system.linear",
    "LinearEmission": "system.linear",
    "MarkovChain": "system.chains",
    "OnlineFilter": "inference.online",
    "Posterior": "inference.posterior",
    "Sequence": "system.sequence",
    "System": "system.system",
    "TargetDynamics": "system.linear",
    "compare": "diagnostics.compare",
    "fit": "inference.learning.fit",
    "fit_trajectories": "inference.learning.trajectories",
    "forecast": "inference.prediction",
    "impute": "inference.prediction",
    "load": "inference.storage",
    "log_likelihood": "inference.prediction",
    "observe": "system.observe",
    "plot_states": "diagnostics.plots",
    "simulate": "inference.simulate",
    "smooth": "inference.smooth",
    "sum_out_states": "system.observe",
}
__all__ = [*_HOMES, "methods", "models"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'hdm_ppl' has no attribute {name!r}")
    module = importlib.import_module(f"hdm_ppl.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
