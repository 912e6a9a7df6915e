"""What the productions of a grammar are declared with."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

# The flags of a value on one example, as bits of a uint8. A value without flags is defined.
UNSPECIFIED = 1  # It is one of several results that are allowed; a solution must hold for all.
UNDEFINED = 2  # It is outside the domain of an operator.
OVERFLOW = 4  # It is unknown, because a type could not hold it or a value that it depends on.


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
        is_defined: A predicate on the arguments. Where it is false, the result is undefined. A
            tree whose value is undefined on any example is no solution.
        is_determined: Makes the operator lazy. `is_determined(is_known, *arguments)` says whether
            the arguments i with `is_known[i]` determine the result. By default all must be known.
        is_representable: A predicate on the arguments: whether the type holds the true result.
            Where it does not, the result is unknown, and a search reports a tree that it passed
            over for that reason.
        template: Its text, with `{0}`, `{1}`, ... in order. By default `(name {0} {1} ...)`.
    """

    name: str
    function: Callable[..., Any]
    _: KW_ONLY
    commutative: bool = False
    inverses: Sequence[Callable[..., Any] | None] = ()
    is_defined: Callable[..., Any] | None = None
    is_determined: Callable[..., Any] | None = None
    is_representable: Callable[..., Any] | None = None
    template: str | None = None
    _reserves_min_integer: ClassVar[bool] = False  # whether -2^63 counts as an overflow

    def __call__(self, *nonterminals: str) -> "Application":
        return Application(self, nonterminals)

    @property
    def _flag_mask(self) -> int:
        """The flags that it can raise."""
        return UNDEFINED * bool(self.is_defined) | OVERFLOW * bool(self.is_representable)

    @property
    def _is_lazy(self) -> bool:
        return self.is_determined is not None

    def _apply(self, arguments: Sequence[Any], flags: Sequence[Any]) -> tuple[Any, Any]:
        """The result and its flags, given those of the arguments."""
        inherited = reduce(jnp.bitwise_or, flags)
        if self.is_determined:
            # The second test admits unspecified values, and so gives one of the allowed results.
            is_exact, is_allowed = (
                self.is_determined(tuple(flag <= max_flag for flag in flags), *arguments)
                for max_flag in (0, UNSPECIFIED)
            )
            kept = raise_flag(UNSPECIFIED, is_exact) | raise_flag(UNDEFINED | OVERFLOW, is_allowed)
            inherited &= kept
        own: Any = np.uint8(0)
        if self.is_representable:
            own = raise_flag(OVERFLOW, unless=self.is_representable(*arguments))
        if self.is_defined:
            undefined = raise_flag(UNDEFINED, unless=self.is_defined(*arguments))
            own = jnp.where(undefined != 0, undefined, own)
        if self.is_defined or self.is_representable:
            inherited = jnp.where(inherited <= UNSPECIFIED, inherited | own, inherited)
        return self.function(*arguments), inherited


def describe_flags(flags: int) -> str:
    """Why a value with these flags is undecided."""
    return "overflow" if flags & OVERFLOW else "division by zero"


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
