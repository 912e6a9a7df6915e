"""Drives the schedules from the host: which executors work, for how long, and on which rows."""

from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxals import xla
from jaxals.engine import frontier, tuning
from jaxals.engine.executors import (
    TOO_LARGE,
    DepthFirstExecutor,
    Executor,
    LockstepExecutor,
    guard_device_calls,
    map_in_threads,
)
from jaxals.engine.frontier import Rows
from jaxals.engine.kernel import RANK_WORDS, WIDE_PHASE_COUNT, KernelArguments, KernelConfig
from jaxals.engine.policies import Policy
from jaxals.engine.report import Report, SolutionBatch
from jaxals.engine.timing import Stopwatch
from jaxals.engine.work_slice import WorkSlice
from jaxals.errors import InputError, require_between
from jaxals.machine import MAX_STEPS, Task

_MAX_STACK_WORDS = 2**30  # 4 GB, and within reach of a 32-bit index
_MIN_NARROW_SECONDS = 1e-3
_WARM_UP_SECONDS = 0.008  # Jobs that end within this time are not worth compiling more for.
_warm_up_seconds = dict[Any, float]()


class Scheduler:
    """One pass over the tree of programs after another, for one machine and task.

    Every pass starts on one narrow executor, which has a low latency. When there is work enough it
    moves to wide executors on all cores or devices.
    """

    def __init__(
        self,
        config: KernelConfig,
        task: Task,
        max_steps: int = MAX_STEPS,
        batch_size: int | None = None,
        reward_to_beat: float = 0.0,
        drops_phases: bool = True,
    ) -> None:
        require_between("max_steps", max_steps, 1, MAX_STEPS)
        self.config, self.task, self.layout = config, task, config.layout
        reward_bits = int(np.float32(reward_to_beat).view(np.int32))
        self._constants = max_steps, reward_bits, int(drops_phases)
        self._devices, self._batch_size = tuning.get_devices(), batch_size
        self._tuning = tuning.get_tuning(self._devices[0])
        if batch_size is not None:
            require_between("batch_size", batch_size, 1, tuning.MAX_BATCH_SIZE)
            capacity = self._tuning.get_tile_shape(batch_size).capacity
            if capacity * (self.layout.word_count + RANK_WORDS) > _MAX_STACK_WORDS:
                raise InputError(TOO_LARGE)
        self.narrow = self._create_narrow_executor()
        self.wide: list[Executor] = []
        self._tasks: dict[Any, Task] = {}
        self._policies: dict[Any, tuple[Policy, Policy]] = {}
        self._expected_seconds = 0.0
        self._is_in_tail = self._has_run = False
        self._key, self._seconds = (config.rules.digest, *config[1:], batch_size), 0.0
        self.restart()

    def restart(self, rows: Rows | None = None) -> None:
        """Begin a pass at the root, or go on with what `copy_frontier` returned."""
        for executor in (self.narrow, *self.wide):
            executor.clear()
        self._pool, self.is_at_root = self.narrow.copy_rows(), rows is None
        if rows is not None:
            self.add_rows(rows)

    @property
    def is_done(self) -> bool:
        return not (self.is_at_root or len(self._pool) or self._count_held())

    @cached_property
    def step_cap(self) -> int:
        """The most steps that any run gets."""
        return min(int(self.config.rules.get_step_cap(self.task)), self._constants[0])

    @property
    def phase_count(self) -> int:
        """How many phases the pass can account for."""
        return self.narrow.phase_count if self.is_at_root else WIDE_PHASE_COUNT

    def describe_schedule(self, other_reason: str | None = None) -> dict[str, Any]:
        """A result's `schedule`, which is that of a large pass, and its `schedule_reason`."""
        rules, reason = self.config.rules, None
        if is_depth_first := self._is_depth_first_only():
            reason = rules.runtime_operation and tuning.NOT_NATIVE.format(rules.runtime_operation)
        elif self._devices[0].platform == "cpu":
            reason = "batch_size is set" if self._batch_size else tuning.find_lockstep_reason(rules)
        return {
            "schedule": "depth-first" if is_depth_first else "lockstep",
            "schedule_reason": "; ".join(filter(None, [other_reason, reason])) or None,
        }

    def copy_frontier(self) -> Rows | None:
        """All the work that is left, or None if the pass has not begun."""
        held = (executor.copy_rows() for executor in (*self.wide, self.narrow))
        return None if self.is_at_root else np.concatenate([self._pool, *held])

    def add_rows(self, rows: Rows) -> None:
        self._pool = np.concatenate([self._pool, rows])

    def release_share(self) -> Rows:
        """A bounded part of the work, for another host."""
        for executor in (self.narrow, *self.wide):
            self.add_rows(executor.release_share())
        if not len(self._pool):
            return self._pool
        share, self._pool = frontier.take_share(self._pool, 2, 2**13)
        return share

    def suspend(self) -> None:
        """Move all work to the host, and free the devices' memory."""
        if self._count_held():
            for executor in (*self.wide, self.narrow):
                self.add_rows(executor.release_all())
        self.wide, self._policies = [], {}
        self._tasks = {key: task for key, task in self._tasks.items() if key.platform == "cpu"}
        self._expected_seconds = self._seconds = 0.0
        if isinstance(self.narrow, LockstepExecutor):
            self.narrow = self._create_narrow_executor()

    def choose_stride(self, program_count: int, growth: float) -> int:
        """How many phases the next pass should add, if each multiplies the programs by `growth`."""
        narrow_count = self.narrow.cheap_program_count
        # A longer stride repeats less work, but overshoots further and proves its phases later.
        choices = (
            (self.narrow.phase_count // 2, narrow_count),
            (WIDE_PHASE_COUNT, self._tuning.cheap_program_count),
        )
        fitting = [stride for stride, count in choices if program_count * growth**stride <= count]
        stride = max([WIDE_PHASE_COUNT // 2, *fitting])
        self._expected_seconds = max(self._seconds, _MIN_NARROW_SECONDS) * growth**stride
        return stride

    def decode_solutions(self, report: Report) -> SolutionBatch:
        return SolutionBatch(self.layout, np.concatenate(report.solutions))

    def advance(self, policy: Policy, phase: int = 0, phase_count: int = 0) -> Report:
        """Work for a fraction of a second. The work of a pass's first call is deterministic."""
        arguments = KernelArguments(0, 0, 0, 0, phase, phase_count, *self._constants)
        report = self._run_slice(policy, arguments)
        self._verify_native_loops()
        if self.config.resumes_solutions and report.solutions:
            self.add_rows(self.decode_solutions(report).create_resumed_rows())
        return report

    def _run_slice(self, policy: Policy, arguments: KernelArguments) -> Report:
        with guard_device_calls():
            if self.is_at_root:
                return self._run_root(policy, arguments)
            is_wide = self._should_go_wide()
            if is_wide and not self.wide:
                self.wide = self._create_wide_executors()
            for executor in [self.narrow] if is_wide else self.wide:
                self.add_rows(executor.release_all())
            executors = self.wide if is_wide else [self.narrow]
            if is_wide:
                arguments = arguments._replace(min_pending=self._tuning.tail_size)
            inputs = [self._get_inputs(executor.device, policy) for executor in executors]
            stopwatch, seconds = Stopwatch(), self._tuning.slice_seconds
            if not is_wide:
                seconds = min(seconds, max(_MIN_NARROW_SECONDS, self._seconds / 4))
            job_seconds = max(self._seconds, self._expected_seconds)
            work = WorkSlice(self._pool, len(executors), arguments, seconds, job_seconds)
            map_in_threads(lambda pair: work.run(*pair), list(zip(executors, inputs, strict=True)))
        self._pool, self._is_in_tail = work.pool, is_wide and work.has_run_dry
        self._seconds += stopwatch.seconds
        _warm_up_seconds[self._key] = _warm_up_seconds.get(self._key, 0) + stopwatch.seconds
        return work.report

    def _verify_native_loops(self) -> None:
        """Move to lockstep if XLA turns out to ignore the request for native loops."""
        narrow = self.narrow
        has_been_slow = any(executor.has_been_slow for executor in (narrow, *self.wide))
        if has_been_slow and isinstance(narrow, DepthFirstExecutor):
            xla.verify_native_loops(narrow.device)
            if tuning.find_lockstep_reason(self.config.rules):
                self.suspend()
                self.narrow = self._create_narrow_executor()

    def _run_root(self, policy: Policy, arguments: KernelArguments) -> Report:
        narrow = self.narrow
        quota = narrow.choose_first_quota(is_deterministic=jax.process_count() > 1)
        task = self.task
        # For one call, `jit` copies NumPy arrays faster than `device_put` does.
        if self._has_run or any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(task)):
            task = self.get_task(narrow.device)
        if self.config.has_context:
            task, policy = self._get_inputs(narrow.device, policy)
        self._has_run = True
        report, self._pool = narrow.run(None, arguments._replace(step_quota=quota), (task, policy))
        self.is_at_root = self._is_in_tail = False
        return report

    def replace_task(self, task: Task) -> None:
        """Use a task of the same shapes from now on. Only its new arrays are copied to devices."""

        def copy_leaf(device: Any, old: Any, new: Any, copied: Any) -> Any:
            return copied if old is new else jax.device_put(new, device)

        for device, copied in self._tasks.items():
            self._tasks[device] = jax.tree.map(partial(copy_leaf, device), self.task, task, copied)
        self.task, self._has_run = task, True

    def get_task(self, device: Any) -> Task:
        """The task, copied to the device once."""
        if device not in self._tasks:
            self._tasks[device] = jax.device_put(self.task, device)
        return self._tasks[device]

    def _get_inputs(self, device: Any, policy: Policy) -> tuple[Task, Policy]:
        """The task and the policy, copied to the device once."""
        if device not in self._policies or self._policies[device][0] is not policy:
            self._policies[device] = policy, jax.device_put(policy, device)
        return self.get_task(device), self._policies[device][1]

    def _count_held(self) -> int:
        return sum(executor.pending for executor in (self.narrow, *self.wide))

    def _should_go_wide(self) -> bool:
        if self._is_depth_first_only():
            return True
        if _warm_up_seconds.get(self._key, 0) < _WARM_UP_SECONDS:
            return False
        pending = self._count_held() + int(frontier.count_children(self._pool).sum())
        is_in_tail = self._is_in_tail or isinstance(self.narrow, LockstepExecutor)
        return not is_in_tail or pending > self._tuning.tail_size * len(self.wide or [None])

    def _is_depth_first_only(self) -> bool:
        return isinstance(self.narrow, DepthFirstExecutor) and self._devices[0].platform == "cpu"

    def _create_narrow_executor(self) -> Executor:
        device = self._devices[0]
        if self._batch_size is None and (host := tuning.get_host_for(self.config.rules, device)):
            return DepthFirstExecutor(self.config, host)
        shape = self._tuning.get_tile_shape(min(self._tuning.narrow_tile, self._get_wide_tile()))
        return LockstepExecutor(self.config, device, shape)

    def _get_wide_tile(self) -> int:
        fitting = self._tuning.fit_tile(self._tuning.wide_tile, self.layout.word_count)
        return self._batch_size or fitting

    def _create_wide_executors(self) -> list[Executor]:
        devices = self._devices
        if self._is_depth_first_only():
            return [
                DepthFirstExecutor(self.config, devices[0]) for _ in range(tuning.count_cores())
            ]
        if len(devices) == 1 and devices[0].platform == "cpu":
            devices = devices * tuning.count_cores()
        shape = self._tuning.get_tile_shape(self._get_wide_tile())
        return [LockstepExecutor(self.config, device, shape) for device in devices]
