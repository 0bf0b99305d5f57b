"""Pictures, the report, and how results print."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_cli import ROOT, succeeds
from walks import data, system

import hdm_ppl as hdm

MARKUP = "<script>alert(1)</script>$\\x$"


def test_the_marginal_is_lees_mixture():
    posterior = hdm.smooth(system(), data(), "mixture")
    x, density = hdm.plot_marginal(posterior, frame=7, dim=1).axes[1].lines[0].get_data()
    mean = np.trapezoid(x * density, x)
    assert_allclose([np.trapezoid(density, x), mean], [1, posterior.mean[7, 1]], atol=2e-3)
    assert_allclose(np.trapezoid((x - mean) ** 2 * density, x), posterior.cov[7, 1, 1], rtol=0.03)
    assert_allclose(hdm.plot_history(posterior).axes[0].lines[0].get_ydata(), posterior.history)
    with pytest.raises(ValueError, match="250 frames of 2 entries"):
        hdm.plot_marginal(posterior, frame=250)


def test_names_stay_text_in_the_report_and_in_notebooks(tmp_path):
    y = hdm.Sequence(data() + np.sin(np.arange(250))[:, None], channels=[MARKUP, "b"])
    posterior = hdm.smooth(system(names=[MARKUP, "b", "c"]), y)
    diagnosis = hdm.report(posterior, tmp_path / "page.html", title=MARKUP, names=[MARKUP])
    page = (tmp_path / "page.html").read_text()
    assert "script" in diagnosis.findings[0].message
    for text in (page, posterior._repr_html_(), diagnosis._repr_html_()):
        assert "&lt;script&gt;" in text
        assert "<script" not in text
    assert set(re.findall(r'(?:src|href)="(\w+:\w+)', page)) == {"data:image"}
    assert page.count("<img") == 5
    with pytest.raises(ValueError, match=r"must end in \.html"):
        hdm.report(posterior, tmp_path / "data.csv")


def test_the_command_reports_a_saved_fit_with_its_program(tmp_path):
    pd.DataFrame(data(), columns=["a", "b"]).to_csv(tmp_path / "walk.csv", index=False)
    model = "--model", f"{ROOT}/models/walk.py:walk"
    succeeds("fit", "walk.csv", *model, "--out", "out", cwd=tmp_path)
    printed = succeeds(
        "report", "out/fit.nc", *model, "--methods", "auto", "--out", "out", cwd=tmp_path
    ).stdout
    assert printed.startswith("No findings.")
    assert "Not checked" not in printed
    assert (tmp_path / "out/report.html").read_text().count("<img") == 7


def test_a_column_of_dates_is_named():
    table = pd.DataFrame({"level": [1.0, 2], "day": pd.date_range("2026-01-01", periods=2)})
    for frame in (table, table.astype({"day": str})):
        with pytest.raises(ValueError, match="column 'day' does not hold numbers"):
            hdm.Sequence(frame)
    assert hdm.Sequence(table.set_index("day")).channels == ("level",)


def test_a_streamed_fit_still_matches_columns_by_name(tmp_path):
    table = pd.DataFrame(data(), columns=["a", "b"])
    table.to_csv(tmp_path / "walk.csv", index=False)
    table[["b", "a"]].to_csv(tmp_path / "swapped.csv", index=False)
    model = "--model", f"{ROOT}/models/walk.py:walk"
    succeeds("fit", "walk.csv", *model, "--stream", "--out", "fit", cwd=tmp_path)
    succeeds("smooth", "walk.csv", "swapped.csv", "--fit", "fit/fit.nc", "--out", "out", cwd=tmp_path)
    assert (tmp_path / "out/swapped.csv").read_text() == (tmp_path / "out/walk.csv").read_text()
