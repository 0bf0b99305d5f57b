import dataclasses
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import reference as ref
import xarray as xr
from numpy.testing import assert_allclose, assert_equal

import hdm_ppl as hdm
from hdm_ppl.inference import storage
from hdm_ppl.inference.learning import checkpoint
from hdm_ppl.methods import VEM, AutoFit, GibbsFit

MODEL = ref.random_model(1)
Y = ref.draw(MODEL, 60)[0]


def program(y):
    a = numpyro.sample("scope/ʃ", dist.Normal().expand([2, 2]).to_event(2))
    hdm.observe("it", ref.as_system(SimpleNamespace(**vars(MODEL) | {"a": a})), y)


def contents(thing):
    if dataclasses.is_dataclass(thing):
        return type(thing).__name__, contents(
            {one.name: getattr(thing, one.name) for one in dataclasses.fields(thing) if one.name != "reading"}
        )
    if isinstance(thing, dict):
        return {key: contents(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [contents(value) for value in thing]
    return (thing.dtype.name, thing.shape, thing) if isinstance(thing, np.ndarray) else thing


@pytest.fixture(scope="module")
def fit():
    ys = [
        hdm.Sequence(Y, channels=["=a", "b", "ü"]),
        hdm.Sequence(Y[:9], transcript=[0, 1]),
        hdm.Sequence(Y[:3] * [1, np.nan, 1], states=[0, -1, 1]),
    ]
    return hdm.fit(program, ys, VEM(smoother="mixture", search=False))


def test_everything_survives_saving(fit, tmp_path):
    fit = dataclasses.replace(
        fit,
        posteriors=[*fit.posteriors, hdm.smooth(fit.system, Y[:5], "gibbs")],
        draws={"x": np.ones((2, 3))},
        sample_stats={"diverging": np.eye(2, 3, dtype=bool)},
    )
    fit.save(tmp_path / "fit.nc")
    assert_equal(contents(hdm.load(tmp_path / "fit.nc")), contents(fit))


def test_a_file_of_format_1_opens():
    old = hdm.load(Path(__file__).with_name("fit-format-1.nc"))
    assert_equal(old.system.emission.matrix, MODEL.C)
    assert_equal(old.params["scope/ʃ"], old.system.dynamics.bias)
    assert_allclose(old.posteriors[0].sequence.y, Y[:8])
    assert_allclose(old.posteriors[0].log_evidence, hdm.smooth(old.system, Y[:8]).log_evidence)


def test_a_file_of_format_2_opens():
    old = hdm.load(Path(__file__).with_name("fit-format-2.nc"), using=[np.cos, jax.numpy.tanh])
    (found,), dynamics = old.posteriors, old.system.dynamics
    assert (dynamics[0].order, dynamics[1].targets.segmental, found.stream_sizes) == (2, True, (2, 1))
    assert (found.sequence.landmarks.reach, found.sequence.inputs.shape, found.sequence.noise.shape) == (
        1,
        (8, 1),
        (8, 2),
    )
    assert_allclose(found.targets, hdm.smooth(old.system, found.sequence).targets, atol=1e-4)


def test_a_file_of_format_3_opens():
    old = hdm.load(Path(__file__).with_name("fit-format-3.nc"))
    assert old.system.state_names == ("up", "down")
    assert old.sample_stats["diverging"].shape == old.draws["shift"].shape == (2, 5)


def test_a_loaded_fit_takes_back_its_own_program_alone(fit, tmp_path):
    def other(y):
        a = numpyro.sample("scope/ʃ", dist.Normal().expand([2, 2]).to_event(2))
        hdm.observe("it", ref.as_system(SimpleNamespace(**vars(MODEL) | {"a": 2 * a})), y)

    fit.save(path := tmp_path / "fit.nc")
    assert hdm.load(path, model=program).reading.sampled == {"scope/ʃ"}
    with pytest.raises(ValueError, match="not the one that was fitted"):
        hdm.load(path, model=other)
    assert_equal(pickle.loads(pickle.dumps(fit)).params, fit.params)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_last_good_file(failure, fit, tmp_path, monkeypatch):
    fit.save(path := tmp_path / "fit.nc")
    before = path.read_bytes()

    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        dataclasses.replace(fit, converged=False).save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_other_files_are_refused(fit, tmp_path, monkeypatch):
    fit.save(path := tmp_path / "fit.nc")
    for content in (
        b"",
        path.read_bytes()[:3000],
        pickle.dumps({}),
        xr.Dataset().to_netcdf(engine="h5netcdf"),
    ):
        (other := tmp_path / "other.nc").write_bytes(content)
        with pytest.raises(ValueError, match="cannot be read as a saved fit"):
            hdm.load(other)
    monkeypatch.setattr(storage, "VERSION", 0)
    with pytest.raises(ValueError, match="upgrade hdm_ppl"):
        hdm.load(path)


def interrupt_after(monkeypatch, is_time):
    save = storage.save

    def save_then_stop(fit, path, fingerprint, state):
        save(fit, path, fingerprint, state)
        if is_time(fit, state):
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(storage, "save", save_then_stop)


def test_em_resumes_and_refuses_another_fits_checkpoint(tmp_path, monkeypatch):
    path, method = tmp_path / "run.nc", AutoFit(search=False, tolerance=1e-9)
    with monkeypatch.context() as patch:
        interrupt_after(patch, lambda fit, state: len(fit.history) == 3)
        with pytest.raises(KeyboardInterrupt):
            hdm.fit(program, Y, method, checkpoint=path)
    assert not hdm.load(path).converged
    with pytest.raises(ValueError, match="not a checkpoint of this"):
        hdm.fit(program, Y + 1, method, checkpoint=path)
    resumed, whole = hdm.fit(program, Y, method, checkpoint=path), hdm.fit(program, Y, method)
    assert_allclose(resumed.history[:3], whole.history[:3])
    assert_allclose(resumed.params["scope/ʃ"], whole.params["scope/ʃ"], atol=0.01)
    assert hdm.load(path).converged


def test_gibbs_resumes_with_the_same_draws(tmp_path, monkeypatch):
    path, method = tmp_path / "run.nc", GibbsFit(draws=70, warmup=60, chains=2, thin=1)
    with monkeypatch.context() as patch:
        interrupt_after(patch, lambda fit, state: len(state))
        with pytest.raises(KeyboardInterrupt):
            hdm.fit(program, Y, method, checkpoint=path)
    resumed, whole = hdm.fit(program, Y, method, checkpoint=path), hdm.fit(program, Y, method)
    jax.tree.map(assert_allclose, resumed.draws, whole.draws)
