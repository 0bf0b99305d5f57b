import numpy as np
import pytest
import reference as ref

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
        return hdm.compare(subject, Y, ["auto"], states).table["accuracy"].item()

    assert accuracy(SYSTEM, 1 - STATES) < 0.1
    assert accuracy(SYSTEM, np.array(["b", "a"])[STATES]) > 0.9
    assert accuracy(hdm.models.slds(2, 2), STATES) == accuracy(hdm.models.slds(2, 2), 1 - STATES) > 0.8


def test_mistakes_are_refused_before_any_work(no_compiling):
    with pytest.raises(ValueError, match="unknown method 'nut'"):
        hdm.compare(hdm.models.slds(2, 2), Y, ["auto", "nut"])
    with pytest.raises(ValueError, match=r"states has lengths \[99\]"):
        hdm.compare(SYSTEM, Y, ["auto"], STATES[1:])
