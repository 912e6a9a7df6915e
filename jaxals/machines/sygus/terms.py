"""Well-sorted terms over SMT-LIB's built-in functions, with `let` and `define-fun` expanded."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, NamedTuple

from jaxals.machines.sygus.sorts import (
    BOOL,
    INT,
    Literal,
    Sort,
    create_bit_vector_sort,
    parse_literal,
    parse_numeral,
)
from jaxals.machines.sygus.syntax import MAX_DEPTH, Node

MAX_TERM_NODES, MAX_FILE_NODES = 2_000, 20_000

_BIT_VECTOR_FOLDS = {"bvand", "bvor", "bvxor", "bvadd", "bvmul"}
_LEFT_ASSOCIATIVE = {"and", "or", "xor", "+", "-", "*", "div", "concat"} | _BIT_VECTOR_FOLDS
_CHAINABLE = {"=", "<", "<=", ">", ">="}


def _index_signatures(*rows: tuple[str, str]) -> dict[tuple[str, str], str]:
    pairs = ((signature.split(">"), names.split()) for signature, names in rows)
    return {(name, given): result for (given, result), names in pairs for name in names}


# Letters are sorts: Bool, Int, and V for bit vectors, which must all have one width.
_SIGNATURES = _index_signatures(
    ("B>B", "not"),
    ("BB>B", "and or xor => = distinct"),
    ("I>I", "- abs"),
    ("II>I", "+ - * div mod"),
    ("II>B", "< <= > >= = distinct"),
    ("V>V", "bvnot bvneg"),
    ("VV>V", "bvand bvor bvxor bvnand bvnor bvxnor bvshl bvlshr bvashr"),
    ("VV>V", "bvadd bvsub bvmul bvudiv bvurem bvsdiv bvsrem bvsmod"),
    ("VV>B", "bvult bvule bvugt bvuge bvslt bvsle bvsgt bvsge = distinct"),
    ("BBB>B", "ite"),
    ("BII>I", "ite"),
    ("BVV>V", "ite"),
)
_INDEX_COUNTS = {
    "extract": 2,
    **dict.fromkeys(["zero_extend", "sign_extend", "repeat", "rotate_left", "rotate_right"], 1),
}
BUILT_IN_NAMES = {name for name, _ in _SIGNATURES} | {"bvcomp", "concat"}


@dataclass(frozen=True)
class Variable:
    """A parameter by its name, or an argument of a production by its index."""

    sort: Sort
    key: str | int
    size: ClassVar[int] = 1
    depth: ClassVar[int] = 0


@dataclass(unsafe_hash=True)
class Call:
    """A built-in function with its arguments.

    Attributes:
        sort: The sort of the result.
        name: The function's name in SMT-LIB.
        arguments: One to three terms.
        indices: The numerals of an indexed function, such as `(_ extract 7 0)`.
        size: The number of nodes in the tree.
        depth: The depth of the tree.
    """

    sort: Sort
    name: str
    arguments: tuple["Term", ...]
    indices: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self.size: int = 1 + sum(argument.size for argument in self.arguments)
        self.depth: int = 1 + max((argument.depth for argument in self.arguments), default=0)


Term = Literal | Variable | Call
Scope = Mapping[str, Term]


class Definition(NamedTuple):
    """A `define-fun`."""

    parameters: tuple[Variable, ...]
    body: Term


def require_sort(node: Node, term: Term, sort: Sort) -> None:
    """Reject a term of another sort.

    Args:
        node: The term's syntax.
        term: The term.
        sort: The expected sort.
    """
    if term.sort != sort:
        raise node.create_error(f"has the sort {term.sort}, not {sort}")


def iterate_subterms(term: Term) -> Iterator[Term]:
    """Yield the nodes of a term in preorder.

    Args:
        term: Any term.
    """
    stack = [term]
    while stack:
        yield (term := stack.pop())
        if isinstance(term, Call):
            stack += reversed(term.arguments)


class TermBuilder:
    """Checks the sorts of terms, and expands the functions in `definitions`."""

    def __init__(self) -> None:
        self.definitions: dict[str, Definition] = {}
        self.node_count = 0

    def build_term(self, node: Node, scope: Scope) -> Term:
        """Convert a node.

        Args:
            node: The term's syntax.
            scope: The meaning of each variable.
        """
        if (literal := parse_literal(node)) is not None:
            return literal
        if node.atom in scope:
            return scope[node.atom]
        if node.atom in self.definitions:
            return self._expand_definition(node, node.atom, [])
        if node.atom:
            raise node.create_error("is neither a supported literal nor a declared symbol")
        if node.head == "let":
            return self._build_let(node, scope)
        if node.head == "!" and len(node.items) > 2 and node.items[2].atom.startswith(":"):
            return self.build_term(node.items[1], scope)  # An annotation has no meaning.
        return self.build_call(node, (self.build_term(item, scope) for item in node.items[1:]))

    def build_call(self, node: Node, argument_terms: Iterable[Term]) -> Term:
        """Apply the function at the start of a list.

        Args:
            node: The list.
            argument_terms: The terms of its other items, which are read once the function is known.
        """
        if len(node.items) < 2:
            raise node.create_error("is not a term")
        function = node.items[0]
        is_known = node.head in BUILT_IN_NAMES or node.head in self.definitions
        indices, arguments = () if is_known else _parse_indices(function), [*argument_terms]
        if node.head in self.definitions:
            term = self._expand_definition(node, node.head, arguments)
        elif indices:
            term = _create_indexed_call(node, function.items[1].atom, indices, arguments)
        else:
            self._count_nodes(node, len(arguments) ** (2 if node.head == "distinct" else 1))
            term = _create_variadic_call(node, node.head, arguments)
        if term.depth > MAX_DEPTH or term.size > MAX_TERM_NODES:
            raise node.create_error(
                f"expands past the limit of {MAX_TERM_NODES:,} nodes or of depth {MAX_DEPTH}"
            )
        return term

    def _count_nodes(self, node: Node, count: int) -> None:
        self.node_count += count
        if self.node_count > MAX_FILE_NODES:
            raise node.create_error(
                f"takes the file's expanded terms past the limit of {MAX_FILE_NODES:,} nodes"
            )

    def _build_let(self, node: Node, scope: Scope) -> Term:
        # Version 1 writes a sort between a binding's name and its term.
        bindings = node.items[1].items if len(node.items) == 3 else ()
        if not bindings or not all(each.head and len(each.items) in (2, 3) for each in bindings):
            raise node.create_error("is not of the form (let ((NAME TERM) ...) TERM)")
        self._count_nodes(node, len(scope))
        bound = {each.head: self.build_term(each.items[-1], scope) for each in bindings}
        return self.build_term(node.items[2], {**scope, **bound})

    def _expand_definition(self, node: Node, name: str, arguments: Sequence[Term]) -> Term:
        parameters, body = self.definitions[name]
        if [each.sort for each in parameters] != [each.sort for each in arguments]:
            raise _create_sort_error(node, name, arguments)
        self._count_nodes(node, body.size)
        values = {each.key: value for each, value in zip(parameters, arguments, strict=True)}

        def substitute(term: Term) -> Term:
            if isinstance(term, Call):
                return Call(term.sort, term.name, (*map(substitute, term.arguments),), term.indices)
            return values[term.key] if isinstance(term, Variable) else term

        return substitute(body)


def _parse_indices(function: Node) -> tuple[int, ...]:
    name = function.items[1].atom if function.head == "_" and len(function.items) > 2 else ""
    if _INDEX_COUNTS.get(name) != len(function.items) - 2:
        raise function.create_error("is not a supported function")
    return tuple(map(parse_numeral, function.items[2:]))


def _create_indexed_call(
    node: Node, name: str, indices: tuple[int, ...], arguments: Sequence[Term]
) -> Call:
    width = arguments[0].sort.width
    if len(arguments) != 1 or not width:
        raise _create_sort_error(node, name, arguments)
    match name, indices:
        case "extract", (high, low):
            if not width > high >= low:
                raise node.create_error(f"needs indices with {width} > high >= low")
            width = high - low + 1
        case "zero_extend" | "sign_extend", (count,):
            width += count
        case "repeat", (count,):
            width *= count
    return Call(create_bit_vector_sort(width, node), name, tuple(arguments), indices)


def _create_variadic_call(node: Node, name: str, arguments: Sequence[Term]) -> Term:
    def create_call(name: str, *operands: Term) -> Term:
        sort = _infer_sort(node, name, [operand.sort for operand in operands])
        if sort is None:
            raise _create_sort_error(node, node.head, arguments)
        return Call(sort, name, operands)

    if len(arguments) > 2:
        if name in _LEFT_ASSOCIATIVE:
            return reduce(lambda left, right: create_call(name, left, right), arguments)
        if name == "=>":
            return reduce(lambda right, left: create_call(name, left, right), reversed(arguments))
        if name in _CHAINABLE or name == "distinct":
            chain = name in _CHAINABLE
            pairs = itertools.pairwise(arguments) if chain else itertools.combinations(arguments, 2)
            tests = [create_call(name, *pair) for pair in pairs]
            return reduce(lambda left, right: create_call("and", left, right), tests)
    return create_call(name, *arguments)


def _infer_sort(node: Node, name: str, sorts: Sequence[Sort]) -> Sort | None:
    letters = "".join("V" if sort.width else sort.name[0] for sort in sorts)
    if (name, letters) == ("concat", "VV"):
        return create_bit_vector_sort(sorts[0].width + sorts[1].width, node)
    if len({sort for sort in sorts if sort.width}) > 1:
        return None
    if (name, letters) == ("bvcomp", "VV"):
        return Sort("BitVec", 1)
    return {"B": BOOL, "I": INT, "V": sorts[-1]}.get(_SIGNATURES.get((name, letters), ""))


def _create_sort_error(node: Node, name: str, arguments: Sequence[Term]) -> Exception:
    sorts = ", ".join(str(argument.sort) for argument in arguments[:4]) or "no arguments"
    return node.create_error(f"is ill-sorted: {name} does not take {sorts}")
