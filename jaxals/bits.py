"""Helpers for machines that keep their state in few words.

Packed values are tuples of uint32 scalars. Batched, each word is one flat array, and reading or
writing a field compiles to vector shifts and selects instead of gathers and scatters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

__all__ = ["Packed", "lookup"]

Words = tuple[Array, ...]
_MAX_SPLIT_LENGTH = 8


def lookup(table: ArrayLike, index: ArrayLike) -> Array:
    """`table[index]` without the handling of negative indices.

    Args:
        table: An array, indexed on its first axis.
        index: One or more integers. Out of range, they read an end of the table.
    """
    table, index = jnp.asarray(table), jnp.asarray(index)
    if index.ndim:
        return table.at[index].get(mode="clip", wrap_negative_indices=False)
    if isinstance(entries := split_vector(table), tuple):
        return reduce(
            lambda low, n: jnp.where(index >= n, entries[n], low), range(1, len(table)), entries[0]
        )
    return lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)


def read_element(array: Array, index: ArrayLike) -> Array:
    """Of the flattened array. Unlike `lookup`, it reads even a short vector from memory."""
    return lax.dynamic_index_in_dim(array.ravel(), index, 0, False, allow_negative_indices=False)


def write_row(index: ArrayLike, array: Array, value: Array) -> Array:
    """`array.at[index].set(value)` without the handling of negative indices."""
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def split_vector(array: Array) -> Array | tuple[Array, ...]:
    """The scalars of a short vector. Any other array is returned as it is."""
    is_short = array.ndim == 1 and 0 < len(array) <= _MAX_SPLIT_LENGTH
    return tuple(lax.unstack(array)) if is_short else array


def count_leading(holds: Callable[[Array], Any], count: ArrayLike, max_count: int) -> Array:
    """How many indices below `count` satisfy `holds`, which is true up to some index only."""
    found = jnp.int32(0)
    for power in reversed(range(max_count.bit_length())):
        further = found + 2**power
        found = lax.select((further <= count) & holds(further - 1), further, found)
    return found


@dataclass(frozen=True)
class Packed:
    """An array of small unsigned fields, stored in a tuple of uint32 words.

    Attributes:
        length: The number of fields.
        bits: The width of each field.
    """

    length: int
    bits: int

    @property
    def per_word(self) -> int:
        """How many fields one word holds."""
        return 32 // self.bits

    @property
    def words(self) -> int:
        """How many words hold all the fields."""
        return -(-self.length // self.per_word)

    def zeros(self) -> Words:
        """The words with 0 in every field."""
        return (jnp.uint32(0),) * self.words

    def get(self, words: Words | Array, index: ArrayLike) -> Array:
        """One field, as int32.

        Args:
            words: The packed fields. A single array of words serves too.
            index: Which field. Out of range, the value is arbitrary.
        """
        word_index, shift = self._locate(index)
        if isinstance(words, tuple):
            word = words[0]
            for other_index in range(1, self.words):
                word = jnp.where(word_index == other_index, words[other_index], word)
        else:
            word = lookup(words, word_index)
        return (word >> shift & self._mask).astype(jnp.int32)

    def set[W: (Words, Array)](self, words: W, index: ArrayLike, value: ArrayLike) -> W:
        """The words with one field replaced.

        Args:
            words: The packed fields. A single array of words serves too.
            index: Which field. It must be in range.
            value: The new content, of which the low `bits` bits are kept.
        """
        word_index, shift = self._locate(index)
        field = (jnp.asarray(value).astype(jnp.uint32) & self._mask) << shift
        keep = ~(self._mask << shift)
        if not isinstance(words, tuple):
            is_target = lax.iota(np.uint32, self.words) == word_index
            return jnp.where(is_target, words & keep | field, words)
        if self.words == 1:
            return (words[0] & keep | field,)
        return tuple(
            jnp.where(word_index == n, word & keep | field, word) for n, word in enumerate(words)
        )

    def pack(self, values: ArrayLike) -> Words:
        """The words for given fields.

        Args:
            values: Integers with the fields on the last axis.
        """
        return tuple(jnp.unstack(self.pack_array(values), axis=-1))

    def pack_array(self, values: ArrayLike) -> Array:
        """`pack`, with the words on the last axis of one array.

        Args:
            values: Integers with the fields on the last axis.
        """
        fields = jnp.asarray(values).astype(jnp.uint32) & self._mask
        padding = [(0, 0)] * (fields.ndim - 1) + [(0, self.words * self.per_word - self.length)]
        grouped = jnp.pad(fields, padding).reshape(*fields.shape[:-1], self.words, self.per_word)
        shifts = np.arange(self.per_word, dtype=np.uint32) * np.uint32(self.bits)
        return (grouped << jnp.broadcast_to(shifts, grouped.shape)).sum(-1, dtype=jnp.uint32)

    def unpack(self, words: Words | NDArray[np.uint32]) -> NDArray[np.int32]:
        """On the host: all fields, on a new last axis.

        Args:
            words: The packed fields, with the words on the first axis.
        """
        word_indices, shifts = self._positions
        fields = np.asarray(words)[word_indices].T >> shifts
        values = (fields & self._mask).astype(np.int32)
        return values if values.ndim <= 2 else np.moveaxis(values.T, 0, -1)

    @cached_property
    def _positions(self) -> tuple[NDArray[np.intp], NDArray[np.uint32]]:
        word_indices, positions = np.divmod(np.arange(self.length), self.per_word)
        return word_indices, (positions * self.bits).astype(np.uint32)

    @cached_property
    def _mask(self) -> np.uint32:
        return np.uint32(2**self.bits - 1)

    def _locate(self, index: ArrayLike) -> tuple[Array, Array]:
        index = jnp.asarray(index).astype(jnp.uint32)
        word_index = lax.div(index, np.uint32(self.per_word))
        return word_index, (index - word_index * self.per_word) * self.bits
