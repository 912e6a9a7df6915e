"""The tokens of the sequence language, and the text of its trees."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxals.errors import InputError
from jaxals.language import OPEN

NAMES = "0", "1", "2", "x", "y", "add", "sub", "mul", "div", "mod", "cond", "loop", "loop2", "compr"
ZERO, ONE, TWO, X, Y, ADD, SUB, MUL, DIV, MOD, COND, LOOP, LOOP2, COMPR = range(len(NAMES))
ARITIES = 0, 0, 0, 0, 0, 2, 2, 2, 2, 2, 3, 3, 5, 2

BODY_HAS_Y = {(LOOP, 0): True, (LOOP2, 0): True, (LOOP2, 1): True, (COMPR, 0): False}
"""Each (token, argument index) with variables of its own, and whether its y can be nonzero."""

_TOKENS_BY_NAME = {name: token for token, name in enumerate(NAMES)}


class Node(NamedTuple):
    token: int
    arguments: tuple["Node", ...]


def build_tree(program: ArrayLike) -> Node:
    """The tree whose tokens start `program`, in prefix order. A missing subtree is `0`."""
    tokens = iter(np.asarray(program).tolist())

    def read_node() -> Node:
        token = max(next(tokens, ZERO), ZERO)
        return Node(token, tuple([read_node() for _ in range(ARITIES[token])]))

    return read_node()


def list_tokens(node: Node, has_y: bool = False) -> list[int]:
    """The tokens in prefix order, with `0` for each `y` that the menus omit because it is 0."""
    tokens = [ZERO if node.token == Y and not has_y else node.token]
    for index, argument in enumerate(node.arguments):
        tokens += list_tokens(argument, BODY_HAS_Y.get((node.token, index), has_y))
    return tokens


@cache
def count_trees(node_count: int, has_y: bool = False) -> int:
    """How many trees of `node_count` nodes the menus allow."""
    return sum(
        _count_forests(
            tuple(BODY_HAS_Y.get((token, k), has_y) for k in range(arity)), node_count - 1
        )
        for token, arity in enumerate(ARITIES)
        if token != Y or has_y
    )


@cache
def _count_forests(y_flags: tuple[bool, ...], node_count: int) -> int:
    if not y_flags:
        return int(node_count == 0)
    return sum(
        count_trees(first_count, y_flags[0]) * _count_forests(y_flags[1:], node_count - first_count)
        for first_count in range(1, node_count + 1)
    )


def format_tree(node: Node) -> str:
    arguments = ", ".join(map(format_tree, node.arguments))
    return f"{NAMES[node.token]}({arguments})" if arguments else NAMES[node.token]


def parse_tree(text: str, max_length: int) -> Node:
    """The tree for a text such as `loop(mul(x, y), x, 1)`."""
    tokens: list[int] = []
    unclosed: list[list[int]] = []  # each with its token, and the arguments that it has so far
    expects_node = True
    for match in re.finditer(r"(\w+)(\s*\()?|\S", text):
        location, (name, bracket) = f"character {match.start() + 1}", match.groups()
        if expects_node:
            token = _TOKENS_BY_NAME.get((name or "").casefold(), OPEN)
            if token == OPEN:
                found = (name or match[0])[:40]
                raise InputError(f"{location}: {found!r} is none of {', '.join(NAMES)}")
            if bool(bracket) != bool(ARITIES[token]):
                raise InputError(f"{location}: {name} takes {ARITIES[token]} arguments")
            if len(tokens) == max_length:
                raise InputError(f"the program has more than {max_length} nodes")
            tokens.append(token)
            if unclosed:
                unclosed[-1][1] += 1
            if bracket:
                unclosed.append([token, 0])
            expects_node = bool(bracket)
        elif not unclosed:
            raise InputError(f"{location}: the program has ended, but the text continues")
        elif match[0] == ",":
            expects_node = True
        elif match[0] == ")":
            token, count = unclosed.pop()
            if count != ARITIES[token]:
                expected = f"{NAMES[token]} takes {ARITIES[token]} arguments"
                raise InputError(f"{location}: {expected}, not {count}")
        else:
            raise InputError(f"{location}: expected ',' or ')', not {match[0][:40]!r}")
    if unclosed or not tokens:
        raise InputError("the program lacks a closing )" if tokens else "the program is empty")
    return build_tree(tokens)
