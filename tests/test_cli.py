import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference as ref
from matplotlib.colors import to_rgb
from matplotlib.image import imread

ROOT = Path(__file__).parents[1]


def hdm(*arguments, cwd=None):
    command = [Path(sys.executable).with_name("hdm"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


def succeeds(*arguments, **options):
    result = hdm(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def is_colourful(picture):
    return np.ptp(imread(picture)[..., :3], axis=-1).mean() > 0.05


def test_demo_outside_the_checkout(tmp_path):
    printed = succeeds("demo", cwd=tmp_path).stdout
    for method in ("auto", "structured", "mixture", "svi", "nuts"):
        assert float(re.search(rf"(?m)^{method} .* (\S+) +\S+$", printed)[1]) > 0.9
    assert 'recognised "we saw a small moon"' in printed
    assert float(re.search(r"aligned to (\d+) ms", printed)[1]) < 15
    assert is_colourful(tmp_path / "hdm-demo/demo.png")
    pixels = imread(tmp_path / "hdm-demo/speech.png")[
        ..., :3
    ]  # a grey spectrogram, with a line for each formant
    for colour in ("#d55e00", "#0072b2", "#009e73"):
        assert (np.abs(pixels - to_rgb(colour)).max(-1) < 0.1).sum() > 300


def test_fit_a_users_program_on_csv_and_npy_files_of_one_name(tmp_path):
    model = ref.random_model(
        0,
        3,
        2,
        2,
        A=0.8 * np.eye(2),
        a=[[0.4, 0], [-0.4, 0], [0, 0.4]],
        Q=0.01 * np.eye(2),
        C=np.eye(2),
        c=0,
        R=0.1 * np.eye(2),
    )
    path = np.repeat([0, 1, 2, 0, 2, 1], 30)
    y, *_ = ref.draw(model, len(path), path=path)
    pd.DataFrame({"time": np.arange(len(y)) / 10, "$x": y[:, 0], "$\\y$": y[:, 1]}).to_csv(
        tmp_path / "take.csv", index=False
    )
    np.save(tmp_path / "take.npy", y)
    result = succeeds(
        "fit", "take.csv", "take.npy", "--model", ROOT / "models/walk.py:walk", "--out", "out", cwd=tmp_path
    )
    first, second = (pd.read_csv(tmp_path / "out" / name) for name in ("take.csv", "take-2.csv"))
    assert pd.crosstab(first["state"], path).max().sum() > 0.9 * len(path)
    pd.testing.assert_frame_equal(first.drop(columns="time"), second)
    assert is_colourful(tmp_path / "out" / "take.png")
    assert "fitting" in result.stderr

    pd.DataFrame({"$\\y$": y[:, 1], "$x": y[:, 0]}).to_csv(
        tmp_path / "new.csv", index=False, sep=";", decimal=","
    )
    succeeds("smooth", "new.csv", "--fit", "out/fit.nc", "--out", "out", cwd=tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / "new.csv"), second)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.csv", "--out", "."], "would overwrite the input"),
        (["absent.csv", "--out", "out"], "absent.csv"),
        (["a.csv", "b.csv", "--out", "out"], "b.csv: its columns are x, z"),
        (["a.csv", "--out", "out", "--model", "hsmm"], "arhmm, or FILE.py:NAME"),
        (["a.csv", "--out", "out", "--model", "lds", "--states", "3"], "--states does not apply"),
        (["a.csv", "--out", "out", "--inputs", "u"], "no column of numbers named 'u'"),
    ],
)
def test_mistakes_get_one_line_and_lose_nothing(tmp_path, arguments, message):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n")
    (tmp_path / "b.csv").write_text("x,z\n1,2\n3,4\n")
    result = hdm("fit", *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert re.fullmatch(f"hdm: .*{message}.*\n", result.stderr)
    assert (tmp_path / "a.csv").read_text() == "x,y\n1,2\n3,4\n"


def test_inputs_and_a_users_own_function_go_through_fit_and_smooth(tmp_path):
    (tmp_path / "own.py").write_text(
        """
import numpy as np, numpyro, hdm_ppl as hdm

def flat(x):
    return np.zeros(1)

def model(y):
    emission = hdm.NonlinearEmission(flat, [[0.0], [5.0]], [[0.01]], numpyro.param("slope", np.zeros((1, 1))))
    hdm.observe("it", hdm.System(hdm.MarkovChain([0.5, 0.5], np.full((2, 2), 0.5)), None, emission, None), y)
"""
    )
    u, states = np.random.default_rng(0).normal(size=60), np.arange(60) // 30
    pd.DataFrame({"u": u, "y": 0.7 * u + 5 * states}).to_csv(tmp_path / "a.csv", index=False)
    succeeds("fit", "a.csv", "--inputs", "u", "--model", "own.py:model", "--out", "out", cwd=tmp_path)
    again = "smooth", "a.csv", "--inputs", "u", "--fit", "out/fit.nc", "--out", "again"
    assert "your own 'flat'" in hdm(*again, cwd=tmp_path).stderr
    succeeds(*again, "--using", "own.py", cwd=tmp_path)
    assert (pd.read_csv(tmp_path / "again" / "a.csv")["state"] == states).all()


def test_gnp(data_folder, tmp_path):
    succeeds(
        "compare",
        data_folder / "gnp/gnp.csv",
        "--labels",
        "rec",
        "--methods",
        "auto,mixture",
        "--out",
        tmp_path,
    )
    assert (pd.read_csv(tmp_path / "comparison.csv")["accuracy"] > 0.7).all()
    assert is_colourful(tmp_path / "gnp.png")


@pytest.mark.slow
def test_motion_capture(data_folder, tmp_path):
    files = sorted((data_folder / "mocap6").glob("*.csv"))
    options = "--states", 4, "--state-dim", 3, "--labels", data_folder / "mocap6/labels"
    printed = succeeds("fit", *files, *options, "--out", tmp_path).stdout
    assert float(re.search(r"accuracy: (\S+)", printed)[1]) > 0.25  # one label for all gets 0.19
    assert all(is_colourful(tmp_path / f"{file.stem}.png") for file in files)
