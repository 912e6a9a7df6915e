"""SMT-LIB's Boolean, integer and bit-vector functions, as operators for grammars.

Each table maps an SMT-LIB name to its `Operator`. The operands of one call have the same dtype.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals.errors import require_between
from jaxals.grammar import Operator, Partial

__all__ = [
    "CORE_OPERATORS",
    "INTEGER_OPERATORS",
    "BIT_VECTOR_OPERATORS",
    "create_bit_vector_operators",
]

MAX_WIDTH = 64

_Function = Callable[..., Any]


def _index_by_name(*operators: Operator, **renamed: Operator) -> Mapping[str, Operator]:
    return MappingProxyType({operator.name: operator for operator in operators} | renamed)


def _create_group_operators(
    names: tuple[str, str], add: _Function, subtract: _Function
) -> tuple[Operator, Operator]:
    return (
        Operator(names[0], add, commutative=True, inverses=(subtract,)),
        Operator(names[1], subtract, inverses=(add, lambda output, left: subtract(left, output))),
    )


def _create_involution(name: str, function: _Function, commutative: bool = False) -> Operator:
    return Operator(name, function, commutative=commutative, inverses=(function,))


def _create_junction(name: str, function: _Function, is_decisive: _Function) -> Operator:
    """`is_decisive(index, value)`: whether that value of an argument determines the result."""

    def is_determined(is_known: tuple[Array, Array], *arguments: Array) -> Array:
        left, right = (is_known[n] & is_decisive(n, arguments[n].astype(bool)) for n in range(2))
        return left | right | is_known[0] & is_known[1]

    return Operator(name, function, commutative=name != "=>", is_determined=is_determined)


CORE_OPERATORS = _index_by_name(
    _create_involution("not", jnp.logical_not),
    _create_junction("and", jnp.logical_and, lambda _, value: ~value),
    _create_junction("or", jnp.logical_or, lambda _, value: value),
    _create_involution("xor", jnp.logical_xor, commutative=True),
    _create_junction(
        "=>",
        lambda left, right: jnp.logical_not(left) | right,
        lambda index, value: value if index else ~value,
    ),
    Operator("=", jnp.equal, commutative=True),
    Operator("distinct", jnp.not_equal, commutative=True),
    Operator(
        "ite",
        lambda condition, left, right: jax.tree.map(partial(jnp.where, condition), left, right),
        is_determined=lambda is_known, condition, *_: (
            is_known[0] & jnp.where(condition, is_known[1], is_known[2])
        ),
    ),
)
"""The Boolean functions. `=` and `distinct` take any dtype, and the branches of `ite` any type.

`ite` is lazy in the branch that it does not take. `and`, `or` and `=>` are lazy in either argument
if the other one determines the result."""


def _divide_euclidean(left: Array, right: Array) -> Array:
    divisor = jnp.where(right == 0, 1, right)
    quotient = lax.div(left, divisor)
    quotient -= jnp.where(left - quotient * divisor < 0, jnp.sign(divisor), 0)
    return jnp.where(right == 0, 0, quotient)


def _invert_product(output: Array, factor: Array) -> Partial:
    quotient = _divide_euclidean(output, factor)
    return Partial(quotient, (factor != 0) & (quotient * factor == output))


def _has_divisor(_: Array, right: Array) -> Array:
    return right != 0


INTEGER_OPERATORS = _index_by_name(
    *_create_group_operators(("+", "-"), jnp.add, jnp.subtract),
    Operator("*", jnp.multiply, commutative=True, inverses=(_invert_product,)),
    Operator("div", _divide_euclidean, is_defined=_has_divisor),
    Operator("mod", lambda a, b: a - _divide_euclidean(a, b) * b, is_defined=_has_divisor),
    Operator("abs", jnp.abs),
    Operator("<", jnp.less),
    Operator("<=", jnp.less_equal),
    Operator(">", jnp.greater),
    Operator(">=", jnp.greater_equal),
    neg=_create_involution("-", jnp.negative),
)
"""Functions on a signed dtype, at whose size they wrap. `mod` is never negative, a divisor of 0
is undefined, and the unary `-` has the key `neg`."""


class _BitVectors(NamedTuple):
    """Arithmetic on the low `width` bits of an integer dtype, or on all its bits for None."""

    width: int | None

    def count_padding_bits(self, value: Array) -> int:
        return 8 * value.dtype.itemsize - self.width if self.width else 0

    def truncate(self, value: Array) -> Array:
        if not self.width or not self.count_padding_bits(value):
            return value
        return value & np.array(2**self.width - 1, value.dtype)

    def view_unsigned(self, value: Array) -> Array:
        return value.astype(f"uint{8 * value.dtype.itemsize}")

    def view_signed(self, value: Array) -> Array:
        signed, padding = (
            value.astype(f"int{8 * value.dtype.itemsize}"),
            self.count_padding_bits(value),
        )
        return signed << padding >> padding if padding else signed

    def define_function(self, function: _Function, view: _Function = jnp.asarray) -> _Function:
        """`function` on the operands' `view`, with its result in the operands' format."""

        def compute(*operands: Array) -> Array:
            arrays = [*map(jnp.asarray, operands)]
            result = function(*map(view, arrays))
            return result if result.dtype == bool else self.truncate(result.astype(arrays[0].dtype))

        return compute

    def shift_right_arithmetic(self, value: Array, count: Array) -> Array:
        signed = self.view_signed(value)
        return lax.shift_right_arithmetic(signed, count.astype(signed.dtype))

    def invert_shift(self, output: Array, count: Array) -> Partial:
        value = lax.shift_right_logical(output, count)
        return Partial(value, lax.shift_left(value, count) == output)

    def invert_product(self, output: Array, factor: Array) -> Partial:
        """An even factor leaves the top bits of the other one undetermined; they come out as 0."""
        zero_count = lax.population_count(~factor & factor - 1)
        odd_part = lax.shift_right_logical(factor, zero_count)
        reciprocal = 3 * odd_part ^ 2  # It has 5 correct bits, and each Newton step doubles them.
        for _ in range(4):
            reciprocal *= 2 - odd_part * reciprocal
        shifted, exists = self.invert_shift(output, zero_count)
        return Partial(self.truncate(shifted * reciprocal), exists & (factor != 0))


def _divide_truncating(left: Array, right: Array) -> Array:
    """For a divisor of 0, SMT-LIB has -1, or 1 if the dividend is negative."""
    quotient = lax.div(left, jnp.where(right == 0, 1, right))
    return jnp.where(right == 0, jnp.where(left < 0, 1, ~jnp.zeros_like(left)), quotient)


def _compute_remainder(left: Array, right: Array) -> Array:
    return left - _divide_truncating(left, right) * right


def _compute_floor_remainder(left: Array, right: Array) -> Array:
    remainder = _compute_remainder(left, right)
    return jnp.where((remainder != 0) & (remainder ^ right < 0), remainder + right, remainder)


@cache
def create_bit_vector_operators(width: int | None = None) -> Mapping[str, Operator]:
    """Build the bit-vector functions whose operands have one width.

    Args:
        width: The number of bits, from 1 to 64. Values must have a dtype that is at least that
            wide, with 0 in the other bits. By default it is the width of the operands' dtype,
            which may be signed.

    Returns:
        The operators by name. Shifts and divisions are total, as in SMT-LIB.
    """
    if width is not None:
        require_between("width", width, 1, MAX_WIDTH)
    vectors = _BitVectors(width)
    define, signed, unsigned = vectors.define_function, vectors.view_signed, vectors.view_unsigned
    orders = {"lt": lax.lt, "le": lax.le, "gt": lax.gt, "ge": lax.ge}
    return _index_by_name(
        _create_involution("bvnot", define(lax.bitwise_not)),
        _create_involution("bvneg", define(lax.neg)),
        Operator("bvand", jnp.bitwise_and, commutative=True),
        Operator("bvor", jnp.bitwise_or, commutative=True),
        _create_involution("bvxor", jnp.bitwise_xor, commutative=True),
        Operator("bvnand", define(lambda left, right: ~(left & right)), commutative=True),
        Operator("bvnor", define(lambda left, right: ~(left | right)), commutative=True),
        _create_involution("bvxnor", define(lambda left, right: ~left ^ right), commutative=True),
        *_create_group_operators(("bvadd", "bvsub"), define(lax.add), define(lax.sub)),
        Operator("bvmul", define(lax.mul), commutative=True, inverses=(vectors.invert_product,)),
        Operator("bvudiv", define(_divide_truncating, unsigned)),
        Operator("bvurem", define(_compute_remainder, unsigned)),
        Operator("bvsdiv", define(_divide_truncating, signed)),
        Operator("bvsrem", define(_compute_remainder, signed)),
        Operator("bvsmod", define(_compute_floor_remainder, signed)),
        # XLA reads a shift count as unsigned, and shifts all bits out if it is too large.
        Operator("bvshl", define(lax.shift_left), inverses=(vectors.invert_shift, None)),
        Operator("bvlshr", define(lax.shift_right_logical)),
        Operator("bvashr", define(vectors.shift_right_arithmetic)),
        *(Operator(f"bvu{name}", define(order, unsigned)) for name, order in orders.items()),
        *(Operator(f"bvs{name}", define(order, signed)) for name, order in orders.items()),
    )


BIT_VECTOR_OPERATORS = create_bit_vector_operators()
"""The bit-vector functions on all the bits of any integer dtype."""
