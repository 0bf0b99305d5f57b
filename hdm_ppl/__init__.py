"""Switching dynamic models: declared in NumPyro, inferred in milliseconds."""

from typing import TYPE_CHECKING

from hdm_ppl.lazy import lazy_names

if TYPE_CHECKING:
    from hdm_ppl import methods, models, speech
    from hdm_ppl.diagnostics.calibration import Calibration, calibrate
    from hdm_ppl.diagnostics.compare import compare
    from hdm_ppl.diagnostics.comparison import Comparison
    from hdm_ppl.diagnostics.diagnosis import Diagnosis, diagnose
    from hdm_ppl.diagnostics.plots.chain import plot_transitions
    from hdm_ppl.diagnostics.plots.latent import plot_latent, plot_marginal
    from hdm_ppl.diagnostics.plots.scores import plot_history, plot_innovations
    from hdm_ppl.diagnostics.plots.states import plot_states
    from hdm_ppl.diagnostics.report import report
    from hdm_ppl.diagnostics.selection import Ranking, choose_size, compare_models, cross_validate
    from hdm_ppl.inference.boundaries import refine_boundaries
    from hdm_ppl.inference.forward_backward import forward_backward
    from hdm_ppl.inference.learning.fit import fit
    from hdm_ppl.inference.learning.result import Fit
    from hdm_ppl.inference.learning.trajectories import fit_trajectories
    from hdm_ppl.inference.one_step import one_step_ahead
    from hdm_ppl.inference.online import OnlineFilter
    from hdm_ppl.inference.posterior import Posterior
    from hdm_ppl.inference.prediction import forecast, impute, log_likelihood
    from hdm_ppl.inference.simulate import simulate
    from hdm_ppl.inference.smooth import smooth
    from hdm_ppl.inference.storage import load
    from hdm_ppl.io.corpus import Corpus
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
    "Calibration": "diagnostics.calibration",
    "Cepstra": "system.resonances",
    "Comparison": "diagnostics.comparison",
    "Corpus": "io.corpus",
    "Diagnosis": "diagnostics.diagnosis",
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
    "Ranking": "diagnostics.selection",
    "Sequence": "system.sequence",
    "System": "system.system",
    "TargetDynamics": "system.dynamics",
    "calibrate": "diagnostics.calibration",
    "choose_size": "diagnostics.selection",
    "compare": "diagnostics.compare",
    "compare_models": "diagnostics.selection",
    "cross_validate": "diagnostics.selection",
    "diagnose": "diagnostics.diagnosis",
    "fit": "inference.learning.fit",
    "fit_trajectories": "inference.learning.trajectories",
    "forecast": "inference.prediction",
    "forward_backward": "inference.forward_backward",
    "impute": "inference.prediction",
    "load": "inference.storage",
    "log_likelihood": "inference.prediction",
    "observe": "system.observe",
    "one_step_ahead": "inference.one_step",
    "plot_history": "diagnostics.plots.scores",
    "plot_innovations": "diagnostics.plots.scores",
    "plot_latent": "diagnostics.plots.latent",
    "plot_marginal": "diagnostics.plots.latent",
    "plot_states": "diagnostics.plots.states",
    "plot_transitions": "diagnostics.plots.chain",
    "refine_boundaries": "inference.boundaries",
    "report": "diagnostics.report",
    "simulate": "inference.simulate",
    "smooth": "inference.smooth",
    "sum_out_states": "system.observe",
    "track": "speech.tracker",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES, ("methods", "models", "speech"))
