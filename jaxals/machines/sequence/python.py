"""Translates a tree to Python source: readable, or with the checks of the exact interpreter."""

from numpy.typing import ArrayLike

from jaxals.machines.sequence.language import (
    ADD,
    COMPR,
    COND,
    DIV,
    LOOP,
    LOOP2,
    MOD,
    MUL,
    NAMES,
    SUB,
    Node,
    build_tree,
    list_tokens,
)

_CONDITIONAL, _SUM, _PRODUCT, _ATOM = range(4)  # precedences
_OPERATORS = {
    ADD: ("+", _SUM),
    SUB: ("-", _SUM),
    MUL: ("*", _PRODUCT),
    DIV: ("//", _PRODUCT),
    MOD: ("%", _PRODUCT),
}
_BODY_COUNTS = {LOOP: 1, LOOP2: 2, COMPR: 1}
# A line that starts with "!" is a check, which only the exact interpreter has.
_TEMPLATES = {
    LOOP: """def {name}(count, x):
!    nonlocal work
!    if count > 0 and (work := work - count * {size}) < 0: raise OverflowError
    for y in range(1, count + 1):
        x = {0}
!        if not -{small} < x < {small}: work = charge_value(work, x)
    return x""",
    LOOP2: """def {name}(count, x, y):
!    nonlocal work
!    if count > 0 and (work := work - count * {size}) < 0: raise OverflowError
    for _ in range(count):
        x, y = {0}, {1}
!        if not -{small} < x < {small}: work = charge_value(work, x)
!        if not -{small} < y < {small}: work = charge_value(work, y)
    return x""",
    COMPR: """def {name}(index):
!    nonlocal work
    if index < 0:
        raise ValueError("compr has a negative index")
    x = -1
    while index >= 0:
!        if (work := work - {size}) < 0: raise OverflowError
        x += 1
        if {0} <= 0:
            index -= 1
    return x""",
}
_SMALL_VALUE = 2**256


def generate_source(program: ArrayLike, is_checked: bool = False) -> str:
    """The source of a function `f(x)` that returns term x.

    With `is_checked` it is `f(x, work)`, which raises `OverflowError` when `work` is spent. It then
    calls a global `charge_value(work, value)` for each large value that a loop stores.
    """
    functions: dict[Node, tuple[str, str]] = {}  # the name and the source of each loop

    def translate(node: Node, min_precedence: int = _CONDITIONAL) -> str:
        token, arguments = node
        if token in _OPERATORS:
            symbol, precedence = _OPERATORS[token]
            left = translate(arguments[0], precedence)
            text = f"{left} {symbol} {translate(arguments[1], precedence + 1)}"
        elif token == COND:
            test, first = translate(arguments[0], _SUM), translate(arguments[1], _SUM)
            precedence = _CONDITIONAL
            text = f"{first} if {test} <= 0 else {translate(arguments[2])}"
        elif arguments:
            name = define_function(Node(token, arguments[: _BODY_COUNTS[token]]))
            operands = ", ".join(map(translate, arguments[_BODY_COUNTS[token] :]))
            precedence, text = _ATOM, f"{name}({operands})"
        else:
            precedence, text = _ATOM, NAMES[token]
        return text if precedence >= min_precedence else f"({text})"

    def define_function(loop: Node) -> str:
        if loop not in functions:
            precedence = _SUM if loop.token == COMPR else _CONDITIONAL
            bodies = [translate(body, precedence) for body in loop.arguments]
            name = f"{'select' if loop.token == COMPR else 'iterate'}_{len(functions) + 1}"
            source = _TEMPLATES[loop.token].format(
                *bodies, name=name, size=_count_nodes(loop), small=_SMALL_VALUE
            )
            functions[loop] = name, source
        return functions[loop][0]

    result = translate(build_tree(list_tokens(build_tree(program))))
    body = "\n\n".join([*(source for _, source in functions.values()), f"return {result}"])
    lines = (line.lstrip("!") for line in body.split("\n") if is_checked or line[:1] != "!")
    header = "def f(x, work):" if is_checked else "def f(x):"
    return "\n".join([header, *(line and "    " + line for line in lines), ""])


def _count_nodes(node: Node) -> int:
    return 1 + sum(map(_count_nodes, node.arguments))
