"""A grammar and its prior as rules with integer weights, which order the search.

Symbols 0 to n - 1 are the nonterminals. Symbol n + i is a goal for nonterminal i: the values that
a subtree must have for the tree around it to solve the task.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxals.grammar import Grammar
from jaxals.grammar.functions import WordFunction
from jaxals.grammar.productions import ProductionTable
from jaxals.priors.address import Prior
from jaxals.priors.tables import FRACTION_BITS
from jaxals.solvers.bottom_up.kernels import TARGET, FunctionSet
from jaxals.solvers.bottom_up.tiles import Rule

IDENTITY = 0  # the first function
FIRST_LEAF = TARGET + 1
MIN_UNIT = 2**FRACTION_BITS // 4  # the least cost per unit of weight: a quarter of a bit
_MAX_ROUNDING_LOSS = 0.02


class Inverse(NamedTuple):
    token: int
    argument_index: int
    function: int


def has_equal_rows(prior: Prior) -> bool:
    """Whether a token's code length is the same in every cell."""
    entries = np.asarray(prior.ranked_tokens.entries)
    return bool((entries == entries[:, :1]).all())


def list_token_costs(prior: Prior) -> list[int]:
    """The code length of each token in the first cell, rounded as in top-down search."""
    tokens, costs = np.asarray(prior.ranked_tokens.entries)[:, 0]
    return costs[np.argsort(tokens)].tolist()


def find_recursive_costs(grammar: Grammar, costs: Sequence[int]) -> dict[int, int]:
    """The costs of the tokens that need a positive weight for every level to be finite."""
    menu_sizes = grammar.language.menus.sum(axis=1)
    return {
        token: costs[token]
        for token, production in enumerate(grammar.productions)
        if production.arguments and menu_sizes[production.nonterminal] > 1
    }


class RuleSet:
    """The productions as rules, whose numbers are the tokens, and then the rules for goals."""

    def __init__(self, grammar: Grammar, costs: Sequence[int], has_goals: bool) -> None:
        table, recursive_costs = grammar.table, find_recursive_costs(grammar, costs)
        self.word_format, self.nonterminal_count = table.word_format, len(table.nonterminals)
        self.table, self.matcher = table, table.matcher
        self.arity = max(table.max_arity, 1)
        self.functions, indices, self.inverses = _collect_functions(table, has_goals)
        unit = _choose_unit(costs, [*recursive_costs.values()])
        weights = [cost // unit for cost in costs]
        self.rules: list[Rule] = []
        self.seeds: dict[int, int] = {}  # by the number of a rule without arguments
        for token, production in enumerate(table.productions):
            arguments, source = production.arguments, production.source
            header = token, production.nonterminal, indices[source] if arguments else IDENTITY
            rule = Rule(
                *header, costs[token], 1, weights[token], arguments, production.is_symmetric
            )
            self.rules.append(rule)
            if not arguments:
                self.seeds[token] = FIRST_LEAF + source
        self.productions = self.rules[:]
        self.min_weights = table.find_min_totals(weights) + [0] * self.nonterminal_count
        self.cost_per_weight = min(
            (c / w for c, w in zip(costs, weights, strict=True) if w), default=unit
        )
        if has_goals:
            self._add_goal_rules()
        symbols = range(2 * self.nonterminal_count)
        self.by_symbol = [[each for each in self.rules if each.symbol == n] for n in symbols]

    def _add_goal_rules(self) -> None:
        count = self.nonterminal_count
        for token, index, function in self.inverses:
            rule = self.rules[token]
            siblings = rule.arguments[:index] + rule.arguments[index + 1 :]
            header = len(self.rules), count + rule.arguments[index], function
            arguments = count + rule.symbol, *siblings
            self.rules.append(Rule(*header, rule.cost, 1, rule.weight, arguments))
        self.seeds[len(self.rules)] = TARGET
        self.rules.append(Rule(len(self.rules), count, IDENTITY, 0, 0))

    def compute_min_kt(self, weight: int) -> float:
        """A lower bound on the Kt of every tree with at least this weight."""
        bits = self.cost_per_weight / 2**FRACTION_BITS
        return min(
            (
                max(weight, heaviest) * bits + math.log2(max(weight / heaviest, 1))
                for heaviest in {rule.weight for rule in self.productions} - {0}
                if weight
            ),
            default=math.inf if weight else 0.0,
        )


def _choose_unit(costs: Sequence[int], recursive_costs: Sequence[int]) -> int:
    """The cost of one unit of weight. A larger one makes fewer levels, but rounds off more."""
    max_unit = max(min(recursive_costs, default=max(costs)), MIN_UNIT)
    units = {cost // n for cost in set(costs) for n in range(1, 17)} | {MIN_UNIT}
    candidates = np.array(sorted(each for each in units if MIN_UNIT <= each <= max_unit))[::-1]
    probabilities = np.exp2(-np.array(costs) / 2**FRACTION_BITS)
    losses = np.array(costs) % candidates[:, None] @ probabilities
    tolerance = max(losses.min(), _MAX_ROUNDING_LOSS * (probabilities @ costs))
    return int(candidates[np.argmax(losses <= tolerance)])


@lru_cache(maxsize=16)
def _collect_functions(
    table: ProductionTable, has_goals: bool
) -> tuple[FunctionSet, list[int], list[Inverse]]:
    """The distinct functions, the index of each of the table's, and the inverses."""
    word_format = table.word_format
    identity = WordFunction(word_format, lambda row: (row, True), 1, "the identity")
    operators = [WordFunction.from_operator(word_format, function) for function in table.functions]
    inverses = [
        (token, index, function)
        for token, production in enumerate(table.productions if has_goals else ())
        for index, function in table.trace_inverses(production)
    ]
    functions = identity, *operators, *(function for _, _, function in inverses)
    distinct = {function.digest: function for function in functions}
    # The order of the productions must not change the compiled code.
    order = sorted(distinct, key=lambda digest: (digest != identity.digest, digest))
    return (
        FunctionSet(tuple(order), table.matcher, [distinct[digest] for digest in order]),
        [order.index(function.digest) for function in operators],
        [Inverse(token, index, order.index(each.digest)) for token, index, each in inverses],
    )
