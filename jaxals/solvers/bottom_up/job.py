"""Bottom-up search as a job.

The bank holds values on a subset of the examples. The least solution of a subset is the least of
the task if it solves the rest too. If not, the search starts again with twice as many examples.
"""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import count, islice
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxals.engine.executors import is_allocation_failure
from jaxals.engine.timing import Stopwatch
from jaxals.errors import MachineError, require_between
from jaxals.grammar import Grammar, GrammarTask
from jaxals.grammar.declarations import describe_flags
from jaxals.machine import MAX_STEPS, Machine
from jaxals.priors.address import Prior
from jaxals.priors.tables import FRACTION_BITS, MAX_PHASE
from jaxals.runtime.driver import Progress
from jaxals.solvers.bottom_up.bank import Bank, select_entries
from jaxals.solvers.bottom_up.deduction import Deduction
from jaxals.solvers.bottom_up.dispatch import Work
from jaxals.solvers.bottom_up.kernels import (
    CHUNK_SIZE,
    COST,
    POSSIBLE_SOLUTIONS,
    SIZE,
    SOLUTIONS,
    TARGET,
)
from jaxals.solvers.bottom_up.levels import Levels
from jaxals.solvers.bottom_up.memory import BankFullError
from jaxals.solvers.bottom_up.rules import (
    MIN_UNIT,
    RuleSet,
    find_recursive_costs,
    has_equal_rows,
    list_token_costs,
)
from jaxals.solvers.bottom_up.ties import select_first_tree
from jaxals.solvers.bottom_up.tiles import Block, split_blocks
from jaxals.solvers.bottom_up.trees import (
    RankedTree,
    Record,
    Tree,
    TreeReader,
    compute_kt,
    match_seeds,
    rank_tree,
)
from jaxals.solvers.levin import Limits
from jaxals.solvers.result import Result

MAX_CANDIDATES = 10**10  # the default limit
_SUBSET_BYTES = 16  # of outputs, without the bytes 0 and 255: a chance match is then unlikely
_MAX_FIRST_SUBSET = 32
_MAX_READ_ENTRIES = 2**20
_KT_TOLERANCE = 1e-8
_SEMANTIC_METHODS = "cell", "confirm", "max_steps", "menu", "reset", "step"


def find_obstacle(machine: Machine, prior: object, limits: Limits) -> str | None:
    """What bottom-up search lacks for it to return the program that top-down search does."""
    if not isinstance(machine, Grammar):
        return "a Grammar"
    for name in _SEMANTIC_METHODS:
        if getattr(type(machine), name) is not getattr(Grammar, name):
            return f"a Grammar that does not override `{name}`"
    if limits.top_k != 1:
        return "top_k=1"
    if not isinstance(prior, Prior) or not has_equal_rows(prior):
        return "a prior that is the same in every cell"
    if any(
        cost < MIN_UNIT for cost in find_recursive_costs(machine, list_token_costs(prior)).values()
    ):
        return "a prior in which no operator has more than 84% of its nonterminal's probability"
    return None


class _CounterexampleError(Exception):
    """A solution of the subset is wrong on the examples in `args[0]`."""


@dataclass
class State:
    """What a checkpoint holds. The bank is rebuilt from it."""

    examples: list[int]  # the subset
    first_weight: int = 0  # Lighter trees had been ruled out when this subset was chosen.
    earlier_steps: int = 0  # of the earlier subsets
    # No candidate before this block of this level solves the subset.
    weight: int = 0
    block_count: int = 0
    deduced_count: int = 0  # the candidates of deduction before that level
    min_kt: float = 0.0
    best: RankedTree | None = None  # verified on all examples
    steps: int = 0
    ending: str | None = None  # "solved"; "exhausted" or "language"; or a limit
    undecided: tuple[float, str] | None = None  # the least Kt of an undecided tree, and the reason
    decided_phase: int = 0  # how far `DecidingSearch` has tried to decide those


class BottomUpSearch:
    def __init__(
        self,
        grammar: Grammar,
        task: GrammarTask,
        prior: Prior,
        limits: Limits,
        first: bool,
        max_memory: int,
    ) -> None:
        require_between("max_steps", limits.max_steps, 1, MAX_STEPS)
        require_between("max_memory", max_memory, 10**6, 2**50)
        self._max_phase = MAX_PHASE if limits.max_phase is None else limits.max_phase
        require_between("max_phase", self._max_phase, 1, MAX_PHASE)
        grammar.validate_task(task)
        self._grammar, self._limits, self._first = grammar, limits, first
        self._max_size, self._max_memory = min(grammar.max_length, limits.max_steps), max_memory
        self._rules = RuleSet(grammar, list_token_costs(prior), has_goals=first)
        word_format = self._rules.word_format
        leaves = grammar.list_leaf_values(task.inputs).swapaxes(0, 1)
        outputs = np.ascontiguousarray(task.outputs).view(leaves.dtype)
        seeds = [outputs[None], leaves]
        if task.bounds is not None:
            seeds.append(np.ascontiguousarray(task.bounds).view(leaves.dtype).swapaxes(0, 1))
        self._seeds = word_format.widen_rows(np.concatenate(seeds))
        self._has_floats = any(value_type.has_floats for value_type in grammar.table.types)
        self._state, self._run_count = State(_choose_first_subset(outputs)), 0
        self._levels: Levels | None = None
        self._work: Work[str] | None = None

    @property
    def is_done(self) -> bool:
        return self._state.ending is not None

    def advance(self) -> None:
        self._work = self._work or self._search_subset()
        try:
            with self._rules.word_format.scope_x64():
                next(self._work)
            return
        except StopIteration as stop:
            self._state.ending = stop.value
        except BankFullError:
            self._state.ending = "memory"
        except _CounterexampleError as error:
            self._enlarge_subset(error.args[0])
        except Exception as error:
            # One of several hosts cannot end alone: the others would wait for it.
            if not is_allocation_failure(error) or jax.process_count() > 1:
                raise
            self._state.ending = "memory"
        self.suspend()

    def suspend(self) -> None:
        self._run_count, self._levels, self._work = self._count_runs(), None, None

    def _enlarge_subset(self, errors: NDArray[np.bool_]) -> None:
        state = self._state
        others = np.setdiff1d(np.arange(len(errors)), state.examples)
        wrong = others[errors[others]][: len(state.examples) // 2]
        added = [*wrong.tolist(), *np.setdiff1d(others, wrong).tolist()]
        state.examples = state.examples + added[: len(state.examples)]
        state.first_weight, state.earlier_steps = state.weight, state.steps
        state.block_count = state.deduced_count = 0

    def _search_subset(self) -> Work[str]:
        state, rules = self._state, self._rules
        examples = np.resize(
            state.examples, len(state.examples) + -len(state.examples) % CHUNK_SIZE
        )
        bank = Bank(rules, self._seeds[:, examples], self._max_size, self._max_memory)
        self._levels = levels = Levels(rules, bank)
        yield from bank.clear_slots()
        reader, scanned_count = TreeReader(rules, bank, self._seeds), 0
        deduction = Deduction(levels, reader, state.deduced_count) if self._first else None
        best_kt, records = math.inf, list[Record]()
        max_weight = self._max_size * max(rule.weight for rule in rules.productions)
        for weight in count(state.first_weight):
            min_kt = rules.compute_min_kt(weight) - _KT_TOLERANCE
            state.min_kt = max(state.min_kt, min(min_kt, best_kt))
            if not records and weight > state.weight:
                state.weight, state.block_count = weight, 0
                state.deduced_count = deduction.candidate_count if deduction else 0
            is_exhausted = weight > max_weight or levels.is_exhausted(weight)
            if records and (is_exhausted or min_kt > best_kt):
                tree = yield from select_first_tree(levels, reader, records)
                if self._has_floats and (yield from reader.find_errors([tree], examples)).any():
                    (tree,) = reader.expand_records(records[:1])
                yield from self._accept_tree(reader, tree)
                return "solved"
            if is_exhausted:
                return "solved" if state.best else self._name_exhaustion(bank, weight > max_weight)
            if min_kt > self._max_phase:
                return "max_phase"
            if self._limits.max_phase is None and state.steps >= MAX_CANDIDATES and not records:
                return "max_phase"
            if deduction:
                trees = yield from self._deduce(deduction, reader, weight)
                if self._seeks_undecided(weight) and weight in levels.entries[0] and not trees:
                    blocks = [select_entries(levels.entries[0][weight])]
                    yield from self._match_blocks(reader, blocks, weight, math.inf, [])
                scanned_count = deduction.candidate_count
            else:
                yield from levels.store_arguments(0, weight)
                if weight >= state.weight:
                    skipped_count = state.block_count if weight == state.weight else 0
                    level = islice(split_blocks(levels.list_blocks(0, weight)), skipped_count, None)
                    work = self._match_blocks(reader, level, weight, best_kt, records)
                    best_kt, records = yield from work
                scanned_count += sum(block.size for block in levels.list_blocks(0, weight))
                trees = reader.expand_records(records[:1])
            steps = state.earlier_steps + levels.candidate_count + scanned_count
            state.steps = max(state.steps, steps)
            for tree in trees:
                yield from self._accept_tree(reader, tree)
                if deduction:
                    return "first"
        raise AssertionError

    def _name_exhaustion(self, bank: Bank, is_past_max_weight: bool) -> str:
        """ "language" if no limit on the size has excluded a tree; otherwise "exhausted"."""
        max_size = self._grammar.table.find_max_size()
        if not is_past_max_weight and bank.entry_count <= _MAX_READ_ENTRIES:
            sizes = bank.read_records(np.arange(bank.entry_count))[:, SIZE]
            max_size = min(max_size, 1 + self._rules.arity * int(sizes.max()))
        return "language" if max_size <= self._max_size else "exhausted"

    def _seeks_undecided(self, weight: int) -> bool:
        """Whether this level may hold an undecided tree of a lower Kt than any so far."""
        undecided, min_kt = self._state.undecided, self._rules.compute_min_kt(weight)
        is_lower = not undecided or min_kt < undecided[0] - _KT_TOLERANCE
        return self._rules.word_format.has_undecided_values and is_lower

    def _match_blocks(
        self,
        reader: TreeReader,
        blocks: Iterable[Block],
        weight: int,
        best_kt: float,
        records: list[Record],
    ) -> Work[tuple[float, list[Record]]]:
        """The least Kt on the subset so far, and all the candidates that have it."""
        assert self._levels
        state, undecided = self._state, list[tuple[float, Record]]()
        seeks_undecided = self._seeks_undecided(weight)
        bits = POSSIBLE_SOLUTIONS if seeks_undecided else SOLUTIONS
        for hits in self._levels.bank.match(blocks, TARGET, bits):
            found = hits.records[hits.records[:, SIZE] <= self._max_size]
            if seeks_undecided and len(found):
                rows = yield from reader.evaluate_records(found)
                has_flags = self._rules.word_format.read_flags(rows).any(axis=1)
                if has_flags.any():
                    undecided.append(_select_least(found[has_flags]))
                found = found[~has_flags]
            if self._has_floats and len(found):
                # Kernels may round differently, so the one that verifies a solution decides.
                trees = reader.expand_records(found.tolist())
                found = found[~(yield from reader.find_errors(trees, state.examples)).any(axis=1)]
            for record in found.tolist():
                if (kt := compute_kt(record[COST], record[SIZE])) < best_kt:
                    best_kt, records = kt, []
                if kt == best_kt:
                    records.append(record)
            if not (records or undecided or self._first):
                state.block_count += hits.block_count
            yield
        if undecided and min(undecided)[0] <= best_kt:
            yield from self._record_undecided(reader, *min(undecided))
        return best_kt, records

    def _record_undecided(self, reader: TreeReader, kt: float, record: Record) -> Work[None]:
        """The candidate is undecided on the subset. Other examples may refute it."""
        (rows,), _ = yield from reader.evaluate_trees(reader.expand_records([record]))
        errors = ~match_seeds(self._rules, rows, self._seeds, accepts_undecided=True)
        if np.delete(errors, self._state.examples).any():
            raise _CounterexampleError(errors)
        found = kt, describe_flags(self._rules.word_format.read_flags(rows).max())
        self._state.undecided = min(self._state.undecided or found, found)

    def _deduce(self, deduction: Deduction, reader: TreeReader, weight: int) -> Work[list[Tree]]:
        """At most one tree that solves the subset: if possible, one that solves the task."""
        for trees in deduction.propose_trees(weight, is_replay=weight < self._state.weight):
            solutions = sorted(rank_tree(self._rules, tree) for tree in trees or ())
            trees = [tree for _, tree in solutions if len(tree) <= self._max_size]
            if trees:
                errors = yield from reader.find_errors(trees)
                for is_wrong in errors.any(axis=1), errors[:, self._state.examples].any(axis=1):
                    if not is_wrong.all():
                        return [trees[is_wrong.argmin()]]
            yield
        return []

    def _accept_tree(self, reader: TreeReader, tree: Tree) -> Work[None]:
        (errors,) = yield from reader.find_errors([tree])
        if errors[self._state.examples].any():
            raise MachineError(
                f"{self._grammar.format(np.array(tree))} gives different values when it is "
                "evaluated again: check each operator that is declared commutative"
            )
        if errors.any():
            raise _CounterexampleError(errors)
        if self._first:
            tree = yield from reader.simplify_tree(tree, self._state.examples)
        solution = rank_tree(self._rules, tree)
        self._state.best = min(self._state.best or solution, solution)

    def _count_runs(self) -> int:
        return self._run_count + (self._levels.bank.run_count if self._levels else 0)

    def _get_ruled_out(self) -> int:
        return max(0, math.ceil(min(self._state.min_kt, self._max_phase + 1)) - 1)

    def get_progress(self) -> Progress:
        note = f"{self._levels.bank.entry_count:,} stored" if self._levels else ""
        ruled_out = self._get_ruled_out()
        return Progress(self._count_runs(), 0.0, ruled_out + 1, ruled_out, note=note)

    def get_result(self, stopwatch: Stopwatch) -> Result:
        self.suspend()  # The generator and this job refer to each other.
        state, best, ending = self._state, self._state.best, self._state.ending
        if best and best.kt > self._max_phase and not self._first:
            best, ending = None, "max_phase" if ending == "solved" else ending
        fields: dict[str, Any] = {"status": "feasible" if best else "limit"}
        fields |= {"phase": self._get_ruled_out(), "limits": (ending or "time",)}
        if best and ending == "solved":
            fields = {"status": "solved", "phase": max(1, math.ceil(best.kt))}
        elif ending == "language":
            fields["status"] = "exhausted"
        elif ending == "exhausted":
            is_capped = self._max_size < self._grammar.max_length
            fields |= {"status": "exhausted", "limits": ("max_steps" if is_capped else "length",)}
        if best:
            fields |= {"kt": best.kt, "steps": len(best.tokens), "reward": 1.0}
            fields["program"] = self._grammar.language.validate_program(best.tokens)
        else:
            fields["step_cap"] = self._limits.max_steps
        result = Result(
            self._grammar,
            search_steps=state.steps,
            programs=state.steps,
            runs=self._count_runs(),
            instructions=self._count_runs(),
            seconds=stopwatch.seconds,
            compile_seconds=stopwatch.compile_seconds,
            schedule="bottom-up",
            **fields,
        )
        return result.disclose_undecided(*state.undecided) if state.undecided else result

    def to_json(self) -> dict[str, Any]:
        return asdict(self._state) | {"min_kt": min(self._state.min_kt, MAX_PHASE + 1)}

    def restore(self, stored: dict[str, Any]) -> None:
        self._state = state = State(**stored)
        state.best = stored["best"] and rank_tree(self._rules, tuple(stored["best"][1]))
        state.undecided = stored.get("undecided") and tuple(stored["undecided"])
        if state.ending in ("max_phase", "memory"):  # The limit may be higher now.
            state.ending = None


def _select_least(records: NDArray[np.int32]) -> tuple[float, Record]:
    kts = records[:, COST] / 2**FRACTION_BITS + np.log2(records[:, SIZE])
    record = records[kts.argmin()].tolist()
    return compute_kt(record[COST], record[SIZE]), record


def _choose_first_subset(outputs: NDArray[Any]) -> list[int]:
    output_bytes = outputs[:_MAX_FIRST_SUBSET].view(np.uint8)
    totals = ((output_bytes != 0) & (output_bytes != 255)).sum(axis=1).cumsum()
    example_count = int(np.searchsorted(totals, _SUBSET_BYTES)) + 1
    return list(range(min(example_count + -example_count % CHUNK_SIZE, len(output_bytes))))
