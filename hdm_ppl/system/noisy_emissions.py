"""Emissions that add Gaussian or Student-t noise to a function of x."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from hdm_ppl.kernels.frames import Length
from hdm_ppl.kernels.gaussian import Moments, Potential
from hdm_ppl.kernels.observation import (
    noise_gain,
    reduce_frames,
    regression_log_densities,
    whiten,
    with_noise,
)
from hdm_ppl.system.checks import AnyArray, Param, check_cov, check_positive, check_probs, is_traced, log_of
from hdm_ppl.system.emission import Emission, Latent
from hdm_ppl.system.functions import Function, output_shape
from hdm_ppl.system.padded import Frame, Padded
from hdm_ppl.system.part import Part
from hdm_ppl.system.regression import LinearPart, Regression, side_by_side
from hdm_ppl.system.sequence import Sequence

_AXES = {
    "bias": ("channel",),
    "cov": ("channel", "channel"),
    "input_matrix": ("channel", "input"),
    "lag_matrix": ("channel", "earlier_channel"),
    "dof": (),
    "bias_probs": ("bias_component",),
}
_MIXED = "bias", "cov"


def _log_gamma_ratio(a: Array, h: Array) -> Array:
    """log(Gamma(a + h) / (Gamma(a) a^h)). For a large a, the terms cancel to noise that a fit would climb."""
    large = a > jnp.finfo(jnp.result_type(a, float)).eps ** (-1 / 3)
    small = jnp.where(large, 1, a)
    series = h * (h - 1) / (2 * a) * (1 - (2 * h - 1) / (6 * a))
    return jnp.where(large, series, gammaln(small + h) - gammaln(small) - h * jnp.log(small))


class _Misfit(NamedTuple):
    whitener: Float[Array, "m m"]
    residual: Float[Array, " m"]  # whitened
    weight: Float[Array, ""] | float  # that Student-t noise gives the frame
    log_density: Float[Array, ""]


class NoisyEmission(Emission):
    """y = signal(x) + bias + noise, where the noise has full rank.

    Subclasses declare these fields after their own:
        input_matrix: adds input_matrix inputs[t].
        lag_matrix: adds lag_matrix (y[t-1], y[t-2], ...), with those end to end.
        dof: makes the noise Student-t, with `cov` as its scale matrix.
        bias_probs: makes the noise a mixture, drawn at each frame; `bias` and `cov` get an axis for it.
    """

    if TYPE_CHECKING:  # the subclasses' fields

        def __getattr__(self, name: str) -> Any: ...

    def signal(self, x: Latent) -> Float[Array, " m"]:
        raise NotImplementedError

    def own_axes(self, field: str) -> tuple[str, ...]:
        return ("bias_component",) * (field in _MIXED and self.bias_probs is not None) + self.axes[field]

    def check(self) -> None:
        check_cov(self.title("cov"), self.cov, full_rank=True)
        if self.dof is not None:
            check_positive(self.title("dof"), self.dof)
        if self.bias_probs is not None:
            check_probs(self.title("bias_probs"), self.bias_probs)
        if self.lag_matrix is not None and self.lag_matrix.shape[-1] % self.cov.shape[-1]:
            raise ValueError(
                f"{self.title('lag_matrix')} has {self.lag_matrix.shape[-1]} columns; it needs "
                f"{self.cov.shape[-1]} for each lag"
            )

    def check_data(self, sequence: Sequence) -> None:
        if self.lags and not is_traced(sequence.y) and not sequence.is_blank and np.isnan(sequence.y).any():
            raise ValueError(
                f"{self.title('lag_matrix')} needs every earlier frame, but y has missing entries; "
                "put the lags into LinearDynamics.lag_matrix, which allows gaps"
            )

    @property
    def averages(self) -> bool:  # type: ignore[override]
        return self.dof is not None

    @property
    def components(self) -> int:
        return 1 if self.bias_probs is None else self.bias_probs.shape[-1]

    @property
    def lags(self) -> int:
        return 0 if self.lag_matrix is None else self.lag_matrix.shape[-1] // self.cov.shape[-1]

    def log_component_probs(self, num_states: int) -> Float[AnyArray, "K C"] | None:
        return None if self.bias_probs is None else log_of(self.for_states("bias_probs", num_states))

    def of_entry(self, entry: Int[Array, ""]) -> Self:
        part = self.of_state(entry // self.components)
        if self.bias_probs is None:
            return part
        return part.unchecked(
            bias_probs=None,
            **{field: jnp.asarray(getattr(part, field))[entry % self.components] for field in _MIXED},
        )

    def _covariate_terms(self, frame: Frame) -> list[tuple[str, Any]]:
        terms = ("input_matrix", frame.inputs), ("lag_matrix", frame.earlier)
        return [(field, values) for field, values in terms if getattr(self, field) is not None]

    def offset(self, frame: Frame) -> Float[Array, "*T m"]:
        return sum(
            (values @ getattr(self, field).T for field, values in self._covariate_terms(frame)), self.bias
        )

    def _misfit(self, signal: Float[Array, " m"], frame: Frame) -> _Misfit:
        # A flag for the whole frame multiplies afterwards, so that all frames share one whitener.
        whole = frame.seen.ndim == 0
        seen = jnp.ones(frame.y.shape, bool) if whole else frame.seen
        whitener, log_peak = whiten(with_noise(self.cov, frame.noise), seen)
        present = frame.seen.any()
        residual = present * (whitener @ (frame.y - signal - self.offset(frame)))
        distance, count, dof = residual @ residual, seen.sum(), self.dof
        if dof is None:
            return _Misfit(whitener, residual, 1.0 * present, present * (log_peak - 0.5 * distance))
        log_peak += _log_gamma_ratio(dof / 2, count / 2)
        log_density = log_peak - (dof + count) / 2 * jnp.log1p(distance / dof)
        return _Misfit(whitener, residual, present * (dof + count) / (dof + distance), present * log_density)

    def log_density(self, x: Latent, frame: Frame) -> Float[Array, ""]:
        return self._misfit(self.signal(x), frame).log_density

    def tangent(self, x: Latent, frame: Frame) -> Potential:
        """Deng 3.6: the signal is linear about x."""
        slope, signal = jax.jacfwd(lambda x: (self.signal(x),) * 2, has_aux=True)(x)
        whitener, residual, weight, value = self._misfit(signal, frame)
        slope = whitener @ slope
        pull, precision = residual @ slope, slope.T @ slope
        if (
            self.dof is not None
        ):  # along the residual its log density is flatter, though never taken as convex
            distance = residual @ residual
            precision -= jnp.outer(pull, pull) * 2 / (distance + jnp.maximum(self.dof, distance))
        return Potential(x, value, weight * pull, weight * precision)

    def randomness(self, key: PRNGKeyArray, shape: tuple[int, int]) -> PyTree:
        keys = None if self.dof is None else super().randomness(jax.random.fold_in(key, 1), shape)
        return jax.random.normal(key, shape), keys

    def draw(self, randomness: PyTree, x: Latent, frame: Frame) -> Float[Array, " m"]:
        noise = jnp.linalg.cholesky(with_noise(self.cov, frame.noise)) @ randomness[0]
        if self.dof is not None:
            noise *= jnp.sqrt(self.dof / jax.random.chisquare(randomness[1], self.dof))
        return self.signal(x) + self.offset(frame) + noise

    def predict(self, x: Latent, frame: Frame) -> Moments:
        seen, cov, signal = (
            jnp.broadcast_to(frame.seen, frame.y.shape),
            with_noise(self.cov, frame.noise),
            self.signal(x),
        )
        mean, gain = signal + self.offset(frame), noise_gain(cov, seen)
        cov = cov - gain @ cov
        if self.dof is not None:
            residual, spare = self._misfit(signal, frame).residual, self.dof + seen.sum() - 2
            cov = jnp.where(spare > 0, cov * (self.dof + residual @ residual) / spare, math.inf)
        mean += gain @ jnp.where(seen, frame.y - mean, 0)
        return Moments(jnp.where(seen, frame.y, mean), jnp.where(seen[:, None] | seen, 0, cov))


class LinearEmission(NoisyEmission, LinearPart):
    """y = matrix x + bias + noise. Without an x, as in a hidden Markov model, `matrix` is None."""

    matrix: Float[AnyArray, "*K m n"] | None
    bias: Float[AnyArray, "*KC m"]
    cov: Float[AnyArray, "*KC m m"]
    input_matrix: Float[AnyArray, "*K m p"] | None = None
    lag_matrix: Float[AnyArray, "*K m lags*m"] | None = None
    dof: Float[AnyArray, "*K"] | None = None
    bias_probs: Float[AnyArray, "*K C"] | None = None

    axes = {"matrix": ("channel", "latent"), **_AXES}
    optional = ("matrix",)
    slopes = ("matrix", "input_matrix", "lag_matrix")

    @property
    def is_linear(self) -> bool:
        return self.dof is None

    def closed_forms(self) -> dict[str, slice | int | None]:
        return super().closed_forms() if self.is_linear and self.bias_probs is None else {}

    def signal(self, x: Latent) -> Float[Array, " m"]:
        return jnp.zeros(len(self.cov)) if self.matrix is None else self.matrix @ x

    def _by_entry(self, field: str, num_states: int) -> Param:
        value = self.for_states(field, num_states)
        return (
            value.reshape(-1, *value.shape[-len(self.axes[field]) :])
            if field in _MIXED
            else value.repeat(self.components, 0)
        )

    def regression(self, num_states: int) -> Regression:
        bias, cov = self._by_entry("bias", num_states), self._by_entry("cov", num_states)
        return Regression(
            np.zeros((*bias.shape, 0)) if self.matrix is None else self._by_entry("matrix", num_states),
            bias,
            cov,
        )

    def covariate_matrix(self, num_states: int) -> Float[AnyArray, "E m covariates"] | None:
        blocks = [self._by_entry(field, num_states) for field in self.slopes[1:] if field in self.arrays()]
        return side_by_side(*blocks) if blocks else None

    def covariates(self, frames: Frame) -> Float[Array, "T covariates"]:
        return jnp.hstack([frames.y[:, :0], *(values for _, values in self._covariate_terms(frames))])

    def exact_evidence(self, data: Padded, num_states: int, length: Length) -> Potential:
        frames = data.frames(self.lags)
        if self.matrix is None and not data.partial_frames and data.noise is None:
            regression = self.full_regression(self.num_entries(num_states) // self.components)
            values = regression_log_densities(*regression, self.covariates(frames), frames.y, frames.seen)
            return Potential.flat(values, 0)
        y = jnp.where(jnp.arange(len(data.y))[:, None] < self.lags, jnp.nan, data.y) if self.lags else data.y

        def reduce(part: LinearEmission) -> Potential:
            matrix = jnp.zeros((y.shape[1], 0)) if part.matrix is None else part.matrix
            return reduce_frames(
                matrix, part.offset(frames), part.cov, y, data.partial_frames, length, data.noise
            )

        return self.for_entries(reduce, num_states)


class NonlinearEmission(NoisyEmission):
    """y = function(x) + bias + noise, for a differentiable JAX function or a part such as `Perceptron`."""

    function: Any
    bias: Float[AnyArray, "*KC m"]
    cov: Float[AnyArray, "*KC m m"]
    input_matrix: Float[AnyArray, "*K m p"] | None = None
    lag_matrix: Float[AnyArray, "*K m lags*m"] | None = None
    dof: Float[AnyArray, "*K"] | None = None
    bias_probs: Float[AnyArray, "*K C"] | None = None

    axes = _AXES

    def __post_init__(self) -> None:
        if not isinstance(self.function, Part):
            vars(self)["function"] = Function(self.function)
        super().__post_init__()

    def check_latent(self, state_dim: int) -> None:
        if (shape := output_shape(self.function, state_dim)) != self.bias.shape[-1:]:
            raise ValueError(
                f"{self.title('function')} gives the shape {shape}, but the bias has "
                f"{self.bias.shape[-1]} channels"
            )

    def signal(self, x: Latent) -> Float[Array, " m"]:
        return self.function(x)
