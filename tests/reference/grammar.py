"""Brute force over all the trees of a small grammar, in plain Python."""

import itertools
import math
from functools import cache


def require_all(function):
    return lambda *arguments: None if None in arguments else function(*arguments)


def compute_and(a, b):
    return False if False in (a, b) else None if None in (a, b) else True


# name: (result type, argument types, function). None is an undefined value.
OPERATORS = {
    "+": ("int", ("int", "int"), require_all(lambda a, b: a + b)),
    "-": ("int", ("int", "int"), require_all(lambda a, b: a - b)),
    "*": ("int", ("int", "int"), require_all(lambda a, b: a * b)),
    "mod": ("int", ("int", "int"), require_all(lambda a, b: a % abs(b) if b else None)),
    "abs": ("int", ("int",), require_all(abs)),
    "ite": ("int", ("bool", "int", "int"), lambda c, a, b: None if c is None else a if c else b),
    "<=": ("bool", ("int", "int"), require_all(lambda a, b: a <= b)),
    "and": ("bool", ("bool", "bool"), compute_and),
    "not": ("bool", ("bool",), require_all(lambda a: not a)),
}


def list_trees(productions, inputs, max_size):
    """(tokens, values) for each defined tree of nonterminal 0.

    Args:
        productions: (nonterminal, symbol, argument nonterminals) for each token.
        inputs: The values of each input.
        max_size: The most nodes.
    """
    example_count = len(next(iter(inputs.values())))

    @cache
    def list_of_size(nonterminal, size):
        trees = []
        for token, (owner, symbol, arguments) in enumerate(productions):
            if owner != nonterminal:
                continue
            if not arguments and size == 1:
                trees.append(((token,), tuple(inputs.get(symbol, [symbol] * example_count))))
            for sizes in itertools.product(range(1, size), repeat=len(arguments)):
                if arguments and sum(sizes) == size - 1:
                    for children in itertools.product(*map(list_of_size, arguments, sizes)):
                        values = tuple(map(OPERATORS[symbol][2], *(each[1] for each in children)))
                        trees.append((sum((each[0] for each in children), (token,)), values))
        return trees

    trees = (tree for size in range(1, max_size + 1) for tree in list_of_size(0, size))
    return [tree for tree in trees if None not in tree[1]]


def rank_solutions(productions, weights, trees, outputs):
    """(Kt, tokens) of each tree with these outputs, least first."""
    bits = [
        math.log2(
            sum(w for other, w in zip(productions, weights, strict=True) if other[0] == owner)
            / weight
        )
        for (owner, _, _), weight in zip(productions, weights, strict=True)
    ]
    return sorted(
        (round(sum(bits[token] for token in tokens) + math.log2(len(tokens)), 9), tokens)
        for tokens, values in trees
        if values == outputs
    )
