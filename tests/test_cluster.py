"""A real scheduler and two worker processes, on loopback."""

import os
import signal
from dataclasses import asdict

import jax
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_equal
from test_cli import hdm as command
from walks import data, walk

import hdm_ppl as hdm
from hdm_ppl import speech
from hdm_ppl.inference import workers


@pytest.fixture
def client():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "memory_limit": 0,
    }
    with LocalCluster(**settings, silence_logs=50) as cluster, Client(cluster) as client:
        yield client


def killing(client, monkeypatch, at_pass):
    """Kills a worker that holds data, just before that pass over the shards."""
    total, passes, killed = workers.Shards.total, iter(range(10**6)), []

    def total_after_a_loss(self, *arguments):
        if next(passes) == at_pass:
            wait(self._parts[:1])
            holder = next(iter(client.who_has(self._parts[:1]).values()))[0]
            os.kill(pid := client.run(os.getpid)[holder], signal.SIGKILL)
            killed.append(pid)
        return total(self, *arguments)

    monkeypatch.setattr(workers.Shards, "total", total_after_a_loss)
    return killed


def test_results_equal_the_local_ones_though_workers_are_killed(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, phones in enumerate(("s iy m aa", "m aa s iy", "m aa m aa", "s iy s iy")):
        np.save(f"{number}.npy", data(150, number))
        spoken = speech.synthesize([("sil", 0.2), *((phone, 0.12) for phone in phones.split()), ("sil", 0.2)])
        spoken.save(f"{number}.wav")
        speech.write_labels(f"{number}.lab", spoken.labels)
    runs = {
        2: lambda **on: (fit := hdm.fit(walk, hdm.Corpus("."), **on)).params | {"history": fit.history},
        8: lambda **on: jax.tree.leaves(
            asdict(speech.train(".", gaussians=2, **on)) | {"phone_counts": None, "word_counts": None}
        ),
    }
    for at_pass, run in runs.items():
        expected = run()
        with monkeypatch.context() as patch:
            killed = killing(client, patch, at_pass)
            assert_equal(run(client=client), expected)
        assert killed

    voice, recordings = speech.train(".", gaussians=2), ["0.wav", "1.wav"]
    here, there = (
        speech.align(voice, recordings, ["0.lab", "1.lab"], **on) for on in ({}, {"client": client})
    )
    assert [one.phones for one in there] == [one.phones for one in here]
    assert_allclose(there[1].tracks.frequencies, here[1].tracks.frequencies)

    (tmp_path / "bad.wav").write_text("no sound")
    result = command("track", ".", "--out", "there", "--scheduler", client.scheduler.address, cwd=tmp_path)
    assert "1 of 5 files failed" in result.stderr
    hdm.track("3.wav").save("here.csv")
    assert (tmp_path / "there/3.csv").read_text() == (tmp_path / "here.csv").read_text()
