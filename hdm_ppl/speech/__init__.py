"""Speech: features, labels, formant tracking, alignment, recognition, synthesis and articulation."""

from typing import TYPE_CHECKING

from hdm_ppl.lazy import lazy_names

if TYPE_CHECKING:
    from hdm_ppl.io.articulation import read_articulation
    from hdm_ppl.io.audio import read_audio
    from hdm_ppl.io.intervals import Interval
    from hdm_ppl.io.labels import read_labels, read_tiers, write_labels
    from hdm_ppl.io.parameters import Parameters, read_parameters
    from hdm_ppl.speech.articulation.dynamics import ArticulatorFit, fit_articulators
    from hdm_ppl.speech.articulation.mapping import Mapping, fit_mapping
    from hdm_ppl.speech.articulation.positions import jaw_relative, on_frames, source_features
    from hdm_ppl.speech.features import Features, lpc_cepstra, mfcc, spectrogram
    from hdm_ppl.speech.lee import lee_system
    from hdm_ppl.speech.model import formant_model, formant_system
    from hdm_ppl.speech.plots import plot_tracks
    from hdm_ppl.speech.recognition.alignment import Alignment, align
    from hdm_ppl.speech.recognition.landmarks import find_landmarks
    from hdm_ppl.speech.recognition.model import SpeechModel
    from hdm_ppl.speech.recognition.recognizer import Recognition, Recognizer, recognize
    from hdm_ppl.speech.recognition.rescoring import Rescorer, rescore
    from hdm_ppl.speech.recognition.storage import load_model
    from hdm_ppl.speech.recognition.training import train
    from hdm_ppl.speech.refit import refit_tracks
    from hdm_ppl.speech.scoring import evaluate
    from hdm_ppl.speech.synthesis import Synthesis, synthesize
    from hdm_ppl.speech.tracker import track
    from hdm_ppl.speech.tracks import Tracks
    from hdm_ppl.speech.trajectories import predict_formants
    from hdm_ppl.speech.vowels import measure_vowels

_HOMES = {
    "Alignment": "speech.recognition.alignment",
    "ArticulatorFit": "speech.articulation.dynamics",
    "Features": "speech.features",
    "Interval": "io.intervals",
    "Mapping": "speech.articulation.mapping",
    "Parameters": "io.parameters",
    "Recognition": "speech.recognition.recognizer",
    "Recognizer": "speech.recognition.recognizer",
    "Rescorer": "speech.recognition.rescoring",
    "SpeechModel": "speech.recognition.model",
    "Synthesis": "speech.synthesis",
    "Tracks": "speech.tracks",
    "align": "speech.recognition.alignment",
    "evaluate": "speech.scoring",
    "find_landmarks": "speech.recognition.landmarks",
    "fit_articulators": "speech.articulation.dynamics",
    "fit_mapping": "speech.articulation.mapping",
    "formant_model": "speech.model",
    "formant_system": "speech.model",
    "jaw_relative": "speech.articulation.positions",
    "lee_system": "speech.lee",
    "load_model": "speech.recognition.storage",
    "lpc_cepstra": "speech.features",
    "measure_vowels": "speech.vowels",
    "mfcc": "speech.features",
    "on_frames": "speech.articulation.positions",
    "plot_tracks": "speech.plots",
    "predict_formants": "speech.trajectories",
    "read_articulation": "io.articulation",
    "read_audio": "io.audio",
    "read_labels": "io.labels",
    "read_parameters": "io.parameters",
    "read_tiers": "io.labels",
    "recognize": "speech.recognition.recognizer",
    "refit_tracks": "speech.refit",
    "rescore": "speech.recognition.rescoring",
    "source_features": "speech.articulation.positions",
    "spectrogram": "speech.features",
    "synthesize": "speech.synthesis",
    "track": "speech.tracker",
    "train": "speech.recognition.training",
    "write_labels": "io.labels",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
