"""Bottom-up search for a grammar that decides on the host what the device cannot.

The bank keeps one of all the trees that overflow on the same examples, so it can only tell the
least Kt of an undecided tree. Top-down search then submits every such tree to the host, as far as
that takes little time.
"""

import math
from collections.abc import Callable
from typing import Any

from jaxals.language import OPEN
from jaxals.solvers.bottom_up.job import BottomUpSearch
from jaxals.solvers.bottom_up.trees import rank_tree
from jaxals.solvers.levin import LevinSearch

MAX_DECIDED_PHASE = 32
MAX_DECISIONS = 20_000


class DecidingSearch(BottomUpSearch):
    def __init__(self, create_top_down: Callable[[int], LevinSearch], *arguments: Any) -> None:
        """`create_top_down` takes the phase limit."""
        super().__init__(*arguments)
        self._create_top_down = create_top_down
        self._top_down: LevinSearch | None = None

    @property
    def is_done(self) -> bool:
        return super().is_done and not self._get_deciding_phase()

    def _get_deciding_phase(self) -> int | None:
        """The phase limit of the top-down search, if it is due."""
        state = self._state
        if not state.undecided or state.ending == "first":
            return None
        max_kt = min(MAX_DECIDED_PHASE, self._max_phase, state.best.kt if state.best else math.inf)
        is_due = state.ending is not None or state.min_kt > max_kt
        phase = math.ceil(max_kt)
        is_new = state.undecided[0] <= max_kt and state.decided_phase < phase
        return phase if is_due and is_new else None

    def advance(self) -> None:
        if not (phase := self._get_deciding_phase()):
            super().advance()
            return
        search = self._top_down = self._top_down or self._create_top_down(phase)
        search.advance()
        if search.is_done or search.confirmation_count > MAX_DECISIONS:
            self._state.decided_phase, self._top_down = phase, None
            self._merge_findings(search)

    def _merge_findings(self, search: LevinSearch) -> None:
        state, statistics = self._state, search.statistics
        assert state.undecided
        if search.best:
            tokens = tuple(token for token in search.best.tokens if token != OPEN)
            solution = rank_tree(self._rules, tokens)
            state.best = min(state.best or solution, solution)
        if search.undecided and search.undecided[0] <= statistics.settled:
            state.undecided = search.undecided
        elif search.is_solved or statistics.exhausted:
            state.undecided = None
        else:
            state.undecided = max(state.undecided[0], statistics.settled), state.undecided[1]
        if search.is_solved or (state.best and state.ending in ("exhausted", "language")):
            state.ending = "first" if self._first else "solved"

    def suspend(self) -> None:
        super().suspend()
        if self._top_down:
            self._top_down.suspend()
