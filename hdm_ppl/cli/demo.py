"""`hdm demo`: the whole workflow on simulated vowels."""

from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import Predictive

import hdm_ppl as hdm
from hdm_ppl.system.sequence import Data

_FRAMES = 250
# F1 and F2 in kHz, roughly those of a man's "ee", "ah", "oo" and "a".
_VOWELS = np.array([[0.3, 2.3], [0.7, 1.1], [0.3, 0.9], [0.65, 1.7]])


def vowels(y: Data) -> None:
    """Two resonances glide towards the target of each vowel, and are measured with noise."""
    count = len(_VOWELS)
    rate = numpyro.sample("rate", dist.Beta(8, 2))
    targets = numpyro.sample("targets", dist.Normal(np.array([0.5, 1.5]), 0.5).expand([count, 2]).to_event(2))
    noise = numpyro.sample("noise", dist.LogNormal(np.log(0.1), 1))
    system = hdm.System(
        chain=hdm.MarkovChain(np.full(count, 1 / count), 0.92 * np.eye(count) + 0.08 / count),
        dynamics=hdm.TargetDynamics(rate * np.eye(2), targets, 0.015**2 * np.eye(2)),
        emission=hdm.LinearEmission(np.eye(2), np.zeros(2), noise**2 * np.eye(2)),
        start=hdm.Gaussian(np.array([0.5, 1.5]), 0.3**2 * np.eye(2)),
    )
    hdm.observe("speech", system, y)


def run(out: Path, seed: int) -> None:
    out.mkdir(parents=True, exist_ok=True)
    truth = {"rate": 0.8, "targets": _VOWELS, "noise": 0.07}
    print(f"Simulating {_FRAMES} frames of F1 and F2 for {len(_VOWELS)} vowels.", flush=True)
    simulate = Predictive(numpyro.handlers.substitute(vowels, truth), num_samples=1)
    draws = simulate(jax.random.key(seed), hdm.Sequence.blank(_FRAMES, 2))
    y, states = (hdm.Sequence(draws["speech_observed"][0], channels=("F1", "F2")), draws["speech_states"][0])

    fit = hdm.fit(vowels, y, seed=seed, progress=True)
    for name in ("rate", "noise"):
        print(f"{name}: fitted {fit.params[name]:.3f}, true {truth[name]}")
    print(
        f"targets (kHz): fitted {sorted(fit.params['targets'].round(2).tolist())}, true "
        f"{sorted(_VOWELS.tolist())}",
        flush=True,
    )

    names = np.asarray(states).astype(str)  # names are matched to the fit's own numbering
    comparison = hdm.compare(fit.system, y, states=names, seed=seed, progress=True)
    print(comparison)
    posteriors = {method: found[0] for method, found in comparison.posteriors.items()}
    hdm.plot_states(posteriors, names, "Simulated vowels, and the states that each method infers").savefig(
        picture := out / "demo.png"
    )
    print(f"Wrote {picture}")
