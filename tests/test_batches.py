"""The commands on recordings, through the same entry point as a shell."""

import os
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from matplotlib.image import imread
from numpy.testing import assert_allclose
from test_cli import hdm as hdm_process
from voices import utterance

import hdm_ppl as hdm
from hdm_ppl.cli.main import app
from hdm_ppl.io.ledger import NAME

MAN, WOMAN = utterance(), utterance(scale=1.18, pitch=210)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for path, voice in {"in/m/take.wav": MAN, "in/w/take.WAV": WOMAN, "in/w/other.flac": WOMAN}.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, voice[0], 16000)
        hdm.speech.write_labels(
            Path(path).with_suffix(".TextGrid"), [*voice[2][:-1], (*voice[2][-1][:2], "@")]
        )

    def run(command):
        app(command.split(), result_action="return_value", exit_on_error=False)
        return capsys.readouterr().out

    return run


def changed_at():
    return {path.name: path.stat().st_mtime_ns for path in Path("out").glob("*.csv")}


def test_bad_files_are_listed_and_the_rest_finish(run):
    Path("in/broken.wav").write_bytes(b"RIFF")
    Path("in/._take.wav").write_bytes(b"a Mac's notes")
    soundfile.write("in/short.wav", np.zeros(20), 16000)
    result = hdm_process("track", "in", "absent.wav", "--out", "out")
    assert result.returncode == 1
    for text in (
        "broken.wav: it is damaged",
        "short.wav: the audio lasts",
        "absent.wav",
        "3 of 6 files failed",
        "6/6",
    ):
        assert text in result.stderr
    assert "Traceback" not in result.stderr
    assert set(changed_at()) == {"m_take.csv", "w_take.csv", "other.csv"}
    assert_allclose(pd.read_csv("out/w_take.csv"), hdm.track("in/w/take.WAV").to_frame(), atol=0.06)


def test_resuming(run):
    run("track in --out out")
    first = changed_at()
    os.remove("out/other.csv")
    with open(Path("out", NAME), "a") as ledger:
        ledger.write('\n["a killed run')
    soundfile.write("in/m/take.wav", MAN[0][:24000], 16000)
    assert "1 were done before" in run("track in --out out")
    second = changed_at()
    assert [name for name in first if first[name] == second[name]] == ["w_take.csv"]
    assert len(pd.read_csv("out/m_take.csv")) == 150
    assert "3 were done before" in run("track in --out out")
    assert "Finished 3" in run("track in --out out --again")
    assert "Finished 3" in run("track in --out out --pool folder")
    assert (
        pd.read_csv("out/w_take.csv")["tract_length"][0]
        < 15.5
        < pd.read_csv("out/m_take.csv")["tract_length"][0]
    )


def test_nothing_of_another_input_or_of_the_user_is_overwritten(run):
    run("track in/m --out out")
    Path("out/other.csv").write_text("my notes")
    before = changed_at()
    run("track in/w --out out")
    assert changed_at().items() > before.items()
    assert set(changed_at()) - set(before) == {"take-2.csv", "other-2.csv"}


def test_a_recording_does_not_get_its_namesakes_labels(run, capsys):
    os.remove("in/m/take.TextGrid")
    with pytest.raises(ValueError, match="1 of 3 files failed"):
        run("track in --out out --labels in")
    assert "take.wav: there is no label file in in for m_take" in capsys.readouterr().err


def test_linked_folders_are_followed_once(run):
    Path("corpus").mkdir()
    Path("corpus/w").symlink_to("../in/w")
    Path("corpus/loop").symlink_to(".")
    assert "Finished 2" in run("track corpus --out out")


def test_every_output(run):
    run("track in/m --out out --labels in --praat --residuals --points 0.25,0.5 --plot")
    table, tracks = pd.read_csv("out/take.csv"), hdm.track("in/m/take.wav", labels="in/m/take.TextGrid")
    assert list(table)[:10] == ["time", "F1", "F2", "F3", "F4", "B1", "B2", "B3", "B4", "F1_sd"]
    assert_allclose(pd.read_csv("out/take.residuals.csv").to_numpy()[:, 1:], tracks.residuals, atol=1e-4)
    vowels = pd.read_csv("out/take.vowels.csv")
    assert list(vowels["label"][::2]) == ["iy", "eh", "aa", "er", "'@"]
    assert_allclose(vowels["F2"][1::2], MAN[1][32:140:24, 1], atol=30)
    head, frames = Path("out/take.Formant").read_text().split("maxnFormants = 4")
    assert 'Object class = "Formant 2"' in head
    assert_allclose(np.array(frames.split(), float).reshape(160, 10)[:, 4:6], table[["F2", "B2"]])
    assert np.ptp(imread("out/take.png")[..., :3], axis=-1).mean() > 0.005


def test_evaluating_against_each_kind_of_reference(run):
    run("track in --out out --residuals")
    tables = {}
    for name, voice in {"m/take": MAN, "w/take": WOMAN, "w/other": WOMAN}.items():
        tables[name] = pd.DataFrame(voice[1], columns=["F1", "F2", "F3", "F4"]).assign(
            time=np.arange(160) / 100
        )
        values = np.hstack([np.nan_to_num(voice[1]), np.zeros((160, 4))]) / 1000
        Path(f"in/{name}.fb").write_bytes(
            struct.pack(">iihh", 160, 1, 32, 9) + values.astype(">f4").tobytes()
        )
    pd.concat(tables, names=["file"]).to_csv("all.csv")
    scores = []
    for reference in ("in", "all.csv"):
        assert "over 3 files" in run(f"evaluate out --reference {reference} --out scores.csv")
        scores.append(pd.read_csv("scores.csv", index_col=0).loc["F1-F3"])
    assert_allclose(*scores, rtol=1e-4)
    assert scores[0]["values"] == 3 * 3 * 120
    assert scores[0]["mean_absolute_error"] < 20
    with pytest.raises(ValueError, match="would overwrite"):
        run("evaluate out --reference all.csv --out all.csv")


def test_predicting(run):
    run("predict in/m --out out --model A")
    expected = hdm.speech.predict_formants("in/m/take.TextGrid", "A").to_frame()
    assert_allclose(pd.read_csv("out/take.csv"), expected, atol=0.06)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--points 0.5", "need --labels"),
        ("--labels in --points 50", "from 0 to 1"),
        ("--labels in/m/take.TextGrid", "give a folder"),
        ("--labels nowhere", "does not exist"),
        ("--tract-length 3", "from 11 to 22"),
    ],
)
def test_bad_options_stop_before_any_work(options, cause, run):
    with pytest.raises(ValueError, match=cause):
        run(f"track in --out out {options}")
    assert not Path("out").exists()
