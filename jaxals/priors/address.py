"""The address prior: one distribution for each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from os import PathLike
from typing import Any, TypedDict

import jax
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals import storage
from jaxals.errors import InputError
from jaxals.language import Language
from jaxals.machine import Machine, require_machine
from jaxals.priors.derivation import Corpus, Derivation
from jaxals.priors.sampling import ThresholdTable, compute_thresholds, scale_thresholds
from jaxals.priors.tables import RankedTokens, list_menu_entries, rank_entries

FLOOR = 1e-30
"""The least probability of a legal value, so that every program keeps a finite code length."""


_MIN_REUSED_ENTRIES = 2**13


class _StoredFactor(TypedDict):
    values: list[str]
    rows: list[list[float]]


class StoredPrior(TypedDict):
    cells: list[str]
    factors: dict[str, _StoredFactor]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Prior:
    """One distribution per cell and factor. It is immutable, and a pytree with one leaf.

    Attributes:
        probabilities: float32 [cell, column], with the factors side by side: the instruction, then
            each argument.
        language: The language whose programs it weighs.
    """

    probabilities: ArrayLike
    language: Language = field(metadata={"static": True})

    @classmethod
    def uniform(cls, machine: Machine) -> "Prior":
        """Every legal value of a factor equally likely.

        Args:
            machine: The machine whose language it is for.
        """
        require_machine(machine)
        return _create_uniform_prior(machine.language)

    @classmethod
    def from_rows(cls, machine: Machine, rows: dict[str, ArrayLike]) -> "Prior":
        """A prior from weights, which need not add up to 1.

        Args:
            machine: The machine whose language it is for.
            rows: Weights [cell, value] or [value] by factor name. Other factors stay uniform.
        """
        require_machine(machine)
        if not isinstance(rows, Mapping):
            raise InputError(
                f"rows must map factor names, such as 'instruction', to weights, not be a "
                f"{type(rows).__name__}"
            )
        return cls._from_weights(machine.language, rows)

    @classmethod
    def _from_weights(cls, language: Language, rows: Mapping[str, ArrayLike]) -> "Prior":
        weights = np.ones(language.allowed.shape)
        for name, given in rows.items():
            if name not in language.columns:
                raise InputError(f"no factor {name!r}; the factors are {list(language.columns)}")
            block = weights[:, language.columns[name]]
            if np.shape(given) not in (block.shape, block.shape[1:]):
                raise InputError(f"{name!r} has shape {np.shape(given)}, not {block.shape}")
            block[:] = given
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError("the weights of a prior must be finite and not negative")
        floored = np.maximum(normalize_factors(language, weights * language.allowed), FLOOR)
        probabilities = (floored * language.allowed).astype(np.float32)
        probabilities.flags.writeable = False
        return cls(probabilities, language)

    def rows(self, factor: str = "instruction") -> NDArray[np.float32]:
        """One factor's matrix [cell, value].

        Args:
            factor: "instruction", or the name of an argument.
        """
        if factor not in (columns := self.language.columns):
            raise InputError(f"no factor {factor!r}; the factors are {list(columns)}")
        return np.asarray(self.probabilities)[:, columns[factor]]

    def fit(self, derivations: Sequence[Derivation]) -> "Prior":
        """The frequencies in solutions, with each of this prior's rows counted as one more.

        Args:
            derivations: One for each solution, from `trace_derivation`.
        """
        language, (cells, _, _, tokens) = (
            self.language,
            Corpus.create(derivations, self.language)[0],
        )
        # The extra column takes the factors that a token does not use.
        counts = np.pad(np.asarray(self.probabilities, np.float64), [(0, 0), (0, 1)])
        np.add.at(counts, (cells[:, None], language.token_columns[tokens]), 1)
        rows = {name: counts[:, columns] for name, columns in language.columns.items()}
        return self._from_weights(language, rows)

    def extend(self, machine: Machine) -> "Prior":
        """The prior for a machine whose language has grown. New values get their uniform share.

        Args:
            machine: Its cells, instructions and arguments are matched by name.
        """
        return self.from_json(self.to_json(), machine)

    def compute_code_length(self, derivation: Derivation) -> float:
        """-log2 of the probability of a run's choices.

        Args:
            derivation: From `trace_derivation`.
        """
        cells, menus, _, tokens = Corpus.create([derivation], self.language).choices
        return sum(
            self.code_lengths[cells * len(self.language.menus) + menus, tokens].tolist(), 0.0
        )

    @cached_property
    def token_probabilities(self) -> NDArray[np.float64]:
        """[cell, token], before any menu applies."""
        return np.exp2(-compute_token_bits(self.language, np.asarray(self.probabilities)))

    def create_sampling_table(self) -> ThresholdTable:
        """The table that random draws read."""
        weights = np.exp2(-self.code_lengths).reshape(-1, *self.language.menus.shape)
        return ThresholdTable(scale_thresholds(compute_thresholds(weights)))

    @cached_property
    def code_lengths(self) -> NDArray[np.float64]:
        """[cell * menu, token]: -log2 of each token's probability; infinite if it is illegal."""
        language, listed = self.language, list_menu_entries(self.language)
        table = np.full((language.cells, *language.menus.shape), np.inf)
        table[:, listed.menus, listed.tokens] = self._entry_code_lengths
        return table.reshape(-1, language.tokens)

    @cached_property
    def _entry_code_lengths(self) -> NDArray[np.float64]:
        return _compute_code_lengths(self.language, np.asarray(self.probabilities))

    @cached_property
    def ranked_tokens(self) -> RankedTokens:
        """The table that a search reads."""
        language = self.language
        if language.cells * len(list_menu_entries(language).tokens) < _MIN_REUSED_ENTRIES:
            return RankedTokens(rank_entries(language, self._entry_code_lengths), language)
        rows = np.array(self.probabilities)
        # Adapt changes few cells, so the rest are copied from the language's last table.
        last = _get_last_table(language)
        last_rows, last_entries = last[0] if last else (np.nan, None)
        cells = np.flatnonzero((rows != last_rows).any(axis=1))
        entries = changed = rank_entries(language, _compute_code_lengths(language, rows[cells]))
        if len(cells) < language.cells:
            entries = np.array(last_entries)
            entries[:, cells] = changed
        last[:] = [(rows, entries)]
        return RankedTokens(entries, language)

    def sum_code_lengths(self, programs: NDArray[np.int32]) -> NDArray[np.float64]:
        """The bits of each program, in a language with one menu.

        Args:
            programs: Integers [program, cell].
        """
        is_whole = list_menu_entries(self.language).is_unrestricted
        table = self._entry_code_lengths if is_whole else self.code_lengths
        bits = table[np.arange(self.language.cells), programs]
        return np.where(programs >= 0, bits, 0).sum(axis=1)

    def to_json(self) -> dict[str, Any]:
        """The prior as plain data."""
        language = self.language
        return {
            "cells": language.cell_labels,
            "factors": {
                factor.name: {"values": factor.labels, "rows": self.rows(factor.name).tolist()}
                for factor in language.factors
            },
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], machine: Machine) -> "Prior":
        """The inverse of `to_json`.

        Args:
            stored: The plain data. Rows and values are matched by label, so it serves under
                another length limit, and for a language that has grown.
            machine: The machine whose language it is for.
        """
        language = machine.language
        probabilities = np.array(cls.uniform(machine).probabilities)
        if "instruction" not in stored["factors"] or stored["factors"].keys() - language.columns:
            raise InputError(f"the prior's factors are not among {list(language.columns)}")
        cells = {label: cell for cell, label in enumerate(language.cell_labels)}
        if not cells.keys() & set(stored["cells"]):
            raise InputError("the prior shares no cell with this machine")
        for factor in (each for each in language.factors if each.name in stored["factors"]):
            entry, columns = stored["factors"][factor.name], language.columns[factor.name]
            is_new = ~np.isin(factor.labels, entry["values"])
            for label, row in zip(stored["cells"], entry["rows"], strict=True):
                if (cell := cells.get(label)) is not None:
                    given = dict(zip(entry["values"], map(float, row), strict=True))
                    values = np.array([given.get(value, 0) for value in factor.labels])
                    allowed = language.allowed[cell, columns]
                    fits = np.array_equal(values >= FLOOR / 2, allowed & ~is_new)
                    if not (fits and values.min() >= 0 and abs(values.sum() - 1) < 1e-3):
                        raise InputError(
                            f"row {label} of {factor.name!r} is not a distribution over the "
                            "values that this machine allows there"
                        )
                    if (added := probabilities[cell, columns] * is_new).any():
                        values = np.maximum(values * (1 - added.sum()) + added, FLOOR)
                    probabilities[cell, columns] = values * allowed
        return cls(probabilities, language)

    def save(self, path: str | PathLike[str], base: str | PathLike[str] | None = None) -> None:
        """Write versioned JSON. A failed write leaves the previous file as it was.

        Args:
            path: The file to write.
            base: The file that this prior was learned from. Its rows for cells that this machine
                lacks are carried over.
        """
        body = self.to_json()
        if base is not None:
            with storage.open_stored(base, "prior", self.language, StoredPrior) as stored:
                carry_over(stored, body)
        storage.save(path, "prior", self.language, body)

    @classmethod
    def load(cls, path: str | PathLike[str], machine: Machine) -> "Prior":
        """Read what `save` wrote.

        Args:
            path: The file to read.
            machine: The machine whose language it is for.
        """
        require_machine(machine)
        with storage.open_stored(path, "prior", machine.language) as stored:
            if "prior_type" in stored:
                raise InputError("a context prior: read it with jaxals.load_prior")
            return cls.from_json(storage.validate_fields(stored, StoredPrior), machine)

    def _repr_png_(self) -> bytes:
        from jaxals.figures import png
        from jaxals.priors.plot import prior

        return png(prior(self))


def get_address_prior_for(machine: Machine, prior: Prior | None) -> Prior:
    """The caller's prior, which must fit the machine, or else the uniform one."""
    if prior is None:
        return Prior.uniform(machine)
    require_machine(machine)
    require_prior(prior)
    if prior.language != machine.language:
        raise InputError(
            f"the prior is for {prior.language}, not for this machine's {machine.language}"
        )
    return prior


def require_prior(prior: object) -> None:
    if not isinstance(prior, Prior):
        raise InputError(
            f"prior must be a jaxals.Prior, not a {type(prior).__name__}: make one with "
            "Prior.from_rows or Prior.load"
        )


@lru_cache(maxsize=8)
def _create_uniform_prior(language: Language) -> Prior:
    return Prior._from_weights(language, {})


@lru_cache(maxsize=8)
def _get_last_table(language: Language) -> list[Any]:
    return []


@lru_cache(maxsize=64)
def _list_used_columns(language: Language) -> NDArray[np.intp]:
    """[position, token]: `token_columns` without the factors that a token does not use."""
    columns = language.token_columns
    used_first = np.take_along_axis(columns, np.argsort(columns < 0, axis=1, kind="stable"), axis=1)
    return np.ascontiguousarray(used_first.T[: (columns >= 0).sum(axis=1).max()], np.intp)


def compute_token_bits(language: Language, rows: NDArray[np.floating]) -> NDArray[np.float64]:
    """[cell, token], from some cells' rows of probabilities."""
    # The extra column of zeros is what an unused factor's index of -1 picks.
    column_bits = np.zeros((len(rows), rows.shape[1] + 1))
    with np.errstate(divide="ignore"):
        column_bits[:, :-1] = -np.log2(normalize_factors(language, rows.astype(np.float64)))
    return column_bits.take(_list_used_columns(language), axis=1).sum(axis=1)


def _compute_code_lengths(language: Language, rows: NDArray[np.float32]) -> NDArray[np.float64]:
    """[cell, entry]: the bits of every menu's tokens."""
    bits, listed = compute_token_bits(language, rows), list_menu_entries(language)
    if listed.is_unrestricted:
        return np.tile(bits, len(language.menus)) if len(language.menus) > 1 else bits
    totals = np.exp2(-bits) @ listed.matrix
    entries = bits.take(listed.tokens, axis=1)
    entries += np.log2(np.where(totals > 0, totals, 1)).repeat(listed.sizes, axis=1)
    return np.maximum(entries, 0, out=entries)


def carry_over(old: dict[str, Any], new: dict[str, Any]) -> None:
    extra_cells = [cell for cell, label in enumerate(old["cells"]) if label not in new["cells"]]
    new["cells"] = [*new["cells"], *(old["cells"][cell] for cell in extra_cells)]
    for name, ours in new["factors"].items():
        theirs = old["factors"][name]
        rows = [dict(zip(ours["values"], row, strict=True)) for row in ours["rows"]]
        rows += [
            dict(zip(theirs["values"], theirs["rows"][cell], strict=True)) for cell in extra_cells
        ]
        ours["values"] = list(dict.fromkeys(ours["values"] + theirs["values"]))
        ours["rows"] = [[row.get(value, 0.0) for value in ours["values"]] for row in rows]


def normalize_factors(language: Language, weights: NDArray[np.float64]) -> NDArray[np.float64]:
    totals = sum_factors(language, weights)
    if not totals.min(initial=1) > 0:
        raise InputError("every row of a prior needs weight on a legal value")
    return weights / totals


def sum_factors(language: Language, weights: NDArray[np.floating]) -> NDArray[np.floating]:
    """[row, column]: the total of the column's factor."""
    totals = np.add.reduceat(weights, language.factor_starts, axis=1)
    return totals.take(language.column_factor, axis=1)
