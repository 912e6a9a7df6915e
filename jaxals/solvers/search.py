"""The public entry points of Levin search."""

__lazy_modules__ = ["jaxals.solvers.bottom_up.deciding", "jaxals.solvers.bottom_up.job"]

from collections.abc import Sequence
from typing import Any, Literal, Unpack, get_args

from jaxals.engine.rules import RulesCache
from jaxals.engine.timing import Stopwatch
from jaxals.errors import InputError
from jaxals.machine import MAX_STEPS, Machine, Task, is_grammar
from jaxals.priors.interface import AnyPrior, get_prior_for
from jaxals.runtime.driver import RunOptions, run_job
from jaxals.runtime.fingerprint import RunConfig
from jaxals.runtime.round_robin import RoundRobin
from jaxals.solvers.bottom_up.deciding import DecidingSearch
from jaxals.solvers.bottom_up.job import BottomUpSearch, find_obstacle
from jaxals.solvers.first import FirstSolutionSearch
from jaxals.solvers.levin import LevinSearch, Limits
from jaxals.solvers.result import Result
from jaxals.tasks import convert_task, convert_tasks

DEFAULT_MAX_MEMORY = 3 * 10**9

Method = Literal["auto", "bottom-up", "top-down"]


def search(
    machine: Machine,
    task: Task,
    prior: AnyPrior | None = None,
    *,
    top_k: int = 1,
    first: bool = False,
    method: Method = "auto",
    max_phase: int | None = None,
    max_steps: int = MAX_STEPS,
    batch_size: int | None = None,
    max_memory: int = DEFAULT_MAX_MEMORY,
    **options: Unpack[RunOptions],
) -> Result:
    """Find the program of least Kt. Of equal ones, that whose token array comes first wins.

    Args:
        machine: The language and its rules.
        task: What the program must solve.
        prior: By default the uniform one.
        top_k: Go on until this many solutions are proved least. `Result.solutions` lists them.
        first: Return the first solution that is found, as "feasible". Bottom-up search then also
            deduces from the expected outputs, and so reaches far larger trees.
        method: "auto" searches a `Grammar` bottom-up wherever that gives the same program, and
            everything else top-down.
        max_phase: Give up after this phase. By default that is the machine's `phase_limit`, or
            later if by then the search has tried fewer than 10^8 programs and executed fewer than
            10^9 instructions. Bottom-up search by default gives up after 10^10 candidates.
        max_steps: The most steps that one run may take.
        batch_size: Run top-down search in lockstep, with this many lanes per core or device.
        max_memory: The most bytes that bottom-up search stores on each device.
        **options: See `RunOptions`.
    """
    stopwatch, prior = Stopwatch(), get_prior_for(machine, prior)
    limits = Limits(max_phase, max_steps, batch_size, top_k)
    job = _create_job(
        RulesCache(machine), convert_task(task), prior, limits, first, method, max_memory
    )
    config = RunConfig("search", machine, [task], _list_settings([job], prior, limits, first))
    return run_job(job, stopwatch, config, options)


def search_many(
    machine: Machine,
    tasks: Sequence[Task],
    priors: Sequence[AnyPrior] | AnyPrior | None = None,
    *,
    top_k: int = 1,
    first: bool = False,
    method: Method = "auto",
    max_phase: int | None = None,
    max_steps: int = MAX_STEPS,
    batch_size: int | None = None,
    max_memory: int = DEFAULT_MAX_MEMORY,
    **options: Unpack[RunOptions],
) -> list[Result]:
    """`search` for each of several tasks, as one job. Each result's times are its share of all.

    Args:
        machine: The language and its rules.
        tasks: The tasks. They take turns, so a time limit leaves only the hard ones unsolved.
        priors: One for each task, or one for all. By default the uniform one.
        top_k: As for `search`.
        first: As for `search`.
        method: As for `search`.
        max_phase: As for `search`.
        max_steps: The most steps that one run may take.
        batch_size: Run top-down search in lockstep, with this many lanes per core or device.
        max_memory: The most bytes that bottom-up search stores on each device.
        **options: See `RunOptions`.
    """
    if isinstance(tasks, list | tuple) and not tasks:
        return []
    stopwatch, limits = Stopwatch(), Limits(max_phase, max_steps, batch_size, top_k)
    job, config = create_searches(machine, tasks, priors, limits, first, method, max_memory)
    return run_job(job, stopwatch, config, options)


def create_searches(
    machine: Machine,
    tasks: Sequence[Task],
    priors: Sequence[AnyPrior] | AnyPrior | None,
    limits: Limits,
    first: bool = False,
    method: Method = "auto",
    max_memory: int = DEFAULT_MAX_MEMORY,
) -> tuple[RoundRobin[Result], RunConfig]:
    """The job of `search_many`."""
    rules_cache, converted = RulesCache(machine), convert_tasks(tasks)
    priors = list_priors(machine, priors, len(tasks))
    jobs = [
        _create_job(rules_cache, task, prior, limits, first, method, max_memory)
        for task, prior in zip(converted, priors, strict=True)
    ]
    config = RunConfig("search_many", machine, tasks, _list_settings(jobs, priors, limits, first))
    return RoundRobin(jobs, divides_times=True), config


def list_priors(
    machine: Machine, priors: Sequence[AnyPrior] | AnyPrior | None, count: int
) -> list[AnyPrior]:
    """One checked prior for each of `count` jobs."""
    given: Sequence[AnyPrior | None] = priors if isinstance(priors, Sequence) else [priors] * count
    if len(given) != count:
        raise InputError(f"priors must be one prior or a list of {count}, not of {len(given)}")
    return [get_prior_for(machine, prior) for prior in given]


def _create_job(
    rules_cache: RulesCache,
    task: Task,
    prior: Any,
    limits: Limits,
    first: bool,
    method: Method,
    max_memory: int,
) -> "LevinSearch | BottomUpSearch":
    if method not in get_args(Method):
        raise InputError(f"method must be one of {list(get_args(Method))}, not {method!r}")
    if first and limits.top_k != 1:
        raise InputError(f"first returns one solution, so top_k must be 1, not {limits.top_k!r}")
    machine: Any = rules_cache.machine

    def create_top_down(max_phase: int) -> LevinSearch:
        return LevinSearch(rules_cache, task, prior, limits._replace(max_phase=max_phase))

    obstacle = None
    if method == "bottom-up" or (method == "auto" and is_grammar(machine)):
        if not (obstacle := find_obstacle(machine, prior, limits)):
            arguments = machine, task, prior, limits, first, max_memory
            if machine._can_decide:
                return DecidingSearch(create_top_down, *arguments)
            return BottomUpSearch(*arguments)
        if method == "bottom-up":
            raise InputError(f"bottom-up search needs {obstacle}")
    job = (FirstSolutionSearch if first else LevinSearch)(rules_cache, task, prior, limits)
    job.top_down_reason = obstacle and f"bottom-up search needs {obstacle}"
    return job


def _list_settings(jobs: Sequence[Any], priors: Any, limits: Limits, first: bool) -> dict[str, Any]:
    """What a checkpoint must agree on."""
    methods = (
        [type(job).__name__ if isinstance(job, LevinSearch) else "BottomUpSearch" for job in jobs],
        bool(first),
    )
    return {"prior": priors, "step limit": limits.max_steps, "search method": methods}
