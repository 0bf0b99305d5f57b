import numpy as np
import pytest
import reference as ref
from scipy.stats import norm

import hdm_ppl as hdm
from hdm_ppl.methods import Mixture

MODEL = ref.random_model(3, P=[[0.95, 0.05], [0.05, 0.95]], a=[[1, 1], [-1, -1]], c=0)
SYSTEM = ref.as_system(MODEL)
Y, STATES, _ = ref.draw(MODEL, 100)


def test_the_table_reports_what_smooth_gives():
    table = hdm.compare(SYSTEM, [Y, Y[:30]], ["auto", "structured", "exact"], [STATES, STATES[:30]]).table
    assert list(table.index) == ["auto", "structured", "exact"]
    for method in ("auto", "structured"):
        found = hdm.smooth(SYSTEM, [Y, Y[:30]], method)
        right = np.concatenate([found[0].path == STATES, found[1].path == STATES[:30]])
        assert table.loc[method, "accuracy"] == pytest.approx(right.mean())
        assert table.loc[method, "log_evidence"] == pytest.approx(sum(one.log_evidence for one in found))
    assert "enumerate" in table.loc["exact", "error"]


def test_compiling_is_counted_once_and_options_tell_rows_apart():
    methods = [Mixture(max_iterations=17), Mixture(max_iterations=18)]
    cold, warm = (hdm.compare(SYSTEM, Y, methods).table for _ in range(2))
    assert cold.index.is_unique
    assert (cold["compile_seconds"] > 0).all()
    assert (warm["compile_seconds"] == 0).all()
    assert "accuracy" not in cold


def test_labels_are_matched_for_a_program_and_for_names_but_not_for_a_system():
    def accuracy(subject, states):
        return hdm.compare(subject, Y, ["auto"], states, reference=None).table["accuracy"].item()

    assert accuracy(SYSTEM, 1 - STATES) < 0.1
    assert accuracy(SYSTEM, np.array(["b", "a"])[STATES]) > 0.9
    assert accuracy(hdm.models.slds(2, 2), STATES) == accuracy(hdm.models.slds(2, 2), 1 - STATES) > 0.8


def test_distances_are_from_the_reference():
    short = Y[:8]
    exact, found = ref.enumerate_posterior(MODEL, short), hdm.compare(SYSTEM, short, ["exact", "mixture"])
    (mixture,), row = found.posteriors["mixture"], found.table.loc["mixture"]
    sd, own_sd = (np.diagonal(cov, 0, 1, 2) ** 0.5 for cov in (exact.cov, mixture.cov))
    truth = norm(exact.mean, sd)
    assert found.reference == "exact"
    assert row["distance"] == pytest.approx(np.abs(mixture.state_probs - exact.state_probs)[:, 0].mean())
    assert row["mean_distance"] == pytest.approx(np.sqrt(np.mean(((mixture.mean - exact.mean) / sd) ** 2)))
    inside = truth.cdf(mixture.mean + 1.64485 * own_sd) - truth.cdf(mixture.mean - 1.64485 * own_sd)
    assert row["coverage"] == pytest.approx(inside.mean(), abs=1e-5)
    assert found.table.loc["exact", ["distance", "calibration_error", "coverage"]].tolist() == pytest.approx(
        [0, 0, 0.9]
    )


def test_a_method_that_fails_or_runs_too_long_is_a_row(monkeypatch):
    monkeypatch.setattr(Mixture, "smooth", lambda *_: 1 / 0)
    endless = hdm.methods.Gibbs(warmup=10**9)
    found = hdm.compare(SYSTEM, Y, ["auto", "mixture", endless], budget=0.3, reference="ep")
    assert found.table["error"].fillna("").tolist() == [
        "",
        "division by zero",
        "it ran out of its budget of 0.3 s",
    ]
    assert found.table["converged"].tolist() == [True, False, False]
    assert "gibbs failed: it ran out" in repr(found)
    assert [text.get_text() for text in found.plot().legends[0].texts] == [
        "auto",
        "mixture (failed)",
        "gibbs (failed)",
    ]


def test_mistakes_are_refused_before_any_work(no_compiling):
    with pytest.raises(ValueError, match="unknown method 'nut'"):
        hdm.compare(hdm.models.slds(2, 2), Y, ["auto", "nut"])
    with pytest.raises(ValueError, match=r"states has lengths \[99\]"):
        hdm.compare(SYSTEM, Y, ["auto"], STATES[1:])
