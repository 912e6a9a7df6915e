"""A stretch of time in which executors, one per thread, share a pool of rows."""

import threading
import time
from typing import Any

import numpy as np

from jaxals.engine import frontier
from jaxals.engine.executors import Executor
from jaxals.engine.frontier import Rows
from jaxals.engine.kernel import KernelArguments
from jaxals.engine.report import Report

_MAX_SLICE_SOLUTIONS = 2**17
_MIN_CALL_SECONDS, _CALL_OVERHEAD_SECONDS = 1e-3, 6e-4


class WorkSlice:
    """It ends at its deadline, when the work runs out, or when the target phase has fallen."""

    def __init__(
        self,
        pool: Rows,
        worker_count: int,
        arguments: KernelArguments,
        seconds: float,
        job_seconds: float,
    ) -> None:
        """`job_seconds` is what the job has taken so far, or what its pass is expected to take."""
        self.pool, self.report, self.has_run_dry = pool, Report(), False
        self._worker_count, self._arguments = worker_count, arguments
        self._deadline = time.perf_counter() + seconds
        self._job_start_time = time.perf_counter() - job_seconds
        self._condition = threading.Condition()
        self._idle_count, self._solution_count, self._is_over = 0, 0, False

    def run(self, executor: Executor, inputs: Any) -> None:
        try:
            has_run_dry = False
            while (rows := self._acquire(executor, has_run_dry)) is not None:
                seconds = self._choose_call_seconds()
                arguments = self._arguments._replace(step_quota=executor.choose_quota(seconds))
                report, rows = executor.run(rows, arguments, inputs)
                has_run_dry = not len(rows) and not executor.pending
                self._release(executor, report, rows)
        finally:
            with self._condition:
                self._is_over = True
                self._condition.notify_all()

    def _choose_call_seconds(self) -> float:
        """At this length, the calls' overhead costs as much as the wait for the last one."""
        now = time.perf_counter()
        if self._worker_count == 1:
            return self._deadline - now
        seconds = (
            _CALL_OVERHEAD_SECONDS * self._worker_count * (now - self._job_start_time)
        ) ** 0.5
        return min(max(seconds, _MIN_CALL_SECONDS), self._deadline - now)

    def _acquire(self, executor: Executor, has_run_dry: bool) -> Rows | None:
        """Rows to add to the executor's own, or None when the slice is over.

        A worker leaves a reserve for the others, unless it has run dry: the rows are then likely
        to be the last ones, and every further share of them would cost a call.
        """
        with self._condition:
            while not self._is_over:
                if executor.pending > self._arguments.min_pending:
                    return self.pool[:0]
                if len(self.pool):
                    part_count = 1 + self._idle_count if has_run_dry else self._worker_count
                    share = self.pool, part_count, executor.max_rows
                    rows, self.pool = frontier.take_share(*share)
                    self._condition.notify()
                    return rows
                if self._idle_count + 1 == self._worker_count:
                    self.has_run_dry = True
                    break
                self._idle_count += 1
                self._condition.wait()
                self._idle_count -= 1
                has_run_dry = True
        return None

    def _release(self, executor: Executor, report: Report, rows: Rows) -> None:
        if self._worker_count > 1 and not len(self.pool) and not len(rows):
            rows = executor.release_share() if self._idle_count else rows
        with self._condition:
            self.pool = np.concatenate([self.pool, rows])
            self.report.add(report)
            self._solution_count += sum(map(len, report.solutions))
            self._is_over |= (
                report.phases_dropped > 0
                or self._solution_count > _MAX_SLICE_SOLUTIONS
                or self._deadline - time.perf_counter() < _MIN_CALL_SECONDS
            )
