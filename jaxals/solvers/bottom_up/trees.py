"""On the host: the trees of a bank's entries, and their values on all the examples."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxals.grammar.simplification import list_simplifications
from jaxals.priors.tables import FRACTION_BITS
from jaxals.solvers.bottom_up.bank import Bank
from jaxals.solvers.bottom_up.dispatch import Work
from jaxals.solvers.bottom_up.kernels import ARGUMENTS, RULE, TARGET
from jaxals.solvers.bottom_up.rules import RuleSet

Tree = tuple[int, ...]  # the numbers of rules, in prefix order
Record = list[int]


class RankedTree(NamedTuple):
    """Ordered so that the least one wins."""

    kt: float
    tokens: Tree


def compute_kt(cost: int, size: int) -> float:
    """Values that agree to nine decimals tie."""
    return round((cost / 2**FRACTION_BITS + math.log2(size)) * 1e9) / 1e9


def rank_tree(rules: RuleSet, tree: Tree) -> RankedTree:
    return RankedTree(compute_kt(sum(rules.rules[token].cost for token in tree), len(tree)), tree)


def match_seeds(rules: RuleSet, rows: Any, seeds: Any, accepts_undecided: bool = False) -> Any:
    """Whether rows [..., example, word] are the outputs. Bounds are the last two of `seeds`."""
    bounds = np.stack(seeds[-2:], axis=1) if rules.matcher.float_dtypes else None
    return rules.matcher.match_rows(rows, seeds[TARGET], bounds, accepts_undecided)


class TreeReader:
    def __init__(self, rules: RuleSet, bank: Bank, seeds: NDArray[Any]) -> None:
        """`seeds` are words [seed, example, word], on all the examples."""
        self._rules, self._bank, self._seeds = rules, bank, seeds
        self._records: dict[int, Record] = {}

    def get_arguments(self, record: Record) -> list[int]:
        return record[ARGUMENTS:][: len(self._rules.rules[record[RULE]].arguments)]

    def read_records(self, entries: Iterable[int]) -> list[Record]:
        """The entries' records. Those of all their descendants are read too."""
        pending = entries = list(entries)
        while missing := list(set(pending) - self._records.keys()):
            records = self._bank.read_records(missing).tolist()
            self._records.update(zip(missing, records, strict=True))
            pending = [entry for record in records for entry in self.get_arguments(record)]
        return [self._records[entry] for entry in entries]

    def read_trees(self, entries: Iterable[int]) -> list[Tree]:
        return self.expand_records(self.read_records(entries))

    def expand_records(self, records: Sequence[Record]) -> list[Tree]:
        self.read_records(entry for record in records for entry in self.get_arguments(record))
        return list(map(self._expand_record, records))

    def _expand_record(self, record: Record) -> Tree:
        numbers, stack = [], [record]
        while stack:
            numbers.append((record := stack.pop())[RULE])
            stack += [self._records[entry] for entry in reversed(self.get_arguments(record))]
        return tuple(numbers)

    def fill_goal(self, goal: Record, subtree: Tree) -> Tree:
        """The whole tree, given a subtree with the values of a goal."""
        while arguments := self.get_arguments(goal):
            token, index, _ = self._rules.inverses[goal[RULE] - len(self._rules.productions)]
            children = self.read_trees(arguments[1:])
            children.insert(index, subtree)
            subtree, (goal,) = sum(children, (token,)), self.read_records(arguments[:1])
        return subtree

    def evaluate_records(self, records: NDArray[np.int32]) -> Work[NDArray[Any]]:
        """The words [candidate, example, word] on the bank's own examples."""
        words = self._bank.read_values(records[:, ARGUMENTS])
        for number in np.unique(records[:, RULE]):
            rule, rows = self._rules.rules[number], records[:, RULE] == number
            others = records[rows, ARGUMENTS + 1 : ARGUMENTS + len(rule.arguments)].T
            arguments = [words[rows], *map(self._bank.read_values, others)]
            words[rows] = (yield from self._bank.apply(rule.function, arguments))[0]
        return words

    def evaluate_trees(
        self, trees: Sequence[Tree], examples: Any = slice(None)
    ) -> Work[tuple[NDArray[Any], NDArray[np.bool_]]]:
        """The rows [tree, example, word], and whether each could be stored [tree, example]."""
        seeds = self._seeds[:, examples]
        nodes: dict[tuple[int, ...], int] = {}  # the index of each distinct rule with its children
        heights, roots = [0] * len(self._seeds), []
        groups = defaultdict[tuple[int, int, int], list[tuple[int, ...]]](list)
        for tree in trees:
            stack: list[int] = []
            for rule in (self._rules.rules[number] for number in reversed(tree)):
                children = [stack.pop() for _ in rule.arguments]
                if children and (key := (rule.function, *children)) not in nodes:
                    nodes[key], height = len(heights), 1 + max(heights[n] for n in children)
                    heights.append(height)
                    groups[height, rule.function, len(children)].append((nodes[key], *children))
                stack.append(nodes[key] if children else self._rules.seeds[rule.number])
            roots.append(stack[0])
        words = np.empty((len(heights), *seeds.shape[1:]), seeds.dtype)
        words[: len(seeds)], is_defined = seeds, np.ones(words.shape[:2], bool)
        for (_, function, _), group in sorted(groups.items()):
            parents, *columns = np.array(group).T
            arguments = [words[column] for column in columns]
            words[parents], exists = yield from self._bank.apply(function, arguments)
            is_defined[parents] = exists & is_defined[columns].all(axis=0)
        return words[roots], is_defined[roots]

    def find_errors(
        self, trees: Sequence[Tree], examples: Any = slice(None)
    ) -> Work[NDArray[np.bool_]]:
        """[tree, example]: where a tree does not give the expected output."""
        rows, is_defined = yield from self.evaluate_trees(trees, examples)
        return ~(is_defined & match_seeds(self._rules, rows, self._seeds[:, examples]))

    def simplify_tree(self, tree: Tree, examples: Sequence[int]) -> Work[Tree]:
        """A solution without the subtrees that have no effect. `examples` are tried first."""
        while True:
            trees = list_simplifications(self._rules.table.productions, tree)
            for selection in examples, slice(None):
                if trees:
                    errors = yield from self.find_errors(trees, selection)
                    trees = list(compress(trees, ~errors.any(axis=1)))
            if not trees:
                return tree
            tree = trees[0]
