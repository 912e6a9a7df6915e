"""The tokens of every row of a prior, most probable first, with integer code lengths."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import lookup
from jaxals.language import MAX_TOKENS, Language

MAX_PHASE = 1000
FRACTION_BITS = 20  # Code lengths count in units of 2^-20 bits.
_TOKEN_BITS = (MAX_TOKENS - 1).bit_length()
_MENU_SHIFT = _TOKEN_BITS + 31


class MenuEntries(NamedTuple):
    """The tokens of all menus, one menu after another. Every cell has one entry for each."""

    menus: NDArray[np.intp]  # [entry]
    tokens: NDArray[np.intp]  # [entry]
    keys: NDArray[np.int64]  # [entry]: the parts of a sort key that no prior changes
    starts: NDArray[np.int32]  # [cell * menu]: the row's first entry, counted over all cells
    counts: NDArray[np.int32]  # [cell * menu]: how many of its tokens are legal in the cell
    sizes: NDArray[np.intp]  # [menu]
    matrix: NDArray[np.float64]  # [token, menu]: 1 where the menu has the token
    is_unrestricted: bool  # whether every menu has every token


@lru_cache(maxsize=64)
def list_menu_entries(language: Language) -> MenuEntries:
    menus, tokens = np.nonzero(language.menus)
    firsts = np.searchsorted(menus, np.arange(len(language.menus)))
    starts = np.arange(language.cells)[:, None] * len(tokens) + firsts
    counts = language.legal.astype(np.float32) @ language.menus.T.astype(np.float32)
    return MenuEntries(
        menus=menus,
        tokens=tokens,
        keys=create_sort_keys(menus, tokens),
        starts=starts.ravel().astype(np.int32),
        counts=counts.ravel().astype(np.int32),
        sizes=language.menus.sum(axis=1),
        matrix=language.menus.T.astype(float),
        is_unrestricted=bool(language.menus.all()),
    )


class EntryTable(ABC):
    """Rows of consecutive entries, each a token and its cost."""

    entries: ArrayLike  # int32 [2, ...]: the tokens, and their costs

    @abstractmethod
    def _find_index(self, row: Any, rank: Array) -> Array: ...

    def get_entry(self, row: Any, rank: Array) -> tuple[Array, Array]:
        """The token with this rank, and its cost."""
        index, entries = self._find_index(row, rank), jnp.ravel(self.entries)
        return lookup(entries, index), lookup(entries, index + len(entries) // 2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RankedTokens(EntryTable):
    """A row is cell * menus + menu. Tokens of equal cost are in their own order."""

    entries: ArrayLike  # [2, cell, entry]
    language: Language = field(metadata={"static": True})

    def count_tokens(self, row: Array) -> Array:
        return lookup(list_menu_entries(self.language).counts, row.astype(jnp.uint32))

    def find_least_cost(self) -> Array:
        """The cost of the most probable token of any row."""
        entries = jnp.ravel(self.entries)
        return lookup(entries, len(entries) // 2 + list_menu_entries(self.language).starts).min()

    def _find_index(self, row: Array, rank: Array) -> Array:
        listed = list_menu_entries(self.language)
        if len(self.language.menus) == 1:
            start = row * len(listed.tokens)
        else:
            start = lookup(listed.starts, row.astype(jnp.uint32))
        return (start + rank).astype(jnp.uint32)


def rank_entries(language: Language, code_lengths: NDArray[np.float64]) -> NDArray[np.int32]:
    """`RankedTokens.entries` for code lengths [cell, entry], which are infinite if illegal."""
    return sort_entries(list_menu_entries(language).keys, code_lengths)


def create_sort_keys(groups: NDArray[np.intp], tokens: NDArray[np.intp]) -> NDArray[np.int64]:
    return groups << _MENU_SHIFT | tokens


def sort_entries(
    fixed_keys: NDArray[np.int64], code_lengths: NDArray[np.float64]
) -> NDArray[np.int32]:
    """[2, row, entry]: tokens and integer costs, ordered by group, cost and token."""
    units = np.minimum(code_lengths, MAX_PHASE + 1)
    units *= 2**FRACTION_BITS
    # This keeps a whole number of bits whole, whichever way a host's log2 rounds it.
    units += 1e-3
    keys = units.astype(np.int64)
    keys <<= _TOKEN_BITS
    keys |= fixed_keys
    keys.sort(axis=1)
    return np.array([keys & MAX_TOKENS - 1, keys >> _TOKEN_BITS & 2**31 - 1], np.int32)


def rank_legal_tokens(language: Language) -> RankedTokens:
    """Every legal token at no cost."""
    is_legal = language.legal[:, list_menu_entries(language).tokens]
    return RankedTokens(rank_entries(language, np.where(is_legal, 0.0, np.inf)), language)
