"""Training, alignment, recognition, rescoring and synthesis, on a toy language and on real speech."""

import shutil
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal, special, stats

import hdm_ppl as hdm
from hdm_ppl import speech
from hdm_ppl.cli.main import app
from hdm_ppl.inference.decoding import Trellis, posterior
from hdm_ppl.io.dictionary import read_dictionary
from hdm_ppl.speech.recognition import ngram, rescoring
from hdm_ppl.speech.recognition.dynamic import Nodes
from hdm_ppl.speech.recognition.dynamic_fit import dynamic_sums, fit_dynamic, table_targets
from hdm_ppl.speech.recognition.networks import phone_line
from hdm_ppl.speech.recognition.observations import Frames
from hdm_ppl.speech.recognition.transcripts import words_in

WORDS = {"see": ["s iy"], "ma": ["m aa"], "sue's": ["s uw s"], "me": ["m iy"], "moo": ["m uw", "m aa uw"]}


def say(text, seed=0):
    """A comma is a pause, and a digit picks another pronunciation."""
    rng, phones = np.random.default_rng(seed), []
    for word in f", {text} ,".split():
        phones += ["pau"] if word == "," else WORDS[word.rstrip("1")][word.endswith("1")].split()
    timed = [(phone, rng.uniform(0.08, 0.16) + 0.1 * (phone == "pau")) for phone in phones]
    return speech.synthesize(timed, pitch=rng.uniform(100, 130), seed=seed)


@cache
def corpus():
    texts = [" ".join(np.random.default_rng(seed).permutation([*WORDS, ","])[:4]) for seed in range(14)]
    return [(text, say(text, seed)) for seed, text in enumerate(texts)]


@cache
def model():
    examples = [(one.samples, one.labels) for _, one in corpus()]
    return speech.train(examples, rate=16000, dictionary=WORDS, gaussians=2)


def spoken(tier):
    return [one for one in tier if one.label not in ("pau", "sil")]


def boundary_errors(found, truth):
    assert [one.label for one in spoken(found)] == [one.label for one in spoken(truth)]
    return np.array([a.start - b.start for a, b in zip(spoken(found), spoken(truth), strict=True)])


def edit_distance(a, b):
    row = np.arange(len(b) + 1)
    for number, item in enumerate(a, 1):
        row = np.append(number, np.minimum(row[1:] + 1, row[:-1] + (np.array(b) != item)))
        row = np.minimum.accumulate(row - np.arange(len(row))) + np.arange(len(row))
    return row[-1]


def test_a_synthetic_vowel_has_its_resonances_and_pitch():
    vowel = speech.synthesize([("aa", 0.6)], pitch=100, tract_length=16)
    assert (len(vowel.samples), len(vowel.cepstra)) == (9600, 60)
    assert_allclose(vowel.tracks.frequencies[40, :3], np.array([730, 1090, 2440]) * 17.5 / 16, rtol=0.01)
    middle = signal.resample_poly(vowel.samples[4000:5600], 1, 2)
    lags = signal.correlate(*[np.diff(middle) * np.hanning(799)] * 2)[798:]
    poles = np.roots(np.append(1, -linalg.solve_toeplitz(lags[:8], lags[1:9])))
    hertz = np.sort(np.angle(poles[poles.imag > 0])) * 4000 / np.pi
    assert_allclose(hertz[:3], vowel.tracks.frequencies[30, :3], rtol=0.05)
    assert 8000 / (40 + lags[40:120].argmax()) == pytest.approx(100, abs=3)
    poles = np.exp(np.pi * (2j * vowel.tracks.frequencies[30] - vowel.tracks.bandwidths[30]) / 8750)
    assert_allclose(vowel.cepstra[30], [2 * (poles**n).real.sum() / n for n in range(1, 16)], atol=1e-4)
    for phones, cause in (
        ([("aa", 0)], "positive duration"),
        ([("xx", 0.1)], "xx"),
        ([("aa", 1e6)], "limit"),
        ([("aa", 80)], "in seconds"),
    ):
        with pytest.raises(ValueError, match=cause):
            speech.synthesize(phones)


def test_alignment_finds_pauses_pronunciations_and_times():
    said = say("me moo1 , sue's ma", 99)
    found = speech.align(model(), said.samples, "“Me, MOO”—Sue’s ma!", 16000)
    assert [one.label for one in found.words] == ["Me", "MOO", "Sue's", "ma"]
    assert [one.label for one in found.phones] == [one.label for one in said.labels]
    assert np.abs(boundary_errors(found.phones, said.labels)).mean() < 0.012
    assert found.phones[-1].end == len(said.samples) / 16000
    assert 0.002 < np.median(found.start_sd) < 0.02
    assert len(found.tracks) == len(said.tracks)
    as_given = speech.align(
        model(), 1e-3 * said.samples, "M IY1 m AA0 u <sil> s uw s m aa", 16000, unit="phones"
    )
    assert " ".join(one.label for one in as_given.phones) == "pau M IY1 m AA0 u <sil> s uw s m aa pau"
    assert_allclose([one.end for one in as_given.phones], [one.end for one in found.phones], atol=1e-3)
    for text, cause in (("me too", "lacks 1 of the words: too"), ("", "empty"), ("sue's " * 30, "90 phones")):
        with pytest.raises(ValueError, match=cause):
            speech.align(model(), said.samples, text, 16000)


def test_a_long_recording_is_pruned_and_cut_without_loss():
    texts, said = zip(*(corpus() * 2), strict=True)
    samples = np.concatenate([one.samples for one in said])
    starts = np.cumsum([0] + [len(one.samples) / 16000 for one in said])
    truth = [
        one._replace(start=one.start + start)
        for start, part in zip(starts, said, strict=False)
        for one in part.labels
    ]
    hmm, text = replace(model(), dynamic=None), " ".join(texts)
    assert len(samples) > 31 * 16000
    found = speech.align(hmm, samples, text, 16000, formants=False)
    assert np.abs(boundary_errors(found.phones, truth)).max() < 0.04
    assert speech.recognize(hmm, samples, 16000).text.split() == text.replace(",", "").split()


def test_recognition_lists_and_rescoring_agree_on_what_was_said():
    said = say("see moo , me", 98)
    found = speech.recognize(model(), said.samples, 16000, best=5, confidence=True)
    assert found.text == found.hypotheses[0].text == "see moo me"
    assert len({one.text for one in found.hypotheses}) == 5
    assert np.diff([one.score for one in found.hypotheses]).max() <= 1e-3
    assert len(found.confidence) == 3
    assert found.confidence.min() > 0.7
    for options in ({}, {"hmm_weight": 0}, {"landmarks": True}):
        assert (
            speech.recognize(model(), said.samples, 16000, unit="phones", **options).text == "s iy m uw m iy"
        )
    assert len(speech.recognize(model(), said.samples, 16000, penalty=1e4).words) == 0
    assert speech.recognize(model(), np.zeros(8000), 16000).text == ""
    marks = speech.find_landmarks(said.samples, 16000).frames / 100
    assert np.median([np.abs(marks - one.start).min() for one in said.labels[1:]]) < 0.02

    ranked = speech.rescore(model(), said.samples, ["see me me", "ma moo me", "see moo me", "see moo"], 16000)
    assert ranked[0].text == "see moo me"
    assert ranked[0] == max(ranked, key=lambda one: one.given) == max(ranked, key=lambda one: one.adjusted)
    assert all(one.adjusted >= one.given - 0.01 for one in ranked)
    assert any(one.adjusted > one.given + 1 for one in ranked)


def test_frame_scores_are_the_declared_systems_densities():
    samples, phones = corpus()[0][1].samples[2000:8000], "pau m aa"
    frames, sequence, system = (
        model().frames(samples),
        model().sequence(samples, 16000),
        model().system(phones),
    )
    line = phone_line(model().inventory.numbers(phones.split()), model().durations())
    by_hmm, by_hdm = (
        model().evidence(frames, weight).unary(line.nodes)(slice(None), slice(None)) for weight in (1, 0)
    )
    moves, sound, gaussians = (
        system.dynamics,
        system.emission,
        replace(model(), dynamic=None).system(phones).emission,
    )
    for state in range(9):
        step = (
            frames.x[1:]
            - moves.targets[state]
            - (frames.x[:-1] - moves.targets[state]) @ moves.matrix[state].T
        )
        noise = sequence.y - frames.x @ sound.matrix[state].T - sequence.inputs @ sound.input_matrix[state].T
        expected = stats.multivariate_t(sound.bias[state], sound.cov[state], sound.dof).logpdf(noise)[1:]
        assert_allclose(
            by_hdm[1:, state],
            expected + stats.multivariate_normal(cov=moves.cov[state]).logpdf(step),
            1e-3,
            0.05,
        )
        each = (
            stats.norm(gaussians.means[state], gaussians.variances[state] ** 0.5)
            .logpdf(frames.y[:, None])
            .sum(2)
        )
        assert_allclose(by_hmm[:, state], special.logsumexp(each, 1, gaussians.probs[state]), 1e-3, 0.05)

    # The general smoother ends anywhere, and never leaves the last state.
    hmm = replace(model(), dynamic=None)
    moves = line.graph.moves._replace(stay=np.append(line.graph.moves.stay[:-1], np.float32(0)))
    graph = line.graph._replace(moves=moves, final=np.zeros(9, np.float32))
    total = posterior(Trellis(graph, lambda a, b: by_hmm[a, b], len(by_hmm)))[0]
    assert_allclose(hdm.smooth(hmm.system(phones), hmm.sequence(samples, 16000)).log_evidence, total, 1e-4)


def test_the_bound_is_the_dense_likelihood_when_the_noise_is_gaussian():
    frames = model().frames(corpus()[0][1].samples).cut(slice(40, 49))
    nodes, dynamic = phone_line([0, 1, 2], model().durations()).nodes, model().dynamic
    moves, sound, start = dynamic.parts(nodes)
    feeds = np.eye(27) - np.roll(linalg.block_diag(*moves.matrix[1:], np.zeros((3, 3))), 3, 0)
    pulls = np.vstack([start.mean, ((np.eye(3) - moves.matrix) @ moves.targets[..., None])[1:, :, 0]])
    heard = linalg.block_diag(*sound.matrix) @ np.linalg.inv(feeds)
    mean = heard @ pulls.ravel() + (sound.bias + sound.input_matrix @ frames.y[0, :20]).ravel()
    cov = heard @ linalg.block_diag(start.cov, *moves.cov[1:]) @ heard.T + linalg.block_diag(*sound.cov)
    y = np.random.default_rng(0).multivariate_normal(mean, cov, method="cholesky").reshape(9, -1).astype("f4")
    y[0] = frames.y[0]  # which every frame has as its earlier cepstra
    evidence = rescoring.DynamicEvidence.of(replace(dynamic, dof=np.float32(1e8)), frames._replace(y=y))
    bound = rescoring.believe(evidence, rescoring.believe(evidence, evidence, nodes).evidence, nodes).bound
    assert_allclose(bound, stats.multivariate_normal(mean, cov).logpdf(y.ravel()), atol=0.1)


def test_rates_targets_and_context_are_recovered_and_the_unseen_keep_lees_table():
    rng, phones = np.random.default_rng(0), ("sil", "aa", "iy", "er")
    order = rng.integers(3, size=4500)
    path = phone_line(order, hdm.speech.SpeechModel.durations(model())).nodes
    path = Nodes(*(one.repeat(4) for one in path))
    targets = table_targets(phones) + 0.1
    x = signal.lfilter([1], [1, -0.7], 0.3 * targets[path.states] + 0.02 * rng.normal(size=(54000, 3)), 0)
    y = rng.normal(size=(54000, 60))
    y[:, 30] += 2 * x[:, 0] + (path.contexts == 1)
    found = fit_dynamic(sums := dynamic_sums(phones, [Frames(y, x)], path), phones, ())
    assert_allclose(found.rates[:9], 0.7, atol=0.04)
    assert_allclose(found.targets[:9, -1], targets[:9], atol=0.04)
    assert_allclose(found.slopes[:9, 30, 0].mean(), 2, atol=0.2)
    assert_allclose((found.residuals[:9, 1, 30] - found.residuals[:9, 2, 30]).mean(), 1, atol=0.1)
    assert_allclose(np.exp(found.targets[9:, -1]) * [500, 1500, 2500], [[490, 1350, 1690]] * 3, rtol=1e-3)
    still = fit_dynamic(sums, phones, ("dynamics", "context"))
    assert not still.rates.any()
    assert not still.slopes[..., 3:].any()
    assert np.ptp(still.residuals, axis=1).max() == 0


def test_kneser_ney_by_hand():
    probs = np.exp(ngram.log_probs(ngram.count(["ab", "ab", "b"], 2, ""), ["", "a", "b"], 2))
    assert_allclose(probs[1], np.array([0, 0, 1.2]) / 2 + 0.8 / 2 * np.array([2, 2, 3]) / 7)
    sentences = np.random.default_rng(0).integers(5, size=(9, 6)).tolist()
    assert_allclose(np.exp(ngram.log_probs(ngram.count(sentences, 3, 0), range(6), 3)).sum(2), 1)


def test_dictionaries_and_text_as_people_write_them(tmp_path):
    lines = (
        ";;; notes",
        "A  AH0",
        "A(2)\tEY1 # letter",
        "",
        "é\t0.99\t0.1\te",
        "U.S. [US] Y UW",
        "'EM AH M",
        "#HASH H",
    )
    (path := tmp_path / "words.dict").write_text("\r\n".join(lines), "utf-8-sig")
    words = read_dictionary(path)
    assert words["a"] == ("A", [("AH0",), ("EY1",)])
    assert [words[word].pronunciations for word in ("é", "u.s.", "#hash")] == [
        [("e",)],
        [("Y", "UW")],
        [("H",)],
    ]
    assert words_in("<s> 'A' U.S., e\u0301-a ’em -- new", words) == [
        "A",
        "U.S.",
        "e\u0301",
        "a",
        "'em",
        "new",
    ]
    path.write_text("A AH\nB\n")
    with pytest.raises(ValueError, match="line 2"):
        read_dictionary(path)


def test_a_model_in_format_version_1_still_recognises():
    old = speech.load_model(Path(__file__).with_name("speech-model-1.npz"))
    assert (old.kind, old.phones) == ("hdm", ("pau", "aa", "iy", "m", "s", "uw"))
    assert speech.recognize(old, say("ma see", 97).samples, 16000).text == "ma see"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for number, (text, said) in enumerate(corpus()):
        said.save(f"in/{number}.wav")
        Path(f"in/{number}.txt").write_text(text.upper())
    Path("words.dic").write_text("".join(f"{word} {way}\n" for word, ways in WORDS.items() for way in ways))
    return lambda command: app(command.split(), result_action="return_value", exit_on_error=False)


def test_training_names_every_fault_first_and_overwrites_only_models(run):
    with pytest.raises(ValueError, match="needs a pronunciation dictionary"):
        run("train in --out model")
    with pytest.raises(ValueError, match="not a model"):
        run("train in --out words.dic")
    Path("in/3.txt").write_text("ma zebra")
    Path("in/4.txt").write_text("yak")
    with pytest.raises(ValueError, match="lacks 2 of the words: yak zebra"):
        run("train in --out model --dictionary words.dic")
    Path("in/3.txt").write_text("ma " * 99)
    Path("in/4.txt").write_text("ma")
    Path("in/4.wav").write_bytes(b"RIFF")
    with pytest.raises(ValueError, match=r"1 of 14 recordings.*\nin/4.wav: it is damaged"):
        run("train in --out model --dictionary words.dic --kind hmm")
    assert not Path("model").exists()

    with pytest.warns(UserWarning, match="left out") as warned:
        run("train in --out model --dictionary words.dic --kind hmm --residuals --gaussians 1 --skip-bad")
    assert "in/3.wav: the transcript has 198 phones" in str(warned[1].message)
    flat = speech.load_model("model")
    said = say("ma sue's me", 96)
    assert speech.recognize(flat, said.samples, 16000).text == "ma sue's me"
    found = speech.align(flat, said.samples, "ma sue's me", 16000, formants=False)
    assert np.median(np.abs(boundary_errors(found.phones, said.labels))) < 0.03
    Path("model").write_bytes(Path("model").read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        speech.load_model("model")


def test_the_commands_in_turn_in_one_folder(run):
    model().save("model")
    Path("say.csv").write_text("phone;duration (ms)\n;200\nm;100\niy;120\ns;100\niy;150\n;200\n")
    run("synthesize say.csv --out new")
    Path("new/say.txt").write_text("me see")
    run("recognize model new --out out --format csv --best 3")
    assert list(pd.read_csv("out/say.csv")) == ["start", "end", "label"]
    assert [one.label for one in speech.read_labels("out/say.csv")] == ["me", "see"]
    run("rescore model new --hypotheses out --out out")
    assert pd.read_csv("out/say.rescored.csv")["text"][0] == "me see"
    before = Path("out/say.csv").read_bytes()
    run("align model new --out out")
    tiers = speech.read_tiers("out/say-2.TextGrid")
    assert list(tiers) == ["words", "phones", "start_sd"]
    assert np.abs(boundary_errors(tiers["phones"], speech.read_labels("new/say.TextGrid")[1:-1])).max() < 0.03
    assert len(pd.read_csv("out/say-2.formants.csv")) == len(pd.read_csv("new/say.cepstra.csv")) == 87
    assert Path("out/say.csv").read_bytes() == before

    shutil.copy("new/say.wav", "new/untold.wav")
    with pytest.raises(ValueError, match="1 of 2 files failed"):
        run("align model new --out other --no-formants --unit phones")
    assert Counter(path.suffix for path in Path("other").glob("[!.]*")) == {".TextGrid": 1}
    Path("only.txt").write_text("me ma\n")
    Path("odd.dic").write_text("=me m iy\n")
    run("recognize model new/say.wav --out odd --format csv --dictionary odd.dic --confidence")
    assert Path("odd/say.csv").read_text().splitlines()[1].split(",")[2] == "'=me"
    run("recognize model new/say.wav --out told --format csv --sentences only.txt --weight 1e4 --penalty -1")
    assert [one.label for one in speech.read_labels("told/say.csv")] == ["me", "ma"]


def test_on_real_speech_the_dynamic_model_beats_its_hmm(data_folder):
    files = sorted((data_folder / "arctic_slt" / "train").glob("*.flac"))
    trained, held_out = speech.train(files[:60]), files[60:72]
    truths = [
        [one.label for one in spoken(speech.read_labels(file.with_suffix(".lab")))] for file in held_out
    ]
    rates = [
        sum(edit_distance(a, b.text.split()) for a, b in zip(truths, found, strict=True))
        / sum(map(len, truths))
        for found in (speech.recognize(one, held_out) for one in (trained, replace(trained, dynamic=None)))
    ]
    assert rates[0] < rates[1] < 0.4
    labels = [file.with_suffix(".lab") for file in held_out]
    aligned = speech.align(trained, held_out, labels, formants=False)
    misses = np.concatenate(
        [boundary_errors(a.phones, speech.read_labels(b)) for a, b in zip(aligned, labels, strict=True)]
    )
    assert np.mean(np.abs(misses) <= 0.02) > 0.8
