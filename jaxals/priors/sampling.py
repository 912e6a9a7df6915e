"""Draws a token from a row of probabilities."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import count_leading, lookup


def compute_thresholds(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """[..., token]: the probability of all earlier tokens, or 1 past the last possible token."""
    sums = np.cumsum(weights, axis=-1)
    earlier = np.concatenate([np.zeros_like(sums[..., :1]), sums[..., :-1]], axis=-1)
    totals = sums[..., -1:]
    return np.divide(earlier, totals, out=np.ones_like(earlier), where=totals > 0)


def scale_thresholds(thresholds: NDArray[np.float64]) -> NDArray[np.uint32]:
    """Thresholds for draws of 31 bits."""
    return np.round(thresholds * 2**31).astype(np.uint32)


def select_token(thresholds: ArrayLike, row: Array, draw: Array) -> Array:
    """The token for a uniform `draw` below 1, in the same units as `thresholds`."""
    token_count, entries = np.shape(thresholds)[-1], jnp.ravel(thresholds)

    def is_reached(index: Array) -> Array:
        return lookup(entries, row * token_count + index + 1) <= draw

    return count_leading(is_reached, token_count - 1, token_count - 1)


class ThresholdTable(NamedTuple):
    """The table of an address prior that random draws read."""

    thresholds: ArrayLike  # [cell, menu, token], from `scale_thresholds`

    def count_tokens(self, row: Array) -> Array:
        """1 if the row has any token: only then is its first threshold 0."""
        first = lookup(jnp.ravel(self.thresholds), row * np.shape(self.thresholds)[2])
        return (first == 0).astype(jnp.int32)

    def get_cell(self, row: Array) -> Array:
        return lax.div(row, np.int32(np.shape(self.thresholds)[1]))

    def select_token(self, row: Array, draw: Array) -> Array:
        return select_token(self.thresholds, row, draw)
