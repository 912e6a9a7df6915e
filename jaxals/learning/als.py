"""Adaptive Levin search over a sequence of tasks, with or without the success-story algorithm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from jaxals.engine.rules import RulesCache
from jaxals.engine.timing import Stopwatch
from jaxals.engine.tracing import trace_derivation
from jaxals.errors import InputError, require_between
from jaxals.learning.adapt import adapt_to_run, require_rates
from jaxals.learning.success_story import SuccessStory
from jaxals.machine import MAX_STEPS, Machine, Task
from jaxals.priors.derivation import Derivation
from jaxals.priors.interface import AnyPrior, get_prior_for
from jaxals.runtime.driver import Progress, RunOptions, run_job
from jaxals.runtime.fingerprint import RunConfig
from jaxals.runtime.round_robin import RoundRobin
from jaxals.solvers.levin import LevinSearch, Limits
from jaxals.solvers.result import Result
from jaxals.solvers.search import list_priors
from jaxals.tasks import convert_tasks

MAX_EPOCHS = 10**6
_MAX_KEPT_SEARCHES = 32
_RECORD_FIELDS = (
    "kt", "steps", "reward", "phase", "search_steps", "programs", "seconds", "compile_seconds"
)  # fmt: skip
Reward = Callable[[Result], float | Fraction]


class Episode(NamedTuple):
    """One search of a learner.

    Attributes:
        epoch: Counted from 1.
        task: The task's position in the list, from 1.
        result: The outcome of the search.
        undone_at: The index in the history of the search after which its change was undone.
    """

    epoch: int
    task: int
    result: Result
    undone_at: int | None = None


@dataclass(frozen=True)
class Learning:
    """The outcome of adaptive Levin search.

    Attributes:
        complete: False if a limit stopped the learner. The history is then shorter.
        prior: The prior after the last search.
        history: The searches, in order.
        seconds: Wall time, without compilation.
        compile_seconds: Wall time of tracing and compilation.
    """

    complete: bool
    prior: AnyPrior = field(repr=False)
    history: list[Episode] = field(repr=False)
    seconds: float
    compile_seconds: float

    @property
    def epoch_costs(self) -> list[int]:
        """The total `search_steps` of each epoch."""
        costs: dict[int, int] = {}
        for episode in self.history:
            costs[episode.epoch] = costs.get(episode.epoch, 0) + episode.result.search_steps
        return list(costs.values())

    def to_records(self) -> list[dict[str, Any]]:
        """One flat dictionary for each search, as `pandas.DataFrame` takes them."""
        return [
            {"epoch": epoch, "task": task, "status": result.status, "program": result.text}
            | {name: getattr(result, name) for name in _RECORD_FIELDS}
            | {"undone_at": undone_at}
            for epoch, task, result, undone_at in self.history
        ]

    def _repr_png_(self) -> bytes:
        from jaxals.figures import png
        from jaxals.learning.plot import learning

        return png(learning(self))


def per_task(result: Result) -> int:
    """The default reward of the success-story algorithm: 1 for each task solved."""
    return 1


def per_step(result: Result) -> Fraction:
    """A reward that favours fast programs: 1 / steps for each task solved.

    Args:
        result: A solved search.
    """
    return Fraction(1, result.steps or 1)


class _Settings(NamedTuple):
    gamma: float | None  # None if the prior is fitted
    share: float
    epochs: int
    ssa: bool
    reward: Reward


class _LearningJob:
    """Everything follows from the results so far, so replaying them restores a learner."""

    def __init__(
        self,
        rules_cache: RulesCache,
        tasks: Sequence[Task],
        prior: AnyPrior,
        settings: _Settings,
        limits: Limits,
    ) -> None:
        if settings.gamma is not None:
            require_rates(settings.gamma, settings.share, prior)
        elif settings.share:
            raise InputError("share is a setting of Adapt, and does not go with fit")
        require_between("epochs", settings.epochs, 1, MAX_EPOCHS)
        self.rules_cache, self.tasks, self.prior = rules_cache, convert_tasks(tasks), prior
        self.settings, self.limits, self.run_count = settings, limits, 0
        self.story, self._starting_prior = SuccessStory(), prior
        self._derivations: dict[int, Derivation] = {}  # by index in the history, unless undone
        self.history: list[Episode] = []
        self._searches: dict[int, LevinSearch] = {}  # by task, to save setting them up again
        self._start_search()

    @property
    def is_done(self) -> bool:
        return len(self.history) >= self.settings.epochs * len(self.tasks)

    @property
    def position(self) -> tuple[int, int]:
        epoch, task = divmod(len(self.history), len(self.tasks))
        return epoch + 1, task + 1

    def _start_search(self) -> None:
        self.stopwatch, index = Stopwatch(), len(self.history) % len(self.tasks)
        if index in self._searches:
            self.search = self._searches[index]
            self.search.restart(self.prior)
            return
        self.search = LevinSearch(self.rules_cache, self.tasks[index], self.prior, self.limits)
        if len(self._searches) < _MAX_KEPT_SEARCHES:
            self._searches[index] = self.search

    def _record(self, result: Result) -> None:
        settings, history = self.settings, self.history
        if settings.ssa:
            reward = settings.reward(result) if result.has_final_program else 0
            self.prior, undone = self.story.record(self.prior, result.search_steps, reward)
            for index in undone:
                self._derivations.pop(index, None)
                if history[index].result.has_final_program:
                    history[index] = history[index]._replace(undone_at=len(history))
        if result.has_final_program and result.program is not None:
            self.prior = self._update_prior(result.program)
        history.append(Episode(*self.position, result))
        self.run_count += result.runs

    def _update_prior(self, program: NDArray[np.int32]) -> AnyPrior:
        settings, index, task_count = self.settings, len(self.history), len(self.tasks)
        run = self.rules_cache.machine, self.tasks[index % task_count], program
        if settings.gamma is not None:
            return adapt_to_run(*run, self.prior, settings.gamma, settings.share)
        self._derivations[index] = trace_derivation(*run, MAX_STEPS)
        latest = {index % task_count: each for index, each in self._derivations.items()}
        return self._starting_prior.fit([latest[task] for task in sorted(latest)])

    def get_result(self, stopwatch: Stopwatch) -> Learning:
        return Learning(
            self.is_done, self.prior, self.history, stopwatch.seconds, stopwatch.compile_seconds
        )

    def suspend(self) -> None:
        self.search.suspend()

    def advance(self) -> None:
        self.search.advance()
        if self.search.is_done:
            self._record(self.search.get_result(self.stopwatch))
            self.search.suspend()
            self._start_search()

    def get_progress(self) -> Progress:
        progress, (epoch, task) = self.search.get_progress(), self.position
        return replace(
            progress,
            programs=self.run_count + progress.programs,
            note=f"epoch {epoch}, task {task}",
        )

    def to_json(self) -> dict[str, Any]:
        results = [episode.result.to_json() for episode in self.history]
        return {"results": results, "search": self.search.to_json()}

    def restore(self, stored: dict[str, Any]) -> None:
        if len(stored["results"]) > self.settings.epochs * len(self.tasks):
            raise InputError("the checkpoint holds more epochs than were asked for")
        for result in stored["results"]:
            self._record(Result.from_json(result, self.rules_cache.machine))
        self._start_search()
        self.search.restore(stored["search"])


def learn(
    machine: Machine,
    tasks: Sequence[Task],
    prior: AnyPrior | None = None,
    *,
    gamma: float | None = None,
    fit: bool = False,
    epochs: int = 1,
    ssa: bool = False,
    share: float = 0.0,
    reward: Reward = per_task,
    max_phase: int | None = None,
    max_steps: int = MAX_STEPS,
    batch_size: int | None = None,
    **options: Unpack[RunOptions],
) -> Learning:
    """Adaptive Levin search: solve each task in turn, and adapt the prior to its solution.

    Args:
        machine: The language and its rules.
        tasks: The tasks, in order.
        prior: The prior to start from. By default the uniform one.
        gamma: The learning rate of Adapt, between 0 and 1. Give either this or `fit`.
        fit: In place of Adapt, fit the starting prior to the latest solution of each task so far.
        epochs: The number of passes over the tasks.
        ssa: Undo changes that were not followed by more reward per search step.
        share: How much of each change goes to all addresses. See `adapt`.
        reward: What a solved search earns, for `ssa`. By default 1.
        max_phase: As for `search`.
        max_steps: The most steps that one run may take.
        batch_size: Run in lockstep, with this many lanes per core or device.
        **options: See `RunOptions`.
    """
    stopwatch, prior = Stopwatch(), get_prior_for(machine, prior)
    if (gamma is None) != bool(fit):
        raise InputError("learn needs either gamma, for Adapt, or fit=True")
    settings = _Settings(gamma, share, epochs, ssa, reward)
    limits = Limits(max_phase, max_steps, batch_size)
    job = _LearningJob(RulesCache(machine), tasks, prior, settings, limits)
    values = [gamma, share, ssa, getattr(reward, "__name__", ""), job.search.max_phase, max_steps]
    config = RunConfig(
        "learn", machine, tasks, {"prior": prior, "set of options": values}, {"reward": reward}
    )
    return run_job(job, stopwatch, config, options)


def learn_many(
    machine: Machine,
    task_lists: Sequence[Sequence[Task]],
    priors: Sequence[AnyPrior] | AnyPrior | None = None,
    *,
    gammas: Sequence[float],
    epochs: int = 1,
    ssa: bool = False,
    share: float = 0.0,
    reward: Reward = per_task,
    max_phase: int | None = None,
    max_steps: int = MAX_STEPS,
    batch_size: int | None = None,
    **options: Unpack[RunOptions],
) -> list[Learning]:
    """Independent runs of `learn`, as one job. Each result's times are those of the whole job.

    Args:
        machine: The language and its rules.
        task_lists: The tasks of each run.
        priors: One for each run, or one for all. By default the uniform one.
        gammas: The learning rate of each run.
        epochs: The number of passes over the tasks.
        ssa: As for `learn`.
        share: As for `learn`.
        reward: As for `learn`.
        max_phase: As for `search`.
        max_steps: The most steps that one run may take.
        batch_size: Run in lockstep, with this many lanes per core or device.
        **options: See `RunOptions`.
    """
    run_count = len(task_lists) if isinstance(task_lists, Sequence) else 0
    if not run_count or np.shape(gammas) != (run_count,):
        raise InputError("task_lists and gammas must be lists of the same length, and not empty")
    stopwatch, rules_cache = Stopwatch(), RulesCache(machine)
    priors = list_priors(machine, priors, run_count)
    limits = Limits(max_phase, max_steps, batch_size)
    jobs = [
        _LearningJob(
            rules_cache, tasks, prior, _Settings(gamma, share, epochs, ssa, reward), limits
        )
        for tasks, prior, gamma in zip(task_lists, priors, gammas, strict=True)
    ]
    values = [[*map(len, task_lists)], [*map(float, gammas)], share, ssa, max_phase or 0, max_steps]
    all_tasks = [task for tasks in task_lists for task in tasks]
    settings = {"prior": priors, "set of options": values}
    config = RunConfig("learn_many", machine, all_tasks, settings, {"reward": reward})
    return run_job(RoundRobin(jobs), stopwatch, config, options)
