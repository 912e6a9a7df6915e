"""Deduction through bitwise `and` and `or`.

Every operand of an `and` has all the ones of the result. A set of such operands gives the result
if each of its zeros is in at least one of them. `or` is the same with ones and zeros swapped.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxals.solvers.bottom_up.dispatch import Work
from jaxals.solvers.bottom_up.kernels import ONE_BITS, SIZE, ZERO_BITS
from jaxals.solvers.bottom_up.levels import Levels
from jaxals.solvers.bottom_up.tiles import Block
from jaxals.solvers.bottom_up.trees import Tree, TreeReader

SAMPLE_SIZE = 64
_MAX_HITS_PER_BATCH, _MAX_HITS = 2**15, 2**17
_SHORTLIST_SIZE = 32  # operands per greedy choice that are evaluated on all the examples
_START_COUNT = 8  # first operands to try


class Junction(NamedTuple):
    token: int
    bits: int  # of the result, which every operand has too


def read_sample(levels: Levels, symbol: int) -> NDArray[Any]:
    """[entry, example, word]: the rows of the first entries that have no flags."""
    rows = levels.bank.read_values(levels.list_entries(symbol, SAMPLE_SIZE))
    return rows[~levels.rules.word_format.read_flags(rows).any(axis=1)]


def list_junctions(levels: Levels, nonterminal: int) -> Work[list[Junction]]:
    """The productions that act as `and` or `or` on a sample of the stored values."""
    junctions, rules = [], levels.rules.by_symbol[nonterminal]
    left = read_sample(levels, nonterminal)
    right = np.roll(left, 1, axis=0)
    for rule in rules if len(left) > 1 else ():
        if rule.arguments == (nonterminal, nonterminal):
            words, _ = yield from levels.bank.apply(rule.function, [left, right])
            for bits, expected in (ONE_BITS, left & right), (ZERO_BITS, left | right):
                if (words == expected).all():
                    junctions.append(Junction(rule.number, bits))
    return junctions


def find_cover(
    levels: Levels,
    reader: TreeReader,
    junction: Junction,
    goal: int,
    blocks: Iterable[Block],
    max_size: int,
) -> Work[Tree | None]:
    """A junction of the blocks' candidates that has the goal's values on all the examples."""
    bank, found = levels.bank, []

    def compare_rows(rows: NDArray[Any], expected: NDArray[Any]) -> tuple[Any, Any]:
        """The wrong bits [operand, word], and which operands have all the required ones."""
        errors, required = rows ^ expected, expected if junction.bits == ONE_BITS else ~expected
        # A Boolean with flags counts as wrong, so another operand must determine the result.
        has_flags = levels.rules.word_format.read_flags(rows) != 0
        errors[has_flags] = np.eye(1, rows.shape[2], dtype=rows.dtype)
        is_valid = ~(errors & required).any(axis=(1, 2))
        if expected.max() > 1:
            is_valid &= ~has_flags.any(axis=1)
        return errors.reshape(len(rows), -1), is_valid

    for hits in bank.match(blocks, goal, junction.bits, _MAX_HITS_PER_BATCH):
        found.append(hits.records)
        yield
        if sum(map(len, found)) >= _MAX_HITS:
            break
    if sum(map(len, found)) < 2:
        return None
    records = np.vstack(found)
    rows = yield from reader.evaluate_records(records)
    errors, is_valid = compare_rows(rows, bank.read_values(np.array([goal])))
    if not is_valid.all():
        records, errors = records[is_valid], errors[is_valid]
    shortlist = _list_useful_operands(errors, records[:, SIZE], max_size)
    if not shortlist:
        return None
    yield
    trees = reader.expand_records(records[shortlist].tolist())
    words, is_defined = yield from reader.evaluate_trees([*reader.read_trees([goal]), *trees])
    errors, is_valid = compare_rows(words[1:], words[:1])
    valid = np.flatnonzero(is_defined[1:].all(axis=1) & is_valid)
    sizes = records[shortlist, SIZE][valid]
    covers = [
        [trees[valid[order[0]]] for order in choices]
        for choices in _choose_greedily(errors[valid], sizes, max_size)
    ]
    joined = [sum(cover, (junction.token,) * (len(cover) - 1)) for cover in covers]
    return min(joined, key=len, default=None)


def _list_useful_operands(errors: NDArray[Any], sizes: NDArray[Any], max_size: int) -> list[int]:
    orders = [order for choices in _choose_greedily(errors, sizes, max_size) for order in choices]
    return sorted({index for order in orders for index in order.tolist()})


def _choose_greedily(
    errors: NDArray[Any], sizes: NDArray[Any], max_size: int
) -> Iterable[list[NDArray[Any]]]:
    """For each cover that it finds: the best operands at each step, of which it took the first.

    Args:
        errors: [operand, word], the bits in which each differs from the goal.
        sizes: The nodes of each.
        max_size: The most nodes in a cover.
    """
    if not len(errors) or np.bitwise_and.reduce(errors).any():
        return

    def rank_operands(remaining: NDArray[Any]) -> NDArray[Any]:
        counts = np.bitwise_count(errors & remaining).sum(axis=1, dtype=np.int64)
        keys = (counts * (max_size + 1) + np.minimum(sizes, max_size)) * len(sizes) + indices
        count = min(_SHORTLIST_SIZE, len(keys))
        return np.sort(np.partition(keys, count - 1)[:count]) % len(sizes)

    indices = np.arange(len(sizes))
    closest = rank_operands(np.bitwise_or.reduce(errors))[: _START_COUNT // 2]
    for start in dict.fromkeys([*closest.tolist(), *indices[: _START_COUNT // 2].tolist()]):
        choices, remaining, size = [np.array([start])], errors[start], sizes[start]
        while remaining.any() and size < max_size:
            choices.append(order := rank_operands(remaining))
            remaining, size = remaining & errors[order[0]], size + sizes[order[0]] + 1
        if size <= max_size and not remaining.any():
            yield choices
