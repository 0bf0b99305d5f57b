"""Active contours on the spectrogram: cubic B-splines, annealed by Gibbs sampling (Lee chapter 6).

Moving a control point changes four spans of a spline. So every fourth point can move at once, and
a sweep takes a few operations on whole arrays, not one for each point.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.precompiled import precompiled
from hdm_ppl.speech.estimation import Observed
from hdm_ppl.speech.listening import Sound
from hdm_ppl.speech.model import CEILING, STATE_TARGETS
from hdm_ppl.speech.search import Guess
from hdm_ppl.speech.spectra import FREQUENCIES
from hdm_ppl.system.checks import AnyArray

_SPAN = 4  # frames between control points
_TILE = 4 * _SPAN
_ROWS = np.linspace(0, CEILING / 1000, 200)  # of the image, in a man's kHz

# Lee 6.5 to 6.9: continuity, smoothness, repulsion and the image.
_CONTINUITY, _SMOOTHNESS, _REPULSION, _IMAGE = 200, 500, 5, 10
_REPULSION_RANGE, _CLOSEST = 0.2, 1e-6  # kHz
# Where the image is blank, only this holds a snake near the targets of the search's phone.
_ANCHOR = 8 / np.array([0.2, 0.5, 0.35, 0.3]) ** 2

_SWEEPS, _KEPT_SWEEPS, _HOTTEST = 80, 20, 4
_CHOICES = 6
_STRIDES = 0.008, 0.15  # kHz between the choices of a move
_LEAST_SD = 0.036  # of a log formant: harmonics move a ridge more than the samples show

type Curves = Float[Array, "3 4 frames"]  # each snake, with its first and second differences


def b_spline(u: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Lee 6.12."""
    return (np.maximum(2 - np.abs(u), 0) ** 3 - 4 * np.maximum(1 - np.abs(u), 0) ** 3) / 6


def _with_differences(u: np.ndarray) -> np.ndarray:
    before, now, after = (b_spline(u + shift / _SPAN) for shift in (-1, 0, 1))
    return np.stack([now, (after - before) / 2, after - 2 * now + before])


_BUMP = _with_differences(np.arange(_TILE) / _SPAN - 2)


def _image(sound: Sound, presence: Float[Array, " T"], scale: Array) -> Float[Array, "T rows"]:
    """Ridges: the log spectrum blurred past its harmonics, less its wider trend, where there is speech."""

    def blur(distances: AnyArray, width: Array | float) -> Array:
        weights = jnp.exp(-0.5 * (distances / width) ** 2)
        return weights / weights.sum(0)

    pitch = presence @ sound.pitch / (presence.sum() + 1e-9)
    rows = 1000 * scale * _ROWS
    level = jnp.log(sound.power @ blur(FREQUENCIES[:, None] - rows, jnp.maximum(0.35 * pitch, 60)) + 1e-12)
    ridges = level - level @ blur(jnp.asarray(_ROWS[:, None] - _ROWS), 0.7)
    return presence[:, None] * ridges * (rows < sound.edge)


def _through(formants: Float[Array, "frames 4"]) -> Curves:
    """Splines whose control points lie on these tracks."""
    frames = len(formants)
    knots = np.arange(-_SPAN, frames + 2 * _SPAN, _SPAN)
    basis = _with_differences((np.arange(frames) - knots[:, None]) / _SPAN)
    return formants[knots.clip(0, frames - 1)].T @ basis


def _repulsion(gap: Array) -> Array:
    """Lee 6.8, less its step at the end of its range. A crossing counts as the closest approach."""
    return 1 / gap.clip(_CLOSEST, _REPULSION_RANGE) - 1 / _REPULSION_RANGE


@precompiled
def anneal(sound: Sound, observed: Observed, scale: Float[Array, ""], length: Int[Array, ""]) -> Guess:
    """Annealing does not carry a snake across another's ridge, so they start at the search's guess."""
    guess, size = observed.guess, len(observed.presence)
    held = jnp.clip(np.arange(-_TILE, size + _TILE), 0, length - 1)  # a tile of margin at each end
    image = jnp.pad(_image(sound, observed.presence, scale), ((_TILE, _TILE), (0, 0)))
    anchors = jnp.asarray(STATE_TARGETS[:, :4] / 1000)[guess.states[held]].T

    def move(curves: Curves, step: tuple) -> tuple[Curves, None]:
        """Redraw every fourth control point of one snake from a few choices, of which one is to stay."""
        snake, first, stride, stay, noise = step

        def tiles(values: Array) -> Array:
            return lax.dynamic_slice_in_dim(values, first, size + _TILE, -1).reshape(
                *values.shape[:-1], -1, _TILE
            )

        shifts = stride * (np.arange(_CHOICES)[:, None] - stay)
        y, slope, bend = tiles(curves[:, snake])[:, None] + shifts[..., None] * _BUMP[:, None, None]
        walls = jnp.pad(curves[0], ((1, 1), (0, 0)), constant_values=((0, _ROWS[-1]), (0, 0)))
        place = (y / _ROWS[1]).clip(0, len(_ROWS) - 1.001)
        frames, row = tiles(jnp.arange(len(held))), place.astype(int)
        low, high = (
            image.ravel().at[frames * len(_ROWS) + row + up].get(mode="promise_in_bounds") for up in (0, 1)
        )
        energy = (
            _CONTINUITY * slope**2
            + _SMOOTHNESS * bend**2
            + _REPULSION * (_repulsion(y - tiles(walls[snake])) + _repulsion(tiles(walls[snake + 2]) - y))
            + jnp.asarray(_ANCHOR)[snake] * (y - tiles(anchors[snake])) ** 2
            - _IMAGE * (low + (place - row) * (high - low))
        )
        chosen = stride * ((noise - energy.sum(-1)).argmax(0) - stay)
        moved = tiles(curves[:, snake]) + chosen[:, None] * _BUMP[:, None]
        return lax.dynamic_update_slice(curves, moved.reshape(3, 1, -1), (0, snake, first)), None

    def sweep(curves: Curves, step: tuple) -> tuple[Curves, Array]:
        temperature, keys = step[0], jax.random.split(step[1], 3)
        snakes, colours = np.divmod(np.arange(16), 4)
        shape = 16, size // _TILE + 1
        strides = jnp.exp(jax.random.uniform(keys[0], shape, float, *np.log(_STRIDES)))
        stays = jax.random.randint(keys[1], shape, 0, _CHOICES)
        noise = temperature * jax.random.gumbel(keys[2], (16, _CHOICES, shape[1]))
        curves = lax.scan(move, curves, (snakes, _SPAN * colours, strides, stays, noise))[0]
        return curves, curves[0, :, _TILE:-_TILE]

    temperatures = np.append(np.geomspace(_HOTTEST, 1, _SWEEPS - _KEPT_SWEEPS), np.ones(_KEPT_SWEEPS))
    start = _through(jnp.exp(guess.formants[held]) / 1000)
    draws = lax.scan(sweep, start, (temperatures, jax.random.split(jax.random.key(0), _SWEEPS)))[1]
    logs = jnp.log(1000 * draws[-_KEPT_SWEEPS:].clip(0.05))
    return Guess(guess.states, logs.mean(0).T, guess.variance + logs.var(0).T + _LEAST_SD**2)
