"""A block of a search: the next few children of several parents, handled with vector instructions.

Nearly all children end with their first instruction: they neither solve the task nor can afford
children of their own. Screening finds those, and only the others run one at a time. No result
depends on it.

A machine can screen more than one instruction with a method
`screen_tokens(state, program, tokens, task)`, for a state at an open cell. It returns one count of
instructions, each of which costs one step, and an integer per token: `steps_needed` if that many
instructions lead to the next open cell, 0 if the last one fails the run, and a negative number in
any other case.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals import xla
from jaxals.bits import lookup, write_row
from jaxals.engine.interpreter import ONE, ZERO, TokenArray
from jaxals.engine.kernel import NO_STEPS, Cost, Counters, Kernel, KernelConfig, add_with_carry
from jaxals.engine.lanes import Lane
from jaxals.engine.policies import Row, scale_budget, split_budget
from jaxals.machine import RUNNING, SOLVED

# A set of children is the bits of one word. LLVM unrolls shorter loops, and leaves them scalar.
MASK_BITS = 32
_CHILD_COUNT, _MAX_BLOCK_WORDS = 8, 2**13
_MAX_SCREENED_COST = 400
_COUNT_SHIFT = 23  # One word holds the sum of the high halves of charges, and above it their count.


class BlockShape(NamedTuple):
    """The static form of a block."""

    child_count: int  # of each parent
    parent_count: int  # a power of two
    screening: Literal["step", "tokens"] | None = None

    @classmethod
    def choose(cls, config: KernelConfig) -> "BlockShape":
        rules, word_count = config.rules, config.layout.word_count
        if not config.counts_phases:
            return cls(MASK_BITS, 1)
        if rules.screen_tokens and not config.is_graded:
            return cls(MASK_BITS, 1, "tokens")
        if (word_count + rules.language.cells) * MASK_BITS > _MAX_BLOCK_WORDS:
            return cls(MASK_BITS, 1)
        # Under `vmap` a step takes all its branches, and updates no array in place.
        is_cheap = rules.lane_cost <= _MAX_SCREENED_COST
        return cls(_CHILD_COUNT, MASK_BITS, "step" if is_cheap and not config.is_graded else None)

    @property
    def size(self) -> int:
        return self.child_count * self.parent_count


class _Parent(NamedTuple):
    lane: Lane
    row: Row
    own_token: Array
    first: Array
    end: Array
    fills_last_cell: Array


class Block(NamedTuple):
    """The arrays of the children are [child, parent]."""

    parents: _Parent
    programs: Array  # of the parents, as in a `TokenArray`
    tokens: Array
    tags: Array
    budgets: tuple[Array, Array]  # as `split_budget` gives them, and 0 where there is no child
    limits: Array
    costs: Cost  # of the children that screening has decided
    scalar_masks: Array  # [word]: a bit for each child that must run by itself
    remaining_mask: Array  # a bit for each parent that has further children


class _Screening(NamedTuple):
    instructions: Array  # of each child
    costs: Cost
    is_open: Array  # whether the run is at an open cell, and so may have children
    is_undecided: Array


def open_block(
    kernel: Kernel,
    shape: BlockShape,
    rows: Array,
    is_used: Array,
    least_cost: Array,
    phases_dropped: Array,
    counters: Counters,
) -> tuple[Block, Counters]:
    """The block of `rows` [parent, word]. `least_cost` is that of any token."""

    def has_child(parent: _Parent, rank: Array) -> Array:
        is_affordable = kernel.can_afford(parent.lane, parent.row, rank, phases_dropped)
        return (rank < parent.end) & (is_affordable | (parent.own_token >= 0))

    def open_child(parent: _Parent, offset: Array) -> tuple[Array, Array, tuple[Array, Array]]:
        rank = parent.first + offset
        token, tag = kernel.get_child(parent.lane, parent.row, parent.own_token, rank)
        mantissa, shift = split_budget(tag, kernel.arguments.phase)
        return token, tag, (lax.select(has_child(parent, rank), mantissa, ZERO), shift)

    read_parent = partial(_read_parent, kernel, shape.screening is not None)
    parents = lax.optimization_barrier(jax.vmap(read_parent)(rows, is_used))
    words = rows[:, : kernel.layout.program_fields.words].T
    programs = TokenArray.unpack(kernel.config.rules.language, words).tokens
    open_children = xla.separate_gathers(jax.vmap(jax.vmap(open_child, (0, None)), (None, 0)))
    offsets = lax.iota(np.int32, shape.child_count)
    tokens, tags, budgets = lax.optimization_barrier(open_children(parents, offsets))
    limits, is_forking = _get_limits(kernel, budgets, phases_dropped), parents.own_token < 0
    is_child = is_scalar = budgets[0] > 0
    instructions, costs = jnp.int32(0), Cost(tags, tags)
    if shape.screening:
        screen = _screen_step if shape.screening == "step" else _screen_tokens
        instructions, costs, is_open, is_undecided = screen(
            kernel, parents.lane, programs, tokens, limits
        )
        can_fork = kernel.may_afford(least_cost, tags, costs.needed_limit, phases_dropped)
        is_trusted = is_forking & kernel.has_short_budget(counters)
        is_scalar &= is_undecided | is_open & can_fork | ~is_trusted[None]
    scalar_masks = _pack_bits(is_scalar)

    child_counts = lax.optimization_barrier(lax.reduce_sum(is_child.astype(np.int32), [0]))
    next_ranks = parents.first + child_counts
    remains = jax.vmap(has_child)(parents, next_ranks)
    is_cut = ~remains & (next_ranks < parents.end)
    unmet_steps = jnp.where(is_cut, parents.lane.min_total_steps, NO_STEPS).min()
    screened_count = child_counts.sum(dtype=np.uint32)
    screened_count -= lax.population_count(scalar_masks).sum(dtype=np.uint32)
    reached_length = (parents.fills_last_cell & (child_counts > 0)).any()
    counters = counters._replace(
        runs=counters.runs + (child_counts * is_forking).sum(dtype=np.uint32),
        instructions=counters.instructions + screened_count * instructions.astype(np.uint32),
        min_unmet_steps=lax.min(counters.min_unmet_steps, unmet_steps),
        reached_length=counters.reached_length | reached_length,
    )
    children = tokens, tags, budgets, limits, costs
    return Block(parents, programs, *children, scalar_masks, _pack_bits(remains)[0]), counters


def _read_parent(kernel: Kernel, keeps_state: bool, row: Array, is_used: Array) -> _Parent:
    (lane, first, end), rules = kernel.decode_stack_row(row), kernel.config.rules
    is_last_cell = rules.get_cell(lane.state) == rules.language.cells - 1
    program, state = (lane.program, lane.state) if keeps_state else (None, None)
    return _Parent(
        lane._replace(program=program, state=state, context=None),
        kernel.get_row(lane),
        kernel.interpreter.read_token(lane.program, lane.state),
        first,
        lax.select(is_used, end, first),
        kernel.has_last_cell(lane.program) | is_last_cell,
    )


def _get_limits(kernel: Kernel, budgets: tuple[Array, Array], phases_back: Array) -> Array:
    return lax.min(scale_budget(budgets, phases_back), kernel.step_cap)


def _screen_step(
    kernel: Kernel, parents: Lane, programs: Array, tokens: Array, limits: Array
) -> _Screening:
    """Run the first instruction of every child."""
    get_cell = kernel.config.rules.get_cell

    def run_child(parent: Lane, token: Array, limit: Array) -> tuple[Cost, Array]:
        run = kernel.interpreter.step(parent.program, kernel.start_run(parent, token), limit)
        is_filled = (run.token >= 0) | (get_cell(run.state) == get_cell(parent.state))
        # XLA repeats the step for each result, so two flags share one.
        flags = lax.select(run.status == RUNNING, ONE + is_filled, ZERO)
        return Cost(run.steps, run.min_total_steps), flags | 2 * jnp.int32(run.status == SOLVED)

    run_children = xla.separate_gathers(jax.vmap(jax.vmap(run_child), (None, 0, 0)))
    costs, flags = lax.optimization_barrier(run_children(parents, tokens, limits))
    is_undecided = (flags == 2) & (costs.needed_limit <= limits)
    return _Screening(jnp.int32(1), costs, flags == 1, is_undecided)


def _screen_tokens(
    kernel: Kernel, parents: Lane, programs: Array, tokens: Array, limits: Array
) -> _Screening:
    """Screen a block of one parent by the machine's own method."""
    parent, task = jax.tree.map(lambda leaf: leaf[0], parents), kernel.interpreter.task
    screened = kernel.config.rules.screen_tokens(parent.state, programs[:, 0], tokens[:, 0], task)
    instructions, steps_needed = lax.optimization_barrier(screened)
    steps_needed = steps_needed[:, None]
    steps = lax.broadcast(parent.steps + instructions, tokens.shape)
    costs = Cost(steps, lax.max(parent.min_total_steps, steps + steps_needed))
    return _Screening(instructions, costs, steps_needed > 0, steps_needed < 0)


def charge_block(kernel: Kernel, block: Block, phases_dropped: Array, sums: Any) -> Any:
    """Add what each phase, run by itself, would spend on the children to `Counters[:3]`."""
    parents, zero = block.parents.lane, jnp.uint32(0)
    phase_count = kernel.arguments.phase_count
    has_resumed_run = (block.parents.own_token >= 0).any()  # It counts as no program.
    count_words = jnp.where(block.parents.own_token < 0, np.uint32(2**_COUNT_SHIFT), zero)

    def charge_phase(carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        index, sums, _ = carry
        limits = _get_limits(kernel, block.budgets, index)
        # An unused parent's bound may be 0, which is the limit where there is no child.
        is_tried = lax.max(parents.min_total_steps, ONE)[None] <= limits
        steps = block.costs.get_charge(limits, parents.steps[None])
        halves = steps & 0xFFFF, (steps >> 16) + count_words[None]
        low, high = (jnp.where(is_tried, half, zero).sum(dtype=np.uint32) for half in halves)
        # Budgets only fall, so if a phase tries no child, no earlier one does.
        goes_on = (index + 1 < phase_count) & ((high != 0) | has_resumed_run)
        high, count = high & 2**_COUNT_SHIFT - 1, high >> _COUNT_SHIFT
        stored_low, stored_high, programs = (lookup(array, index) for array in sums)
        total = add_with_carry((stored_low, stored_high), (low, zero))
        total = add_with_carry(total, (high << 16, high >> 16))
        sums = tuple(map(partial(write_row, index), sums, (*total, programs + count)))
        return index + 1, sums, goes_on

    start = phases_dropped, sums, phases_dropped < phase_count
    return lax.while_loop(lambda carry: carry[2], charge_phase, start)[1]


def _pack_bits(flags: Array) -> Array:
    """[word]: the flags in row-major order, from the lowest bit on."""
    flags = flags.reshape(-1, min(flags.size, MASK_BITS))
    bits = np.uint32(1) << lax.broadcasted_iota(np.uint32, flags.shape, 1)
    return lax.reduce_or(jnp.where(flags, bits, np.uint32(0)), [1])
