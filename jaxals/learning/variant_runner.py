"""Draws variants and evaluates them, in one thread per core.

A few variants run thousands of times longer than the rest, and a tile waits for its slowest lane.
So they run on the cores wherever the machine allows it, even in a job on an accelerator.
"""

from collections.abc import Callable
from itertools import batched, cycle, islice
from typing import Any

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
from jaxals.learning.screening import AMPLE_ALLOWANCES, Matches
from jaxals.learning.variation import RepeatFilter
from jaxals.solvers.matching import MatchTask

CHUNK_SIZE = 2**13
"""The variants that are drawn with one random generator. Results depend on it."""

_SEQUENTIAL_BLOCK, _LOCKSTEP_BLOCK = 2**10, 2**16  # programs per call
_GROUPS_PER_SLICE = 16  # and worker


class VariantRunner:
    """It reads the task from the scheduler, which keeps one copy per device."""

    def __init__(self, scheduler: Scheduler, archive: Archive, batch_size: int | None) -> None:
        self._scheduler, self._archive, self._filter = scheduler, archive, RepeatFilter()
        devices, rules = tuning.get_devices(), scheduler.config.rules
        host = None if batch_size else tuning.get_host_for(rules, devices[0])
        devices = [host] if host else devices
        self._devices = [*islice(cycle(devices), max(len(devices), tuning.count_cores()))]
        self._sizes = tuning.get_tuning(devices[0])._replace(evaluates_sequentially=bool(host))
        self._block_size = batch_size or (_SEQUENTIAL_BLOCK if host else _LOCKSTEP_BLOCK)
        self._group_size = max(1, self._block_size // CHUNK_SIZE)
        self.chunks_per_slice = len(self._devices) * max(_GROUPS_PER_SLICE, self._group_size)

    def run_chunks(self, draw_chunk: Callable[[int], NDArray[Any]], indices: range) -> None:
        """Evaluate the new programs of these chunks, and add what they solve to the archive."""
        groups = iter([*batched(indices, self._group_size, strict=False)])
        tasks = {device: self._scheduler.get_task(device) for device in self._devices}

        def run_groups(device: Any) -> None:
            for group in groups:
                programs = np.concatenate([*map(draw_chunk, group)])
                self._evaluate(device, tasks[device], self._filter.drop_repeats(programs))

        map_in_threads(run_groups, self._devices)

    def run_unscreened(self, programs: NDArray[Any]) -> None:
        """Evaluate given programs with ample steps, and add what they solve to the archive."""
        task = self._scheduler.get_task(self._devices[0])._replace(settings=AMPLE_ALLOWANCES)
        self._evaluate(self._devices[0], jax.device_put(task, self._devices[0]), programs)

    def _evaluate(self, device: Any, task: MatchTask, programs: NDArray[Any]) -> None:
        rules, count = self._scheduler.config.rules, len(programs)
        if not count:
            return
        padded = np.full((count + -count % self._block_size, rules.language.cells), OPEN, np.int32)
        padded[:count] = programs[:, : rules.language.cells]
        run, parts = jit_on(device, _match_programs, rules, self._sizes), []
        with guard_device_calls():
            for block in np.split(padded, len(padded) // self._block_size):
                parts.append(np.asarray(run(task, block)))
        columns = np.concatenate(parts, axis=1)
        indices = np.flatnonzero(Matches(*columns).steps)
        self._archive.add_matches(padded[indices], Matches(*columns[:, indices]))


def _match_programs(rules: Rules, sizes: tuning.Tuning, task: MatchTask, programs: Array) -> Array:
    """The fields of `Matches`, as one array."""
    outcomes = run_programs(rules, sizes, task, programs, 1, Matches.from_states)
    return jnp.stack(
        [jnp.where(outcomes.solved, field, 0).astype(np.int32) for field in outcomes.state]
    )
