"""Operators and their inverses, each traced once."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxals import xla
from jaxals.engine.rules import digest_jaxprs
from jaxals.errors import MachineError
from jaxals.grammar.declarations import Operator, Partial
from jaxals.grammar.values import ValueType
from jaxals.grammar.words import WordFormat


class _TracedFunction:
    # `digest_object` cannot read a jaxpr. It skips a slot, and reads `digest` instead.
    __slots__ = "__dict__", "jaxpr"

    def __init__(
        self, word_format: WordFormat, function: Callable[..., Any], subject: str, *arguments: Any
    ) -> None:
        promotion = jax.numpy_dtype_promotion("standard")
        try:
            with word_format.scope_x64(), jax.disable_jit(False), promotion:
                self.jaxpr = self._trace(function, *arguments)
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            raise MachineError(f"{subject} cannot be traced: {first_line}") from error
        self.digest = digest_jaxprs(self.jaxpr)

    def _trace(self, function: Callable[..., Any], *arguments: Any) -> xla.Jaxpr:
        return xla.trace(function, *arguments)[0]

    def _call(self, arrays: Sequence[Any]) -> list[Array]:
        return list(map(jnp.asarray, xla.evaluate_jaxpr(self.jaxpr, *arrays)))


class TypedFunction(_TracedFunction):
    """An operator: from values and their flags to a value and its flags.

    Flags are None in a grammar whose operators raise none.
    """

    def __init__(
        self,
        word_format: WordFormat,
        operator: Operator,
        argument_types: Sequence[ValueType],
        result_type: ValueType,
        subject: str,
    ) -> None:
        def call(arguments: list[Any], flags: list[Any]) -> tuple[Any, Any]:
            if not word_format.flag_mask:
                return result_type.cast_result(operator.function(*arguments)), None
            value, result_flags = operator._apply(arguments, flags)
            return result_type.cast_result(value), result_flags

        arguments = [jax.tree.unflatten(t.structure, t.leaves) for t in argument_types]
        flags = jax.ShapeDtypeStruct((), np.uint8) if word_format.flag_mask else None
        super().__init__(word_format, call, subject, arguments, [flags] * len(arguments))
        self.argument_types, self.result_type = tuple(argument_types), result_type

    def _trace(self, function: Callable[..., Any], *arguments: Any) -> xla.Jaxpr:
        """Without the rewrites of `xla.trace`, which could change a derivative."""
        return jax.make_jaxpr(function)(*arguments)

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for two functions that can replace each other."""
        return self.digest, self.argument_types, self.result_type

    def __call__(self, arguments: Sequence[Any], flags: Sequence[Any]) -> tuple[Any, Any]:
        results = [*self._call(jax.tree.leaves((arguments, flags))), None]
        count = len(self.result_type.leaves)
        return jax.tree.unflatten(self.result_type.structure, results[:count]), results[count]


class WordFunction(_TracedFunction):
    """For bottom-up search: from rows of words to a row, and whether that is worth storing."""

    def __init__(
        self, word_format: WordFormat, function: Callable[..., Any], arity: int, subject: str
    ) -> None:
        row = jax.ShapeDtypeStruct((word_format.width,), word_format.dtype)
        super().__init__(word_format, function, subject, *[row] * arity)
        self.arity = arity

    @classmethod
    def from_operator(cls, word_format: WordFormat, function: TypedFunction) -> "WordFunction":
        def call(*rows: Array) -> tuple[Array, Any]:
            arguments = list(map(word_format.decode, function.argument_types, rows))
            flags = [word_format.read_flags(row) for row in rows if word_format.flag_mask]
            value, result_flags = function(arguments, flags)
            row = word_format.encode(function.result_type, value)
            if word_format.flag_storage == "none":
                return row, result_flags is None or result_flags == 0
            return word_format.attach_flags(row, result_flags), True

        return cls(word_format, call, len(function.argument_types), "an operator")

    @classmethod
    def from_inverse(
        cls,
        word_format: WordFormat,
        inverse: Callable[..., Any],
        argument_types: Sequence[ValueType],
        result_type: ValueType,
        subject: str,
    ) -> "WordFunction":
        """`inverse` returns a value or a `Partial`. It does not exist for arguments with flags."""

        def call(*rows: Array) -> tuple[Array, Array]:
            result = inverse(*map(word_format.decode, argument_types, rows))
            value, exists = result if isinstance(result, Partial) else (result, True)
            exists = jnp.asarray(exists, bool).reshape(())
            for row in rows if word_format.flag_storage != "none" else ():
                exists &= word_format.read_flags(row) == 0
            words = word_format.encode(result_type, result_type.cast_result(value))
            return word_format.attach_flags(words, np.uint8(0)), exists

        return cls(word_format, call, len(argument_types), subject)

    def __call__(self, *rows: Array) -> tuple[Array, Array]:
        """Rows past the function's arity are ignored."""
        row, is_valid = self._call(rows[: self.arity])
        return row, is_valid
