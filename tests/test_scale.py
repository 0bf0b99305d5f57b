"""Long sequences, the discrete chain alone, limits, and fitting from disk."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from walks import data, system, walk

import hdm_ppl as hdm
from hdm_ppl.inference import blocks, memory, workers
from hdm_ppl.inference.learning import streaming
from hdm_ppl.inference.smooth import check_all
from hdm_ppl.inference.task import Task


def test_blocks_change_nothing(monkeypatch):
    y = data(250)
    y[120:140] = np.nan  # across a boundary

    def results():
        found = hdm.smooth(system(), y)
        return (
            found.state_probs,
            found.mean,
            found.cov,
            found.log_evidence,
            found.draw(2)["states"],
            hdm.one_step_ahead(system(), y).mean,
        )

    whole = results()
    monkeypatch.setattr(blocks, "_SMALL_FRAME", 0)
    assert len(blocks.blocks_of(Task(system(), hdm.Sequence(y)).problem)) == 2
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-10), results(), whole)


def test_a_long_sequence_is_reduced_in_pieces_as_it_is_whole(float64):
    y = data(2100)
    y[1020:1030] = np.nan
    sequence = hdm.Sequence(y, states=np.where(np.arange(2100) % 500, -1, 1), landmarks=np.arange(0, 2100, 9))
    pieces, whole = (
        Task(system(), sequence, padded=padded).problem for padded in (None, sequence.padded(4096))
    )
    jax.tree.map(
        lambda a, b: assert_allclose(a[:2100] if a.ndim else a, b[:2100] if b.ndim else b), pieces, whole
    )


def test_a_large_state_agrees_with_dense_algebra():
    model = ref.random_model(0, K=1, n=21, m=22)
    y, path, _ = ref.draw(model, 6)
    found, (evidence, mean, cov) = hdm.smooth(ref.as_system(model), y), ref.dense_posterior(model, y, path)
    assert_allclose(found.log_evidence, evidence)
    assert_allclose(found.mean, mean, atol=1e-8)
    assert_allclose(found.cov, ref.blocks(cov, 21), atol=1e-8)


def test_forward_backward_agrees_with_enumeration():
    rng = np.random.default_rng(0)
    chain = hdm.MarkovChain(rng.dirichlet(np.ones(2)), rng.dirichlet(np.ones(2), 2))
    tables = [3 * rng.normal(size=(frames, 2)) for frames in (1, 2, 7)]
    for table, found in zip(tables, hdm.forward_backward(chain, tables), strict=True):
        paths = np.array(list(itertools.product(range(2), repeat=len(table))))
        weights = chain.initial_probs[paths[:, 0]] * chain.transition_probs[paths[:, :-1], paths[:, 1:]].prod(
            1
        )
        weights *= np.exp(table[np.arange(len(table)), paths].sum(1))
        hot, shares = np.eye(2)[paths], weights / weights.sum()
        assert_allclose(found.log_likelihood, np.log(weights.sum()))
        assert_allclose(found.state_probs, np.tensordot(shares, hot, 1))
        assert_allclose(
            found.transition_counts, np.einsum("p,pti,ptj->ij", shares, hot[:, :-1], hot[:, 1:]), atol=1e-12
        )


def test_forward_backward_is_exact_where_an_unreachable_state_fits_best():
    chain = hdm.MarkovChain([1, 0], [[0.9, 0.1], [0, 1]])
    found = hdm.forward_backward(chain, [[-800, 0], [0, 0]])
    assert_allclose(found.log_likelihood, -800)
    assert_allclose(found.state_probs, [[1, 0], [0.9, 0.1]])
    for table in ([[-np.inf, 0], [0, 0]], [[0, np.nan]]):
        with pytest.raises(ValueError, match="NaN or"):
            hdm.forward_backward(chain, table)


def test_a_job_that_cannot_fit_is_refused_at_once(no_compiling, monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 10**8)
    with pytest.raises(
        ValueError, match=r"mixture on 100,000 frames.* about 0\.\d GB, but this machine has 0\.1 GB; cut"
    ):
        hdm.smooth(system(), np.zeros((100_000, 2)), "mixture")


@pytest.fixture
def files(tmp_path):
    for number in range(5):
        np.save(tmp_path / f"{number}.npy", data(120 + number, number))
    return sorted(tmp_path.iterdir())


def test_a_fit_from_disk_equals_one_in_memory(files, monkeypatch):
    expected = hdm.fit(walk, [np.load(path) for path in files])
    monkeypatch.setattr(workers, "_SHARE_IN_MEMORY", 0)
    found = hdm.fit(walk, hdm.Corpus(files[0].parent))
    assert (found.posteriors, found.converged) == ([], True)
    assert_allclose(found.history, expected.history)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), found.params, expected.params)

    monkeypatch.setattr(streaming, "_SAMPLE_FRAMES", 200)
    assert_allclose(hdm.fit(walk, hdm.Corpus(files)).history[-1], expected.history[-1], atol=0.1)
    np.save(files[1], np.zeros((9, 3)))
    with pytest.raises(ValueError, match=r"1\.npy: .*3 channels"):
        hdm.fit(walk, hdm.Corpus(files))


def test_what_cannot_stream_is_refused(files):
    with pytest.raises(ValueError, match="needs the method 'auto'"):
        hdm.fit(walk, hdm.Corpus(files), "gibbs")
    with pytest.raises(ValueError, match="must pass y to observe as it is"):
        hdm.fit(lambda y: walk([replace(one, y=2 * one.y) for one in y]), hdm.Corpus(files))


def test_a_large_hmm_is_not_refused_for_pairs_that_it_never_holds(monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 16 * 10**9)
    chain = hdm.MarkovChain(np.full(150, 1 / 150), np.full((150, 150), 1 / 150))
    hmm = hdm.System(chain, None, hdm.LinearEmission(None, np.zeros(1), np.eye(1)), None)
    assert check_all(hmm, [hdm.Sequence(np.zeros((10**6, 1)))], hdm.methods.Auto()) >= 1
