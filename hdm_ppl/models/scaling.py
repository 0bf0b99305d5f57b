"""The location and spread of data, by which built-in programs scale their priors."""

from jaxtyping import Array, ArrayLike, Float

from hdm_ppl.system.checks import array_module, check_positive
from hdm_ppl.system.sequence import Data, as_sequences


def center_and_scale(
    y: Data, center: ArrayLike | None, scale: ArrayLike | None
) -> tuple[Float[Array, " m"], Float[Array, " m"]]:
    """Each channel's mean and standard deviation. With a given scale, the center defaults to 0."""
    sequences = as_sequences(y)
    xp = array_module((sequences, center, scale))
    ones = xp.ones(sequences[0].y.shape[1])
    if scale is not None:
        check_positive("scale", scale)
        return ones * (0 if center is None else center), ones * scale
    if all(sequence.is_blank for sequence in sequences):
        raise ValueError(
            "y is blank, so it cannot scale the priors; give the model a scale, such as scale=1.0"
        )
    values = xp.concatenate([sequence.y for sequence in sequences])
    seen = ~xp.isnan(values)
    counts = xp.maximum(seen.sum(0), 1)
    mean = xp.where(seen, values, 0).sum(0) / counts
    spread = xp.sqrt((xp.where(seen, values - mean, 0) ** 2).sum(0) / counts)
    # A constant or absent channel has no spread of its own, so it borrows one.
    size = xp.abs(mean)
    borrowed = xp.where(size > 0, size, xp.where(spread.max() > 0, spread.max(), 1))
    return mean if center is None else ones * center, xp.where(spread > 1e-12 * size, spread, borrowed)
