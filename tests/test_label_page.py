"""`hdm label`: its files and guards, and the page itself in headless Chromium."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import voices
from numpy.testing import assert_allclose
from playwright.sync_api import expect, sync_playwright

from hdm_ppl import speech
from hdm_ppl.speech.labelling.document import Document
from hdm_ppl.speech.labelling.server import make_app

SAMPLES, FORMANTS, LABELS = voices.utterance()
SECONDS = len(SAMPLES) / 16000
HOSTILE = '=<img src=x onerror="document.title=1">ʃ'


@pytest.fixture
def audio(tmp_path):
    soundfile.write(tmp_path / "take.wav", SAMPLES, 16000)
    tiers = {
        "words": [(0.2, 0.68, "one"), (0.68, 1.4, "two")],
        "phones": LABELS,
        "<i>tones": [(0.5, 0.5, "H*")],
    }
    speech.write_labels(tmp_path / "take.TextGrid", tiers)
    return tmp_path / "take.wav"


def test_tracks_pass_through_points_and_stay_elsewhere():
    tracks = speech.track(SAMPLES, 16000)
    # The second pair takes F2 past where F3 was.
    for points in ([(0.3, 1, 420), (0.8, 2, 1500), (0.9, 2, 1400)], [(0.5, 2, 2700), (0.6, 2, 2800)]):
        moved = speech.refit_tracks(tracks, points)
        for time, formant, hertz in points:
            assert_allclose(moved.frequencies[round(100 * time), formant - 1], hertz, rtol=0.005)
        assert_allclose(moved.frequencies[120:], tracks.frequencies[120:])
        assert np.abs(np.diff(np.log(moved.frequencies[25:135]), axis=0)).max() < 0.3
    with pytest.raises(ValueError, match="must lie in the recording"):
        speech.refit_tracks(tracks, [(9, 1, 500)])


def test_saving_replaces_only_what_was_opened(audio):
    folder, tiers = audio.parent, [("phones", [(0, 1, "a")])]
    (folder / "take.tracks.csv").write_text("mine")
    assert Document(audio, None, None, None).save(tiers, []).name == "take-2.TextGrid"
    assert (folder / "take.tracks.csv").read_text() == "mine"
    assert "words" in speech.read_tiers(folder / "take.TextGrid")

    document = Document(audio, folder / "take-2.TextGrid", None, None)
    assert document.save(tiers, [(0.3, 1, 400)]).name == "take-2.TextGrid"
    assert Document(audio, folder / "take-2.TextGrid", None, None).points == [(0.3, 1, 400)]
    before = (folder / "take-2.TextGrid").read_bytes()
    with pytest.raises(ValueError, match="before 'a' ends"):
        document.save([("phones", [(0, 1, "a"), (0.5, 1.2, "b")])], [])
    assert (folder / "take-2.TextGrid").read_bytes() == before
    (folder / "take-2.TextGrid").write_bytes(before + b"\n")  # as by another program
    assert document.save(tiers, []).name == "take-2-2.TextGrid"


def test_only_its_own_page_is_answered(audio):
    client = make_app(Document(audio, None, None, None), None, "key").test_client()
    before, edits = sorted(audio.parent.iterdir()), {"tiers": [], "points": []}
    assert client.get("/key/document").json["name"] == "take.wav"
    for route in (
        "/",
        "/document",
        "/other/document",
        "/key/take.wav",
        "/key/page/../server.py",
        "/key/page/%2e%2e/server.py",
    ):
        assert client.get(route).status_code == 404
    assert client.get("/key/document", headers={"Host": "rebound.invalid"}).status_code == 400
    for headers in ({"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert client.get("/key/sound?start=0&end=1&width=1", headers=headers).status_code == 403
        assert client.post("/key/save", json=edits, headers=headers).status_code == 403
    assert client.post("/key/save", data="{}").status_code == 415
    assert client.get("/key/signals?start=0&end=1&width=1000000000").status_code == 400
    assert sorted(audio.parent.iterdir()) == before


@pytest.fixture
def page(audio):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    times = np.arange(0, SECONDS, 0.005)
    pd.DataFrame({"time": times, "jaw_y": np.sin(9 * times), "tt_y": times}).to_csv(
        audio.with_name("coils.csv"), index=False
    )
    command = [
        Path(sys.executable).with_name("hdm"),
        "label",
        audio,
        "--articulation",
        audio.with_name("coils.csv"),
        "--no-browser",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as driver:
        try:
            page = driver.chromium.launch(executable_path=browser).new_page(
                viewport={"width": 1300, "height": 900}
            )
            faults = []
            page.on("pageerror", lambda error: faults.append(error))
            page.goto(re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline())[0])
            yield page
            assert not faults
        finally:
            server.kill()


def test_editing_in_the_browser(page, audio):
    def spot(lane, time, height=0.5):
        box = page.locator("canvas").nth(lane).bounding_box()
        return box["x"] + box["width"] * time / SECONDS, box["y"] + box["height"] * (1 - height)

    def drag(start, end):
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end, steps=3)
        page.mouse.up()

    def save():
        page.keyboard.press("Control+s")
        expect(page.locator("#status")).to_contain_text("Saved", timeout=60_000)
        return speech.read_tiers(audio.with_suffix(".TextGrid"))

    expect(page.locator("#lanes span")).to_have_text(
        ["waveform", "spectrogram", "words", "phones", "<i>tones", "jaw_y", "tt_y", "seconds"]
    )
    drag(spot(3, 0.68), spot(3, 0.75))
    drag(spot(3, 1.16), spot(3, 0.1))  # it stops at its neighbour
    page.keyboard.press("Control+z")
    page.mouse.click(*spot(3, 0.3))
    page.keyboard.type(HOSTILE + "\n")
    page.mouse.dblclick(*spot(3, 1.3))
    page.keyboard.type("new\n")
    page.mouse.click(*spot(3, 0.92), button="right")
    page.keyboard.press("2")
    page.mouse.click(*spot(1, 0.8, 1400 / 5500))
    drag(spot(1, 0.8, 1400 / 5500), spot(1, 0.85, 1600 / 5500))
    page.mouse.click(*spot(1, 0.3, 0.3))
    page.mouse.click(*spot(1, 0.3, 0.3), button="right")
    page.click("#undo")
    page.click("#redo")
    expect(page).to_have_title("* take.wav")

    tiers = save()
    assert [one.label for one in tiers["phones"]] == ["", HOSTILE, "eh", "aa er", "uw", "new", ""]
    assert_allclose([one.start for one in tiers["phones"]], [0, 0.2, 0.44, 0.75, 1.16, 1.3, 1.4], atol=0.003)
    assert tiers["words"][2].start == tiers["phones"][3].start
    assert tiers["<i>tones"] == [(0.5, 0.5, "H*")]
    assert "'=<img" in audio.with_suffix(".labels.csv").read_text()
    ((time, formant, hertz),) = pd.read_csv(audio.with_suffix(".points.csv")).to_numpy()
    assert_allclose([time, formant, hertz], [0.85, 2, 1600], rtol=0.015)
    assert_allclose(pd.read_csv(audio.with_suffix(".tracks.csv"))["F2"][round(100 * time)], hertz, rtol=0.005)

    drag(spot(0, 0.4), spot(0, 0.9))
    with page.expect_response(re.compile("/sound")) as played:
        page.keyboard.press(" ")
    assert_allclose(int(played.value.headers["content-length"]), 0.5 * 32000, rtol=0.02)
    with page.expect_response(re.compile("/spectrogram")):
        page.click("#zoom-selection")
    assert_allclose(np.float64(page.get_attribute("#lanes", "data-view").split(",")), [0.4, 0.9], atol=0.003)
    page.reload()
    expect(page).to_have_title("take.wav")
    assert save() == tiers
