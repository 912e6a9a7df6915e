"""All programs of one length in lexicographic order, or any range of them."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxals.errors import InputError, require_between
from jaxals.grammar.machine import Grammar
from jaxals.grammar.productions import ProductionTable
from jaxals.machine import Machine

MAX_ENUMERATED_CELLS = 2**27


def all_programs(machine: Machine, length: int, start: int = 0, stop: int | None = None) -> Array:
    """The programs of one length, as int32 [program, cell] in lexicographic order.

    Those of a `Grammar` are its well-formed trees with `length` nodes.

    Args:
        machine: The machine whose legal tokens fill the cells.
        length: The number of cells to fill.
        start: The index of the first program to list. It may have any magnitude.
        stop: The index after the last one. As in a slice, it may lie past the end.
    """
    language = machine.language
    require_between("length", length, 1, language.cells)
    for name, index in ("start", start), ("stop", start if stop is None else stop):
        if not isinstance(index, int | np.integer) or index < start or index < 0:
            raise InputError(f"{name} must be an integer with 0 <= start <= stop, not {index!r}")
    choices = [np.flatnonzero(row) for row in language.legal[:length]]
    is_grammar = isinstance(machine, Grammar)
    count = machine.count_trees(length) if is_grammar else math.prod(map(len, choices))  # type: ignore[attr-defined]
    row_count = max(0, (count if stop is None else min(int(stop), count)) - int(start))
    if row_count * length > MAX_ENUMERATED_CELLS:
        raise InputError(
            f"{row_count:,} programs of length {length} are too many to list at once: pass start "
            f"and stop at most {MAX_ENUMERATED_CELLS // length:,} apart, or use census"
        )
    programs = np.empty((row_count, length), np.int32)
    if isinstance(machine, Grammar):
        _write_trees(machine.table, int(start), programs)
    else:
        _write_products(choices, int(start), programs)
    return jnp.asarray(programs)


def _write_products(choices: list[NDArray[Any]], start: int, programs: NDArray[np.int32]) -> None:
    carries = np.arange(len(programs), dtype=np.int32)
    for cell, tokens in reversed(list(enumerate(choices))):
        start, start_digit = divmod(start, len(tokens))
        carries, digits = np.divmod(carries + start_digit, len(tokens))
        programs[:, cell] = tokens[digits]


def _write_trees(table: ProductionTable, start: int, programs: NDArray[np.int32]) -> None:
    """A depth-first traversal of the prefixes whose trees overlap the rows.

    Prefixes of one length with the same pending nonterminals have the same suffixes, so those are
    written once and then copied.
    """
    row_count, length = programs.shape
    counter = _ForestCounter(table, length)
    first_rows: dict[tuple[int, tuple[int, ...]], int] = {}
    # The next cell, the pending nonterminals, and the rows of the prefix, which may be out of range
    stack = [(0, (0,), -start, counter.count_forests((0,), length) - start)]
    while stack:
        cell, pending, row, end_row = stack.pop()
        if row >= 0 and end_row <= row_count:
            source = first_rows.setdefault((cell, pending), row)
            if source != row:
                programs[row:end_row, cell:] = programs[source : source + end_row - row, cell:]
                continue
        children: list[Any] = []
        for token, production in enumerate(table.productions):
            if production.nonterminal == pending[0]:
                remaining = production.arguments + pending[1:]
                end_row = row + counter.count_forests(remaining, length - cell - 1)
                if max(row, 0) < min(end_row, row_count):
                    programs[max(row, 0) : min(end_row, row_count), cell] = token
                    children += [(cell + 1, remaining, row, end_row)] * bool(remaining)
                row = end_row
        stack += reversed(children)


class _ForestCounter:
    """Counts sequences of trees as the coefficients of products of generating functions."""

    def __init__(self, table: ProductionTable, max_size: int) -> None:
        self._min_sizes, self._max_size = table.min_sizes, max_size
        counts = table.count_trees(max_size)
        # Coefficient n counts the forests with n more nodes than the smallest one.
        self._factors = [row[size:] for row, size in zip(counts, table.min_sizes, strict=True)]
        self._products: dict[tuple[int, ...], NDArray[Any]] = {(): np.array([1], object)}

    def count_forests(self, nonterminals: tuple[int, ...], size: int) -> int:
        """How many sequences of one tree per nonterminal have `size` nodes in all."""
        min_size = sum(self._min_sizes[nonterminal] for nonterminal in nonterminals)
        if size < min_size:
            return 0
        key = tuple(sorted(nonterminals))
        known_count = next(n for n in range(len(key), -1, -1) if key[:n] in self._products)
        for count in range(known_count, len(key)):
            term_count = self._max_size + 1 - sum(self._min_sizes[n] for n in key[: count + 1])
            left, right = self._products[key[:count]], self._factors[key[count]]
            product = np.convolve(left[:term_count], right[:term_count])
            self._products[key[: count + 1]] = product[:term_count]
        coefficients = self._products[key]
        return coefficients[size - min_size] if size - min_size < len(coefficients) else 0
