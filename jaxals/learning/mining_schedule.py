"""The order and the sizes of mining's rounds."""

import math
from dataclasses import dataclass

from jaxals.priors.tables import MAX_PHASE

_FIRST_PHASE, _FIRST_PASS_PROGRAMS, _PASS_GROWTH = 16, 2**16, 1.5
# Variation starts after this many programs of search, and then gets this multiple of the search's.
_SEARCH_HEAD_START, _VARIATION_RATIO = 2**20, 4


@dataclass
class Schedule:
    """Which round comes next. It depends on counts of programs alone, never on time."""

    phase: int = _FIRST_PHASE
    pass_target: float = _FIRST_PASS_PROGRAMS
    searched_count: int = 0
    varied_count: int = 0
    is_exhausted: bool = False
    # The round in progress.
    method: str = "search"
    round_count: int = 0
    is_budget_limited: bool = False

    @property
    def finished_count(self) -> int:
        return self.searched_count + self.varied_count

    def finish_round(self, can_vary: bool) -> None:
        if self.method == "search":
            self.searched_count += self.round_count
            self.is_exhausted = not self.is_budget_limited or self.phase == MAX_PHASE
            self.pass_target *= _PASS_GROWTH
            change = round(math.log2(self.pass_target / max(1, self.round_count)))
            self.phase = min(self.phase + max(-1, min(change, 3)), MAX_PHASE)
        else:
            self.varied_count += self.round_count
        is_due = self.varied_count < _VARIATION_RATIO * (self.searched_count - _SEARCH_HEAD_START)
        self.method = "variation" if can_vary and is_due else "search"
        self.round_count, self.is_budget_limited = 0, False
