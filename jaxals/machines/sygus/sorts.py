"""The sorts `Bool`, `Int` and `BitVec`, and their literals."""

import re
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from jaxals.machines.sygus.syntax import Node
from jaxals.operators import MAX_WIDTH

MAX_INTEGER = 2**63 - 1
"""The greatest magnitude of an `Int`."""

_NUMERAL = re.compile("[0-9]+")
_BIT_PATTERN = re.compile("#x[0-9a-fA-F]+|#b[01]+")


class Sort(NamedTuple):
    """An SMT-LIB sort.

    Attributes:
        name: "Bool", "Int" or "BitVec".
        width: The number of bits of a bit vector; otherwise 0.
    """

    name: str
    width: int = 0

    def __str__(self) -> str:
        return f"(_ BitVec {self.width})" if self.width else self.name


BOOL, INT = Sort("Bool"), Sort("Int")


@dataclass(frozen=True)
class Literal:
    """A constant.

    Attributes:
        sort: Its sort.
        value: Its value. A bit vector is unsigned, and a `Bool` is 0 or 1.
    """

    sort: Sort
    value: int
    size: ClassVar[int] = 1
    depth: ClassVar[int] = 0

    def __str__(self) -> str:
        width, value = self.sort.width, self.value
        if self.sort == BOOL:
            return "true" if value else "false"
        if self.sort == INT:
            return f"(- {-value})" if value < 0 else str(value)
        return f"#b{value:0{width}b}" if width % 4 else f"#x{value:0{width // 4}x}"


def create_bit_vector_sort(width: int, node: Node) -> Sort:
    """Build a bit-vector sort.

    Args:
        width: The number of bits.
        node: What an error quotes if `width` is out of range.
    """
    if not 1 <= width <= MAX_WIDTH:
        raise node.create_error(f"has {width} bits; a bit vector may have 1 to {MAX_WIDTH}")
    return Sort("BitVec", width)


def parse_sort(node: Node) -> Sort:
    """Parse a sort in the syntax of either version of SyGuS-IF.

    Args:
        node: The sort.
    """
    if node.atom in ("Bool", "Int"):
        return Sort(node.atom)
    if [item.atom for item in node.items[:-1]] in (["BitVec"], ["_", "BitVec"]):
        return create_bit_vector_sort(parse_numeral(node.items[-1]), node)
    raise node.create_error("is not a supported sort; those are Bool, Int and BitVec")


def parse_numeral(node: Node, maximum: int = MAX_INTEGER) -> int:
    """Parse a non-negative decimal integer.

    Args:
        node: The numeral.
        maximum: Its greatest value.
    """
    if not _NUMERAL.fullmatch(node.atom):
        raise node.create_error("is not a numeral")
    digits = node.atom.lstrip("0") or "0"
    if len(digits) > len(str(maximum)) or int(digits) > maximum:
        raise node.create_error(f"is larger than the limit of {maximum}")
    return int(digits)


def parse_literal(node: Node) -> Literal | None:
    """Parse a literal, or return None for any other node.

    Args:
        node: Any node.
    """
    atom, words = node.atom, [item.atom for item in node.items]
    if atom in ("true", "false"):
        return Literal(BOOL, int(atom == "true"))
    if _NUMERAL.fullmatch(atom):
        return Literal(INT, parse_numeral(node))
    if _BIT_PATTERN.fullmatch(atom):
        sort = create_bit_vector_sort((len(atom) - 2) * (4 if atom[1] == "x" else 1), node)
        return Literal(sort, int("0" + atom[1:], 0))
    if atom.startswith("-") and _NUMERAL.fullmatch(atom[1:]):  # version 1
        return Literal(INT, -parse_numeral(node._replace(atom=atom[1:])))
    if len(words) == 2 and words[0] == "-" and _NUMERAL.fullmatch(words[1]):
        return Literal(INT, -parse_numeral(node.items[1]))
    if len(words) == 3 and words[0] == "_" and re.fullmatch("bv[0-9]+", words[1]):
        sort = create_bit_vector_sort(parse_numeral(node.items[2]), node)
        return Literal(sort, parse_numeral(Node(node.line, words[1][2:]), 2**sort.width - 1))
    return None
