"""The base of every emission, and the Poisson one, which needs little more."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from hdm_ppl.kernels.cubature import average
from hdm_ppl.kernels.frames import Length
from hdm_ppl.kernels.gaussian import Moments, Potential
from hdm_ppl.kernels.small import inner
from hdm_ppl.system.checks import AnyArray, is_traced
from hdm_ppl.system.padded import Frame, Padded
from hdm_ppl.system.part import Part
from hdm_ppl.system.sequence import Sequence

if TYPE_CHECKING:  # NumPyro takes half a second to import, and smoothing seldom needs it
    from numpyro.distributions import Distribution

type Latent = Float[Array, " n"]


class Emission(Part):
    """How a frame depends on x. A subclass declares its fields and `axes`, and defines `distribution`.

    Methods that take an x see one state's parameters. An entry is a state and a component of its
    mixture; an emission that does not switch has the entries of one state.
    """

    # Whether `expand` averages over the posterior, or takes the tangent at its mean.
    averages: ClassVar[bool] = True

    def distribution(self, x: Latent, frame: Frame) -> "Distribution":
        """The law of each channel, independently of the others."""
        raise NotImplementedError(f"{type(self).__name__} must define distribution(x, frame)")

    @property
    def is_linear(self) -> bool:
        """Whether its log density is quadratic in x."""
        return False

    @property
    def components(self) -> int:
        return 1

    @property
    def lags(self) -> int:
        return 0

    def check_latent(self, state_dim: int) -> None:
        """Raise ValueError if it cannot take an x of this size."""

    def check_data(self, sequence: Sequence) -> None:
        if sequence.noise is not None:
            raise ValueError(f"noise adds to Gaussian or Student-t noise, which {type(self).__name__} lacks")

    def log_component_probs(self, num_states: int) -> Float[AnyArray, "K C"] | None:
        return None

    def num_entries(self, num_states: int) -> int:
        return self.components * (num_states if self.is_switching else 1)

    def of_entry(self, entry: Int[Array, ""]) -> Self:
        return self.of_state(entry)

    def for_entries(self, function: Callable[..., Any], num_states: int, *arguments: PyTree) -> Any:
        """Call `function(part, *arguments)` for each entry: a last axis of arguments and results."""
        entries = jnp.arange(self.num_entries(num_states))
        return jax.vmap(lambda entry, *rest: function(self.of_entry(entry), *rest), -1, -1)(
            entries, *arguments
        )

    def log_density(self, x: Latent, frame: Frame) -> Float[Array, ""]:
        law = self.distribution(x, frame)
        if law.event_shape:  # its missing entries could not be integrated out
            raise ValueError(
                f"{type(self).__name__}.distribution must be over independent channels, without an "
                "event shape"
            )
        y = jnp.where(frame.seen, frame.y, jax.lax.stop_gradient(law.support.feasible_like(frame.y)))
        return jnp.where(frame.seen, law.log_prob(y), 0).sum()

    def randomness(self, key: PRNGKeyArray, shape: tuple[int, int]) -> PyTree:
        """For each frame, what `draw` needs."""
        return jax.random.split(key, shape[0])

    def draw(self, randomness: PyTree, x: Latent, frame: Frame) -> Float[Array, " m"]:
        return jnp.asarray(self.distribution(x, frame).expand(frame.y.shape).sample(randomness), float)

    def predict(self, x: Latent, frame: Frame) -> Moments:
        """Of the frame, given its seen entries."""
        law = self.distribution(x, frame)
        return Moments(
            jnp.where(frame.seen, frame.y, law.mean),
            jnp.diag(jnp.where(frame.seen, 0, law.variance + 0 * frame.y)),
        )

    def tangent(self, x: Latent, frame: Frame) -> Potential:
        """The log density's value and gradient at x, with a precision that is never negative."""
        hessian = jax.hessian(self.log_density)(x, frame)
        scale = jnp.sqrt(jnp.abs(jnp.diagonal(hessian)))
        scale = jnp.where(scale > 0, scale, 1)
        sizes, axes = jnp.linalg.eigh(hessian / jnp.outer(scale, scale))
        axes *= scale[:, None]
        return Potential(x, *jax.value_and_grad(self.log_density)(x, frame), axes * jnp.abs(sizes) @ axes.T)

    def expand(self, around: Moments, frame: Frame) -> Potential:
        """The quadratic that stands in for the log density where x has these moments."""
        if not self.averages:
            return self.tangent(around.mean, frame)
        _, value, gradient, precision = average(lambda x: self.tangent(x, frame), around)
        return Potential(around.mean, value + 0.5 * inner(precision, around.cov), gradient, precision)

    def expected_log_density(self, moments: Moments, frame: Frame) -> Float[Array, ""]:
        """What the quadratic from `expand` gives, on average."""
        if self.averages:
            return average(lambda x: self.log_density(x, frame), moments)
        return self.tangent(moments.mean, frame).expected(moments)

    def exact_evidence(self, data: Padded, num_states: int, length: Length) -> Potential:
        """For a linear emission: log p(y[t] | x), with a last axis for the entries."""
        raise NotImplementedError


class PoissonEmission(Emission):
    """Counts with the rates exp(matrix x + bias + input_matrix inputs[t]). Without an x, `matrix` is None."""

    matrix: Float[AnyArray, "*K m n"] | None
    bias: Float[AnyArray, "*K m"]
    input_matrix: Float[AnyArray, "*K m p"] | None = None

    axes = {"matrix": ("channel", "latent"), "bias": ("channel",), "input_matrix": ("channel", "input")}
    optional = ("matrix",)

    def check_data(self, sequence: Sequence) -> None:
        super().check_data(sequence)
        y = sequence.y
        if not is_traced(y) and (wrong := np.argwhere((y < 0) | (y % 1 > 0))).size:
            frame, channel = wrong[0]
            raise ValueError(
                f"PoissonEmission needs counts, but y is {y[frame, channel]:.6g} at frame {frame}, "
                f"channel {channel}"
            )

    def distribution(self, x: Latent, frame: Frame) -> "Distribution":
        from numpyro.distributions import Poisson

        terms = (self.matrix, x), (self.input_matrix, frame.inputs)
        return Poisson(
            jnp.exp(sum((matrix @ v for matrix, v in terms if matrix is not None), self.bias)),
            validate_args=False,
        )

    def tangent(self, x: Latent, frame: Frame) -> Potential:
        matrix = jnp.zeros((len(self.bias), len(x))) if self.matrix is None else self.matrix
        rates = jnp.where(frame.seen, self.distribution(x, frame).mean, 0)
        return Potential(x, self.log_density(x, frame), (frame.y - rates) @ matrix, matrix.T * rates @ matrix)
