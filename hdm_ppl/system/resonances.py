"""From vocal-tract resonances to LPC cepstra (Lee 7.1)."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from hdm_ppl.system.checks import check_count
from hdm_ppl.system.part import Part

# Lee 7.1.2: the knots of each half cycle of the cosine, in half cycles, and their spacing in bandwidth.
_KNOTS = np.array([0, 1 / 8, 1 / 4, 3 / 4, 7 / 8, 1])
_BANDWIDTH_STEP_HZ = 50.0


def _on_triangles(half_cycles: Array, steps: Array, log_decay: np.ndarray) -> Array:
    """cos(pi half_cycles) exp(log_decay steps), linear on the two triangles of each cell of the grid."""
    whole, step = jnp.floor(half_cycles), jnp.floor(steps)
    phase, down = half_cycles - whole, steps - step
    low, high, left, right = (
        jnp.select([phase < knot for knot in _KNOTS[1:-1]], list(values[:-1]), values[-1])
        for table in (_KNOTS, np.cos(np.pi * _KNOTS))
        for values in (table[:-1], table[1:])
    )
    across, drop = (phase - low) / (high - low), jnp.expm1(log_decay)
    plane = jnp.where(
        across > down,
        left + across * (right - left) + down * drop * right,
        left + down * drop * left + across * (right - left) * (1 + drop),
    )
    return (1 - 2 * (whole % 2)) * jnp.exp(log_decay * step) * plane


class Cepstra(Part):
    """Cepstra 1 to `count` of the all-pole filter whose x is (F1, ..., Fp, B1, ..., Bp), in Hz.

    Args:
        sampling_rate: in Hz.
        piecewise: Lee's piecewise linear approximation (7.7), in place of the exact mapping (7.5).
    """

    sampling_rate: float
    count: int = 15
    piecewise: bool = False

    static = ("sampling_rate", "count", "piecewise")

    def check(self) -> None:
        check_count(self.title("count"), self.count)
        if not 0 < self.sampling_rate < np.inf:
            raise ValueError(f"{self.title('sampling_rate')} is {self.sampling_rate!r}; it must be positive")
        vars(self).update(sampling_rate=float(self.sampling_rate), count=int(self.count))

    def __call__(self, x: Float[Array, " n"]) -> Float[Array, " count"]:
        if len(x) % 2:
            raise ValueError("Cepstra needs a bandwidth for each frequency, so an even size")
        orders = np.arange(1.0, self.count + 1)[:, None]
        if self.piecewise:
            frequencies, bandwidths = x.reshape(2, -1)
            log_decay = -np.pi * orders * _BANDWIDTH_STEP_HZ / self.sampling_rate
            terms = _on_triangles(
                2 * orders * frequencies / self.sampling_rate, bandwidths / _BANDWIDTH_STEP_HZ, log_decay
            )
        else:
            terms = self.pole_powers(x)[0]
        return (2 / orders * terms).sum(1)

    def pole_powers(self, x: Float[Array, " n"]) -> tuple[Float[Array, "count p"], Float[Array, "count p"]]:
        """Each pole to the powers 1 to `count`, real and imaginary. Products are cheaper than cosines."""
        angle, decay = np.pi / self.sampling_rate * jnp.asarray(x).reshape(2, -1)
        real, imaginary = jnp.exp(-decay) * jnp.cos(2 * angle), jnp.exp(-decay) * jnp.sin(2 * angle)

        def raised(power: tuple[Array, Array], _: None) -> tuple[tuple, tuple]:
            return (power[0] * real - power[1] * imaginary, power[0] * imaginary + power[1] * real), power

        return lax.scan(raised, (real, imaginary), length=self.count)[1]
