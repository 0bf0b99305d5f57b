"""Formant tracks, and the files that they are saved as."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.io.files import formatted_rows, write_text
from hdm_ppl.io.formants import DEVIATIONS, RESONANCES
from hdm_ppl.io.praat import format_formant
from hdm_ppl.speech.grid import FRAME_RATE, frame_times

if TYPE_CHECKING:
    import pandas as pd

    from hdm_ppl.system.sequence import Sequence

COLUMNS = "time", *RESONANCES, *DEVIATIONS, "presence", "tract_length"
_LEAST_GAP_HZ = 20


class Analysis(NamedTuple):
    """What the tracks were fitted to."""

    ceiling: Float[np.ndarray, " T"]  # of the band that the cepstra describe, in Hz
    cepstra: Float[np.ndarray, "T count"]
    residuals: Float[np.ndarray, "T count"]  # the cepstra less those of the tracks (Lee 7.3)
    bands: Float[np.ndarray, "T bands"] | None = None
    gains: Float[np.ndarray, "T bands"] | None = None
    states: Int[np.ndarray, " T"] | None = None


@dataclass(frozen=True, eq=False)
class Tracks:
    """F1 to F4 and their bandwidths in Hz, every 10 ms, with standard deviations."""

    frequencies: Float[np.ndarray, "T 4"]
    bandwidths: Float[np.ndarray, "T 4"]
    frequency_sd: Float[np.ndarray, "T 4"]
    bandwidth_sd: Float[np.ndarray, "T 4"]
    presence: Float[np.ndarray, " T"]  # of voiced speech, from 0 to 1
    tract_length: Float[np.ndarray, " T"]  # in cm
    analysis: Analysis | None = field(default=None, repr=False)

    @staticmethod
    def in_order(
        hertz: Float[np.ndarray, "T 8"],
        sd: Float[np.ndarray, "T 8"],
        presence: Float[np.ndarray, " T"],
        tract_length: Float[np.ndarray, " T"],
        analysis: Analysis | None = None,
    ) -> "Tracks":
        """Resonances that trade places give the same sound, so sorting them costs no likelihood."""
        order = hertz[:, :4].argsort(1)
        blocks = np.hstack([hertz, sd], dtype=float).reshape(-1, 4, 4)
        frequencies, *rest = np.take_along_axis(blocks, order[:, None], 2).swapaxes(0, 1)
        gaps = _LEAST_GAP_HZ * np.arange(4)
        spaced = np.maximum.accumulate(frequencies - gaps, 1) + gaps
        return Tracks(spaced, rest[0], rest[1], rest[2], presence.astype(float), tract_length, analysis)

    def __len__(self) -> int:
        return len(self.presence)

    @property
    def times(self) -> Float[np.ndarray, " T"]:
        return frame_times(len(self))

    def analysed(self) -> Analysis:
        if self.analysis is None:
            raise ValueError("these tracks were predicted from labels, so they have no cepstra or residuals")
        return self.analysis

    @property
    def residuals(self) -> Float[np.ndarray, "T count"]:
        return self.analysed().residuals

    @property
    def sequence(self) -> "Sequence":
        """The observations and states, for `formant_model`, `formant_system` and variants of them."""
        from hdm_ppl.system.sequence import Sequence

        *_, bands, gains, states = self.analysed()
        if bands is None:
            raise ValueError("Lee's preset has a model of its own, lee_system, which reads analysis.cepstra")
        return Sequence(bands, states, inputs=gains)

    def interval(self, probability: float = 0.9) -> tuple[Float[np.ndarray, "T 4"], Float[np.ndarray, "T 4"]]:
        """The lower and upper ends for each frequency."""
        reach = NormalDist().inv_cdf(0.5 + probability / 2) * self.frequency_sd
        return np.maximum(self.frequencies - reach, 0), self.frequencies + reach

    def _blocks(self) -> tuple[np.ndarray, ...]:
        hertz = self.frequencies, self.bandwidths, self.frequency_sd, self.bandwidth_sd
        return self.times, *hertz, self.presence, self.tract_length

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(np.column_stack(self._blocks()), columns=list(COLUMNS))

    def at(self, times: Float[np.ndarray, " n"] | list[float]) -> "pd.DataFrame":
        """The same columns at any times, by linear interpolation; NaN outside the recording."""
        import pandas as pd

        grid = frame_times(len(self) + 1)
        return pd.DataFrame(
            {
                name: np.interp(times, grid, np.append(values, values[-1]), np.nan, np.nan)
                for name, values in zip(COLUMNS, np.column_stack(self._blocks()).T, strict=True)
            }
            | {"time": np.asarray(times, float)}
        )

    def save(self, path: str | Path) -> None:
        """As CSV, or as a Praat Formant object if the name ends in .Formant."""
        if Path(path).suffix.lower() == ".formant":
            write_text(path, format_formant(1 / FRAME_RATE, self.frequencies, self.bandwidths, self.presence))
        else:
            write_text(
                path, formatted_rows(",".join(COLUMNS), "%.2f" + ",%.1f" * 16 + ",%.3f,%.1f", *self._blocks())
            )

    def save_columns(self, path: str | Path, letter: str, values: Float[np.ndarray, "T count"]) -> None:
        """As CSV beside the times, numbered from 1."""
        names = "time", *(f"{letter}{order}" for order in range(1, values.shape[1] + 1))
        write_text(
            path, formatted_rows(",".join(names), "%.2f" + ",%.4f" * values.shape[1], self.times, values)
        )

    def save_residuals(self, path: str | Path) -> None:
        self.save_columns(path, "r", self.residuals)
