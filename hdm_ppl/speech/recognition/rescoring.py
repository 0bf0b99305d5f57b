"""`rescore`: hypotheses ranked by the dynamic model's bound on their likelihood (Lee 10.2)."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.precompiled import precompiled
from hdm_ppl.inference.runtime import bucket
from hdm_ppl.inference.workers import Client
from hdm_ppl.io.audio import Samples
from hdm_ppl.io.columns import find_columns, format_table
from hdm_ppl.io.dictionary import read_text
from hdm_ppl.io.files import folded, write_text
from hdm_ppl.kernels.gaussian import Potential, Step
from hdm_ppl.kernels.gaussian_chain import Smoothed, Steps, smooth_chain
from hdm_ppl.speech.features import Audio, each_recording
from hdm_ppl.speech.recognition.alignment import force, spoken
from hdm_ppl.speech.recognition.dynamic import START, DynamicModel, Nodes
from hdm_ppl.speech.recognition.evidence import DynamicEvidence, Evidence
from hdm_ppl.speech.recognition.language import Language
from hdm_ppl.speech.recognition.model import HMM_WEIGHT, SpeechModel, check_hmm_weight
from hdm_ppl.speech.recognition.networks import Network, phone_line
from hdm_ppl.speech.recognition.observations import Frames
from hdm_ppl.speech.recognition.transcripts import as_transcript, script_of

_ROUNDS = 3  # of moving the boundaries and smoothing again


class Rescored(NamedTuple):
    """Log scores, each with the states' durations."""

    text: str
    score: float  # the weighted sum of `adjusted`, `hmm` and `language`, by which hypotheses are ranked
    given: float  # the bound, with the HMM's boundaries
    adjusted: float  # the bound, once the dynamic model has moved them
    hmm: float
    language: float


class _Belief(NamedTuple):
    """The bound for one path, and the evidence averaged over the Gaussian q(x) that gives it."""

    bound: float
    evidence: DynamicEvidence


@precompiled
def _smooth(rates: Array, pulls: Array, noise: Array, potentials: Potential, length: Array) -> Smoothed:
    matrix, root, whitener = map(jax.vmap(jnp.diag), (rates, noise**0.5, noise**-0.5))
    return smooth_chain(Steps(Step(matrix, pulls, root, whitener)), potentials, length)


def _steps(model: DynamicModel, path: Nodes) -> tuple[np.ndarray, ...]:
    rates, noise = model.rates[path.states], model.noise[path.states]
    pulls = (1 - rates) * model.targets[path]
    rates[0], pulls[0], noise[0] = 0, START[0], START[1].diagonal()
    return rates, pulls, noise


def believe(tracked: DynamicEvidence, last: DynamicEvidence, path: Nodes) -> _Belief:
    """Smooth x along a path. Student-t noise is bounded below by its tangent at the `last` distances."""
    model, count = last.model, len(last.columns)
    x, square, linear = model.x_columns, model.emission_misfit.square, model.emission_misfit.linear[path]
    distances = (
        last.distances[np.arange(count), path.states]
        + np.vecdot(linear[:, :-1], last.columns)
        + linear[:, -1]
    )
    weights, curvature = -2 * model.exponent / (model.dof + distances), square[:, x, x][path.states]
    slope = np.vecdot(square[:, x][path.states], last.columns[:, None]) + 0.5 * linear[:, x]
    # The tangent's value at the mean of x. It is added afterwards, as float32 would round it.
    values = model.log_peaks[1][path.states] + model.exponent * np.log1p(distances / model.dof)
    values += 0.5 * weights * (curvature * last.covs).sum((1, 2))
    terms: Any = last.columns[:, x], 0 * values, -weights[:, None] * slope, weights[:, None, None] * curvature

    def padded(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array, np.ones((bucket(count) - count, *array.shape[1:]))], dtype=np.float32)

    arguments = jax.tree.map(padded, (*_steps(model, path), Potential(*terms)))
    moments, cross, log_evidence = _smooth(*arguments, np.int32(count))
    averaged = tracked.averaged(*(np.asarray(one)[:count] for one in (*moments, cross)))
    return _Belief(float(log_evidence) + values.sum(dtype=float), averaged)


def _duration_score(network: Network, path: Int[np.ndarray, " T"]) -> float:
    moves = network.graph.moves
    return float(np.where(np.diff(path) == 0, moves.stay[path[1:]], moves.advance[path[1:]]).sum(dtype=float))


def bounds(
    network: Network, tracked: DynamicEvidence, path: Int[np.ndarray, " T"]
) -> Float[np.ndarray, " rounds"]:
    """With the given path, and then as the path and x are improved in turn. It never falls."""
    belief, history = believe(tracked, tracked, network.nodes.only(path)), []
    for _ in range(1 + _ROUNDS):
        belief = believe(tracked, belief.evidence, network.nodes.only(path))
        history.append(belief.bound + _duration_score(network, path))
        path, last = force(network, Evidence(len(path), None, belief.evidence, 0)).nodes, path
        if np.array_equal(path, last):
            break
    return np.array(history)


class Rescorer:
    """A dynamic model and an n-gram, for many recordings. The options are those of `Recognizer`."""

    def __init__(
        self,
        model: SpeechModel,
        *,
        unit: str | None = None,
        sentences: str | Path | None = None,
        weight: float | None = None,
        penalty: float | None = None,
        hmm_weight: float = HMM_WEIGHT,
    ) -> None:
        if model.dynamic is None:
            raise ValueError("rescoring needs a dynamic model; train one with the kind 'hdm'")
        check_hmm_weight(hmm_weight)
        self.model, self.hmm_weight = model, hmm_weight
        self.language = Language(model, unit, sentences, weight, penalty)

    def _score(self, text: str, evidence: Evidence) -> Rescored:
        model, language = self.model, self.language
        transcript = as_transcript(text.split(), model.dictionary, language.unit)
        by_hmm = evidence._replace(dynamic=None, hmm_weight=1)
        script = script_of(transcript, model.inventory)
        if not transcript.are_words:  # a pause may come after any phone, as lists of phones leave them out
            script = script.with_pauses()
        phones = spoken(model, script, by_hmm).phones
        network = phone_line(phones, model.durations())
        forced = force(network, by_hmm)
        assert evidence.dynamic is not None
        history = bounds(network, evidence.dynamic, forced.nodes)
        prior = language.score(
            list(map(folded, transcript.tokens)) if language.unit == "words" else phones.tolist()
        )
        acoustic = self.hmm_weight * forced.score + (1 - self.hmm_weight) * history[-1]
        return Rescored(
            text,
            *map(float, (language.scale * acoustic + prior, history[0], history[-1], forced.score, prior)),
        )

    def rank(self, frames: Frames, hypotheses: Iterable[str]) -> list[Rescored]:
        evidence, found = self.model.evidence(frames), []
        for text in dict.fromkeys(hypotheses):
            try:
                found.append(self._score(text, evidence))
            except ValueError as error:
                raise ValueError(f"the hypothesis {text!r}: {error}") from None
        if not found:
            raise ValueError("there are no hypotheses")
        return sorted(found, key=lambda one: -one.score)

    def __call__(self, samples: Samples, hypotheses: Any) -> list[Rescored]:
        if isinstance(hypotheses, str | Path):
            hypotheses = read_hypotheses(hypotheses)
        return self.rank(self.model.frames(samples), (getattr(one, "text", one) for one in hypotheses))


def read_hypotheses(path: str | Path) -> list[str]:
    """A CSV's column `text`, or the lines of any other file."""
    text = read_text(path)
    if Path(path).suffix.lower() != ".csv":
        return [line.strip() for line in text.splitlines() if line.strip()]
    try:
        return find_columns(text, {"text": ("hypothesis",), "rank": ()}, ("text",)).texts("text")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def save_ranking(path: str | Path, ranking: list[Rescored]) -> None:
    rows = [
        (rank, text, *(round(value, 3) for value in scores))
        for rank, (text, *scores) in enumerate(ranking, 1)
    ]
    write_text(path, format_table(("rank", *Rescored._fields), rows))


def rescore(
    model: SpeechModel,
    audio: Audio | list[Audio],
    hypotheses: Any,
    rate: float | None = None,
    *,
    channel: int | None = None,
    client: Client | None = None,
    **options: Any,
) -> Any:
    """The hypotheses as `Rescored`, best first; for a list of recordings, a list of those.

    Args:
        hypotheses: texts, a `Recognition`'s `hypotheses`, or a file of them; or a list of those.
        options: as for `Rescorer`.
    """
    rescorer = Rescorer(model, **options)
    return each_recording(
        lambda samples, _, texts: rescorer(samples, texts),
        audio,
        rate,
        channel,
        client,
        hypotheses=hypotheses,
    )
