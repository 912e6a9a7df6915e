"""The first, in the order of token arrays, of all the trees that tie with the ones found.

A bank keeps an arbitrary tree per behaviour, cost and size. Finding the other derivations of the
winner's subtrees afterwards keeps all comparison of trees out of the kernels.
"""

import math
from collections.abc import Sequence

from jaxals.solvers.bottom_up.dispatch import Work
from jaxals.solvers.bottom_up.kernels import COST, RULE, SIZE, SYMBOL
from jaxals.solvers.bottom_up.levels import Levels
from jaxals.solvers.bottom_up.trees import Record, Tree, TreeReader


def select_first_tree(levels: Levels, reader: TreeReader, records: Sequence[Record]) -> Work[Tree]:
    """`records` are all the candidates of least Kt."""
    rules, tokens = levels.rules.rules, list[int]()
    known: dict[int, list[tuple[int, ...]]] = {}

    def list_derivations(entry: int | None, found: Sequence[Record]) -> list[tuple[int, ...]]:
        """Rows of: the token, the entry that it derives, and the arguments."""
        rows = [(each[RULE], entry or 0, *reader.get_arguments(each)) for each in found]
        return rows + [(*row[:2], *row[:1:-1]) for row in rows if rules[row[0]].is_symmetric]

    # A frame holds the derivations that agree with `tokens`, and their next argument's column.
    stack: list[tuple[list[tuple[int, ...]], int]] = []
    rows = list_derivations(None, records)
    while True:
        tokens.append(token := min(rows)[0])
        rows, column = [row for row in rows if row[0] == token], 2
        while column == len(rows[0]):
            if not stack:
                return tuple(tokens)
            derived = {row[1] for row in rows}
            rows, column = stack.pop()
            rows, column = [row for row in rows if row[column] in derived], column + 1
        stack.append((rows, column))
        entries = sorted({row[column] for row in rows})
        for entry, record in zip(entries, reader.read_records(entries), strict=True):
            if entry not in known:
                found = yield from _find_equal_candidates(levels, entry, record)
                known[entry] = list_derivations(entry, found)
        rows = [row for entry in entries for row in known[entry]]


def _find_equal_candidates(levels: Levels, entry: int, record: Record) -> Work[list[Record]]:
    """Those with the entry's values, cost and size."""
    symbol, cost, size = record[SYMBOL], record[COST], record[SIZE]
    if size == 1:  # Leaves of equal cost are stored in the order of their tokens.
        return [record]
    unit = levels.rules.cost_per_weight
    max_excess = max(rule.cost - rule.weight * unit for rule in levels.rules.productions)
    weights = range(math.floor((cost - size * max_excess) / unit), math.ceil(cost / unit) + 1)
    found = [record]  # Another kernel may round a float differently, and so not find it again.
    blocks = (block for weight in weights for block in levels.list_blocks(symbol, weight))
    for hits in levels.bank.match(blocks, entry):
        is_tie = (hits.records[:, COST] == cost) & (hits.records[:, SIZE] == size)
        found += hits.records[is_tie].tolist()
        yield
    return found
