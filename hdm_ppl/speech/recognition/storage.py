"""The saved model of speech: one .npz file of numbers and text. docs/recognition.md gives the format."""

import json
import zipfile
import zlib
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from hdm_ppl.io.dictionary import Entry
from hdm_ppl.io.files import folded, replacing
from hdm_ppl.speech.recognition.dynamic import DynamicModel
from hdm_ppl.speech.recognition.mixtures import MixtureEmission
from hdm_ppl.speech.recognition.model import SpeechModel
from hdm_ppl.speech.recognition.observations import FrontEnd

FORMAT, VERSION = "hdm_ppl speech model", 1


def model_file(path: str | Path) -> Path:
    return Path(path, "model.npz") if Path(path).is_dir() else Path(path)


def save(model: SpeechModel, path: str | Path) -> None:
    facts = {
        "format": FORMAT,
        "format_version": VERSION,
        "phones": model.phones,
        "dictionary": model.dictionary and list(model.dictionary.values()),
        "phone_counts": list(model.phone_counts.items()),
        "word_counts": list(model.word_counts.items()),
    }
    dynamic = (
        {one.name: getattr(model.dynamic, one.name) for one in fields(model.dynamic)} if model.dynamic else {}
    )
    groups: dict[str, Any] = {
        "front_end": model.front_end._asdict(),
        "hmm": model.hmm.arrays(),
        "dynamic": dynamic,
    }
    arrays: dict[str, Any] = {
        f"{group}.{name}": np.asarray(values, np.float32)
        for group, members in groups.items()
        for name, values in members.items()
    }
    text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    with replacing(model_file(path)) as draft, draft.open("wb") as file:
        np.savez(file, facts=text, stay_probs=model.stay_probs, offsets=model.offsets, **arrays)


def _model_in(arrays: dict[str, np.ndarray]) -> SpeechModel:
    facts = json.loads(arrays["facts"].tobytes()) if "facts" in arrays else {}
    if facts.get("format") != FORMAT:
        raise ValueError("it was not written by hdm train")
    if (version := facts["format_version"]) > VERSION:
        raise ValueError(
            f"its format is version {version}, and this release reads up to {VERSION}; upgrade hdm_ppl"
        )

    def group(prefix: str) -> dict[str, Any]:
        return {
            name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)
        }

    words = facts["dictionary"]
    return SpeechModel(
        tuple(facts["phones"]),
        words and {folded(word): Entry(word, list(map(tuple, ways))) for word, ways in words},
        FrontEnd(**group("front_end.")),
        arrays["stay_probs"],
        MixtureEmission(**group("hmm.")),
        DynamicModel(**group("dynamic.")) if group("dynamic.") else None,
        Counter({tuple(gram): times for gram, times in facts["phone_counts"]}),
        Counter({tuple(gram): times for gram, times in facts["word_counts"]}),
        arrays["offsets"],
    )


def load_model(path: str | Path) -> SpeechModel:
    """Read what `hdm train` or `SpeechModel.save` wrote. Nothing in the file is run."""
    with open(model_file(path), "rb") as file:
        try:
            return _model_in(dict(np.lib.npyio.NpzFile(file)))
        except zipfile.BadZipFile:
            problem = "it is damaged, or was not written by hdm train"
        except (EOFError, KeyError, TypeError, ValueError, zlib.error) as error:
            problem = str(error)
    raise ValueError(f"{path} cannot be read as a model of speech: {problem}")
