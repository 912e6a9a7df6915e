"""Calls of kernels that last a bounded time, whatever the operators cost."""

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from threading import Event

import jax
import numpy as np

from jaxals import xla
from jaxals.runtime.hosts import all_gather
from jaxals.solvers.bottom_up.tiles import Batch

# A generator that yields after each slice of work.
type Work[Outcome] = Generator[None, None, Outcome]

_CALL_SECONDS = 0.1
_POLL_SECONDS = 0.2
_FIRST_TILE_COUNT = 4  # in a call whose functions have not been timed


class CostModel:
    """For each function, an upper bound on the seconds that a kernel takes per tile and chunk."""

    def __init__(self, function_count: int) -> None:
        self._seconds = np.full(function_count, _CALL_SECONDS / _FIRST_TILE_COUNT)
        self._is_timed = np.zeros(function_count, bool)

    def fits_one_call(self, batch: Batch, chunk_count: int) -> bool:
        seconds = self._seconds[batch.functions].sum() * chunk_count
        return bool(seconds <= _CALL_SECONDS and self._is_timed[batch.functions].all())

    def run_batch(
        self, batch: Batch, chunk_count: int, cancelled: Event, call: Callable[[int, int], int]
    ) -> None:
        """Divide a batch among calls of about `_CALL_SECONDS`, each of at least one tile.

        Args:
            batch: The tiles.
            chunk_count: The chunks of examples in each entry.
            cancelled: No call starts once this is set.
            call: Takes a range of tiles, and returns the first that it has not processed, or -1
                to end the batch.
        """
        start = 0
        while 0 <= start < len(batch.functions) and not cancelled.is_set():
            totals = self._seconds[batch.functions[start:]].cumsum()
            tile_count = max(1, int(totals.searchsorted(_CALL_SECONDS / chunk_count)))
            start_time = time.perf_counter()
            if (stop := call(start, start + tile_count)) > start:
                seconds = (time.perf_counter() - start_time) / chunk_count
                counts = np.bincount(batch.functions[start:stop], minlength=len(self._seconds))
                np.divide(seconds, counts, out=self._seconds, where=counts > 0)
                self._is_timed |= counts > 0
            start = stop


def run_tasks[Outcome](
    tasks: Sequence[Callable[[Event], Outcome]], worker_count: int, is_short: bool
) -> Work[list[Outcome]]:
    """Run tasks on threads, and yield periodically until those of all hosts have ended.

    Args:
        tasks: Each takes an event that is set if this generator is closed.
        worker_count: The most tasks that run at once.
        is_short: Whether each task is known to end within one slice.
    """
    cancelled, is_x64 = Event(), xla.is_x64_enabled()
    if is_short and len(tasks) == jax.process_count() == 1:
        return [tasks[0](cancelled)]

    def run_task(task: Callable[[Event], Outcome]) -> Outcome:
        with jax.enable_x64(is_x64):  # The setting belongs to the caller's thread.
            return task(cancelled)

    futures = [_get_thread_pool(worker_count).submit(run_task, task) for task in tasks]
    try:
        while not all(all_gather(not wait(futures, _POLL_SECONDS).not_done)):
            yield
    finally:
        cancelled.set()
    return [future.result() for future in futures]


@cache
def _get_thread_pool(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, thread_name_prefix="jaxals")
