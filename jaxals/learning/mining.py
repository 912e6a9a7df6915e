"""Mining: rounds of multi-task search, refitting of the prior, and variation of known solutions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Unpack

import jax
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.engine.kernel import NO_STEPS, KernelConfig
from jaxals.engine.policies import LevinPolicy
from jaxals.engine.report import SolutionBatch
from jaxals.engine.rules import trace_rules
from jaxals.engine.timing import Stopwatch
from jaxals.errors import InputError, require_between
from jaxals.learning.archive import Archive, Entry, fit_prior, stack_programs
from jaxals.learning.mining_schedule import Schedule
from jaxals.learning.screening import ALLOWANCES, UNSOLVED, Labeler, Matches, ScreeningMatcher
from jaxals.learning.variant_runner import CHUNK_SIZE, VariantRunner
from jaxals.learning.variation import Corpus, compute_rarities, draw_random_trees
from jaxals.machine import Task
from jaxals.output_machine import ExpectedOutputs, OutputMachine
from jaxals.priors.context import ContextPrior
from jaxals.priors.interface import AnyPrior, get_prior_for
from jaxals.runtime.cancellation import call_preemptibly
from jaxals.runtime.confirmation import PendingSolutions, run_on_all_hosts
from jaxals.runtime.driver import Progress, RunOptions, prepare_input, run_job
from jaxals.runtime.fingerprint import LegacyRun, RunConfig, digest_tree
from jaxals.runtime.hosts import (
    all_gather,
    all_reduce_max,
    create_scheduler,
    decode_rows,
    encode_rows,
)
from jaxals.runtime.migration import split_exact_outputs
from jaxals.solvers.matching import MatchTask
from jaxals.solvers.output_trie import OutputTrie
from jaxals.solvers.sampling import MAX_SEED
from jaxals.tasks import convert_task, require_tasks

Programs = dict[int, NDArray[np.int32]]

DEFAULT_MAX_PROGRAMS = 10**8
_RANDOM_TREE_COUNT = 2**10
_VARIANTS_PER_SOLUTION = 128  # in one round
_MIN_AGE, _SIZE_EXPONENT = 2**20, 1.5
_PRIOR_ORDER, _PRIOR_CAPACITY, _PRIOR_BASE_SHARE = 8, 2**13, 0.01


class MiningRound(NamedTuple):
    """The totals at the end of one round.

    Attributes:
        method: "search" or "variation".
        programs: The programs tried: the prefixes of searches, and the variants drawn.
        seconds: Wall time without compilation, over all runs of one checkpoint.
        solved_count: The tasks with a solution.
    """

    method: str
    programs: int
    seconds: float
    solved_count: int


@dataclass(frozen=True)
class Mining:
    """The outcome of `mine`.

    Attributes:
        solutions: The best program for each solved task, by the task's index.
        history: Every round. The last one may be unfinished.
        seconds: Wall time, without compilation.
        compile_seconds: Wall time of tracing and compilation.
    """

    solutions: Programs = field(repr=False)
    _create_prior: Callable[[], AnyPrior] = field(repr=False)
    history: list[MiningRound] = field(repr=False)
    seconds: float
    compile_seconds: float

    @cached_property
    def prior(self) -> AnyPrior:
        """The prior, refitted to the solutions on first use unless `refit` was off."""
        return self._create_prior()


class _Settings(NamedTuple):
    seed: int
    refit: bool
    vary: bool
    max_programs: float
    batch_size: int | None
    on_solutions: Callable[[Programs], None] | None


class _TaskIndex(NamedTuple):
    """What takes seconds to build for a large table."""

    tasks: Sequence[Task]
    trie: OutputTrie
    labeler: Labeler
    match_task: MatchTask

    @classmethod
    def create(cls, machine: OutputMachine, tasks: Sequence[Task]) -> "_TaskIndex":
        return cls.from_outputs(tasks, machine.split_tasks(tasks))

    @classmethod
    def from_outputs(cls, tasks: Sequence[Task], expected: ExpectedOutputs) -> "_TaskIndex":
        trie = OutputTrie(expected)
        labeler = Labeler(trie)
        labels = labeler.compute_labels(np.full(len(tasks), UNSOLVED))
        inputs = convert_task(expected.inputs)
        return cls(tasks, trie, labeler, MatchTask(inputs, trie.tables, labels, ALLOWANCES))


class _MiningJob:
    """A round's labels, prior and corpus depend only on the solutions of earlier rounds."""

    def __init__(
        self,
        matcher: ScreeningMatcher,
        index: _TaskIndex,
        prior: AnyPrior,
        settings: _Settings,
        known: NDArray[np.int32],
        stopwatch: Stopwatch,
    ) -> None:
        self._arities, self._cell_count = matcher.list_arities() or (), matcher.language.cells
        self._first_prior, self._settings = prior, settings
        self._archive = Archive(matcher.machine, index.tasks, index.trie)
        self._labeler, self._task, self._stopwatch = index.labeler, index.match_task, stopwatch
        rules, has_context = trace_rules(matcher, self._task), isinstance(prior, ContextPrior)
        config = KernelConfig(rules, counts_phases=True, has_context=has_context)
        self._scheduler = create_scheduler(config, self._task, batch_size=settings.batch_size)
        self._runner = VariantRunner(self._scheduler, self._archive, settings.batch_size)
        self._known, self._pending = known, PendingSolutions(self._scheduler.layout)
        self._schedule, self._history = Schedule(), list[MiningRound]()
        self._earlier_seconds, self._is_prepared = 0.0, False

    @property
    def is_done(self) -> bool:
        schedule, archive = self._schedule, self._archive
        is_spent = schedule.finished_count >= self._settings.max_programs
        return is_spent or schedule.is_exhausted or len(archive.entries) == len(archive.sizes)

    def advance(self) -> None:
        is_search = self._schedule.method == "search"
        if len(self._known):
            if run_on_all_hosts(self._runner.run_unscreened, self._known):
                self._archive.commit_round(0)
                self._known = self._known[:0]
            return
        self._is_prepared = self._is_prepared or run_on_all_hosts(self._prepare_round)
        advance_round = self._advance_search if is_search else self._advance_variation
        if self._is_prepared and advance_round():
            self._finish_round()

    def _prepare_round(self) -> None:
        archive = self._archive
        labels = call_preemptibly(self._labeler.compute_labels, archive.sizes)
        self._scheduler.replace_task(self._task._replace(labels=labels))
        if self._schedule.method == "search":
            prior = call_preemptibly(self._bind_fit(archive.entries))
            self._policy = LevinPolicy(call_preemptibly(lambda: prior.ranked_tokens))
        else:
            self._corpus = call_preemptibly(self._build_corpus)

    def _bind_fit(self, entries: dict[int, Entry]) -> Callable[[], AnyPrior]:
        fitted = [*entries.values()] if self._settings.refit else []
        return partial(fit_prior, self._first_prior, self._arities, fitted)

    def _build_corpus(self) -> Corpus:
        """Recent and large solutions are the likeliest bases: most of their variants are new."""
        archive = self._archive
        distinct = {entry: index for index, entry in sorted(archive.entries.items())}
        ages = self._schedule.finished_count - archive.found_at[[*distinct.values()]]
        weights = np.array([entry.size for entry in distinct]) ** _SIZE_EXPONENT / (ages + _MIN_AGE)
        # Without random trees, an operator that no early solution uses would never be tried.
        generator = np.random.default_rng([self._settings.seed, len(self._history)])
        programs, arities = stack_programs(distinct, self._cell_count), self._arities
        weights *= compute_rarities(programs)
        trees = draw_random_trees(generator, arities, _RANDOM_TREE_COUNT, programs.shape[1])
        weights = np.concatenate([weights, np.full(len(trees), weights.mean())])
        return Corpus(np.concatenate([programs, trees]), weights, arities)

    def _advance_search(self) -> bool:
        scheduler, schedule = self._scheduler, self._schedule
        if not self._pending:
            report = scheduler.advance(self._policy, schedule.phase, 1)
            schedule.round_count += sum(report.programs[:1])
            schedule.is_budget_limited |= bool(report.min_unmet_steps < NO_STEPS)
            self._pending.add(report)
        return self._pending.process(self._add_solutions) and scheduler.is_done

    def _add_solutions(self, solutions: SolutionBatch) -> None:
        self._archive.add_matches(solutions.programs, Matches.from_states(solutions.states))

    def _advance_variation(self) -> bool:
        schedule, archive, host_count = self._schedule, self._archive, jax.process_count()
        chunk_count = -(-len(archive.entries) * _VARIANTS_PER_SOLUTION // CHUNK_SIZE)
        start = schedule.round_count // CHUNK_SIZE
        [chunks_per_slice] = all_reduce_max(self._runner.chunks_per_slice)
        end = min(chunk_count, start + chunks_per_slice * host_count)

        def draw_chunk(index: int) -> NDArray[Any]:
            generator = np.random.default_rng([self._settings.seed, len(self._history), index])
            return self._corpus.draw_variants(generator, CHUNK_SIZE)

        indices = range(start + jax.process_index(), end, host_count)
        is_finished = self._runner.run_chunks(draw_chunk, indices)
        for updates in all_gather(archive.take_updates()):
            archive.merge_updates(updates)
        if all_reduce_max(not is_finished)[0]:
            return False
        schedule.round_count = end * CHUNK_SIZE
        return end == chunk_count

    def _finish_round(self) -> None:
        self._history.append(self._summarize_round())
        # Variation that has stopped solving tasks needs new material from a search.
        has_new_solution = self._history[-1].solved_count > len(self._archive.entries)
        is_stuck = self._schedule.method == "variation" and not has_new_solution
        changed = self._archive.commit_round(self._history[-1].programs)
        self._schedule.finish_round(
            self._settings.vary and bool(self._archive.entries) and not is_stuck
        )
        self._scheduler.restart()
        self._is_prepared = False
        if self._settings.on_solutions and changed:
            self._settings.on_solutions(self._list_solutions(changed))

    def _summarize_round(self) -> MiningRound:
        schedule, seconds = self._schedule, self._earlier_seconds + self._stopwatch.seconds
        program_count = schedule.finished_count + schedule.round_count
        return MiningRound(schedule.method, program_count, seconds, self._archive.count_solved())

    def _list_solutions(self, entries: dict[int, Entry]) -> Programs:
        indices = sorted(entries)
        programs = stack_programs((entries[index] for index in indices), self._cell_count)
        return dict(zip(indices, programs, strict=True))

    def get_progress(self) -> Progress:
        method, program_count, _, solved_count = self._summarize_round()
        note = f"{solved_count:,} solved | round {len(self._history) + 1}: {method}"
        fraction = min(1, program_count / self._settings.max_programs) or None
        return Progress(program_count, fraction=fraction, note=note)

    def get_result(self, stopwatch: Stopwatch) -> Mining:
        entries = self._archive.entries | self._archive.pending
        history = self._history + [self._summarize_round()] * bool(self._schedule.round_count)
        solutions, create_prior = self._list_solutions(entries), self._bind_fit(entries)
        return Mining(
            solutions, create_prior, history, stopwatch.seconds, stopwatch.compile_seconds
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "archive": self._archive.to_json(),
            "schedule": vars(self._schedule),
            "history": self._history,
            "seconds": self._summarize_round().seconds,
            "work": encode_rows(self._scheduler.copy_frontier()),
            "known": encode_rows(self._known.view(np.uint32)) if len(self._known) else None,
        } | self._pending.to_json()

    def restore(self, stored: dict[str, Any]) -> None:
        """The checkpoint's known programs replace the caller's, which may be from later rounds."""
        self._archive.restore(stored["archive"])
        known = decode_rows(stored.get("known"))
        self._known = self._known[:0] if known is None else known.view(np.int32)
        self._pending.restore(stored)
        self._schedule, self._earlier_seconds = Schedule(**stored["schedule"]), stored["seconds"]
        self._history = [MiningRound(*each) for each in stored["history"]]
        self._scheduler.restart(decode_rows(stored["work"]))


def create_mining_prior(machine: OutputMachine) -> ContextPrior:
    """The uniform context prior, with the order and capacity that suit thousands of solutions."""
    return ContextPrior.uniform(
        machine, order=_PRIOR_ORDER, capacity=_PRIOR_CAPACITY, base_share=_PRIOR_BASE_SHARE
    )


def mine(
    machine: OutputMachine,
    tasks: Sequence[Task],
    prior: AnyPrior | None = None,
    *,
    max_programs: int | None = None,
    seed: int = 0,
    refit: bool = True,
    vary: bool = True,
    known: Sequence[ArrayLike] = (),
    on_solutions: Callable[[Programs], None] | None = None,
    batch_size: int | None = None,
    **options: Unpack[RunOptions],
) -> Mining:
    """Solve as many tasks as possible, and learn from each solution how to solve more.

    Every solution is confirmed. Each task keeps the smallest one that was found.

    Args:
        machine: A language of trees, with `list_arities`.
        tasks: Tasks that differ only in their expected outputs.
        prior: The prior of the first search, which sets the type of the later ones. By default the
            uniform `ContextPrior`.
        max_programs: Stop after the round that reaches this many programs. By default 10^8, or no
            limit with a `time_limit`. Mining also stops once all tasks are solved.
        seed: The same seed and `max_programs` give the same solutions, on any hardware.
        refit: Whether to fit the prior to the solutions before each search.
        vary: Whether to try variants of the solutions.
        known: Programs to start from. Each is kept for the tasks that it solves. A run that resumes
            from a checkpoint uses those of its first call instead.
        on_solutions: A function that gets each round's new and smaller programs, by task index.
        batch_size: Run in lockstep, with this many lanes per core or device.
        **options: See `RunOptions`.
    """
    require_tasks(tasks)
    require_between("seed", seed, 0, MAX_SEED)
    if max_programs is not None:
        require_between("max_programs", max_programs, 1, 2**62)
    limit = max_programs or (math.inf if options.get("time_limit") else DEFAULT_MAX_PROGRAMS)
    prior = create_mining_prior(machine) if prior is None else get_prior_for(machine, prior)
    language = machine.language
    if machine.list_arities() is None:
        raise InputError(f"mining needs programs that are trees, but {language} has no arities")
    require_between("max_length for mining", language.cells, 1, UNSOLVED - 1)
    programs = np.array([*map(language.validate_program, known)], np.int32).reshape(
        -1, language.cells
    )
    if len(set(all_gather(digest_tree(programs)))) > 1:
        raise InputError("the hosts do not all have the same known programs")
    settings = _Settings(seed, refit, vary, limit, batch_size, on_solutions)
    stopwatch, matcher = Stopwatch(), ScreeningMatcher(machine)
    index = prepare_input(partial(_TaskIndex.create, machine, tasks), stopwatch, "mine", options)
    if index is None:
        return Mining(
            {}, partial(fit_prior, prior, (), []), [], stopwatch.seconds, stopwatch.compile_seconds
        )
    job = _MiningJob(matcher, index, prior, settings, programs, stopwatch)

    def create_config(index: _TaskIndex) -> RunConfig:
        parts = {
            "prior": prior,
            "set of options": [seed, refit, vary],
            "task (order)": index.trie.get_identity(),
        }
        return RunConfig("mine", matcher, [index.match_task], parts, legacy=legacy)

    def create_legacy_config() -> RunConfig:
        return create_config(_TaskIndex.from_outputs(tasks, split_exact_outputs(tasks)))

    legacy = LegacyRun(machine, tasks, create_legacy_config)
    return run_job(job, stopwatch, create_config(index), options)
