"""One program for several tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import lookup
from jaxals.engine.rules import (
    convert_to_int32,
    create_initial_state,
    get_step_cap,
    run_checked_step,
)
from jaxals.errors import InputError
from jaxals.language import Language
from jaxals.machine import (
    FAILED,
    MAX_STEPS,
    RUNNING,
    SOLVED,
    Machine,
    State,
    Task,
    Undecided,
    needs_confirmation,
    require_machine,
)
from jaxals.tasks import convert_tasks


class Tasks(NamedTuple):
    """Every array has the tasks on its first axis."""

    each: Task
    starts: State
    caps: ArrayLike
    later_steps: ArrayLike  # a lower bound on the steps of the tasks after this one
    total_cap: ArrayLike  # one number


class AllState(NamedTuple):
    """A part that the inner machine has no use for is None, and so costs nothing."""

    inner: State
    task_index: Array  # the index of the current task
    task_steps: Array | None  # steps on the current task, if tasks have caps of their own
    earlier_reward: Array | None  # the graded reward of the tasks before it
    has_failed: Array | None  # whether one of those went unsolved


@dataclass(frozen=True)
class AllOf(Machine):
    """Runs one program on several tasks in turn, each from `reset`. It must solve them all.

    Steps add up. The first task that fails ends the run, unless the machine has a graded reward:
    then the run goes on to the next task, and the rewards add up.

    Attributes:
        machine: The machine that runs each task.
    """

    machine: Machine

    def __post_init__(self) -> None:
        require_machine(self.machine)
        if not self.machine.supports_all_of:
            raise InputError(
                f"AllOf cannot combine tasks of {type(self.machine).__name__}, whose programs "
                "could mean something else on each: put all the examples in one task"
            )

    def task(self, tasks: Sequence[Task]) -> Tasks:
        """The combined task.

        Args:
            tasks: Tasks of the inner machine, all with the same shapes.
        """
        is_iterator = isinstance(tasks, Iterator | np.ndarray | jax.Array)
        tasks = convert_tasks(list(tasks) if is_iterator else tasks, "the tasks of AllOf")
        for task in tasks:
            self.machine.validate_task(task)
        shapes = [jax.tree.map(np.shape, task) for task in tasks]
        for index, shape in enumerate(shapes, 1):
            if shape != shapes[0]:
                raise InputError(f"task {index} has the shapes {shape}, but task 1 {shapes[0]}")
        each = jax.tree.map(lambda *leaves: jnp.stack(leaves), *tasks)
        starts, caps, needed = jax.device_get(jax.jit(partial(_start_tasks, self.machine))(each))
        needed = np.maximum(needed, 1).astype(np.int64)
        later_steps = np.minimum(needed.sum() - needed.cumsum(), MAX_STEPS).astype(np.int32)
        return Tasks(each, starts, caps, later_steps, np.int32(min(sum(caps.tolist()), MAX_STEPS)))

    @property
    def language(self) -> Language:
        return self.machine.language

    def validate_task(self, task: Tasks) -> None:
        if not isinstance(task, Tasks):
            raise InputError(
                f"AllOf needs the task that its .task(tasks) returns, not a {type(task).__name__}"
            )
        if type(self.machine).validate_task is not Machine.validate_task:  # Slicing is slow.
            self.machine.validate_task(jax.tree.map(lambda leaf: leaf[0], task.each))

    def reset(self, task: Tasks) -> AllState:
        inner, zero = _select_task(task.starts, 0), jnp.int32(0)
        # A step count would keep loops from being proved, so only machines with a cap get one.
        task_steps = None if type(self.machine).max_steps is Machine.max_steps else zero
        if self.machine.reward(inner, _select_task(task.each, 0)) is None:
            return AllState(inner, zero, task_steps, None, None)
        return AllState(inner, zero, task_steps, jnp.float32(0), jnp.bool_(False))

    def cell(self, state: AllState) -> ArrayLike:
        return self.machine.cell(state.inner)

    def step(self, state: AllState, token: Array, task: Tasks) -> tuple[AllState, Array, Array]:
        _, index, task_steps, earlier_reward, has_failed = state
        current = _select_task(task.each, index)
        inner, status, cost = run_checked_step(self.machine, state.inner, token, current)
        if task_steps is not None:
            steps_left = lookup(task.caps, index) - task_steps
            is_over_cap = cost > steps_left
            inner = jax.tree.map(partial(jnp.where, is_over_cap), state.inner, inner)
            status = jnp.where(
                is_over_cap | (cost == steps_left) & (status == RUNNING), FAILED, status
            )
            cost = jnp.minimum(cost, steps_left)

        advances = (status == SOLVED) & (index + 1 < np.size(task.caps))
        if earlier_reward is not None and has_failed is not None:
            cell = convert_to_int32(self.machine.cell(inner), "cell")
            is_out_of_range = cell.view("u4") >= self.language.cells
            status = jnp.where((status == RUNNING) & is_out_of_range, FAILED, status)
            advances = (status != RUNNING) & (index + 1 < np.size(task.caps))
            earlier_reward += jnp.where(advances, self._get_inner_reward(inner, current), 0)
            has_failed |= status == FAILED
            status = jnp.where(has_failed & (status == SOLVED), FAILED, status)

        inner = jax.tree.map(
            partial(jnp.where, advances), _select_task(task.starts, index + 1), inner
        )
        task_steps = None if task_steps is None else jnp.where(advances, 0, task_steps + cost)
        state = AllState(
            inner, index + advances.astype(jnp.int32), task_steps, earlier_reward, has_failed
        )
        return state, jnp.where(advances, RUNNING, status), cost

    def menu(self, state: AllState) -> ArrayLike:
        return self.machine.menu(state.inner)

    def role(self, state: AllState) -> ArrayLike:
        return self.machine.role(state.inner)

    def list_roles(self) -> Sequence[str]:
        return self.machine.list_roles()

    def list_arities(self) -> Sequence[int] | None:
        return self.machine.list_arities()

    def steps_needed(self, state: AllState, task: Tasks) -> ArrayLike:
        if state.earlier_reward is not None:
            return 1  # Any end may be a rewarded one, thanks to another task.
        needed = self.machine.steps_needed(state.inner, _select_task(task.each, state.task_index))
        own = jnp.clip(convert_to_int32(needed, "steps_needed"), 1, MAX_STEPS)
        return own + lookup(task.later_steps, state.task_index)

    def reward(self, state: AllState, task: Tasks) -> Array | None:
        if state.earlier_reward is None:
            return None
        current = _select_task(task.each, state.task_index)
        return state.earlier_reward + self._get_inner_reward(state.inner, current)

    def max_steps(self, task: Tasks) -> ArrayLike:
        return task.total_cap

    def phase_limit(self, task: Tasks) -> int:
        """The first task's limit, and one more phase for each doubling of the tasks."""
        first = jax.tree.map(lambda leaf: leaf[0], task.each)
        return self.machine.phase_limit(first) + (np.size(task.caps) - 1).bit_length()

    def relax_task(self, task: Tasks, has_undecided: bool = False) -> Tasks:
        if not isinstance(task, Tasks) or self.machine.relax_task(task.each) is task.each:
            return task
        return self.task([self.machine.relax_task(x, has_undecided) for x in _list_tasks(task)])

    def confirm(self, program: NDArray[np.int32], task: Tasks) -> bool | Undecided:
        result: bool | Undecided = True
        is_relaxed = self.machine.relax_task(task.each) is not task.each
        for inner in _list_tasks(task) if is_relaxed or needs_confirmation(self.machine) else ():
            if isinstance(verdict := self.machine.confirm(program, inner), Undecided):
                result = verdict
            elif not verdict:
                return False
        return result

    def has_longer_programs(self) -> bool:
        return self.machine.has_longer_programs()

    def _overrides_confirm(self) -> bool:
        return needs_confirmation(self.machine)

    def describe_limits(self, task: Tasks) -> str | None:
        return next(filter(None, map(self.machine.describe_limits, _list_tasks(task))), None)

    def format(self, program: NDArray[np.int32]) -> str:
        return self.machine.format(program)

    def parse(self, text: str) -> NDArray[np.int32]:
        return self.machine.parse(text)

    def count_programs(self) -> int:
        return self.machine.count_programs()

    def count_alike(self, programs: NDArray[np.int32], states: AllState) -> NDArray[Any]:
        return self.machine.count_alike(programs, states.inner)

    def census_class(self, state: AllState) -> ArrayLike | None:
        return self.machine.census_class(state.inner)

    def list_class_weights(self) -> Sequence[int]:
        return self.machine.list_class_weights()

    def _get_inner_reward(self, inner: State, task: Task) -> Array:
        return jnp.asarray(self.machine.reward(inner, task), jnp.float32)


def _list_tasks(task: Tasks) -> Iterator[Task]:
    each = jax.device_get(task.each)
    return (jax.tree.map(itemgetter(n), each) for n in range(np.size(task.caps)))


def _select_task(stacked: Any, index: ArrayLike) -> Any:
    """One task's part. XLA fuses this into the machine's own look-ups, and copies no table."""
    return jax.tree.map(lambda leaf: lookup(leaf, index), stacked)


def _start_tasks(machine: Machine, tasks: Task) -> tuple[State, Array, Array]:
    def start_task(task: Task) -> tuple[State, Array, Array]:
        state = create_initial_state(machine, task)
        needed = convert_to_int32(machine.steps_needed(state, task), "steps_needed")
        return state, get_step_cap(machine, task), needed

    return jax.vmap(start_task)(tasks)
