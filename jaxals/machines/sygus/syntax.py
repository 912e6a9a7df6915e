"""S-expressions with line numbers, within limits on size and nesting."""

import io
import re
from typing import NamedTuple

from jaxals.errors import InputError
from jaxals.machines.text import iterate_lines

MAX_CHARACTERS = 2**20
MAX_DEPTH = 200
_MAX_QUOTED_CHARACTERS = 60
_REDUNDANT_QUOTATION = re.compile(r"\|(?!-?[0-9])[\w~!@$%^&*+=<>.?/-]+\|", re.ASCII)
# The reserved words of SMT-LIB 2.7 and SyGuS-IF 2.1, which are symbols only between bars
_RESERVED_WORDS = frozenset(
    """
    ! _ as BINARY Constant DECIMAL exists forall HEXADECIMAL lambda let match NUMERAL par STRING
    Variable InputVariable LocalVariable assert assume chc-constraint check-sat check-sat-assuming
    check-synth constraint declare-const declare-datatype declare-datatypes declare-fun
    declare-oracle-fun declare-sort declare-sort-parameter declare-var declare-weight define-const
    define-fun define-fun-rec define-funs-rec define-sort echo exit get-assertions get-assignment
    get-info get-model get-option get-proof get-unsat-assumptions get-unsat-core get-value
    inv-constraint optimize-synth oracle-assume oracle-constraint oracle-constraint-cex
    oracle-constraint-io oracle-constraint-membership oracle-constraint-negwitness
    oracle-constraint-poswitness pop push reset reset-assertions set-feature set-info set-logic
    set-option synth-fun synth-inv
    """.split()  # noqa: SIM905
)
_DELIMITERS: dict[str, tuple[None, dict[str, str]]] = {'"': (None, {}), "|": (None, {})}


class Node(NamedTuple):
    """An atom or a list.

    Attributes:
        line: The line on which it starts, from 1.
        atom: The text of an atom, or "" for a list. A symbol has bars only if it needs them.
        items: The elements of a list.
    """

    line: int
    atom: str = ""
    items: tuple["Node", ...] = ()

    def __str__(self) -> str:
        return self.atom or f"({' '.join(map(str, self.items))})"

    @property
    def head(self) -> str:
        """The atom at the start of a list, or ""."""
        return self.items[0].atom if self.items else ""

    def create_error(self, reason: str) -> InputError:
        """Build an error that names the line and quotes the node.

        Args:
            reason: The rest of a sentence whose subject is the node.
        """
        text = str(self)
        if len(text) > _MAX_QUOTED_CHARACTERS:
            text = text[:_MAX_QUOTED_CHARACTERS] + "..."
        return InputError(f"line {self.line}: {text} {reason}")


def parse_nodes(text: str) -> list[Node]:
    """Parse a sequence of S-expressions.

    Args:
        text: At most `MAX_CHARACTERS`, with lists nested at most `MAX_DEPTH` deep.
    """
    import tinysexpr  # type: ignore[import-untyped]

    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text is larger than the limit of {MAX_CHARACTERS:,} characters")
    # The parser gives the first character no position, so a space takes that index.
    stream = io.StringIO(" " + text.removeprefix("\N{BYTE ORDER MARK}"), newline=None)

    def get_current_line() -> int:
        return stream.getvalue().count("\n", 0, stream.tell() - 1) + 1

    def convert(parsed: "Node | tinysexpr.SExpr", depth: int) -> Node:
        if isinstance(parsed, Node):
            return parsed
        line = parsed.range[0][0]
        if depth > MAX_DEPTH:
            raise _create_depth_error(line)
        return Node(line, "", tuple([convert(item, depth + 1) for item in parsed.s]))

    def create_atom(atom: str, span: tuple[tuple[int, int], tuple[int, int]]) -> Node:
        is_redundant = _REDUNDANT_QUOTATION.fullmatch(atom) and atom[1:-1] not in _RESERVED_WORDS
        return Node(span[0][0], atom[1:-1] if is_redundant else atom)

    nodes, start = [], 0
    try:
        for parsed in tinysexpr.read(stream, _DELIMITERS, atom_handler=create_atom):
            nodes.append(convert(parsed, 1))
            start = stream.tell() - 1
    except RecursionError:
        raise _create_depth_error(get_current_line()) from None
    except tinysexpr.UnexpectedChar:
        raise InputError(f"line {get_current_line()}: this `)` has no matching `(`") from None
    except tinysexpr.UnexpectedEOF:
        source = stream.getvalue()
        skipped = next(iterate_lines(source[start:], r"(?m:^)[^\S\n]*[^\s;]")).number
        line = source.count("\n", 0, start) + skipped
        raise InputError(f"line {line}: a list or a quotation is never closed") from None
    return nodes


def _create_depth_error(line: int) -> InputError:
    return InputError(f"line {line}: lists are nested deeper than the limit of {MAX_DEPTH}")
