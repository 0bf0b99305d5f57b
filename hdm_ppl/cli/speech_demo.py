"""The speech part of `hdm demo`: it speaks a sentence, then tracks and aligns it."""

from pathlib import Path

import numpy as np

import hdm_ppl as hdm
from hdm_ppl.speech.phones import is_vowel

_WORDS = {
    "we": "w iy",
    "you": "y uw",
    "saw": "s ao",
    "need": "n iy d",
    "a": "ax",
    "my": "m ay",
    "red": "r eh d",
    "small": "s m ao l",
    "fish": "f ih sh",
    "moon": "m uw n",
}
_CHOICES = ("we", "you"), ("saw", "need"), ("a", "my"), ("red", "small"), ("fish", "moon")
_SENTENCE, _EXAMPLES = "we saw a small moon", 16


def _speak(words: list[str], random: np.random.Generator) -> "hdm.speech.Synthesis":
    phones = [phone for word in words for phone in _WORDS[word].split()]
    timed = [(phone, (0.13 if is_vowel(phone) else 0.08) * random.uniform(0.7, 1.3)) for phone in phones]
    pitch, seed = random.uniform(100, 130), int(random.integers(1000))
    return hdm.speech.synthesize([("sil", 0.15), *timed, ("sil", 0.15)], pitch=pitch, seed=seed)


def run(out: Path, seed: int) -> None:
    random = np.random.default_rng(seed)
    print(f"Synthesising {_EXAMPLES} sentences, and training a model of speech on them.", flush=True)
    examples = [_speak([str(random.choice(words)) for words in _CHOICES], random) for _ in range(_EXAMPLES)]
    spoken = _speak(_SENTENCE.split(), random)
    model = hdm.speech.train(
        [(one.samples, one.labels) for one in examples], rate=spoken.rate, dictionary=_WORDS
    )

    found = hdm.speech.align(model, spoken.samples, _SENTENCE, spoken.rate)
    heard = hdm.speech.recognize(model, spoken.samples, spoken.rate)
    vowels = [one for one in spoken.labels if is_vowel(one.label)]
    truth, tracked = (
        hdm.speech.measure_vowels(one.tracks, vowels)[["F1", "F2", "F3"]] for one in (spoken, found)
    )
    misses = [min(abs(one.start - other.start) for other in found.phones) for one in spoken.labels[1:]]
    print(f'Said "{_SENTENCE}", and recognised "{heard.text}".')
    print(f"Its vowels' formants are tracked to {(truth - tracked).abs().to_numpy().mean():.0f} Hz,", end=" ")
    print(f"and its phones are aligned to {1000 * np.mean(misses):.0f} ms, on average.")

    spoken.save(out / "speech.wav")
    found.save(out / "speech.TextGrid")
    figure = hdm.speech.plot_tracks(
        found.tracks, spoken.samples, spoken.rate, labels=found.phones, residuals=False, title=_SENTENCE
    )
    figure.savefig(out / "speech.png")
    print(f"Wrote {out / 'speech.wav'}, with its .TextGrid and .png")
