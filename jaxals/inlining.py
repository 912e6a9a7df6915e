"""Small sorts and matrix products, written with operations that XLA emits inline.

XLA calls its runtime for the originals, which costs more than they do and splits a loop or a fused
kernel in two. Each function returns None for operands that are better left to the runtime.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

MAX_SORT_LENGTH, MAX_PRODUCT_COUNT = 256, 2**14
_MAX_NETWORK_LENGTH = 8


def sort(operands: Sequence[Array], axis: int, key_count: int) -> list[Array] | None:
    """A stable `lax.sort`."""
    keys = [*map(_convert_key, operands[:key_count])]
    if not 0 < operands[0].shape[axis] <= MAX_SORT_LENGTH or any(key is None for key in keys):
        return None
    return _sort_by_keys(keys, operands, axis)


def select_top(operand: Array, count: int, axis: int) -> list[Array] | None:
    """`lax.top_k`, which puts the lower index first among equals."""
    key = _convert_key(operand, is_total=True)
    if key is None or not 0 < operand.shape[axis] <= MAX_SORT_LENGTH:
        return None
    indices = lax.broadcasted_iota(np.int32, operand.shape, axis)
    results = _sort_by_keys([~key], [operand, indices], axis)
    return [lax.slice_in_dim(result, 0, count, axis=axis) for result in results]


def _convert_key(operand: Array, is_total: bool = False) -> Any:
    """Integers in the order of the operand. In a sort, zeros are equal and NaNs come last."""
    if operand.dtype.kind in "iu":
        return operand
    if operand.dtype.kind == "b":
        return operand.astype(np.int32)
    if operand.dtype not in (np.float16, np.float32, np.float64):
        return None
    if not is_total:
        operand = jnp.where(operand == 0, 0, jnp.where(jnp.isnan(operand), np.nan, operand))
    bits = lax.bitcast_convert_type(operand, np.dtype(f"i{operand.dtype.itemsize}"))
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _sort_by_keys(keys: Sequence[Array], operands: Sequence[Array], axis: int) -> list[Array]:
    length = operands[0].shape[axis]
    if len(operands) == 1 and keys[0] is operands[0] and length <= _MAX_NETWORK_LENGTH:
        elements = [*jnp.unstack(keys[0], axis=axis)]
        for low, high in _list_comparators(length):
            pair = elements[low], elements[high]
            elements[low], elements[high] = lax.min(*pair), lax.max(*pair)
        return [jnp.stack(elements, axis)]

    # An element's rank is the number of those that precede it. `axis` runs over the others.
    shape = (*operands[0].shape, length)

    def spread_others(array: Array) -> Array:
        return lax.broadcast_in_dim(array, shape, range(array.ndim))

    def spread_own(array: Array) -> Array:
        return jnp.broadcast_to(jnp.swapaxes(array[..., None], axis, -1), shape)

    def restore_axis(array: Array) -> Array:
        return jnp.moveaxis(array, -1, axis)

    own_indices = lax.broadcasted_iota(np.int32, shape, len(shape) - 1)
    precedes = lax.broadcasted_iota(np.int32, shape, axis) < own_indices
    for key in reversed(keys):
        other, own = spread_others(key), spread_own(key)
        precedes = jnp.where(other == own, precedes, other < own)
    ranks = lax.optimization_barrier(restore_axis(precedes.sum(axis, dtype=np.int32)))
    is_source = spread_others(ranks) == own_indices
    sources = jnp.where(is_source, lax.broadcasted_iota(np.int32, shape, axis), 0)
    indices = lax.optimization_barrier(restore_axis(sources.sum(axis, dtype=np.int32)))
    return [jnp.take_along_axis(array, indices, axis, mode="clip") for array in operands]


def _list_comparators(length: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange, which is the shortest network for up to 8 elements."""
    top = 1 << (length - 1).bit_length() >> 1
    for bit in (top >> shift for shift in range(top.bit_length())):
        bound, parity, distance = top, 0, bit
        while distance:
            yield from ((n, n + distance) for n in range(length - distance) if n & bit == parity)
            distance, bound, parity = bound - bit, bound >> 1, bit


def multiply(first: Array, second: Array, axes: Any, dtype: np.dtype) -> list[Array] | None:
    """`lax.dot_general` with the dimension numbers `axes`, as a sum of products."""
    (first_summed, second_summed), (first_batch, second_batch) = axes
    first_free = [n for n in range(first.ndim) if n not in (*first_summed, *first_batch)]
    second_free = [n for n in range(second.ndim) if n not in (*second_summed, *second_batch)]
    first = lax.transpose(first, (*first_batch, *first_free, *first_summed))
    second = lax.transpose(second, (*second_batch, *second_free, *second_summed))
    start, middle = len(first_batch), len(first_batch) + len(first_free)
    end = middle + len(second_free)
    shape = first.shape[:middle] + second.shape[start:]
    if math.prod(shape) > MAX_PRODUCT_COUNT or dtype.kind not in "iuf" or dtype.itemsize < 4:
        return None
    first = lax.broadcast_in_dim(first, shape, (*range(middle), *range(end, len(shape))))
    second = lax.broadcast_in_dim(second, shape, (*range(start), *range(middle, len(shape))))
    return [lax.reduce_sum(first.astype(dtype) * second.astype(dtype), range(end, len(shape)))]
