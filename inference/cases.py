"""What everything.py times in Python. Each case makes its inputs, and returns the call and any peers.

As a program it runs one case, and prints its figures as JSON.
"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np

STARTED = time.perf_counter()

import hdm_ppl as hdm  # noqa: E402

type Call = Callable[[], object]
type Case = tuple[Call, Callable[[], dict[str, Call]]]

RNG = np.random.default_rng(2027)
SAID = "dh ax s m ao l m uw n r ow z s l ow l iy"
PHONES = [("sil", 0.2), *((phone, 0.11) for phone in SAID.split()), ("sil", 0.2)]


def problem(frames: int, states: int, size: int, channels: int, count: int = 1) -> tuple[hdm.System, list]:
    """Made by NumPy alone, so that nothing is compiled before the call."""
    chain = hdm.MarkovChain(np.full(states, 1 / states), 0.95 * np.eye(states) + 0.05 / states)
    targets, noise = RNG.normal(size=(states, size or channels)), 0.4 * np.eye(channels)
    matrix = RNG.normal(size=(channels, size)) if size else np.eye(channels)
    ys = []
    for _ in range(count):
        x = targets[RNG.integers(states, size=frames // 20 + 1)].repeat(20, 0)[:frames]
        ys.append(x @ matrix.T + 0.7 * RNG.normal(size=(frames, channels)))
    if not size:
        return hdm.System(chain, None, hdm.LinearEmission(None, targets, noise), None), ys
    dynamics, start = (
        hdm.TargetDynamics(0.8 * np.eye(size), targets, 0.05 * np.eye(size)),
        hdm.Gaussian(np.zeros(size), np.eye(size)),
    )
    return hdm.System(chain, dynamics, hdm.LinearEmission(matrix, np.zeros(channels), noise), start), ys


def smoothing(method: object, frames: int, states: int, size: int, channels: int, count: int = 1) -> Case:
    system, ys = problem(frames, states, size, channels, count)

    def others() -> dict[str, Call]:
        import peers

        if not size:
            return {"hmmlearn": peers.hmmlearn_smoother(system, ys[0])}
        if states == 1:
            return {
                "statsmodels": peers.statsmodels_smoother(system, ys[0]),
                "dynamax": peers.dynamax_smoother(system, ys[0]),
            }
        quick = method == "auto" and frames * count * states <= 40_000
        return {"ssm": peers.ssm_smoother(system, ys[0])} if quick else {}

    return lambda: hdm.smooth(system, ys, hdm.methods.Gibbs(10, 2) if method == "gibbs" else method), others


def chains(states: int, count: int) -> Case:
    chain, tables = problem(1, states, 0, 1)[0].chain, 2 * RNG.normal(size=(count, 1000, states))

    def others() -> dict[str, Call]:
        import peers

        return peers.forward_backward(chain, tables)

    return lambda: hdm.forward_backward(chain, tables if count > 1 else tables[0]), others


def lengths(longest: int) -> Case:
    system, (y,) = problem(longest, 4, 2, 10)
    return lambda: [
        hdm.smooth(system, y[:frames]) for frames in np.geomspace(100, longest, 100).astype(int)
    ], dict


def with_system(function: Callable, frames: int = 1000) -> Case:
    system, (y,) = problem(frames, 4, 2, 10)
    return lambda: function(system, y), dict


def with_data(function: Callable, frames: int = 1000, count: int = 3) -> Case:
    return partial(function, problem(frames, 3, 2, 6, count)[1]), dict


def with_fit(function: Callable) -> Case:
    return partial(function, fit(problem(1000, 3, 2, 6, 3)[1])), dict


def with_speech(function: Callable, trained: bool = False) -> Case:
    spoken = hdm.speech.synthesize(PHONES)
    return partial(function, *([train(spoken)] if trained else []), spoken), dict


def fit(ys: list, *arguments: object) -> "hdm.Fit":
    return hdm.fit(hdm.models.slds(3, 2), ys, *arguments)


def train(spoken: object) -> object:
    return hdm.speech.train([(spoken.samples, spoken.labels)] * 8, rate=16000)


def in_scratch(function: Callable[[str], object]) -> object:
    with tempfile.TemporaryDirectory() as folder:
        return function(folder)


def online(system: "hdm.System", y: np.ndarray) -> list:
    return list(map(hdm.OnlineFilter(system).update, y))


SHAPES = [
    (100, 2, 1, 1),
    (1000, 4, 2, 10),
    (1000, 150, 2, 10),
    (1000, 2, 32, 40),
    (1000, 4, 2, 200),
    (10**6, 4, 2, 10),
    (100, 4, 2, 10, 5000),
]
SHAPES += [
    (100, 1, 1, 1),
    (10**6, 1, 4, 4),
    (1000, 1, 32, 40),
    (1000, 1, 4, 200),
    (100, 2, 0, 1),
    (10**6, 4, 0, 6),
    (1000, 150, 0, 20),
]
SCALED = [(10_000, 4, 2, 10), (100_000, 4, 2, 10), (200, 4, 2, 10, 50), (200, 4, 2, 10, 500)]
CASES: dict[str, dict[str, Callable[[], Case]]] = {
    "smooth": {str(shape): partial(smoothing, "auto", *shape) for shape in SHAPES}
    | {f"100 lengths to {longest}": partial(lengths, longest) for longest in (2000, 20_000)},
    "chains": {
        f"{states} states, {count}": partial(chains, states, count) for states in (8, 48) for count in (1, 64)
    },
    "scaling": {
        f"{method} {shape}": partial(smoothing, method, *shape)
        for method in ("ep", "kim", "structured", "mixture", "gibbs")
        for shape in SCALED
    },
    "calls": {
        "simulate": partial(with_system, lambda system, y: hdm.simulate(system, len(y))),
        "impute": partial(with_system, lambda system, y: hdm.impute(system, np.where(y > 2, np.nan, y))),
        "forecast": partial(with_system, lambda system, y: hdm.forecast(system, y, 20)),
        "one_step_ahead": partial(with_system, lambda system, y: hdm.one_step_ahead(system, y)),
        "OnlineFilter": partial(with_system, online),
        "compare": partial(with_system, lambda system, y: hdm.compare(system, y, ["auto", "structured"])),
        "fit": partial(with_data, fit),
        "fit, 100 sequences": partial(with_data, fit, 1000, 100),
        "cross_validate": partial(with_data, lambda ys: hdm.cross_validate(hdm.models.slds(3, 2), ys)),
        "diagnose": partial(with_fit, lambda fit: hdm.diagnose(fit)),
        "to_arviz": partial(with_fit, lambda fit: fit.to_arviz()),
        "save and load": partial(
            with_fit, lambda fit: in_scratch(lambda at: (fit.save(f"{at}/f"), hdm.load(f"{at}/f")))
        ),
        "synthesize": lambda: (lambda: hdm.speech.synthesize(PHONES), dict),
        "track": partial(with_speech, lambda one: hdm.track(one.samples, 16000)),
        "train": partial(with_speech, train),
        "align": partial(
            with_speech, lambda model, one: hdm.speech.align(model, one.samples, one.labels, 16000), True
        ),
        "recognize": partial(
            with_speech, lambda model, one: hdm.speech.recognize(model, one.samples, 16000), True
        ),
    },
}


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm(call: Call) -> float:
    """The median of as many runs as take about a second."""
    times = [seconds(call)]
    while sum(times) < 1 and len(times) < 200:
        times.append(seconds(call))
    return float(np.median(times))


def gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    call, others = CASES[sys.argv[1]][sys.argv[2]]()
    figures = {
        "first s": seconds(call),
        "since start s": time.perf_counter() - STARTED,
        "GB": gigabytes(),
        "warm ms": 1e3 * warm(call),
    }
    if rivals := {
        name: 1e3 * (first if (first := seconds(peer)) > 5 else warm(peer)) for name, peer in others().items()
    }:
        best = min(rivals, key=rivals.get)
        figures |= {"peer": best, "peer ms": rivals[best], "lead": rivals[best] / figures["warm ms"]}
    print(json.dumps(figures))
