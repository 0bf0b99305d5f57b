"""Speech: features, phone labels and targets, and formant tracking."""

from typing import TYPE_CHECKING

from hdm_ppl.lazy import lazy_names

if TYPE_CHECKING:
    from hdm_ppl.io.audio import read_audio
    from hdm_ppl.io.intervals import Interval
    from hdm_ppl.io.labels import read_labels, read_tiers, write_labels
    from hdm_ppl.io.parameters import read_parameters
    from hdm_ppl.speech.features import Features, lpc_cepstra, mfcc, spectrogram
    from hdm_ppl.speech.lee import lee_system
    from hdm_ppl.speech.model import formant_model, formant_system
    from hdm_ppl.speech.plots import plot_tracks
    from hdm_ppl.speech.scoring import evaluate
    from hdm_ppl.speech.tracker import track
    from hdm_ppl.speech.tracks import Tracks
    from hdm_ppl.speech.trajectories import predict_formants
    from hdm_ppl.speech.vowels import measure_vowels

_HOMES = {
    "Features": "speech.features",
    "Interval": "io.intervals",
    "Tracks": "speech.tracks",
    "evaluate": "speech.scoring",
    "formant_model": "speech.model",
    "formant_system": "speech.model",
    "lee_system": "speech.lee",
    "lpc_cepstra": "speech.features",
    "measure_vowels": "speech.vowels",
    "mfcc": "speech.features",
    "plot_tracks": "speech.plots",
    "predict_formants": "speech.trajectories",
    "read_audio": "io.audio",
    "read_labels": "io.labels",
    "read_parameters": "io.parameters",
    "read_tiers": "io.labels",
    "spectrogram": "speech.features",
    "track": "speech.tracker",
    "write_labels": "io.labels",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
