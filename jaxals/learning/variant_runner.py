"""Draws variants and evaluates them, in one thread per core.

A few variants run thousands of times longer than the rest, and a tile waits for its slowest lane.
So an accelerator runs each variant for a bounded number of steps, and the cores finish the rest.
While every accelerator is busy, the cores evaluate whole chunks, so that no thread waits for one.
"""

import threading
from collections.abc import Callable
from functools import partial
from itertools import batched, cycle, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxals.engine import tuning
from jaxals.engine.evaluation import run_programs
from jaxals.engine.executors import guard_device_calls, jit_on, map_in_threads
from jaxals.engine.rules import Rules
from jaxals.engine.scheduler import Scheduler
from jaxals.language import OPEN
from jaxals.learning.archive import Archive
from jaxals.learning.screening import ALLOWANCES, AMPLE_ALLOWANCES, Matches
from jaxals.learning.variation import RepeatFilter
from jaxals.runtime.cancellation import check_cancelled, job_deadline
from jaxals.solvers.matching import MatchState, MatchTask

CHUNK_SIZE = 2**13
"""The variants that are drawn with one random generator. Results depend on it."""

_SEQUENTIAL_BLOCK, _LOCKSTEP_BLOCK = 2**10, 2**16  # programs per call
_GROUPS_PER_SLICE = 16  # and worker
_MAX_ACCELERATOR_STEPS = 2**11  # just above the least allowance on a known path


class _Evaluator(NamedTuple):
    """Runs programs on one device, in blocks of one shape."""

    rules: Rules
    device: Any
    is_sequential: bool
    block_size: int

    def run(self, task: MatchTask, programs: NDArray[Any]) -> NDArray[np.int32]:
        """[row, program]: the steps of each run, and then the fields of `Matches`."""
        language, count = self.rules.language, len(programs)
        shape = count + -count % self.block_size, language.cells
        padded = np.full(shape, OPEN, np.min_scalar_type(-language.tokens))
        padded[:count] = programs[:, : language.cells]
        sizes = tuning.get_tuning(self.device)
        # A step with a loop inside gains nothing from unrolling, and takes long to compile.
        sizes = sizes._replace(
            evaluates_sequentially=self.is_sequential,
            evaluation_tile=min(sizes.evaluation_tile, self.block_size),
            evaluation_burst=sizes.evaluation_burst._replace(unroll=1),
        )
        run = jit_on(self.device, match_programs, self.rules, sizes)
        parts = []
        with guard_device_calls():
            for block in padded.reshape(-1, self.block_size, language.cells):
                check_cancelled()
                parts.append(np.asarray(run(task, block)))
        return np.concatenate(parts, axis=1)[:, :count]


class VariantRunner:
    """It reads the task from the scheduler, which keeps one copy per device."""

    def __init__(self, scheduler: Scheduler, archive: Archive, batch_size: int | None) -> None:
        self._scheduler, self._archive, self._filter = scheduler, archive, RepeatFilter()
        devices, rules = tuning.get_devices(), scheduler.config.rules
        host = None if batch_size else tuning.get_host_for(rules, devices[0])
        lockstep = [_Evaluator(rules, d, False, batch_size or _LOCKSTEP_BLOCK) for d in devices]
        evaluators = [_Evaluator(rules, host, True, _SEQUENTIAL_BLOCK)] if host else lockstep
        self._workers = [*islice(cycle(evaluators), max(len(evaluators), tuning.count_cores()))]
        has_accelerators = host and not tuning.get_tuning(devices[0]).evaluates_sequentially
        self._idle_accelerators = lockstep if has_accelerators else []
        self._queued: list[NDArray[Any]] = []  # programs for the next idle accelerator
        self._lock, self._is_compiled = threading.Lock(), False
        self._group_size = max(1, evaluators[0].block_size // CHUNK_SIZE)
        self.chunks_per_slice = len(self._workers) * max(_GROUPS_PER_SLICE, self._group_size)

    def run_chunks(self, draw_chunk: Callable[[int], NDArray[Any]], indices: range) -> bool:
        """Evaluate the new programs of these chunks, and add what they solve to the archive.

        Returns False if the job's time limit or a signal came first.
        """
        groups = iter([*batched(indices, self._group_size, strict=False)])
        tasks = {worker: self._scheduler.get_task(worker.device) for worker in self._workers}
        tasks |= {idle: self._get_bounded_task(idle.device) for idle in self._idle_accelerators}
        if not self._is_compiled:
            # Other threads must not work meanwhile, since a job's `seconds` omits compilation.
            program = np.full((1, self._scheduler.config.rules.language.cells), OPEN)
            map_in_threads(lambda evaluator: evaluator.run(tasks[evaluator], program), [*tasks])
            self._is_compiled = True

        def run_groups(worker: _Evaluator) -> None:
            for group in groups:
                check_cancelled()
                programs = self._filter.drop_repeats(np.concatenate([*map(draw_chunk, group)]))
                self._evaluate(worker, tasks[worker], self._offload_programs(tasks, programs))

        def run_queued(worker: _Evaluator) -> None:
            for programs in queued:
                self._evaluate(worker, tasks[worker], programs)

        deadline = job_deadline.get()
        map_in_threads(partial(deadline.run, run_groups), self._workers)
        queued, self._queued = iter(self._queued), []
        map_in_threads(partial(deadline.run, run_queued), self._workers)
        return not deadline.has_cancelled

    def run_unscreened(self, programs: NDArray[Any]) -> None:
        """Evaluate given programs with ample steps, and add what they solve to the archive."""
        worker = self._workers[0]
        task = self._scheduler.get_task(worker.device)._replace(settings=AMPLE_ALLOWANCES)
        self._evaluate(worker, jax.device_put(task, worker.device), programs)

    def _get_bounded_task(self, device: Any) -> MatchTask:
        by_count = np.minimum(ALLOWANCES.by_count, _MAX_ACCELERATOR_STEPS)
        settings = jax.device_put(ALLOWANCES._replace(by_count=by_count), device)
        return self._scheduler.get_task(device)._replace(settings=settings)

    def _offload_programs(
        self, tasks: dict[_Evaluator, MatchTask], programs: NDArray[Any]
    ) -> NDArray[Any]:
        """Queue `programs` if an accelerator is idle. Returns those that the caller must run."""
        with self._lock:
            if not self._idle_accelerators:
                return programs
            self._queued.append(programs)
            size = self._idle_accelerators[-1].block_size
            if sum(map(len, self._queued)) < size:
                return programs[:0]
            accelerator, queued, self._queued = self._idle_accelerators.pop(), self._queued, []
        block, excess = np.split(np.concatenate(queued), [size])
        rows = accelerator.run(tasks[accelerator], block)
        with self._lock:
            self._idle_accelerators.append(accelerator)
        # A run within the bound has ended as it would have without one.
        is_unfinished = rows[0] > _MAX_ACCELERATOR_STEPS
        self._add_matches(block, rows * ~is_unfinished)
        return np.concatenate([block[is_unfinished], excess])

    def _evaluate(self, worker: _Evaluator, task: MatchTask, programs: NDArray[Any]) -> None:
        if len(programs):
            self._add_matches(programs, worker.run(task, programs))

    def _add_matches(self, programs: NDArray[Any], rows: NDArray[np.int32]) -> None:
        indices = np.flatnonzero(Matches(*rows[1:]).steps)
        self._archive.add_matches(programs[indices], Matches(*rows[1:, indices]))


def match_programs(rules: Rules, sizes: tuning.Tuning, task: MatchTask, programs: Array) -> Array:
    """[row, program]: the steps of each run, and then the fields of `Matches`."""
    outcomes = run_programs(rules, sizes, task, programs, 1, _summarize_state)
    steps, matches = outcomes.state
    fields = (jnp.where(outcomes.solved, field.astype(np.int32), 0) for field in matches)
    return jnp.stack([steps, *fields])


def _summarize_state(state: MatchState) -> tuple[Array, Matches]:
    return state.own.steps, Matches.from_states(state)
