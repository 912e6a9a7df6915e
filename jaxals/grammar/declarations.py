"""What the productions of a grammar are declared with."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

# The flags of a value on one example, as bits of a uint8. A value without flags is defined.
UNDEFINED = 1  # outside the domain of an operator


@dataclass(frozen=True)
class Operator:
    """A function on the values of one example. Calling it with nonterminals gives a production.

    Attributes:
        name: Its name in a program's text.
        function: A JAX function. Its result is cast to the type of the nonterminal.
        commutative: Whether swapping its two arguments never changes the result. Search then tries
            one order only, so a wrong value loses solutions.
        inverses: For deduction: `inverses[i](result, *other_arguments)` proposes argument i, or a
            `Partial`. Entries may be None or left out. Every proposal is verified.
        is_defined: A predicate on the arguments. A tree with a node that is undefined on any
            example is no solution.
        template: Its text, with `{0}`, `{1}`, ... in order. By default `(name {0} {1} ...)`.
    """

    name: str
    function: Callable[..., Any]
    _: KW_ONLY
    commutative: bool = False
    inverses: Sequence[Callable[..., Any] | None] = ()
    is_defined: Callable[..., Any] | None = None
    template: str | None = None

    def __call__(self, *nonterminals: str) -> "Application":
        return Application(self, nonterminals)

    @property
    def _flag_mask(self) -> int:
        """The flags that it can raise."""
        return UNDEFINED if self.is_defined else 0

    def _apply(self, arguments: Sequence[Any], flags: Sequence[Any]) -> tuple[Any, Any]:
        """The result and its flags, given those of the arguments."""
        value, result_flags = self.function(*arguments), reduce(jnp.bitwise_or, flags)
        if self.is_defined:
            result_flags |= raise_flag(UNDEFINED, unless=self.is_defined(*arguments))
        return value, result_flags


def raise_flag(flag: int, unless: Any) -> Any:
    return jnp.where(jnp.asarray(unless, bool).reshape(()), np.uint8(0), np.uint8(flag))


class Application(NamedTuple):
    """An operator, and the nonterminal of each of its arguments."""

    operator: Operator
    nonterminals: tuple[str, ...]


class Constant(NamedTuple):
    """A constant with a text of its own.

    Attributes:
        text: A name or an S-expression.
        value: A value of the nonterminal's type.
    """

    text: str
    value: Any


class Partial(NamedTuple):
    """The result of an inverse that does not always exist.

    Attributes:
        value: The proposed argument.
        exists: False if no argument gives the operator's result.
    """

    value: Any
    exists: Any
