"""The table of a context prior that the engine reads. Learning never changes its shapes."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import count_leading, lookup
from jaxals.language import Language
from jaxals.priors.address import FLOOR, Prior, compute_token_bits, normalize_factors, sum_factors
from jaxals.priors.automaton import Automaton
from jaxals.priors.sampling import compute_thresholds, scale_thresholds
from jaxals.priors.tables import EntryTable, create_sort_keys, sort_entries


class TokenSets(NamedTuple):
    """The tokens that each menu offers under each distinct row of a base prior, in one list."""

    base_rows: NDArray[np.float64]  # [base row, column]
    indices: NDArray[np.intp]  # [entry]: base row * tokens + token
    tokens: NDArray[np.intp]  # [entry]
    sizes: NDArray[np.intp]  # [set]
    starts: NDArray[np.int32]  # [cell * menu]: the first entry of its set
    counts: NDArray[np.int32]  # [cell * menu]: the size of its set

    def compute_probabilities(
        self, language: Language, weights: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """[context, entry], from weights [context, column]. What they lack goes to the base."""
        rests = np.maximum(1 - sum_factors(language, weights), FLOOR)
        rows = weights[:, None] * (self.base_rows > 0) + rests[:, None] * self.base_rows
        odds = np.exp2(-compute_token_bits(language, rows.reshape(-1, weights.shape[1])))
        odds = odds.reshape(len(weights), len(self.base_rows) * language.tokens)[:, self.indices]
        totals = np.add.reduceat(odds, self.sizes.cumsum() - self.sizes, axis=1)
        return odds / totals.repeat(self.sizes, axis=1)


@lru_cache(maxsize=16)
def list_token_sets(base: Prior, uses_menus: bool = True) -> TokenSets:
    language, probabilities = base.language, np.asarray(base.probabilities, np.float64)
    menus = language.menus if uses_menus else np.ones((1, language.tokens), bool)
    base_rows, cells, row_of_cell = np.unique(probabilities, True, True, axis=0)
    sets, extents, total = [], [], 0
    for index, cell in enumerate(cells):
        known: dict[bytes, int] = {}
        for tokens in map(np.flatnonzero, menus & language.legal[cell]):
            if len(tokens) and (key := tokens.tobytes()) not in known:
                known[key], total = total, total + len(tokens)
                sets.append(index * language.tokens + tokens)
            extents.append((known.get(tokens.tobytes(), 0), len(tokens)))
    by_cell = np.array(extents, np.int32).reshape(len(cells), -1, 2)[row_of_cell.ravel()]
    indices, sizes = np.concatenate(sets), np.array([*map(len, sets)])
    starts, counts = by_cell.reshape(-1, 2).T.copy()
    base_rows = normalize_factors(language, base_rows)
    return TokenSets(base_rows, indices, indices % language.tokens, sizes, starts, counts)


class ContextRow(NamedTuple):
    address_row: Array  # cell * menus + menu
    start: Array
    size: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ContextTable(EntryTable):
    """Each context has one entry for each of `TokenSets`. Unused contexts are padding."""

    entries: ArrayLike  # int32 [2, context, entry]: tokens, and their costs or thresholds
    successors: ArrayLike  # as in `Automaton`
    row_starts: ArrayLike  # [history, role]: the first entry of the context
    set_starts: ArrayLike
    set_counts: ArrayLike
    least_cost: ArrayLike
    language: Language = field(metadata={"static": True})

    @classmethod
    def create(
        cls,
        language: Language,
        automaton: Automaton,
        sets: TokenSets,
        entries: NDArray[np.int32],
        capacity: int,
    ) -> "ContextTable":
        padded = np.zeros((2, capacity, len(sets.tokens)), np.int32)
        padded[:, : entries.shape[1]] = entries
        # Only a contrived set of contexts has more than twice as many histories.
        padding = [(0, -len(automaton.rows) % (2 * capacity)), (0, 0)]
        row_starts = np.pad(automaton.rows * np.int32(len(sets.tokens)), padding)
        arrays = padded, np.pad(automaton.successors, padding), row_starts, sets.starts, sets.counts
        return jax.device_put(cls(*arrays, entries[1].min(), language))

    def get_first_history(self) -> Array:
        return self.advance_history(jnp.int32(0), jnp.int32(self.language.tokens))

    def advance_history(self, history: Array, token: Array) -> Array:
        return _lookup_entry(self.successors, history, token)

    def locate(self, address_row: Array, history: Array, role: Array) -> ContextRow:
        index = address_row.astype(jnp.uint32)
        start = _lookup_entry(self.row_starts, history, role) + lookup(self.set_starts, index)
        return ContextRow(address_row, start, lookup(self.set_counts, index))

    def count_tokens(self, row: ContextRow) -> Array:
        return row.size

    def find_least_cost(self) -> Array:
        return jnp.asarray(self.least_cost)

    def _find_index(self, row: ContextRow, rank: Array) -> Array:
        return (row.start + rank).astype(jnp.uint32)

    def get_cell(self, row: ContextRow) -> Array:
        return row.address_row // len(self.language.menus)

    def select_token(self, row: ContextRow, draw: Array) -> Array:
        """The token for a uniform uint32 `draw` below 2^31, in a table of thresholds."""

        def is_reached(rank: Array) -> Array:
            return self.get_entry(row, rank + 1)[1].astype(jnp.uint32) <= draw

        rank = count_leading(is_reached, row.size - 1, self.language.tokens - 1)
        return self.get_entry(row, rank)[0]


def rank_set_entries(sets: TokenSets, probabilities: NDArray[np.float64]) -> NDArray[np.int32]:
    """`ContextTable.entries` for a search, from probabilities [context, entry]."""
    keys = create_sort_keys(np.repeat(np.arange(len(sets.sizes)), sets.sizes), sets.tokens)
    return sort_entries(keys, np.maximum(-np.log2(probabilities), 0))


def accumulate_set_entries(
    sets: TokenSets, probabilities: NDArray[np.float64]
) -> NDArray[np.int32]:
    """`ContextTable.entries` for sampling."""
    blocks = np.split(probabilities, sets.sizes.cumsum()[:-1], axis=1)
    thresholds = scale_thresholds(np.hstack([*map(compute_thresholds, blocks)]))
    return np.array(
        [np.broadcast_to(sets.tokens, thresholds.shape), thresholds.view(np.int32)], np.int32
    )


def _lookup_entry(table: ArrayLike, row: Array, column: Array) -> Array:
    return lookup(jnp.ravel(table), (row * np.shape(table)[1] + column).astype(jnp.uint32))
