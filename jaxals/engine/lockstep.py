"""The schedule for an accelerator: pop a tile of children, run them, and push the survivors.

The stack's buffer has three parts. The first holds solutions. The next holds the lanes that have
one child, all of which run in the next tile. Every row of the last gets a group of slots. So each
slot finds its parent by arithmetic alone, and one scatter stores all that a tile leaves. A parent
with more children than a group has slots is split into that many rows.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals.engine.interpreter import INCOMPLETE, ONE, ZERO, Run, select_tree
from jaxals.engine.kernel import (
    FROM_ROOT,
    NO_STEPS,
    WIDE_PHASE_COUNT,
    Counters,
    Ending,
    Kernel,
    KernelConfig,
    Summary,
    add_with_carry,
)
from jaxals.engine.lanes import Lane, convert_to_words, encode_row
from jaxals.engine.policies import Policy
from jaxals.engine.tile import BurstShape, map_lanes, rank_lanes, run_burst, run_round
from jaxals.machine import Task

GROUP_SIZE = 8
_GROUP_BITS = 3
_CLASS_COPIES = 128  # Spreads the atomic additions to one class over many addresses.
_SOLUTION, _SINGLE, _GROUP, _LEAF = map(np.int8, range(4))  # where a slot's lane goes


class TileShape(NamedTuple):
    """The static sizes of one compiled schedule."""

    tile: int
    opening_steps: int  # that every child takes before any look at which ones still run
    burst: BurstShape
    has_short_tiles: bool  # whether tiles with few slow lanes end after the opening steps

    @property
    def single_start(self) -> int:
        return self.tile + min(16 * self.tile, 2**15)

    @property
    def group_start(self) -> int:
        return self.single_start + self.tile

    @property
    def max_row_count(self) -> int:
        """With more rows than this, the last part has no room for another tile."""
        return 14 * self.tile

    @property
    def capacity(self) -> int:
        return self.group_start + self.max_row_count + self.tile


class _Slot(NamedTuple):
    parent: Lane  # only its counts of steps
    context: Any  # the child's
    first: Array  # the ranks that this slot takes over, if its parent is split
    end: Array
    runs_child: Array
    is_forking: Array


class _Counts(NamedTuple):
    wide_sums: list[tuple[Array, Array]]
    sums: list[Array]
    maxima: list[Array]


class _Progress(NamedTuple):
    summary: Summary
    is_growing: Any
    counters: Counters


class _Loop(NamedTuple):
    stack: Array
    words: Array  # of a `_Progress`, in one array because every scalar would cost a kernel
    class_counts: Array


def run_lockstep(
    config: KernelConfig,
    shape: TileShape,
    stack: Array,
    arguments: Array,
    task: Task,
    policy: Policy,
) -> tuple[Array, Array]:
    """Work until few children are left, the quota is spent or a part of the stack is full.

    Returns the stack, and the words of a `Summary` and of `Counters`.
    """
    kernel, zero = Kernel(config, arguments, task, policy), jnp.int32(0)
    given, root_index = kernel.arguments, shape.group_start
    is_new = given.row_count == FROM_ROOT
    stack = stack.at[root_index].set(lax.select(is_new, kernel.encode_root(), stack[root_index]))
    summary = Summary(
        abs(given.row_count), given.single_count, zero, zero, given.step_quota, kernel.step_cap
    )
    start = _Progress(
        summary, jnp.bool_(True), Counters.create(WIDE_PHASE_COUNT * config.counts_phases, 0)
    )
    decode = partial(_decode_progress, start)

    def can_continue(loop: _Loop) -> Array:
        summary, is_growing, _ = decode(loop.words)
        pending = _count_pending(summary)
        is_busy = (pending > given.min_pending) | is_growing & (pending > 0)
        has_room = summary.row_count <= shape.max_row_count
        has_room &= summary.solution_count <= shape.single_start - shape.tile
        return is_busy & has_room & (summary.step_quota > 0)

    def run_tile(has_burst: bool, loop: _Loop) -> _Loop:
        return _run_tile(kernel, shape, has_burst, decode(loop.words), loop)

    def run_tiles(has_burst: bool, loop: _Loop) -> _Loop:
        def applies(loop: _Loop) -> Array:
            summary = decode(loop.words).summary
            has_slow_lanes = 3 * summary.single_count > lax.min(
                _count_pending(summary), np.int32(shape.tile)
            )
            return can_continue(loop) & (has_slow_lanes == has_burst)

        return lax.while_loop(applies, partial(run_tile, has_burst), loop)

    def run_both_kinds(loop: _Loop) -> _Loop:
        return run_tiles(True, run_tiles(False, loop))

    loop = _Loop(
        stack, encode_row(start), jnp.zeros((config.class_count, _CLASS_COPIES), jnp.int32)
    )
    body = run_both_kinds if shape.has_short_tiles else partial(run_tile, True)
    loop = lax.while_loop(can_continue, body, loop)
    summary, _, counters = decode(loop.words)
    counters = counters._replace(class_counts=loop.class_counts.sum(1, jnp.int32))
    return loop.stack, encode_row(summary, counters)


def _decode_progress(example: _Progress, words: Array) -> _Progress:
    leaves, structure = jax.tree.flatten(example)
    parts = lax.split(words, [leaf.size for leaf in leaves])
    values = (
        part.reshape(leaf.shape).astype(leaf.dtype)
        for part, leaf in zip(parts, leaves, strict=True)
    )
    return jax.tree.unflatten(structure, values)


def _count_pending(summary: Summary) -> Array:
    return summary.single_count + GROUP_SIZE * summary.row_count


def _count_single_groups(summary: Summary) -> Array:
    return summary.single_count + GROUP_SIZE - 1 >> _GROUP_BITS


def _run_tile(
    kernel: Kernel, shape: TileShape, has_burst: bool, before: _Progress, loop: _Loop
) -> _Loop:
    tile, summary, burst_steps = shape.tile, before.summary, jnp.int32(0)
    open_slot = partial(_open_slot, kernel, shape, loop.stack, summary)
    slots, programs, tags, runs, limits = map_lanes(open_slot)(lax.iota(np.int32, tile))
    if has_burst:
        work = lax.min(_count_pending(summary), np.int32(tile)).astype(jnp.float32)
        runs, burst_steps = run_burst(
            kernel.interpreter, shape.burst, programs, runs, limits, summary.step_quota, work
        )
    close_slot = partial(_close_slot, kernel, summary.phases_dropped)
    words, parts, counts, classes = map_lanes(close_slot)(slots, programs, tags, runs, limits)
    # The stack is written in place below, so nothing may read it later than this.
    words, parts, stack = lax.optimization_barrier((words, parts, loop.stack))

    ranks, (solution_count, single_count, group_count) = rank_lanes(parts, 3)
    row_count = lax.max(
        summary.row_count - (tile // GROUP_SIZE - _count_single_groups(summary)), ZERO
    )
    row_count += group_count
    # The first slots held the most probable children, and so go back on top.
    targets = (
        summary.solution_count + ranks,
        shape.single_start + ranks,
        shape.group_start + row_count - 1 - ranks,
    )
    target = lax.select_n(parts, *targets, jnp.full_like(ranks, len(stack)))
    rows = jax.vmap(encode_row, in_axes=-1)(words)
    stack = stack.at[target].set(
        rows, mode="drop", unique_indices=True, wrap_negative_indices=False
    )

    counters, spare_phases = _add_counts(before.counters, counts)
    after = summary._replace(
        row_count=row_count,
        single_count=single_count,
        solution_count=summary.solution_count + solution_count,
        phases_dropped=lax.max(summary.phases_dropped, spare_phases),
        step_quota=summary.step_quota - burst_steps - shape.burst.refill_cost,
    )
    class_counts = loop.class_counts
    if kernel.config.class_count:
        copies = lax.iota(np.int32, tile) & _CLASS_COPIES - 1
        class_counts = class_counts.at[classes, copies].add(1, mode="drop")
    progress = _Progress(after, _count_pending(after) > _count_pending(summary), counters)
    return _Loop(stack, encode_row(progress), class_counts)


def _open_slot(
    kernel: Kernel, shape: TileShape, stack: Array, summary: Summary, slot: Array
) -> tuple[_Slot, Any, Array, Run, Array]:
    """Fetch one slot's parent, and run the first steps of its child."""
    group, member = (slot >> _GROUP_BITS) - _count_single_groups(summary), slot & GROUP_SIZE - 1
    is_single, depth = group < 0, summary.row_count - 1 - group
    is_used = lax.select(is_single, slot < summary.single_count, depth >= 0)
    index = lax.select(
        is_single, shape.single_start + slot, shape.group_start + lax.max(depth, ZERO)
    )
    parent, first, end = kernel.decode_stack_row(_gather_row(stack, index))
    is_split = end - first > GROUP_SIZE
    width = lax.select(
        is_split, (end - first + GROUP_SIZE**2 - 1 >> 2 * _GROUP_BITS) * GROUP_SIZE, ONE
    )
    first += lax.select(is_single, ZERO, member * width)
    is_used &= first < end
    runs_child = is_used & ~is_split

    own_token = kernel.interpreter.read_token(parent.program, parent.state)
    token, tag = kernel.get_child(parent, kernel.get_row(parent), own_token, first)
    child, run = (kernel.fill_cell(parent, token), tag), kernel.start_run(parent, token)
    program, tag = select_tree(runs_child, child, (parent.program, parent.tag))
    limit = lax.select(runs_child, kernel.get_limit(tag, summary.phases_dropped), -ONE)
    run = run_round(
        kernel.interpreter, shape.opening_steps, shape.burst.unroll, program, run, limit
    )
    ranks = select_tree(is_used & is_split, (first, lax.min(first + width, end)), (ZERO, ZERO))
    parent_steps = Lane(None, None, None, None, parent.steps, parent.min_total_steps)
    is_forking = runs_child & (own_token < 0)
    context = kernel.get_child_context(parent, is_forking, token)
    opened = _Slot(parent_steps, context, ranks[0], ranks[1], runs_child, is_forking)
    return opened, program, tag, run, limit


def _close_slot(
    kernel: Kernel,
    phases_dropped: Array,
    slot: _Slot,
    program: Any,
    tag: Array,
    run: Run,
    limit: Array,
) -> tuple[Any, Array, _Counts, Array]:
    """The words of the slot's row, the part of the stack for it, its counts and its class."""
    config, ending = kernel.config, kernel.finish_run(program, slot.context, tag, run, limit)
    count = legal_count = kernel.count_children(ending.lane, ending.status)
    if config.counts_phases:
        affordable = kernel.count_affordable(ending.lane, count, phases_dropped)
        count = lax.select(ending.status == INCOMPLETE, affordable, count)
    end = lax.select(slot.runs_child, count, slot.end)
    is_solution = slot.runs_child & kernel.is_solution(ending)
    part = lax.select(end - slot.first > 1, _GROUP, lax.select(end > slot.first, _SINGLE, _LEAF))
    words = jax.tree.map(convert_to_words, (ending.lane, slot.first, end))
    if not config.class_count:
        solution = jax.tree.map(convert_to_words, kernel.describe_solution(ending))
        words, part = select_tree(is_solution, (solution, _SOLUTION), (words, part))
    counts = _count_slot(kernel, slot, ending, run.instructions, is_solution, count < legal_count)
    return (
        words,
        part,
        counts,
        lax.select(is_solution, kernel.get_class(ending.lane), np.int32(config.class_count)),
    )


def _count_slot(
    kernel: Kernel,
    slot: _Slot,
    ending: Ending,
    instructions: Array,
    is_solution: Array,
    is_cut: Array,
) -> _Counts:
    wide_sums, sums = [instructions], [slot.is_forking]
    for phases_back in range(WIDE_PHASE_COUNT * kernel.config.counts_phases):
        limit = lax.select(slot.runs_child, kernel.get_limit(ending.lane.tag, phases_back), -ONE)
        is_tried = slot.parent.min_total_steps <= limit
        wide_sums.append(ending.cost.get_charge(limit, slot.parent.steps) * is_tried)
        sums.append(is_tried & slot.is_forking)
    spare_phases = kernel.count_spare_phases(ending, WIDE_PHASE_COUNT)
    unmet_steps = lax.select(
        slot.runs_child, kernel.get_unmet_steps(slot.parent, ending, is_cut), NO_STEPS
    )
    maxima = [
        NO_STEPS - unmet_steps,
        (slot.runs_child & kernel.has_last_cell(ending.lane.program)).astype(jnp.int32),
        *select_tree(is_solution, (ending.lane.steps, spare_phases), (ZERO, ZERO)),
    ]
    return _Counts(
        [(count.astype(jnp.uint32), jnp.uint32(0)) for count in wide_sums],
        [count.astype(jnp.uint32) for count in sums],
        maxima,
    )


def _add_counts(counters: Counters, slot_counts: _Counts) -> tuple[Counters, Array]:
    """All counts are reduced in one pass over the tile. Also returns the spare phases."""

    def combine(first: _Counts, second: _Counts) -> _Counts:
        return _Counts(
            [*map(add_with_carry, first.wide_sums, second.wide_sums)],
            [*map(lax.add, first.sums, second.sums)],
            [*map(lax.max, first.maxima, second.maxima)],
        )

    zeros = jax.tree.map(lambda leaf: np.zeros((), leaf.dtype), slot_counts)
    (instructions, *steps), (run_count, *programs), maxima = lax.reduce(
        slot_counts, zeros, combine, [0]
    )
    low, high = add_with_carry((counters.instructions, counters.instructions_high), instructions)
    counters = counters._replace(
        runs=counters.runs + run_count, instructions=low, instructions_high=high
    )
    if not steps:
        return counters._replace(longest=lax.max(counters.longest, maxima[2])), jnp.int32(0)
    lows, highs = map(jnp.stack, zip(*steps, strict=True))
    lows, highs = add_with_carry((counters.steps_low, counters.steps_high), (lows, highs))
    counters = counters._replace(
        steps_low=lows,
        steps_high=highs,
        programs=counters.programs + jnp.stack(programs),
        min_unmet_steps=lax.min(counters.min_unmet_steps, NO_STEPS - maxima[0]),
        reached_length=counters.reached_length | (maxima[1] > 0),
    )
    return counters, maxima[3]


def _gather_row(stack: Array, index: Array) -> Any:
    """One gather per word of a short row: those fuse with the steps, and a row's does not."""
    width, words = stack.shape[1], stack.ravel()
    if width > 32:
        return lax.dynamic_index_in_dim(stack, index, keepdims=False, allow_negative_indices=False)
    entries = (words.at[index * width + n] for n in range(width))
    return jnp.stack(
        [e.get(mode="promise_in_bounds", wrap_negative_indices=False) for e in entries]
    )
