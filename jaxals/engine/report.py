"""What the workers did, on the host."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from jaxals.engine.frontier import Rows
from jaxals.engine.kernel import NO_STEPS, Summary
from jaxals.engine.lanes import LaneLayout
from jaxals.machine import State

_SCALAR_COUNTERS = 6


class SolutionBatch:
    """Runs that ended well, on the first axis of every array. See `Kernel.describe_solution`."""

    def __init__(self, layout: LaneLayout, rows: Rows) -> None:
        self._layout, self.rows = layout, rows
        fields = layout.program_fields
        self.programs = fields.unpack(rows[:, : fields.words].T) - 1
        self.tags, self.steps, rewards, self.limits, flags = rows[:, -5:].T.view(np.int32)
        self.rewards, self.solves, self.classes = rewards.view(np.float32), flags & 1, flags >> 1

    @cached_property
    def states(self) -> State:
        return self._layout.decode_rows(self.rows).state

    def select(self, index: NDArray) -> "SolutionBatch":
        return SolutionBatch(self._layout, self.rows[index])

    def create_resumed_rows(self) -> Rows:
        """The stack rows of the runs that go on, with `KernelConfig.resumes_solutions`."""
        rows = self.rows.copy()
        rows[:, -3], rows[:, -2], rows[:, -1] = self.steps + 1, 0, self.classes
        return rows[self.classes > 0]


@dataclass
class Report:
    """The `Counters` of one or more calls. Lists of phases run from the top phase down."""

    steps: list[int] = field(default_factory=list)
    programs: list[int] = field(default_factory=list)
    class_counts: list[int] = field(default_factory=list)
    runs: int = 0
    instructions: int = 0
    min_unmet_steps: int = int(NO_STEPS)
    reached_length: bool = False
    longest: int = 0
    phases_dropped: int = 0
    step_cap: int = 0
    solutions: list[Rows] = field(default_factory=list)

    @classmethod
    def decode(cls, words: list[int], class_count: int) -> tuple[Summary, "Report"]:
        """From the words that a schedule returns."""
        summary, counters = Summary(*words[: len(Summary._fields)]), words[len(Summary._fields) :]
        count = (len(counters) - _SCALAR_COUNTERS - class_count) // 3
        lows, highs, programs = (counters[n * count : (n + 1) * count] for n in range(3))
        steps = [low + (high << 32) for low, high in zip(lows, highs, strict=True)]
        runs, low, high, unmet_steps, reached_length, longest, *classes = counters[3 * count :]
        extremes = unmet_steps, bool(reached_length), longest, summary.phases_dropped
        return summary, cls(
            steps, programs, classes, runs, low + (high << 32), *extremes, summary.step_cap
        )

    def add(self, other: "Report") -> None:
        for name in ("steps", "programs", "class_counts"):
            ours, theirs = getattr(self, name), getattr(other, name)
            ours += [0] * (len(theirs) - len(ours))
            for index, count in enumerate(theirs):
                ours[index] += count
        self.runs += other.runs
        self.instructions += other.instructions
        self.min_unmet_steps = min(self.min_unmet_steps, other.min_unmet_steps)
        self.reached_length |= other.reached_length
        self.longest = max(self.longest, other.longest)
        self.phases_dropped = max(self.phases_dropped, other.phases_dropped)
        self.step_cap = max(self.step_cap, other.step_cap)
        self.solutions += other.solutions
