"""The choices that one run made, which is what a prior charges for and learns from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxals.errors import InputError
from jaxals.language import OPEN, Language


class Derivation(NamedTuple):
    """The cells that a run read, in the order of their first reads. `trace_derivation` makes one.

    Attributes:
        cells: The index of each cell.
        menus: The menu that applied to it.
        roles: Its role.
        tokens: Its token.
    """

    cells: NDArray[np.int32]
    menus: NDArray[np.int32]
    roles: NDArray[np.int32]
    tokens: NDArray[np.int32]

    def to_program(self, language: Language) -> NDArray[np.int32]:
        """One token or `OPEN` per cell.

        Args:
            language: The language of the run.
        """
        program = np.full(language.cells, OPEN, np.int32)
        program[self.cells] = self.tokens
        return program


class Corpus(NamedTuple):
    """Derivations, one after another."""

    choices: Derivation
    positions: NDArray[np.intp]  # of each choice in its own derivation

    @classmethod
    def create(
        cls, derivations: Sequence[Derivation], language: Language, role_count: int | None = None
    ) -> "Corpus":
        """Derivations that do not fit `language` and `role_count` raise `InputError`."""
        if not all(isinstance(each, Derivation) for each in derivations):
            raise InputError("expected a Derivation for each solution: see jaxals.trace_derivation")
        lengths = np.array([len(each.tokens) for each in derivations], np.intp)
        columns = zip(*derivations, [np.zeros(0, np.int32)] * 4, strict=True)
        choices = Derivation(*(np.concatenate(column).astype(np.int32) for column in columns))
        limits = language.cells, len(language.menus), role_count or 2**31, language.tokens
        fits = all(
            len(column) == lengths.sum() and ((column >= 0) & (column < limit)).all()
            for column, limit in zip(choices, limits, strict=True)
        )
        if not fits or lengths.max(initial=0) > language.cells:
            raise InputError(f"a derivation is not of a run in {language}")
        return cls(
            choices, np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        )

    def get_earlier_tokens(self, distance: int, start_token: int) -> NDArray[np.int32]:
        """The token `distance` choices back: `start_token` just before the first, and then -1."""
        earlier = np.roll(self.choices.tokens, distance)
        marker = np.where(self.positions == distance - 1, start_token, -1).astype(np.int32)
        return np.where(self.positions >= distance, earlier, marker)
