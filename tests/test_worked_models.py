"""Each script in models/ recovers what it simulated, converts to ArviZ, and survives saving."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import hdm_ppl as hdm

FOLDER = Path(__file__).parents[1] / "models"
# The largest error allowed in each site: about three standard errors.
TOLERANCES = {
    "anticipation": {"rate": 0.05, "targets": 0.15, "exponent": 0.5},
    "articulators": {"raw": 0.06, "targets": 0.2},
    "counts": {"tuning": 0.1, "log_rates": 0.15},
    "damped": {"rate": 0.02, "targets": 0.1},
    "durations": {"targets": 0.1, "mean_stay": 1},
    "hamilton": {"means": 0.25, "stay": 0.1, "slopes": 0.12, "variance": 0.12},
    "perceptron": {},  # its weights are not identified; its function is checked below
    "recurrent": {"thermostat": 0.7, "demand": 0.5, "warming": 0.03, "glare": 0.03},
    "resonances": {"formants": 35, "tilt": 0.03},
    "robust": {"dof": 0.9, "scale": 0.04},
    "segmental": {"rate": 0.05, "targets": 0.45, "spread": 0.2},
    "streams": {"rates": 0.05, "targets": 0.15},
    "two_places": {"targets": 0.1, "weights": 0.08},
    "walk": {"rate": 0.03, "targets": 0.15},
    "yes_or_no": {"thresholds": 0.4},
}
# How many leading axes of a site number states or components, in an order that a fit is free to choose.
FREE_AXES = {"targets": 1, "mean_stay": 1, "formants": 1, "tilt": 1, "weights": 2}


def script(name):
    return runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")


def in_order(name, value):
    value = np.asarray(value, float)
    if name not in FREE_AXES:
        return value
    rows = value.reshape(-1, value.shape[-1]) if value.ndim > FREE_AXES[name] else value.reshape(-1, 1)
    return (
        rows[np.lexsort(np.round(rows).T)]
        if rows.shape[1] > 1 and np.abs(rows).max() < 10
        else np.sort(rows, 0)
    )


def test_every_script_is_listed():
    assert sorted(path.stem for path in FOLDER.glob("*.py")) == list(TOLERANCES)


@pytest.mark.slow
@pytest.mark.parametrize("name", TOLERANCES)
def test_a_sound_fit_has_no_findings_and_a_whole_tree(name):
    fit = script(name)["fit"]
    assert [one.check for one in hdm.diagnose(fit)] == []
    for tree in (fit.to_arviz(), fit.posteriors[0].to_arviz()):
        assert np.isfinite(tree["posterior_predictive"]["y"]).any()


@pytest.mark.parametrize("name", TOLERANCES)
def test_recovery_arviz_and_saving(name, tmp_path):
    names = script(name)
    fit = names["fit"]
    assert fit.converged
    for site, tolerance in TOLERANCES[name].items():
        assert_allclose(
            in_order(site, fit.params[site]), in_order(site, names["TRUTH"][site]), atol=tolerance
        )
    assert set(fit.to_arviz(predictive=False)["posterior"].data_vars) == set(fit.params)
    fit.save(tmp_path / "fit.nc")
    again = hdm.load(tmp_path / "fit.nc", using=filter(callable, names.values()))
    assert jax.tree.structure(again.system) == jax.tree.structure(fit.system)
    for old, new in (
        (fit.system, again.system),
        *((a.sequence, b.sequence) for a, b in zip(fit.posteriors, again.posteriors, strict=True)),
    ):
        assert_equal(jax.tree.leaves(new), jax.tree.leaves(old))
    for field in ("targets", "target_cov", "stream_sizes", "mean", "evidence_kind"):
        assert_equal(getattr(again.posteriors[0], field), getattr(fit.posteriors[0], field))
    if name == "anticipation":
        wrong = {key: (names[key].states != names["states"]).sum() for key in ("rough", "refined")}
        assert wrong["refined"] < wrong["rough"] / 3
    if name == "perceptron":
        truth = hdm.Perceptron(*names["TRUTH"].values())
        grid = np.linspace(-1, 1.5, 11)[:, None]
        assert_allclose(jax.vmap(fit.system.emission.function)(grid), jax.vmap(truth)(grid), atol=0.25)
    if name == "segmental":
        assert "targets" in fit.to_arviz(predictive=False)["smoothed"]
    if name == "yes_or_no":
        with pytest.raises(ValueError, match=r"using=\[BernoulliEmission\]"):
            hdm.load(tmp_path / "fit.nc")
