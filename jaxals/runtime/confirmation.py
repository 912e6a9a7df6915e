"""Solutions that wait for the host. A job that stops in the middle of them loses none."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxals.engine.frontier import Rows
from jaxals.engine.lanes import LaneLayout
from jaxals.engine.report import Report, SolutionBatch
from jaxals.machine import Machine, Task, needs_confirmation
from jaxals.runtime.cancellation import call_preemptibly, job_deadline
from jaxals.runtime.hosts import all_reduce_max, decode_rows, encode_rows


class PendingSolutions:
    """While it holds any, a job runs no further slice and does not end its pass."""

    def __init__(self, layout: LaneLayout) -> None:
        self._layout, self._rows = layout, list[Rows]()

    def __bool__(self) -> bool:
        return bool(self._rows)

    def add(self, report: Report) -> None:
        self._rows += report.solutions

    def process(self, accept: Callable[[SolutionBatch], None]) -> bool:
        """Returns whether `accept` finished on all hosts. If not, it gets the same batch again."""
        if self._rows:
            batch = SolutionBatch(self._layout, np.concatenate(self._rows))
            if not run_on_all_hosts(accept, batch):
                return False
            self._rows = []
        return True

    def take_confirmed(self, machine: Machine, task: Task) -> SolutionBatch | None:
        """For a job that counts solutions, and so must see each once. None if it has none yet."""
        batches = list[SolutionBatch]()
        is_finished = self.process(
            lambda batch: batches.append(select_confirmed(batch, machine, task))
        )
        return batches[0] if is_finished and batches else None

    def to_json(self) -> dict[str, Any]:
        return {"unconfirmed": encode_rows(np.concatenate(self._rows))} if self._rows else {}

    def restore(self, stored: dict[str, Any]) -> None:
        rows = decode_rows(stored.get("unconfirmed"))
        self._rows = [] if rows is None else [rows]


def select_confirmed(solutions: SolutionBatch, machine: Machine, task: Task) -> SolutionBatch:
    """Those that the machine accepts on the host."""
    if not needs_confirmation(machine):
        return solutions
    verdicts = [call_preemptibly(machine.confirm, program, task) for program in solutions.programs]
    return solutions.select(np.array(verdicts, bool))


def run_on_all_hosts(function: Callable[..., object], *arguments: Any) -> bool:
    """Call a function under the running job's deadline. Returns whether every host finished it."""
    if (deadline := job_deadline.get(None)) is None:
        function(*arguments)
        return True
    return not all_reduce_max(not deadline.run(function, *arguments)[0])[0]
