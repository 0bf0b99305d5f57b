"""Linear algebra on small matrices, written as loops that XLA compiles into the enclosing scan.

A LAPACK call would cost more than its arithmetic. Matrix axes come first, and batch axes follow
and broadcast. Every threshold is relative, so rescaling a problem changes nothing.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

type Scalar = Float[Array, "*batch"]
type Vector = Float[Array, "n *batch"]
type Matrix = Float[Array, "n n *batch"]

_LARGE = 20  # from this size a library's product is worth the call


def transpose(a: Matrix) -> Matrix:
    return a.swapaxes(0, 1)


def symmetrize(a: Matrix) -> Matrix:
    return 0.5 * (a + transpose(a))


def _batch_first(a: Matrix) -> Float[Array, "*batch n n"]:
    return jnp.moveaxis(a, (0, 1), (-2, -1))


def _batch_last(a: Float[Array, "*batch n n"]) -> Matrix:
    return jnp.moveaxis(a, (-2, -1), (0, 1))


def matmul(a: Matrix, b: Matrix) -> Matrix:
    if min(*a.shape[:2], b.shape[1]) >= _LARGE:
        return _batch_last(_batch_first(a) @ _batch_first(b))
    return (a[:, :, None] * b[None]).sum(1)


def matvec(a: Matrix, v: Vector) -> Vector:
    return (a * v[None]).sum(1)


def vecmat(v: Vector, a: Matrix) -> Vector:
    return (v[:, None] * a).sum(0)


def dot(u: Vector, v: Vector) -> Scalar:
    return (u * v).sum(0)


def outer(u: Vector, v: Vector) -> Matrix:
    return u[:, None] * v[None]


def inner(a: Matrix, b: Matrix) -> Scalar:
    """The trace of a' b."""
    return (a * b).sum((0, 1))


def sandwich(a: Matrix, middle: Matrix) -> Matrix:
    return matmul(matmul(a, middle), transpose(a))


def log_product(v: Vector) -> Scalar:
    """Logs are slow, so it takes one for each group of entries, too few to overflow."""
    return reduce(jnp.add, (jnp.log(v[start : start + 4].prod(0)) for start in range(0, len(v), 4)))


def identity_like(a: Matrix) -> Matrix:
    return jnp.eye(len(a), dtype=a.dtype).reshape(a.shape[:2] + (1,) * (a.ndim - 2))


def diagonal(a: Matrix) -> Vector:
    return (a * identity_like(a)).sum(0)


def _row_numbers(a: Matrix) -> Int[Array, "n *batch"]:
    return jnp.arange(len(a)).reshape((len(a),) + (1,) * (a.ndim - 2))


def _row(a: Array, k: Int[Array, ""]) -> Array:
    return lax.dynamic_index_in_dim(a, k, keepdims=False, allow_negative_indices=False)


def invert(a: Matrix) -> tuple[Matrix, Vector]:
    """The inverse of a positive definite matrix by Gauss-Jordan sweeps, and the pivots.

    The pivots multiply to the determinant, and are all positive just when `a` is positive definite.
    """
    rows = _row_numbers(a)

    def sweep(k: Int[Array, ""], state: tuple[Matrix, Vector]) -> tuple[Matrix, Vector]:
        a, pivots = state
        row, swept = _row(a, k), rows == k
        pivot = _row(row, k)
        row = jnp.where(swept, -1, row)
        rest = jnp.where(swept[:, None] | swept[None], 0, a)
        return rest - outer(row, row / pivot), jnp.where(swept, pivot, pivots)

    a, pivots = lax.fori_loop(0, len(a), sweep, (a, jnp.ones_like(a[0])))
    return -a, pivots


class Factors(NamedTuple):
    """`root root' = a`, and `whitener` undoes `root` in the directions where `a` is not zero."""

    root: Matrix
    whitener: Matrix


def factor(a: Matrix, tolerance: float | None = None) -> Factors:
    """Cholesky factors of a positive semi-definite matrix.

    A pivot that is at most `tolerance` times its diagonal entry gives a column of zeros.
    """
    if tolerance is None:
        tolerance = 4 * len(a) * float(jnp.finfo(a.dtype).eps)
    rows = _row_numbers(a)
    floors = tolerance * jnp.abs(diagonal(a))

    def eliminate(k: Int[Array, ""], state: tuple[Matrix, Matrix]) -> tuple[Matrix, Matrix]:
        # Rows before k already hold the transposed root and the whitener.
        a, whitener = state
        row = _row(a, k)
        pivot = _row(row, k)
        usable = pivot > _row(floors, k)
        scale = jnp.where(usable, lax.rsqrt(jnp.where(usable, pivot, 1)), 0)
        row = jnp.where(rows >= k, row * scale, 0)
        below = jnp.where(rows > k, row, 0)
        whitener_row = _row(whitener, k) * scale
        current = (rows == k)[:, None]
        return (
            jnp.where(current, row[None], a - outer(below, row)),
            jnp.where(current, whitener_row[None], whitener - outer(below, whitener_row)),
        )

    start = a, jnp.broadcast_to(identity_like(a), a.shape)
    upper, whitener = lax.fori_loop(0, len(a), eliminate, start)
    return Factors(transpose(upper), whitener)
