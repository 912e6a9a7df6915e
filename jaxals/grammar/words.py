"""Typed values as rows of unsigned words, with one word per element."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxals.grammar.declarations import OVERFLOW, UNDEFINED, UNSPECIFIED, Operator
from jaxals.grammar.values import ValueType

_OVERFLOW_WORD = np.uint64(2**63)


class WordFormat(NamedTuple):
    """The row that holds a value of any type of one grammar. Unused words are 0.

    Bottom-up search stores a value's flags in its row, if a tree with flags can still matter: in
    one more word, or as a reserved word where that stands for the only flag.
    """

    dtype: np.dtype
    value_width: int
    flag_mask: int  # the flags that the grammar's operators can raise
    flag_storage: Literal["none", "extra word", "reserved word"]

    @classmethod
    def create(cls, types: Sequence[ValueType], operators: Sequence[Operator]) -> "WordFormat":
        dtypes = {leaf.dtype for value_type in types for leaf in value_type.leaves}
        itemsize = max(4, *(dtype.itemsize for dtype in dtypes))
        width = max(value_type.element_count for value_type in types)
        flag_mask = int(np.bitwise_or.reduce([0, *(operator._flag_mask for operator in operators)]))
        word_format = cls(np.dtype(f"u{itemsize}"), width, flag_mask, "extra word")
        is_lazy = any(operator._is_lazy for operator in operators)
        if not flag_mask or (flag_mask == UNDEFINED and not is_lazy):
            return word_format._replace(flag_storage="none")
        wide_dtypes = {dtype.name for dtype in dtypes if dtype.itemsize == 8}
        is_reserved = all(operator._reserves_min_integer for operator in operators)
        if is_reserved and (flag_mask, width, wide_dtypes) == (OVERFLOW, 1, {"int64"}):
            return word_format._replace(flag_storage="reserved word")
        return word_format

    @property
    def width(self) -> int:
        """Of a row with its flags."""
        return self.value_width + (self.flag_storage == "extra word")

    @property
    def has_undecided_values(self) -> bool:
        return bool(self.flag_mask & (UNSPECIFIED | OVERFLOW))

    def scope_x64(self) -> Any:
        """A context in which JAX has 64-bit types if and only if these words need them."""
        return jax.enable_x64(self.dtype.itemsize == 8)

    def encode_examples(self, value_type: ValueType, values: Any, subject: str) -> NDArray[Any]:
        """On the host: [example, word], for values with the examples on their first axis."""
        parts = jax.tree.leaves(value_type.convert_examples(values, subject))
        arrays = map(np.ascontiguousarray, parts)
        columns = [array.view(f"u{array.itemsize}").reshape(len(array), -1) for array in arrays]
        words = np.hstack(columns).astype(self.dtype)
        return np.pad(words, [(0, 0), (0, self.value_width - words.shape[1])])

    def decode_examples(self, value_type: ValueType, words: NDArray[Any]) -> Any:
        """The inverse of `encode_examples`."""
        parts, start = [], 0
        for leaf in value_type.leaves:
            bits = words[:, start : (start := start + leaf.size)].astype(f"u{leaf.dtype.itemsize}")
            parts.append(bits.view(leaf.dtype).reshape(len(words), *leaf.shape))
        return jax.tree.unflatten(value_type.structure, parts)

    def encode(self, value_type: ValueType, value: Any) -> Array:
        """In a trace: the words of one value."""
        pieces = []
        for leaf, array in zip(value_type.leaves, jax.tree.leaves(value), strict=True):
            if leaf.dtype.kind in "if":
                array = lax.bitcast_convert_type(array, np.dtype(f"u{leaf.dtype.itemsize}"))
            pieces.append(lax.reshape(lax.convert_element_type(array, self.dtype), (leaf.size,)))
        if padding := self.value_width - value_type.element_count:
            pieces.append(lax.full((padding,), 0, self.dtype))
        return lax.concatenate(pieces, 0)

    def decode(self, value_type: ValueType, words: Array) -> Any:
        """The inverse of `encode`."""
        parts, start = [], 0
        for leaf in value_type.leaves:
            part = words if leaf.size == len(words) else words[start : start + leaf.size]
            start += leaf.size
            if leaf.dtype.kind in "if":
                part = lax.convert_element_type(part, np.dtype(f"u{leaf.dtype.itemsize}"))
                part = lax.bitcast_convert_type(part, leaf.dtype)
            parts.append(lax.reshape(lax.convert_element_type(part, leaf.dtype), leaf.shape))
        return jax.tree.unflatten(value_type.structure, parts)

    def widen_rows(self, words: NDArray[Any]) -> NDArray[Any]:
        """On the host: the rows [..., word] of values without flags."""
        return np.pad(words, [(0, 0)] * (words.ndim - 1) + [(0, self.width - self.value_width)])

    def attach_flags(self, words: Array, flags: Any) -> Array:
        """In a trace: the row of one value. Values that mean nothing get equal words."""
        if self.flag_storage == "none":
            return words
        if self.flag_storage == "reserved word":
            return jnp.where(flags == 0, words, _OVERFLOW_WORD)
        words = jnp.where(flags <= UNSPECIFIED, words, self.dtype.type(0))
        return jnp.concatenate([words, jnp.asarray(flags, self.dtype)[None]])

    def read_flags(self, rows: Any) -> Any:
        """The flags of NumPy or JAX rows [..., word], as uint8."""
        if self.flag_storage == "none":
            return np.zeros(rows.shape[:-1], np.uint8)
        if self.flag_storage == "reserved word":
            return (rows[..., 0] == _OVERFLOW_WORD).astype(np.uint8) * np.uint8(OVERFLOW)
        return rows[..., -1].astype(np.uint8)
