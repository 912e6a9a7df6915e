"""Typed values as rows of unsigned words, with one word per element."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from numpy.typing import NDArray

from jaxals.engine.rules import digest_jaxprs
from jaxals.errors import InputError, MachineError
from jaxals.grammar.declarations import Operator, Partial


@dataclass(frozen=True)
class ValueType:
    """A pytree of shapes and dtypes."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def create(cls, declared: Any, subject: str) -> "ValueType":
        leaves, structure = jax.tree.flatten(declared)
        try:
            types = tuple(map(_convert_leaf_type, leaves))
        except TypeError:
            types = ()
        if not types or any(each.dtype.kind not in "biuf" or not each.size for each in types):
            raise InputError(
                f"the type of {subject} must be a dtype, a jax.ShapeDtypeStruct or a pytree of "
                f"those, not {declared!r:.80}"
            )
        return cls(structure, types)

    @property
    def element_count(self) -> int:
        return sum(leaf.size for leaf in self.leaves)

    @property
    def byte_count(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in self.leaves)

    def create_zeros(self, batch_shape: tuple[int, ...]) -> Any:
        zeros = [lax.full((*batch_shape, *leaf.shape), 0, leaf.dtype) for leaf in self.leaves]
        return jax.tree.unflatten(self.structure, zeros)

    def convert_examples(self, values: Any, subject: str) -> Any:
        """Values of this type, with the examples on their first axis. None may change."""
        arrays = []
        for leaf, part in zip(self.leaves, self.list_parts(values, subject), strict=True):
            arrays.append(array := _convert_exactly(part, leaf.dtype, subject))
            if not array.ndim or array.shape[1:] != leaf.shape or not len(array):
                expected = ", ".join(["examples", *map(str, leaf.shape)])
                raise InputError(f"{subject} has shape {list(array.shape)}, not [{expected}]")
        if len({len(array) for array in arrays}) > 1:
            raise InputError(f"the parts of {subject} have different numbers of examples")
        return jax.tree.unflatten(self.structure, arrays)

    def cast_result(self, value: Any) -> Any:
        """In a trace: an operator's result as a value of this type."""
        arrays = []
        for leaf, part in zip(self.leaves, self.list_parts(value, "its result"), strict=True):
            array = jnp.asarray(part)
            if array.shape != leaf.shape or (array.dtype.kind == "f" and leaf.dtype.kind != "f"):
                raise InputError(
                    f"it returns {array.dtype}{list(array.shape)}, but the nonterminal has "
                    f"{leaf.dtype}{list(leaf.shape)}"
                )
            arrays.append(lax.convert_element_type(array, leaf.dtype))
        return jax.tree.unflatten(self.structure, arrays)

    def list_parts(self, value: Any, subject: str) -> list[Any]:
        try:
            return self.structure.flatten_up_to(value)
        except (TypeError, ValueError):
            raise InputError(f"{subject} must have the structure {self.structure}") from None


def _convert_leaf_type(leaf: Any) -> jax.ShapeDtypeStruct:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
    dtype = np.int32 if leaf is int else np.float32 if leaf is float else leaf
    return jax.ShapeDtypeStruct((), np.dtype(dtype))


class WordFormat(NamedTuple):
    """The row that holds a value of any type of one grammar. Unused words are 0."""

    dtype: np.dtype
    width: int
    flag_mask: int  # the flags that the grammar's operators can raise

    @classmethod
    def create(cls, types: Sequence[ValueType], flag_mask: int) -> "WordFormat":
        itemsize = max(leaf.dtype.itemsize for each in types for leaf in each.leaves)
        width = max(value_type.element_count for value_type in types)
        return cls(np.dtype(f"u{max(itemsize, 4)}"), width, flag_mask)

    def scope_x64(self) -> Any:
        """A context in which JAX has 64-bit types if and only if these words need them."""
        return jax.enable_x64(self.dtype.itemsize == 8)

    def encode_examples(self, value_type: ValueType, values: Any, subject: str) -> NDArray[Any]:
        """On the host: [example, word], for values with the examples on their first axis."""
        arrays = map(
            np.ascontiguousarray, jax.tree.leaves(value_type.convert_examples(values, subject))
        )
        columns = [array.view(f"u{array.itemsize}").reshape(len(array), -1) for array in arrays]
        words = np.hstack(columns).astype(self.dtype)
        return np.pad(words, [(0, 0), (0, self.width - words.shape[1])])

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
        if padding := self.width - value_type.element_count:
            pieces.append(lax.full((padding,), 0, self.dtype))
        return lax.concatenate(pieces, 0)

    def decode(self, value_type: ValueType, words: Array) -> Any:
        """The inverse of `encode`."""
        parts, start = [], 0
        for leaf in value_type.leaves:
            part = words if leaf.size == self.width else words[start : start + leaf.size]
            start += leaf.size
            if leaf.dtype.kind in "if":
                part = lax.convert_element_type(part, np.dtype(f"u{leaf.dtype.itemsize}"))
                part = lax.bitcast_convert_type(part, leaf.dtype)
            parts.append(lax.reshape(lax.convert_element_type(part, leaf.dtype), leaf.shape))
        return jax.tree.unflatten(value_type.structure, parts)

    def trace_function(
        self,
        function: Callable[..., Any],
        argument_types: Sequence[ValueType],
        result_type: ValueType,
        subject: str,
    ) -> "WordFunction":
        """`function`, which returns a value or a `Partial`, on rows of words."""

        def call(*rows: Array) -> tuple[Array, Array]:
            result = function(*map(self.decode, argument_types, rows))
            value, exists = result if isinstance(result, Partial) else (result, True)
            words = self.encode(result_type, result_type.cast_result(value))
            return words, jnp.asarray(exists, bool).reshape(())

        return WordFunction(self._trace_rows(call, len(argument_types), subject))

    def trace_operator(
        self,
        operator: Operator,
        argument_types: Sequence[ValueType],
        result_type: ValueType,
        subject: str,
    ) -> "TypedFunction":
        def call(arguments: list[Any], flags: list[Any]) -> tuple[Any, Any]:
            if not self.flag_mask:
                return result_type.cast_result(operator.function(*arguments)), None
            value, result_flags = operator._apply(arguments, flags)
            return result_type.cast_result(value), result_flags

        arguments = [jax.tree.unflatten(each.structure, each.leaves) for each in argument_types]
        flags = [jax.ShapeDtypeStruct((), np.uint8) if self.flag_mask else None] * len(arguments)
        jaxpr = self._trace(call, (arguments, flags), subject)
        return TypedFunction(jaxpr, tuple(argument_types), result_type)

    def convert_function(self, function: "TypedFunction", subject: str) -> "WordFunction":
        """An operator on rows of words."""

        def call(*rows: Array) -> tuple[Array, Any]:
            arguments = list(map(self.decode, function.argument_types, rows))
            value, flags = function(
                arguments, [np.uint8(0) if self.flag_mask else None] * len(rows)
            )
            return self.encode(function.result_type, value), flags is None or flags == 0

        return WordFunction(self._trace_rows(call, len(function.argument_types), subject))

    def _trace_rows(self, function: Callable[..., Any], row_count: int, subject: str) -> Any:
        rows = [jax.ShapeDtypeStruct((self.width,), self.dtype)] * row_count
        return self._trace(function, rows, subject)

    def _trace(self, function: Callable[..., Any], arguments: Sequence[Any], subject: str) -> Any:
        try:
            with self.scope_x64(), jax.disable_jit(False), jax.numpy_dtype_promotion("standard"):
                return jax.make_jaxpr(function)(*arguments)
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            raise MachineError(f"{subject} cannot be traced: {first_line}") from error


class TypedFunction:
    """A traced operator: from values and their flags to a value and its flags.

    Flags are None in a grammar whose operators raise none.
    """

    __slots__ = "__dict__", "jaxpr"  # as in `WordFunction`

    def __init__(
        self, jaxpr: Any, argument_types: tuple[ValueType, ...], result_type: ValueType
    ) -> None:
        self.jaxpr, self.argument_types, self.result_type = jaxpr, argument_types, result_type
        self.digest = digest_jaxprs([jaxpr, repr((argument_types, result_type))])

    def __call__(self, arguments: Sequence[Any], flags: Sequence[Any]) -> tuple[Any, Any]:
        results = core.jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves((arguments, flags)))
        results, count = [*map(jnp.asarray, results), None], len(self.result_type.leaves)
        return jax.tree.unflatten(self.result_type.structure, results[:count]), results[count]


class WordFunction:
    """A traced function from rows of words to a row and whether that is defined."""

    # `digest_object` cannot read a jaxpr. It skips a slot, and reads `digest` instead.
    __slots__ = "__dict__", "jaxpr"

    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr, self.digest = jaxpr, digest_jaxprs(jaxpr)

    @property
    def arity(self) -> int:
        return len(self.jaxpr.in_avals)

    def __call__(self, *rows: Array) -> tuple[Array, Array]:
        """Rows past the function's arity are ignored."""
        words, is_defined = core.jaxpr_as_fun(self.jaxpr)(*rows[: self.arity])
        return jnp.asarray(words), jnp.asarray(is_defined)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _convert_exactly(values: Any, dtype: np.dtype, subject: str) -> Any:
    """Floats are rounded to a float dtype. No other value may change."""
    if isinstance(values, jax.Array | np.ndarray) and values.dtype == dtype:
        return values
    if isinstance(values, jax.core.Tracer) or (
        isinstance(values, list | tuple) and is_traced(values)
    ):
        array = jnp.asarray(values)
        if not np.can_cast(array.dtype, dtype, "same_kind" if dtype.kind == "f" else "safe"):
            raise InputError(f"{subject} is a traced array of {array.dtype}: cast it to {dtype}")
        return array.astype(dtype)
    # NumPy turns a list with integers on both sides of 2^63 into floats.
    given = np.array(values, object if isinstance(values, list | tuple) else None)
    try:
        with np.errstate(all="ignore"):
            converted = given.astype(dtype, order="C")
        changed = converted.astype(object) != given.astype(object)
        if dtype.kind == "f" and given.dtype.kind in "biufO":
            changed = np.isinf(converted) & (abs(given) < math.inf)
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{subject} does not fit in an array of {dtype}: {error}") from None
    if changed.any():
        raise InputError(f"{subject} holds {given[changed].tolist()[0]!r:.40}, which is no {dtype}")
    return converted
