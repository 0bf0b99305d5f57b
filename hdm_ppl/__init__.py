"""Switching dynamic models: declared in NumPyro, inferred in milliseconds."""

from typing import TYPE_CHECKING

from hdm_ppl.lazy import lazy_names

if TYPE_CHECKING:
    from hdm_ppl import methods, models, speech
    from hdm_ppl.diagnostics.compare import Comparison, compare
    from hdm_ppl.diagnostics.plots import plot_states
    from hdm_ppl.inference.boundaries import refine_boundaries
    from hdm_ppl.inference.learning.fit import fit
    from hdm_ppl.inference.learning.result import Fit
    from hdm_ppl.inference.learning.trajectories import fit_trajectories
    from hdm_ppl.inference.online import OnlineFilter
    from hdm_ppl.inference.posterior import Posterior
    from hdm_ppl.inference.prediction import forecast, impute, log_likelihood
    from hdm_ppl.inference.simulate import simulate
    from hdm_ppl.inference.smooth import smooth
    from hdm_ppl.inference.storage import load
    from hdm_ppl.speech.tracker import track
    from hdm_ppl.system.chains import DurationChain, MarkovChain
    from hdm_ppl.system.dynamics import Gaussian, LinearDynamics, TargetDynamics
    from hdm_ppl.system.emission import Emission, PoissonEmission
    from hdm_ppl.system.functions import Function, Perceptron, RadialBasis
    from hdm_ppl.system.landmarks import Landmarks
    from hdm_ppl.system.noisy_emissions import LinearEmission, NonlinearEmission
    from hdm_ppl.system.observe import observe, sum_out_states
    from hdm_ppl.system.resonances import Cepstra
    from hdm_ppl.system.sequence import Sequence
    from hdm_ppl.system.system import System
    from hdm_ppl.system.targets import AnticipatingTargets, RandomTargets

_HOMES = {
    "AnticipatingTargets": "system.targets",
    "Cepstra": "system.resonances",
    "Comparison": "diagnostics.compare",
    "DurationChain": "system.chains",
    "Emission": "system.emission",
    "Fit": "inference.learning.result",
    "Function": "system.functions",
    "Gaussian": "system.dynamics",
    "Landmarks": "system.landmarks",
    "LinearDynamics": "system.dynamics",
    "LinearEmission": "system.noisy_emissions",
    "MarkovChain": "system.chains",
    "NonlinearEmission": "system.noisy_emissions",
    "OnlineFilter": "inference.online",
    "Perceptron": "system.functions",
    "PoissonEmission": "system.emission",
    "Posterior": "inference.posterior",
    "RadialBasis": "system.functions",
    "RandomTargets": "system.targets",
    "Sequence": "system.sequence",
    "System": "system.system",
    "TargetDynamics": "system.dynamics",
    "compare": "diagnostics.compare",
    "fit": "inference.learning.fit",
    "fit_trajectories": "inference.learning.trajectories",
    "forecast": "inference.prediction",
    "impute": "inference.prediction",
    "load": "inference.storage",
    "log_likelihood": "inference.prediction",
    "observe": "system.observe",
    "plot_states": "diagnostics.plots",
    "refine_boundaries": "inference.boundaries",
    "simulate": "inference.simulate",
    "smooth": "inference.smooth",
    "sum_out_states": "system.observe",
    "track": "speech.tracker",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES, ("methods", "models", "speech"))
