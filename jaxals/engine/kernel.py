"""What both schedules do with one lane: fork it, judge its run and charge for it.

A schedule is a compiled function that works through a stack. Each row of the stack is a lane's
words, then the first and the end of the ranks of the children that it has yet to run. A lane in
mid-run has one child, which is itself.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxals.bits import count_leading
from jaxals.engine.contexts import Context
from jaxals.engine.interpreter import (
    INCOMPLETE,
    LOOPS,
    OUT_OF_STEPS,
    Interpreter,
    Run,
    select_tree,
)
from jaxals.engine.lanes import Lane, LaneLayout, encode_row, get_lane_layout
from jaxals.engine.policies import Policy, Row
from jaxals.engine.rules import Rules
from jaxals.machine import FAILED, RUNNING, SOLVED, Task

FROM_ROOT = -1
MAX_PHASE_COUNT, WIDE_PHASE_COUNT = 16, 4  # that one call accounts for, in a small and a large pass
NO_STEPS = np.int32(2**31 - 1)  # the minimum of no step counts
RANK_WORDS = 2  # what follows a lane in a row


class KernelConfig(NamedTuple):
    """The static part of a job."""

    rules: Rules
    counts_phases: bool = False  # whether `search_steps` is accounted for
    is_graded: bool = False  # whether a solution is any run that beats a reward
    class_count: int = 0  # if there are classes, solutions are only counted, by class
    has_context: bool = False  # whether the policy's table is that of a context prior
    resumes_solutions: bool = False  # whether a solution's run goes on, if it has a next cell

    @property
    def layout(self) -> LaneLayout:
        return get_lane_layout(self.rules, self.has_context)


class KernelArguments(NamedTuple):
    """What the host sends with each call, as one int32 vector."""

    row_count: Any  # on the stack, or FROM_ROOT
    single_count: Any  # rows in the part of a tile's stack for lanes with one child
    step_quota: Any  # the call returns after about this many instructions of a run or a tile
    min_pending: Any  # a tile also returns when no more children than this are left
    phase: Any
    phase_count: Any  # the phases to account for, from `phase` down
    max_steps: Any
    reward_to_beat: Any  # the bits of a float32
    drops_phases: Any = 1  # 1 if a solution makes the phases above its own unnecessary, else 0


class Summary(NamedTuple):
    """Where a call ended."""

    row_count: Any
    single_count: Any
    solution_count: Any
    phases_dropped: Any  # top phases that need not be finished
    step_quota: Any  # what is left of it
    step_cap: Any


class Counters(NamedTuple):
    """What a call did. The first three are [phase], from the top phase down."""

    steps_low: Any
    steps_high: Any
    programs: Any
    runs: Any
    instructions: Any
    instructions_high: Any
    min_unmet_steps: Any  # the fewest steps with which a dropped run could have gone on
    reached_length: Any  # whether a run filled the last cell
    longest: Any  # of the solutions that are counted by class
    class_counts: Any

    @classmethod
    def create(cls, phase_count: int, class_count: int) -> "Counters":
        sums, count, zero = jnp.zeros(phase_count, jnp.uint32), jnp.uint32(0), jnp.int32(0)
        extremes = jnp.asarray(NO_STEPS), jnp.bool_(False), zero
        return cls(
            sums, sums, sums, count, count, count, *extremes, jnp.zeros(class_count, jnp.int32)
        )

    def with_phases(self, arrays: Any) -> "Counters":
        return self._replace(steps_low=arrays[0], steps_high=arrays[1], programs=arrays[2])


class Cost(NamedTuple):
    """A phase charges a child its steps if it gives the needed limit, and else the limit."""

    steps: Array
    needed_limit: Array

    @classmethod
    def of(cls, steps: Array, min_total_steps: Array, status: Array) -> "Cost":
        """A run that loops is charged its whole limit, whenever the loop is proved."""
        return cls(steps, lax.select(status == LOOPS, NO_STEPS, min_total_steps))

    def get_charge(self, limit: Array, parent_steps: Array) -> Array:
        """The steps that a phase would spend on the child, if it tried it with this limit."""
        steps = lax.select(self.needed_limit <= limit, self.steps, limit)
        return (steps - parent_steps).astype(jnp.uint32)


class Ending(NamedTuple):
    """A child, as its run left it."""

    lane: Lane
    status: Array
    limit: Array

    @property
    def cost(self) -> Cost:
        return Cost.of(self.lane.steps, self.lane.min_total_steps, self.status)


class Kernel:
    """A job's rules, task and policy, for use inside a trace."""

    def __init__(self, config: KernelConfig, arguments: Array, task: Task, policy: Policy) -> None:
        rules, self.config, self.policy = config.rules, config, policy
        self.arguments = KernelArguments(*lax.unstack(arguments))
        self.layout = config.layout
        self.step_cap = lax.min(rules.get_step_cap(task), self.arguments.max_steps)
        # A run that cannot solve the task by the cap is dropped, unless its reward matters.
        horizon = self.step_cap if config.is_graded else None
        self.interpreter = Interpreter(rules, task, True, horizon, False, config.is_graded)

    def encode_root(self) -> Array:
        """The stack's row for the empty program."""
        interpreter, zero = self.interpreter, jnp.int32(0)
        state = interpreter.rules.reset(interpreter.task)
        program = jnp.zeros(self.layout.program_fields.words, jnp.uint32)
        tree, table = interpreter.rules.tree_roles, self.policy.table
        context = Context.create(tree, table) if self.config.has_context else ()
        steps = interpreter.predict_total_steps(state, zero)
        root = Lane(program, state, jax.tree.map(jnp.asarray, context), zero, zero, steps)
        is_inside = interpreter.is_inside(interpreter.rules.get_cell(state))
        return encode_row(root, zero, self.count_children(root, INCOMPLETE) * is_inside)

    def decode_stack_row(self, row: Array) -> tuple[Lane, Array, Array]:
        """The lane, and the first and the end of its remaining ranks."""
        ranks = lax.slice_in_dim(row, self.layout.word_count, None).astype(jnp.int32)
        first, end = lax.unstack(ranks)
        return self.layout.decode_row(row), first, end

    def get_row(self, lane: Lane) -> Row:
        """Where the policy's table lists the children of a lane at an open cell."""
        row = self.interpreter.get_table_row(lane.state)
        if not self.config.has_context:
            return row
        return lane.context.locate(self.config.rules, self.policy.table, row, lane.state)

    def can_afford(self, parent: Lane, row: Row, rank: Any, phases_dropped: Array) -> Array | bool:
        phase = self.arguments.phase - phases_dropped
        return self.policy.can_afford(row, rank, parent.tag, parent.min_total_steps, phase)

    def may_afford(self, cost: Array, tag: Array, steps: Array, phases_dropped: Array) -> Array:
        """In a search: whether a token of this cost may leave a lane a budget of `steps`."""
        policy: Any = self.policy
        return cost <= policy.get_spare_bits(tag, steps, self.arguments.phase - phases_dropped)

    def has_short_budget(self, counters: Counters) -> Array:
        """Once one budget is known to have ended a run, the others make no difference."""
        return counters.min_unmet_steps <= self.step_cap

    def count_affordable(self, lane: Lane, child_count: Array, phases_dropped: Array) -> Array:
        """How many of its first `child_count` children a lane at an open cell can afford."""
        can_afford = partial(
            self.can_afford, lane, self.get_row(lane), phases_dropped=phases_dropped
        )
        return count_leading(can_afford, child_count, self.config.rules.language.tokens)

    def count_children(self, lane: Lane, status: ArrayLike) -> Array:
        """The children of a lane, whether or not it can afford them."""
        count = self.policy.count_children(self.get_row(lane), lane.tag)
        return lax.select(status == INCOMPLETE, count, jnp.int32(status == RUNNING))

    def get_child(self, parent: Lane, row: Row, own_token: Any, rank: Array) -> tuple[Array, Array]:
        """The token and the tag of the child with this rank.

        `own_token` is what the parent reads next: -1 unless it is in mid-run.
        """
        child = self.policy.get_child(row, rank, parent.tag)
        return select_tree(own_token < 0, child, (own_token, parent.tag))

    def get_child_context(self, parent: Lane, is_forking: Array, token: Array) -> Any:
        if not self.config.has_context:
            return ()
        context = parent.context.advance(self.config.rules.tree_roles, self.policy.table, token)
        return select_tree(is_forking, context, parent.context)

    def start_run(self, parent: Lane, token: Array) -> Run:
        zero = jnp.int32(0)
        return Run(parent.state, parent.steps, parent.min_total_steps, zero, token, zero)

    def fill_cell(self, parent: Lane, token: Array) -> Any:
        """The packed program of a child."""
        cell = self.config.rules.get_cell(parent.state)
        return self.layout.program_fields.set(parent.program, cell, token + 1)

    def get_limit(self, tag: Array, phases_back: ArrayLike) -> Array:
        budget = self.policy.get_budget(tag, self.arguments.phase, phases_back)
        return lax.min(budget, self.step_cap)

    def finish_run(self, program: Any, context: Any, tag: Array, run: Run, limit: Array) -> Ending:
        lane = Lane(program, run.state, context, tag, run.steps, run.min_total_steps)
        return Ending(lane, self.interpreter.get_status(run, limit), limit)

    def get_unmet_steps(self, parent: Lane, ending: Ending, has_unaffordable_child: Array) -> Array:
        """The fewest steps with which a child that its limit cut short could go on."""
        is_tried = parent.min_total_steps <= ending.limit
        steps = lax.select(is_tried, ending.lane.min_total_steps, parent.min_total_steps)
        return lax.select((ending.status == OUT_OF_STEPS) | has_unaffordable_child, steps, NO_STEPS)

    def has_last_cell(self, program: Any) -> Array:
        fields = self.layout.program_fields
        return fields.get(program, fields.length - 1) != 0

    def is_solution(self, ending: Ending) -> Array:
        lane, status, limit = ending
        if not self.config.is_graded:
            return status == SOLVED
        is_capped = ((status == OUT_OF_STEPS) | (status == LOOPS)) & (limit == self.step_cap)
        to_beat = lax.bitcast_convert_type(self.arguments.reward_to_beat, jnp.float32)
        is_better = self.interpreter.get_reward(lane.state, status == SOLVED) > to_beat
        return (_has_halted(status) | is_capped) & is_better

    def get_solution_steps(self, ending: Ending) -> Array:
        return lax.select(_has_halted(ending.status), ending.lane.min_total_steps, self.step_cap)

    def get_class(self, lane: Lane) -> Array:
        index = self.config.rules.get_census_class(lane.state)
        return jnp.int32(0) if index is None else index

    def describe_solution(self, ending: Ending) -> tuple[Lane, Array, Array]:
        """A row for a solution: its reward takes the bound's word, and the rest those of ranks."""
        lane, solves = ending.lane, ending.status == SOLVED
        reward = self.interpreter.get_reward(lane.state, solves)
        lane = lane._replace(steps=self.get_solution_steps(ending), min_total_steps=reward)
        index = (
            self.count_resumed_children(lane)
            if self.config.resumes_solutions
            else self.get_class(lane)
        )
        return lane, ending.limit, 2 * index + solves

    def count_resumed_children(self, lane: Lane) -> Array:
        """The children of a solution whose run goes on. The count replaces its class."""
        interpreter = self.interpreter
        is_open = interpreter.read_token(lane.program, lane.state) < 0
        count = self.count_children(lane, lax.select(is_open, INCOMPLETE, np.int32(RUNNING)))
        return count * interpreter.is_inside(self.config.rules.get_cell(lane.state))

    def count_spare_phases(self, ending: Ending, max_phase_count: int = MAX_PHASE_COUNT) -> Array:
        """How many of the top phases need not be finished, as an earlier one holds a solution."""
        if not self.config.counts_phases:
            return jnp.int32(0)
        steps = self.get_solution_steps(ending)

        def holds_solution(index: Array) -> Array:
            return steps <= self.get_limit(ending.lane.tag, index + 1)

        count = (self.arguments.phase_count - 1) * self.arguments.drops_phases
        return count_leading(holds_solution, count, max_phase_count - 1)


def add_with_carry(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    """The sum of two 64-bit numbers that are given as (low, high) uint32 words."""
    low = first[0] + second[0]
    return low, first[1] + second[1] + (low < first[0]).astype(jnp.uint32)


def _has_halted(status: Array) -> Array:
    return (status == SOLVED) | (status == FAILED)
