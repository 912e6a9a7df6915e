"""Machines that follow another machine's outputs through a trie of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxals.bits import lookup
from jaxals.engine.rules import conform_step, convert_to_int32, create_initial_state
from jaxals.errors import InputError
from jaxals.language import Language
from jaxals.machine import Machine, State
from jaxals.output_machine import OutputMachine
from jaxals.solvers.output_trie import ROOT, TrieTables

OTHER_TASKS = "a checkpoint of another task; name another file"
"""A fingerprint covers only the outputs on the device, so stored solutions are confirmed again."""


class MatchTask(NamedTuple):
    """All tasks at once."""

    inputs: Any
    tables: TrieTables
    labels: ArrayLike  # uint32 [node]: what the matcher needs to know of the tasks below each node
    settings: Any = None


class MatchState(NamedTuple):
    inner: State
    status: Any  # as `advance` reported it
    node: Any
    label: Any  # the node's
    own: Any = None  # a subclass's part


@dataclass(frozen=True)
class Matcher(Machine):
    """A subclass's `step` calls `follow_output`, and decides from the label how the run goes on."""

    machine: OutputMachine

    def __post_init__(self) -> None:
        if not isinstance(self.machine, OutputMachine):
            name = type(self.machine).__name__
            raise InputError(f"machine must be a jaxals.OutputMachine, not a {name}")

    @property
    def language(self) -> Language:
        return self.machine.language

    def reset(self, task: MatchTask) -> MatchState:
        inner, root = create_initial_state(self.machine, task.inputs), jnp.uint32(ROOT)
        return MatchState(inner, jnp.int32(0), root, lookup(task.labels, root))

    def follow_output(
        self, state: MatchState, token: Array, task: MatchTask
    ) -> tuple[MatchState, Array, Array]:
        """One step of the machine. Returns the state, whether it emitted, and its cost."""
        result = self.machine.advance(state.inner, token, task.inputs)
        inner, status, cost = conform_step(state.inner, result)
        count, words = self.machine.get_output(inner)
        has_output = jnp.asarray(count) != self.count_outputs(state)
        child = task.tables.find_child(state.node, jnp.asarray(words), has_output)
        node = lax.select(has_output, child, state.node)
        label = lax.select(has_output, lookup(task.labels, child), state.label)
        return MatchState(inner, status, node, label, state.own), has_output, cost

    def count_outputs(self, state: MatchState) -> Array:
        return convert_to_int32(self.machine.get_output(state.inner)[0], "get_output's count")

    def cell(self, state: MatchState) -> ArrayLike:
        return self.machine.cell(state.inner)

    def menu(self, state: MatchState) -> ArrayLike:
        return self.machine.menu(state.inner)

    def role(self, state: MatchState) -> ArrayLike:
        return self.machine.role(state.inner)

    def list_roles(self) -> Sequence[str]:
        return self.machine.list_roles()

    def list_arities(self) -> Sequence[int] | None:
        return self.machine.list_arities()
