"""Translates a tree to Python source."""

import textwrap
from collections.abc import Callable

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
_TEMPLATES = {
    LOOP: """def {name}(count, x):
    for y in range(1, count + 1):
        x = {0}
    return x""",
    LOOP2: """def {name}(count, x, y):
    for _ in range(count):
        x, y = {0}, {1}
    return x""",
    COMPR: """def {name}(index):
    if index < 0:
        raise ValueError("compr has a negative index")
    x = -1
    while index >= 0:
        x += 1
        if {0} <= 0:
            index -= 1
    return x""",
}


def generate_source(program: ArrayLike) -> str:
    """The source of a function `f(x)` that returns term x."""
    functions: dict[Node, tuple[str, str]] = {}  # the name and the source of each loop

    def define_function(loop: Node) -> str:
        if loop not in functions:
            precedence = _SUM if loop.token == COMPR else _CONDITIONAL
            bodies = [translate_tree(body, define_function, precedence) for body in loop.arguments]
            name = f"{'select' if loop.token == COMPR else 'iterate'}_{len(functions) + 1}"
            functions[loop] = name, _TEMPLATES[loop.token].format(*bodies, name=name)
        return functions[loop][0]

    result = translate_tree(build_tree(list_tokens(build_tree(program))), define_function)
    body = "\n\n".join([*(source for _, source in functions.values()), f"return {result}"])
    return f"def f(x):\n{textwrap.indent(body, '    ')}\n"


def translate_tree(
    node: Node, define_function: Callable[[Node], str], min_precedence: int = _CONDITIONAL
) -> str:
    """A Python expression. `define_function` names the function for a loop with only its bodies."""
    token, arguments = node

    def translate_argument(index: int, precedence: int = _CONDITIONAL) -> str:
        return translate_tree(arguments[index], define_function, precedence)

    if token in _OPERATORS:
        symbol, precedence = _OPERATORS[token]
        left, right = translate_argument(0, precedence), translate_argument(1, precedence + 1)
        text = f"{left} {symbol} {right}"
    elif token == COND:
        test, first = translate_argument(0, _SUM), translate_argument(1, _SUM)
        precedence, text = _CONDITIONAL, f"{first} if {test} <= 0 else {translate_argument(2)}"
    elif arguments:
        name = define_function(Node(token, arguments[: _BODY_COUNTS[token]]))
        operands = ", ".join(map(translate_argument, range(_BODY_COUNTS[token], len(arguments))))
        precedence, text = _ATOM, f"{name}({operands})"
    else:
        precedence, text = _ATOM, NAMES[token]
    return text if precedence >= min_precedence else f"({text})"
