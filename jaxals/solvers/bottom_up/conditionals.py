"""Deduction through conditionals: a decision tree over terms that are right on some examples."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxals.solvers.bottom_up.covers import SAMPLE_SIZE, read_sample
from jaxals.solvers.bottom_up.dispatch import Work
from jaxals.solvers.bottom_up.levels import Levels
from jaxals.solvers.bottom_up.tiles import Rule
from jaxals.solvers.bottom_up.trees import Tree, TreeReader, match_seeds

_MAX_WORDS = 2**22  # that are read from the bank for the terms, and again for the conditions
_MAX_SPLIT_TERMS, _MAX_CONDITIONS = 64, 2**15


def list_conditionals(levels: Levels, nonterminal: int) -> Work[list[Rule]]:
    """The productions whose first argument selects one of the two others, on a sample."""
    conditionals, bank = [], levels.bank
    for rule in levels.rules.by_symbol[nonterminal]:
        if rule.arguments[1:] == (nonterminal, nonterminal):
            samples = [read_sample(levels, symbol) for symbol in rule.arguments[:2]]
            if all(map(len, samples)):
                conditions, left = (rows[np.arange(SAMPLE_SIZE) % len(rows)] for rows in samples)
                right = np.roll(left, 1, axis=0)
                words, _ = yield from bank.apply(rule.function, [conditions, left, right])
                takes_first = (yield from _test_conditions(levels, rule, conditions))[..., None]
                if (words == np.where(takes_first, left, right)).all():
                    conditionals.append(rule)
    return conditionals


def _test_conditions(
    levels: Levels, rule: Rule, conditions: NDArray[Any]
) -> Work[NDArray[np.bool_]]:
    """[condition, example]: whether it selects the first branch."""
    branches = np.zeros_like(conditions), np.zeros_like(conditions)
    branches[1][..., 0] = 1
    words, _ = yield from levels.bank.apply(rule.function, [conditions, *branches])
    return ~words.any(axis=2)


def find_decision_tree(
    levels: Levels, reader: TreeReader, rule: Rule, goal: int, max_size: int
) -> Work[Tree | None]:
    """Nested conditionals that have the goal's values on the bank's examples."""
    bank = levels.bank
    expected = bank.read_values(np.array([goal]))
    terms = levels.list_entries(rule.symbol, _MAX_WORDS // expected.size)
    rows = bank.read_values(terms)
    is_right = (rows == expected).all(axis=2)
    if rule.symbol == 0:  # Its first goal is the outputs, which may have a tolerance.
        is_right = match_seeds(levels.rules, rows, bank.read_values(np.arange(bank.seed_count)))
    terms, is_right = _drop_duplicates(terms, is_right)
    if not is_right.any(axis=0).all():
        return None
    yield
    conditions = levels.list_entries(rule.arguments[0], _MAX_WORDS // expected.size)
    rows = bank.read_values(conditions)
    tests = yield from _test_conditions(levels, rule, rows)
    if (has_flags := levels.rules.word_format.read_flags(rows) != 0).any():
        tests = np.hstack([tests, has_flags])
    conditions, tests = (array[:_MAX_CONDITIONS] for array in _drop_duplicates(conditions, tests))
    tests, has_flags = np.hsplit(tests, [rows.shape[1]])
    tree: Tree = ()
    pending = [np.arange(is_right.shape[1])]  # the examples of each subtree that is still missing
    while pending and len(tree) + len(pending) <= max_size:
        examples = pending.pop()
        if (is_complete := is_right[:, examples].all(axis=1)).any():
            tree += reader.read_trees([int(terms[is_complete.argmax()])])[0]
            continue
        splits = tests[:, examples]
        if has_flags.size:  # A condition must be known on the examples that reach it.
            splits &= ~has_flags[:, examples].any(axis=1, keepdims=True)
        if (index := _choose_split(is_right[:, examples], splits)) is None:
            return None
        tree += rule.number, *reader.read_trees([int(conditions[index])])[0]
        pending += examples[~tests[index, examples]], examples[tests[index, examples]]
        yield
    return None if pending or len(tree) > max_size else tree


def _drop_duplicates(entries: NDArray[Any], flags: NDArray[np.bool_]) -> tuple[Any, Any]:
    """The first entry with each row of flags, and those rows."""
    packed = np.packbits(flags, axis=1)
    packed = np.pad(packed, [(0, 0), (0, -packed.shape[1] % 8)])
    keys = packed.view(np.uint64 if packed.shape[1] == 8 else f"V{packed.shape[1]}").ravel()
    first = np.sort(np.unique(keys, return_index=True)[1])
    return entries[first], flags[first]


def _choose_split(is_right: NDArray[np.bool_], tests: NDArray[np.bool_]) -> int | None:
    """The first condition after which one term per branch is right on the most examples.

    The examples of a branch that its term completes count twice.
    """
    best_terms = np.argsort(-is_right.sum(axis=1), kind="stable")[:_MAX_SPLIT_TERMS]
    matches, scores = is_right[best_terms].T.astype(np.float32), np.zeros(len(tests))
    for branch in tests, ~tests:
        counts, sizes = (branch.astype(np.float32) @ matches).max(axis=1), branch.sum(axis=1)
        scores += np.where(sizes > 0, counts * (1 + (counts == sizes)), -np.inf)
    return int(scores.argmax()) if scores.max() > 0 else None
