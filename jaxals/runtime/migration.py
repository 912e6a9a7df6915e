"""Checkpoints of release 0.3.0 on a grammar whose verdicts have changed since.

That release compared floats exactly, evaluated every branch of a conditional, and rejected a tree
that overflowed. What it ruled out proves nothing, so the job starts again with the solutions alone.
"""

__lazy_modules__ = ["jaxals.engine.evaluation"]

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxals.engine.evaluation import evaluate
from jaxals.language import OPEN
from jaxals.machine import Machine, Task
from jaxals.output_machine import ExpectedOutputs
from jaxals.runtime.cancellation import call_preemptibly
from jaxals.runtime.fingerprint import (
    PROBE_NAME,
    TOLERANCE_NAME,
    RunConfig,
    compute_fingerprint,
    find_grammar,
)


class OutdatedState(NamedTuple):
    """A stored state that needs `migrate_state`."""

    state: dict[str, Any]


def has_outdated_verdicts(machine: Machine, stored_fingerprint: Mapping[str, str]) -> bool:
    if TOLERANCE_NAME in stored_fingerprint or not (grammar := find_grammar(machine)):
        return False
    has_floats = any(value_type.has_floats for value_type in grammar.table.types)
    return has_floats or grammar.table.word_format.flag_storage != "none"


def compute_legacy_fingerprint(config: RunConfig) -> dict[str, str]:
    """The digests that 0.3.0 stored for this call, without those that depend on its verdicts."""
    fingerprint = compute_fingerprint(config.legacy.create_config() if config.legacy else config)
    del fingerprint[PROBE_NAME]
    return fingerprint


def split_exact_outputs(tasks: Any) -> ExpectedOutputs:
    """`Grammar.split_tasks` without tolerances."""
    words = np.stack([np.ravel(task.outputs) for task in tasks])
    inputs = tasks[0]._replace(outputs=None, bounds=None)
    return ExpectedOutputs(inputs, words, np.arange(len(tasks) + 1))


def migrate_state(config: RunConfig, stored: dict[str, Any], initial: Any) -> Any:
    """The job's `initial` state, with those solutions of `stored` that still solve their task."""
    machine, tasks = config.legacy[:2] if config.legacy else (config.machine, config.tasks)

    def is_solution(solution: list[Any], index: int) -> bool:
        return call_preemptibly(_is_solution, machine, tasks[index], _get_tokens(solution))

    def migrate_search(state: dict[str, Any], solutions: list[Any], index: int) -> Any:
        kept = [tokens for tokens in solutions if tokens and is_solution(tokens, index)]
        if "books" in state:  # top-down
            return state | {"best": next(iter(kept), None), "others": kept[1 : state["top_k"]]}
        # Bottom-up search computes the Kt from the tokens.
        return state | {"best": (None, _get_tokens(kept[0])) if kept else None}

    def list_solutions(state: dict[str, Any]) -> list[Any]:
        return [state["best"], *state.get("others", ())]

    match config.command:
        case "search":
            return migrate_search(initial, list_solutions(stored), 0)
        case "search_many":
            if config.legacy:  # 0.3.0 ran it as one multi-task search.
                best = dict(stored["best"])
                solutions = [[best.get(index)] for index in range(len(tasks))]
            else:
                solutions = [*map(list_solutions, stored["jobs"])]
            return {"jobs": [*map(migrate_search, initial["jobs"], solutions, range(len(tasks)))]}
        case "search_multi_task":
            kept = [(n, best) for n, best in stored["best"] if is_solution(best, n)]
            return initial | {"best": kept}
        case "mine":
            updates = stored["archive"]["entries"] + stored["archive"]["updates"]
            kept = [(n, e) for n, e in updates if not isinstance(e, int) and is_solution(e, n)]
            archive = {"entries": kept, "found_at": [0] * len(dict(kept))}
            return initial | {"archive": initial["archive"] | archive}
    return initial  # Counts, rewards and learned priors all depend on the verdicts.


def _get_tokens(solution: list[Any]) -> list[int]:
    """Of a stored `Candidate`, `RankedTree` or `Entry`, each of which has one list field."""
    (tokens,) = (field for field in solution if isinstance(field, list))
    return [token for token in tokens if token != OPEN]


def _is_solution(machine: Machine, task: Task, tokens: list[int]) -> bool:
    program = np.full(machine.language.cells, OPEN, np.int32)
    program[: len(tokens)] = tokens
    return bool(evaluate(machine, task, program).solved and machine.confirm(program, task))
