"""Digests of everything that a job's answer depends on.

Two fingerprints agree if they have the same digest for every name that both have. Some digests
hold only for one version of JAX or Python, and have that version in their name. A machine is
identified by its trace. After an upgrade, its attributes, runs and Python code stand in for that.
"""

import dataclasses
import hashlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxals import xla
from jaxals.engine.lanes import get_program_fields
from jaxals.engine.random_runs import log_random_runs
from jaxals.engine.rules import Rules, trace_rules
from jaxals.language import OPEN
from jaxals.machine import Machine, Task, is_grammar
from jaxals.snapshot import convert_to_numpy, digest_source, digest_user_code, get_attributes
from jaxals.tasks import convert_task

_PROBE_RUNS, _PROBE_LENGTH = 256, 128
_TRACE_PREFIX, _CODE_PREFIX = "machine (traced by", "machine (compiled by"
PROBE_NAME, TOLERANCE_NAME = "machine (random runs)", "task (tolerance)"


class LegacyRun(NamedTuple):
    """A multi-task call, whose config in release 0.3.0 may differ from today's."""

    machine: Machine
    tasks: Any
    create_config: Callable[[], "RunConfig"]


class RunConfig(NamedTuple):
    """What a job is asked to do."""

    command: str
    machine: Machine
    tasks: Any  # a list of tasks, as the caller gave them
    settings: Mapping[str, Any]  # plain data and arrays, by the name that a refusal gives them
    functions: Mapping[str, Any] = {}  # the caller's code that runs on the host
    legacy: LegacyRun | None = None


def compute_fingerprint(config: RunConfig) -> dict[str, str]:
    machine, task = config.machine, convert_task(config.tasks[0])
    rules = trace_rules(machine, task)
    program = get_program_fields(rules.language).words
    shapes = [()] * program + [leaf.shape for leaf in jax.tree.leaves(rules.state_type)] + [()] * 3
    # Arrays count with the caller's own width, and Python numbers with 32 bits.
    tasks = jax.tree.map(lambda x: x if hasattr(x, "dtype") else convert_task(x), config.tasks)
    parts = {
        "command": config.command,
        "rule set": (rules.language.description, _list_scalar_fields(machine), shapes),
        "task": tasks,
        **config.settings,
        f"{_TRACE_PREFIX} jax {jax.__version__}, {_get_build()})": rules.digest,
        "machine (attributes)": _list_attributes(machine),
        PROBE_NAME: _probe_rules(rules, task),
    }
    python_version = "{}.{}".format(*sys.version_info)
    if find_grammar(machine):
        # The checkpoints of 0.3.0 have no tolerance.
        parts = {TOLERANCE_NAME: tasks} | parts | {"task": _remove_tolerances(tasks)}
        # The digest of a grammar's code depends on how jaxals holds and traces operators.
        python_version += f", jax {jax.__version__}, {_get_build()}"
    for name, code in {"machine": machine, **config.functions}.items():
        parts[f"{name} (compiled by Python {python_version})"] = digest_user_code(code)
    return {name: digest_tree(part) for name, part in parts.items()}


def find_difference(first: Mapping[str, str], second: Mapping[str, str]) -> str | None:
    """What two fingerprints disagree on, such as "task", or None if they agree."""
    names = [name for name in first if name in second]
    # An edit that leaves the trace as it was does not make another machine.
    has_trace = any(name.startswith(_TRACE_PREFIX) for name in names)
    for name in names:
        if first[name] != second[name] and not (has_trace and name.startswith(_CODE_PREFIX)):
            return name.partition(" (")[0]
    return None


def digest_tree(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array | np.ndarray | np.generic):
            array = convert_to_numpy(leaf)
            digest.update(repr(array.shape).encode() + array.tobytes())
        else:
            digest.update(repr(leaf).encode() + b"\0")
    return digest.hexdigest()


def find_grammar(machine: Any) -> Any:
    """The `Grammar` that a machine is or wraps, or None."""
    if is_grammar(machine):
        return machine
    inner = getattr(machine, "machine", None)
    return find_grammar(inner) if isinstance(inner, Machine) else None


def _remove_tolerances(tasks: Any) -> Any:
    def is_grammar_task(node: Any) -> bool:
        return hasattr(node, "accepts_undecided")

    nodes = jax.tree.leaves(tasks, is_leaf=is_grammar_task)
    return [node._replace(bounds=None) if is_grammar_task(node) else node for node in nodes]


def _get_build() -> str:
    """A built-in machine's trace may change with any change to jaxals."""
    return digest_source() + "-x64" * xla.is_x64_enabled()


def _list_scalar_fields(machine: Any) -> list[Any]:
    """The numbers and strings of a dataclass machine, and of any machine that it wraps."""
    fields = dataclasses.fields(machine) if dataclasses.is_dataclass(machine) else ()
    values = [getattr(machine, field.name) for field in fields]
    return [
        _list_scalar_fields(value) if isinstance(value, Machine) else value
        for value in values
        if isinstance(value, int | float | str | Machine)
    ]


def _list_attributes(value: Any, depth: int = 8) -> Any:
    """The plain data among a machine's public attributes, and those of any machine it wraps."""
    if isinstance(value, Machine):
        value = [item for name, item in sorted(get_attributes(value).items()) if name[0] != "_"]
    elif isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple) and depth:
        return [_list_attributes(item, depth - 1) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return None if value.dtype == object else value
    return value if isinstance(value, int | float | str) else None


def _probe_rules(rules: Rules, task: Task) -> Any:
    """What the machine does in fixed random runs, which no version of JAX changes."""
    programs = np.full((_PROBE_RUNS, rules.language.cells), OPEN, np.int32)
    _, log = log_random_runs(rules, task, programs, _PROBE_LENGTH)
    columns = log.cell, log.menu, log.needed, log.token, log.status, log.cost
    step_cap = int(rules.get_step_cap(task))
    return step_cap, [np.where(log.is_executed, column, -1).astype("<i4") for column in columns]
